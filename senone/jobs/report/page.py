"""The parts of a self-contained HTML page. Text that goes in stays text."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.figure import Figure

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
       color: #222; overflow-wrap: break-word }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
"""


def element(tag: str, text: object) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[element("th", head) for head in heads]]
    lines += [[element("td", cell) for cell in row] for row in rows]
    return "<table>" + "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines) + "</table>"


def picture(figure: Figure, description: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return f'<p><img src="{source}" alt="{escape(description)}"></p>'


def page(title: str, parts: Iterable[str]) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    return "\n".join(
        [
            f'<!doctype html><html lang="en">{head}{element("title", title)}<style>{STYLE}</style>',
            element("h1", title),
            *parts,
            "</html>\n",
        ]
    )

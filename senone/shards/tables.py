"""Text files with one entry a line, and the paths that they hold."""

import gzip
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import Any

from senone.errors import SenoneError, require

ITEM = re.compile(r"""\s*(?:(["'])(.*?)\1|((?:(?:ark|scp)[a-z,]*:)?[^,]*?))\s*(?:,|$)""")


def several(value: str) -> list[str]:
    """The paths in `[A,B]`, each perhaps quoted. Any other value is one path, as typed."""
    if not (value.startswith("[") and value.endswith("]")) or os.path.exists(value):
        return [value]
    items = [quoted or plain for _, quoted, plain in ITEM.findall(value[1:-1]) if quoted or plain]
    require(items, f"{value} is an empty list.")
    return [os.path.expanduser(item) for item in items]


def listed(paths: Sequence[str]) -> str:
    """The inverse of `several`."""
    quoted = (f"'{path}'" if '"' in path else f'"{path}"' for path in paths)
    return paths[0] if len(paths) == 1 else f"[{','.join(quoted)}]"


def kind_of(path: Path) -> str:
    """The extension in lower case, or the one before .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def files_under(folder: Path, kinds: Collection[str]) -> list[Path]:
    """Hidden files and folders, such as the ._ copies that macOS leaves, are passed over."""
    found: list[Path] = []
    seen: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link to a folder that was read
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n != "lost+found")
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if kind_of(path) in kinds)


def _fail(error: OSError) -> None:
    raise error


def composed(key: str) -> str:
    """macOS writes é in a file's name as two characters, and most editors as one."""
    return unicodedata.normalize("NFC", key)


def speller(keys: Iterable[str]) -> Callable[[str], str]:
    """Gives a key the Unicode form that it has among `keys`."""
    spellings = {composed(key): key for key in keys if not key.isascii()}
    return lambda key: spellings.get(composed(key), key)


def keyed_like[Value](keys: Iterable[str], table: Mapping[str, Value]) -> dict[str, Value]:
    if all(map(str.isascii, table)):
        return dict(table)
    spelled = speller(keys)
    found: dict[str, Value] = {}
    for key, value in table.items():
        require(spelled(key) not in found, f"'{key}' is listed in two Unicode forms; remove one.")
        found[spelled(key)] = value
    return found


def file_keys(path: Path, folder: Path) -> tuple[str, str]:
    """A file's short key, which is its name; and its long one, its path under `folder`."""
    parts = ["_".join(part.split()) for part in (*path.relative_to(folder).parent.parts, path.stem)]
    return parts[-1], "-".join(parts)


@contextmanager
def opened(path: Path) -> Iterator["BufferedReader[Any]"]:
    """The file's bytes, unzipped if its name ends in .gz. Faults in reading name the file."""
    require(path.exists(), f"{path} does not exist.")
    zipped = path.suffix.lower() == ".gz"
    try:
        with BufferedReader(gzip.GzipFile(path)) if zipped else path.open("rb") as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SenoneError(f"{path} is truncated or damaged ({error}): write it again.") from error
    except UnicodeDecodeError as error:
        raise SenoneError(f"{path} is not UTF-8 text ({error}): save it as UTF-8.") from error


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place for messages."""
    with opened(path) as stream:
        for number, line in enumerate(TextIOWrapper(stream, "utf-8-sig"), start=1):
            if text := line.strip():
                yield f"{path}, line {number}", text


def read_table(path: Path) -> dict[str, str]:
    """`key value` lines. The value is the rest of the line."""
    table: dict[str, str] = {}
    seen: set[str] = set()
    for where, line in lines(path):
        key, *rest = line.split(maxsplit=1)
        if not rest:
            raise SenoneError(f"{where}: '{key[:80]}' has nothing after it; expected 'key value'.")
        if (form := composed(key)) in seen:
            raise SenoneError(f"{where}: '{key}' is listed twice; remove one.")
        seen.add(form)
        table[key] = rest[0]
    return table


def number(text: str, where: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = float("nan")
    require(abs(value) < 1e15, f"{where}: '{text[:40]}' is not a number like 1.25.")
    return value


class PathFinder:
    """Resolves a table's relative paths, which start at a recipe's root somewhere above it.

    The working directory comes last: another corpus there may use the same file names.
    """

    def __init__(self, table: Path) -> None:
        self.table = table
        above = [*Path(os.path.abspath(table)).parents, *table.resolve().parents]
        self.roots = list(dict.fromkeys([*above, Path.cwd()]))
        self.search = cache(self._search)

    def _search(self, name: str) -> Path | None:
        """As written; else as another system writes it, in its Unicode form or with backslashes."""
        slashed = name.replace("\\", "/")
        forms = dict.fromkeys([name, composed(slashed), unicodedata.normalize("NFD", slashed)])
        paths = (root / os.path.expanduser(form) for root in self.roots for form in forms)
        return next(filter(os.path.isfile, paths), None)

    def find(self, name: str) -> Path:
        if path := self.search(name):
            return path
        raise self.missing(name)

    def missing(self, name: str) -> SenoneError:
        return SenoneError(
            f"{self.table} names '{name}', which does not exist. A relative path is looked for "
            f"from {self.roots[0]}, from each folder above it, and from the working directory."
        )

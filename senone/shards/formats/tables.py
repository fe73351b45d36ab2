"""Text tables with a key on each line, and the paths that they hold."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BufferedReader
from pathlib import Path

from senone.shards.errors import SenoneError, require


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """The file's bytes, unzipped if its name ends in .gz. Faults in reading name the file."""
    zipped = path.suffix.lower() == ".gz"
    try:
        with BufferedReader(gzip.GzipFile(path)) if zipped else path.open("rb") as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SenoneError(f"{path} is truncated or damaged ({error}): write it again.") from error
    except UnicodeDecodeError as error:
        raise SenoneError(f"{path} is not UTF-8 text ({error}): save it as UTF-8.") from error


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    with opened(path) as stream:
        for number, line in enumerate(stream.read().splitlines(), start=1):
            if text := line.decode("utf-8-sig").strip():
                yield number, text


def read_table(path: Path) -> dict[str, str]:
    """`key value` lines. The value is the rest of the line."""
    table: dict[str, str] = {}
    for number, line in lines(path):
        key, *rest = line.split(maxsplit=1)
        require(rest, f"{path}, line {number}: '{key}' has nothing after it; expected 'key value'.")
        require(key not in table, f"{path}, line {number}: '{key}' is listed twice; remove one.")
        table[key] = rest[0]
    return table


class PathFinder:
    """Resolves a table's relative paths, which start at a recipe's root somewhere above it.

    The working directory comes last: another recipe there may use the same file names.
    """

    def __init__(self, table: Path) -> None:
        self.table = table
        self.roots = [*Path(os.path.abspath(table)).parents, *table.resolve().parents, Path.cwd()]
        self.find = cache(self._find)

    def _find(self, name: str) -> Path:
        for root in self.roots:
            if (path := root / os.path.expanduser(name)).is_file():
                return path
        raise SenoneError(
            f"{self.table} names '{name}', which does not exist. A relative path is looked for "
            f"from {self.roots[0]}, from each folder above it, and from the working directory."
        )

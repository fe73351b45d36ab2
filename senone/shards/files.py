"""Files that are whole or absent, and that say which format they are in."""

import errno
import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TextIO, TypeVar, get_type_hints

from senone.shards.errors import SenoneError, require

Stored = TypeVar("Stored")
LOCK_TRIES = 10  # someone who only asks whether a lock is held holds it for a moment


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yield a name to write to. It becomes `path`, by rename, once it is complete and on disk."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        cure = "Make room, then give the same command. This was being written"
        raise OSError(error.errno, f"{os.strerror(error.errno)}. {cure}", str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def exclusively(path: Path, taken: str) -> Iterator[TextIO]:
    """Hold a lock, which the system frees when its holder dies; or fail, saying `taken`."""
    with path.open("a+") as file:
        for _ in range(LOCK_TRIES):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.05)
            except OSError as error:
                raise SenoneError(
                    f"{path} cannot be locked ({error.strerror}): use a file system that has flock."
                ) from error
        else:
            raise SenoneError(taken)
        yield file


def write_text(path: Path, text: str) -> None:
    with published(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SenoneError(f"{path} is damaged, or is not Senone's ({error!r}).") from error
    require_version(path, found, version)
    return content


def from_dict(kind: type[Stored], values: dict[str, Any]) -> Stored:
    """The inverse of `dataclasses.asdict`."""
    types: dict[str, Any] = get_type_hints(kind)
    nested = {k: from_dict(types[k], v) for k, v in values.items() if is_dataclass(types.get(k))}
    return kind(**values | nested)


def narrowed(kind: type[Stored], wider: object, **changes: Any) -> Stored:
    """A dataclass with the fields that it shares with `wider`."""
    shared = get_type_hints(kind).keys() & vars(wider)
    return kind(**{name: getattr(wider, name) for name in shared} | changes)


def require_version(path: Path, found: object, known: int) -> None:
    require(
        found == known,
        f"{path} has format version {found}, and this Senone reads version {known}: upgrade it.",
    )

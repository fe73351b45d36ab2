"""Frozen dataclasses to and from plain values, and the check that a run resumes as it began."""

from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

from senone.errors import require


def from_dict[Stored](kind: type[Stored], values: dict[str, Any]) -> Stored:
    """The inverse of `dataclasses.asdict`."""
    types: dict[str, Any] = get_type_hints(kind)
    nested = {k: from_dict(types[k], v) for k, v in values.items() if is_dataclass(types.get(k))}
    return kind(**values | nested)


def narrowed[Stored](kind: type[Stored], wider: object, **changes: Any) -> Stored:
    """A dataclass with the fields that it shares with `wider`."""
    shared = get_type_hints(kind).keys() & vars(wider)
    return kind(**{name: getattr(wider, name) for name in shared} | changes)


def flattened(nested: dict[str, Any]) -> dict[str, Any]:
    """With dotted keys, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        inner = {f".{k}": v for k, v in value.items()} if isinstance(value, dict) else {"": value}
        flat |= {key + suffix: leaf for suffix, leaf in inner.items()}
    return flat


def require_same(run: Path, was: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuses to resume `run` if any key that both have has changed."""
    was, now = flattened(was), flattened(now)
    changes = [f"{k}: {was[k]} -> {v}" for k, v in now.items() if was.get(k, v) != v]
    require(
        not changes,
        f"{run} was started with other settings:\n  " + "\n  ".join(changes) + "\n"
        "Give the old values to resume it, or choose another run=.",
    )

"""Numba, set up once for every inner loop of the recogniser."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def _njit[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Numba caches beside the source, or else in the home folder. Both may be read-only."""
    with suppress(RuntimeError):
        return cast(Function, numba.njit(cache=True, **OPTIONS, **options)(function))
    folder, private = Path(tempfile.gettempdir(), f"senone-numba-{os.getuid()}"), False
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()  # the cache holds code, so it must be this user's alone
        private = found.st_uid == os.getuid() and stat.filemode(found.st_mode) == "drwx------"
    if private:
        numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    return cast(Function, numba.njit(cache=private, **OPTIONS, **options)(function))


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiled on its first call, and cached on disk. It lets a worker's other threads run."""
    return _njit(function)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """For one that makes no array. Without reference counts, passing arrays on costs nothing."""
    return _njit(function, _nrt=False, forceinline=True)

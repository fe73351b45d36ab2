"""Kaldi's feature tables, and its archives of integer vectors."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import kaldi_native_io
import numpy as np

from senone.shards.errors import SenoneError, require
from senone.shards.formats.tables import PathFinder, opened, read_table
from senone.shards.utterance import Floats, Labels

LOCATION = re.compile(r"(?P<file>.+?)(?::(?P<offset>\d+))?(?P<ranges>\[[\d:,]*\])?")
SIZED_INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])
MAX_FRAMES = 10_000_000  # in one utterance: over a day
MAX_KEY_BYTES = 1024


@dataclass(frozen=True, slots=True)
class Matrix:
    """A matrix at an offset in a file, with Kaldi's optional row and column ranges."""

    file: Path
    offset: int
    ranges: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}{self.ranges}"

    def read(self) -> Floats:
        try:
            matrix: Floats = kaldi_native_io.FloatMatrix.read(str(self)).numpy()
        except (RuntimeError, MemoryError, UnicodeDecodeError) as error:
            cause = str(error).rpartition("[E]")[2].strip()
            raise SenoneError(
                f"no whole matrix is there, so the archive is truncated or the scp is stale "
                f"({cause[:200]})"
            ) from error
        return matrix


def read_scp(path: Path) -> dict[str, Matrix]:
    finder, matrices = PathFinder(path), {}
    for key, location in read_table(path).items():
        require(
            not location.endswith("|"),
            f"{path}: '{key}' is a command, which Senone does not run for features or labels. "
            "Write them to an archive first, with copy-feats or copy-int-vector.",
        )
        parts = LOCATION.fullmatch(location)
        assert parts is not None  # any text is at least a file name
        file = finder.find(parts["file"])
        matrices[key] = Matrix(file, int(parts["offset"] or 0), parts["ranges"] or "")
    return matrices


def read_vectors(path: Path) -> Iterator[tuple[str, Labels]]:
    """Integer vectors from an scp or an archive: binary or text, plain or gzipped.

    kaldi-native-io only warns where an archive is cut short, so this is read here.
    """
    if path.suffix.lower() == ".scp":
        for key, place in read_scp(path).items():
            with opened(place.file) as stream:
                stream.seek(place.offset)
                yield key, _read_vector(stream, f"{place.file}, utterance '{key}'")
        return
    with opened(path) as stream:
        while key := read_key(stream, path):
            yield key, _read_vector(stream, f"{path}, utterance '{key}'")


def read_key(stream: BufferedReader, path: Path) -> str:
    """The next key of an archive, or '' at its end."""
    key = bytearray()
    while byte := stream.peek(1)[:1]:
        if key == codecs.BOM_UTF8:
            key.clear()
        if key and byte in b"\r\n":
            break
        stream.read(1)
        if not byte.isspace():
            key += byte
            require(len(key) <= MAX_KEY_BYTES, f"{path} is not a Kaldi archive: no key is found.")
        elif key:
            break
    else:
        require(not key, f"{path} is truncated: it ends within a key. Write it again.")
    return key.decode()


def _read_vector(stream: BufferedReader, where: str) -> Labels:
    if stream.peek(1)[:1] != b"\0":
        line = stream.readline()
        require(b"\r" not in line.rstrip(), f"{where}: lines end in a bare CR; save them with LF.")
        try:
            return np.array(line.strip().strip(b"[]").split(), dtype=np.int32)
        except (ValueError, OverflowError) as error:
            cause = str(error)[:100]
            raise SenoneError(f"{where}: labels must be whole numbers ({cause}).") from error
    header = stream.read(7)
    cut = f"{where}: the archive is truncated here. Write it again."
    wrong = f"{where}: this is not a vector of integers, as ali-to-pdf writes them."
    require(len(header) == 7, cut)
    size = int.from_bytes(header[3:], "little")
    require(header[:3] == b"\0B\4" and size <= MAX_FRAMES, wrong)
    body = stream.read(size * SIZED_INTEGER.itemsize)
    require(len(body) == size * SIZED_INTEGER.itemsize, cut)
    values = np.frombuffer(body, SIZED_INTEGER)
    require((values["size"] == 4).all(), wrong)
    return values["value"].astype(np.int32)

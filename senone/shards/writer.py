"""Checks a group of utterances and writes them as one shard. This runs on a worker."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from senone.errors import SenoneError
from senone.files import published
from senone.shards.index import checksum, open_hdf5, pack_names
from senone.shards.labels.spool import Extent, read_spooled
from senone.shards.levels.flaws import Flaws
from senone.shards.levels.moments import Sums, changes, moments
from senone.shards.manifest import FORMAT_VERSION
from senone.shards.utterance import Floats, Labels, Unusable, Utterance

CHUNK_FRAMES = 4096
BUFFER_FRAMES = 4 * CHUNK_FRAMES
LENGTH_TOLERANCE = 2  # frames; front ends differ by this much at an utterance's edges


@dataclass(frozen=True)
class ShardTask:
    path: Path
    utterances: list[Utterance]
    spool: Path
    places: list[Extent] | None
    gap: int | None  # the label for frames after the last one, where labels are intervals


def write_shard(task: ShardTask, heartbeat: Callable[[], None] = lambda: None) -> None:
    """Does nothing where an interrupted command has already made this shard from these inputs."""
    stamp = input_stamp(task)
    with suppress(OSError), open_hdf5(task.path) as file:
        if file.attrs["stamp"] == stamp:
            return
    with published(task.path) as draft, open_hdf5(draft, "w") as file:
        file.attrs["stamp"] = stamp
        shard = _Shard(file, task.gap)
        for number, utterance in enumerate(task.utterances):
            heartbeat()
            labels = None if task.places is None else read_spooled(task.spool, task.places[number])
            try:
                shard.add(utterance.key, utterance.source.read(), labels)
            except Unusable as fault:
                shard.dropped.append((utterance.key, fault.reason, f"{utterance.source}: {fault}"))
            except SenoneError as error:
                where = f"{utterance.source}, utterance '{utterance.key}'"
                raise SenoneError(f"{where}: {error}.") from error
        shard.finish()


def input_stamp(task: ShardTask) -> str:
    """It changes whenever a file that the task reads is touched or moved."""
    digest = hashlib.sha256(repr((FORMAT_VERSION, task.utterances, task.places, task.gap)).encode())
    for path in sorted({path for u in task.utterances for path in u.source.files}):
        status = path.stat()
        digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def _fault(features: Floats, labels: Labels | None, can_pad: bool) -> tuple[str, str] | None:
    """Why this utterance cannot be used, and the particulars."""
    if not features.size:
        return "no frames", ""
    if not np.isfinite(features).all():
        return "non-finite values", f"frame {np.argmin(np.isfinite(features).all(axis=1))}"
    if labels is None or (len(labels) and abs(len(features) - len(labels)) <= LENGTH_TOLERANCE):
        return None
    if can_pad and len(labels) == len(features) + LENGTH_TOLERANCE + 1:
        return None  # intervals reach a segment's very end, and are rounded at both ends
    sizes = f"{len(features)} frames of features and {len(labels)} labels"
    short, long = sorted([len(features), len(labels)])
    for ratio in (2, 3, 4):
        if abs(long - ratio * short) <= ratio * LENGTH_TOLERANCE:
            return f"frame-rate mismatch by a factor of {ratio}", sizes
    return None if can_pad and 0 < len(labels) < len(features) else ("frame counts differ", sizes)


class _Shard:
    def __init__(self, file: h5py.File, gap: int | None) -> None:
        self.gap = gap
        self.file = file
        self.keys: list[str] = []
        self.offsets = [0]
        self.checksums: list[tuple[int, int]] = []
        self.sums: list[Sums] = []
        self.changes: Any = 0
        self.flaws: list[tuple[int, int]] = []  # frames of digital silence, and wild values
        self.pending: dict[str, list[NDArray[Any]]] = {"features": [], "labels": []}
        self.datasets: dict[str, h5py.Dataset] = {}
        self.written = 0
        self.dropped: list[tuple[str, str, str]] = []
        self.trimmed = self.padded = 0

    def add(self, key: str, features: Floats, labels: Labels | None) -> None:
        if fault := _fault(features, labels, self.gap is not None):
            self.dropped.append((key, *fault))
            return
        if self.sums and features.shape[1] != self.sums[0].shape[1]:
            raise SenoneError(
                f"it has {features.shape[1]} values a frame, "
                f"and '{self.keys[0]}' has {self.sums[0].shape[1]}"
            )
        if labels is not None:
            if self.gap is not None and len(features) - len(labels) > LENGTH_TOLERANCE:
                labels = np.pad(labels, (0, len(features) - len(labels)), constant_values=self.gap)
                self.padded += 1
            self.trimmed += len(labels) != len(features)
            features, labels = features[: len(labels)], labels[: len(features)]
        features = np.ascontiguousarray(features)
        flaws = Flaws.of(features)
        zeros, wild = (flaws.zeros.sum(), flaws.wild[~flaws.zeros].sum()) if flaws else (0, 0)
        if 2 * wild > features.size:
            self.dropped.append((key, "mostly wild values", f"up to {abs(features).max():.2g}"))
            return
        if labels is not None:
            self.pending["labels"].append(labels)
        self.pending["features"].append(features)
        self.keys.append(key)
        self.offsets.append(self.offsets[-1] + len(features))
        self.checksums.append((checksum(features), 0 if labels is None else checksum(labels)))
        self.sums.append(moments(features, flaws))
        self.changes += changes(features, flaws)
        self.flaws.append((int(zeros), int(wild)))
        if self.offsets[-1] - self.written >= BUFFER_FRAMES:
            self._flush()

    def _flush(self) -> None:
        for name, parts in self.pending.items():
            if not parts:
                continue
            rows = np.concatenate(parts)
            parts.clear()
            if name not in self.datasets:
                row = rows.shape[1:]
                self.datasets[name] = self.file.create_dataset(
                    name,
                    (0, *row),
                    rows.dtype,
                    maxshape=(None, *row),
                    chunks=(CHUNK_FRAMES, *row),
                    fill_time="never",
                )
            self.datasets[name].resize(self.offsets[-1], axis=0)
            self.datasets[name][self.written :] = rows
        self.written = self.offsets[-1]

    def finish(self) -> None:
        self._flush()
        self.file["keys"] = pack_names(self.keys)
        self.file["offsets"] = np.array(self.offsets, np.int64)
        self.file["checksums"] = np.array(self.checksums, np.int64).reshape(-1, 2)
        self.file["moments"] = np.array(self.sums)
        self.file["changes"] = self.changes
        self.file["flaws"] = np.array(self.flaws, np.int64).reshape(-1, 2)
        self.file["dropped"] = json.dumps(self.dropped)
        self.file.attrs.update(trimmed=self.trimmed, padded=self.padded)

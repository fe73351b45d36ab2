"""What the recogniser asks of a cluster, which it knows nothing else about."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from senone.schemas import narrowed
from senone.shards.labels.reading import LabelSet
from senone.shards.reader import Shards
from senone.shards.sources.corpus import Corpus
from senone.shards.utterance import Counts
from senone.trainer.config import MethodConfig, TrainingConfig
from senone.trainer.hosts import BasicHost
from senone.trainer.run.folder import RunFolder

PART_FRAMES = 16_384, 131_072  # least and most
WANTED_PARTS = 64
REPLICA_FRAMES = 80_000  # the least that is worth a replica of its own


class Mapper(Protocol):
    def map[Item, Result](
        self, function: Callable[[BasicHost, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """In order. `function` must be safe to repeat."""


class Services(Mapper, Protocol):
    def shard(self, out: Path, corpus: Corpus, labels: LabelSet | None, normalize: str) -> None:
        """Replaces any shards that are there."""

    def train(self, config: TrainingConfig) -> None:
        """To the end, or from where it stopped."""


def sample(lengths: Counts, utterances: Sequence[int], frames: int) -> list[int]:
    """Random ones, the same each time, with about this many frames at most."""
    order = np.random.default_rng(0).permutation(utterances)
    return sorted(order[lengths[order].cumsum() - lengths[order] < frames].tolist())


def in_parts(shards: Shards, utterances: Sequence[int]) -> list[list[int]]:
    """Work for one task each. The parts do not depend on the workers, so nor do sums of them."""
    ends = shards.lengths[list(utterances)].cumsum()
    size = np.clip(ends[-1] // WANTED_PARTS, *PART_FRAMES)
    cuts = np.flatnonzero(np.diff(ends // size)) + 1
    return [part.tolist() for part in np.split(np.array(utterances), cuts)]


def training(method: MethodConfig, run: Path, frames: int, workers: int) -> TrainingConfig:
    """On `run`'s own shards, with no more replicas than so many frames are worth."""
    replicas = method.replicas
    if not replicas and not RunFolder(run).record.exists():
        replicas = max(min(workers, frames // REPLICA_FRAMES), 1)
    places = {"data": f"{run}/shards/train", "dev": f"{run}/shards/dev", "run": str(run)}
    return narrowed(TrainingConfig, method, replicas=replicas, **places)

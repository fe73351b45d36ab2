"""Shards as a corpus, so that their frames can be sharded again with other labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from senone.shards.index import unpack_names
from senone.shards.manifest import MANIFEST
from senone.shards.reader import Shards
from senone.shards.sources.corpus import Corpus
from senone.shards.utterance import Floats, Utterance


@lru_cache(1)
def _open(folder: Path, fingerprint: str) -> Shards:
    return Shards(folder, "none")


@dataclass(frozen=True, slots=True)
class Stored:
    folder: Path
    fingerprint: str
    number: int

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.folder / MANIFEST,)

    def read(self) -> Floats:
        block = np.array([[self.number, self.number + 1]])
        return _open(self.folder, self.fingerprint).read(block).features


def stored_corpus(shards: Shards, utterances: Iterable[int]) -> Corpus:
    index, manifest = shards.index, shards.manifest
    speakers = unpack_names(index.speaker_names)
    chosen = [
        Utterance(
            shards.keys[number],
            speakers[index.speakers[number]],
            Stored(shards.folder, manifest.fingerprint, number),
        )
        for number in utterances
    ]
    return Corpus(chosen, manifest.features)

"""A run's frames."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from senone.errors import require
from senone.models.architecture import MMI
from senone.models.model import Model
from senone.shards.joined import Joined
from senone.shards.levels.treatment import Treatment
from senone.shards.reader import Shards
from senone.shards.selection import Selection, hold_out
from senone.shards.tables import several
from senone.shards.utterance import Counts
from senone.trainer.config import TrainingConfig
from senone.trainer.objectives.phones import labelling_for
from senone.trainer.planning.corpora import joined_phones
from senone.trainer.planning.settings import Settings


@dataclass(frozen=True)
class Data:
    """Where they are."""

    train: tuple[Path, ...]
    weights: tuple[float, ...]  # the times that an epoch goes through each
    dev: Path | None
    holdout: float
    phones: bool  # whether several corpora's labels are joined by their phones' names
    trained: int | None  # the frames of a run that is under way, which keeps its split

    @classmethod
    def of(cls, config: TrainingConfig, begun: Settings | None) -> "Data":
        """`begun` are the settings of the run, if it exists."""
        train = tuple(Path(name).resolve() for name in several(config.data))
        weights = tuple(map(float, config.weights or [1] * len(train)))
        dev = Path(config.dev).resolve() if config.dev else None
        phones = (begun or config).objective.name == MMI
        return cls(train, weights, dev, config.holdout, phones, begun.frames if begun else None)

    def corpora(self, treatment: Treatment | None = None) -> list[Shards]:
        parts = [Shards(folder, treatment) for folder in self.train]
        for part in parts:
            part.require_labels()
            part.require_files()
        return parts

    def open(self, treatment: Treatment | None = None) -> tuple[Selection, Selection]:
        """The frames to train on and to validate on."""
        parts = self.corpora(treatment)
        if self.weights == (1,):
            shards = parts[0]
            held = None if self.dev else hold_out(shards, self.holdout, self.trained)
            train = Selection.of(shards, None if held is None else ~held)
        else:
            shards = Joined(parts, treatment, joined_phones(parts) if self.phones else None)
            held = None if self.dev else shards.held_out(self.holdout)
            train = shards.weighted(self.weights, None if held is None else ~held)
        return train, Selection.of(Shards(self.dev, shards.treatment) if self.dev else shards, held)

    def identity(self, parts: list[Shards]) -> str:
        """What a resumed run must find again."""
        return " + ".join(
            f"{part.manifest.fingerprint} ({part.normalize} means)" + f" x {weight}" * (weight != 1)
            for part, weight in zip(parts, self.weights, strict=True)
        )

    def state_counts(self, train: Selection, dev: Selection) -> NDArray[Any]:
        """How often an epoch has each label."""
        shards, held = train.shards, dev.blocks[: 0 if self.dev else None]
        if not isinstance(shards, Joined):
            return shards.index.state_counts - _counted(shards, held)
        total, owners = np.zeros(shards.require_labels()), shards.owners(held[:, 0])
        for number, weight in enumerate(self.weights):
            total += weight * (shards.counts[number] - _counted(shards, held[owners == number]))
        return total


def _counted(shards: Shards, blocks: Counts) -> Counts:
    return np.bincount(shards.read(blocks).labels, minlength=shards.require_labels())


def open_labelled(model: Model, folder: Path) -> Shards:
    """Shards whose features suit the model, and whose labels could be its own."""
    shards = model.inputs.open_shards(folder)
    shards.require_labels()
    if model.biphones:
        labelling_for(model.biphones, shards)
        return shards
    require(
        shards.manifest.symbols == model.symbols,
        f"{folder} names its labels otherwise than the training shards do. "
        "Shard it again from the same kind of labels, with symbols=TRAINING_SHARDS.",
    )
    largest = shards.index.state_counts.nonzero()[0][-1]
    require(
        largest < model.states,
        f"{folder} has label {largest}, and the model only {model.states} states. If both "
        "come from one tree, shard the training data with states= set to its size.",
    )
    return shards

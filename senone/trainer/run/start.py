"""Checks a training's config against its data, and against the run that it would resume."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from senone.shards.errors import require
from senone.shards.reader import Shards
from senone.shards.selection import Selection, hold_out
from senone.shards.utterance import Counts
from senone.trainer.config import TrainingConfig
from senone.trainer.model import MODEL_FILE, Model
from senone.trainer.run.folder import OPTIMIZER_FILE, Record, RunFolder
from senone.trainer.run.progress import Progress
from senone.trainer.run.recipe import derive_recipe, planned_epochs
from senone.trainer.tensors import save_tensors

FINE_TUNING_FACTOR = 0.1  # at the full rate, weight decay would wipe the old model out in an epoch
SAMPLE_PARTS = 32  # each read comes with its whole block
LIKENESS = 0.5  # a correlation
LEAST_BINS = 20


@dataclass(frozen=True)
class Data:
    """Where a run's frames are."""

    train: Path
    dev: Path | None
    holdout: float

    def open(self, normalize: str | None = None) -> tuple[Selection, Selection]:
        """The frames to train on and to validate on."""
        shards = Shards(self.train, normalize)
        shards.require_labels()
        shards.require_files()
        if self.dev:
            return Selection.of(shards), Selection.of(Shards(self.dev, shards.normalize))
        held = hold_out(shards, self.holdout)
        return Selection.of(shards, ~held), Selection.of(shards, held)


@dataclass(frozen=True)
class Start:
    """A run that is ready to go on. Making one writes nothing."""

    folder: RunFolder
    data: Data
    record: Record
    first_model: Model | None  # None on resuming
    parameters: int

    def committed(self) -> "Start":
        if self.first_model is not None:
            checkpoint = self.folder.new_checkpoint()
            self.first_model.save(checkpoint / MODEL_FILE)
            save_tensors(checkpoint / OPTIMIZER_FILE, {}, {})
            self.record.progress.checkpoint = checkpoint.name
        self.folder.commit(self.record)
        return replace(self, first_model=None)


def prepare(config: TrainingConfig, workers: int, gpu: bool) -> Start:
    folder = RunFolder(config.run)
    dev_path, init = (Path(path).resolve() if path else None for path in (config.dev, config.init))
    data = Data(Path(config.data).resolve(), dev_path, config.holdout)
    train, dev = data.open()
    inputs = {
        "data": f"{train.shards.manifest.fingerprint} ({train.shards.normalize} means)",
        "dev": dev.shards.manifest.fingerprint if dev_path else None,
        "init": str(init) if init else None,
    }
    size = config.model.parameters(train.shards.manifest.dim, train.shards.require_labels())
    if folder.record.exists():
        return Start(folder, data, _resumed(folder, config, inputs), None, size)

    require(not folder.model.exists(), f"{folder.path} already holds a model: choose another run=.")
    counts = train.shards.index.state_counts - (0 if dev_path else _state_counts(dev))
    model = Model.create(config.model, train.shards.manifest, counts, config.seed)
    kept_output = False
    if init:
        trained = _initial(init, config, data)
        model, kept_output = model.starting_from(trained), model.has_states_of(trained)
    if dev_path:
        model.open_shards(dev_path, labelled=True)
    replicas = config.replicas or workers
    require(replicas <= train.frames, f"{train.frames} frames are too few for {replicas} replicas.")
    require(not config.warp or len(model.mean) > 1, "warp= needs at least two values a frame.")
    recipe = derive_recipe(config, replicas, train.frames, size, gpu, _are_spectra(train))
    epochs = planned_epochs(config, train.frames)
    progress = Progress(epochs, "", rate_factor=FINE_TUNING_FACTOR if kept_output else 1.0)
    return Start(folder, data, Record(recipe, inputs, progress), model, size)


def _are_spectra(selection: Selection) -> bool:
    """Each bin of a filterbank is much like the next, which is not so of cepstra or deltas."""
    features = np.concatenate([w.features for w in selection.sample(SAMPLE_PARTS, SAMPLE_PARTS)])
    features = features - features.mean(axis=0)
    norms = np.linalg.norm(features, axis=0)
    alike = (features[:, 1:] * features[:, :-1]).sum(axis=0) > LIKENESS * norms[1:] * norms[:-1]
    return len(norms) >= LEAST_BINS and bool(alike.all())


def _state_counts(selection: Selection) -> Counts:
    labels = selection.read(range(selection.frames)).labels
    return np.bincount(labels, minlength=selection.shards.require_labels())


def _initial(path: Path, config: TrainingConfig, data: Data) -> Model:
    model = Model.load(path)
    model.open_shards(data.train)
    theirs = replace(model.config, dropout=config.model.dropout)
    keys = [
        f"model.{key.name}={getattr(theirs, key.name)}"
        for key in fields(theirs)
        if getattr(theirs, key.name) != getattr(config.model, key.name)
    ]
    require(not keys, f"init={path} is another shape of network. To match it: {' '.join(keys)}")
    return model


def _resumed(folder: RunFolder, config: TrainingConfig, inputs: dict[str, str | None]) -> Record:
    record = folder.load()
    changes = record.recipe.differences(config)
    changes += [
        f"{k}: {record.inputs[k]} -> {v}" for k, v in inputs.items() if record.inputs[k] != v
    ]
    epochs = config.epochs or record.progress.epochs
    if epochs < record.progress.epochs:
        changes.append(f"epochs: {record.progress.epochs} -> {epochs} (it may only grow)")
    require(
        not changes,
        f"{folder.path} was started with other settings:\n  " + "\n  ".join(changes) + "\n"
        "Give the old values to resume it, or choose another run=.",
    )
    if epochs > record.progress.epochs:
        record.progress.extend(epochs)
    return record

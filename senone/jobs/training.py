"""Coordinates one training on a cluster, whether it was started by hand or submitted."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import yaml

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.cluster.pool import open_pool
from senone.jobs.display import progress_display
from senone.jobs.report.events import Events
from senone.shards.errors import require
from senone.shards.files import from_dict, write_text
from senone.trainer.config import TrainingConfig
from senone.trainer.run.coordinator import Coordinator
from senone.trainer.run.folder import Record, RunFolder
from senone.trainer.run.plan import Plan
from senone.trainer.run.recipe import Recipe
from senone.trainer.run.start import Start, prepare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainConfig(TrainingConfig):
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    print_script: bool = False  # show the job script, and stop


def save_config(config: TrainConfig) -> None:
    paths = {key: getattr(config, key) for key in ("data", "dev", "init", "run")}
    values = asdict(config) | {key: path and os.path.realpath(path) for key, path in paths.items()}
    write_text(RunFolder(config.run).config, yaml.safe_dump(values, sort_keys=False))


def load_config(folder: RunFolder) -> TrainConfig:
    """The keys that the run was last started with."""
    require(folder.config.is_file(), f"{folder.path} is not a run: it has no config.yaml.")
    config = from_dict(TrainConfig, yaml.safe_load(folder.config.read_bytes()))
    return replace(config, run=str(folder.path))


@contextmanager
def opened(config: TrainConfig, guard: Callable[[], None] = lambda: None) -> Iterator[Start]:
    """Check a training, lock its run, and create or extend that if `guard` raises nothing."""
    cluster = with_devices(config.cluster)
    check = partial(prepare, config, cluster.workers or 1, bool(cluster.gpus))
    start = check()  # first without the lock, so that a mistake leaves no folder behind
    with start.folder.locked():
        guard()
        start = (check() if start.folder.record.exists() else start).committed()
        save_config(config)
        yield start


def train(config: TrainConfig, deadline: float = math.inf) -> Record:
    """Train, or resume, to the end. `deadline` is on the monotonic clock."""
    with opened(config) as start:
        folder, record = start.folder, start.record
        if not record.progress.finished:
            folder.report.unlink(missing_ok=True)
            _coordinate(start, with_devices(config.cluster), deadline)
        if not folder.report.exists():
            from senone.jobs.report.training import write_report  # Matplotlib is slow to import

            write_report(folder, record)
    return record


def _coordinate(start: Start, cluster: ClusterConfig, deadline: float) -> None:
    recipe, progress = start.record.recipe, start.record.progress
    cluster = replace(cluster, workers=min(cluster.workers or 1, recipe.replicas))
    log.info(_describe(recipe, cluster))
    events = Events(start.folder.events)
    with (
        open_pool(cluster, start.folder.logs, torch=True, deadline=deadline) as pool,
        progress_display(recipe.frames, progress.epochs) as watch,
    ):
        coordinator = Coordinator(start.folder, start.data, start.record, pool, watch)
        while not progress.finished:
            coordinator.advance()
            events.update(progress.metrics)


def _describe(recipe: Recipe, cluster: ClusterConfig) -> str:
    merges, commits = Plan(recipe, 1).counts()
    device = "a GPU" if cluster.gpus else f"the CPU with cluster.threads={cluster.threads or 1}"
    return (
        f"Replicas: {recipe.replicas}. Workers: {cluster.workers}, each on {device}.\n"
        f"Each epoch: frames {recipe.frames:,}, minibatch {recipe.minibatch}, "
        f"merges {merges} (momentum {recipe.momentum:.2f}), "
        f"commits {commits}. Peak rate {recipe.optimizer.rate * recipe.rate_gain:.2g}."
    )

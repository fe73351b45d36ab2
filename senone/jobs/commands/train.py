"""`senone train`."""

import json
import logging
import math
from dataclasses import dataclass, field, replace

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.cluster.launchers import launcher_for
from senone.jobs.cluster.pool import open_pool, worker_command
from senone.jobs.display import progress_display
from senone.jobs.settings import save_config
from senone.trainer.config import TrainingConfig
from senone.trainer.run.coordinator import Coordinator
from senone.trainer.run.folder import RunFolder
from senone.trainer.run.plan import Plan
from senone.trainer.run.recipe import Recipe
from senone.trainer.run.start import prepare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Config(TrainingConfig):
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    print_script: bool = False  # show a worker's job script, and stop


def main(config: Config, deadline: float = math.inf) -> None:
    cluster, folder = with_devices(config.cluster), RunFolder(config.run)
    if config.print_script:
        command = worker_command(folder.logs / "KEYS", "NAME")
        print(launcher_for(cluster, folder.logs).script(command), end="")
        return
    start = prepare(config, cluster.workers or 1, bool(cluster.gpus))
    with folder.locked():
        if folder.record.exists():  # it may have moved on before the lock was ours
            start = prepare(config, cluster.workers or 1, bool(cluster.gpus))
        start.commit()
        data, record = start.data, start.record
        del start  # and its copy of the first model
        save_config(folder.config, config)
        if not record.progress.finished:
            workers = min(cluster.workers or 1, record.recipe.replicas)
            log.info(describe(record.recipe, workers, bool(cluster.gpus)))
            with (
                open_pool(replace(cluster, workers=workers), folder.logs, True, deadline) as pool,
                progress_display(record.recipe.frames, record.progress.epochs) as watch,
            ):
                Coordinator(folder, data, record, pool, watch).run()
    print(json.dumps({"model": str(folder.model), **record.progress.best}, ensure_ascii=False))


def describe(recipe: Recipe, workers: int, gpu: bool) -> str:
    stretches = Plan(recipe, 1).stretches()
    return (
        f"Replicas: {recipe.replicas}; workers: {workers}, on {'GPUs' if gpu else 'the CPU'}. "
        f"An epoch has {recipe.frames:,} frames in minibatches of {recipe.minibatch}; "
        f"merges: {sum(map(len, stretches))}, at momentum {recipe.momentum:.2f}; "
        f"commits: {len(stretches)}. Peak rate {recipe.optimizer.rate * recipe.rate_gain:.2g}."
    )

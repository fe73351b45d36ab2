"""Workers for the commands that are more than one training: a pool, or this process alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from senone.cores import usable_cores, usable_threads
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.sharding import write_locally, write_on
from senone.scratch import scratch
from senone.shards.build import ShardConfig, build_shards
from senone.shards.labels.reading import LabelSet
from senone.shards.sources.corpus import Corpus
from senone.shards.writer import ShardTask
from senone.trainer.config import TrainingConfig
from senone.trainer.hosts import BasicHost, Here

if TYPE_CHECKING:
    from senone.jobs.cluster.pool import Pool

LOCAL_WORKERS = 8  # the most that a CPU gets by default


def on_every_core(cluster: ClusterConfig) -> ClusterConfig:
    """With its devices filled in. A machine with no GPU gets a worker a core."""
    filled = with_devices(cluster)
    if cluster.workers or filled.gpus or cluster.name != "local":
        return filled
    cores = usable_cores() // (cluster.threads or 1)
    return replace(filled, workers=max(min(cores, LOCAL_WORKERS), 1))


class ClusterServices(ExitStack):
    """One set of jobs serves every stage, so that nothing queues twice. They start when needed."""

    def __init__(self, cluster: ClusterConfig, logs: Path) -> None:
        super().__init__()
        self.cluster = with_devices(cluster)
        self.logs = logs
        self.alone = self.cluster.name == "local" and self.cluster.workers == 1

    @cached_property
    def pool(self) -> "Pool":
        from senone.jobs.cluster.pool import open_pool  # Dask takes a second to import

        return self.enter_context(open_pool(self.cluster, self.logs, torch=True))

    @cached_property
    def here(self) -> Here:
        from senone.models.device import take_cores  # torch takes seconds to import

        take_cores(self.cluster.threads or usable_threads())
        return Here(bool(self.cluster.gpus))

    def map[Item, Result](
        self, function: Callable[[BasicHost, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        if self.alone:
            return self.here.map(function, items)
        return self.pool.map(function, items)

    def write(self, tasks: list[ShardTask]) -> None:
        if self.cluster.name == "local" and "pool" not in vars(self):  # threads forbid a fork
            write_locally(self.cluster, tasks)
        else:
            write_on(self.pool, tasks)

    def shard(self, out: Path, corpus: Corpus, labels: LabelSet | None, normalize: str) -> None:
        config = ShardConfig(data=str(out), out=str(out), normalize=normalize, overwrite=True)
        build_shards(config, self.write, given=(corpus, labels))

    def train(self, config: TrainingConfig) -> None:
        from senone.jobs.training import train_with

        train_with(config, self.cluster, lambda: self.pool)


@contextmanager
def passing_services(cluster: ClusterConfig) -> Iterator[tuple[ClusterServices, Path]]:
    """For a command that keeps nothing but its output: workers, and a folder that they share."""
    shared = None if cluster.name == "local" else Path.cwd()
    with (
        scratch(shared) as work,
        ClusterServices(cluster, work / "logs") as services,
    ):
        yield services, work

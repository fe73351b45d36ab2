"""Has shards written by local processes or by a cluster's workers."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial

from senone.jobs.cluster.config import ClusterConfig
from senone.shards.build import ShardConfig, build_shards
from senone.shards.errors import SenoneError
from senone.shards.manifest import Manifest
from senone.shards.sources.features import FeatureConfig
from senone.shards.writer import ShardTask, write_shard
from senone.trainer.run.tasks import Host


def shard_on(
    cluster: ClusterConfig, config: ShardConfig, usual: FeatureConfig | None = None
) -> Manifest:
    write_all = partial(_locally if cluster.name == "local" else _in_jobs, cluster)
    return build_shards(config, write_all, usual)


def _locally(cluster: ClusterConfig, tasks: list[ShardTask]) -> None:
    """Forked processes are at work in milliseconds, where Dask's would take seconds."""
    count = min(cluster.workers or len(os.sched_getaffinity(0)), len(tasks))
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _follow_parent)
    try:
        list(pool.map(write_shard, tasks))
    except BrokenProcessPool:
        raise SenoneError(
            "A process died while reading the corpus, from a damaged file or a lack of memory."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave stopping to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def _in_jobs(cluster: ClusterConfig, tasks: list[ShardTask]) -> None:
    from senone.jobs.cluster.pool import open_pool  # Dask takes a second to import

    cluster = replace(cluster, gpus=0, workers=min(cluster.workers or 1, len(tasks)))
    with open_pool(cluster, tasks[0].path.parent / "logs", torch=False) as pool:
        pool.map(_write, tasks)


def _write(host: Host, task: ShardTask) -> None:
    write_shard(task, host.beat)

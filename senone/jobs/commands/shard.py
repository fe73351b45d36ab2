"""`senone shard`."""

import json
import multiprocessing
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from senone.jobs.cluster.config import ClusterConfig
from senone.shards.build import ShardConfig, build_shards
from senone.shards.writer import ShardTask, write_shard


@dataclass(frozen=True)
class Config(ShardConfig):
    cluster: ClusterConfig = field(default_factory=ClusterConfig)


def _write_all(cluster: ClusterConfig, tasks: list[ShardTask]) -> None:
    from concurrent.futures import ProcessPoolExecutor

    workers = min(cluster.workers or len(os.sched_getaffinity(0)), len(tasks))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(write_shard, tasks))


def main(config: Config) -> None:
    manifest = build_shards(config, lambda f, tasks: [_write_all(config.cluster, tasks)])
    names = "utterances", "speakers", "frames", "dim", "states"
    print(json.dumps({name: getattr(manifest, name) for name in names}))

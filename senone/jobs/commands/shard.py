"""`senone shard`."""

import json
from dataclasses import dataclass, field

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.sharding import shard_on
from senone.shards.build import ShardConfig


@dataclass(frozen=True, kw_only=True)
class Config(ShardConfig):
    cluster: ClusterConfig = field(default_factory=ClusterConfig)


def main(config: Config) -> None:
    manifest = shard_on(config.cluster, config)
    names = "utterances", "speakers", "frames", "dim", "states"
    print(json.dumps({name: getattr(manifest, name) for name in names}))

"""`senone forward`."""

import logging
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.sharding import shard_on
from senone.shards.build import ShardConfig
from senone.shards.errors import require_choice
from senone.shards.manifest import MANIFEST
from senone.shards.outputs import by_utterance, open_writer
from senone.shards.utterance import Floats
from senone.trainer.config import PRECISIONS
from senone.trainer.forward import OUTPUTS, Forward, read_part, write_part
from senone.trainer.model import Model

log = logging.getLogger(__name__)
WAVE_PARTS = 8  # for each worker; no more than these wait on disk


@dataclass(frozen=True)
class Config:
    run: str
    data: str
    out: str
    output: str = "loglikes"
    precision: str = "float32"
    max_dropped: float = 0.0  # share of the utterances, where `data` is not shards
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        require_choice("output", self.output, OUTPUTS)
        require_choice("precision", self.precision, PRECISIONS)


def main(config: Config) -> None:
    model, data = Model.load(config.run), Path(config.data).resolve()
    cluster = with_devices(config.cluster)
    here = cluster.name == "local" and cluster.workers == 1
    with ExitStack() as stack:
        write = stack.enter_context(open_writer(config.out))
        shared = None if cluster.name == "local" else Path.cwd()
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".senone-", dir=shared)))
        if not (data / MANIFEST).exists():
            data = work / "shards"
            sharding = ShardConfig(config.data, str(data), max_dropped=config.max_dropped)
            shard_on(config.cluster, sharding)
        shards = model.open_shards(data)
        forward = Forward(Path(config.run).resolve(), data, config.output, config.precision)
        if here:
            batches = forward.here(model, bool(cluster.gpus), config.cluster.threads)
        else:
            batches = stack.enter_context(closing(_on_workers(cluster, forward, model, work)))
        for output in by_utterance(shards.keys, np.diff(shards.index.offsets).tolist(), batches):
            write(output)
    log.info("Wrote %s for %d utterances to %s.", config.output, len(shards.keys), config.out)


def _on_workers(
    cluster: ClusterConfig, forward: Forward, model: Model, work: Path
) -> Generator[Floats, None, None]:
    from senone.jobs.cluster.pool import open_pool  # Dask takes a second to import

    model.save(work / "model")  # a training may replace the run's own meanwhile
    forward = replace(forward, model=work / "model")
    parts = [(part, work / f"{part.start}.npy") for part in forward.parts(model)]
    cluster = replace(cluster, workers=min(cluster.workers or 1, len(parts)))
    wave = WAVE_PARTS * (cluster.workers or 1)
    with open_pool(cluster, work / "logs", torch=True) as pool:
        for start in range(0, len(parts), wave):
            pool.map(partial(write_part, forward), parts[start : start + wave])
            for _, path in parts[start : start + wave]:
                yield from read_part(path)
                path.unlink()

"""`senone forward`."""

import logging
import os
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.sharding import shard_on
from senone.shards.build import ShardConfig
from senone.shards.errors import SenoneError
from senone.shards.manifest import MANIFEST
from senone.shards.outputs import by_utterance, open_writer
from senone.shards.reader import Shards
from senone.shards.selection import Selection
from senone.shards.sources.corpus import CorpusConfig
from senone.shards.sources.features import FeatureConfig
from senone.shards.utterance import Floats
from senone.trainer.forward import Forward, OutputConfig, read_part, write_part
from senone.trainer.model import Model
from senone.trainer.run.folder import RunFolder

log = logging.getLogger(__name__)
WAVE_PARTS = 8  # for each worker; no more than these wait on disk


@dataclass(frozen=True, kw_only=True)
class Config(OutputConfig, CorpusConfig):
    run: str
    out: str
    max_dropped: float = 0.0  # share of the utterances, where `data` is not shards
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        OutputConfig.__post_init__(self)
        CorpusConfig.__post_init__(self)


def main(config: Config) -> None:
    model, run = Model.load(config.run), Path(config.run).resolve()
    config.require_fit(model)
    cluster, folder = with_devices(config.cluster), RunFolder(run if run.is_dir() else run.parent)
    with ExitStack() as stack:
        write = stack.enter_context(open_writer(config.out))
        shared = None if cluster.name == "local" else Path.cwd()
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".senone-", dir=shared)))
        shards = _shards(config, model, work / "shards")
        if config.output == "tandem":
            _fit_components(folder, model, shards)
        forward = Forward(config, work / "model", folder.components, shards.folder)
        if cluster.name == "local" and cluster.workers == 1:
            batches = _here(cluster, forward, model)
        else:
            batches = _on_workers(cluster, forward, model)
        stack.enter_context(closing(batches))
        for output in by_utterance(shards, batches):
            write(output)
    log.info("Wrote %s for %d utterances to %s.", config.output, len(shards.keys), config.out)


def _shards(config: Config, model: Model, scratch: Path) -> Shards:
    """Other data is sharded first, as speakers' means need a pass of their own anyway."""
    if (Path(config.data) / MANIFEST).exists():
        return model.open_shards(Path(config.data).resolve())
    corpus = {key.name: getattr(config, key.name) for key in fields(CorpusConfig)}
    sharding = ShardConfig(**corpus, out=str(scratch), max_dropped=config.max_dropped)
    usual = FeatureConfig(**model.features) if config.features == FeatureConfig() else None
    shard_on(config.cluster, sharding, usual)
    return model.open_shards(scratch)


def _fit_components(folder: RunFolder, model: Model, given: Shards) -> None:
    from senone.jobs.training import load_config
    from senone.trainer.inference import Scorer
    from senone.trainer.tandem import ensure_components

    def data() -> Selection:
        with suppress(SenoneError):  # the training shards, if they are still there
            return Selection.of(model.open_shards(Path(load_config(folder).data)))
        return Selection.of(given)

    ensure_components(folder.components, Scorer.of(model, gpu=False), data)


def _here(cluster: ClusterConfig, forward: Forward, model: Model) -> Generator[Floats, None, None]:
    import torch

    torch.set_num_threads(cluster.threads or len(os.sched_getaffinity(0)))
    compute = forward.start(model, bool(cluster.gpus))
    for part in forward.parts():
        yield from compute(part)


def _on_workers(
    cluster: ClusterConfig, forward: Forward, model: Model
) -> Generator[Floats, None, None]:
    from senone.jobs.cluster.pool import open_pool  # Dask takes a second to import

    model.save(forward.model)  # a copy, as a training may replace the run's own meanwhile
    work = forward.model.parent
    parts = [(part, work / f"{part.start}.npy") for part in forward.parts()]
    cluster = replace(cluster, workers=min(cluster.workers or 1, len(parts)))
    wave = WAVE_PARTS * (cluster.workers or 1)
    with open_pool(cluster, work / "logs", torch=True) as pool:
        for start in range(0, len(parts), wave):
            pool.map(partial(write_part, forward), parts[start : start + wave])
            for _, path in parts[start : start + wave]:
                yield from read_part(path)
                path.unlink()

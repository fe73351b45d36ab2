"""`senone bench scaling`: real trainings on several numbers of workers."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from senone.errors import require, require_at_least
from senone.files import write_text
from senone.jobs.bench.results import versions, write_results
from senone.jobs.bench.scaling import (
    LOSS_TOLERANCE,
    Point,
    Projection,
    project,
    recommend,
    tabulate,
)
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.report.scaling import scaling_page
from senone.jobs.sharding import shard_on
from senone.jobs.training import TrainConfig, train
from senone.models.model import Model
from senone.schemas import narrowed
from senone.shards.build import ShardConfig
from senone.shards.manifest import MANIFEST
from senone.shards.sources.synthetic import SyntheticConfig
from senone.shards.utterance import FRAMES_PER_HOUR
from senone.trainer.config import MethodConfig
from senone.trainer.planning.settings import USUAL_EPOCHS, Workload
from senone.trainer.workplace import Workplace

log = logging.getLogger(__name__)
PROJECTED_WORKERS = 64
ALL_ARRIVE_SECONDS = 86_400.0  # a point is of no use with fewer workers than it claims


@dataclass(frozen=True, kw_only=True)
class Config(MethodConfig):
    out: str
    data: str | None = None  # default: a synthetic corpus
    dev: str | None = None
    compile: bool | None = True  # for every number of workers alike
    epochs: int = USUAL_EPOCHS
    workers: list[int] = field(default_factory=lambda: [1, 2, 4, 8])
    compare: bool = True  # also train with merge=epoch
    repeats: int = 2  # each with another seed
    target: float | None = None  # dev loss; default: 2% above the fewest workers' final one
    hours: float = 320.0  # of speech, for the projection
    synthetic: SyntheticConfig = field(default_factory=SyntheticConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, workers=min(self.workers, default=0), repeats=self.repeats)
        require_at_least(0.01, hours=self.hours)
        require(self.replicas is None, "Each point has a replica a worker: drop replicas=.")


def main(config: Config) -> None:
    out = Path(config.out)
    gpu = bool(with_devices(replace(config.cluster, workers=max(config.workers))).gpus)
    run, cluster = Workplace(out, "scaling"), config.cluster
    setting = {"cluster": {"name": cluster.name, "threads": cluster.threads, "gpus": cluster.gpus}}
    if not run.check(setting):  # times from two settings do not compare
        run.claim(setting)
    points = _train_all(config, config.data or _synthetic(config, out / "synthetic"))
    base = points[0]
    model = Model.read(base.config.run)
    projection = Projection([p for p in points if p.merge == base.merge], Workload.of(model, gpu))
    target = config.target or max(base.losses) * (1 + LOSS_TOLERANCE)
    rows = tabulate(points, projection, target)
    frames = round(config.hours * FRAMES_PER_HOUR)
    projected = project(projection, base.config, frames, PROJECTED_WORKERS)
    devices = {d for p in points for d in p.runs[0].progress.metrics[-1]["devices"]}
    metadata = {
        "setting": (
            f"{model.architecture.describe()} with {model.states:,} states on "
            f"{base.runs[0].settings.frames:,} frames of {config.data or 'synthetic data'}; "
            f"epochs: {config.epochs}; repeats: {config.repeats}; cluster={config.cluster.name} on "
            f"{', '.join(sorted(devices))}; {versions()}."
        ),
        "target": target,
        "epochs": config.epochs,
        "hours": config.hours,
        "recommendation": recommend(rows),
    }
    write_results(out, rows, projection=projected, **metadata)
    write_text(out / "report.html", scaling_page(rows, projected, metadata))
    print(out / "report.html", metadata["recommendation"], sep="\n")


def _synthetic(config: Config, folder: Path) -> str:
    folder = folder / f"{config.synthetic.hours:g}h-seed{config.synthetic.seed}"
    if not (folder / MANIFEST).exists():
        sharding = ShardConfig(data="synthetic", out=str(folder), synthetic=config.synthetic)
        shard_on(config.cluster, sharding)
    return str(folder)


def _train_all(config: Config, data: str) -> list[Point]:
    """Finished runs are not trained again, so the same command resumes."""
    merges = {config.merge.name: config.merge}
    if config.compare:
        merges.setdefault(
            "epoch", replace(config.merge, name="epoch", steps=None, momentum=0.0, bits=32)
        )
    usual, points = narrowed(TrainConfig, config, data=data, run=""), list[Point]()
    for name, merge in merges.items():
        for workers in sorted(set(config.workers)):
            if workers == 1 and points:  # one replica merges with nobody
                continue
            cluster = replace(config.cluster, workers=workers, grace_seconds=ALL_ARRIVE_SECONDS)
            runs = []
            for seed in range(config.seed, config.seed + config.repeats):
                run = f"{config.out}/runs/{name}-{workers}-seed{seed}"
                log.info("Training %s", run)
                training = replace(usual, run=run, merge=merge, seed=seed, cluster=cluster)
                runs.append(train(training))
            points.append(Point(name, workers, training, runs))
    return points

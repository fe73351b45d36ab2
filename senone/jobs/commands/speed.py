"""`senone bench speed`: one worker's frames a second, beside the peers', taking turns."""

import logging
import shutil
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from senone.jobs.bench import peers
from senone.jobs.bench.results import versions, write_results
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import with_devices
from senone.jobs.report.page import element, page, table
from senone.jobs.sharding import shard_on
from senone.jobs.training import TrainConfig, train
from senone.shards.build import ShardConfig
from senone.shards.errors import require_at_least
from senone.shards.files import write_text
from senone.shards.reader import Shards
from senone.shards.selection import Selection
from senone.shards.sources.synthetic import DIM, STATES, SyntheticConfig
from senone.shards.utterance import FRAMES_PER_HOUR
from senone.trainer.config import ModelConfig, OptimizerConfig
from senone.trainer.inference import Scorer
from senone.trainer.model import Model
from senone.trainer.run.recipe import WARP_BINS
from senone.trainer.step.device import choose_device, describe, product_dtype

log = logging.getLogger(__name__)
Measure = Callable[[], float]


@dataclass(frozen=True)
class Config:
    out: str
    states: int = STATES
    minibatch: int | None = None  # default: 8192 on a GPU, else 1024
    seconds: float = 20.0  # in one of Senone's epochs, roughly
    repeats: int = 3
    threads: int = 1
    compile: bool = True  # also time torch.compile, which needs a C++ compiler
    model: ModelConfig = field(default_factory=ModelConfig)

    def __post_init__(self) -> None:
        require_at_least(1, states=self.states, repeats=self.repeats, threads=self.threads)
        require_at_least(8, minibatch=self.minibatch)
        require_at_least(0, seconds=self.seconds)


def main(config: Config) -> None:
    out = Path(config.out)
    out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(config.threads)
    with tempfile.TemporaryDirectory(dir=out) as work:
        bench = _Bench(config, Path(work).resolve())
        measures = bench.measures()
        rates: dict[str, list[float]] = {name: [] for name in measures}
        for _ in range(config.repeats):
            for name, measure in measures.items():
                rates[name].append(measure())
                log.info("%s: %.0f frames/s", name, rates[name][-1])
    rows = [
        {"what": name, "frames_per_second": statistics.median(r), "least": min(r), "most": max(r)}
        for name, r in rates.items()
    ]
    setting = (
        f"{describe(bench.device)}; threads: {config.threads}; products in {bench.dtype}; "
        f"minibatch {bench.minibatch}; {config.model.layers} x {config.model.width} with "
        f"{config.states} states; synthetic data; the median of {config.repeats}."
    )
    write_results(out, rows, setting=setting)
    cells = [[f"{v:,.0f}" if isinstance(v, float) else v for v in row.values()] for row in rows]
    parts = [element("p", setting), table(["", "Frames a second", "Least", "Most"], cells)]
    write_text(out / "report.html", page("Senone's speed", [*parts, element("p", versions())]))
    print(setting, *(f"{rate:>12} frames/s  {name}" for name, rate, *_ in cells), sep="\n")


class _Bench:
    def __init__(self, config: Config, work: Path) -> None:
        self.config = config
        self.work = work
        self.cluster = with_devices(ClusterConfig(workers=1, threads=config.threads))
        self.device = choose_device(bool(self.cluster.gpus))
        self.dtype = product_dtype("auto", self.device)
        self.minibatch = config.minibatch or (8192 if self.cluster.gpus else 1024)

    def measures(self) -> dict[str, Measure]:
        config, mixed = self.config, self.dtype == torch.bfloat16
        sizes = config.model.shapes(DIM, config.states), self.minibatch
        ceiling = partial(peers.products_alone, *sizes, self.device, self.dtype)
        steps = max(round(ceiling() * config.seconds / self.minibatch), 4)
        self._shard("train", steps * self.minibatch)
        self._shard("dev", max(self.minibatch, steps * self.minibatch // 50))
        pytorch = partial(peers.pytorch, *sizes, self.device)
        measures: dict[str, Measure] = {
            "Senone train, optimizer=sgd": partial(self._train, "sgd"),
            "Senone train, optimizer=natural": partial(self._train, "natural"),
            "Matrix products alone": ceiling,
            "PyTorch, float32": partial(pytorch, False, False),
        }
        if mixed:  # where it is emulated, a step takes minutes
            measures["PyTorch, autocast"] = partial(pytorch, True, False)
        if config.compile:
            measures["PyTorch, torch.compile"] = partial(pytorch, mixed, True)
        if shutil.which("nnet3-train") and not self.cluster.gpus:
            measures["Kaldi nnet3"] = partial(peers.nnet3, *sizes, config.threads, self.work)
        return measures | {"Senone forward": self._forward}

    def _shard(self, name: str, frames: int) -> None:
        corpus, out = SyntheticConfig(max(frames / FRAMES_PER_HOUR, 0.001)), str(self.work / name)
        config = ShardConfig(data="synthetic", out=out, states=self.config.states, synthetic=corpus)
        shard_on(ClusterConfig(), config)

    def _train(self, optimizer: str) -> float:
        """A real training's second epoch, with its loading and its commit."""
        shutil.rmtree(self.work / "run", ignore_errors=True)
        config = TrainConfig(
            data=str(self.work / "train"),
            run=str(self.work / "run"),
            dev=str(self.work / "dev"),
            epochs=2,
            warp=WARP_BINS,  # as on real speech
            model=self.config.model,
            optimizer=OptimizerConfig(optimizer, minibatch=self.minibatch),
            cluster=self.cluster,
        )
        return float(train(config).progress.metrics[-1]["frames_per_second"])

    def _forward(self) -> float:
        scorer = Scorer.of(Model.load(self.work / "run"), bool(self.cluster.gpus))
        data, began = Selection.of(Shards(self.work / "dev")), time.perf_counter()
        deque(scorer.loglikes(data.read(range(data.frames))), maxlen=0)
        return data.frames / (time.perf_counter() - began)

"""What `bench speed` times: each part of Senone, and each peer, as a call that gives a rate."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from senone.errors import require, require_at_least
from senone.jobs.bench.kaldi import Nnet3
from senone.jobs.bench.pairs import ddp_frames_per_second
from senone.jobs.bench.peers import PyTorch, products_alone
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import visible_gpus, with_devices
from senone.jobs.cluster.pool import Pool, open_pool
from senone.jobs.forwarding import Forward, OutputConfig, default_precision
from senone.jobs.sharding import shard_on
from senone.jobs.training import TrainConfig, train
from senone.models.architecture import CE, MLP
from senone.models.device import choose_device, product_dtype
from senone.models.inference import Scorer
from senone.models.model import ModelFile
from senone.shards.build import ShardConfig
from senone.shards.outputs import by_utterance, open_writer
from senone.shards.reader import Shards
from senone.shards.selection import Selection
from senone.shards.sources.synthetic import STATES, SyntheticConfig
from senone.shards.utterance import FRAMES_PER_HOUR
from senone.trainer.config import MergeConfig, ObjectiveConfig, OptimizerConfig
from senone.trainer.fit import VALIDATION_FRAMES
from senone.trainer.objectives.choice import make_objective
from senone.trainer.planning.settings import WARP_BINS, Workload, derive_settings
from senone.trainer.run.creating import first_model
from senone.trainer.validation import fits

log = logging.getLogger(__name__)
Measure = Callable[[], float]
LOADED_FRAMES = 2**20  # a window
SAMPLE_FRAMES = 20_000  # the dev set, on which the peer's speed is first estimated
REAL_FRAMES = 320 * FRAMES_PER_HOUR  # the corpus whose minibatch and merge period are taken
PHONES = ["SIL", *(f"p{number}" for number in range(39))]  # for a sequence model's states
SCORED_PARTS = {"cpu": 1, "cuda": 64}


@dataclass(frozen=True)
class SpeedConfig:
    out: str
    states: int = STATES
    minibatch: int | None = None  # default: 1024 single frames on a CPU, else as for 320 hours
    seconds: float = 20.0  # in one of Senone's epochs, roughly
    repeats: int = 3
    threads: int = 1
    compile: bool = True  # also time torch.compile, which needs a C++ compiler
    pairs: bool = True  # also time two workers, where there are two devices
    only: list[str] = field(default_factory=list)  # time the rows whose names hold one of these
    precision: str = "auto"  # of Senone's trainings
    model: dict[str, Any] = field(default_factory=dict)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)

    def __post_init__(self) -> None:
        require_at_least(1, states=self.states, repeats=self.repeats, threads=self.threads)
        require_at_least(8, minibatch=self.minibatch)
        require_at_least(0, seconds=self.seconds)


class Bench:
    def __init__(self, config: SpeedConfig, work: Path) -> None:
        self.config, self.work = config, work
        self.cluster = with_devices(ClusterConfig(workers=1, threads=config.threads, retries=0))
        self.gpu = bool(self.cluster.gpus)
        self.device = choose_device(self.gpu)
        self.dtype = product_dtype("auto", self.device)
        cores = len(os.sched_getaffinity(0)) // config.threads
        self.pairs = config.pairs and (len(visible_gpus()) or cores) > 1
        self.training = TrainConfig(
            data=str(work / "train"),
            run=str(work / "run"),
            dev=str(work / "dev"),
            epochs=2,
            warp=WARP_BINS,  # as on real speech
            precision=config.precision,
            compile=True,  # as on so much speech
            model=config.model,
            objective=config.objective,
        )
        self.file = ModelFile(work / "model", self.training.trusted)
        self._shard("dev", SAMPLE_FRAMES)
        self._make_model("dev")
        single = self.model.architecture.chunk == 1 and not self.gpu
        optimizer = OptimizerConfig(minibatch=config.minibatch or (1024 if single else None))
        real = derive_settings(
            replace(self.training, optimizer=optimizer),
            *(2, REAL_FRAMES, Workload.of(self.model, self.gpu)),
        )
        self.minibatch, self.merge = real.minibatch, MergeConfig(steps=real.merge_steps)
        self.peer = PyTorch(self.file, work / "dev", self.minibatch)

    def _make_model(self, name: str) -> None:
        data = Selection.of(Shards(self.work / name))
        self.model = first_model(self.training, data, data.shards.index.state_counts, None)[0]
        self.model.save(self.file.path)

    def measures(self) -> dict[str, Measure]:
        config, pytorch = self.config, partial(self.peer.speed, self.device)
        steps = max(round(pytorch(self.dtype) * config.seconds / self.minibatch), 4)
        self._shard("train", max(steps * self.minibatch, SAMPLE_FRAMES * bool(self.model.biphones)))
        self._make_model("train")
        shape = self.model.architecture
        plain = shape.target == MLP and shape.objective == CE
        sizes = [w.shape for w in self.model.weights.values() if w.ndim == 2], self.minibatch
        measures: dict[str, Measure] = {
            "Senone train, optimizer=sgd": partial(self._train, "sgd"),
            "Senone train, optimizer=natural": partial(self._train, "natural"),
            "PyTorch, float32": partial(pytorch, torch.float32),
        }
        if self.dtype == torch.bfloat16:  # where it is emulated, a step takes minutes
            measures["PyTorch, autocast"] = partial(pytorch, self.dtype)
        if config.compile:
            measures["PyTorch, torch.compile"] = partial(pytorch, self.dtype, compiled=True)
        if plain:
            ceiling = partial(products_alone, *sizes, self.device, self.dtype)
            measures["Matrix products alone"] = ceiling
        if self.pairs:
            measures["Senone train, two workers"] = partial(self._train, "natural", workers=2)
            measures["PyTorch DDP, two workers"] = self._ddp
        measures |= {"Senone eval": self._eval, "Senone forward": self._forward}
        if plain and shutil.which("nnet3-train") and not self.gpu:
            nnet3 = Nnet3(*sizes, config.threads, self.work)
            measures |= {"Kaldi nnet3": nnet3.train, "Kaldi nnet3-compute": nnet3.compute}
        sharding = partial(self._shard, "window", LOADED_FRAMES)
        measures |= {"Senone shard, synthetic": sharding, "Senone loader": self._load}
        wanted = [word.lower() for word in config.only or [""]]
        chosen = {k: v for k, v in measures.items() if any(word in k.lower() for word in wanted)}
        require(chosen, f"only= matches none of these rows: {'; '.join(measures)}.")
        return chosen

    def _shard(self, name: str, frames: int) -> float:
        corpus, out = SyntheticConfig(max(frames / FRAMES_PER_HOUR, 0.001)), self.work / name
        states = self.config.states
        config = ShardConfig(data="synthetic", out=str(out), states=states, synthetic=corpus)
        began = time.perf_counter()
        manifest = shard_on(ClusterConfig(workers=1), replace(config, overwrite=True))
        seconds = time.perf_counter() - began
        replace(manifest, phones=[PHONES[n % len(PHONES)] for n in range(states)]).save(out)
        return manifest.frames / seconds

    def _load(self) -> float:
        """Shuffled blocks from cached files, checked and with their means removed."""
        if not (self.work / "window").exists():
            self._shard("window", LOADED_FRAMES)
        data = Selection.of(Shards(self.work / "window")).shuffled(np.random.default_rng(0))
        began = time.perf_counter()
        data.read(range(data.frames))
        return data.frames / (time.perf_counter() - began)

    @contextmanager
    def pair(self) -> Iterator[Pool]:
        cluster = replace(self.cluster, workers=2, grace_seconds=self.cluster.patience_seconds)
        with open_pool(cluster, self.work / "logs", torch=True) as pool:
            pool.gather(2)
            yield pool

    def _ddp(self) -> float:
        with self.pair() as pool:
            return ddp_frames_per_second(pool, self.peer, self.work / "meeting")

    def _train(self, optimizer: str, workers: int = 1) -> float:
        """A real training's second epoch, with its loading and the first one's commit."""
        shutil.rmtree(self.work / "run", ignore_errors=True)
        config = replace(
            self.training,
            optimizer=OptimizerConfig(optimizer, minibatch=self.minibatch),
            merge=self.merge if workers > 1 else MergeConfig(),
            cluster=replace(self.cluster, workers=workers),
        )
        line = train(config).progress.metrics[-1]
        log.info("; ".join(f"{k} {v:.2f}" for k, v in line.items() if k.endswith("seconds")))
        return float(line["frames_per_second"])

    def _scored(self) -> tuple[Selection, list[range]]:
        data = Selection.of(self.model.inputs.shards(self.work / "train"))
        return data, data.parts(VALIDATION_FRAMES)[: SCORED_PARTS[self.device.type]]

    def _timed(self, score: Callable[[list[range]], object], parts: list[range]) -> float:
        if self.gpu:
            score(parts[:2])  # which sets its libraries and its pinned memory up
        began = time.perf_counter()
        score(parts)
        return parts[-1].stop / (time.perf_counter() - began)

    def _eval(self) -> float:
        scorer = Scorer.of(self.model, self.gpu, default_precision(self.model))
        data, parts = self._scored()
        objective = make_objective(ObjectiveConfig(), self.model, data.shards, self.device)
        return self._timed(partial(fits, scorer, objective, data), parts)

    def _forward(self) -> float:
        data, parts = self._scored()
        forward = Forward(OutputConfig(), self.file, self.work, data.shards.folder)
        compute = forward.start(self.model, self.gpu)

        def score(some: list[range]) -> None:
            batches = (rows for part in some for rows in compute(part))
            outputs = by_utterance(data.shards, batches, self.model.architecture.stride)
            count = np.searchsorted(data.shards.index.offsets, some[-1].stop)
            with open_writer(f"ark:{os.devnull}") as write:
                for _ in range(count):
                    write(next(outputs))

        return self._timed(score, parts)

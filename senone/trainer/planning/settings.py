"""Everything that decides a run's weights, with each derived value filled in once and stored."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from senone.models.architecture import CE, MLP, MMI, TARGET, Architecture
from senone.models.model import Model
from senone.shards.utterance import FRAMES_PER_HOUR
from senone.trainer.config import (
    MergeConfig,
    ObjectiveConfig,
    OptimizerConfig,
    ScheduleConfig,
    TrainingConfig,
)

NOMINAL_TFLOPS = {"gpu": 400.0, "cpu": 0.1}
MERGE_LATENCY_SECONDS = 0.01
MERGE_TIME_SHARE = 0.1
WORKERS_PER_LINK = {"gpu": 4, "cpu": 1}
BLOCKING_SHARE = 0.05  # of the time: merges that would take more run beside the training
DELAY_MARGIN = 1.5  # on a merge's nominal time
ENOUGH_MERGE_STEPS, ENOUGH_MERGES = 8, 24  # no more often than both: in steps, and in an epoch
FULL_MOMENTUM_MERGES = 6  # an epoch; with fewer, momentum would outlast the epoch
EPOCH_STEPS = 400  # a derived minibatch leaves each replica at least this many
MINIBATCH_FLOORS = 512, 1024  # for narrow and for wide networks
FEWEST_STEPS, FEW_REPLICAS, LEAST_MINIBATCH = 48, 4, 64
MAX_MINIBATCH = {"gpu": 8192, "cpu": 2048}
REFERENCE_MINIBATCH = 512  # rows of scores
CHUNKS = {"gpu": (8, 256), "cpu": (8, 32)}  # least and most in a derived minibatch
CHUNK_EPOCH_STEPS = 200
CHANGE_POWER = 1 / 3  # of the number of replicas, in the cap on a step's change
WARM_STEPS_A_REPLICA, WARM_CUBE = 24, 1 / 32  # the second is on the cube of their number
WARM_ROUNDS, RARE_MERGES = 4, 4  # so many, where an epoch has fewer merges than this; else one
MAX_WARM_STEPS, MAX_WARM_SHARE = 1024, 0.25  # the share is of the first epoch
WARP_BINS = 0.7
USUAL_EPOCHS, LONG_EPOCHS = 4, 8  # masking slows learning, and pays only in a long run
SEQUENCE_EPOCHS = {2: 20, 10: 28, 30: 20, 100: 10, math.inf: 6}  # under so many hours
EPOCHS_A_MASK, MOST_MASKS = 20, 3  # the more often a chunk is heard, the more of it is hidden
WEIGHT_DECAY, RANK = {CE: 1.5, MMI: 0.7}, {CE: 48, MMI: 24}
OBSERVE_STEPS = 8
SHORT_EPOCH_STEPS = 128  # under so many, each changes the network too much to go unobserved
MOST_DEALT = 8  # speech changes much in so many frames
COMPILED_FRAMES = 200_000_000  # a replica's, in all epochs: fewer would not repay the compiling
SMALL_CORPUS_FRAMES = 20 * FRAMES_PER_HOUR


@dataclass(frozen=True)
class Workload:
    """What the derived settings need to know of the model, the features and the device."""

    architecture: Architecture
    parameters: int
    gpu: bool
    filterbanks: bool  # the only features that can be warped

    @classmethod
    def of(cls, model: Model, gpu: bool, filterbanks: bool = True) -> "Workload":
        return cls(model.architecture, model.size, gpu, filterbanks)


@dataclass(frozen=True)
class Settings:
    model: dict[str, Any]
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    merge: MergeConfig
    seed: int
    precision: str
    holdout: float | None  # None where a dev set was given
    warp: float
    replicas: int
    frames: int  # trained in each epoch
    minibatch: int
    rate_gain: float  # on a replica's rate and weight decay, as averaging divides its change
    change_gain: float  # on `optimizer.max_change`
    merge_steps: int
    commit_steps: int
    momentum: float
    warm_steps: int = 0  # that one replica takes alone, at the start
    merge_cost: float = 0.0  # a merge's nominal time, in steps
    masking: bool = False
    objective: ObjectiveConfig = field(default_factory=lambda: ObjectiveConfig(CE))
    chunk: int = 1
    freeze: int = 0
    delay_steps: int = 0  # from a round's end until its merge is taken up
    masks: int = 1  # bands, and runs of frames, that masking hides in each example
    dealt: int = 1  # replicas that read the same speech, and take its frames in turn
    observe_steps: int = OBSERVE_STEPS  # from one update of the covariances to the next
    compile: bool = True

    @property
    def bits(self) -> int:
        """Of each number in a merge. A lone replica sends nothing, and so rounds nothing."""
        return self.merge.bits or 16 if self.replicas > 1 else 32

    def compared(self, config: TrainingConfig) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keys that these were made from, and `config`'s. What it leaves open is left out."""
        was, now = asdict(self), asdict(config)
        for key in ("replicas", "warp", "masking", "chunk", "compile"):
            now[key] = was[key] if now[key] is None else now[key]
        now["merge"]["bits"] = config.merge.bits or self.merge.bits
        now["holdout"] = None if config.dev else config.holdout
        now["objective"]["name"] = config.objective.name or self.objective.name
        now["optimizer"] = asdict(filled(config.optimizer, now["objective"]["name"]))
        now["model"] = config.given_model
        was["model"] = dict.fromkeys(now["model"]) | {TARGET: MLP} | self.model
        return was, now


def filled(config: OptimizerConfig, objective: str) -> OptimizerConfig:
    decay = WEIGHT_DECAY[objective] if config.weight_decay is None else config.weight_decay
    return replace(config, weight_decay=decay, rank=config.rank or RANK[objective])


def planned_epochs(config: TrainingConfig, frames: int, workload: Workload) -> int:
    """A small corpus gains from more passes, and they are cheap."""
    if workload.architecture.objective != CE:
        usual = next(n for hours, n in SEQUENCE_EPOCHS.items() if frames < hours * FRAMES_PER_HOUR)
        return config.epochs or (usual // 2 if config.init else usual)
    small = frames < SMALL_CORPUS_FRAMES and not config.init
    return config.epochs or (LONG_EPOCHS if small else USUAL_EPOCHS)


def derive_settings(
    config: TrainingConfig, replicas: int, frames: int, workload: Workload
) -> Settings:
    shape, parameters, gpu = workload.architecture, workload.parameters, workload.gpu
    merge, share, device = config.merge, math.ceil(frames / replicas), "gpu" if gpu else "cpu"
    minibatch = config.optimizer.minibatch or _minibatch(share, replicas, shape, device)
    minibatch = max(minibatch // shape.chunk, 1) * shape.chunk
    epoch_steps = math.ceil(share / minibatch)
    tflops = merge.device_tflops or NOMINAL_TFLOPS[device]
    step_seconds = 6 * parameters * minibatch / shape.stride / (tflops * 1e12)
    commit_steps = math.ceil(60 * merge.commit_minutes / step_seconds)

    def merging(bits: int) -> tuple[float, int, int]:
        """A merge's cost, its period and its delay, all in steps."""
        if replicas == 1:
            return 0.0, merge.steps or commit_steps, 0
        sending = 2 * parameters * bits * link_load(merge, replicas, gpu) / merge.link_gbps / 1e9
        cost = (MERGE_LATENCY_SECONDS + sending) / step_seconds
        period = merge.steps or _merge_steps(replicas, epoch_steps, cost)
        period = epoch_steps if merge.name == "epoch" else period
        return cost, period, _delay_steps(merge, min(period, epoch_steps), cost, sending)

    merge = replace(merge, bits=merge.bits or (8 if merging(16)[2] else 16))
    merge_cost, merge_steps, delay_steps = merging(merge.bits or 16)
    momentum = _momentum(merge, replicas, math.ceil(epoch_steps / merge_steps))
    period = min(merge_steps, epoch_steps)
    rare = frames // minibatch < RARE_MERGES * period * replicas
    short = replicas > 1 and epoch_steps < SHORT_EPOCH_STEPS
    dealt = _dealt(replicas, share) if (rare or short) and shape.chunk == 1 else 1
    warm_steps = _warm_steps(config, replicas, frames // minibatch, period, rare)
    adam = config.optimizer.name == "adamw"  # whose steps do not grow with the gradient
    warp = WARP_BINS * workload.filterbanks if config.warp is None else config.warp
    epochs = planned_epochs(config, frames, workload)
    return Settings(
        model=shape.config,
        objective=replace(config.objective, name=shape.objective),
        chunk=shape.chunk,
        freeze=config.freeze,
        optimizer=filled(config.optimizer, shape.objective),
        schedule=config.schedule,
        merge=merge,
        seed=config.seed,
        precision=config.precision,
        holdout=None if config.dev else config.holdout,
        warp=warp,
        masking=epochs >= LONG_EPOCHS and warp > 0 if config.masking is None else config.masking,
        masks=min(math.ceil(epochs / EPOCHS_A_MASK), MOST_MASKS) if shape.chunk > 1 else 1,
        replicas=replicas,
        frames=frames,
        minibatch=minibatch,
        rate_gain=1.0 if adam else min(replicas**0.6, replicas * (1 - momentum)),
        change_gain=(minibatch / shape.stride / REFERENCE_MINIBATCH) ** 0.5
        * replicas**CHANGE_POWER,
        merge_steps=merge_steps,
        commit_steps=max(commit_steps, merge_steps),
        momentum=momentum,
        warm_steps=warm_steps,
        merge_cost=merge_cost,
        delay_steps=delay_steps,
        dealt=dealt,
        compile=epochs * share >= COMPILED_FRAMES if config.compile is None else config.compile,
        observe_steps=1 if short and shape.chunk == 1 else OBSERVE_STEPS,
    )


def link_load(merge: MergeConfig, workers: int, gpu: bool) -> float:
    """Models that the busiest link carries in each half of a merge.

    A node's link carries all that its workers send to those on other nodes.
    """
    sharing = min(merge.workers_per_link or WORKERS_PER_LINK["gpu" if gpu else "cpu"], workers)
    return max(sharing * (workers - sharing), workers - 1) / workers


def _delay_steps(merge: MergeConfig, merge_steps: int, merge_cost: float, sending: float) -> int:
    """The named rules block, as in their papers. So does a model that is sent in no time."""
    if merge.delay_steps is not None:
        return min(merge.delay_steps, merge_steps - 1)
    costly = merge_cost > BLOCKING_SHARE * (merge_steps + merge_cost)
    if merge.name != "auto" or not costly or sending < MERGE_LATENCY_SECONDS:
        return 0
    return min(math.ceil(DELAY_MARGIN * merge_cost), merge_steps - 1)


def _merge_steps(replicas: int, epoch_steps: int, merge_cost: float) -> int:
    """As often as the link affords, but no less often than accuracy needs."""
    affordable = math.ceil(merge_cost * (1 / MERGE_TIME_SHARE - 1))
    needed = int(epoch_steps / (2 * replicas**0.5))
    enough = min(ENOUGH_MERGE_STEPS, epoch_steps // ENOUGH_MERGES)
    return max(min(affordable, needed), enough, 2)


def _momentum(merge: MergeConfig, replicas: int, merges: int) -> float:
    if merge.momentum is not None:
        return merge.momentum
    if merge.name == "bmuf":
        return 1 - 1 / replicas
    full: float = 1 - replicas ** (-1 / 3)
    return full * min((merges - 1) / (FULL_MOMENTUM_MERGES - 1), 1)


def _warm_steps(
    config: TrainingConfig, replicas: int, minibatches: int, merge_steps: int, rare: bool
) -> int:
    """Replicas that part at a random start learn different features, whose mean is of no use.

    The more of them there are, and the longer they stay apart, the more they must first share.
    """
    if replicas == 1:
        return 0
    if config.merge.warm_steps is not None:
        return max(min(config.merge.warm_steps, minibatches - replicas), 0)
    for_number = min(WARM_STEPS_A_REPLICA * replicas, math.ceil(WARM_CUBE * replicas**3))
    wanted = 0 if config.init else max(for_number, merge_steps * (WARM_ROUNDS if rare else 1))
    return min(wanted, MAX_WARM_STEPS, int(minibatches * MAX_WARM_SHARE * (1 - 1 / replicas)))


def _dealt(replicas: int, share: int) -> int:
    """A replica would learn a small share of speech by heart. A large one is dear to read."""
    return max(min(replicas, MOST_DEALT, SMALL_CORPUS_FRAMES // share), 1)


def _minibatch(share: int, replicas: int, shape: Architecture, device: str) -> int:
    if shape.chunk > 1:
        least, most = CHUNKS[device]
        chunks: int = 2 ** math.floor(
            math.log2(max(share / CHUNK_EPOCH_STEPS / shape.chunk, least))
        )
        return min(chunks, most) * shape.chunk
    usual = MINIBATCH_FLOORS[shape.keys.get("width", shape.width) > 1024]
    # Many replicas on little speech would be left too few steps to learn anything.
    floor = min(usual, max(share / FEWEST_STEPS, usual * FEW_REPLICAS / replicas, LEAST_MINIBATCH))
    power: int = 2 ** math.floor(math.log2(max(share / EPOCH_STEPS, floor)))
    return min(power, MAX_MINIBATCH[device])

"""What a user can set about a training. None means 'derive it'; `settings` does the deriving."""

from dataclasses import dataclass, field
from typing import Any

from senone.errors import require, require_at_least, require_choice
from senone.models.architecture import CE, MLP, MMI, TARGET
from senone.shards.tables import several

PRECISIONS = ("auto", "bfloat16", "float32")
MAX_WEIGHT = 1000


@dataclass(frozen=True)
class ObjectiveConfig:
    name: str | None = None  # default: that of `init`, else ce. The other keys are for mmi
    states: int | None = None  # the most; default: by the corpus's size
    tolerance: int = 5  # frames by which a phone may stray from its place in the alignment
    leak: float = 0.1  # of the denominator's paths, which may start afresh at any row
    cross_entropy: float = 0.1  # weight of the frame classifier that regularises

    def __post_init__(self) -> None:
        require_choice("objective.name", self.name or CE, (CE, MMI))
        require_at_least(2, "objective.", states=self.states)
        require_at_least(1e-6, "objective.", leak=self.leak, cross_entropy=self.cross_entropy)
        require(0 <= self.tolerance <= 10, f"objective.tolerance={self.tolerance} must be 0 to 10.")


@dataclass(frozen=True)
class OptimizerConfig:
    name: str = "natural"
    rate: float = 0.0015  # one replica's peak rate; on the summed gradient, except for adamw
    minibatch: int | None = None  # in frames
    weight_decay: float | None = None  # e-foldings of the weights in an epoch at the peak rate
    max_change: float = 0.75  # cap on the norm of a layer's change at minibatch 512
    rank: int | None = None  # directions that `natural` damps on each side of a layer
    output_samples: int = 32  # states drawn a frame for a CPU's output gradient; 0 for all

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ("natural", "sgd", "adamw"))
        require_at_least(1e-12, "optimizer.", rate=self.rate, max_change=self.max_change)
        require_at_least(1, "optimizer.", minibatch=self.minibatch, rank=self.rank)
        require_at_least(
            0, "optimizer.", weight_decay=self.weight_decay, output_samples=self.output_samples
        )


@dataclass(frozen=True)
class ScheduleConfig:
    name: str = "anneal"
    start_halving: float = 0.01  # newbob: relative dev gain under which halving begins
    stop: float = 0.001  # newbob: relative dev gain under which a halving run ends

    def __post_init__(self) -> None:
        require_choice("schedule.name", self.name, ("anneal", "newbob"))


@dataclass(frozen=True)
class MergeConfig:
    name: str = "auto"
    steps: int | None = None  # minibatches that each replica trains between merges
    momentum: float | None = None  # Nesterov momentum on the merged change
    rate: float = 1.0  # step along the merged change
    warm_steps: int | None = None  # minibatches that one replica trains alone, at the start
    delay_steps: int | None = None  # that a replica trains on while a merge is on its way
    bits: int | None = None  # of each number sent; default: 8 for merges with a delay, else 16
    link_gbps: float = 10.0  # nominal speed between workers
    workers_per_link: int | None = None  # that share a node's link; default: 4 GPUs, or 1 CPU
    device_tflops: float | None = None  # nominal speed of one worker
    commit_minutes: float = 5.0  # nominal time between commits

    def __post_init__(self) -> None:
        require_choice("merge.name", self.name, ("auto", "epoch", "bmuf", "diloco"))
        require_choice("merge.bits", 16 if self.bits is None else self.bits, (8, 16, 32))
        require_at_least(1, "merge.", steps=self.steps, workers_per_link=self.workers_per_link)
        require_at_least(0, "merge.", warm_steps=self.warm_steps, delay_steps=self.delay_steps)
        require(0 <= (self.momentum or 0) < 1, "merge.momentum must be from 0 to under 1.")
        require(
            self.name != "epoch" or self.steps is None,
            "merge=epoch merges once an epoch: drop merge.steps, or use merge=auto.",
        )
        require_at_least(
            1e-12,
            "merge.",
            rate=self.rate,
            link_gbps=self.link_gbps,
            device_tflops=self.device_tflops,
            commit_minutes=self.commit_minutes,
        )


@dataclass(frozen=True)
class MethodConfig:
    """How to train, whatever on."""

    epochs: int | None = None
    seed: int = 0
    replicas: int | None = None
    holdout: float = 0.05  # share of `data` kept for validation when there is no `dev`
    warp: float | None = None  # deviation, in bins, of a random stretch of each training frame
    masking: bool | None = None  # of a band of each training frame, with a change of tempo
    precision: str = "auto"
    compile: bool | None = None  # a GPU's step; default: where the run is long enough to gain
    chunk: int | None = None  # frames that one example labels
    model: dict[str, Any] = field(default_factory=dict)  # `_target_`, and its class's keys
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    merge: MergeConfig = field(default_factory=MergeConfig)

    def __post_init__(self) -> None:
        require_at_least(1, epochs=self.epochs, replicas=self.replicas, chunk=self.chunk)
        require_at_least(0, seed=self.seed, warp=self.warp)
        require(0 < self.holdout <= 0.5, f"holdout={self.holdout} must be above 0, up to 0.5.")
        require_choice("precision", self.precision, (*PRECISIONS, "float8"))

    def require_mlp(self, command: str) -> None:
        plain = self.model.get(TARGET, MLP) == MLP and self.objective.name in (None, CE)
        require(plain, f"'senone {command}' trains an MLP, such as model=tiny, with objective=ce.")

    @property
    def given_model(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.items() if value is not None}


@dataclass(frozen=True)
class InitConfig:
    init: str | None = None
    trust: str | None = None  # the user's class that the network of `init` may be
    freeze: int = 0  # of its layers, from the input up


@dataclass(frozen=True)
class _Paths:
    data: str
    run: str
    dev: str | None = None
    weights: list[float] | None = None  # for data=[A,B]: the times that an epoch goes through each


@dataclass(frozen=True)
class TrainingConfig(InitConfig, MethodConfig, _Paths):
    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, freeze=self.freeze)
        require(self.init or not self.freeze, "freeze= needs init=, a trained model to keep.")
        weights, count = self.weights, len(several(self.data))
        require(
            weights is None
            or (len(weights) == count and all(0 < w <= MAX_WEIGHT for w in weights)),
            f"weights={weights} must have a number above 0, up to {MAX_WEIGHT}, for each of the "
            f"{count} sets in data=, as in data=[A,B] weights=[2,1].",
        )

    @property
    def trusted(self) -> str:
        """The class that the user has named, in either key."""
        return str(self.trust or self.model.get(TARGET, MLP))

"""What passes between the coordinator and its workers. Parameters never do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from senone.trainer.run.plan import Plan
from senone.trainer.run.progress import Fit
from senone.trainer.run.start import Data

Result = TypeVar("Result")
VALIDATION_FRAMES = 16_384  # in each part; fixed, so that the sum does not depend on the workers


class WorkerLostError(Exception):
    """A worker died, froze or was cut off. Whoever is left can do the work again."""


class DivergedError(Exception):
    """A replica's loss or weights ran away."""


class BasicHost(Protocol):
    """A worker, as a task sees it. Its calls raise WorkerLostError once the task is given up."""

    gpu: bool
    kept: dict[str, Any]  # outlives the task

    def beat(self, news: Callable[[], Any] | None = None) -> None:
        """Say that work is going on. It is cheap, and asks for `news` only now and then."""


def kept(host: BasicHost, name: str, source: object, make: Callable[[], Result]) -> Result:
    """What `make` gave, for as long as tasks ask for it with an equal `source`."""
    if name not in host.kept or host.kept[name][0] != source:
        host.kept.pop(name, None)  # first, so that there are never two in memory
        host.kept[name] = source, make()
    value: Result = host.kept[name][1]
    return value


class Host(BasicHost, Protocol):
    """One that can work with others."""

    address: str  # where other workers reach this one
    backend: str

    def post(self, key: str, value: bytes) -> None:
        """Show a value to the other tasks of the same call."""

    def look(self, key: str) -> bytes | None: ...

    def pause(self, seconds: float) -> None:
        """Wait for other workers, alive but not working."""

    def local_copy(self, shards: Path) -> Path:
        """Where this worker should read these shards."""


class Workers(Protocol):
    def gather(self, most: int) -> int:
        """Wait for at least one worker, and say how many the next `run` will have."""

    def run(
        self,
        tasks: Sequence[Callable[[Host], Result]],
        listen: Callable[[list[Any]], None] | None = None,
    ) -> list[Result]:
        """One task on each gathered worker. `listen` gets the latest news of each."""


@dataclass(frozen=True)
class Place:
    """What a worker runs on."""

    host: str
    cores: frozenset[int]  # that it may use
    threads: int
    device: str


@dataclass(frozen=True)
class Trained:
    frames: int
    loss: float
    seconds: dict[str, float]  # by what they were spent on
    place: Place


@dataclass(frozen=True)
class Assignment:
    plan: Plan
    data: Data
    checkpoint: Path
    rank: int
    workers: int


# The imports below are late because they bring torch in, which the coordinator does without.
@dataclass(frozen=True)
class Train(Assignment):
    """Train from `checkpoint` through one stretch. Rank 0 writes the result to `target`."""

    epoch: int
    rounds: list[range]
    target: Path

    def __call__(self, host: Host) -> Trained:
        from senone.trainer.worker.replicas import replicas_on

        with replicas_on(host, self) as replicas:
            return replicas.train(self, host)


@dataclass(frozen=True)
class Validate(Assignment):
    def __call__(self, host: Host) -> dict[int, Fit]:
        from senone.trainer.worker.replicas import replicas_on

        with replicas_on(host, self) as replicas:
            return replicas.validate(self, host)

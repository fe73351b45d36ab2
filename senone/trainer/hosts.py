"""Workers, as a task and a coordinator see them. `jobs` supplies the real ones."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

LOOK_SECONDS = 0.05


class WorkerLostError(Exception):
    """A worker died, froze or was cut off. Whoever is left can do the work again."""


class BasicHost(Protocol):
    """A worker, as a task sees it. Its calls raise WorkerLostError once the task is given up."""

    gpu: bool
    cache: dict[str, Any]  # outlives the task

    def heartbeat(self, status: Callable[[], Any] | None = None) -> None:
        """Say that work is going on. It is cheap, and asks for `status` only now and then."""

    def busy(self) -> AbstractContextManager[None]:
        """For work that has no heartbeat, such as compiling: it may take up to an hour."""


@dataclass
class Here:
    """This process, as its own only worker."""

    gpu: bool
    cache: dict[str, Any] = field(default_factory=dict)

    def heartbeat(self, status: Callable[[], Any] | None = None) -> None:
        pass

    def busy(self) -> AbstractContextManager[None]:
        return nullcontext()

    def map[Item, Result](
        self, function: Callable[[BasicHost, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        return (function(self, item) for item in items)


def cached[Result](
    host: BasicHost, name: str, source: object, make: Callable[[], Result]
) -> Result:
    """What `make` gave, for as long as tasks ask for it with an equal `source`."""
    if name not in host.cache or host.cache[name][0] != source:
        host.cache.pop(name, None)  # first, so that there are never two in memory
        host.cache[name] = source, make()
    value: Result = host.cache[name][1]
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


def outcome[Result](host: Host, future: Future[Result]) -> Result:
    """Waits for another thread, for as long as the task is wanted."""
    while not wait([future], LOOK_SECONDS).done:
        host.pause(0)
    return future.result()


class Workers(Protocol):
    def gather(self, most: int) -> int:
        """Wait for at least one worker, and say how many the next `run` will have."""

    def keep(self, most: int) -> bool:
        """In place of `gather`, if that would change nothing and time is not short."""

    def run[Result](
        self,
        tasks: Sequence[Callable[[Host], Result]],
        listen: Callable[[list[Any]], None] | None = None,
    ) -> list[Result]:
        """One task on each gathered worker. `listen` gets the latest status of each."""

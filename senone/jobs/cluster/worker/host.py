"""A Dask worker as the tasks that run on it see it."""

import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from distributed import Worker, get_worker
from distributed.protocol.pickle import dumps
from distributed.utils import sync

from senone.errors import SenoneError
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.failures import TaskError
from senone.jobs.cluster.worker.scratch import Copy
from senone.trainer.hosts import Host, WorkerLostError
from senone.trainer.worker.assignment import DivergedError

DASK_FOLDER = ".dask"  # in the logs
REPORT_SECONDS = 0.5
BUSY_SECONDS = 3600


class DaskHost:
    def __init__(self, worker: Worker, config: ClusterConfig, address: str) -> None:
        self.worker = worker
        self.config = config
        self.address = address
        self.backend = config.backend
        self.gpu = bool(config.gpus)
        self.cache: dict[str, Any] = {}
        self.copies: dict[Path, Copy] = {}
        self.orphaned = False
        self.begin(0)

    def begin(self, call: int) -> None:
        self.call = call
        self.heartbeats = 0
        self.status: Any = None
        self.reported = time.monotonic()

    def _ask(self, question: str, **arguments: object) -> Any:
        handler, patience = getattr(self.worker.scheduler, question), self.config.patience_seconds
        try:
            answer = sync(
                self.worker.loop, handler, callback_timeout=patience, call=self.call, **arguments
            )
        except (OSError, TimeoutError):
            self.orphaned = True
            raise WorkerLostError("The coordinator is gone.") from None
        if not answer["wanted"]:
            raise WorkerLostError("The task was called off.")
        return answer.get("value")

    def finish(self, outcome: object) -> None:
        self._ask("finish", name=self.worker.name, outcome=dumps(outcome))

    def post(self, key: str, value: bytes) -> None:
        self._ask("post", key=key, value=value)

    def look(self, key: str) -> bytes | None:
        value = self._ask("look", key=key)
        return None if value is None else bytes(value)

    def heartbeat(self, status: Callable[[], Any] | None = None) -> None:
        self.heartbeats += 1
        self._report(status)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """A thread beats in the task's place, so a frozen or cut-off process is still noticed."""
        done, limit = threading.Event(), time.monotonic() + BUSY_SECONDS

        def stand_in() -> None:
            while not done.wait(REPORT_SECONDS) and time.monotonic() < limit:
                with suppress(WorkerLostError):  # the task learns of it at its next heartbeat
                    self.heartbeat()

        threading.Thread(target=stand_in, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def pause(self, seconds: float) -> None:
        self._report(None)
        time.sleep(seconds)

    def _report(self, status: Callable[[], Any] | None) -> None:
        if time.monotonic() - self.reported >= REPORT_SECONDS:
            self.status = status() if status else self.status
            self._ask("tell", name=self.worker.name, heartbeats=self.heartbeats, status=self.status)
            self.reported = time.monotonic()

    def local_copy(self, shards: Path) -> Path:
        if not self.config.scratch:
            return shards
        if shards not in self.copies:
            self.copies[shards] = Copy(shards, os.path.expandvars(self.config.scratch))
        return self.copies[shards].fill(self)

    def leave(self) -> NoReturn:
        """At once: threads that wait for lost peers would hold up an orderly exit."""
        for copy in self.copies.values():
            with suppress(OSError):
                copy.leave()
        os._exit(0)


def portable(error: BaseException) -> Exception:
    if isinstance(error, SenoneError | WorkerLostError | DivergedError | OSError):
        return error.with_traceback(None)
    return TaskError(f"{type(error).__name__} on a worker: {error}")


def execute[Result](task: Callable[[Host], Result], call: int) -> None:
    """The outcome goes to the board. Dask would fetch several at once, and wait for the frozen."""
    host: DaskHost = get_worker().senone  # type: ignore[attr-defined]
    host.begin(call)
    with suppress(WorkerLostError):  # the coordinator is gone
        host.finish(_outcome(task, host))


def _outcome[Result](task: Callable[[Host], Result], host: DaskHost) -> Result | Exception:
    try:
        return task(host)
    except (WorkerLostError, DivergedError) as error:
        print(f"{type(error).__name__}: {error}", flush=True)
        return portable(error)
    except Exception as error:
        host.cache.clear()  # it may hold a stale handle
        # The coordinator quotes the log's end, so the frames come without a heading.
        frames = [] if isinstance(error, SenoneError) else traceback.format_tb(error.__traceback__)
        print(*frames, f"{type(error).__name__}: {error}", sep="", flush=True)
        return portable(error)

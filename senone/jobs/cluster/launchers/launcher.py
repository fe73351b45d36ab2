"""What it takes to start, watch and end jobs, whoever runs them."""

import hashlib
import logging
import os
import re
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from senone.errors import SenoneError
from senone.jobs.cluster.config import ClusterConfig

log = logging.getLogger(__name__)
TAIL_BYTES, TAIL_LINES = 4096, 12
NODE_LINE = re.compile(rb"^Node: ([\w.-]+)$", re.MULTILINE)  # a batch script prints it first
TRIES = 8


class SchedulerError(SenoneError):
    """A scheduler's command failed or hung. It may have taken effect, and may work next time."""


class RefusedError(SchedulerError):
    """The scheduler will never take this job."""


class LimitError(SchedulerError):
    """The user has as many jobs as the site allows."""


@dataclass(frozen=True)
class JobState:
    name: str  # as given to `submit`
    state: Literal["pending", "running", "ending", "error"]
    reason: str = ""  # in the scheduler's words


def python_module(name: str, *arguments: object) -> list[str]:
    """-P keeps the job's working directory from shadowing installed packages."""
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


class Launcher(ABC):
    """Jobs of one role for one folder. Their names say so, and find them again after a crash."""

    id_variable = ""  # which tells a job its own id

    def __init__(self, config: ClusterConfig, logs: Path, role: str = "worker") -> None:
        self.config = config
        self.logs = logs
        self.role = role
        self.prefix = f"senone-{role}-{hashlib.sha256(os.fsencode(logs)).hexdigest()[:12]}"

    @abstractmethod
    def script(self, command: list[str]) -> str: ...

    @abstractmethod
    def submit(
        self, command: list[str], name: str = "", after: str = "", avoid: Sequence[str] = ()
    ) -> str:
        """The id of a new job, which waits until job `after` has ended and shuns some nodes."""

    @abstractmethod
    def states(self) -> dict[str, JobState]:
        """By id, for the jobs that have not ended."""

    @abstractmethod
    def cancel(self, ids: list[str]) -> None: ...

    def release(self, job: str) -> None:  # noqa: B027
        """Let a job start without waiting for the one that it comes after."""

    def nodes_submit(self) -> bool:
        """Whether one of these jobs could submit others."""
        return self.config.nodes_submit is not False

    def back_off(self, failures: int) -> float:
        return self.config.poll_seconds * min(2.0 ** (min(failures, 10) - 7), 4)

    def insist[Answer](self, errand: Callable[[], Answer]) -> Answer:
        for failures in range(1, TRIES):
            try:
                return errand()
            except RefusedError:
                raise
            except SchedulerError as error:
                log.warning("%s Trying again.", error)
                time.sleep(self.back_off(failures))
        return errand()

    def log(self, job: str) -> Path:
        return self.logs / f"{self.role}-{job}.log"

    def node(self, job: str) -> str | None:
        """The scheduler's name for where a job ran, which the queue forgets when the job ends."""
        with suppress(OSError), self.log(job).open("rb") as file:
            if found := NODE_LINE.search(file.read(TAIL_BYTES)):
                return found[1].decode()
        return None

    def last_words(self, job: str) -> str:
        path = self.log(job)
        try:
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
                lines = file.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
        except OSError:
            return f"It left no log at {path}. Can the node write to that folder?"
        return "\n  | ".join([f"The end of {path}:", *(lines or ["(empty)"])])

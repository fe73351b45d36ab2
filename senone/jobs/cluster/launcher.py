"""What it takes to start, watch and end jobs, whoever runs them."""

import hashlib
import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from senone.jobs.cluster.config import ClusterConfig

TAIL_BYTES, TAIL_LINES = 4096, 12


@dataclass(frozen=True)
class JobState:
    state: Literal["pending", "running", "error"]
    reason: str = ""  # in the scheduler's words


def python_module(name: str, *arguments: object) -> list[str]:
    """-P keeps the job's working directory from shadowing installed packages."""
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


class Launcher(ABC):
    """Jobs of one role for one folder. Their name says so, and finds them again after a crash."""

    def __init__(self, config: ClusterConfig, logs: Path, role: str = "worker") -> None:
        self.config = config
        self.logs = logs
        self.role = role
        self.name = f"senone-{role}-{hashlib.sha256(os.fsencode(logs)).hexdigest()[:12]}"

    @abstractmethod
    def script(self, command: list[str]) -> str: ...

    @abstractmethod
    def submit(self, command: list[str]) -> str:
        """The new job's id."""

    @abstractmethod
    def states(self) -> dict[str, JobState]:
        """By id, for the jobs that have not ended."""

    @abstractmethod
    def cancel(self, ids: list[str]) -> None: ...

    def log(self, job: str) -> Path:
        return self.logs / f"{self.role}-{job}.log"

    def last_words(self, job: str) -> str:
        path = self.log(job)
        if not path.is_file():
            return f"It left no log at {path}. Can the node write to that folder?"
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
        return "\n  | ".join([f"The end of {path}:", *(lines or ["(empty)"])])

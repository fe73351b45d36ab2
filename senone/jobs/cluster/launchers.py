"""The launcher for each value of `cluster=`."""

import logging
import time
from pathlib import Path

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.launcher import Launcher
from senone.jobs.cluster.local import Local
from senone.jobs.cluster.sge import GridEngine
from senone.jobs.cluster.slurm import Slurm

log = logging.getLogger(__name__)
CANCEL_SECONDS = 60


def launcher_for(config: ClusterConfig, logs: Path, role: str = "worker") -> Launcher:
    kinds: dict[str, type[Local | Slurm | GridEngine]]
    kinds = {"local": Local, "slurm": Slurm, "sge": GridEngine}
    return kinds[config.name](config, logs, role)


def cancel_all(launcher: Launcher) -> list[str]:
    """End the launcher's jobs, wait until they have left the queue, and return their ids."""
    ids: list[str] = []
    began = time.monotonic()
    while left := launcher.states():
        waited, fresh = time.monotonic() - began, [job for job in left if job not in ids]
        if waited > CANCEL_SECONDS:
            log.warning("Jobs %s were cancelled, and are slow to leave.", ", ".join(left))
            break
        launcher.cancel(fresh)
        ids += fresh
        time.sleep(0.02 + waited / 3)
    return ids

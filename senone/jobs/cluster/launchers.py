"""The launcher for each value of `cluster=`."""

import time
from pathlib import Path

from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.launcher import Launcher
from senone.jobs.cluster.local import Local
from senone.jobs.cluster.sge import GridEngine
from senone.jobs.cluster.slurm import Slurm
from senone.shards.errors import require

CANCEL_SECONDS = 60


def launcher_for(config: ClusterConfig, logs: Path, role: str = "worker") -> Launcher:
    kinds: dict[str, type[Local | Slurm | GridEngine]]
    kinds = {"local": Local, "slurm": Slurm, "sge": GridEngine}
    return kinds[config.name](config, logs, role)


def cancel_all(launcher: Launcher) -> list[str]:
    """End the launcher's jobs, wait until they have left the queue, and return their ids."""
    ids, began = list(launcher.states()), time.monotonic()
    launcher.cancel(ids)
    while ids and (left := launcher.states()):
        waited = time.monotonic() - began
        require(waited < CANCEL_SECONDS, f"Jobs {', '.join(left)} are cancelled but still queued.")
        time.sleep(0.2 + waited / 5)
    return ids

"""The trainer's `Workers`, on Dask: runs one task on each worker, and notices those that fail."""

import logging
import math
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, cast

import dask
from distributed import Client, Future, SpecCluster

from senone.errors import SenoneError, require
from senone.jobs.cluster import addresses, keys
from senone.jobs.cluster.board import Board, Call
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.failures import Repeats, StartError, gist
from senone.jobs.cluster.fleet import Fleet, Job
from senone.jobs.cluster.launchers import cancel_all, launcher_for
from senone.jobs.cluster.launchers.launcher import SchedulerError, python_module
from senone.jobs.cluster.shift import SHIFT, OutOfTimeError
from senone.jobs.cluster.worker.host import DASK_FOLDER, execute, portable
from senone.locks import TakenOverError
from senone.trainer.hosts import Host, WorkerLostError
from senone.trainer.worker.assignment import DivergedError

log = logging.getLogger(__name__)
TICK_SECONDS = 0.002, 0.05  # between looks at the tasks: at first, and at most
WALLTIME_MARGIN = 1.5  # a job goes on if it has this many times the longest stretch left
MAP_ITEMS = 8  # for each worker at a time


def worker_command(logs: object, *name: str, wait: float = 0) -> list[str]:
    """`wait` is how long a worker that has no coordinator waits for one."""
    return python_module("senone.jobs.cluster.worker", wait, logs, *name)


@contextmanager
def open_pool(config: ClusterConfig, logs: Path, torch: bool) -> Iterator["Pool"]:
    """Workers for one user of `logs` at a time, among them any that its predecessor left.

    No key outlives the block, and no job unless a successor is to have it.
    """
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    shift = SHIFT.get()
    logs = (shift.logs or logs).resolve()
    (logs / DASK_FOLDER).mkdir(0o700, parents=True, exist_ok=True)
    keys.revoke(logs)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(addresses.DASK_SETTINGS))
        private = keys.make(logs)
        stack.callback(shutil.rmtree, private, ignore_errors=True)
        client, board = stack.enter_context(_scheduler(config, private))
        settings = {"scheduler": board.address, "cluster": asdict(config), "torch": torch}
        keys.announce(private, settings | {"path": [str(Path(p).absolute()) for p in sys.path]})
        command = worker_command(logs, wait=config.patience_seconds if shift.relayed else 0)
        fleet, handed_over = Fleet(launcher_for(config, logs), board, command, private), False
        try:
            yield Pool(client, fleet, shift.deadline)
        except BaseException as error:
            final = isinstance(error, SenoneError) and not isinstance(error, TakenOverError)
            handed_over = isinstance(error, TakenOverError) or (shift.relayed and not final)
            raise
        finally:
            fleet.thread.shutdown()
            if fleet.local or not (handed_over or keys.revoked(private)):
                _disband(fleet)


def _disband(fleet: Fleet) -> None:
    """A failure here must not hide how the work ended."""
    fleet.dismiss(fleet.jobs)
    try:
        if fleet.looked:
            cancel_all(fleet.launcher, [job.id for job in fleet.jobs if job.id])
    except SchedulerError as error:
        log.warning("%s Jobs may be left, which 'senone cancel' ends.", error)
    shutil.rmtree(fleet.launcher.logs / DASK_FOLDER, ignore_errors=True)


@contextmanager
def _scheduler(config: ClusterConfig, private: Path) -> Iterator[tuple[Client, Board]]:
    security, host = keys.security(private), addresses.coordinator_address(config)
    options = {"host": host, "port": config.coordinator_port, "protocol": "tls"}
    specification = {"cls": Board, "options": options | {"security": security, "dashboard": False}}
    try:
        cluster = SpecCluster(scheduler=specification, security=security, silence_logs=False)
    except RuntimeError as error:
        raise StartError(
            f"The coordinator cannot listen on {host}:{config.coordinator_port} "
            f"({error.__cause__ or error}). Check cluster.coordinator_port."
        ) from error
    with cluster, Client(cluster, security=security, set_as_default=False) as client:
        yield client, cast(Board, cluster.scheduler)


class Pool:
    def __init__(self, client: Client, fleet: Fleet, deadline: float) -> None:
        self.client = client
        self.fleet = fleet
        self.board = fleet.board
        self.config = fleet.config
        self.deadline = deadline
        self.gathered: list[Job] = []
        self.gathered_at: float | None = None
        self.longest = 0.0  # from one gathering to the next
        self.repeats = Repeats()
        self.unexplained = 0  # failed calls in a row in which no worker was lost

    def gather(self, most: int, patient: bool = False) -> int:
        patient = patient or self.gathered_at is None
        self.longest = max(self.longest, time.monotonic() - (self.gathered_at or math.inf))
        needed = self.longest * WALLTIME_MARGIN
        self._require_time(needed)
        self.fleet.check()
        self.fleet.retire(needed)
        most = min(most, self.fleet.size)
        # Those who are here go on at once. From none, the first arrival waits a little for more.
        leave_at = math.inf if patient or not self.fleet.present() else 0.0
        while True:
            if SHIFT.get().relieved():
                raise OutOfTimeError
            self._require_time(needed)
            self.fleet.check()
            present = self.fleet.present()[:most]
            if present:
                leave_at = min(leave_at, time.monotonic() + self.config.grace_seconds)
                if len(present) >= min(most, self.fleet.wanted) or time.monotonic() >= leave_at:
                    break
            time.sleep(TICK_SECONDS[1])
        self.gathered, self.gathered_at = present, time.monotonic()
        return len(present)

    def keep(self, most: int) -> bool:
        now, present = time.monotonic(), self.fleet.present()
        longest = max(self.longest, now - (self.gathered_at or math.inf))
        ample = 2 * longest * WALLTIME_MARGIN
        same = len(present) <= self.fleet.size and present[:most] == self.gathered
        ending = now + ample > self.deadline or SHIFT.get().relieved()
        if not same or ending or not self.fleet.lasts(ample):
            return False
        self.longest, self.gathered_at = longest, now
        return True

    def _require_time(self, seconds: float) -> None:
        if time.monotonic() + seconds > self.deadline:
            raise OutOfTimeError

    def run[Result](
        self,
        tasks: Sequence[Callable[[Host], Result]],
        listen: Callable[[list[Any]], None] | None = None,
    ) -> list[Result]:
        call = self.board.call = Call(self.board.call.number + 1)
        arrived = self.board.arrived
        futures = {
            job.name: self.client.submit(
                execute, task, call.number, workers=[arrived[job.name].address], pure=False
            )
            for job, task in zip(self.gathered, tasks, strict=True)
        }
        outcomes: dict[str, Any] = {}
        began, tick = time.monotonic(), TICK_SECONDS[0]
        try:
            while len(outcomes) < len(futures):
                time.sleep(tick := min(tick * 1.2, TICK_SECONDS[1]))
                self._require_time(0)
                self.fleet.check()
                for job in self.gathered:
                    if job.name not in outcomes:
                        self._look_at(job, futures[job.name], call, began, outcomes)
                stalled = time.monotonic() - call.worked > self.config.patience_seconds
                if stalled or any(isinstance(outcome, Exception) for outcome in outcomes.values()):
                    call.wanted = False
                if listen:
                    listen(list(call.status.values()))
        finally:
            call.wanted = False
        kind = repr(getattr(tasks[0], "func", type(tasks[0])))
        return self._results(kind, {job: outcomes[job.name] for job in self.gathered})

    def _look_at(
        self, job: Job, future: Future[Any], call: Call, began: float, outcomes: dict[str, Any]
    ) -> None:
        patience = self.config.patience_seconds
        if future.status == "error" and self.fleet.address(job):
            outcomes[job.name] = portable(future.exception())
        elif job.name in call.outcomes:
            outcomes[job.name], job.proven = pickle.loads(call.outcomes[job.name]), True
        if job.name in outcomes:
            return
        if job in self.fleet.jobs and time.monotonic() - call.heard.get(job.name, began) > patience:
            self.fleet.lose(job, f"was silent for {patience:g} s (cluster.patience_seconds)")
        if job not in self.fleet.jobs:
            outcomes[job.name] = WorkerLostError(f"Job {job.id} did not finish its task.")

    def _results(self, kind: str, outcomes: dict[Job, Any]) -> list[Any]:
        errors = {job: error for job, error in outcomes.items() if isinstance(error, Exception)}
        if not errors:
            self.unexplained = 0
            self.repeats.succeeded(kind)
            if not self.repeats.seen:
                self.fleet.forgive()
            return list(outcomes.values())
        self.repeats.begin(kind)
        # A cause comes before what its peers made of it.
        causes = {job: e for job, e in errors.items() if not isinstance(e, WorkerLostError)}
        for error in causes.values():
            if isinstance(error, DivergedError) or not self.config.retries:
                raise error
        if causes:
            self._judge(kind, causes)
        for job, error in errors.items():
            if job not in self.fleet.jobs:
                raise error
        first = next(iter(errors.values()))
        self.unexplained += 1
        require(
            self.unexplained <= max(self.config.retries, 1),
            f"The workers are alive but cannot reach each other. {first} "
            "Set cluster.interface to a network that joins the compute nodes.",
        )
        raise first

    def _judge(self, kind: str, causes: dict[Job, Exception]) -> None:
        """Replace the workers that failed, unless the error is the work's own."""
        fleet, first = self.fleet, next(iter(causes.values()))
        new = gist(first) not in self.repeats.seen[kind]
        nodes = {job: fleet.launcher.node(job.id) for job in self.gathered}
        self.repeats.failed(kind, [(e, nodes[job]) for job, e in causes.items()], {*nodes.values()})
        alike = len(set(map(gist, causes.values()))) == 1
        if new and alike and len(causes) == len(self.gathered) > 1:
            # Probably none is to blame, and trying again is quicker than queueing again.
            time.sleep(0 if fleet.local else self.config.poll_seconds / 3)
            raise WorkerLostError(f"Every worker failed: {first}")
        for job, error in causes.items():
            if job in fleet.jobs:
                fleet.lose(job, f"failed in its task: {str(error).rstrip('.')}")
        raise WorkerLostError("A worker failed.")

    def map[Item, Result](
        self, function: Callable[[Host, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """In order, a few items a worker at a time. `function` must be safe to repeat."""
        while items:
            count = self.gather(len(items))
            now = items[: count * MAP_ITEMS]
            try:
                shares = self.run([partial(_each, function, now[n::count]) for n in range(count)])
            except WorkerLostError:
                continue
            items = items[len(now) :]
            yield from (shares[n % count][n // count] for n in range(len(now)))


def _each[Item, Result](
    function: Callable[[Host, Item], Result], items: Sequence[Item], host: Host
) -> list[Result]:
    results = []
    for item in items:
        results.append(function(host, item))
        host.heartbeat()
    return results

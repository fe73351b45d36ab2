"""Seeded random faults over repeated runs: `python -m tests.soak [FAULTS] [CLUSTER] [SEED]`."""

import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.jobs import running

FAULTS = {
    "worker killed": ("worker", signal.SIGKILL, 4),  # whom, with what, how often
    "worker terminated": ("worker", signal.SIGTERM, 2),
    "worker frozen": ("worker", signal.SIGSTOP, 2),
    "coordinator killed": ("coordinator", signal.SIGKILL, 1),
    "coordinator terminated": ("coordinator", signal.SIGTERM, 1),
}


def one_life(arguments, run, chance, counts):
    """Harass a coordinator and its workers. True once the run has finished."""
    log = run.with_suffix(".log")
    with running.started(arguments, log) as process:
        while True:
            before = running.position(run)
            running.wait_for(
                lambda b=before: running.position(run) > b or process.poll() is not None
            )
            time.sleep(chance.uniform(0, 0.3))
            if process.poll() is not None or running.position(run)[0] == 6:
                assert process.wait() == 0, log.read_text()
                return True
            (name,) = chance.choices(list(FAULTS), [fault[2] for fault in FAULTS.values()])
            whom, number, _ = FAULTS[name]
            if whom == "coordinator":
                process.send_signal(number)
                process.wait()
                counts[name] += 1
                running.wait_for(lambda: not running.workers_of(run), 60)
                return False
            with suppress(psutil.NoSuchProcess, IndexError):
                # One that is training: it has the coordinator's and its peers' sockets open.
                busy = [w for w in running.workers_of(run) if len(w.net_connections()) > 2]
                (victim := chance.choice(busy)).send_signal(number)
                counts[name] += 1
                running.wait_for(lambda v=victim: not v.is_running() or process.poll() is not None)


def main(faults=100, cluster="local", seed=0):
    chance, counts, runs, began = random.Random(int(seed)), Counter(), 0, time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        data, reference = Path(name, "data"), Path(name, "reference")
        running.senone("shard", "data=synthetic", "synthetic.hours=0.1", "states=20", f"out={data}")
        running.senone("train", *running.training(data, reference, workers=1))
        while counts.total() < int(faults):
            run = Path(name, f"run{(runs := runs + 1)}")
            more = running.hook(sleep=0.1), "cluster.patience_seconds=5", "cluster.retries=100"
            while not one_life(
                running.training(data, run, cluster, chance.randint(1, 3), *more),
                run,
                chance,
                counts,
            ):
                pass
            assert running.weights(run) == running.weights(reference), f"run {runs} differs"
            running.assert_clean(run, cluster)
            print(
                f"Run {runs} has the fault-free weights; {counts.total()} faults so far.",
                flush=True,
            )
    print(f"{counts.total()} faults, {runs} runs, {time.monotonic() - began:.0f} s: {dict(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

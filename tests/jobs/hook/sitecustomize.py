"""Put on a worker's PYTHONPATH, this slows each merge, or has one worker signal itself in one."""

import itertools
import os
import signal
import time
from contextlib import suppress

from senone.trainer.worker.merge import OrderedSum

collect, merges = OrderedSum.collect, itertools.count(1)


def disturbed(self, total):
    time.sleep(float(os.environ.get("HOOK_SLEEP", 0)))
    if next(merges) == 7 and "HOOK_SIGNAL" in os.environ:
        with suppress(FileExistsError):
            os.mkdir(os.environ["HOOK_ONCE"])
            os.kill(os.getpid(), signal.Signals[os.environ["HOOK_SIGNAL"]])
    return collect(self, total)


OrderedSum.collect = disturbed

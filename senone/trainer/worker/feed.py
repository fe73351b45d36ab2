"""One replica's minibatches: a window on the device, and the next one loading on a thread."""

import time
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np
import torch
from torch import Tensor

from senone.models.transfers import Lane, wait_for
from senone.shards.reader import Window
from senone.shards.selection import Selection
from senone.trainer.examples.chunks import Chunks, Minibatch
from senone.trainer.planning.plan import Epoch, Plan, Stream

Loaded = tuple[Chunks, Tensor]  # a window, and its chunks' starts in the order of training


class Feed:
    def __init__(
        self,
        plan: Plan,
        replica: int,
        data: Selection,
        chunks_of: Callable[[Window], Chunks],
        loader: Executor,
        lane: Lane,
    ) -> None:
        self.plan = plan
        self.replica = replica
        self.data = data
        self.chunks_of = chunks_of
        self.loader, self.lane = loader, lane
        self.waited = 0.0  # seconds, until cleared
        self.taken: tuple[tuple[int, int], Loaded] | None = None
        self.size = plan.settings.minibatch // plan.settings.chunk
        self.known: dict[int, list[range]] = {}
        self.loads: dict[tuple[int, int], Future[Loaded]] = {}

    def minibatch(self, epoch: Epoch, step: int) -> Minibatch:
        """For a step in which this replica has frames."""
        settings, windows = self.plan.settings, self.windows(epoch.number)
        window = bisect_right(windows, step, key=lambda steps: steps.start) - 1
        chunks, order = self._window(epoch.number, window)
        start = (step - windows[window].start) * self.size
        real = -(-len(epoch.frames(self.replica, range(step, step + 1))) // settings.chunk)
        return chunks.cut(order[start : start + self.size], real, settings.masking)

    def windows(self, number: int) -> list[range]:
        """Those of an epoch that have frames for this replica."""
        if number not in self.known:
            epoch = self.plan.epoch(number)
            self.known[number] = [s for s in epoch.windows() if epoch.frames(self.replica, s)]
        return self.known[number]

    def _window(self, epoch: int, window: int) -> Loaded:
        now = epoch, window
        if self.taken and self.taken[0] == now:
            return self.taken[1]
        if self.taken:
            wait_for(self.taken[1][1].device)  # before the loader may use its memory again
        self.taken = None
        coming = (epoch, window + 1) if window + 1 < len(self.windows(epoch)) else (epoch + 1, 0)
        self.loads = {
            key: self.loads.get(key) or self.loader.submit(self._load, *key)
            for key in (now, coming)
            if key == now or key[0] < self.plan.epochs
        }
        began = time.perf_counter()
        self.taken = now, self.loads[now].result()
        self.waited += time.perf_counter() - began
        return self.taken[1]

    def _load(self, number: int, window: int) -> Loaded:
        epoch, steps = self.plan.epoch(number), self.windows(number)[window]
        blocks = self.data.shuffled(np.random.default_rng(epoch.seed(Stream.BLOCKS)))
        random = np.random.default_rng(epoch.seed(Stream.FRAMES, self.replica, window))
        frames, ours = epoch.hand(self.replica, steps)
        with self.lane.taken():
            chunks = self.chunks_of(blocks.read(frames))
            padded = np.resize(random.permutation(chunks.starts[ours]), len(steps) * self.size)
            return chunks, torch.from_numpy(padded).to(chunks.offsets.device)

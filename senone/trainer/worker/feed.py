"""One replica's minibatches: a window on the device, and the next one loading on a thread."""

from bisect import bisect_right
from concurrent.futures import Executor, Future

import numpy as np
import torch
from torch import Tensor

from senone.shards.selection import Selection
from senone.trainer.model import Model
from senone.trainer.run.plan import Plan, Stream
from senone.trainer.step.frames import Frames
from senone.trainer.step.step import Step

Loaded = tuple[Frames, Tensor]  # a window, and its wanted frames in the order of training


class Feed:
    def __init__(
        self, plan: Plan, replica: int, data: Selection, model: Model, step: Step, loader: Executor
    ) -> None:
        self.plan = plan
        self.replica = replica
        self.data = data
        self.model = model
        self.step = step
        self.loader = loader
        self.windows = [steps for steps in plan.windows() if plan.frames(replica, steps)]
        self.loads: dict[tuple[int, int], Future[Loaded]] = {}

    def fill(self, epoch: int, number: int) -> int:
        """Put this step's minibatch in place, and return how many real frames it has."""
        size = self.plan.recipe.minibatch
        count = len(self.plan.frames(self.replica, range(number, number + 1)))
        if not count:
            return 0
        window = bisect_right(self.windows, number, key=lambda steps: steps.start) - 1
        frames, order = self._window(epoch, window)
        start = (number - self.windows[window].start) * size
        centres = order[start : start + size]
        self.step.inputs.copy_(frames.splice(centres))
        torch.index_select(frames.labels, 0, centres, out=self.step.labels)
        self.step.mask.fill_(1)[count:].zero_()
        return count

    def _window(self, epoch: int, window: int) -> Loaded:
        now = epoch, window
        coming = divmod(epoch * len(self.windows) + window + 1, len(self.windows))
        self.loads = {
            key: self.loads.get(key) or self.loader.submit(self._load, *key)
            for key in (now, coming)
            if key == now or key[0] < self.plan.epochs
        }
        return self.loads[now].result()

    def _load(self, epoch: int, window: int) -> Loaded:
        plan, inputs = self.plan, self.step.inputs
        blocks = self.data.shuffled(np.random.default_rng(plan.seed(Stream.BLOCKS, epoch)))
        read = blocks.read(plan.frames(self.replica, self.windows[window]))
        random = np.random.default_rng(plan.seed(Stream.FRAMES, epoch, self.replica, window))
        order = read.wanted.start + random.permutation(len(read.wanted))
        padded = np.resize(order, len(self.windows[window]) * plan.recipe.minibatch)
        frames = Frames(read, self.model, inputs.device, inputs.dtype)
        return frames, torch.from_numpy(padded).to(inputs.device)

"""The training loop: one worker's part in the rounds from one commit to the next."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest

from torch import Tensor

from senone.trainer.hosts import Host
from senone.trainer.objectives.objective import CROSS_ENTROPY, OBJECTIVE
from senone.trainer.planning.plan import Stream
from senone.trainer.planning.settings import OBSERVE_STEPS
from senone.trainer.step import Covariances, Step, copy_all
from senone.trainer.worker.assignment import DivergedError, Train
from senone.trainer.worker.feed import Feed
from senone.trainer.worker.merge import Merger, OuterOptimizer

SETTLING_STEPS = 8  # covariances are updated on each of a run's first so many
DIVERGED_NATS = 12.0  # above the loss of guessing


class Stretch:
    """With a delay, a replica goes on from its own weights while a merge is on its way.

    After that many steps it takes the merged model, and adds what it has learnt meanwhile.
    The last merge before a commit has no steps to hide behind.
    """

    def __init__(
        self,
        task: Train,
        host: Host,
        merger: Merger,
        step: Step,
        outer: OuterOptimizer,
        feeds: dict[int, Feed],
        written: Callable[[], bool],
    ) -> None:
        self.task, self.host, self.merger, self.written = task, host, merger, written
        self.step, self.outer, self.feeds = step, outer, feeds
        self.epoch = task.plan.epoch(task.epoch)
        self.first = task.rounds[0].start
        self.replicas = self.epoch.replicas(self.first)
        self.ours = range(task.rank, self.replicas, task.workers)
        turns = range(math.ceil(self.replicas / task.workers))
        self.turns = [replica for replica, _ in zip_longest(self.ours, turns)]  # None: sit one out
        self.private = {r: [t.clone() for t in step.optimizer.private] for r in self.ours}
        self.loaded = task.rank  # the replica whose private state the optimiser holds
        self.ahead: dict[int, Tensor] = {}  # of the merged model: each replica's parameters
        self.sound = True
        self.frames = 0
        self.seconds: dict[str, float] = defaultdict(float)
        merger.seconds = 0.0
        step.sums.zero_()
        step.optimizer.max_change.fill_(self.epoch.max_change(self.first))

    def run(self) -> None:
        delay = 0
        for steps, coming in zip_longest(self.task.rounds, self.task.rounds[1:]):
            if delay:
                self._run_ahead(steps[:delay])
                self._take_merge()
            rest, delay = steps[delay:], self.epoch.delay(coming) if coming else 0
            for replica in self.turns:
                self._contribute(replica, steps, rest, bool(delay))
            self.merger.collect()
            if not delay:
                self._take_merge()
        with self.timing("merging"):
            self._merge_moments()
        self.seconds["sending"] = self.merger.seconds
        for feed in self.feeds.values():
            self.seconds["loading"] += feed.waited
            self.seconds["computing"] -= feed.waited
            feed.waited = 0.0

    def _run_ahead(self, steps: range) -> None:
        for replica in self.ours:
            with self.timing("merging"):
                start = self._ahead_of(self.outer.foreseen(), replica)
            self._keep_ahead(replica, self._train(replica, start, steps))

    def _contribute(self, replica: int | None, steps: range, rest: range, delayed: bool) -> None:
        """Trains the rest of a round, and offers the change times its share of the frames."""
        change = None
        if replica is not None:
            start = self.outer.model
            if replica in self.ahead:
                start = self._ahead_of(start.clone(), replica)
            change = self._train(replica, start, rest, self.outer.model)
            if delayed:
                self._keep_ahead(replica, change)
            share = len(self.epoch.frames(replica, steps)) / self.epoch.total_frames(steps)
            change.mul_(share if self.sound else math.nan)
        with self.timing("waiting"):
            if not delayed:
                self.merger.barrier()
            self.merger.wait(self.host)  # so that only one change is ever on its way
        with self.timing("merging"):
            self.merger.offer(change)
            if not delayed:
                self.merger.wait(self.host)

    def _keep_ahead(self, replica: int, change: Tensor) -> None:
        """Not of the buffers: a variance could turn negative."""
        self.ahead[replica] = change[: self.outer.trained].bfloat16()

    def _ahead_of(self, model: Tensor, replica: int) -> Tensor:
        model[: self.outer.trained].add_(self.ahead.pop(replica))
        return model

    def _take_merge(self) -> None:
        with self.timing("merging"):
            mean = self.merger.take(self.host, self.step.weights.flat)
            if not math.isfinite(mean.sum()):  # every worker sees the same sum
                raise DivergedError(f"a replica ran away after step {self.first} of the epoch.")
            if self.first in self.epoch.warm:
                self.outer.model.add_(mean)
            else:
                self.outer.apply(mean)

    def _train(
        self, replica: int, start: Tensor, steps: range, base: Tensor | None = None
    ) -> Tensor:
        """A replica's weights after these steps, less `base`, which is by default `start`."""
        step, epoch = self.step, self.epoch
        with self.timing("computing"):
            step.weights.load(start)
            self._switch_to(replica)
            loss_before = step.sums[CROSS_ENTROPY].clone()
            for number in steps:
                if not (count := len(epoch.frames(replica, range(number, number + 1)))):
                    break
                step.seed(seed := epoch.seed(Stream.NOISE, replica, number))
                minibatch = self.feeds[replica].minibatch(epoch, number)
                if (factor := epoch.decay(number)) < 1:
                    step.decay(factor)
                rate = epoch.settings.optimizer.rate * epoch.rate_scale(number)
                rate *= self._easing(number)
                step(minibatch, rate, seed + 1, self._covariances(number))
                self.frames += count
                self.host.heartbeat(self._status)
            guessing = math.log(len(step.weights.module.log_priors))
            limit = len(epoch.frames(replica, steps)) * (guessing + DIVERGED_NATS)
            self.sound &= float(step.sums[CROSS_ENTROPY] - loss_before) <= limit
            return step.weights.collect().sub_(start if base is None else base)

    def _status(self) -> tuple[int, float, bool]:
        return self.frames, float(self.step.sums[OBJECTIVE]), self.written()

    def _switch_to(self, replica: int) -> None:
        if replica != self.loaded:
            copy_all(self.private[self.loaded], self.step.optimizer.private)
            copy_all(self.step.optimizer.private, self.private[replica])
            self.loaded = replica

    def _easing(self, number: int) -> float:
        """A factor on the rate while a stretch's covariances settle.

        A gradient of a few chunks has low rank. Covariances from one alone miss steep directions,
        and full steps along those throw the network off.
        """
        settings = self.epoch.settings
        if settings.chunk == 1 or settings.optimizer.name != "natural":
            return 1.0
        steps = min(SETTLING_STEPS, math.ceil((self.task.rounds[-1].stop - self.first) / 2))
        return min((number - self.first + 1) / steps, 1) ** 2

    def _covariances(self, number: int) -> Covariances:
        """Covariances start afresh after each commit, so that a checkpoint need hold none."""
        if number == self.first:
            return Covariances.START
        early = (self.task.epoch == 0 and number < SETTLING_STEPS) or self._easing(number) < 1
        period = OBSERVE_STEPS if number in self.epoch.warm else self.epoch.settings.observe_steps
        return Covariances.OBSERVE if early or number % period == 0 else Covariances.KEEP

    def _merge_moments(self) -> None:
        moments = self.step.optimizer.moments
        if not len(moments):
            return
        merger = Merger(self.merger.group, len(moments), 32)
        for replica in self.turns:
            if replica is not None:
                self._switch_to(replica)
            merger.offer(None if replica is None else moments)
            merger.wait(self.host)
        merger.collect()
        merger.take(self.host, moments).div_(self.replicas)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - began

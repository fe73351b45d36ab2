"""Which frames each replica sees, when, at what rate, and where merges and commits fall.

All of it is a pure function of the settings and of the decisions stored at the last commit.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from senone.trainer.planning.settings import CHANGE_POWER, Settings

WINDOW_FRAMES = 2**18, 2**20  # least and most that one replica shuffles together
ALL_WINDOWS_FRAMES = 2**23  # one worker may host every replica
DECAY_STEPS = 8  # weight decay is applied this seldom, in as large a piece


class Stream(IntEnum):
    BLOCKS = 0
    FRAMES = 1
    NOISE = 2


def split_evenly(whole: range, most: int) -> list[range]:
    """The fewest ranges of at most `most`, as equal as can be."""
    count = math.ceil(len(whole) / most)
    cuts = [whole.start + len(whole) * part // max(count, 1) for part in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


@dataclass(frozen=True)
class Plan:
    settings: Settings
    epochs: int
    rate_factor: float = 1.0  # what fine-tuning, newbob and rollbacks have left of the rate

    def epoch(self, number: int) -> "Epoch":
        """Counted from zero."""
        settings = self.settings
        warm = 0 if number else settings.warm_steps
        shared = settings.frames - warm * settings.minibatch
        steps = range(warm, warm + math.ceil(shared / (settings.replicas * settings.minibatch)))
        return Epoch(self, settings, number, range(warm), steps)

    def counts(self) -> tuple[int, int]:
        """The whole run's merges and commits."""
        stretches = [rounds for n in range(self.epochs) for rounds in self.epoch(n).stretches()]
        return sum(map(len, stretches)), len(stretches)


@dataclass(frozen=True)
class Epoch:
    """Replica 0 takes the `warm` steps alone, and then every replica takes the `shared` ones."""

    plan: Plan
    settings: Settings
    number: int
    warm: range
    shared: range

    def stretches(self) -> list[list[range]]:
        """A merge ends each range of steps, and a commit each list of them."""
        rounds = split_evenly(self.shared, self.settings.merge_steps)
        parts = split_evenly(
            range(len(rounds)), self.settings.commit_steps // self.settings.merge_steps
        )
        alone = [[steps] for steps in split_evenly(self.warm, self.settings.commit_steps)]
        return alone + [rounds[part.start : part.stop] for part in parts]

    def delay(self, steps: range) -> int:
        """How many of a round's steps are taken before the merge of the round before arrives."""
        return min(self.settings.delay_steps, len(steps) - 1)

    def merging_steps(self, cost: float) -> float:
        """The time for which merges hold the training up, if each takes `cost` steps' time."""
        later = (self.delay(steps) for rounds in self.stretches() for steps in rounds[1:])
        return cost * len(self.stretches()) + sum(max(cost - delay, 0) for delay in later)

    def windows(self) -> list[range]:
        """The steps, by the window whose frames they take."""
        (least, most), size = WINDOW_FRAMES, self.settings.minibatch
        frames = min(max(ALL_WINDOWS_FRAMES // self.settings.replicas, least), most)
        alone = split_evenly(self.warm, max(most // size, 1))
        return alone + split_evenly(self.shared, max(frames // self.settings.dealt // size, 1))

    def replicas(self, step: int) -> int:
        return 1 if step in self.warm else self.settings.replicas

    def frames(self, replica: int, steps: range) -> range:
        """A replica's part of the shuffled blocks, over a round's or window's steps."""
        size, count = self.settings.minibatch, self.settings.replicas
        if steps.start in self.warm:
            return range(0) if replica else range(steps.start * size, steps.stop * size)
        rest, first = range(len(self.warm) * size, self.settings.frames), self.shared.start
        share = rest[len(rest) * replica // count : len(rest) * (replica + 1) // count]
        return share[(steps.start - first) * size : (steps.stop - first) * size]

    def hand(self, replica: int, steps: range) -> tuple[range, slice]:
        """What a replica reads for a window, and which of those chunks it trains.

        A group of replicas pools its parts and deals the frames out in turn, so that each hears
        more speech. Neighbouring frames are much alike, and one learns little from having them all.
        """
        if steps.start in self.warm:
            return self.frames(replica, steps), slice(None)
        first, size = replica - replica % self.settings.dealt, self.settings.minibatch
        group = range(first, self.settings.replicas)[: self.settings.dealt]
        start = self.frames(first, self.shared).start
        start += (steps.start - self.shared.start) * size * len(group)
        counts = {member: len(self.frames(member, steps)) for member in group}
        turn = sorted(group, key=lambda member: -counts[member]).index(replica)
        return range(start, start + sum(counts.values())), slice(turn, None, len(group))

    def total_frames(self, steps: range) -> int:
        return sum(len(self.frames(replica, steps)) for replica in range(self.settings.replicas))

    def rate_scale(self, step: int) -> float:
        """A replica's rate as a multiple of `optimizer.rate`."""
        warm, count = len(self.warm), self.settings.replicas
        minibatches = min(step, warm) + max(step - warm, 0) * count
        done = (self.number + minibatches / (warm + len(self.shared) * count)) / self.plan.epochs
        annealed = 1 - done if self.settings.schedule.name == "anneal" else 1.0
        return annealed * self.plan.rate_factor * (1 if step < warm else self.settings.rate_gain)

    def max_change(self, step: int) -> float:
        share: float = (self.replicas(step) / self.settings.replicas) ** CHANGE_POWER
        return self.settings.optimizer.max_change * self.settings.change_gain * share

    def decay(self, step: int) -> float:
        """The factor on the weights before this step."""
        steps = self.warm if step in self.warm else self.shared
        if (step - steps.start) % DECAY_STEPS:
            return 1.0
        frames = min(DECAY_STEPS, steps.stop - step) * self.settings.minibatch
        # In a corpus of a few minibatches, a decay of so much an epoch would wipe the weights out.
        epoch_frames = max(self.settings.frames, 256 * self.settings.minibatch)
        decay = (self.settings.optimizer.weight_decay or 0) * self.rate_scale(step)
        if step not in self.warm:  # on frames that are dealt, a replica overfits less
            decay /= math.sqrt(self.settings.dealt)
        return math.exp(-decay * frames / epoch_frames)

    def seed(self, stream: Stream, replica: int = 0, step: int = 0) -> int:
        place = stream, self.number, replica, step
        key = np.random.SeedSequence(self.settings.seed, spawn_key=place)
        return int(key.generate_state(1, np.uint64)[0])

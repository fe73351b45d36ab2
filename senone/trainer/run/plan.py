"""Which frames each replica sees, when, at what rate, and where merges and commits fall.

All of it is a pure function of the recipe and of the decisions stored at the last commit.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from senone.trainer.run.recipe import Recipe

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
    cuts = [whole.start + len(whole) * part // count for part in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    epochs: int
    rate_factor: float = 1.0  # what fine-tuning, newbob and rollbacks have left of the rate

    @property
    def steps(self) -> int:
        """In an epoch, for each replica."""
        return math.ceil(self.recipe.frames / (self.recipe.replicas * self.recipe.minibatch))

    def stretches(self) -> list[list[range]]:
        """An epoch's steps. A merge ends each range, and a commit each list of them."""
        rounds = split_evenly(range(self.steps), self.recipe.merge_steps)
        most = self.recipe.commit_steps // self.recipe.merge_steps
        return [rounds[part.start : part.stop] for part in split_evenly(range(len(rounds)), most)]

    def counts(self) -> tuple[int, int]:
        """An epoch's merges and commits."""
        stretches = self.stretches()
        return sum(map(len, stretches)), len(stretches)

    def windows(self) -> list[range]:
        """An epoch's steps, by the window whose frames they take."""
        least, most = WINDOW_FRAMES
        frames = min(max(ALL_WINDOWS_FRAMES // self.recipe.replicas, least), most)
        return split_evenly(range(self.steps), max(frames // self.recipe.minibatch, 1))

    def frames(self, replica: int, steps: range) -> range:
        """The part of the epoch's shuffled blocks that a replica takes over these steps."""
        total, replicas, minibatch = self.recipe.frames, self.recipe.replicas, self.recipe.minibatch
        share = range(total * replica // replicas, total * (replica + 1) // replicas)
        return share[steps.start * minibatch : steps.stop * minibatch]

    def total_frames(self, steps: range) -> int:
        return sum(len(self.frames(replica, steps)) for replica in range(self.recipe.replicas))

    def pace(self, epoch: int, step: int) -> float:
        """A replica's rate as a multiple of `optimizer.rate`. Epochs count from zero here."""
        done = (epoch + step / self.steps) / self.epochs
        annealed = 1 - done if self.recipe.schedule.name == "anneal" else 1.0
        return annealed * self.rate_factor * self.recipe.rate_gain

    def shrink(self, epoch: int, step: int) -> float:
        """The factor on the weights before this step."""
        if step % DECAY_STEPS:
            return 1.0
        frames = min(DECAY_STEPS, self.steps - step) * self.recipe.minibatch
        # In a corpus of a few minibatches, a decay of so much an epoch would wipe the weights out.
        epoch_frames = max(self.recipe.frames, 256 * self.recipe.minibatch)
        decay = self.recipe.optimizer.weight_decay * self.pace(epoch, step)
        return math.exp(-decay * frames / epoch_frames)

    def seed(self, stream: Stream, epoch: int, replica: int = 0, step: int = 0) -> int:
        key = np.random.SeedSequence(self.recipe.seed, spawn_key=(stream, epoch, replica, step))
        return int(key.generate_state(1, np.uint64)[0])

"""Sums over all paths through a graph of phones, for a whole minibatch at once.

A node is a phone in some context. At each step a path enters a node along an arc, or stays in its
own, and each of the two has a likelihood. Sequences are the last dimension of every tensor.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from senone.trainer.objectives.objective import Parts

Move = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Paths:
    spread: Move  # a step's likelihoods into a new tensor: entering and staying x nodes x sequences
    follow: Move  # carries each node's mass along its arcs
    retrace: Move  # the transpose of that
    first: Tensor  # the mass before the first step
    leak: Tensor | None = None  # before each step, every node gains this share of all the mass

    def advance(self, mass: Tensor, likelihoods: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What arrives in a step, its total, and the mass for the next one."""
        arrived = self.spread(likelihoods)
        arrived[0] *= self.follow(mass)
        arrived[1] *= mass
        mass = arrived[0] + arrived[1]
        total = mass.sum(0)
        mass *= _inverse(total)
        return arrived, total, mass if self.leak is None else mass.add_(self.leak)

    def retreat(self, ahead: Tensor, likelihoods: Tensor, arrived: Tensor) -> Tensor:
        """Turns `arrived` into occupancies, and gives what lies ahead of the step before."""
        arrived *= ahead
        entering, staying = self.spread(likelihoods)
        ahead = self.retrace(entering.mul_(ahead)).addcmul_(staying, ahead)
        if self.leak is not None:
            ahead += (self.leak * ahead).sum(0)
        return ahead.mul_(_inverse(ahead.sum(0)))

    def forward(self, likelihoods: Tensor, parts: Parts) -> tuple[Tensor, list[Tensor]]:
        """The log sums, which are minus infinity where there is no path; and the arrivals."""
        mass = self.first if self.leak is None else self.first + self.leak
        arrivals, totals = [], []
        for row in likelihoods:
            arrived, total, mass = parts["forward pass"](self, mass, row)
            arrivals.append(arrived)
            totals.append(total)
        return torch.stack(totals).log().sum(0), arrivals

    def occupancies(
        self, likelihoods: Tensor, arrivals: list[Tensor], parts: Parts
    ) -> Iterator[tuple[int, Tensor]]:
        """From the last step back: its posteriors, up to a factor for each sequence."""
        ahead = torch.ones_like(self.first)
        for step in reversed(range(len(arrivals))):
            ahead = parts["backward pass"](self, ahead, likelihoods[step], arrivals[-1])
            yield step, arrivals.pop()


def _inverse(totals: Tensor) -> Tensor:
    return totals.clamp_min(torch.finfo(totals.dtype).tiny).reciprocal()


def normalised(occupancies: Tensor, out: Tensor) -> Tensor:
    """Over the last dimension but one."""
    return torch.mul(occupancies, _inverse(occupancies.sum(-2, keepdim=True)), out=out)

"""Lattice-free maximum mutual information, after Povey and others (Interspeech 2016).

The loss is the log of the sum over all paths of the phone model (the denominator), less that over
the paths of the aligned phones, each within a tolerance of its place (the numerator).
"""

from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from senone.models.biphones import Biphones
from senone.models.device import has_triton
from senone.models.heads import SequenceHead
from senone.models.transfers import upload
from senone.shards.reader import Window
from senone.shards.utterance import Counts
from senone.trainer.config import ObjectiveConfig
from senone.trainer.objectives.cross_entropy import classify
from senone.trainer.objectives.objective import Objective, Parts
from senone.trainer.objectives.paths import Paths, normalised
from senone.trainer.objectives.phones import Labelling, Sequence, node_classes
from senone.trainer.streams import Streams

FLOOR = -50.0  # no score counts as further under its row's best, so that float32 holds the sums
SPARE_PHONES = 4  # in a chunk beyond its rows: those that may lie before its first row


class Sparse:
    """A sparse matrix that multiplies dense ones."""

    def __init__(
        self, rows: Counts, columns: Counts, values: NDArray[Any], count: int, like: Tensor
    ) -> None:
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(count + 1))
        self.columns, self.starts = (
            torch.from_numpy(part.astype(np.int32)).to(like.device)
            for part in (columns[order], starts)
        )
        self.values = torch.from_numpy(values[order]).to(like)
        self.by_triton = like.dtype == torch.float32 and has_triton(like.device)

    def __call__(self, dense: Tensor) -> Tensor:
        if self.by_triton:
            from senone.trainer.objectives.gpu_sums import bag_sums

            return cast(Tensor, bag_sums(dense, self.columns, self.starts, self.values))
        return torch.embedding_bag(
            dense, self.columns, self.starts, False, 0, False, self.values, True
        )[0]


class Denominator:
    def __init__(self, biphones: Biphones, leak: float, like: Tensor) -> None:
        graph, classes = biphones.phone_model, node_classes(biphones)
        arcs = graph.probabilities, len(classes), like
        self.follow = Sparse(graph.targets, graph.sources, *arcs)
        self.retrace = Sparse(graph.sources, graph.targets, *arcs)
        self.first, self.leak = torch.from_numpy(graph.occupancy).to(like)[:, None], leak
        states = np.concatenate([2 * classes, 2 * classes + 1])
        places, ones = np.arange(len(states)), np.ones(len(states))
        self.by_node = Sparse(places, states, ones, len(states), like)  # quicker than indexing
        self.by_state = Sparse(states, places, ones, biphones.states, like)

    def __call__(
        self, likelihoods: Tensor, learning: bool, parts: Parts
    ) -> tuple[Tensor, Tensor | None]:
        """Log sums and, for `learning`, posteriors, which like these are rows x states x chunks."""
        first = self.first.repeat(1, likelihoods.shape[2])
        paths = Paths(self.spread, self.follow, self.retrace, first, self.leak * first)
        log_total, arrivals = paths.forward(likelihoods, parts)
        if not learning:
            return log_total, None
        posteriors = torch.empty_like(likelihoods)
        for row, occupancy in paths.occupancies(likelihoods, arrivals, parts):
            parts["posteriors"](self, occupancy, posteriors[row])
        return log_total, posteriors

    def spread(self, likelihoods: Tensor) -> Tensor:
        return self.by_node(likelihoods).view(2, -1, likelihoods.shape[1])

    def collect(self, occupancy: Tensor, posteriors: Tensor) -> None:
        normalised(self.by_state(occupancy.flatten(0, 1)), out=posteriors)


def numerator(
    likelihoods: Tensor, states: Tensor, allowed: Tensor, parts: Parts
) -> tuple[Tensor, Tensor]:
    """Log sums and posteriors of each chunk's own phones, in float64, as no leak keeps them alive.

    `states` and the posteriors are rows x (2 x phones) x chunks. `allowed` is rows x phones x
    chunks, with one more row at the start.
    """
    ours = likelihoods.gather(1, states).double().unflatten(1, (2, -1)) * allowed[1:, None]
    paths = Paths(
        torch.clone,
        lambda mass: functional.pad(mass, (0, 0, 1, -1)),
        lambda mass: functional.pad(mass, (0, 0, -1, 1)),
        allowed[0].double(),
    )
    log_total, arrivals = paths.forward(ours, parts)
    steps = [part for _, part in paths.occupancies(ours, arrivals, parts)]
    posteriors = torch.stack(steps[::-1]).flatten(1, 2)
    return log_total, normalised(posteriors, out=posteriors)


def _likelihoods(scores: Tensor, dtype: torch.dtype) -> Tensor:
    by_row = scores.transpose(0, 1)  # so that what a step reads stays in the cache
    likelihoods = by_row.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return likelihoods.sub_(likelihoods.amax(1, keepdim=True)).clamp_(min=FLOOR).exp_()


def _subtract(posteriors: Tensor, states: Tensor, aligned: Tensor) -> None:
    posteriors.scatter_add_(1, states, -aligned)


def subtract_in_any_order(posteriors: Tensor, states: Tensor, aligned: Tensor) -> None:
    """A GPU adds as its threads arrive. Multiples of the spacing from 2 to 4 add up exactly."""
    posteriors.add_(3).scatter_add_(1, states, 2 - (aligned + 2)).sub_(3)


class _WithGradient(torch.autograd.Function):
    """A loss whose gradient is already known."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * outer, None, None


class Mmi(Objective):
    def __init__(
        self,
        config: ObjectiveConfig,
        biphones: Biphones,
        labelling: Labelling,
        stride: int,
        like: Tensor,
        samples: int = 0,
    ) -> None:
        """Sums take the type of `like`."""
        parts: Parts = {"forward pass": Paths.advance, "backward pass": Paths.retreat}
        parts |= {"likelihoods": _likelihoods, "posteriors": Denominator.collect}
        super().__init__(like.device, parts)
        self.config, self.biphones, self.labelling = config, biphones, labelling
        self.stride, self.samples = stride, samples
        self.dtype = like.dtype
        self.denominator = Denominator(biphones, config.leak, like)
        self.streams = Streams(like.device, 2)

    def exempt(self, from_compiling: Any) -> None:
        """The passes would be unrolled into thousands of operations."""
        self.sequence_loss = from_compiling(self.sequence_loss)  # type: ignore[method-assign]

    def supervision(self, window: Window) -> tuple[Tensor, ...]:
        """Each frame's phone; and for each phone its class, and its cost with all before it."""
        phones = Sequence.of(window, self.labelling, self.biphones.units)
        at = np.arange(len(phones.units), dtype=np.int32).repeat(phones.lengths)
        classes = self.biphones.classes[phones.lefts, phones.units].astype(np.int64)
        costs = phones.costs(self.biphones).cumsum()
        return tuple(upload(part, self.device) for part in (at, classes, costs))

    def targets(self, supervision: tuple[Tensor, ...], places: Tensor) -> tuple[Tensor, ...]:
        at, classes, costs = supervision
        places = torch.cat([places[:, :1] - self.stride, places], dim=1).T
        earliest, aligned, latest = (
            at[(places + shift).clamp_(0, len(at) - 1)].long()
            for shift in (-self.config.tolerance, 0, self.config.tolerance)
        )
        slots = torch.arange(len(places) + SPARE_PHONES, device=self.device)
        phones = earliest[0] + slots[:, None]
        allowed = (earliest[:, None] <= phones) & (phones <= latest[:, None])
        firsts = 2 * classes[phones.clamp_(max=len(classes) - 1)]
        return torch.cat([firsts, firsts + 1]), allowed, costs[aligned[-1]] - costs[aligned[0]]

    def sequence_loss(
        self, scores: Tensor, targets: tuple[Tensor, ...], counted: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For states x rows x chunks: the loss, each row's likeliest state, and the chunks used."""
        states, allowed, costs = targets
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            likelihoods = self.parts["likelihoods"](scores.detach(), self.dtype)
            states = states.expand(len(likelihoods), -1, -1)
            passes: list[Any] = [
                partial(numerator, likelihoods, states, allowed, self.parts),
                partial(self.denominator, likelihoods, scores.requires_grad, self.parts),
            ]
            (ours, aligned), (every, posteriors) = self.streams.run(passes)
            used = counted * (ours != -torch.inf)  # a NaN must still show
            loss = torch.where(used > 0, every - ours + costs, 0).sum().to(self.dtype)
            likeliest = states.gather(1, aligned.max(1, keepdim=True).indices)[:, 0]
            if not scores.requires_grad:
                return loss, likeliest, used
            subtract = subtract_in_any_order if scores.is_cuda else _subtract
            subtract(posteriors, states, aligned.to(self.dtype))
            gradient = torch.empty_like(scores).copy_(posteriors.mul_(used).transpose(0, 1))
        return _WithGradient.apply(scores, loss, gradient), likeliest, used

    def loss(
        self, head: SequenceHead, rows: Tensor, targets: tuple[Tensor, ...], mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        shared = head.shared(rows).transpose(0, 1).contiguous()
        hidden, layer = head.for_scores(shared).flatten(0, 1), head.scores
        scores = torch.addmm(layer.bias[:, None], layer.weight, hidden.T)
        scores, counted = scores.unflatten(1, shared.shape[:2]), mask[:, 0]
        loss, labels, used = self.sequence_loss(scores, targets, counted)
        mask = used.expand_as(labels)
        hidden = head.for_classifier(shared)
        cross_entropy, right = classify(head.classifier, hidden, labels, mask, self.samples)
        sums = [self.stride * part.detach() for part in (loss, cross_entropy, right, mask.sum())]
        total = loss + self.config.cross_entropy * cross_entropy
        return total, torch.stack([*sums, (counted - used).sum()])

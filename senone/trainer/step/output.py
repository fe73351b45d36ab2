"""The softmax loss and the output layer's gradients, over all states or a sample of them."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

LEAST_POSTERIOR = 1e-30


def _loss(posteriors: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy, and each label's posterior."""
    right = posteriors.gather(1, labels[:, None])
    return -(right[:, 0].float().clamp_min(LEAST_POSTERIOR).log() * mask).sum(), right


class ExactOutput:
    """The gradient at the logits is the posteriors less the labels' indicator."""

    def __init__(self, logits: Tensor, labels: Tensor, mask: Tensor) -> None:
        posteriors = logits.softmax(1)
        self.loss, right = _loss(posteriors, labels, mask)
        self.errors = posteriors.scatter_(1, labels[:, None], right - 1)
        self.mask = mask.to(logits.dtype)[:, None]

    def input_gradient(self, weight: Tensor) -> Tensor:
        return (self.errors @ weight).mul_(self.mask)

    def gradients(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The weight's and the bias's."""
        return self.errors.T @ (inputs * self.mask), (self.mask.T @ self.errors)[0]


class SampledOutput:
    """Replaces each frame's posteriors by evenly spaced draws from them.

    The estimate is unbiased. The label is itself like one draw, so K more add at most about
    1/K to the gradient's variance, and two of the layer's three products become sums of
    K + 1 rows a frame.
    """

    def __init__(
        self, logits: Tensor, labels: Tensor, mask: Tensor, samples: int, noise: torch.Generator
    ) -> None:
        frames, self.count = logits.shape
        posteriors = logits.softmax(1, dtype=torch.float32)
        self.loss, _ = _loss(posteriors, labels, mask)
        cumulative = posteriors.cumsum_(1)
        points = torch.rand(frames, 1, generator=noise) + torch.arange(samples)
        drawn = torch.searchsorted(cumulative, points * (cumulative[:, -1:] / samples))
        self.states = torch.cat([labels[:, None], drawn.clamp_max_(self.count - 1)], dim=1)
        self.errors = torch.cat([-mask[:, None], (mask / samples)[:, None].expand_as(drawn)], dim=1)

    def input_gradient(self, weight: Tensor) -> Tensor:
        return embedding_bag(self.states, weight, per_sample_weights=self.errors, mode="sum")

    def gradients(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The weight's and the bias's."""
        states, order = self.states.flatten().sort(stable=True)
        errors = self.errors.flatten()[order]
        frames = order // self.states.shape[1]
        starts = torch.searchsorted(states, torch.arange(self.count))
        weight = embedding_bag(
            frames, inputs.float(), starts, per_sample_weights=errors, mode="sum"
        )
        return weight, torch.zeros(self.count).index_add_(0, states, errors)

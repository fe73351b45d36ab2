"""The softmax loss and the output layer's gradients, over all states or a sample of them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

LEAST_POSTERIOR = 1e-30


class ExactOutput:
    """The gradient at the logits is the posteriors less the labels' indicator."""

    def __init__(self, logits: Tensor, labels: Tensor, mask: Tensor) -> None:
        posteriors = logits.softmax(1)
        right = posteriors.gather(1, labels[:, None])
        self.loss = -(right[:, 0].float().clamp_min(LEAST_POSTERIOR).log() * mask).sum()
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
        from senone.trainer.step.draws import draw  # a GPU's worker has no use for Numba

        frames, self.count = logits.shape
        drawn, logs = draw(logits, torch.rand(frames, generator=noise), samples)
        self.loss = ((logs - logits.gather(1, labels[:, None])[:, 0]) * mask).sum()
        self.states = torch.cat([labels[:, None], drawn], dim=1)
        self.errors = torch.cat([-mask[:, None], (mask / samples)[:, None].expand_as(drawn)], dim=1)

    def input_gradient(self, weight: Tensor) -> Tensor:
        return embedding_bag(self.states, weight, per_sample_weights=self.errors, mode="sum")

    def gradients(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The weight's and the bias's."""
        states, errors = self.states.flatten(), self.errors.flatten()
        keys = states.numpy().astype(np.min_scalar_type(self.count))  # 16 bits get a radix sort
        order = np.argsort(keys, kind="stable")
        frames = torch.from_numpy(order // self.states.shape[1])
        counts = states.bincount(minlength=self.count)
        shares, starts = torch.from_numpy(errors.numpy()[order]), counts.cumsum(0) - counts
        weight = embedding_bag(
            frames, inputs.float(), starts, per_sample_weights=shares, mode="sum"
        )
        return weight, torch.zeros(self.count).index_add_(0, states, errors)

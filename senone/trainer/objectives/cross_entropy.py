"""Each frame's label under a softmax, with a gradient over all states or a sample of them."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from senone.models.heads import Head, OutputLayer
from senone.models.layers import affine
from senone.models.transfers import upload
from senone.shards.reader import Window
from senone.trainer.objectives.objective import Objective

STATES_PER_SAMPLE = {"cpu": 32, "cuda": 128}  # with fewer, the exact gradient is as quick


class CrossEntropy(Objective):
    def __init__(self, device: torch.device, samples: int) -> None:
        super().__init__(device, {})
        self.samples = samples

    def supervision(self, window: Window) -> tuple[Tensor, ...]:
        return (upload(window.labels, self.device),)

    def targets(self, supervision: tuple[Tensor, ...], places: Tensor) -> tuple[Tensor, ...]:
        return (supervision[0][places].long(),)

    def loss(
        self, head: Head, rows: Tensor, targets: tuple[Tensor, ...], mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        loss, right = classify(head.classifier, head.hidden(rows), targets[0], mask, self.samples)
        value = loss.detach()
        return loss, torch.stack([value, value, right, mask.sum(), torch.zeros_like(value)])


def classify(
    layer: OutputLayer, rows: Tensor, labels: Tensor, mask: Tensor, samples: int
) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy; and how many labels are the likeliest, unless in training."""
    rows, labels, mask = rows.flatten(0, -2), labels.flatten(), mask.flatten()
    enough = 0 < STATES_PER_SAMPLE[rows.device.type] * samples <= layer.out_features
    if layer.training and enough:
        rows = rows.to(layer.weight.dtype)
        loss = SampledLoss.apply(rows, layer.weight, layer.bias, labels, mask, samples)
        return loss, mask.new_zeros(())
    logits = layer(rows).float()
    loss = (functional.cross_entropy(logits, labels, reduction="none") * mask).sum()
    if layer.training:
        return loss, mask.new_zeros(())
    return loss, ((logits.argmax(1) == labels) * mask).sum()


def _kernels(rows: Tensor) -> ModuleType:
    """Each device's worker imports only its own compiler."""
    if rows.is_cuda:
        from senone.trainer.objectives import gpu_sums

        return gpu_sums
    from senone.trainer.objectives import draws

    return draws


class SampledLoss(torch.autograd.Function):
    """The exact loss. Its gradient has evenly spaced draws from the posteriors in their place.

    The estimate is unbiased. The label is itself like one draw, so K more add at most about
    1/K to the gradient's variance, and two of the layer's three products become sums of
    K + 1 rows a frame.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, mask: Tensor, k: int
    ) -> Tensor:
        logits = affine(rows, weight, bias)
        drawn, logs = _kernels(rows).draw(logits, torch.rand(len(rows), device=rows.device), k)
        # K times the errors: whole numbers, which bfloat16 holds exactly.
        errors = torch.cat([-k * mask[:, None], mask[:, None].expand_as(drawn)], dim=1)
        ctx.save_for_backward(rows, weight, torch.cat([labels[:, None], drawn], dim=1), errors)
        return torch.sum((logs - logits.gather(1, labels[:, None])[:, 0]) * mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, states, errors = ctx.saved_tensors
        scale = gradient / (states.shape[1] - 1)
        return *_kernels(rows).gradients(rows, weight, states, errors, scale), None, None, None

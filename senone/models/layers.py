"""The layers that the built-in networks and the heads are made of."""

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, linear

NORM_EPSILON = 1e-5
BATCH_NORM_EPSILON = 1e-3  # with less, a unit that seldom fires gives huge gradients
NORM_MOMENTUM = 0.05


def affine(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In float32 torch would use MKL, which on an AMD processor can be half as fast as oneDNN."""
    plain = torch.compiler.is_compiling() or not rows.is_cpu
    exact = rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if plain or not exact or not torch.backends.mkldnn.is_available():
        return linear(rows, weight, bias)
    if not torch.is_grad_enabled():  # no copies to oneDNN's layout and back, but no gradient
        scored: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return scored
    outputs = linear(rows.flatten(0, -2).to_mkldnn(), weight, bias).to_dense()
    return outputs.view(*rows.shape[:-1], -1)


def spliced(frames: Tensor, count: int, step: int = 1) -> Tensor:
    """Every `step`th frame of each chunk, with the `count` - 1 that follow it, in one row."""
    return frames.unfold(1, count, step).transpose(2, 3).flatten(2)


class Affine(nn.Linear):
    """It starts at random, with outputs `gain` times as large as its inputs."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, gain: float = 1.0) -> None:
        self.gain = gain
        super().__init__(inputs, outputs, bias)

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        if self.gain:
            nn.init.normal_(self.weight, std=self.gain / self.in_features**0.5)

    def forward(self, input: Tensor) -> Tensor:
        return affine(input, self.weight, self.bias)


class Factor(Affine):
    """The narrowing half of a factorised layer. The optimiser keeps its rows orthogonal."""

    semi_orthogonal = True

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)


class BatchNorm(nn.Module):
    """Of the last dimension. It has no gain or bias, as an affine layer always follows."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, rows: Tensor) -> Tensor:
        rules = self.training, NORM_MOMENTUM, BATCH_NORM_EPSILON
        flat = batch_norm(rows.flatten(0, -2), self.mean, self.variance, None, None, *rules)
        return flat.view_as(rows)

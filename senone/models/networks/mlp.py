"""A multi-layer perceptron over spliced frames."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from senone.errors import require, require_at_least, require_choice
from senone.models.layers import NORM_EPSILON, Affine, spliced

# Without a layer norm, the first weights make up for what the activation takes from the signal.
ACTIVATIONS = {"relu": (torch.relu, 2**0.5), "sigmoid": (torch.sigmoid, 4), "tanh": (torch.tanh, 1)}


class Hidden(Affine):
    def __init__(
        self, inputs: int, outputs: int, gain: float, activation: str, norm: bool, dropout: float
    ) -> None:
        super().__init__(inputs, outputs, gain=gain)
        self.activation, self.norm, self.dropout = activation, norm, dropout

    def forward(self, input: Tensor) -> Tensor:
        rows = ACTIVATIONS[self.activation][0](super().forward(input))
        if self.norm:
            # It sums in float32 by itself. On a GPU, autocast would add two casts.
            with torch.autocast("cuda", enabled=False) if rows.is_cuda else nullcontext():
                rows = functional.layer_norm(rows, [self.out_features], eps=NORM_EPSILON)
        return functional.dropout(rows, self.dropout, self.training)


class Network(nn.Module):
    subsampling = 1
    chunk = 1  # neighbouring frames share no work, so they are best shuffled one by one

    def __init__(
        self,
        bins: int,
        layers: int = 6,
        width: int = 2048,
        context: int = 7,
        activation: str = "relu",
        layer_norm: bool = True,
        dropout: float = 0.0,
        bottleneck: int = 0,
    ) -> None:
        super().__init__()
        require_at_least(1, "model.", layers=layers, width=width)
        require_at_least(0, "model.", context=context, bottleneck=bottleneck)
        require_choice("model.activation", activation, ACTIVATIONS)
        require(0 <= dropout < 1, f"model.dropout={dropout} must be from 0 to under 1.")
        self.context, self.width = (context, context), bottleneck or width
        gain, rest = 1 if layer_norm else ACTIVATIONS[activation][1], (activation, layer_norm)
        self.layers = nn.Sequential(
            Hidden(bins * (2 * context + 1), width, 1, *rest, dropout),
            *(Hidden(width, width, gain, *rest, dropout) for _ in range(layers - 1)),
            *([Affine(width, bottleneck, gain=gain)] if bottleneck else []),
        )

    def forward(self, frames: Tensor) -> Tensor:
        rows: Tensor = self.layers(spliced(frames, sum(self.context) + 1).contiguous())
        return rows

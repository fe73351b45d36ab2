"""A factorised time-delay network, after Povey and others (Interspeech 2018)."""

import torch
from torch import Tensor, nn

from senone.errors import require, require_at_least, require_choice
from senone.models.layers import Affine, BatchNorm, Factor, affine, spliced

BYPASS = 0.66
STRIDE = 3  # frames between the two that an upper block's layer reads
REACH = 2  # of the input layer, in frames to each side


class Input(nn.Module):
    def __init__(self, bins: int, width: int, step: int) -> None:
        super().__init__()
        self.step = step
        self.affine, self.norm = Affine(bins * (2 * REACH + 1), width), BatchNorm(width)

    def forward(self, frames: Tensor) -> Tensor:
        rows = spliced(frames, 2 * REACH + 1, self.step).contiguous()
        normalised: Tensor = self.norm(self.affine(rows).relu())
        return normalised


class Block(nn.Module):
    """Of every `step`th row, narrows two that are `apart`, and then widens two of the results."""

    def __init__(self, width: int, neck: int, apart: int, step: int, dropout: float) -> None:
        super().__init__()
        self.apart, self.step, self.dropout = apart, step, dropout
        self.down, self.up = Factor(2 * width, neck), Affine(2 * neck, width)
        self.norm = BatchNorm(width)

    def forward(self, rows: Tensor) -> Tensor:
        rows, apart, neck = rows[:, :: self.step], self.apart, self.down.out_features
        # Both halves of the factor meet every row, so that only narrow rows are shifted.
        halves = torch.cat(self.down.weight.chunk(2, dim=1))
        earlier, later = affine(rows, halves).split(neck, dim=2)
        narrow = earlier[:, :-apart] + later[:, apart:]
        wide = self.up(torch.cat([narrow[:, :-apart], narrow[:, apart:]], dim=2))
        outputs = self.norm(wide.relu())
        if self.training and self.dropout:  # a chunk's frames share their random gains
            spread = 2 * self.dropout
            outputs = outputs * torch.empty_like(outputs[:, :1]).uniform_(1 - spread, 1 + spread)
        return torch.add(outputs, rows[:, apart:-apart], alpha=BYPASS)


class Network(nn.Module):
    local = True  # an output depends on its context alone, wherever its chunk begins

    def __init__(
        self,
        bins: int,
        layers: int = 8,
        lower: int = 0,
        width: int = 512,
        neck: int = 96,
        dropout: float = 0.1,
        subsampling: int = 1,
    ) -> None:
        """`lower` blocks see neighbouring frames, at the full rate, under the other `layers`."""
        super().__init__()
        require_at_least(1, "model.", layers=layers, width=width, neck=neck)
        require_at_least(0, "model.", lower=lower)
        require(0 <= dropout <= 0.5, f"model.dropout={dropout} must be from 0 to 0.5.")
        require_choice("model.subsampling", subsampling, (1, STRIDE))
        reach = REACH + lower + STRIDE * layers
        self.context, self.subsampling, self.width = (reach, reach), subsampling, width
        steps = [subsampling if depth == lower > 0 else 1 for depth in range(lower + layers)]
        aparts = [1] * lower + [STRIDE // subsampling] * layers
        self.layers = nn.Sequential(
            Input(bins, width, 1 if lower else subsampling),
            *(Block(width, neck, *timing, dropout) for timing in zip(aparts, steps, strict=True)),
        )

    def forward(self, frames: Tensor) -> Tensor:
        rows: Tensor = self.layers(frames)
        return rows

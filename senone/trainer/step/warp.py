"""Makes each training frame sound like another speaker on another microphone."""

import math

import torch
from torch import Tensor

TILT = 1 / 7  # deviation of each smooth offset across the bins, for each bin of warp
TILTS = 4
SHARED = 16  # frames that share a warp, which makes it one small product; they are unrelated


def grouped(inputs: Tensor, *shape: int) -> Tensor:
    """A minibatch as groups that share their random draws, with each frame in this shape."""
    return inputs.view(len(inputs) // math.gcd(len(inputs), SHARED), -1, *shape)


def interpolation(grid: Tensor, places: Tensor) -> Tensor:
    """A row for each point of a unit grid: its share in the value at each place."""
    return (1 - (places - grid[:, None]).abs()).relu_()


class Warp:
    """For filterbanks. A frame's whole context is stretched along the bins and tilted, alike."""

    def __init__(self, deviation: float, bins: int, device: torch.device) -> None:
        self.bins = torch.arange(bins, dtype=torch.float32, device=device)
        # A longer vocal tract scales frequencies, which on the mel scale is a shift up high.
        self.reach = deviation * (2 * self.bins / bins).clamp(max=1)
        orders = torch.arange(TILTS, device=device)[:, None]
        self.tilts = deviation * TILT * torch.cos(orders * self.bins * math.pi / (bins - 1))

    def __call__(self, inputs: Tensor, noise: torch.Generator) -> Tensor:
        bins = len(self.bins)
        rows = grouped(inputs, bins)
        draws = torch.randn(len(rows), 1, 1 + TILTS, generator=noise, device=inputs.device)
        places = torch.addcmul(self.bins, draws[..., :1], self.reach).clamp_(0, bins - 1)
        shares = interpolation(self.bins, places).to(inputs.dtype)
        tilts = (draws[..., 1:] @ self.tilts).to(inputs.dtype)
        return torch.baddbmm(tilts, rows, shares).view_as(inputs)

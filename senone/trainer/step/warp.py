"""Makes each training frame sound like another speaker on another microphone."""

import math

import torch
from torch import Tensor

TILT = 1 / 7  # deviation of each smooth offset across the bins, for each bin of warp
TILTS = 4
SHARED = 16  # frames that share a warp, which makes it one small product; they are unrelated


class Warp:
    """For filterbanks. A frame's whole context is stretched along the bins and tilted, alike."""

    def __init__(self, deviation: float, bins: int, device: torch.device) -> None:
        self.bins = torch.arange(bins, dtype=torch.float32, device=device)
        # A longer vocal tract scales frequencies, which on the mel scale is a shift up high.
        self.reach = deviation * (2 * self.bins / bins).clamp(max=1)
        orders = torch.arange(TILTS, device=device)[:, None]
        self.tilts = deviation * TILT * torch.cos(orders * self.bins * math.pi / (bins - 1))

    def __call__(self, inputs: Tensor, noise: torch.Generator) -> Tensor:
        groups, bins = len(inputs) // math.gcd(len(inputs), SHARED), len(self.bins)
        draws = torch.randn(groups, 1, 1 + TILTS, generator=noise, device=inputs.device)
        places = torch.addcmul(self.bins, draws[..., :1], self.reach).clamp_(0, bins - 1)
        shares = (1 - (places - self.bins[:, None]).abs()).relu_().to(inputs.dtype)
        tilts = (draws[..., 1:] @ self.tilts).to(inputs.dtype)
        return torch.baddbmm(tilts, inputs.view(groups, -1, bins), shares).view_as(inputs)

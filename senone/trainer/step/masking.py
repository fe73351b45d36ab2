"""Hides part of each training frame and hurries or slows it, so that a long run overfits less."""

import torch
from torch import Tensor

from senone.trainer.step.warp import grouped, interpolation

BAND = 0.2  # the widest hidden band, as a share of the bins
TEMPO = 0.2  # the context is stretched in time by up to this share, either way
CONTRAST = 0.15  # and scaled by up to this share


class Masking:
    """For filterbanks that are centred, so that a hidden bin takes its mean."""

    def __init__(self, context: int, bins: int, device: torch.device) -> None:
        self.context = context
        self.times = torch.arange(-context, context + 1, dtype=torch.float32, device=device)
        self.bins = torch.arange(bins, device=device) / bins

    def __call__(self, inputs: Tensor, noise: torch.Generator) -> Tensor:
        frames = grouped(inputs, len(self.times), len(self.bins))
        draws = torch.rand(4, len(frames), 1, 1, 1, generator=noise, device=inputs.device)
        centre, width, (tempo, contrast) = draws[0], draws[1], 2 * draws[2:] - 1
        places = (self.times * (1 + TEMPO * tempo)).clamp_(-self.context, self.context)
        stretch = interpolation(self.times, places).mT.to(inputs.dtype)
        gains = ((self.bins - centre).abs() >= width * BAND / 2) * (1 + CONTRAST * contrast)
        return (stretch @ frames).mul_(gains.to(inputs.dtype)).view_as(inputs)

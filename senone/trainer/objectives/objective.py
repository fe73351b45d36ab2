"""What the step asks of any objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from senone.shards.reader import Window

# The places in the sums that `loss` gives. All but the last are over input frames.
OBJECTIVE, CROSS_ENTROPY, RIGHT, FRAMES, SKIPPED_CHUNKS = range(SUMS := 5)
Parts = dict[str, Callable[..., Any]]  # functions that a GPU replaces with compiled ones


class Objective(ABC):
    def __init__(self, device: torch.device, parts: Parts) -> None:
        """`parts` are what its `exempt` methods repeat."""
        self.device, self.parts = device, parts

    def exempt(self, from_compiling: Callable[[Any], Any]) -> None:  # noqa: B027 (most need none)
        """Wraps those of its methods that would take too long to compile."""

    @abstractmethod
    def supervision(self, window: Window) -> tuple[Tensor, ...]:
        """What `targets` needs of a window's labels, on the device."""

    @abstractmethod
    def targets(self, supervision: tuple[Tensor, ...], places: Tensor) -> tuple[Tensor, ...]:
        """For chunks x rows of scores, which lie at these frames of the window."""

    @abstractmethod
    def loss(
        self, head: Any, rows: Tensor, targets: tuple[Tensor, ...], mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the network's outputs: what is to be descended, and the sums to report."""

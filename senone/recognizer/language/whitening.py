"""An optimiser for weight matrices: momentum, whitened along the inputs, as in Shampoo and Muon."""

from collections.abc import Iterable

import torch
from torch import Tensor

from senone.trainer.step.device import product_dtype

MOMENTUM = 0.9
REFRESH_STEPS, NEW_SHARE = 8, 0.25  # how often the covariance is updated, and by how much
SMOOTHING = 1e-3  # of its mean eigenvalue


class Whitened(torch.optim.Optimizer):
    """Each step's root mean square is the rate."""

    def __init__(self, matrices: Iterable[Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            state, dtype = self.state[weight], product_dtype("auto", weight.device)
            if not state:
                state["step"], state["momentum"] = torch.zeros(()), torch.zeros_like(weight)
                state["covariance"] = weight.new_zeros(weight.shape[1], weight.shape[1])
            ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            if state["step"] % REFRESH_STEPS == 0:
                state["covariance"].lerp_(ahead.T @ ahead, NEW_SHARE)
                values, vectors = torch.linalg.eigh(state["covariance"].nan_to_num())
                scales = (values.relu() / values.mean().clamp(min=1e-30) + SMOOTHING).rsqrt()
                state["root"] = vectors * scales @ vectors.T
            change = ahead.to(dtype) @ state["root"].to(dtype)
            size = change.float().square().mean().sqrt().clamp(min=1e-30)
            weight.addcdiv_(change, size, value=-group["lr"])
            state["step"] += 1

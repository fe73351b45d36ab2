"""How a layer's gradient changes its float32 master weights."""

import torch
from torch import Tensor

from senone.trainer.config import OptimizerConfig
from senone.trainer.step.network import Layers
from senone.trainer.step.preconditioner import Preconditioner, diagonal_scales

REFERENCE_WIDTH = 512  # the fan-in at which `rate` applies as given
ADAM_BETAS = 0.9, 0.99
ADAM_EPSILON = 1e-6


class Sgd:
    """Descent on the summed gradient, with a cap on the norm of each layer's change."""

    def __init__(self, config: OptimizerConfig, master: Layers) -> None:
        self.master = master
        self.rate = master.flat.new_zeros(())
        self.max_change = master.flat.new_full((), config.max_change)
        self.moments = master.flat.new_zeros(0)  # statistics that a commit averages and stores
        self.state: list[Tensor] = []  # all that is one replica's own between commits

    def observe(self, depth: int, rows: list[Tensor], start: torch.Generator | None) -> None:
        """Learn from a layer's inputs and output gradients; afresh if `start` is given."""

    def precondition(self, depth: int, rows: list[Tensor]) -> list[Tensor]:
        return rows

    def update(self, depth: int, weight_gradient: Tensor, bias_gradient: Tensor) -> None:
        scale = self._rate(depth) * self._gain(depth)
        squares = torch.linalg.vector_norm(weight_gradient, dim=1).float().square()
        change = ((squares + bias_gradient.float().square()) * scale.square()).sum().sqrt()
        is_output = depth == len(self.master.weights) - 1
        cap = self.max_change * (2 if is_output else 1)
        scale = -scale * (cap / change.clamp_min(cap))
        self.master.weights[depth].addcmul_(weight_gradient, scale.view(-1, 1))
        self.master.biases[depth].addcmul_(bias_gradient, scale)

    def _rate(self, depth: int) -> Tensor:
        """A gradient's norm grows with the root of the fan-in, so wide layers go slower."""
        slower: float = min(1.0, REFERENCE_WIDTH / self.master.shapes[depth][1]) ** 0.5
        return self.rate * slower

    def _gain(self, depth: int) -> Tensor | float:
        return 1.0


class Natural(Sgd):
    """Preconditioned SGD. The state priors stand in for the output gradients' variances."""

    def __init__(
        self, config: OptimizerConfig, master: Layers, priors: Tensor, dtype: torch.dtype
    ) -> None:
        super().__init__(config, master)
        dims = [[inputs, outputs] for outputs, inputs in master.shapes]
        dims[-1].pop()
        device = master.flat.device
        self.sides = [[Preconditioner(dim, config.rank, device, dtype) for dim in d] for d in dims]
        self.output_scales = diagonal_scales(priors.to(device, torch.float32))
        self.state = [tensor for sides in self.sides for side in sides for tensor in side.state]

    def observe(self, depth: int, rows: list[Tensor], start: torch.Generator | None) -> None:
        for side, seen in zip(self.sides[depth], rows, strict=True):
            if start is None:
                side.observe(seen)
            else:
                side.start(seen, start)

    def precondition(self, depth: int, rows: list[Tensor]) -> list[Tensor]:
        return [side.apply(seen) for side, seen in zip(self.sides[depth], rows, strict=True)]

    def _gain(self, depth: int) -> Tensor:
        inputs, *outputs = self.sides[depth]
        return inputs.gain * (outputs[0].gain if outputs else self.output_scales)


class AdamW(Sgd):
    """Adam. Weight decay is decoupled for every optimiser, in `Step.shrink`."""

    def __init__(self, config: OptimizerConfig, master: Layers) -> None:
        super().__init__(config, master)
        size, depths = len(master.flat), len(master.shapes)
        self.moments = master.flat.new_zeros(2 * size + 2 * depths)
        first, second, masses = self.moments.split([size, size, 2 * depths])
        self.first, self.second = Layers(first, master.shapes), Layers(second, master.shapes)
        self.masses = masses.view(depths, 2)  # 1 - beta ** steps, which corrects the bias
        self.state = [self.moments]

    def update(self, depth: int, weight_gradient: Tensor, bias_gradient: Tensor) -> None:
        masses = self.masses[depth]
        for mass, beta in zip(masses, ADAM_BETAS, strict=True):
            mass.mul_(beta).add_(1 - beta)
        scale = masses[0] / self._rate(depth)
        for kind, gradient in (("weights", weight_gradient), ("biases", bias_gradient)):
            value, first, second = (
                getattr(layers, kind)[depth] for layers in (self.master, self.first, self.second)
            )
            gradient = gradient.float()
            first.lerp_(gradient, 1 - ADAM_BETAS[0])
            second.lerp_(gradient.square(), 1 - ADAM_BETAS[1])
            spread = (second / masses[1]).sqrt_().add_(ADAM_EPSILON)
            value.addcdiv_(first, spread.mul_(scale), value=-1)


def make_optimizer(
    config: OptimizerConfig, master: Layers, priors: Tensor, dtype: torch.dtype
) -> Sgd:
    if config.name == "natural":
        return Natural(config, master, priors, dtype)
    return AdamW(config, master) if config.name == "adamw" else Sgd(config, master)

"""Adam, with its moments in one vector that a commit can average and store."""

from torch import Tensor

from senone.trainer.optimizers.sgd import Layer, Sgd

BETAS = 0.9, 0.99
EPSILON = 1e-6


class AdamW(Sgd):
    """Weight decay is decoupled for every optimiser, in `decay`."""

    def __init__(self, layers: list[Layer]) -> None:
        super().__init__(layers)
        parameters = [parameter for layer in self.layers for parameter in layer["params"]]
        parameters.sort(key=lambda parameter: parameter.storage_offset())
        sizes = [parameter.numel() for parameter in parameters]
        self.moments = self.rate.new_zeros(2 * sum(sizes) + 2 * len(layers))
        first, second, masses = self.moments.split([sum(sizes), sum(sizes), 2 * len(layers)])
        pairs = zip(first.split(sizes), second.split(sizes), strict=True)
        moments = dict(zip(parameters, pairs, strict=True))
        for layer, ours in zip(self.layers, masses.view(-1, 2), strict=True):
            layer["moments"] = [[m.view_as(p) for m in moments[p]] for p in layer["params"]]
            layer["masses"] = ours  # 1 - beta ** steps, which corrects the bias
        self.private = [self.moments]

    def _update(self, layer: Layer, gradients: list[Tensor], rate: Tensor) -> None:
        masses = layer["masses"]
        for mass, beta in zip(masses, BETAS, strict=True):
            mass.mul_(beta).add_(1 - beta)
        # The layer's rate makes up for a loss's weight, and Adam needs none.
        scale = masses[0] / rate * layer["rate"]
        for parameter, gradient, (first, second) in zip(
            layer["params"], gradients, layer["moments"], strict=True
        ):
            gradient = gradient.float()
            first.lerp_(gradient, 1 - BETAS[0])
            second.lerp_(gradient.square(), 1 - BETAS[1])
            spread = (second / masses[1]).sqrt_().add_(EPSILON)
            parameter.addcdiv_(first, spread.mul_(scale), value=-1)

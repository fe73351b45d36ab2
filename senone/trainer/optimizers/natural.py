"""SGD with each matrix's gradient preconditioned on both sides."""

import torch
from torch import Tensor

from senone.trainer.optimizers.preconditioner import Preconditioner, diagonal_scales, together
from senone.trainer.optimizers.sgd import Gradients, Layer, Sgd, as_matrix


class Natural(Sgd):
    """The input side learns from a gradient's rows, and the output side from its columns.

    For an output layer, the states' priors stand in for that second covariance.
    """

    def __init__(self, layers: list[Layer], rank: int, dtype: torch.dtype) -> None:
        super().__init__(layers)
        self.dtype = dtype
        for layer in self.layers:
            weight = layer["params"][0]
            outputs, inputs = as_matrix(weight).shape
            dims = [inputs, outputs][: 2 * (weight.dim() > 1)]
            if layer["priors"] is not None:
                layer["scales"], dims = diagonal_scales(layer["priors"]), [inputs]
            layer["sides"] = [Preconditioner(dim, rank, weight.device, dtype) for dim in dims]
            self.private += [tensor for side in layer["sides"] for tensor in side.state]

    def observe(self, gradients: Gradients, afresh: bool) -> None:
        works = []
        for (gradient, *_), layer in zip(gradients, self.layers, strict=True):
            if not (sides := layer["sides"]):
                continue
            gradient = as_matrix(gradient).to(self.dtype)
            squares = torch.linalg.vector_norm(gradient, dim=1).float().square().sum()
            for side, rows in zip(sides, (gradient, gradient.T), strict=False):
                works.append(side.start(rows, squares) if afresh else side.observe(rows, squares))
        together(works, self.streams)

    def _update(self, layer: Layer, gradients: list[Tensor], rate: Tensor) -> None:
        if not layer["sides"]:
            return super()._update(layer, gradients, rate)
        gradient, *biases = (as_matrix(part).to(self.dtype) for part in gradients)
        inputs, *others = layer["sides"]
        along = gradient @ inputs.down
        if not others:
            gradient = torch.addmm(gradient, along, inputs.up)
            return self._descend(layer, [gradient, *biases], rate * inputs.gain * layer["scales"])
        (outputs,) = others
        across = outputs.down.T @ gradient
        # Both sides' corrections are of low rank, so one product adds them.
        left = torch.cat([outputs.apply(along.T).T, outputs.up.T], dim=1)
        gradient = torch.addmm(gradient, left, torch.cat([inputs.up, across]))
        biases = [outputs.apply(bias.T).T for bias in biases]
        self._descend(layer, [gradient, *biases], rate * inputs.gain * outputs.gain)

"""Descent on the summed gradient, with a cap on the norm of each layer's change."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from senone.trainer.streams import Streams

REFERENCE_WIDTH = 512  # the fan-in at which `rate` applies as given
Gradients = list[list[Tensor]]  # of each layer's `params`
Layer = dict[str, Any]
# `params` are a matrix and perhaps its bias, or else one vector. `rate` and `cap` are factors on
# the optimiser's own. `priors` are those of the rows of an output layer.
DEFAULTS: Layer = {"rate": 1.0, "cap": 1.0, "priors": None, "semi_orthogonal": False}


def as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.dim() > 1 else tensor.reshape(-1, 1)


class Sgd:
    """Its rate and cap are tensors, so that a step that was recorded follows them."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = [DEFAULTS | layer for layer in layers]
        first: Tensor = layers[0]["params"][0]
        self.streams = Streams(first.device)
        self.rate = first.new_zeros(())
        self.max_change = first.new_ones(())
        self.moments = first.new_zeros(0)  # statistics that a commit averages and stores
        self.private: list[Tensor] = []  # all that is one replica's own between commits

    def observe(self, gradients: Gradients, afresh: bool) -> None:
        """Learn about the gradients from these; `afresh`, from them alone."""

    def update(self, layer: Layer, gradients: list[Tensor]) -> None:
        """All that it reads of the layer is in `layer`, so that alike ones share compiled code."""
        # A gradient's norm grows with the root of the fan-in, so wide layers go slower.
        slower = min(1.0, REFERENCE_WIDTH / as_matrix(layer["params"][0]).shape[1]) ** 0.5
        self._update(layer, gradients, self.rate * (layer["rate"] * slower))

    def _update(self, layer: Layer, gradients: list[Tensor], rate: Tensor) -> None:
        self._descend(layer, [as_matrix(gradient) for gradient in gradients], rate)

    def _descend(self, layer: Layer, gradients: list[Tensor], rates: Tensor) -> None:
        """`rates` is one number, or one for each row."""
        norms = [torch.linalg.vector_norm(gradient, dim=1).float() for gradient in gradients]
        change = torch.linalg.vector_norm(torch.stack(norms) * rates)
        cap = self.max_change * layer["cap"]
        scales = (-rates * (cap / change.clamp_min(cap))).view(-1, 1)
        for parameter, gradient in zip(layer["params"], gradients, strict=True):
            as_matrix(parameter).addcmul_(gradient, scales)

    def decay(self, factor: float) -> None:
        """Decoupled weight decay, of the matrices alone."""
        for layer in self.layers:
            if layer["params"][0].dim() > 1:
                layer["params"][0].mul_(factor)

    def constrain(self) -> None:
        factors = [layer["params"][0] for layer in self.layers if layer["semi_orthogonal"]]
        self.streams.run(partial(_constrain, as_matrix(factor)) for factor in factors)


def _constrain(matrix: Tensor) -> None:
    """Moves it towards orthogonal rows of any one length."""
    matrix = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    products = matrix @ matrix.T
    trace, squares = products.trace(), products.square().sum()
    # At full speed it converges quadratically, but only from nearby.
    unevenness = squares * len(products) / trace.square()
    speed = 0.5 * torch.where(unevenness > 1.1, 0.25, 1 - 0.5 * (unevenness > 1.02))
    matrix -= speed * (products @ matrix * (trace / squares) - matrix)

"""The training step, which joins network, examples, objective and optimiser.

Its shapes never change and it never waits for the device, so a GPU can replay it.
"""

from contextlib import nullcontext
from enum import Enum, auto
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from senone.models.device import products_in
from senone.trainer.examples.augmentation import Augmentation
from senone.trainer.examples.chunks import Minibatch
from senone.trainer.float8 import Float8
from senone.trainer.objectives.objective import SUMS, Objective, Parts
from senone.trainer.optimizers.sgd import Layer, Sgd
from senone.trainer.weights import Weights


class Covariances(Enum):
    """What a step does with the optimiser's."""

    START = auto()
    OBSERVE = auto()
    KEEP = auto()


class Step:
    def __init__(
        self,
        weights: Weights,
        augmentation: Augmentation,
        objective: Objective,
        optimizer: Sgd,
        dtype: torch.dtype,
        float8: bool = False,
    ) -> None:
        self.weights, self.augmentation = weights, augmentation
        self.objective, self.optimizer = objective, optimizer
        self.device, self.dtype, self.float8 = weights.flat.device, dtype, float8
        own = {id(weights.views[name]): p for name, p in weights.parameters.items()}
        self.trained = [[own[id(view)] for view in g["params"]] for g in optimizer.layers]
        self.copies = [
            [None if p.dtype == torch.float32 else p.data for p in layer] for layer in self.trained
        ]
        self.sums = torch.zeros(SUMS, device=self.device, dtype=torch.float64)  # until cleared
        # `acceleration` compiles the parts, and fills in the rest.
        self.parts: Parts = {"loss": self.loss, "update": self.update}
        self.graphs: dict[Covariances, torch.cuda.CUDAGraph] = {}
        self.recorded: Minibatch | None = None  # what the graphs read

    def seed(self, seed: int) -> None:
        """Networks draw from torch's own generator, so everything in a step does."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def __call__(
        self, minibatch: Minibatch, rate: float, seed: int, covariances: Covariances
    ) -> None:
        self.seed(seed)
        self.optimizer.rate.fill_(rate)
        if self.recorded and covariances in self.graphs:
            copy_all(self.recorded.tensors, minibatch.tensors)
            self.graphs[covariances].replay()
        else:
            self.run(minibatch, covariances)

    def decay(self, factor: float) -> None:
        self.optimizer.decay(factor)
        self.weights.cast()

    def loss(self, minibatch: Minibatch) -> tuple[Tensor, Tensor]:
        module, frames = self.weights.module, self.augmentation(minibatch.frames)
        with products_in(self.dtype, self.device), Float8() if self.float8 else nullcontext():
            rows = module.network(frames)
            return self.objective.loss(module.head, rows, minibatch.targets, minibatch.mask)

    def update(self, layer: Layer, gradients: list[Tensor], copies: list[Tensor | None]) -> None:
        self.optimizer.update(layer, gradients)
        for copy, view in zip(copies, layer["params"], strict=True):
            if copy is not None:
                copy.copy_(view)

    def run(self, minibatch: Minibatch, covariances: Covariances) -> None:
        loss, sums = self.parts["loss"](minibatch)
        found = iter(torch.autograd.grad(loss, list(chain(*self.trained)), materialize_grads=True))
        gradients = [[next(found) for _ in layer] for layer in self.trained]
        self.sums += sums.detach()
        if covariances is not Covariances.KEEP:
            self.optimizer.observe(gradients, afresh=covariances is Covariances.START)
            self.optimizer.constrain()
        layers = zip(self.optimizer.layers, gradients, self.copies, strict=True)
        self.optimizer.streams.run(partial(self.parts["update"], *layer) for layer in layers)


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)

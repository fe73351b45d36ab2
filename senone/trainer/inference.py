"""A trained model's outputs for frames, and how well they fit labels."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from senone.shards.reader import Window
from senone.trainer.model import Model
from senone.trainer.run.progress import Fit
from senone.trainer.step.frames import Frames
from senone.trainer.step.network import Layers, forward

BATCH_FRAMES = {"cpu": 1024, "cuda": 8192}


class Scorer:
    def __init__(self, model: Model, layers: Layers, beat: Callable[[], None] = lambda: None) -> None:
        """`layers` are the model's, on the device and in the type to use. Each batch `beat`s."""
        self.beat = beat
        self.model = model
        self.layers = layers

    @classmethod
    def of(cls, model: Model, device: torch.device, dtype: torch.dtype) -> "Scorer":
        layers = Layers(torch.from_numpy(model.parameters), model.shapes)
        return cls(model, layers.to(device, dtype))

    def _batches(self, window: Window) -> Iterator[tuple[Tensor, Tensor]]:
        """Log posteriors and labels."""
        device = self.layers.flat.device
        frames = Frames(window, self.model, device, self.layers.flat.dtype)
        wanted = torch.arange(window.wanted.start, window.wanted.stop, device=device)
        for centres in wanted.split(BATCH_FRAMES[device.type]):
            self.beat()
            logits, _ = forward(self.model.config, self.layers, frames.splice(centres))
            yield logits.log_softmax(1, dtype=torch.float32), frames.labels[centres]

    def outputs(self, window: Window, kind: str) -> Iterator[Tensor]:
        """`loglikes` or `posteriors`, in batches that take no notice of utterances."""
        log_priors = torch.from_numpy(self.model.log_priors).to(self.layers.flat.device)
        for rows, _ in self._batches(window):
            yield rows.sub_(log_priors) if kind == "loglikes" else rows.exp_()

    def fit(self, window: Window) -> Fit:
        loss = right = torch.zeros((), dtype=torch.float64, device=self.layers.flat.device)
        for rows, labels in self._batches(window):
            loss = loss - rows.gather(1, labels[:, None]).sum()
            right = right + (rows.argmax(1) == labels).sum()
        return Fit(len(window.wanted), float(loss), int(right))

"""A trained model's outputs, a batch of chunks at a time, so that any length fits in memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from senone.errors import require_choice
from senone.models.acoustic import AcousticModel
from senone.models.architecture import BUILT_IN
from senone.models.batches import end_to_end, in_chunks
from senone.models.device import choose_device, narrow_matrices, product_dtype, products_in
from senone.models.frames import Frames
from senone.models.model import Model
from senone.models.transfers import download, upload
from senone.shards.reader import Window
from senone.shards.utterance import Floats

BATCH_ROWS = {"cpu": 1024, "cuda": 8192}


class Scorer:
    def __init__(
        self,
        model: Model,
        module: AcousticModel,
        dtype: torch.dtype,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        """`module` is the model's, on the device to use. `dtype` is that of its products."""
        self.model = model
        self.module = module
        self.dtype = dtype
        self.heartbeat = heartbeat
        self.device = module.log_priors.device

    @classmethod
    def of(cls, model: Model, gpu: bool | None = None, precision: str = "float32") -> "Scorer":
        """With `gpu` left out, a GPU is used if there is one."""
        device = choose_device(torch.cuda.is_available() if gpu is None else gpu)
        module, dtype = AcousticModel.of(model).to(device), product_dtype(precision, device)
        narrow_matrices(module, dtype)
        return cls(model, module, dtype)

    def _batches(
        self, window: Window, compute: Callable[[Tensor], Tensor], narrow: bool = False
    ) -> Iterator[Tensor]:
        """The rows for the wanted frames. Those that may be `narrow` keep `compute`'s type."""
        shape = self.model.architecture
        frames = Frames(window, self.model.inputs, self.device, self.dtype)
        size = max(BATCH_ROWS[self.device.type] * shape.stride // shape.chunk, 1)
        # A user's class may have the name for something else, or inherit it and be otherwise.
        local = shape.target in BUILT_IN and getattr(self.module.network, "local", False)
        cut = end_to_end if local else in_chunks
        for places, real in cut(window, frames, shape, size):
            self.heartbeat()
            inputs = frames.at(places)
            with torch.no_grad(), products_in(self.dtype, self.device):
                rows = compute(inputs).flatten(0, 1)
            if not real.all():
                rows = rows.index_select(0, upload(real.nonzero()[0], self.device))
            yield rows if narrow else rows.float()

    def logits(self, window: Window) -> Iterator[Tensor]:
        """In batches that take no notice of utterances, as are the outputs below."""
        network, head = self.module.network, self.module.head
        return self._batches(window, lambda x: head.classifier(head.hidden(network(x))), True)

    def log_posteriors(self, window: Window) -> Iterator[Tensor]:
        module = self.module
        return self._batches(window, lambda x: module.head.log_posteriors(module.network(x)))

    def posteriors(self, window: Window) -> Iterator[Floats]:
        return (download(rows.exp_()) for rows in self.log_posteriors(window))

    def loglikes(self, window: Window) -> Iterator[Floats]:
        """What a hybrid decoder takes."""
        return map(download, self._batches(window, self.module))

    def encodings(self, window: Window) -> Iterator[Floats]:
        """What the network hands to the output layers, at the rate of the scores."""
        shape = self.model.architecture

        def compute(frames: Tensor) -> Tensor:
            rows: Tensor = self.module.network(frames)
            if shape.stride < shape.subsampling:
                return rows.repeat_interleave(shape.subsampling, dim=1)
            return rows[:, :: shape.stride // shape.subsampling]

        return map(download, self._batches(window, compute))

    def activations(self, window: Window, depth: int) -> Iterator[Floats]:
        """What layer `depth` of an MLP, counted from one, hands to the next."""
        layer, seen = self.module.layers()[depth - 1], list[Tensor]()

        def compute(frames: Tensor) -> Tensor:
            with layer.register_forward_hook(lambda _, __, rows: seen.append(rows)):
                self.module.network(frames)
            return seen.pop()

        return map(download, self._batches(window, compute))

    def speaker_mean(self, utterances: list[ArrayLike]) -> Floats:
        return self.model.inputs.speaker_mean(utterances)

    def score(
        self, features: ArrayLike, speaker_mean: ArrayLike | None = None, output: str = "loglikes"
    ) -> Floats:
        """One utterance's raw frames x bins in; out, a row of states for every `stride` frames.

        Without its speaker's mean, the utterance counts as a speaker of its own.
        """
        require_choice("output", output, ("loglikes", "posteriors"))
        rows = self.model.inputs.centred(features, speaker_mean)
        if not len(rows):
            return np.empty((0, self.model.states), np.float32)
        return np.concatenate(list(getattr(self, output)(Window.of(rows))))

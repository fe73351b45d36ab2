"""Trains the recurrent language model, an epoch at a time."""

import logging
import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from senone.compiled import Array
from senone.errors import require
from senone.language.config import RecurrentConfig
from senone.language.recurrent.lstm import Recurrent, Shape
from senone.language.recurrent.reading import Reading, common_phrases
from senone.language.recurrent.whitening import Whitened
from senone.language.recurrent.word2vec import word_vectors
from senone.language.tokens import START_ID
from senone.models.device import product_dtype
from senone.tensors import load_tensors, save_tensors

log = logging.getLogger(__name__)
RECURRENT_FILE, CHECKPOINT_FILE = "recurrent.safetensors", "checkpoint.safetensors"
UNROLLED = 32  # tokens of a row in one step
ROWS = 8, 96  # least and most
EPOCH_STEPS = 400  # a small text gets fewer rows
CLASS_SIZE = 400  # the least by default, as each class has a cost of its own
TOKEN_BUDGET = 20_000_000  # past which a derived number of epochs falls, as far as one
WARM_STEPS = 50
GAINS = 0.5, 2, 50  # on `rate`: for the matrices, for words' vectors and biases, and for phrases'


def usual_epochs(tokens: int, words: int) -> int:
    """The more often a text has each word, the later a model learns it by heart."""
    return max(round(min(0.7 * math.log(tokens / words), TOKEN_BUDGET / tokens)), 1)


@dataclass(frozen=True)
class RecurrentModel:
    model: Recurrent
    phrases: Array

    def costs(self, text: Array) -> Array:
        return Reading(text, self.phrases, self.model.up.weight.device).costs(self.model)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "RecurrentModel":
        tensors, metadata = load_tensors(path)
        phrases, model = tensors.pop("phrases"), Recurrent(Shape(**metadata["shape"]))
        model.load_state_dict({name: torch.from_numpy(value) for name, value in tensors.items()})
        return cls(model.to(device), phrases)


class Fitting:
    def __init__(
        self, config: RecurrentConfig, words: int, text: Array, device: torch.device
    ) -> None:
        torch.manual_seed(config.seed)
        self.config, self.phrases = config, common_phrases(text)
        common = words if config.classes == 1 else min(config.common, words)
        rare = words - common
        classes = config.classes or max(round(min(rare**0.5, rare / CLASS_SIZE)), 1)
        sizes = config.embedding, config.hidden, config.layers
        self.shape = Shape(words, len(self.phrases) - 1, *sizes, common, classes)
        self.model = model = Recurrent(self.shape)
        model.softmax.start_from(torch.from_numpy(np.bincount(text, minlength=words)))
        if config.word2vec:
            weight = model.softmax.vectors.data
            known, vectors = word_vectors(text, words, weight.shape[1], config.seed)
            weight[known] = torch.from_numpy(vectors) * weight.norm(dim=1).mean()
        model.to(device)
        self.reading = Reading(text, self.phrases, device)
        self.epochs = config.epochs or usual_epochs(len(text), words)
        self.rows = int(np.clip(len(text) // (EPOCH_STEPS * UNROLLED), *ROWS))
        layers = model.lstm, model.direct, model.up, model.down
        matrices = [p for layer in layers for p in layer.parameters() if p.dim() == 2]
        biases = [p for layer in layers for p in layer.parameters() if p.dim() == 1]
        rest = [*biases, *model.softmax.parameters()]
        self.dense = matrices + rest
        self.optimizers = [
            Whitened(matrices),
            torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True),
            torch.optim.Adagrad(model.of_phrase.parameters(), eps=1e-6),
        ]

    def run(self, folder: Path, dev: Array) -> list[dict[str, Any]]:
        """Resumes from `folder`'s checkpoint, and leaves the best epoch's model there."""
        checkpoint, metrics = folder / CHECKPOINT_FILE, list[dict[str, Any]]()
        if checkpoint.exists():
            metrics = self._restore(checkpoint)
        for epoch in range(len(metrics), self.epochs):
            began = time.perf_counter()
            loss = self._epoch(epoch)
            speed = len(self.reading.text) / (time.perf_counter() - began)
            on_dev = float(np.exp(RecurrentModel(self.model, self.phrases).costs(dev).mean()))
            require(math.isfinite(on_dev), "Training diverged: start a new run at a lower rate=.")
            weights = {name: value.cpu().numpy() for name, value in self.model.state_dict().items()}
            if all(on_dev < line["dev_perplexity"] for line in metrics):
                metadata = {"shape": asdict(self.shape)}
                save_tensors(folder / RECURRENT_FILE, weights | {"phrases": self.phrases}, metadata)
            figures = {"train_perplexity": math.exp(loss), "dev_perplexity": on_dev}
            metrics.append({"epoch": epoch + 1, "tokens_per_second": speed, **figures})
            save_tensors(checkpoint, weights | self._moments(), {"metrics": metrics})
            log.info(
                "Epoch %d of %d: %.0f tokens/s, perplexity %.2f in training and %.2f on dev.",
                *(epoch + 1, self.epochs, speed, *figures.values()),
            )
        return metrics

    def _epoch(self, epoch: int) -> float:
        config, reading, device = self.config, self.reading, self.reading.text.device
        torch.manual_seed(config.seed * 1000 + epoch)
        random, narrow = np.random.default_rng([config.seed, epoch]), product_dtype("auto", device)
        batches = reading.shuffled(self.rows, random).split(UNROLLED)
        state, total = None, torch.zeros(())
        for step, places in enumerate(batches, epoch * len(batches)):
            inputs = reading.inputs[places]
            # Now and then a sentence starts afresh, as each does when it is scored.
            state = state and tuple(part * (inputs[0, :, :1] != START_ID) for part in state)
            with torch.autocast(device.type, torch.bfloat16, enabled=narrow == torch.bfloat16):
                costs, state = self.model(inputs, reading.text[places], state, config.dropout)
            (costs.sum() / (self.rows * UNROLLED)).backward()
            total = total + costs.detach().mean()
            rate_scale = min((step + 1) / WARM_STEPS, 1) * (1 - step / (self.epochs * len(batches)))
            self._update(
                config.rate * rate_scale,
                config.weight_decay * rate_scale / max(len(batches), EPOCH_STEPS),
            )
        return float(total) / len(batches)

    def _update(self, rate: float, decay: float) -> None:
        torch.nn.utils.clip_grad_norm_(self.dense, 1.0)
        for optimizer, gain in zip(self.optimizers, GAINS, strict=True):
            optimizer.param_groups[0]["lr"] = rate * gain
            with torch.sparse.check_sparse_tensor_invariants(False):
                optimizer.step()
            optimizer.zero_grad()
        for matrix in (p for p in self.dense if p.dim() == 2):
            matrix.data.mul_(math.exp(-decay))

    def _moments(self) -> dict[str, Array]:
        return {
            f"{number}/{parameter}/{name}": value.cpu().numpy()
            for number, optimizer in enumerate(self.optimizers)
            for parameter, values in optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }

    def _restore(self, checkpoint: Path) -> list[dict[str, Any]]:
        arrays, metadata = load_tensors(checkpoint)
        states = [optimizer.state_dict() for optimizer in self.optimizers]
        for key in [key for key in arrays if "/" in key]:
            number, parameter, name = key.split("/")
            value = torch.from_numpy(arrays.pop(key))
            values = states[int(number)]["state"].setdefault(int(parameter), {})
            values[name] = value.reshape(()) if name == "step" else value
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        self.model.load_state_dict({name: torch.from_numpy(v) for name, v in arrays.items()})
        return list(metadata["metrics"])

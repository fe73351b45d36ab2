"""An LSTM language model with a softmax in one stage or in two."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, linear

from senone.recognizer.language.tokens import START_ID
from senone.trainer.step.device import product_dtype

MASKS = 128
NEVER = -1e4  # the logit of the start mark, which is never predicted


@dataclass(frozen=True)
class Shape:
    words: int
    phrases: int  # n-grams of the text that have an input vector of their own
    embedding: int
    hidden: int
    layers: int
    common: int  # words that the first stage predicts itself; with all of them, it is the only one
    classes: int


class Softmax(nn.Module):
    """First a common word or a class, then a word within the class.

    Words come by falling count, and classes are equal runs of those that are not common.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.common, rare = shape.common, shape.words - shape.common
        self.size = max(math.ceil(rare / shape.classes), 1)
        self.first = nn.Linear(shape.hidden, self.common + math.ceil(rare / self.size))
        self.weight = nn.Parameter(torch.zeros(rare, shape.hidden))
        self.bias = nn.Parameter(torch.zeros(rare))

    def start_from(self, counts: Tensor) -> None:
        """As a unigram model."""
        logs = (counts + 0.5).log()
        logs[START_ID] = NEVER
        common, rare = logs.tensor_split([self.common])
        classes = [part.logsumexp(0, keepdim=True) for part in rare.split(self.size) if len(part)]
        self.first.bias.data.copy_(torch.cat([common, *classes]))
        self.bias.data.copy_(rare)

    def forward(self, rows: Tensor, words: Tensor) -> Tensor:
        """Each word's cost."""
        classes, within = (words - self.common) // self.size, (words - self.common) % self.size
        first = torch.where(classes < 0, words, self.common + classes)
        costs = cross_entropy(self.first(rows), first, reduction="none")
        rare = classes.argsort(stable=True)[int((classes < 0).sum()) :]
        if not len(rare):
            return costs
        sizes = classes[rare].bincount().tolist()
        parts = rows.index_select(0, rare).split(sizes), within[rare].split(sizes)
        layers = self.weight.split(self.size), self.bias.split(self.size)
        second = [
            cross_entropy(linear(ours, weight, bias), targets, reduction="none")
            for ours, targets, weight, bias in zip(*parts, *layers, strict=False)
            if len(ours)
        ]
        return costs.index_add(0, rare, torch.cat(second))


class Recurrent(nn.Module):
    """Its input is the last word's vector, plus those of the common phrases that end with it.

    Looking those up costs next to nothing, and saves the LSTM from learning them by heart.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.of_word = nn.Embedding(shape.words, shape.embedding, sparse=True)
        self.of_phrase = nn.Embedding(
            shape.phrases + 1, shape.embedding, padding_idx=0, sparse=True
        )
        self.lstm = nn.LSTM(shape.embedding, shape.hidden, shape.layers)
        self.skip = nn.Linear(shape.embedding, shape.hidden, bias=False)
        self.softmax = Softmax(shape)
        nn.init.normal_(self.of_word.weight, std=0.5)
        nn.init.zeros_(self.of_phrase.weight)
        nn.init.zeros_(self.skip.weight)

    def forward(
        self, inputs: Tensor, targets: Tensor, noise: float = 0.0, state: object = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The costs of the targets that are not negative, and the LSTM's state.

        `inputs` are time x sentences x (the word, then its phrases).
        """
        words, phrases = inputs[..., 0], inputs[..., 1:]
        if noise:
            phrases = phrases * (torch.rand(phrases.shape, device=phrases.device) > 2 * noise)
        vectors = dropout(self.of_word(words) + self.of_phrase(phrases).sum(2), noise)
        real = (targets.flatten() >= 0).nonzero()[:, 0]
        narrow = torch.is_grad_enabled() and product_dtype("auto", words.device) == torch.bfloat16
        with torch.autocast(words.device.type, torch.bfloat16, enabled=narrow):
            vectors = vectors.bfloat16() if narrow else vectors
            rows, last = self.lstm(vectors, state)
            rows = (rows + self.skip(vectors)).flatten(0, 1).index_select(0, real)
            costs = self.softmax(_thinned(rows, noise), targets.flatten()[real])
        return costs, tuple(part.detach() for part in last)


def _thinned(rows: Tensor, noise: float) -> Tensor:
    """Dropout, with one mask for every few rows: on a CPU, drawing them all is slow."""
    if not noise:
        return rows
    masks = dropout(rows.new_ones(MASKS, rows.shape[1]), noise)
    return rows * masks[torch.randint(MASKS, (len(rows),), device=rows.device)]

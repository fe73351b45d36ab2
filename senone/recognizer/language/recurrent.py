"""An LSTM language model with a softmax in one stage or in two."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, linear

from senone.recognizer.language.tokens import START_ID

NEVER = -1e4  # the logit of the start mark, which is never predicted


@dataclass(frozen=True)
class Shape:
    words: int
    phrases: int  # n-grams of the text that have an input vector of their own
    embedding: int
    hidden: int
    layers: int
    classes: int  # 1 is the full softmax


class Softmax(nn.Module):
    """First a class, then a word within it. Words come by falling count, and classes are equal
    runs of them. The two products cost about twice the root of one over all words."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.size = math.ceil(shape.words / shape.classes)
        self.of_class = nn.Linear(shape.hidden, math.ceil(shape.words / self.size))
        self.of_word = nn.Linear(shape.hidden, shape.words)

    def start_from(self, counts: Tensor) -> None:
        """As a unigram model."""
        logs = (counts + 0.5).log()
        logs[START_ID] = NEVER
        self.of_word.bias.data.copy_(logs)
        self.of_class.bias.data.copy_(torch.stack([p.logsumexp(0) for p in logs.split(self.size)]))

    def forward(self, rows: Tensor, words: Tensor) -> Tensor:
        """Each word's cost."""
        classes, order = (words // self.size).sort(stable=True)
        rows, within = rows.index_select(0, order), words[order] % self.size
        sizes = classes.bincount(minlength=self.of_class.out_features).tolist()
        weights, biases = (part.split(self.size) for part in self.of_word.parameters())
        costs = cross_entropy(self.of_class(rows), classes, reduction="none") + torch.cat(
            [
                cross_entropy(linear(ours, weight, bias), targets, reduction="none")
                for ours, targets, weight, bias in zip(
                    rows.split(sizes), within.split(sizes), weights, biases, strict=True
                )
                if len(ours)
            ]
        )
        return costs[order.argsort()]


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
        rows, last = self.lstm(vectors, state)
        real = (targets.flatten() >= 0).nonzero()[:, 0]
        rows = (rows + self.skip(vectors)).flatten(0, 1).index_select(0, real)
        return self.softmax(rows, targets.flatten()[real]), tuple(part.detach() for part in last)

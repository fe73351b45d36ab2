"""How the recurrent model goes through a text: its inputs, its batches and its costs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from senone.recognizer.compiled import Array
from senone.recognizer.language.recurrent import Recurrent
from senone.recognizer.language.tokens import END_ID, START_ID, sentence_edges

PHRASE_WORDS = 4  # in the longest
PHRASE_COUNT = 60  # the least; a rarer phrase's vector would only learn the training text
MAX_PHRASES = 200_000
MAX_STEPS = 256  # a longer sentence is taken in pieces, with the state carried on
SCORING_TOKENS = 8192
MIXER = np.uint64(0x9E3779B97F4A7C15)


def _histories(text: Array) -> tuple[Array, list[Array]]:
    """Before each place: the last word, and a hash of the last two, three and so on."""
    last = np.append(END_ID, text[:-1])
    last = np.where(last == END_ID, START_ID, last)
    hashes = [last.astype(np.uint64) + np.uint64(1)]
    for _ in range(1, PHRASE_WORDS):
        longer = (np.roll(hashes[-1], 1) * MIXER + hashes[0]) * (np.roll(hashes[-1], 1) > 0)
        hashes.append(longer * (last != START_ID))  # 0 where it would leave the sentence
    return last, hashes[1:]


def common_phrases(text: Array) -> Array:
    """Their hashes, sorted, after a 0 that stands for none."""
    found = [np.unique(h[h > 0], return_counts=True) for h in _histories(text)[1]]
    hashes, counts = (np.concatenate(part) for part in zip(*found, strict=True))
    best = np.argsort(-counts, kind="stable")[: min((counts >= PHRASE_COUNT).sum(), MAX_PHRASES)]
    return np.union1d(hashes[best], np.zeros(1, np.uint64))


class Reading:
    def __init__(self, text: Array, phrases: Array, device: torch.device) -> None:
        last, hashes = _histories(text)
        columns = [last]
        for wanted in hashes:
            places = np.searchsorted(phrases, wanted).clip(max=len(phrases) - 1)
            columns.append(places * (phrases[places] == wanted))
        self.inputs = torch.from_numpy(np.stack(columns, 1, dtype=np.int32)).to(device)
        self.text = torch.from_numpy(text).to(device, torch.int64)
        self.edges = sentence_edges(text)

    def batches(self, tokens: int, random: np.random.Generator) -> list[Array]:
        """Sentences of like length, so that little is padding."""
        lengths = np.diff(self.edges)
        order = np.lexsort([random.random(len(lengths)), lengths])
        cuts = np.flatnonzero(np.diff(lengths[order].cumsum() // tokens)) + 1
        batches = np.split(order, cuts)
        return [batches[number] for number in random.permutation(len(batches))]

    def read(
        self, model: Recurrent, sentences: Array, noise: float = 0.0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Piece by piece: places in the text, and their costs."""
        starts, stops = (self.text.new_tensor(self.edges[sentences + end]) for end in (0, 1))
        state = None
        for steps in torch.arange(int((stops - starts).max())).split(MAX_STEPS):
            places = starts + steps[:, None].to(starts.device)
            real, places = places < stops, torch.minimum(places, stops - 1)
            costs, state = model(
                self.inputs[places], self.text[places].where(real, -1), noise, state
            )
            yield places[real], costs

    @torch.no_grad()
    def costs(self, model: Recurrent) -> Array:
        """Of each token, in nats."""
        costs = torch.zeros(len(self.text), device=self.text.device)
        for sentences in self.batches(SCORING_TOKENS, np.random.default_rng(0)):
            for places, found in self.read(model, sentences):
                costs[places] = found
        return costs.double().cpu().numpy()

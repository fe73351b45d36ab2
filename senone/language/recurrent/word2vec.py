"""Word vectors by continuous bags of words with negative sampling (Mikolov and others, 2013)."""

import numpy as np

from senone.compiled import Array, compiled, kernel
from senone.language.tokens import START_ID, sentence_edges

EPOCHS, RATE = 5, 0.025
REACH, NEGATIVES = 2, 5  # words to each side; and wrong words for each right one
COMMON = 1e-3  # words with a larger share of the text are thinned out
NOISE_POWER = 0.75  # of the counts, for drawing the wrong words


def word_vectors(text: Array, words: int, size: int, seed: int) -> tuple[Array, Array]:
    """The words that the text has, with a sentence's start; and their vectors, of length one."""
    random, text = np.random.default_rng(seed), np.insert(text, sentence_edges(text)[:-1], START_ID)
    counts, sentences = np.bincount(text, minlength=words), np.cumsum(text == START_ID)
    rarity, noise = COMMON * len(text) / counts.clip(1), counts**NOISE_POWER
    vectors = random.uniform(-1 / size, 1 / size, (words, size)).astype(np.float32)
    outputs = np.zeros_like(vectors)
    for epoch in range(EPOCHS):
        kept = random.random(len(text)) < (rarity**0.5 + rarity)[text]
        rates = RATE * (1 - np.linspace(epoch, epoch + 1, kept.sum()) / EPOCHS)
        heard = text[kept], sentences[kept], rates
        _epoch(vectors, outputs, *heard, noise.cumsum() / noise.sum(), random)
    known = np.flatnonzero(counts)
    return known, vectors[known] / np.linalg.norm(vectors[known], axis=1, keepdims=True)


@compiled
def _epoch(
    vectors: Array,
    outputs: Array,
    text: Array,
    sentences: Array,
    rates: Array,
    noise: Array,
    random: np.random.Generator,
) -> None:
    mean, change = np.empty_like(vectors[0]), np.empty_like(vectors[0])
    for place, word in enumerate(text):
        reach = 1 + int(REACH * random.random())
        near = range(max(place - reach, 0), min(place + reach + 1, len(text)))
        context = [text[n] for n in near if n != place and sentences[n] == sentences[place]]
        mean[:] = change[:] = 0
        for other in context:
            _add(mean, vectors[other], 1 / len(context))
        for number in range(1 + NEGATIVES):
            guess = np.searchsorted(noise[:-1], random.random(), "right") if number else word
            if not (number and guess == word):
                score = 0.0
                for column in range(len(mean)):
                    score += mean[column] * outputs[guess, column]
                step = rates[place] * ((number == 0) - 1 / (1 + np.exp(-score)))
                _add(change, outputs[guess], step)
                _add(outputs[guess], mean, step)
        for other in context:
            _add(vectors[other], change, 1.0)


@kernel
def _add(target: Array, source: Array, factor: float) -> None:
    for column in range(len(target)):
        target[column] += np.float32(factor) * source[column]

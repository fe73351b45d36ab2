"""Recognises a corpus on the workers, and picks the search's weights on transcribed speech."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise, product
from pathlib import Path

import numpy as np

from senone.compiled import Array
from senone.errors import require_at_least
from senone.language.edits import edits
from senone.models.architecture import CE, MMI
from senone.recognizer.acoustic.hmm import Hmm
from senone.recognizer.acoustic.scores import NETWORK_SCALES, Scores, Speech
from senone.recognizer.aligning.alignment import Span, align
from senone.recognizer.aligning.free import FreePath
from senone.recognizer.nbest import Hypothesis
from senone.recognizer.scoring import ScoringConfig, best_on_grid, comparable
from senone.recognizer.search.beam import Rules
from senone.recognizer.search.decoder import Decoder
from senone.shards.reader import Shards
from senone.trainer.hosts import BasicHost, cached
from senone.trainer.services import Mapper, in_parts

# The grid is searched within the lattices of one pass, which is made at its middle.
WEIGHTS = 1.5, 2.2, 3.2, 4.5, 6.0, 7.0, 8.0, 9.0, 10.0, 11.5, 13.0, 15.0, 18.0
PENALTIES = -4.0, -3.0, -2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0
LOW_WEIGHT = 6.0  # under it the beam widens, or it would hold too few nats of the acoustic scores
FRAME_BEAM, SEQUENCE_BEAM, FORK_BEAM = 14.0, 12.0, 7.0
# On the log-odds of a word and of its neighbours, its gain over a free pass, its seconds, and 1.
CONFIDENCE_WEIGHTS = 0.3, 0.1, 0.4, 3.0, -0.8


def _weights(scale: float) -> tuple[float, ...]:
    """WEIGHTS are for a frame classifier's scores."""
    return tuple(round(weight * NETWORK_SCALES[CE] / scale, 3) for weight in WEIGHTS)


def all_weights() -> list[float]:
    """For scores that may be any network's."""
    return sorted({weight for scale in NETWORK_SCALES.values() for weight in _weights(scale)})


@dataclass(frozen=True)
class SearchConfig:
    lm_weight: float | None = None  # on log-probabilities; default: tuned
    penalty: float | None = None  # for each word, in the language model's nats; default: tuned
    beam: float | None = None  # in the language model's nats; default: by the objective
    max_active: int = 6000

    def __post_init__(self) -> None:
        require_at_least(0.1, lm_weight=self.lm_weight, beam=self.beam)
        require_at_least(-100, penalty=self.penalty)
        require_at_least(10, max_active=self.max_active)

    def rules(self, forks: bool, scale: float = NETWORK_SCALES[CE]) -> Rules:
        """`scale` is the scores' own."""
        weight = self.lm_weight or _weights(scale)[len(WEIGHTS) // 2]
        usual = SEQUENCE_BEAM if scale == NETWORK_SCALES[MMI] else FRAME_BEAM
        beam = self.beam or usual * max(LOW_WEIGHT * NETWORK_SCALES[CE] / scale / weight, 1)
        penalty = float(self.penalty or 0)
        return Rules(1 / weight, penalty, float(beam), self.max_active, FORK_BEAM * forks, False)


@dataclass(frozen=True)
class Recognised:
    hypotheses: list[Hypothesis]  # best first
    spans: list[Span] = field(default_factory=list)  # the best one's words' frames and places
    confidences: list[float] = field(default_factory=list)  # the chance that each is right


def recognise(
    decoder: Decoder,
    scores: Scores,
    config: SearchConfig,
    nbest: int = 1,
    timing: Hmm | None = None,
    judged: bool = True,
) -> Recognised:
    """One utterance. With `timing` the words get spans, and if `judged` confidences too."""
    lattice = decoder.search(
        scores, config.rules(nbest > 1 or (bool(timing) and judged), scores.scale)
    )
    paths = lattice.best(nbest)
    best = [Hypothesis(decoder.words(path.labels), path.acoustic, path.language) for path in paths]
    if not timing or not best[0].words:
        return Recognised(best)
    words = [decoder.pronunciations[label] for label in paths[0].labels]
    timed, (ends, shares) = (
        align(timing, words, scores, scores.frames, scores.scale),
        lattice.words(),
    )
    # Speech that is cut off within its last word may have no alignment, but the search has times.
    rough = [(a, b, place) for place, (a, b) in enumerate(pairwise([0, *ends[:-1], scores.frames]))]
    spans = timed.words() if timed else rough
    if not judged:
        return Recognised(best, spans)
    gains = FreePath(timing, scores).word_gains(timed) if timed else np.zeros(len(spans))
    seconds = np.array([stop - start for start, stop, _ in spans]) * scores.seconds
    return Recognised(best, spans, _confidences(shares, gains, seconds).tolist())


def _confidences(shares: Array, gains: Array, seconds: Array) -> Array:
    """A logistic model of whether each word is right, by CONFIDENCE_WEIGHTS."""
    odds = np.log((shares + 0.002) / (1.002 - shares))
    around = np.convolve(np.pad(odds, 1, mode="edge"), [0.5, 0, 0.5], "valid")
    evidence = np.column_stack([odds, around, gains, seconds.clip(max=1), np.ones(len(odds))])
    return np.asarray(0.5 + 0.4999 * np.tanh(evidence @ CONFIDENCE_WEIGHTS / 2))


@dataclass(frozen=True)
class Decoding:
    decoder: Path
    speech: Speech
    config: SearchConfig
    nbest: int = 1
    timing: Hmm | None = None  # given, the best words are aligned
    judged: bool = False  # and get confidences

    def run(
        self, workers: Mapper, shards: Shards, utterances: Sequence[int]
    ) -> Iterator[tuple[str, Recognised]]:
        found = chain.from_iterable(workers.map(self._recognise, in_parts(shards, utterances)))
        return zip((shards.keys[n] for n in utterances), found, strict=True)

    def _load(self, host: BasicHost) -> Decoder:
        return cached(host, "decoder", self.decoder, lambda: Decoder.load(self.decoder))

    def _recognise(self, host: BasicHost, part: list[int]) -> list[Recognised]:
        decoder = self._load(host)
        return [
            recognise(decoder, scores, self.config, self.nbest, self.timing, self.judged)
            for scores in (self.speech.scores(host, utterance) for utterance in part)
        ]

    def tuned(
        self, workers: Mapper, shards: Shards, utterances: list[int], said: dict[str, list[str]]
    ) -> tuple[SearchConfig, float]:
        """The config with its weight and any open penalty filled in, and their error rate."""
        weights, penalties = self._grid(self.speech.scale)
        found = chain.from_iterable(workers.map(self._vary, in_parts(shards, utterances)))
        references = {shards.keys[number]: said[shards.keys[number]] for number in utterances}
        errors = np.zeros((len(weights), len(penalties)), int)
        for (key, words), variants in zip(references.items(), found, strict=True):
            for heard, places in variants.items():
                (pair,) = comparable({key: words}, {key: list(heard)}, ScoringConfig(None, False))
                errors.flat[places] += sum(edits(*pair))
        weight, penalty = best = best_on_grid(errors)
        rate = 100 * errors[best] / max(sum(map(len, references.values())), 1)
        return replace(self.config, lm_weight=weights[weight], penalty=penalties[penalty]), rate

    def _grid(self, scale: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return _weights(scale), PENALTIES if self.config.penalty is None else (self.config.penalty,)

    def _vary(self, host: BasicHost, part: list[int]) -> list[dict[tuple[str, ...], list[int]]]:
        """For each utterance, what is heard, and at which places of the grid."""
        decoder, results = self._load(host), []
        for utterance in part:
            scores = self.speech.scores(host, utterance)
            lattice = decoder.search(scores, self.config.rules(True, scores.scale))
            variants: dict[tuple[str, ...], list[int]] = {}
            for place, point in enumerate(product(*self._grid(scores.scale))):
                variants.setdefault(tuple(decoder.words(lattice.labels(*point))), []).append(place)
            results.append(variants)
        return results

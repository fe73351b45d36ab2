"""Which HMM state each frame of a transcribed utterance belongs to."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from senone.compiled import Array
from senone.recognizer.acoustic.hmm import (
    FIRST,
    FREE_PHONES,
    LAST,
    NOISY,
    PARTS,
    POSITIONS,
    SILENT,
    Hmm,
    Sounds,
)
from senone.recognizer.search.beam import Rules
from senone.recognizer.search.graph import NO_WORD, PAUSE, Graph, transcript_graph
from senone.recognizer.search.viterbi import search
from senone.shards.utterance import Floats, Labels

Words = list[list[Sounds]]  # each in every way that it can be said
Span = tuple[int, int, int]  # the first frame, the one after the last, and what is there
BEAMS = (150.0, 400), (1500.0, 4000)  # nats, and tokens; the second is tried if the first fails
SEQUENCE_BEAM = 0.2  # of those, in scaled nats, for a sequence model's scores


@dataclass(frozen=True)
class Alignment:
    visits: Array  # rows of position, phone, part, the word's place or NO_WORD, and frames
    costs: Array = field(default_factory=lambda: np.zeros(0))  # of the path up to each of `edges`

    @property
    def lengths(self) -> Array:
        return self.visits[:, -1]

    @property
    def edges(self) -> Array:
        """Each visit's first frame, then the total."""
        return np.append(0, self.lengths.cumsum())

    @property
    def in_gap(self) -> Array:
        """Whether each visit is outside the transcript, and no pause."""
        return np.asarray((self.visits[:, 1] == NOISY) & (self.visits[:, 3] == NO_WORD))

    def contexts(self) -> Array:
        """Each visit's left, right, position, phone and part."""
        begins = self.visits[:, 2] == 0
        phones = np.pad(self.visits[begins, 1], 1, constant_values=SILENT)
        sides = np.stack([phones[:-2], phones[2:]], axis=1)[begins.cumsum() - 1]
        contexts = np.hstack([sides, self.visits[:, :3]])
        contexts[contexts[:, 3] < len(FREE_PHONES), :3] = SILENT, SILENT, FIRST + LAST
        return contexts

    def states(self, hmm: Hmm) -> Labels:
        """The network's output for each row of scores."""
        states = hmm.tie(self.contexts()).repeat(self.lengths)
        if hmm.parts == 1:
            states = 2 * states + 1
            states[self.edges[:-1]] -= 1
        return states

    def units(self) -> Labels:
        """Each row's place in `Hmm.unit_names`."""
        positions, phones = self.visits[:, :2].T
        positions = np.where(phones < len(FREE_PHONES), -1, positions)
        units = np.array(phones * (POSITIONS + 1) + positions + 1, np.int32).repeat(self.lengths)
        labels = 2 * units + 1
        labels[self.edges[:-1][self.visits[:, 2] == 0]] -= 1
        return labels

    def _spans(self, starts: Array, column: int) -> list[Span]:
        edges = self.edges[np.append(starts, len(self.visits))].tolist()
        return list(zip(edges, edges[1:], self.visits[starts, column].tolist(), strict=False))

    def phones(self) -> list[Span]:
        """A pause counts once, however often it went round."""
        begins = np.flatnonzero(self.visits[:, 2] == 0)
        phones, slots = self.visits[begins, 1::2].T
        between = (slots[1:] == NO_WORD) & (slots[:-1] == NO_WORD)
        again = np.append(False, between & (phones[1:] == phones[:-1]))
        return self._spans(begins[~again], 1)

    def words(self) -> list[Span]:
        """With each word's place in the transcript."""
        spans = self._spans(np.flatnonzero(np.diff(self.visits[:, 3], prepend=NO_WORD - 1)), 3)
        return [span for span in spans if span[2] != NO_WORD]

    def gaps(self) -> list[Span]:
        """The stretches that the transcript does not account for."""
        spans = self._spans(np.flatnonzero(np.diff(self.in_gap, prepend=2)), 1)
        return spans[int(not self.in_gap[0]) :: 2]


def align(
    hmm: Hmm,
    words: Words,
    scores: Iterable[Floats],
    frames: int,
    scale: float = 1.0,
    tries: int = len(BEAMS),
) -> Alignment | None:
    """None if the words do not fit the frames. `scores` are gone through once a try."""
    if frames < hmm.parts * sum(min(map(len, variants)) for variants in words):
        return None
    beams = [
        (beam * (SEQUENCE_BEAM if hmm.parts == 1 else scale), tokens)
        for beam, tokens in BEAMS[:tries]
    ]
    return best_path(hmm, transcript_graph(hmm, words), scores, frames, scale, beams)


def best_path(
    hmm: Hmm,
    graph: Graph,
    scores: Iterable[Floats],
    frames: int,
    scale: float,
    beams: Iterable[tuple[float, int]],
    partial: bool = False,
) -> Alignment | None:
    """With the first of `beams` that reaches the graph's end, which a `partial` path need not."""
    for beam, tokens in beams:
        lattice = search(graph, hmm.transitions, scores, Rules(scale, 0.0, beam, tokens, 0.0, True))
        if lattice.complete or partial:
            nodes, entered, costs = lattice.trace()
            visits = np.column_stack([graph.meaning[nodes], np.diff(entered, append=frames)])
            return Alignment(visits.astype(np.int32), np.append(0, [*costs[1:], lattice.cost]))
    return None


def spread_evenly(words: Words, frames: int) -> Alignment | None:
    """The flat start: as many frames for every state, with silence at both ends."""
    sounds = [(sound, slot) for slot, variants in enumerate(words) for sound in variants[0]]
    rows = [
        (position, phone, part, slot)
        for (phone, position), slot in [(PAUSE, NO_WORD), *sounds, (PAUSE, NO_WORD)]
        for part in range(PARTS)
    ]
    lengths = np.diff(np.arange(len(rows) + 1) * frames // len(rows))
    return Alignment(np.column_stack([rows, lengths]).astype(np.int32)) if lengths.all() else None

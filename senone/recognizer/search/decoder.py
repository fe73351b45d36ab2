"""A vocabulary's graph with its language model: all that a search needs beside the scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from senone.recognizer.acoustic.hmm import POSITIONS, Hmm, Sounds
from senone.recognizer.compiled import Array
from senone.recognizer.language.ngram import IMPOSSIBLE, Ngram, Table
from senone.recognizer.search.graph import Graph, vocabulary_graph
from senone.recognizer.search.lattice import Lattice
from senone.recognizer.search.tokens import Rules
from senone.recognizer.search.viterbi import search
from senone.recognizer.spelling import is_mark
from senone.shards.errors import require
from senone.shards.utterance import Floats
from senone.trainer.tensors import load_tensors, save_tensors


@dataclass(frozen=True)
class Decoder:
    graph: Graph
    language: Ngram
    transitions: Array
    ways: list[list[Sounds]]  # of each of the language model's words

    @classmethod
    def of(cls, hmm: Hmm, language: Ngram, say: Callable[[str], list[Sounds]]) -> "Decoder":
        ways = [[] if is_mark(word) else say(word) for word in language.words]
        # A grammar may forbid a word alone, and still allow it after another.
        costs = language.unigram_costs
        costs = costs.clip(max=costs[costs < IMPOSSIBLE / 2].max(initial=0)).tolist()
        entries = [(n, way, costs[n]) for n, word in enumerate(ways) for way in word]
        require(
            entries,
            "The lexicon has none of the language model's words, which are like "
            f"{language.words[-3:]}. Add them with lexicon= or g2p=.",
        )
        return cls(vocabulary_graph(hmm, entries, language), language, hmm.transitions, ways)

    @classmethod
    def phone_loop(cls, hmm: Hmm, language: Ngram) -> "Decoder":
        """The language model's words are phones, each in any position."""
        return cls.of(hmm, language, lambda p: [((hmm.numbers[p], n),) for n in range(POSITIONS)])

    def search(self, scores: Iterable[Floats], rules: Rules) -> Lattice:
        return search(self.graph, self.transitions, scores, rules, self.language)

    def words(self, labels: list[int]) -> list[str]:
        return [self.language.words[label] for label in labels]

    def save(self, path: Path) -> None:
        tensors = {f"graph.{name}": part for name, part in self.graph._asdict().items()}
        tensors |= self.language.table._asdict() | {"transitions": self.transitions}
        save_tensors(path, tensors, {"words": self.language.words, "ways": self.ways})

    @classmethod
    def load(cls, path: Path) -> "Decoder":
        tensors, facts = load_tensors(path)
        graph = Graph(*(tensors[f"graph.{name}"] for name in Graph._fields))
        language = Ngram(facts["words"], Table(*(tensors[name] for name in Table._fields)))
        ways = [[tuple(map(tuple, way)) for way in word] for word in facts["ways"]]
        return cls(graph, language, tensors["transitions"], ways)

"""Phone HMMs whose states a decision tree ties.

A frame classifier's phones have three states in a row. A sequence model's have one, s, which takes
the network's output 2s on entry and 2s + 1 while it lasts.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from senone.compiled import Array
from senone.errors import SenoneError, require
from senone.files import read_json, write_json
from senone.language.lexicon import NOISE, SILENCE, Phones
from senone.models.biphones import Biphones, phone_of

FORMAT_VERSION = 2  # version 1 lacks `parts`
PARTS = 3  # states in a phone
SILENT, NOISY = 0, 1  # the numbers of silence and of noise among the phones
FREE_PHONES = SILENCE, NOISE  # the first phones, which take no notice of their context
FIRST, LAST = 1, 2  # a phone's position in its word is a sum of these
POSITIONS = 4
RIGHT = 1  # what a split asks about, if it is the next phone
MARKS = "_I", "_B", "_E", "_S"  # of the positions, as Kaldi writes them
Sound = tuple[int, int]  # a phone's number and its position
Sounds = tuple[Sound, ...]


@dataclass(frozen=True)
class Hmm:
    """A place in the tree is an index into `splits`, or -1 - s for the tied state s.

    A split asks about the left phone (0), the right one (1) or the position (2).
    """

    phones: list[str]
    roots: list[int]  # a place for each part of each phone
    splits: list[list[int]]  # what is asked about, the question, and the places for yes and no
    questions: list[list[int]]  # sets of phones or of positions
    stay: list[float]  # each state's self-loop probability
    parts: int = PARTS

    @classmethod
    def monophones(cls, phones: set[str]) -> "Hmm":
        names = [*FREE_PHONES, *sorted(phones - set(FREE_PHONES))]
        count = PARTS * len(names)
        return cls(names, [-1 - state for state in range(count)], [], [], [0.5] * count)

    @classmethod
    def of_biphones(cls, phones: list[str], biphones: Biphones) -> "Hmm":
        """A tree that asks for the position, and then for the left phone."""
        splits: list[list[int]] = []
        questions: dict[tuple[int, ...], int] = {}

        def choice(about: int, places: list[int]) -> int:
            """The place that leads to `places[answer]`."""
            last, *others = sorted(set(places), key=places.count, reverse=True)
            for place in reversed(others):
                members = tuple(answer for answer, p in enumerate(places) if p == place)
                splits.append([about, questions.setdefault(members, len(questions)), place, last])
                last = len(splits) - 1
            return last

        lefts, roots = [biphones.phones.index(phone_of(phone)) for phone in phones], []
        for phone in phones:
            units = [biphones.unit(phone + mark) for mark in MARKS]
            by_left = {u: choice(0, (-1 - biphones.classes[lefts, u]).tolist()) for u in set(units)}
            roots.append(choice(2, [by_left[unit] for unit in units]))
        stay = [0.5] * (biphones.states // 2)
        return cls(phones, roots, splits, [list(members) for members in questions], stay, parts=1)

    @property
    def columns(self) -> int:
        """Of the network's scores."""
        return len(self.stay) * self.outputs

    @property
    def outputs(self) -> int:
        """That each state has."""
        return 2 if self.parts == 1 else 1

    @property
    def unit_names(self) -> list[str]:
        """Each twice: for its first row, and for the rest."""
        return list(map("".join, product(self.phones, ("", *MARKS), ("[1]", ""))))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {phone: number for number, phone in enumerate(self.phones)}

    @cached_property
    def transitions(self) -> Array:
        """Each state's costs of staying and of leaving."""
        stay = np.array(self.stay)
        return np.array(-np.log(np.stack([stay, 1 - stay], axis=1)), np.float32)

    @cached_property
    def owners(self) -> Array:
        """The root that each state is under."""
        owners = np.zeros(len(self.stay), np.int32)
        waiting = list(enumerate(self.roots))
        for root, place in waiting:
            if place < 0:
                owners[-1 - place] = root
            else:
                waiting += [(root, child) for child in self.splits[place][2:]]
        return owners

    @cached_property
    def context_free(self) -> "Hmm":
        """With one state for each root."""
        stay = np.bincount(self.owners, self.stay) / np.bincount(self.owners)
        roots = [-1 - root for root in range(len(stay))]
        return replace(self, roots=roots, splits=[], questions=[], stay=stay.tolist())

    @cached_property
    def _known(self) -> dict[tuple[int, Sound, int], tuple[int, ...]]:
        return {}

    def sounds(self, variant: Phones) -> Sounds:
        last = len(variant) - 1
        return tuple(
            (self.numbers[phone], FIRST * (at == 0) + LAST * (at == last))
            for at, phone in enumerate(variant)
        )

    def states(self, left: int, sound: Sound, right: int) -> tuple[int, ...]:
        if (key := (left, sound, right)) not in self._known:
            answers, found = (left, right, sound[1]), []
            for place in self.roots[self.parts * sound[0] : self.parts * (sound[0] + 1)]:
                while place >= 0:
                    about, question, yes, no = self.splits[place]
                    place = yes if answers[about] in self.questions[question] else no
                found.append(-1 - place)
            self._known[key] = tuple(found)
        return self._known[key]

    def tie(self, contexts: Array) -> Array:
        """The state for each row of left, right, position, phone and part."""
        states = [
            self.states(a, (phone, at), b)[part] for a, b, at, phone, part in contexts.tolist()
        ]
        return np.array(states, np.int32)

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, path: Path) -> "Hmm":
        require(path.is_file(), f"{path.parent} has no {path.name}: make it with 'senone build'.")
        try:
            return cls(**read_json(path, FORMAT_VERSION))
        except TypeError as error:
            raise SenoneError(f"{path} is damaged ({error}).") from error

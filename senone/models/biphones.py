"""What a sequence model's states stand for, and the phone model that it was trained against.

A unit is a phone as the alignments name it, perhaps with its place in the word: AA_B. Each unit
after each phone belongs to a class c, whose state 2c is for its first row and 2c + 1 for the rest.
"""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from senone.tensors import Tensors

PLACE = re.compile(r"_[BIES]$")  # Kaldi's marks: a word's beginning, inside or end, or all of it
SILENCES = "sil", "h#", "pau", "sp", "<sil>", "<eps>"
NOISES = "spn", "nsn"
PREFIX = "biphones."


def phone_of(unit: str) -> str:
    return PLACE.sub("", unit)


def is_speech(unit: str) -> bool:
    return phone_of(unit).lower() not in (*SILENCES, *NOISES)


@dataclass(frozen=True)
class PhoneModel:
    """An n-gram of units with no back-off, as a graph whose nodes are histories."""

    histories: NDArray[Any]  # sorted keys: see trainer/objectives/phones.py
    sources: NDArray[Any]  # of each arc, by source and then by the target's unit
    targets: NDArray[Any]
    probabilities: NDArray[Any]
    occupancy: NDArray[Any]  # each node's share of the speech


@dataclass(frozen=True)
class Biphones:
    units: list[str]
    classes: NDArray[Any]  # left phone x unit
    phone_model: PhoneModel

    @cached_property
    def phones(self) -> list[str]:
        return sorted(set(map(phone_of, self.units)))

    @property
    def states(self) -> int:
        return 2 * (int(self.classes.max()) + 1)

    def unit(self, name: str) -> int | None:
        """This one, or else one of the same phone; for a pause, any kind of pause."""
        phone = phone_of(name)
        for same in (
            lambda unit: unit == name,
            lambda unit: phone_of(unit) == phone,
            lambda unit: not is_speech(name) and phone_of(unit).lower() == phone.lower(),
            lambda unit: not is_speech(name) and phone_of(unit).lower() in SILENCES,
        ):
            if found := [number for number, unit in enumerate(self.units) if same(unit)]:
                return found[0]
        return None

    @cached_property
    def owners(self) -> NDArray[Any]:
        """For each class, a unit that has it."""
        owners = np.zeros(self.states // 2, int)
        owners[self.classes] = np.arange(len(self.units))
        return owners

    def state_units(self) -> list[str]:
        return [self.units[owner] for owner in self.owners.repeat(2)]

    def stored(self) -> Tensors:
        tensors = {"classes": self.classes, **vars(self.phone_model)}
        return {PREFIX + name: tensor for name, tensor in tensors.items()}

    @classmethod
    def restored(cls, units: list[str], tensors: Tensors) -> "Biphones":
        graph = PhoneModel(*(tensors[PREFIX + field.name] for field in fields(PhoneModel)))
        return cls(units, tensors[f"{PREFIX}classes"], graph)

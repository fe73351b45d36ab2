"""From aligned phones to a sequence model's states and to its denominator's phone model."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from senone.errors import require
from senone.models.biphones import SILENCES, Biphones, PhoneModel, is_speech, phone_of
from senone.shards.reader import Shards, Window
from senone.shards.selection import Selection
from senone.shards.utterance import Counts

MAX_PHONES = 1000
SAMPLE_FRAMES, SAMPLE_PARTS = 20_000_000, 200
STATES_RULE = 0.06, 0.7, 6000  # a factor on a power of the frames, and the most
LEAST_COUNT = 10  # of a class of its own
LONG_HISTORIES, LONG_COUNT = 500, 50  # at most so many, each heard so often, have three phones
UNSEEN_COST = 12.0  # nats, for an arc that the phone model lacks
HMM_STATE = re.compile(r"\[(\d+)\]$")  # as HTK's labels have it


def phone_names(shards: Shards, otherwise: list[str] | None = None) -> list[str]:
    """The unit that each of the shards' labels belongs to."""
    names = shards.manifest.phones or otherwise
    require(
        names and len(names) >= shards.require_labels(),
        f"objective=mmi needs phones, and the labels of {shards.folder} are bare state numbers. "
        "Shard it again with labels= set to a Kaldi alignment directory, to the folder that "
        "'senone align' wrote, or to phones in a CTM or in TextGrids.",
    )
    if shards.manifest.phones and not shards.manifest.symbols:  # a tied state has several positions
        return list(map(phone_of, names or []))
    return [HMM_STATE.sub("", name) for name in names or []]


@dataclass(frozen=True)
class Labelling:
    """What the labels of some shards say of the units."""

    units: Counts  # left phone x label
    firsts: NDArray[np.bool_]  # labels that begin a unit, so that one said twice counts twice

    @classmethod
    def of(cls, units: Counts, names: list[str], symbols: list[str] | None = None) -> "Labelling":
        """Of a unit's `symbols` that number its states, the lowest comes first."""
        found = [HMM_STATE.search(symbol) for symbol in symbols or [""] * len(units)]
        states = np.array([int(match[1]) if match else np.inf for match in found])
        lowest = np.full(len(names), np.inf)
        np.minimum.at(lowest, units, states)
        firsts = np.isfinite(states) & (states == lowest[units])
        return cls(np.broadcast_to(units, (len(names), len(units))), firsts)

    @classmethod
    def of_states(cls, biphones: Biphones) -> "Labelling":
        """A state may be shared. After each phone, it stands for a unit that has it there."""
        classes = biphones.classes
        units = np.tile(biphones.owners, (len(classes), 1))
        np.put_along_axis(units, classes, np.arange(len(biphones.units))[None], axis=1)
        return cls(units.repeat(2, axis=1), np.arange(biphones.states) % 2 == 0)


def labelling_for(biphones: Biphones, shards: Shards) -> Labelling:
    """In the model's units. Bare numbers are taken for its states."""
    names = phone_names(shards, biphones.state_units())
    if not shards.manifest.phones:
        return Labelling.of_states(biphones)
    found = {name: biphones.unit(name) for name in set(names)}
    heard = {names[label] for label in np.flatnonzero(shards.index.state_counts)}
    unknown = sorted(name for name in heard if found[name] is None)
    require(
        not unknown,
        f"{shards.folder} has phones that the model lacks: {' '.join(unknown[:20])}. "
        f"Its phones are {' '.join(biphones.phones)}.",
    )
    units = np.array([found[name] or 0 for name in names])
    return Labelling.of(units, biphones.units, shards.manifest.symbols)


@dataclass(frozen=True)
class Sequence:
    """The units that were spoken, one after another."""

    units: Counts
    lengths: Counts  # in frames
    lefts: Counts  # the phone before each; a pause, at an utterance's start

    @classmethod
    def of(cls, window: Window, labelling: Labelling, names: list[str]) -> "Sequence":
        phones, labels = _phones_of(names), window.labels
        frames, speech = labelling.units[0, labels], np.array(list(map(is_speech, names)))
        begins = np.diff(frames, prepend=-1) != 0
        begins |= (np.diff(labels, prepend=-1) != 0) & labelling.firsts[labels] & speech[frames]
        pauses = [n for n, name in enumerate(names) if phone_of(name).lower() in SILENCES]
        opening = np.zeros(len(frames), bool)
        opening[window.edges[:-1]] = True
        starts = np.flatnonzero(begins | opening & ~np.isin(frames, pauses))
        lefts = np.roll(phones[frames[starts]], 1)
        lefts[opening[starts]] = phones[pauses[0]] if pauses else lefts[opening[starts]]
        units = labelling.units[lefts, labels[starts]]
        return cls(units, np.diff(starts, append=len(frames)), lefts)

    def keys(self, biphones: Biphones, long: bool) -> Counts:
        """Each unit's history as a number: the unit, the phone before, and if `long` one more."""
        phones, units = biphones.classes.shape
        keys: Counts = ((np.roll(self.lefts, 1) + 1) * long * phones + self.lefts) * units
        return keys + self.units

    def nodes(self, biphones: Biphones, histories: Counts) -> Counts:
        """The longest of `histories` that each unit ends, or -1."""
        long, short = (_find(histories, self.keys(biphones, long)) for long in (True, False))
        return np.where(long < 0, short, long)

    def costs(self, biphones: Biphones) -> NDArray[np.float64]:
        """Of each unit, under the phone model."""
        graph, count = biphones.phone_model, len(biphones.phone_model.histories)
        nodes = self.nodes(biphones, graph.histories)
        pairs = np.where(nodes < 0, -1, np.roll(nodes, 1) * count + nodes)
        arcs = _find(graph.sources * count + graph.targets, pairs)
        return np.where(arcs < 0, UNSEEN_COST, -np.log(graph.probabilities[arcs].astype(float)))


def _phones_of(names: list[str]) -> Counts:
    return np.asarray(np.unique([phone_of(name) for name in names], return_inverse=True)[1])


def _find(known: Counts, keys: Counts) -> Counts:
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return np.where(known[places] == keys, places, -1)


def node_classes(biphones: Biphones) -> Counts:
    classes = biphones.classes
    return np.array(classes.flat[biphones.phone_model.histories % classes.size], np.int64)


def estimate(
    data: Selection, states: int | None, stride: int, old: Biphones | None = None
) -> tuple[Biphones, NDArray[Any]]:
    """The states, unless they are `old` ones, with the phone model; and each state's count."""
    if old:
        names, labelling = old.units, labelling_for(old, data.shards)
    else:
        labels = phone_names(data.shards)
        spoken_names = {labels[n] for n in np.flatnonzero(data.shards.index.state_counts)}
        unheard = set(map(phone_of, labels)) - set(map(phone_of, spoken_names))
        names = sorted(spoken_names | unheard)
        units = np.searchsorted(names, labels).clip(max=len(names) - 1)
        labelling = Labelling.of(units, names, data.shards.manifest.symbols)
    phones = _phones_of(names)
    require(
        phones.max() < MAX_PHONES,
        f"{data.shards.folder} has {phones.max() + 1:,} different labels, so they are no phones: "
        f"objective=mmi takes {MAX_PHONES:,} at most.",
    )
    parts = max(min(SAMPLE_PARTS, data.frames * SAMPLE_PARTS // SAMPLE_FRAMES), 1)
    heard = [vars(Sequence.of(w, labelling, names)) for w in data.sample(SAMPLE_FRAMES, parts)]
    spoken = Sequence(**{key: np.concatenate([part[key] for part in heard]) for key in heard[0]})
    counts = np.zeros((phones.max() + 1, len(names)), np.int64)
    np.add.at(counts, (spoken.lefts, spoken.units), 1)
    factor, power, most = STATES_RULE
    states = states or min(round(factor * data.frames**power), most)
    classes = old.classes if old else _tied(counts, names, states // 2)
    biphones = Biphones(names, classes, PhoneModel(*[np.zeros(0)] * 5))
    biphones = replace(biphones, phone_model=_phone_model(spoken, biphones))
    rest = np.maximum(spoken.lengths / stride - 1, 0.1)
    occurring = 2 * classes[spoken.lefts, spoken.units]
    firsts, rests = (
        np.bincount(occurring + n, w, biphones.states) for n, w in enumerate([None, rest])
    )
    return biphones, firsts + rests


def _tied(counts: Counts, names: list[str], most: int) -> NDArray[np.int32]:
    """A left phone and a unit get a class if they are common, else they share a broader one.

    Broader are the two phones at any place in the word, then the unit after any phone, then its
    phone. If even that is rare, it could not be learnt, and they borrow the phone's commonest
    class, after the same phone if there is one. What is not speech takes no notice of its context.
    """
    lefts, units = np.meshgrid(*map(np.arange, counts.shape), indexing="ij")
    phones, speech = (
        _phones_of(names)[units],
        np.array(list(map(is_speech, names)))[units],
    )
    size = len(names)
    levels = lefts * size + units, lefts * size + phones, units

    def tie(least: int) -> Counts:
        chosen: Any = np.full(counts.shape, -1)
        for number, keys in enumerate(levels, 1):
            open_ = speech & (chosen < 0)
            totals = np.bincount(keys[open_], counts[open_], counts.size)
            chosen = np.where(open_ & (totals[keys] >= least), number * counts.size + keys, chosen)
        chosen = np.where(chosen < 0, phones, chosen)
        last_resorts = np.bincount(phones.ravel(), (counts * (chosen == phones)).ravel())
        for phone in np.flatnonzero(last_resorts < least):
            if (others := counts * ((phones == phone) & (chosen != phone))).any():
                alike = np.take_along_axis(chosen, others.argmax(1, keepdims=True), axis=1)
                alike[~others.any(1)] = chosen.flat[others.argmax()]
                chosen = np.where(chosen == phone, alike, chosen)
        return np.asarray(np.unique(chosen, return_inverse=True)[1]).reshape(counts.shape)

    low, high = LEAST_COUNT, int(counts.sum()) + 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if tie(middle).max() < most else (middle + 1, high)
    return tie(low).astype(np.int32)


def _phone_model(spoken: Sequence, biphones: Biphones) -> PhoneModel:
    long, counts = np.unique(spoken.keys(biphones, True), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:LONG_HISTORIES]
    histories = np.union1d(
        spoken.keys(biphones, False), long[commonest[counts[commonest] >= LONG_COUNT]]
    )
    used, nodes = np.unique(spoken.nodes(biphones, histories), return_inverse=True)
    arcs, counts = np.unique(np.roll(nodes, 1) * len(used) + nodes, return_counts=True)
    sources, targets = np.divmod(arcs, len(used))
    probabilities = counts / np.bincount(sources, counts)[sources]
    occupancy = np.bincount(nodes, spoken.lengths) / spoken.lengths.sum()
    return PhoneModel(
        histories[used], sources, targets, probabilities.astype("f4"), occupancy.astype("f4")
    )

import numpy as np
import pytest

from senone.models.biphones import Biphones
from senone.recognizer.acoustic.hmm import Hmm
from senone.recognizer.aligning.alignment import Alignment
from senone.shards.reader import Window
from senone.trainer.objectives.phones import HMM_STATE, LEAST_COUNT, Labelling, Sequence, _tied

UNITS = ["IY_B", "IY_E", "IY_S", "P_B", "SIL"]  # after IY, P and SIL
CLASSES = np.array([[0, 1, 0, 3, 4], [0, 0, 2, 3, 4], [2, 0, 0, 3, 4]])


def heard(labels, labelling, names):
    window = Window(np.zeros((len(labels), 1)), labels, np.array([0, len(labels)]), range(0))
    return Sequence.of(window, labelling, names)


def test_a_models_own_states_come_back_as_they_were_aligned():
    """As in 'P E E', whose three vowels share a class."""
    classes, lengths = np.array([4, 3, 0, 0, 0, 4, 2]), np.array([4, 2, 5, 3, 2, 3, 6])
    labels = 2 * classes.repeat(lengths) + 1
    labels[lengths.cumsum() - lengths] -= 1
    spoken = heard(labels, Labelling.of_states(Biphones(UNITS, CLASSES, None)), UNITS)
    assert spoken.lengths.tolist() == lengths.tolist()
    assert CLASSES[spoken.lefts, spoken.units].tolist() == classes.tolist()


@pytest.mark.parametrize("parts", [1, 3])
def test_builds_labels_keep_a_doubled_phone_and_join_pauses(parts):
    hmm = Hmm.monophones({"L"})
    visits = [(0, phone, part, 0, 2) for phone in (0, 0, 2, 2, 2, 0) for part in range(parts)]
    bare = [HMM_STATE.sub("", name) for name in hmm.unit_names]
    names, units = np.unique(bare, return_inverse=True)
    labelling = Labelling.of(units, list(names), hmm.unit_names)
    spoken = heard(Alignment(np.array(visits)).units(), labelling, list(names))
    assert names[spoken.units].tolist() == ["SIL", "L_I", "L_I", "L_I", "SIL"]
    assert (spoken.lengths / parts).tolist() == [4, 2, 2, 2, 2]


def test_htks_states_show_a_doubled_phone():
    labelling = Labelling.of(np.zeros(3, int), ["n"], ["n[2]", "n[3]", "n[4]"])
    assert heard(np.array([0, 0, 1, 2, 0, 1, 2]), labelling, ["n"]).lengths.tolist() == [4, 3]


def test_a_unit_that_was_heard_once_borrows_a_class_that_can_be_learnt():
    counts = np.array([[0, 0, 0, 50, 50], [0, 90, 0, 0, 0], [40, 0, 1, 50, 0]])
    classes = _tied(counts, UNITS, 100)
    assert np.bincount(classes.ravel(), counts.ravel()).min() >= LEAST_COUNT
    assert classes[2, 2] == classes[2, 0] and classes[0, 2] == classes[1, 1] != classes[2, 2]

from itertools import product

import numpy as np
import pytest

from senone.recognizer.acoustic.gaussians import Statistics
from senone.recognizer.acoustic.tree import LEAST_FRAMES, grow_tree

PHONES = ["SIL", "SPN", "A", "B", "C", "D"]


def frames(seed):
    """A and B sound alike, and so do C and D. Each pair colours its neighbours."""
    random = np.random.default_rng(seed)
    kinds = np.array(list(product(range(2, 6), range(2, 6), range(4), range(2, 6), range(3))))
    contexts = kinds[random.integers(len(kinds), size=4000)]
    means = np.column_stack(
        [4 * (contexts[:, 3] // 2) + contexts[:, 0] // 2 * 2, contexts[:, 2] / 2]
    )
    return contexts, means + random.normal(size=means.shape)


def statistics(contexts, rows):
    return Statistics.of(contexts, np.column_stack([np.ones((len(rows), 2)), rows, rows**2]))


def fit(rows):
    return -0.5 * len(rows) * np.log(rows.var(axis=0)).sum()


@pytest.mark.parametrize("seed", range(2))
def test_each_split_is_the_best_that_any_question_makes_of_any_state(seed):
    contexts, rows = frames(seed)
    summed = statistics(contexts, rows)
    for count in range(19, 36, 4):
        before, after = (grow_tree(PHONES, summed, n) for n in (count, count + 1))
        states, best = before.tie(contexts), 0
        asked = [(about, q) for q in before.questions[:-6] for about in (0, 1)]
        for state, (about, question) in product(
            set(states), asked + [(2, q) for q in before.questions[-6:]]
        ):
            ours = rows[states == state]
            yes = np.isin(contexts[states == state, about], question)
            if min(yes.sum(), (~yes).sum()) >= LEAST_FRAMES:
                best = max(best, fit(ours[yes]) + fit(ours[~yes]) - fit(ours))
        was, now = (sum(fit(rows[s == n]) for n in set(s)) for s in (states, after.tie(contexts)))
        assert len(after.stay) == count + 1 and now - was == pytest.approx(best)


def test_questions_come_from_the_data_and_serve_unseen_contexts():
    hmm = grow_tree(PHONES, statistics(*frames(0)), 30)
    assert [2, 3] in hmm.questions and [4, 5] in hmm.questions and [3, 4] not in hmm.questions
    assert hmm.states(2, (4, 0), 2) == hmm.states(3, (4, 0), 0) != hmm.states(5, (4, 0), 2)


def test_a_tree_stops_where_the_data_does():
    contexts, rows = frames(0)
    hmm = grow_tree(PHONES, statistics(contexts, rows), 10_000)
    assert np.bincount(hmm.tie(contexts))[6:].min() >= LEAST_FRAMES

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import senone
from senone.errors import SenoneError
from senone.models.biphones import Biphones
from senone.shards.reader import Shards, Window
from senone.shards.selection import Selection
from senone.trainer.config import MergeConfig, ObjectiveConfig, OptimizerConfig
from senone.trainer.objectives import phones as estimation
from senone.trainer.objectives.mmi import Mmi
from senone.trainer.objectives.phones import (
    Labelling,
    Sequence,
    estimate,
    labelling_for,
    node_classes,
)
from tests.trainer.spoken import phone_shards
from tests.trainer.threads import coordinator, train

TDNNF = {"_target_": "tdnnf", "layers": 1, "width": 32, "neck": 8, "subsampling": None}
SEQUENCES = {"model": TDNNF, "objective": ObjectiveConfig("mmi"), "chunk": 30}
DOUBLE = torch.empty(0, dtype=torch.float64)


def small_case(seed, tolerance):
    """Two phones and silence, with a few three-phone histories; and two chunks of five rows."""
    random, names = np.random.default_rng(seed), ["SIL", "a", "b"]
    said = random.integers(1, 3, 200).cumsum() % 3
    labels = said.repeat(random.integers(3, 8, len(said))).astype(np.int32)
    window = Window(np.zeros((len(labels), 1)), labels, np.array([0, len(labels)]), range(0))
    biphones = Biphones(names, np.array([[0, 1, 2], [0, 3, 4], [0, 1, 2]]), None)
    labelling = Labelling.of(np.arange(3), names)
    spoken = Sequence.of(window, labelling, names)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimation, "LONG_HISTORIES", 2)
        patch.setattr(estimation, "LONG_COUNT", 1)
        biphones = replace(biphones, phone_model=estimation._phone_model(spoken, biphones))
    objective = Mmi(ObjectiveConfig(tolerance=tolerance), biphones, labelling, 3, DOUBLE)
    places = torch.tensor([[100], [301]]) + 3 * torch.arange(5)
    return objective, spoken, places, objective.targets(objective.supervision(window), places)


def every_path(objective, scores):
    """The denominator, with a term for each sequence of nodes and of entering or staying."""
    graph, classes = objective.biphones.phone_model, node_classes(objective.biphones)
    arcs = torch.zeros(len(classes), len(classes), dtype=torch.float64)
    arcs[graph.sources, graph.targets] = torch.tensor(graph.probabilities).double()
    first = torch.tensor(graph.occupancy).double()
    leak = torch.eye(len(classes)) + objective.config.leak * first
    moves = torch.cat([leak @ arcs, leak], dim=1)  # from a node, to entering each or staying in it
    nodes, states = np.tile(np.arange(len(classes)), 2), np.r_[2 * classes, 2 * classes + 1]
    terms = (first / first.sum() @ moves) * scores[states, 0].exp()
    for row in range(1, scores.shape[1]):  # one more dimension each time, and no sums on the way
        terms = terms[..., None] * moves[nodes] * scores[states, row].exp()
    return terms.sum().log()


def aligned_paths(objective, spoken, places, scores):
    ends, reach = spoken.lengths.cumsum(), objective.config.tolerance
    classes, terms = objective.biphones.classes[spoken.lefts, spoken.units], []

    def near(phone, frame):
        return ends[phone] - spoken.lengths[phone] - reach <= frame < ends[phone] + reach

    for before in (phone for phone in range(len(ends)) if near(phone, places[0] - 3)):
        for entering in itertools.product([0, 1], repeat=len(places)):
            path = before + np.cumsum(entering)
            if all(map(near, path, places)):
                states = 2 * classes[path] + 1 - entering
                terms.append(scores[states, range(len(places))].sum())
    return torch.stack(terms).logsumexp(0)


@pytest.mark.parametrize("seed, tolerance", [(0, 5), (1, 2), (2, 0), (3, 10)])
def test_loss_and_gradient_are_those_of_a_sum_over_all_paths(seed, tolerance):
    objective, spoken, places, targets = small_case(seed, tolerance)
    torch.manual_seed(seed)
    scores = (2 * torch.randn(10, 5, 2, dtype=torch.float64)).requires_grad_()
    loss, _, used = objective.sequence_loss(scores, targets, torch.ones(2))
    expected = targets[2].sum() + sum(
        every_path(objective, scores[..., n])
        - aligned_paths(objective, spoken, places[n].tolist(), scores[..., n])
        for n in range(2)
    )
    assert used.all() and loss.item() == pytest.approx(expected.item(), abs=1e-6)
    ours, theirs = (torch.autograd.grad(total, scores)[0] for total in (loss, expected))
    assert (ours - theirs).abs().max() < 1e-7


@pytest.fixture(scope="module")
def spoken(phones):
    data = Selection.of(Shards(phones))
    biphones, _ = estimate(data, 200, 3)
    objective = Mmi(
        ObjectiveConfig(), biphones, labelling_for(biphones, data.shards), 3, torch.empty(0)
    )
    return objective, objective.supervision(data.read(range(data.frames)))


@given(st.integers(1, 300), st.sampled_from([0, 1, 30, 1e3, 1e30]), st.integers(0, 5000))
def test_any_outputs_give_a_finite_loss_and_a_difference_of_posteriors(spoken, rows, size, start):
    objective, supervision = spoken
    targets = objective.targets(supervision, torch.tensor([[start], [7]]) + 3 * torch.arange(rows))
    torch.manual_seed(start)
    scores = (size * torch.randn(objective.biphones.states, rows, 2)).requires_grad_()
    loss, likeliest, used = objective.sequence_loss(scores, targets, torch.ones(2))
    (gradient,) = torch.autograd.grad(loss, scores)
    assert used.all() and math.isfinite(loss.item())
    assert gradient.abs().max() <= 1 + 1e-5 and gradient.sum(0).abs().max() < 1e-4
    assert (targets[0] == likeliest[:, None]).any(1).all()
    if size <= 30:  # only the differences within a row count
        moved = objective.sequence_loss(scores + 9 * torch.randn(rows, 2), targets, used)[0]
        assert moved.item() == pytest.approx(loss.item(), rel=1e-3, abs=1e-3)


def test_a_chunk_with_no_path_is_skipped_and_counted(tmp_path):
    hurried = phone_shards(tmp_path, 9, shortest=1)  # many phones are shorter than a row
    line = train(hurried, tmp_path / "run", **SEQUENCES, epochs=1, holdout=0.3).progress.metrics[0]
    assert 0 < line["skipped_chunks"] < line["frames"] / 30 and math.isfinite(line["dev_objective"])


@pytest.mark.slow
def test_it_learns_and_workers_do_not_matter(phones, tmp_path):
    keys = SEQUENCES | {"replicas": 2, "merge": MergeConfig(steps=4), "epochs": 5}
    keys["optimizer"] = OptimizerConfig(rate=0.006)  # for so few steps
    runs = [train(phones, tmp_path / str(n), n, **keys) for n in (1, 2)]
    assert runs[0].folder.model.read_bytes() == runs[1].folder.model.read_bytes()
    first, *_, last = runs[0].progress.metrics
    assert last["train_objective"] < first["train_objective"] / 2 and not last["skipped_chunks"]
    scorer, window = senone.load(tmp_path / "1"), Shards(phones).utterance(0)
    states, names = (
        scorer.score(window.features).argmax(1),
        Shards(phones).manifest.symbols,
    )
    heard = np.array(scorer.model.biphones.state_units())[states]
    near = sliding_window_view(np.pad(window.labels, 5, "edge"), 11)[::3]  # within the tolerance
    assert (heard[:, None] == np.array(names)[near]).any(1).mean() > 0.7


@pytest.mark.slow
def test_two_hundred_phones_work(tmp_path):
    shards = phone_shards(tmp_path, 200, utterances=150)
    keys = SEQUENCES | {"optimizer": OptimizerConfig(minibatch=960), "epochs": 2}
    first, last = train(shards, tmp_path / "run", **keys).progress.metrics
    assert len(senone.load(tmp_path / "run").model.biphones.phones) == 201
    assert last["train_objective"] < 0.8 * first["train_objective"]


def test_common_contexts_get_states_of_their_own_within_the_limit(an4_phones):
    data = Selection.of(Shards(an4_phones))
    for most in (100, 400):
        biphones, counts = estimate(data, most, 3)
        assert 0.9 * most <= biphones.states <= most and counts.min() > 0
        assert len(set(biphones.classes[:, biphones.unit("SIL")])) == 1
    left, unit = biphones.phones.index, biphones.unit("IY_E")
    assert biphones.classes[left("T"), unit] != biphones.classes[left("R"), unit]


@pytest.fixture(scope="module")
def an4_phones(data, tmp_path_factory):
    from tests.shards.corpora import shard

    source, out = data / "an4/kaldi/train", tmp_path_factory.mktemp("an4") / "shards"
    shard(out, data=source, labels=source / "phones.ctm")
    return out


def test_shards_without_phones_get_the_cure(tiny, tmp_path):
    with pytest.raises(SenoneError, match=r"needs phones.*Kaldi alignment directory.*CTM"):
        coordinator(tiny, tmp_path, **SEQUENCES)

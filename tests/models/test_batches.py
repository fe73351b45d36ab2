from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from senone.models.inference import BATCH_ROWS, Scorer
from senone.models.model import Model
from senone.shards.reader import Window
from senone.trainer.config import ObjectiveConfig
from tests.trainer.threads import coordinator

TDNNF = {"_target_": "tdnnf", "layers": 2, "lower": 1, "width": 16, "neck": 4}


@pytest.fixture(scope="module", params=[("ce", 1), ("ce", 3), ("mmi", 1), ("mmi", 3)])
def scorers(request, phones, tmp_path_factory):
    """One random network twice: as a local one, and cut into chunks like any other."""
    objective, subsampling = request.param
    keys = {"model": TDNNF | {"subsampling": subsampling}, "objective": ObjectiveConfig(objective)}
    run = coordinator(phones, tmp_path_factory.mktemp("run"), chunk=12, **keys)
    model, random = Model.load(run.checkpoint), np.random.default_rng(0)
    weights = {k: random.normal(0, 0.3, v.shape).astype("f4") for k, v in model.weights.items()}
    local, chunked = (Scorer.of(replace(model, weights=weights), False) for _ in range(2))
    chunked.module.network.local = False
    return local, chunked


@given(st.lists(st.integers(1, 90), min_size=1, max_size=5), st.floats(0, 0.9), st.floats(0, 0.9))
def test_a_local_network_scores_as_it_does_in_chunks(scorers, lengths, before, after):
    edges = np.cumsum([0, *lengths])
    wanted = range(int(before * lengths[0]), edges[-1] - int(after * (lengths[-1] - 1)))
    features = np.random.default_rng(0).normal(size=(edges[-1], 6)).astype("f4")

    def scores(scorer):
        window = replace(Window.of(features.copy(), edges), wanted=wanted)
        return torch.cat([*scorer.log_posteriors(window), torch.empty(0)]).ravel()

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BATCH_ROWS, "cpu", 24)
        torch.testing.assert_close(*map(scores, scorers), atol=1e-4, rtol=1e-4)

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from senone.trainer.config import MergeConfig, ScheduleConfig, TrainingConfig
from senone.trainer.run.plan import Plan
from senone.trainer.run.progress import Progress
from senone.trainer.run.recipe import derive_recipe
from senone.trainer.worker.merge import OuterOptimizer


def recipe(replicas, frames, gpu=True, merge="auto"):
    config = TrainingConfig("data", "run", merge=MergeConfig(merge))
    return derive_recipe(config, replicas, frames, 42_700_000, gpu, spectra=True)


@given(
    st.integers(1, 64), st.integers(64, 10**8), st.booleans(), st.sampled_from(["auto", "epoch"])
)
def test_rounds_and_windows_each_cover_every_frame_once(replicas, frames, gpu, merge):
    plan = Plan(recipe(replicas, frames, gpu, merge), epochs=2)
    rounds = [steps for stretch in plan.stretches() for steps in stretch]
    assert merge == "auto" or replicas == 1 or len(rounds) == 1
    for cuts in (rounds, plan.windows()):
        parts = [part for r in range(replicas) for steps in cuts if (part := plan.frames(r, steps))]
        assert [0, *(part.stop for part in parts)] == [*(part.start for part in parts), frames]


def test_commits_are_minutes_apart_at_the_nominal_speed():
    plan = Plan(recipe(8, 3000 * 360_000 * 10), epochs=1)
    steps = max(stretch[-1].stop - stretch[0].start for stretch in plan.stretches())
    assert 200 < steps * plan.recipe.minibatch * 6 * 42.7e6 / 400e12 <= 301


def test_the_rate_falls_linearly_to_zero():
    plan = Plan(recipe(1, 512_000), epochs=4)
    assert [plan.pace(epoch, 0) for epoch in range(5)] == [1, 0.75, 0.5, 0.25, 0]


def test_weight_decay_adds_up_to_its_setting_over_an_epoch():
    plan = Plan(recipe(1, 1024 * 1003), epochs=10**6)
    total = np.log([plan.shrink(0, step) for step in range(plan.steps)]).sum()
    assert total == pytest.approx(-plan.recipe.optimizer.weight_decay, rel=0.01)


def test_newbob_holds_then_halves_then_stops():
    progress, factors = Progress(20, ""), []
    for loss in [3.0, 2.5, 2.49, 2.3, 2.2, 2.1999]:
        assert not progress.finished
        progress.metrics.append({"dev_cross_entropy": loss})
        progress.steer(ScheduleConfig("newbob"))
        factors.append(progress.rate_factor)
    assert factors == [1, 1, 0.5, 0.25, 0.125, 0.125] and progress.finished


def test_the_outer_optimiser_is_nesterovs():
    outer = OuterOptimizer(torch.tensor([10.0]), rate=0.5, momentum=0.5)
    outer.apply(torch.tensor([4.0]))  # velocity 4; 10 + 0.5 * (4 + 2)
    assert outer.model.item() == 13
    outer.apply(torch.tensor([2.0]))  # velocity 4; 13 + 0.5 * (2 + 2)
    assert outer.model.item() == 15

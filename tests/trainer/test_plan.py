from itertools import product

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from senone.jobs.composing import CONFIGS
from senone.models.architecture import Architecture
from senone.trainer.config import MergeConfig, ScheduleConfig, TrainingConfig
from senone.trainer.planning.advice import describe_merges, merges_an_epoch
from senone.trainer.planning.plan import WINDOW_FRAMES, Plan
from senone.trainer.planning.settings import Workload, derive_settings, planned_epochs
from senone.trainer.run.progress import Progress
from senone.trainer.worker.merge import OuterOptimizer


def large(gpu=True, filterbanks=True):
    return Workload(
        Architecture("mlp", {}, [7, 7], 1, 2048, "ce", 1, 1), 42_700_000, gpu, filterbanks
    )


def settings(replicas, frames, gpu=True, merge="auto"):
    config = TrainingConfig("data", "run", merge=MergeConfig(merge))
    return derive_settings(config, replicas, frames, large(gpu))


@given(
    st.integers(1, 64), st.integers(64, 10**8), st.booleans(), st.sampled_from(["auto", "epoch"])
)
def test_rounds_and_windows_each_cover_every_frame_once(replicas, frames, gpu, merge):
    for epoch in map(Plan(settings(replicas, frames, gpu, merge), epochs=2).epoch, (0, 1)):
        rounds = [steps for stretch in epoch.stretches() for steps in stretch]
        assert merge == "auto" or replicas == 1 or len(rounds) == 1 or epoch.warm
        for cuts in (rounds, epoch.windows()):
            parts = [p for r in range(replicas) for steps in cuts if (p := epoch.frames(r, steps))]
            assert [0, *(part.stop for part in parts)] == [*(part.start for part in parts), frames]


@given(st.integers(1, 64), st.integers(64, 10**7), st.sampled_from(["auto", "epoch"]))
def test_dealing_gives_each_frame_to_one_replica(replicas, frames, merge):
    epoch = Plan(settings(replicas, frames, False, merge), epochs=1).epoch(0)
    times = np.zeros(frames, np.int8)
    for replica, steps in product(range(replicas), epoch.windows()):
        if count := len(epoch.frames(replica, steps)):
            read, ours = epoch.hand(replica, steps)
            assert len(read[ours]) == count and len(read) <= WINDOW_FRAMES[1]
            times[read.start : read.stop][ours] += 1
    assert (times == 1).all()


def test_only_small_shares_are_dealt():
    dealt = [settings(8, hours * 360_000, merge="epoch").dealt for hours in (5, 40, 320)]
    assert dealt == [8, 4, 1]


@pytest.mark.parametrize("hours", [2 / 3, 5, 320, 3000])
@pytest.mark.parametrize("replicas", [2, 8, 64])
def test_merges_are_cheap_or_the_run_says_what_is_worth_having(hours, replicas):
    made = settings(replicas, frames := int(hours * 360_000))
    merges, share = merges_an_epoch(made)
    advice = describe_merges(TrainingConfig("data", "run"), made, large())
    assert merges >= min(2 * replicas**0.5, frames / replicas / made.minibatch / 2)
    assert (share > 0.12) == ("worth having" in advice)
    cheap = {2: 5, 8: 320, 64: 3000}[replicas]  # hours from which the link affords the merges
    assert (share <= 0.12) == (hours >= cheap), share
    assert 0 < made.warm_steps * made.minibatch <= frames / 4


def test_many_replicas_on_little_speech_get_smaller_minibatches():
    assert [settings(n, 228_000).minibatch for n in (1, 4, 8, 32, 64)] == [1024, 1024, 512, 128, 64]


def test_the_warm_start_is_one_replicas_training():
    alone, shared = (Plan(settings(n, 5_000_000, gpu=False), 4).epoch(0) for n in (1, 8))
    assert not alone.warm and shared.replicas(0) == 1 and not shared.frames(1, shared.warm)
    assert shared.rate_scale(0) == 1 and shared.rate_scale(shared.shared.start) > 3
    assert shared.max_change(0) == pytest.approx(0.75 * (shared.settings.minibatch / 512) ** 0.5)


def test_commits_are_minutes_apart_at_the_nominal_speed():
    plan = Plan(settings(8, 3000 * 360_000 * 10), epochs=1).epoch(0)
    steps = max(stretch[-1].stop - stretch[0].start for stretch in plan.stretches())
    assert 200 < steps * plan.settings.minibatch * 6 * 42.7e6 / 400e12 <= 301


def test_the_rate_falls_linearly_to_zero():
    plan = Plan(settings(1, 512_000), epochs=4)
    assert [plan.epoch(epoch).rate_scale(0) for epoch in range(5)] == [1, 0.75, 0.5, 0.25, 0]


def test_weight_decay_adds_up_to_its_setting_over_an_epoch():
    plan = Plan(settings(1, 1024 * 1003), epochs=10**6).epoch(0)
    total = np.log([plan.decay(step) for step in plan.shared]).sum()
    assert total == pytest.approx(-plan.settings.optimizer.weight_decay, rel=0.01)


def test_newbob_holds_then_halves_then_stops():
    progress, factors = Progress(20, ""), []
    for loss in [3.0, 2.5, 2.49, 2.3, 2.2, 2.1999]:
        assert not progress.finished
        progress.metrics.append({"dev_cross_entropy": loss})
        progress.steer(ScheduleConfig("newbob"))
        factors.append(progress.rate_factor)
    assert factors == [1, 1, 0.5, 0.25, 0.125, 0.125] and progress.finished


def test_the_outer_optimiser_is_nesterovs():
    outer = OuterOptimizer(torch.tensor([10.0]), 1, rate=0.5, momentum=0.5)
    outer.apply(torch.tensor([4.0]))  # velocity 4; 10 + 0.5 * (4 + 2)
    assert outer.model.item() == 13
    outer.apply(torch.tensor([2.0]))  # velocity 4; 13 + 0.5 * (2 + 2)
    assert outer.model.item() == 15


def test_buffers_are_averaged_whatever_the_outer_optimiser():
    outer = OuterOptimizer(torch.tensor([10.0, 1.0]), 1, rate=2.0, momentum=0.9)
    outer.apply(torch.tensor([-0.9, -0.9]))  # with momentum, this variance would be negative
    assert outer.model.tolist() == pytest.approx([6.58, 0.1])


@pytest.mark.parametrize(
    "name, expected",
    [
        # Chen and Huo, at momentum 3/4: D = 4, W = 14, and the next start is W + 3/4 D = 17;
        # then D = 3 + 2, W = 19, and the start is 22.75.
        ("bmuf", [17, 22.75]),
        # Nesterov at rate 0.7: 10 + 0.7 * (4 + 0.9 * 4), and then + 0.7 * (2 + 0.9 * 5.6).
        ("diloco", [15.32, 20.248]),
    ],
)
def test_a_preset_is_its_papers_rule(name, expected):
    merge = MergeConfig(**yaml.safe_load((CONFIGS / "merge" / f"{name}.yaml").read_text()))
    made = derive_settings(TrainingConfig("data", "run", merge=merge), 4, 10**8, large())
    outer = OuterOptimizer(torch.tensor([10.0]), 1, made.merge.rate, made.momentum)
    for change, after in zip([4.0, 2.0], expected, strict=True):
        outer.apply(torch.tensor([change]))
        assert outer.model.item() == pytest.approx(after)
    assert made.rate_gain == 1 if name == "bmuf" else made.merge_steps == 500


@pytest.mark.parametrize(
    "hours, keys, spectra, expected",
    [
        (5, {}, True, (8, True)),
        (320, {}, True, (4, False)),
        (320, {"epochs": 10}, True, (10, True)),
        (5, {"epochs": 3}, True, (3, False)),
        (5, {"init": "trained"}, True, (4, False)),
        (5, {}, False, (8, False)),
        (5, {"warp": 0.0}, True, (8, False)),
        (5, {"masking": False}, True, (8, False)),
    ],
)
def test_a_small_corpus_gets_more_epochs_and_a_long_run_masking(hours, keys, spectra, expected):
    config, frames = TrainingConfig("data", "run", **keys), hours * 360_000
    derived = derive_settings(config, 8, frames, large(False, spectra))
    assert (planned_epochs(config, frames, large()), derived.masking) == expected


@pytest.mark.parametrize(
    "replicas, hours, given, compiled",
    [(1, 5, None, False), (1, 320, None, True), (64, 320, None, False), (1, 5, True, True)],
)
def test_a_step_is_compiled_where_a_replica_trains_for_long(replicas, hours, given, compiled):
    config = TrainingConfig("data", "run", compile=given)
    assert derive_settings(config, replicas, hours * 360_000, large()).compile == compiled

"""The Triton kernels. Without a GPU, Triton's interpreter runs them."""

import pytest
import torch

from senone.trainer.objectives import cross_entropy
from senone.trainer.step import Covariances
from tests.trainer.steps import make_step
from tests.trainer.test_step import TDNNF, assert_quantiles, distance

gpu_sums = pytest.importorskip("senone.trainer.objectives.gpu_sums")
GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
pytestmark = [pytest.mark.gpu] * GPU


def scores(states, dtype=torch.float32):
    torch.manual_seed(0)
    return (torch.randn(12, states) * torch.logspace(-2, 2.5, 12)[:, None]).to(DEVICE, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("states, samples", [(1, 1), (64, 5), (4999, 32)])
def test_draws_are_the_softmaxs_quantiles(dtype, states, samples):
    logits, offsets = scores(states, dtype), torch.rand(12, device=DEVICE)
    offsets[:2] = torch.tensor([0, 1 - 2**-24])
    assert_quantiles(gpu_sums.draw, logits, offsets, samples)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("states", [1, 300])
def test_a_row_is_judged_by_its_first_peak_and_a_nan_shows(states):
    logits = scores(states).round()
    logits[0] = torch.nan
    likeliest, logs = gpu_sums.judge(logits)
    assert torch.equal(likeliest[1:], logits[1:].argmax(1)) and 0 <= likeliest[0] < states
    assert torch.allclose(logs, logits.logsumexp(1), atol=2e-5, equal_nan=True)
    drawn, logs = gpu_sums.draw(logits, torch.rand(12, device=DEVICE), 4)
    assert logs[0].isnan() and 0 <= drawn.min() <= drawn.max() < states


@pytest.mark.parametrize("width, dtype", [(3, torch.float32), (300, torch.bfloat16)])
def test_gradients_are_those_of_the_dense_errors(width, dtype):
    torch.manual_seed(0)
    rows, weight = (torch.randn(count, width).to(DEVICE, dtype) for count in (20, 12))
    states = torch.randint(1, 10, (20, 9), device=DEVICE)  # some occur twice, and some never
    errors = torch.randint(-2, 3, (20, 9), device=DEVICE).float()
    dense = 0.5 * errors.new_zeros(20, 12).scatter_add(1, states, errors)
    found = gpu_sums.gradients(rows, weight, states, errors, errors.new_tensor(0.5))
    wanted = dense @ weight.float(), dense.T @ rows.float(), dense.sum(0)
    for ours, exact in zip(found, wanted, strict=True):
        assert distance(ours, exact) < 2 * torch.finfo(dtype).eps


@pytest.mark.gpu
@pytest.mark.parametrize("model, objective", [({}, "ce"), (TDNNF | {"dropout": 0}, "mmi")])
def test_a_gpus_sampled_step_is_on_average_a_cpus_exact_one(phones, monkeypatch, model, objective):
    monkeypatch.setitem(cross_entropy.STATES_PER_SAMPLE, "cuda", 1)
    changes = []
    for device, samples, repeats in (("cpu", 0, 1), ("cuda", 16, 50)):
        keys = {"name": "sgd", "max_change": 1e6, "output_samples": samples}
        step, minibatch, _ = make_step(phones, device, torch.float32, model, objective, **keys)
        start, total = step.weights.flat.clone(), 0
        for seed in range(repeats):
            step.weights.load(start)
            step(minibatch, 0.01, seed, Covariances.KEEP)
            total += (step.weights.flat - start).cpu() / repeats
        changes.append(total)
    assert distance(*changes) < 0.03

import re
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from senone.models.device import product_dtype
from senone.models.heads import OutputLayer
from senone.trainer.examples.augmentation import Augmentation
from senone.trainer.objectives.cross_entropy import classify
from senone.trainer.objectives.draws import draw
from senone.trainer.optimizers.preconditioner import Preconditioner, together
from senone.trainer.optimizers.sgd import Sgd
from senone.trainer.step import Covariances
from senone.trainer.streams import Streams
from tests.trainer import oracle
from tests.trainer.steps import FRAMES, REAL, make_step

CPU = torch.device("cpu")
GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def tracked(side):
    basis, core = side.basis.cpu().double(), side.core.cpu().double()
    rest = (side.total.cpu() - core.trace()) / (len(basis) - len(core))
    return basis @ core @ basis.T + rest * (torch.eye(len(basis)) - basis @ basis.T)


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("name", ["sgd", "natural"])
@pytest.mark.parametrize(
    "model, cap, dtype, tolerance",
    [
        ({}, 100, torch.float32, 1e-4),
        ({}, 0.05, torch.float32, 1e-4),
        ({"activation": "sigmoid", "layer_norm": False}, 100, torch.float32, 1e-3),
        ({"activation": "tanh", "bottleneck": 10}, 100, torch.float32, 1e-4),
        ({"dropout": 0.3}, 100, torch.float32, 1e-4),
        ({"width": 600, "layers": 1}, 100, torch.float32, 1e-4),
        ({"activation": "tanh"}, 100, torch.bfloat16, 0.03),
    ],
)
def test_the_step_agrees_with_the_oracle(phones, device, name, model, cap, dtype, tolerance):
    step, minibatch, start = make_step(phones, device, dtype, model, name=name, max_change=cap)
    step(minibatch, 0.001, 1, Covariances.START)
    before = step.weights.flat.cpu().clone()
    layers = oracle.layers(replace(start, weights=step.weights.arrays(before)[0]))
    step.seed(2)
    ones, keys = torch.ones(FRAMES, 1, 24, device=device), start.architecture.keys
    kept = [torch.dropout(ones, keys["dropout"], True)[:REAL, 0].cpu() for _ in range(2)]
    covariances = None
    if name == "natural":
        layers_sides = (layer["sides"] for layer in step.optimizer.layers)
        covariances = [[tracked(side) for side in sides] for sides in layers_sides]
        covariances[-1].append(torch.tensor(start.priors).double().diag())
    step.sums.zero_()
    step(minibatch, 0.01, 2, Covariances.KEEP)
    rows, labels = minibatch.frames[:REAL].flatten(1).cpu(), minibatch.targets[0][:REAL, 0].cpu()
    kept = kept if keys["dropout"] else None
    loss, change = oracle.sgd_change(keys, *layers, rows, labels, 0.01, cap, kept, covariances)
    assert float(step.sums[0]) == pytest.approx(loss, rel=tolerance)
    assert distance(step.weights.flat.cpu() - before, change) < tolerance


def test_adamw_agrees_with_torchs(phones):
    step, minibatch, model = make_step(phones, name="adamw", model={"context": 0})
    start = step.weights.flat.double()
    flat = start.clone().requires_grad_()
    theirs = torch.optim.AdamW([flat], 0.01, (0.9, 0.99), 1e-6, weight_decay=0)
    rows, labels = minibatch.frames[:REAL].flatten(1).double(), minibatch.targets[0][:REAL, 0]
    for number in range(5):
        step(minibatch, 0.01, number, Covariances.KEEP)
        theirs.zero_grad()
        parts = list(step.weights.split(flat, step.weights.views).values())
        scores = oracle.logits(model.architecture.keys, parts[:3], parts[3:], rows)[0]
        torch.nn.functional.cross_entropy(scores, labels, reduction="sum").backward()
        theirs.step()
    assert distance(step.weights.flat - start, flat.detach() - start) < 1e-3


def test_a_factor_becomes_semi_orthogonal_and_keeps_its_size():
    torch.manual_seed(0)
    matrix = torch.randn(8, 40) * torch.linspace(1, 3, 8)[:, None]
    size, optimizer = matrix.norm(), Sgd([{"params": [matrix], "semi_orthogonal": True}])
    for _ in range(30):
        optimizer.constrain()
    products = matrix @ matrix.T
    assert distance(products, products[0, 0] * torch.eye(8)) < 1e-4
    assert 0.9 < matrix.norm() / size < 1.2


def alone(work):
    together([work], Streams(CPU))


def seen(rows):
    return rows, rows.square().sum()


def test_the_preconditioner_finds_the_covariance():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(50, 50)).Q * torch.tensor([30, 20, 9, 5] + [1.0] * 46)
    side = Preconditioner(50, 6, CPU, torch.float32)
    alone(side.start(*seen(torch.zeros(2000, 50))))  # as under an output layer that starts at zero
    for _ in range(10):
        alone(side.observe(*seen(torch.randn(2000, 50) @ mixing.T)))
    exact = oracle.preconditioner((mixing @ mixing.T).double())
    assert distance(side.gain * side.apply(torch.eye(50)), exact) < 0.02


@pytest.mark.parametrize("rows", [torch.zeros(8, 20), torch.ones(8, 20), 1e6 * torch.eye(20)[:1]])
def test_the_preconditioner_survives_rows_that_span_little(rows):
    side = Preconditioner(20, 10, CPU, torch.float32)
    alone(side.start(*seen(rows)))
    alone(side.observe(*seen(rows)))
    assert (side.gain * side.apply(rows)).norm().item() == pytest.approx(
        rows.norm().item(), rel=0.01
    )


def test_the_sampled_gradient_is_unbiased_and_adds_little_noise():
    torch.manual_seed(0)
    layer, rows = OutputLayer(8, 1024), torch.randn(32, 8, requires_grad=True)
    layer.weight.data.normal_()
    labels, mask = layer(rows).softmax(1).multinomial(1)[:, 0], (torch.arange(32) < 30).float()

    def gradients(samples):
        loss = 0.3 * classify(layer, rows, labels, mask, samples)[0]
        parts = torch.autograd.grad(loss, [rows, *layer.parameters()])
        return torch.cat([part.flatten() for part in parts])

    exact, draws = gradients(0), torch.stack([gradients(32) for _ in range(400)])
    assert distance(draws[0], exact) ** 2 < 1 / 32
    assert distance(draws.mean(0), exact) < 0.015


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("states", [1, 64, 1000])
def test_draws_are_the_softmaxs_quantiles(dtype, states):
    torch.manual_seed(0)
    logits = (torch.randn(50, states) * torch.logspace(-2, 2.5, 50)[:, None]).to(dtype)
    assert_quantiles(draw, logits, torch.rand(50), 8)


def assert_quantiles(draw, logits, offsets, samples):
    drawn, logs = draw(logits, offsets, samples)
    points = (offsets[:, None] + torch.arange(samples, device=offsets.device)) / samples
    posteriors = logits.double().softmax(1)
    upper = posteriors.cumsum(1).gather(1, drawn)
    assert (points < upper + 1e-5).all()
    assert (points > upper - posteriors.gather(1, drawn) - 1e-5).all()
    assert torch.allclose(logs.double(), logits.double().logsumexp(1), atol=2e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sampled_step_is_on_average_the_exact_one(phones, dtype):
    step, minibatch, _ = make_step(phones, dtype=dtype, name="sgd", max_change=99, output_samples=1)
    exact, precise, _ = make_step(phones, name="sgd", max_change=99)
    start, changes = step.weights.flat.clone(), []
    exact(precise, 0.01, 0, Covariances.KEEP)
    for seed in range(200):
        step.weights.load(start)
        step(minibatch, 0.01, seed, Covariances.KEEP)
        changes.append(step.weights.flat - start)
    wanted = exact.weights.flat - start
    assert distance(sum(changes) / 200, wanted) < 0.15 < distance(changes[0], wanted)


def test_a_warp_moves_a_whole_context_alike_and_is_centred():
    torch.manual_seed(0)
    ramp = torch.arange(41.0).repeat(64000, 3, 1)
    moved = Augmentation(0.7, 0, 1, torch.arange(40), 41)(ramp) - ramp
    assert torch.equal(moved[:, 0], moved[:, 2]) and not moved[..., 40].any()
    assert abs(moved[:, 0, 30].mean()) < 0.04 and 0.68 < moved[:, 0, 30].std() < 0.76


@pytest.mark.parametrize("chunk, masks", [(1, 1), (50, 1), (50, 2)])
def test_each_mask_hides_a_band_and_in_a_chunk_a_run_of_frames(chunk, masks):
    torch.manual_seed(0)
    masked = Augmentation(0, masks, chunk, torch.arange(40), 40)(torch.ones(8000, 60, 40))
    bins, frames = (masked == 0).all(1), (masked == 0).all(2)
    assert torch.equal(masked == 0, bins[:, None] | frames[..., None])
    assert bins.sum(1).max() == 8 * masks and bins.diff().sum(1).max() == 2 * masks
    assert frames.sum(1).max() == (10 * masks if chunk > 1 else 0)
    assert [*masked.amax((1, 2)).aminmax()] == pytest.approx([0.85, 1.15], abs=0.005)


class NoHostSync(TorchDispatchMode):
    """Refuses each operation that on a GPU would wait for a value or a size, or upload one."""

    WAITING = re.compile(r"_local_scalar|nonzero|_linalg_(check|eig|svd)|masked_sel|bincount|lift_")
    seen = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert not self.WAITING.match(func.__name__)
        self.seen += 1
        return func(*args, **(kwargs or {}))


TDNNF = {"_target_": "tdnnf", "neck": 4, "subsampling": None}
KINDS = [(name, {"dropout": 0.1}, "ce") for name in ("natural", "sgd", "adamw")]
KINDS += [("natural", TDNNF, "mmi"), ("natural", {"_target_": "conformer", "layers": 1}, "ce")]


@pytest.mark.parametrize("name, model, objective", KINDS)
def test_a_step_never_waits_for_the_device(phones, name, model, objective):
    step, minibatch, _ = make_step(phones, "cpu", torch.bfloat16, model, objective, 0.7, name=name)
    with NoHostSync() as mode:
        for covariances in Covariances:
            step.decay(0.99)
            step(minibatch, 0.001, 0, covariances)
        with pytest.raises(AssertionError):
            float(step.sums[0])
    assert mode.seen > 100


@pytest.mark.gpu
@pytest.mark.parametrize("name, model, objective", KINDS)
def test_a_gpu_keeps_its_graph_and_never_syncs(phones, name, model, objective):
    step, minibatch, _ = make_step(phones, "cuda", torch.bfloat16, model, objective, 0.7, name=name)
    assert step.graphs.keys() == {Covariances.OBSERVE, Covariances.KEEP}
    torch.cuda.set_sync_debug_mode("error")
    try:
        for covariances in Covariances:
            step(minibatch, 0.001, 0, covariances)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.weights.flat.isfinite().all()


@pytest.mark.parametrize(
    "features, dtype", [({"avx2": True}, "float32"), ({"amx_bf16": True}, "bfloat16")]
)
def test_precision_follows_the_hardware(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert product_dtype("auto", CPU) == getattr(torch, dtype)

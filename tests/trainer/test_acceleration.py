"""What a CPU can show of the GPU's step: that it traces, that compiling keeps its numbers."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from senone.trainer import acceleration, float8
from senone.trainer.acceleration import INDUCTOR, Trial, compile_step, record_step
from senone.trainer.objectives import cross_entropy
from senone.trainer.objectives.mmi import subtract_in_any_order
from senone.trainer.step import Covariances
from tests.outside import need_programs
from tests.trainer.steps import make_step
from tests.trainer.test_step import TDNNF, distance

pytestmark = pytest.mark.xdist_group("compiler")


def compiled(step, minibatch, **how):
    """Which of its parts are, having checked that it trains as before and was left untouched."""
    before, eager = step.weights.collect().clone(), step.parts | step.objective.parts
    with Trial(step, minibatch) as trial:
        change = trial.change(Covariances.OBSERVE)
        compile_step(trial, **how)
        error = distance(trial.change(Covariances.OBSERVE), change)
    assert torch.equal(step.weights.collect(), before) and not step.sums.any()
    parts = step.parts | step.objective.parts
    return [name for name in eager if parts[name] is not eager[name]], error


def counting(graphs):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    return backend


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, model, objective, count",
    [
        ("adamw", {"_target_": "conformer", "layers": 2}, "ce", 9),
        ("natural", TDNNF | {"layers": 3}, "mmi", 19),  # the loss breaks around the passes
    ],
)
def test_each_part_traces_as_one_graph_which_alike_layers_share(
    phones, name, model, objective, count
):
    step, minibatch, _ = make_step(phones, "cpu", torch.float32, model, objective, 0.7, name=name)
    parts, error = compiled(step, minibatch, backend=counting(graphs := []))
    assert parts == ["loss", "update", *step.objective.parts]
    assert error < 0.01 and len(graphs) <= count


@pytest.mark.slow
def test_a_whole_step_is_one_graph_that_reads_nothing_on_the_host(phones):
    step, minibatch, _ = make_step(phones, "cpu", torch.bfloat16, {"layers": 1}, warp=0.7)
    with Trial(step, minibatch) as trial:
        eager = trial.change(Covariances.OBSERVE)
        # Tracing fails where a tensor's value is asked for.
        graph = make_fx(lambda: step.run(minibatch, Covariances.OBSERVE))()
        step.run = lambda *_: torch.no_grad()(graph)()
        assert torch.equal(trial.change(Covariances.OBSERVE), eager)


@pytest.mark.slow
def test_inductor_gives_the_eager_steps_numbers(phones):
    need_programs("g++")
    step, minibatch, _ = make_step(phones, model={"layers": 1, "dropout": 0.1}, warp=0.7)
    parts, error = compiled(step, minibatch, options=INDUCTOR, fullgraph=True)
    assert parts == ["loss", "update"] and error < 1e-4


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")
def test_a_gpus_sampled_loss_traces_as_one_graph(phones, monkeypatch):
    kernels = pytest.importorskip("senone.trainer.objectives.gpu_sums")
    monkeypatch.setattr(cross_entropy, "_kernels", lambda rows: kernels)
    step, minibatch, _ = make_step(phones, model={"layers": 1}, name="sgd", output_samples=1)
    parts, error = compiled(step, minibatch, backend=counting(graphs := []), fullgraph=True)
    assert parts == ["loss", "update"] and error < 1e-4
    assert "senone.bag_sums" in graphs[0].print_readable(print_output=False)


def broken(graph, inputs):
    raise ImportError("No module named 'triton'")


def wrong(graph, inputs):
    return lambda *arguments: [1.1 * output for output in graph(*arguments)]


@pytest.mark.slow
@pytest.mark.parametrize("backend, said", [(broken, "triton"), (wrong, "differs from the eager")])
def test_a_compiler_that_fails_or_errs_is_done_without(phones, caplog, backend, said):
    step, minibatch, _ = make_step(phones, model={"layers": 1}, name="sgd", max_change=100)
    parts, error = compiled(step, minibatch, backend=backend)
    assert "loss" not in parts and error == 0 and said in caplog.text


@pytest.mark.parametrize("fault", [None, "capture", "stale"])
def test_a_graph_is_kept_only_if_it_replays_the_eager_step(phones, monkeypatch, caplog, fault):
    class Graph:
        """Stands in for CUDA's. A stale one took the frames for constants."""

        def __init__(self, step, recorded, covariances):
            if fault == "capture" and covariances is Covariances.OBSERVE:
                raise RuntimeError("operation not permitted when stream is capturing")
            self.replay = lambda: step.run(minibatch if fault == "stale" else recorded, covariances)

    monkeypatch.setattr(acceleration, "_captured", Graph)
    monkeypatch.setattr(acceleration, "_renew_generator", lambda device: None)
    step, minibatch, _ = make_step(phones)
    with Trial(step, minibatch) as trial:
        record_step(trial)
    kept = {None: {"OBSERVE", "KEEP"}, "capture": {"KEEP"}, "stale": set()}[fault]
    assert {covariances.name for covariances in step.graphs} == kept
    assert ("without a CUDA graph" in caplog.text) == bool(fault)


def test_a_network_that_replaces_a_buffer_is_not_recorded(phones, caplog):
    step, minibatch, _ = make_step(phones, model=TDNNF)
    norm = step.weights.module.network.layers[0].norm
    norm.register_forward_pre_hook(lambda *_: setattr(norm, "mean", norm.mean * 1))
    with Trial(step, minibatch) as trial:
        record_step(trial)
    assert not step.graphs and "replaces a buffer" in caplog.text


def test_posteriors_are_subtracted_alike_in_any_order():
    torch.manual_seed(0)
    posteriors, aligned = torch.randn(5, 6, 7).softmax(1), torch.randn(5, 40, 7).softmax(1)
    states, results = torch.randint(6, aligned.shape), [posteriors.clone() for _ in range(2)]
    subtract_in_any_order(results[0], states, aligned)
    subtract_in_any_order(results[1], states.flip(1), aligned.flip(1))
    assert torch.equal(*results)
    assert torch.allclose(results[0], posteriors.scatter_add(1, states, -aligned), atol=2e-6)


@pytest.fixture
def narrow_layers_too(monkeypatch):
    monkeypatch.setattr(float8, "LEAST_WIDTH", 32)


@pytest.mark.parametrize("product", [float8.by_rounding, float8.on_tensor_cores])
def test_eight_bit_products_are_near_the_exact_ones(monkeypatch, narrow_layers_too, product):
    monkeypatch.setattr(float8, "_product", product)
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in ((2, 24, 32), (64, 32), (64,))]
    errors = 1e-6 * torch.randn(2, 24, 64)

    def results():
        outputs = functional.linear(*inputs)
        return outputs.detach(), *torch.autograd.grad((outputs * errors).sum(), inputs[:2])

    exact = results()
    with float8.Float8():
        for found, expected in zip(results(), exact, strict=True):
            assert 0.02 < distance(found, expected) < 0.08
    assert float8.works_on(torch.device("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("product", [float8.by_rounding, float8.on_tensor_cores])
def test_an_eight_bit_step_traces_too(phones, monkeypatch, narrow_layers_too, product):
    monkeypatch.setattr(float8, "_product", product)
    step, minibatch, _ = make_step(phones, dtype=torch.bfloat16, model={"width": 32}, name="sgd")
    step.float8 = True
    parts, error = compiled(step, minibatch, backend=counting(graphs := []), fullgraph=True)
    assert parts == ["loss", "update"] and error < 1e-3
    assert "float8_e5m2" in graphs[0].print_readable(print_output=False)


def test_a_device_without_eight_bits_does_without(monkeypatch, caplog):
    def refuse(left, right):
        raise RuntimeError("only supported on CUDA devices with compute capability >= 8.9")

    monkeypatch.setattr(float8, "_product", refuse)
    assert not float8.works_on(torch.device("cpu")) and "without float8" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize(
    "model, objective, narrow",
    [({"width": 32}, "ce", False), ({"width": 32}, "ce", True), (TDNNF, "mmi", False)],
)
def test_a_gpu_compiles_and_records_its_step(
    phones, narrow_layers_too, caplog, model, objective, narrow
):
    step, minibatch, _ = make_step(phones, "cuda", torch.bfloat16, model, objective, 0.7)
    step.float8, step.graphs = narrow and float8.works_on(step.device), {}
    acceleration.accelerate(step, minibatch)
    assert len(step.graphs) == 2 and "acceleration.py" not in caplog.text

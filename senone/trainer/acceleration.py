"""Compiles a step and records it as CUDA graphs. Each must give the eager step's numbers."""

import logging
from dataclasses import replace
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor

from senone.models.device import has_triton
from senone.trainer.examples.chunks import Minibatch
from senone.trainer.step import Covariances, Step, copy_all

log = logging.getLogger(__name__)
RATE = 1e-3
TOLERANCE = 0.02  # relative, on each tensor's change
ROUNDINGS = 3.0  # more for compiled code: so many times what the frames' last bit changes
# Kernels that were chosen by timing them would make the weights depend on the timing.
INDUCTOR = {"fallback_random": True, "deterministic": True}
MOST_KINDS = 64  # of layers, whose updates are compiled one by one
WHY_CHARACTERS = 400
RECURRING = Covariances.OBSERVE, Covariances.KEEP


class Trial:
    """Takes steps from one state, and at the end puts back the state that it found."""

    def __init__(self, step: Step, minibatch: Minibatch) -> None:
        self.step, self.minibatch = step, minibatch
        self.others = [step.sums, *step.optimizer.private]

    def __enter__(self) -> "Trial":
        self.found = self._saved()
        for covariances in Covariances:  # an output layer that is still zero passes no gradient
            self.step(self.minibatch, RATE, 0, covariances)
        self.start = self._saved()
        return self

    def __exit__(self, *_: object) -> None:
        self._restore(self.found)

    def _saved(self) -> list[Tensor]:
        return [tensor.clone() for tensor in (self.step.weights.collect(), *self.others)]

    def _restore(self, state: list[Tensor]) -> None:
        self.step.weights.load(state[0])
        copy_all(self.others, state[1:])

    def change(self, covariances: Covariances, minibatch: Minibatch | None = None) -> Tensor:
        self._restore(self.start)
        self.step(minibatch or self.minibatch, RATE, 1, covariances)
        return self.step.weights.collect() - self.start[0]

    def _norms(self, flat: Tensor) -> Tensor:
        weights = self.step.weights
        return torch.stack([part.norm() for part in weights.split(flat, weights.views).values()])

    def rounding(self, eager: Tensor) -> Tensor:
        """What it does to each tensor's change when the frames are rounded otherwise."""
        frames = self.minibatch.frames
        frames = frames * (1 + torch.finfo(frames.dtype).eps * torch.randn_like(frames).sign())
        other = self.change(Covariances.KEEP, replace(self.minibatch, frames=frames))
        return self._norms(other - eager)

    def require_like(self, found: Tensor, eager: Tensor, slack: Tensor | float = 0.0) -> None:
        sizes = self._norms(eager)
        if not (
            self._norms(found - eager) <= TOLERANCE * (sizes + sizes.mean() / 10) + slack
        ).all():
            raise RuntimeError("it differs from the eager step")


def accelerate(step: Step, minibatch: Minibatch, compiled: bool = True) -> None:
    """`minibatch` is the step's to keep. Weights and optimiser are left as they were."""
    torch.backends.cudnn.deterministic = True
    with Trial(step, minibatch) as trial:
        if compiled and has_triton(minibatch.frames.device):
            compile_step(trial, options=INDUCTOR)
        record_step(trial)
        if not torch.equal(*(trial.change(Covariances.OBSERVE) for _ in range(2))):
            log.warning(
                "On this device the same step gives other bits each time, so this network's "
                "weights will differ a little from run to run, and after a fault."
            )


def compile_step(trial: Trial, **how: Any) -> None:
    """Where a network breaks the graph, the parts between the breaks are compiled."""
    step = trial.step
    eager = trial.change(Covariances.KEEP)
    slack = ROUNDINGS * trial.rounding(eager)
    try:
        torch.compiler.reset()  # of an earlier training in this process
        torch._dynamo.config.recompile_limit = MOST_KINDS
        step.objective.exempt(torch.compiler.disable)
    except Exception as error:
        return _warn("is not compiled", error)
    for parts in (step.parts, step.objective.parts):
        for name, function in parts.items():
            try:
                parts[name] = torch.compile(function, dynamic=False, **how)
                trial.require_like(trial.change(Covariances.KEEP), eager, slack)
            except Exception as error:  # a compiler's, of any kind
                parts[name] = function
                _warn(f"has its {name} uncompiled", error)


def record_step(trial: Trial) -> None:
    step, minibatch = trial.step, trial.minibatch
    # A replay is tried on other examples than were recorded.
    other = replace(minibatch, frames=minibatch.frames.flip(0))
    step.recorded = Minibatch(
        minibatch.frames.clone(),
        minibatch.mask.clone(),
        tuple(t.clone() for t in minibatch.targets),
    )
    buffers = list(step.weights.module.buffers())
    eager = {covariances: trial.change(covariances, other) for covariances in RECURRING}
    if list(map(id, buffers)) != list(map(id, step.weights.module.buffers())):
        return _warn("runs without a CUDA graph", "the network replaces a buffer in each step")
    for covariances in RECURRING:  # a failure costs any earlier graph, so the commoner comes last
        try:
            step.graphs[covariances] = _captured(step, step.recorded, covariances)
            trial.require_like(trial.change(covariances, other), eager[covariances])
        except Exception as error:
            step.graphs = {}
            _warn(f"runs without a CUDA graph ({covariances.name.lower()})", error)
            _renew_generator(step.device)


def _captured(step: Step, minibatch: Minibatch, covariances: Covariances) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(step.device)
    torch.cuda.synchronize(step.device)
    with torch.cuda.stream(stream):  # which also comes back from a capture that fails
        step.run(minibatch, covariances)  # libraries set up their work space for each stream
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step.run(minibatch, covariances)
    return graph


def _renew_generator(device: torch.device) -> None:
    """A capture that fails leaves it unusable."""
    torch.cuda.synchronize(device)
    torch.cuda.default_generators[device.index].graphsafe_set_state(torch.Generator(device))


def _warn(what: str, why: object) -> None:
    log.warning("The step %s, and so is slower: %s", what, shorten(str(why), WHY_CHARACTERS))

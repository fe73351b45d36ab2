"""What Senone is measured against. Each peer gets its data for nothing, ready on the device."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from senone.shards.errors import require
from senone.shards.outputs import Output, open_writer

Shapes = list[tuple[int, int]]
GPU_STEPS = 50
NNET3_STEPS = 1, 3
NNET3_CHUNK = 8  # frames in an example


def _frames_per_second(step: Callable[[], object], frames: int, device: torch.device) -> float:
    steps = GPU_STEPS if device.type == "cuda" else 1
    for _ in range(2):  # the first time is for warming up
        began = time.perf_counter()
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
    return steps * frames / (time.perf_counter() - began)


def products_alone(shapes: Shapes, frames: int, device: torch.device, dtype: torch.dtype) -> float:
    """The ceiling for any trainer that computes every product of a step in full."""
    layers = [
        [torch.randn(size, device=device, dtype=dtype) for size in sizes]
        for rows, columns in shapes
        for sizes in [[(frames, columns), (rows, columns), (frames, rows)] * 2]
    ]

    def step() -> None:
        for depth, (inputs, weight, errors, below, gradient, outputs) in enumerate(layers):
            torch.mm(inputs, weight.T, out=outputs)
            torch.mm(errors.T, inputs, out=gradient)
            if depth:
                torch.mm(errors, weight, out=below)

    return _frames_per_second(step, frames, device)


def pytorch(
    shapes: Shapes, frames: int, device: torch.device, mixed: bool, compiled: bool
) -> float:
    """The usual training loop, with plain SGD."""
    parts = [part for rows, columns in shapes for part in (nn.Linear(columns, rows), nn.ReLU())]
    network = nn.Sequential(*parts[:-1]).to(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    inputs = torch.randn(frames, shapes[0][1], device=device)
    labels = torch.randint(shapes[-1][0], (frames,), device=device)

    def loss() -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            return nn.functional.cross_entropy(network(inputs), labels)

    compute = torch.compile(loss) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        compute().backward()
        optimizer.step()

    return _frames_per_second(step, frames, device)


def nnet3(shapes: Shapes, frames: int, threads: int, work: Path) -> float:
    """Kaldi on the CPU, with plain SGD. Two lengths of run are timed, and start-up cancels out."""
    # OpenBLAS is left to choose its best kernels.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    environment |= {"OPENBLAS_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}

    def kaldi(command: str) -> float:
        began = time.perf_counter()
        done = subprocess.run(
            shlex.split(command), cwd=work, env=environment, capture_output=True, text=True
        )
        require(done.returncode == 0, f"Kaldi's '{command}' failed: {done.stderr[-500:]}")
        return time.perf_counter() - began

    (states, _), (_, inputs) = shapes[-1], shapes[0]
    kinds = []
    for rows, columns in shapes:
        kinds.append(f"AffineComponent input-dim={columns} output-dim={rows} learning-rate=1e-5")
        kinds.append(f"RectifiedLinearComponent dim={rows}")
    kinds[-1] = f"LogSoftmaxComponent dim={states}"
    lines, below = [f"input-node name=input dim={inputs}"], "input"
    for number, kind in enumerate(kinds):
        lines.append(f"component name=c{number} type={kind}")
        lines.append(f"component-node name=c{number} component=c{number} input={below}")
        below = f"c{number}"
    (work / "config").write_text("\n".join([*lines, f"output-node name=output input={below}\n"]))
    kaldi("nnet3-init config start.raw")

    random, seconds = np.random.default_rng(0), []
    for count in (steps * frames for steps in NNET3_STEPS):
        with open_writer(f"ark:{work}/feats") as write:
            write(Output("u", (count, inputs), [random.standard_normal((count, inputs), "f4")], 10))
        labels = " ".join(f"[ {state} 1 ]" for state in random.integers(states, size=count))
        (work / "labels").write_text(f"u {labels}\n")
        options = f"--num-pdfs={states} --num-frames={NNET3_CHUNK} --compress=false"
        kaldi(f"nnet3-get-egs {options} ark:feats ark:labels ark:single")
        kaldi(f"nnet3-merge-egs --minibatch-size={frames // NNET3_CHUNK} ark:single ark:egs")
        seconds.append(kaldi("nnet3-train --use-gpu=no start.raw ark:egs /dev/null"))
    return (NNET3_STEPS[1] - NNET3_STEPS[0]) * frames / (seconds[1] - seconds[0])

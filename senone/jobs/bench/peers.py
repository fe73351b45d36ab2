"""PyTorch and the ceiling, as peers. Each gets its data for nothing, ready on the device."""

import time
from collections.abc import Callable

import torch
from torch import nn

Shapes = list[tuple[int, int]]
GPU_STEPS = 50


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
    shapes: Shapes,
    frames: int,
    device: torch.device,
    mixed: bool,
    compiled: bool,
    shared: bool = False,
) -> float:
    """The usual training loop, with plain SGD. `shared` makes it one of a process group."""
    parts = [part for rows, columns in shapes for part in (nn.Linear(columns, rows), nn.ReLU())]
    network: nn.Module = nn.Sequential(*parts[:-1]).to(device)
    network = nn.parallel.DistributedDataParallel(network) if shared else network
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

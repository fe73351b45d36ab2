"""Small jobs that a GPU does side by side, as each alone would leave most of it idle."""

from collections.abc import Callable, Iterable
from itertools import cycle

import torch

MOST = 8


class Streams:
    def __init__(self, device: torch.device, count: int = MOST) -> None:
        # Torch hands its streams out in a circle. At this priority none is also a `Lane`'s.
        count = count if device.type == "cuda" else 0
        self.streams = [torch.cuda.Stream(device, priority=-1) for _ in range(count)]

    def run[Result](self, jobs: Iterable[Callable[[], Result]]) -> list[Result]:
        """No job may drop a tensor that was made at another place in an earlier list."""
        if not self.streams:
            return [job() for job in jobs]
        jobs, main, results = list(jobs), torch.cuda.current_stream(), []
        used = self.streams[: len(jobs)]
        for stream in used:
            stream.wait_stream(main)
        try:
            for job, stream in zip(jobs, cycle(used)):
                with torch.cuda.stream(stream):
                    results.append(job())
        finally:
            for stream in used:
                main.wait_stream(stream)
        return results

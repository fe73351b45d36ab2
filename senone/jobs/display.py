"""Shows a training's progress on standard error: a bar on a terminal, else a line now and then."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from senone.jobs.cluster.config import clock
from senone.trainer.run.coordinator import Watcher

log = logging.getLogger(__name__)
LINE_SECONDS = 30
SAMPLES = 240  # over which the speed is taken


@contextmanager
def progress_display(epoch_frames: int, epochs: int) -> Iterator[Watcher]:
    console, total = Console(stderr=True), epoch_frames * epochs
    columns = BarColumn(bar_width=16), TextColumn("{task.description}")
    samples: deque[tuple[float, int]] = deque(maxlen=SAMPLES)
    logged = time.monotonic()

    def watch(frames: int, loss: float | None) -> None:
        nonlocal logged
        if loss is None:  # between stretches, or before the first step
            return
        now = time.monotonic()
        if samples and frames < samples[-1][1]:  # back at the last commit
            samples.clear()
        if not samples or frames != samples[-1][1]:
            samples.append((now, frames))
        (first_time, first_frames), (last_time, _) = samples[0], samples[-1]
        if frames == first_frames:
            return
        speed = (frames - first_frames) / (last_time - first_time)
        text = (
            f"epoch {min(frames // epoch_frames + 1, epochs)}/{epochs}, {frames / total:.0%}, "
            f"{speed:,.0f} frames/s, loss {loss:.3f}, {clock((total - frames) / speed)} left"
        )
        bar.update(task, completed=frames, description=text)
        if not console.is_terminal and now - logged >= LINE_SECONDS:
            log.info(text)
            logged = now

    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("waiting for workers", total=total)
        yield watch

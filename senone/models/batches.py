"""Which of a window's frames a network is given at a time in inference.

Both ways yield the places of `size` chunks' frames with their context, and whether each row of
outputs, one for every `shape.stride` frames, is wanted.
"""

from collections.abc import Iterator
from math import lcm

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from senone.models.architecture import Architecture
from senone.models.frames import Frames
from senone.models.transfers import upload
from senone.shards.reader import Window

Batches = Iterator[tuple[Tensor, NDArray[np.bool_]]]


def in_chunks(window: Window, frames: Frames, shape: Architecture, size: int) -> Batches:
    """As in training, but each utterance starts a chunk."""
    firsts, stops, wanted = window.edges[:-1], window.edges[1:], window.wanted
    counts = -(-(stops - firsts) // shape.chunk)
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    starts, stops = firsts.repeat(counts) + numbers * shape.chunk, stops.repeat(counts)
    used = (starts < wanted.stop) & (starts + shape.chunk > wanted.start)
    starts, stops = starts[used], stops[used].clip(max=wanted.stop)
    device = frames.features.device
    offsets = torch.arange(shape.offsets.start, shape.offsets.stop, device=device)
    for at in range(0, len(starts), size):
        rows = starts[at : at + size, None] + np.arange(0, shape.chunk, shape.stride)
        real = (rows >= wanted.start) & (rows < stops[at : at + size, None])
        chunks = upload(starts[at : at + size], device)
        yield (chunks[:, None] + offsets).clamp_(*frames.bounds(chunks, chunks)), real.ravel()


def end_to_end(window: Window, frames: Frames, shape: Architecture, size: int) -> Batches:
    """As one long chunk, which a local network scores alike with far less context to compute.

    Each utterance has a slot with its own context. A batch is a whole number of chunks long, as
    a CPU compiles a kernel for each new shape.
    """
    firsts, stops, wanted = window.edges[:-1], window.edges[1:], window.wanted
    unit, extra = lcm(shape.stride, shape.subsampling), sum(shape.context)
    slots = -(-(stops - firsts + extra) // unit) * unit
    begins = slots.cumsum() - slots
    shifts = begins - firsts
    first, last = (
        frame + shifts[np.searchsorted(firsts, frame, side="right") - 1]
        for frame in (wanted.start, wanted.stop - 1)
    )
    for start in range(first - first % unit, last + 1, size * shape.chunk):
        length = min((last - start) // shape.chunk + 1, size) * shape.chunk
        places = np.arange(start, start + length - shape.chunk + len(shape.offsets))
        owners = np.searchsorted(begins, places, side="right") - 1
        heard = places - shifts[owners]
        real = (heard >= wanted.start) & (heard < stops[owners].clip(max=wanted.stop))
        heard = (heard - shape.context[0]).clip(firsts[owners], stops[owners] - 1)
        yield upload(heard[None], frames.features.device), real[: length : shape.stride]

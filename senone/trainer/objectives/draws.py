"""On a CPU: a softmax and draws from it, in one pass within the cache; and their gradient."""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

BLOCK = 64  # states that the search for a draw skips at once
LOG2_E, LEAST_POWER = np.float32(1 / np.log(2)), np.float32(-100)
# 2 ** x for x from 0 to 1, to a relative 4e-6
C0, C1, C2, C3, C4 = map(np.float32, (1.0000026, 0.6930038, 0.24144275, 0.05201146, 0.01353417))


def draw(logits: Tensor, offsets: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    """For each row, the states at the quantiles (offset + k) / samples, and its log-sum-exp."""
    narrow = logits.dtype == torch.bfloat16  # the upper half of a float32, which NumPy lacks
    bits = logits.view(torch.uint16 if narrow else torch.uint32).numpy()
    drawn, logs = torch.empty(len(logits), samples, dtype=torch.int64), torch.empty(len(logits))
    peaks = logits.amax(1).float()
    _draw(bits, 16 * narrow, *(part.numpy() for part in (peaks, offsets, drawn, logs)))
    return drawn, logs


def gradients(
    rows: Tensor, weight: Tensor, states: Tensor, errors: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of rows, weight and bias, given each row's `errors` at a few `states`."""
    count = len(weight)
    below = functional.embedding_bag(
        states, weight, per_sample_weights=errors.to(weight.dtype), mode="sum"
    )
    keys = states.numpy().ravel().astype(np.min_scalar_type(count))  # 16 bits get a radix sort
    order = np.argsort(keys, kind="stable")
    frames = torch.from_numpy(order // states.shape[1])
    shares = torch.from_numpy(errors.numpy().ravel()[order]).to(rows.dtype)
    counts = states.flatten().bincount(minlength=count)
    of_weight = functional.embedding_bag(
        frames, rows * scale, counts.cumsum(0) - counts, per_sample_weights=shares, mode="sum"
    )
    of_bias = torch.zeros(count).index_add_(0, states.flatten(), errors.flatten())
    return below.mul_(scale), of_weight, of_bias * scale


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
def _draw(
    bits: NDArray[np.uint32],
    shift: int,
    peaks: NDArray[np.float32],
    offsets: NDArray[np.float32],
    drawn: NDArray[np.int64],
    logs: NDArray[np.float32],
) -> None:
    (frames, count), samples = bits.shape, drawn.shape[1]
    blocks = np.zeros((-(-count // BLOCK), BLOCK), np.float32)
    odds, sums = blocks.reshape(-1), np.zeros(len(blocks), np.float32)
    for frame in range(frames):
        peak, total = peaks[frame], 0.0
        for state in range(count):
            logit = np.uint32(bits[frame, state] << np.uint32(shift)).view(np.float32)
            power = max((logit - peak) * LOG2_E, LEAST_POWER)
            whole = np.floor(power)
            x, scale = power - whole, np.int32((np.int32(whole) + 127) << 23).view(np.float32)
            odds[state] = scale * (C0 + x * (C1 + x * (C2 + x * (C3 + x * C4))))
        for block in range(len(blocks)):
            part = np.float32(0)
            for place in range(BLOCK):
                part += blocks[block, place]
            sums[block] = part
            total += float(part)
        logs[frame] = peak + np.log(total)

        block, place, passed, within = 0, 0, 0.0, 0.0
        for sample in range(samples):
            point = (offsets[frame] + sample) * total / samples
            while passed + sums[block] <= point and block + 1 < len(blocks):
                block, place, passed, within = block + 1, 0, passed + sums[block], 0.0
            while passed + within + blocks[block, place] <= point and place + 1 < BLOCK:
                place, within = place + 1, within + blocks[block, place]
            drawn[frame, sample] = min(block * BLOCK + place, count - 1)

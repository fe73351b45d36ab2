"""A GPU's kernels for sums over a row of scores, and over chosen rows of a table.

Each adds in a fixed order, so that a step gives the same bits every time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

LINE_BYTES, ENTRIES = 512, 8  # of a row, which one warp reads at once; and rows in flight
BLOCK = 64  # states that the search for a draw skips at once
STATES_A_WARP = 2048


@triton.jit
def _bag_sums(
    table: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    shares: tl.tensor,
    sums: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    bag, columns = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total, stop = tl.zeros([COLUMNS], tl.float32), tl.load(starts + bag + 1)
    for first in range(tl.load(starts + bag), stop, ENTRIES):
        entries = first + tl.arange(0, ENTRIES)
        share = tl.load(shares + entries, entries < stop, 0)[:, None]
        row = tl.load(rows + entries, entries < stop, 0)[:, None]
        found = tl.load(table + row * WIDTH + columns, (share != 0) & (columns < WIDTH), 0)
        total += tl.sum(share * found.to(tl.float32), 0)
    tl.store(sums + bag * WIDTH + columns, total, columns < WIDTH)


@torch.library.custom_op("senone::bag_sums", mutates_args=())
def bag_sums(table: Tensor, rows: Tensor, starts: Tensor, shares: Tensor) -> Tensor:
    """As `embedding_bag`, summed in float32. A row whose share is zero is not read."""
    sums, width = _empty_sums(table, rows, starts, shares), table.shape[1]
    columns = min(triton.next_power_of_2(width), LINE_BYTES // table.itemsize)
    tensors = (tensor.contiguous() for tensor in (table, rows, starts, shares))
    grid = len(sums), triton.cdiv(width, columns)
    _bag_sums[grid](*tensors, sums, width, columns, ENTRIES, **_options(columns))
    return sums


@bag_sums.register_fake
def _empty_sums(table: Tensor, rows: Tensor, starts: Tensor, shares: Tensor) -> Tensor:
    return table.new_empty(len(starts) - 1, table.shape[1])


@triton.jit
def _scores(row: tl.tensor, states: tl.tensor, STATES: tl.constexpr) -> tl.tensor:
    return tl.load(row + states, states < STATES, -float("inf")).to(tl.float32)


@triton.jit
def _judge(
    logits: tl.tensor,
    likeliest: tl.tensor,
    logs: tl.tensor,
    STATES: tl.constexpr,
    ROOM: tl.constexpr,
) -> None:
    frame, states = tl.program_id(0).to(tl.int64), tl.arange(0, ROOM)
    scores = _scores(logits + frame * STATES, states, STATES)
    peak = tl.max(scores)
    tl.store(likeliest + frame, tl.min(tl.where(scores == peak, states, STATES - 1)))
    tl.store(logs + frame, peak + tl.log(tl.sum(tl.exp(scores - peak))))


def judge(logits: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, its likeliest state and its log-sum-exp."""
    (frames, states), room = logits.shape, triton.next_power_of_2(logits.shape[1])
    found = tuple(logits.new_empty(frames, dtype=kind) for kind in (torch.int64, torch.float32))
    _judge[frames,](logits.contiguous(), *found, states, room, **_options(room))
    return found[0], found[1]


@triton.jit
def _draw(
    logits: tl.tensor,
    offsets: tl.tensor,
    drawn: tl.tensor,
    logs: tl.tensor,
    STATES: tl.constexpr,
    SAMPLES: tl.constexpr,
    BLOCKS: tl.constexpr,
    BLOCK: tl.constexpr,
    ROOM: tl.constexpr,
) -> None:
    frame, places = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    row, samples = logits + frame * STATES, tl.arange(0, ROOM)
    scores = _scores(row, tl.arange(0, BLOCKS)[:, None] * BLOCK + places, STATES)
    peak = tl.max(tl.max(scores, 1))
    sums = tl.sum(tl.exp(scores - peak), 1)
    total, ends = tl.sum(sums), tl.cumsum(sums)
    tl.store(logs + frame, peak + tl.log(total))

    points = (tl.load(offsets + frame) + samples) * (total / SAMPLES)
    passed = ends <= points[:, None]
    firsts = BLOCK * tl.sum(passed.to(tl.int32), 1)
    points -= tl.max(tl.where(passed, ends, 0), 1)
    ends = tl.cumsum(tl.exp(_scores(row, firsts[:, None] + places, STATES) - peak), 1)
    found = firsts + tl.sum((ends <= points[:, None]).to(tl.int32), 1)
    tl.store(drawn + frame * SAMPLES + samples, tl.minimum(found, STATES - 1), samples < SAMPLES)


@torch.library.custom_op("senone::draw", mutates_args=())
def draw(logits: Tensor, offsets: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    """For each row, the states at the quantiles (offset + k) / samples, and its log-sum-exp."""
    found, (frames, states) = _empty_draws(logits, offsets, samples), logits.shape
    blocks, room = map(triton.next_power_of_2, (triton.cdiv(states, BLOCK), samples))
    sizes = states, samples, blocks, BLOCK, room
    _draw[frames,](logits.contiguous(), offsets, *found, *sizes, **_options(blocks * BLOCK))
    return found


@draw.register_fake
def _empty_draws(logits: Tensor, offsets: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    return offsets.new_empty(len(logits), samples, dtype=torch.int64), torch.empty_like(offsets)


def _options(numbers: int) -> dict[str, int]:
    """For a kernel whose programs each hold so many."""
    return {"num_warps": min(max(numbers // STATES_A_WARP, 1), 16), "enable_fp_fusion": True}


def gradients(
    rows: Tensor, weight: Tensor, states: Tensor, errors: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of rows, weight and bias, given each row's `errors` at a few `states`."""
    (frames, each), count = states.shape, len(weight)
    # A state's first entry in a row takes all of its errors, so that it is read only once.
    same, places = states[:, :, None] == states[:, None], torch.arange(each, device=rows.device)
    repeated = (same & (places < places[:, None])).any(2)
    shares = ((same * errors[:, None]).sum(2) * ~repeated * scale).flatten()
    states, starts = states.flatten().int(), each * torch.arange(frames + 1, device=rows.device)
    below = bag_sums(weight, states, starts.int(), shares)

    short = torch.int16 if count < 2**15 else torch.int32  # which sorts in fewer passes
    keys, order = torch.where(shares == 0, count, states).to(short).sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(count + 1, device=rows.device).to(short))
    by_state = (order // each).int(), starts.int(), shares[order]
    return below, bag_sums(rows, *by_state), bag_sums(shares.new_ones(frames, 1), *by_state)[:, 0]

"""How well a model does on labelled speech."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, pairwise

import torch
from torch import Tensor

from senone.models.device import has_triton, products_in
from senone.models.inference import BATCH_ROWS, Scorer
from senone.shards.reader import Window
from senone.shards.selection import Selection
from senone.trainer.examples.chunks import Chunks
from senone.trainer.fit import Fit
from senone.trainer.inventory import SAMPLE_FRAMES, SAMPLE_PARTS, Agreement
from senone.trainer.objectives.cross_entropy import CrossEntropy
from senone.trainer.objectives.mmi import Mmi
from senone.trainer.objectives.objective import CROSS_ENTROPY, FRAMES, OBJECTIVE, RIGHT, Objective

GUESSED_BATCHES = 200


@dataclass
class Guesses:
    """A frame classifier's first ones, beside the labels."""

    states: list[Tensor] = field(default_factory=list)
    labels: list[Tensor] = field(default_factory=list)

    def add(self, states: Tensor, labels: Tensor) -> None:
        if len(self.labels) < GUESSED_BATCHES:
            self.states.append(states)
            self.labels.append(labels.clone())

    def agreement(self) -> Agreement:
        return Agreement.of(*(torch.cat(part).cpu().numpy() for part in (self.states, self.labels)))


def _judged(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's likeliest state, and its label's log posterior."""
    if has_triton(logits.device):
        from senone.trainer.objectives.gpu_sums import judge

        likeliest, logs = judge(logits)
        return likeliest, logits.gather(1, labels[:, None])[:, 0] - logs
    rows = logits.float().log_softmax(1)
    return rows.argmax(1), rows.gather(1, labels[:, None])


def _sums(
    scorer: Scorer, objective: Objective, window: Window, guesses: Guesses | None = None
) -> Tensor:
    """Those of a `Fit`. Frames are judged as `forward` scores them, and sequences as trained."""
    if isinstance(objective, Mmi):
        return _chunk_sums(scorer, objective, window)
    (labels,) = objective.supervision(window)
    labels = labels[window.wanted.start : window.wanted.stop].long()
    loss = right = torch.zeros((), dtype=torch.float64, device=scorer.device)
    for rows in scorer.logits(window):
        ours, labels = labels[: len(rows)], labels[len(rows) :]
        likeliest, logs = _judged(rows, ours)
        loss, right = loss - logs.sum(), right + (likeliest == ours).sum()
        if guesses:
            guesses.add(likeliest, ours)
    return torch.stack([torch.full_like(loss, len(window.wanted)), loss, right, loss])


def fits(
    scorer: Scorer,
    objective: Objective,
    data: Selection,
    parts: Sequence[range],
    guesses: Guesses | None = None,
) -> list[Fit]:
    """Of each part, while a thread reads the next. The device is waited for only at the end."""
    found = []
    with ThreadPoolExecutor(1, "reader") as reader:
        reads = (reader.submit(data.read, part) for part in parts)
        for read, _ in pairwise(chain(reads, [None])):
            assert read
            found.append(_sums(scorer, objective, read.result(), guesses))
    rows = (sums.tolist() for sums in found)
    return [Fit(int(frames), loss, int(right), total) for frames, loss, right, total in rows]


@torch.no_grad()
def _chunk_sums(scorer: Scorer, objective: Objective, window: Window) -> Tensor:
    shape, module = scorer.model.architecture, scorer.module
    chunks, parts = Chunks(window, scorer.model, objective, scorer.dtype), []
    size = max(2 * BATCH_ROWS[scorer.device.type] * shape.stride // shape.chunk, 1)
    for starts in torch.from_numpy(chunks.starts).to(scorer.device).split(size):
        scorer.heartbeat()
        batch = chunks.cut(starts, len(starts))
        with products_in(scorer.dtype, scorer.device):
            rows = module.network(batch.frames)
            parts.append(objective.loss(module.head, rows, batch.targets, batch.mask)[1])
    return torch.stack(parts).double().sum(0)[[FRAMES, CROSS_ENTROPY, RIGHT, OBJECTIVE]]


def agreement(scorer: Scorer, data: Selection) -> Agreement:
    """Between a frame classifier's guesses and a sample of the labels."""
    objective, guesses = CrossEntropy(scorer.device, 0), Guesses()
    for window in data.sample(SAMPLE_FRAMES, SAMPLE_PARTS):
        _sums(scorer, objective, window, guesses)
    return guesses.agreement()

"""A model's outputs for a whole set of shards, in parts that workers can share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from senone.shards.errors import require
from senone.shards.files import published
from senone.shards.selection import Selection
from senone.shards.utterance import Floats
from senone.trainer.model import Model
from senone.trainer.run.tasks import Host

OUTPUTS = ("loglikes", "posteriors", "bottleneck")
PART_FRAMES = 16_384
Compute = Callable[[range], Iterator[Floats]]


@dataclass(frozen=True)
class Forward:
    model: Path
    data: Path
    output: str
    precision: str

    def parts(self, model: Model) -> list[range]:
        return Selection.of(model.open_shards(self.data)).parts(PART_FRAMES)

    def start(self, model: Model, gpu: bool, beat: Callable[[], None] = lambda: None) -> Compute:
        from senone.trainer.inference import Scorer  # only where it runs: torch is slow to import

        require(
            self.output != "bottleneck" or model.config.bottleneck,
            "This model has no bottleneck layer: train one with model.bottleneck=40, say.",
        )
        data = Selection.of(model.open_shards(self.data))
        scorer = Scorer.of(model, gpu, self.precision)
        scorer.beat = beat

        def compute(part: range) -> Iterator[Floats]:
            window = data.read(part)
            if self.output == "bottleneck":
                return scorer.activations(window, model.config.layers + 1)
            return (scorer.loglikes if self.output == "loglikes" else scorer.posteriors)(window)

        return compute

    def here(self, model: Model, gpu: bool, threads: int | None) -> Iterator[Floats]:
        import torch

        torch.set_num_threads(threads or torch.get_num_threads())
        compute = self.start(model, gpu)
        for part in self.parts(model):
            yield from compute(part)


def write_part(forward: Forward, host: Host, item: tuple[range, Path]) -> None:
    if "compute" not in host.kept:
        host.kept["compute"] = forward.start(Model.load(forward.model), host.gpu, host.beat)
    with published(item[1]) as draft, draft.open("wb") as file:
        for rows in host.kept["compute"](item[0]):
            np.save(file, rows)


def read_part(path: Path) -> Iterator[Floats]:
    with path.open("rb") as file:
        while file.peek(1):
            yield np.load(file)

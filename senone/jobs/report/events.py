"""TensorBoard events, for where that extra is installed."""

import shutil
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class Events:
    """Starts afresh from the run's metrics, so that a resumed run has each epoch once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written = 0

    def update(self, metrics: list[dict[str, Any]]) -> None:
        if len(metrics) == self.written or not find_spec("tensorboard"):
            return
        from tensorboard.summary import Writer

        if not self.written:
            shutil.rmtree(self.folder, ignore_errors=True)
        with closing(Writer(str(self.folder))) as writer:
            for line in metrics[self.written :]:
                for name in line.keys() - {"epoch", "devices"}:
                    writer.add_scalar(name, line[name], line["epoch"])
        self.written = len(metrics)

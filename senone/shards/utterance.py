"""What every reader of a corpus yields."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Labels = NDArray[np.int32]
Counts = NDArray[np.int64]
FRAMES_PER_HOUR = 360_000  # at the usual 10 ms a frame


class Source(Protocol):
    """Where one utterance's frames are. It is small, so that it can be sent to a worker."""

    def read(self) -> Floats: ...


@dataclass(frozen=True, slots=True)
class Utterance:
    key: str
    speaker: str
    source: Source

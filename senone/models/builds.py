"""Which build of torch runs on this machine's GPUs. `make install` runs this file on its own."""

import subprocess
from contextlib import suppress

USUAL = "cu132"  # PyPI's. CUDA 13 dropped the cards before Turing, and needs driver 580.


def needed_build() -> str | None:
    """None if no GPU is to be seen."""
    query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        rows = subprocess.run(query, capture_output=True, text=True, timeout=60).stdout.splitlines()
        cards, drivers = zip(*(row.split(", ") for row in rows), strict=True)
        if min(map(float, cards)) >= 7.5 and int(drivers[0].partition(".")[0]) >= 580:
            return USUAL
        return "cu129" if max(map(float, cards)) >= 10 else "cu126"  # Blackwell came after 12.6
    return None


if __name__ == "__main__":
    print("" if (build := needed_build()) in (None, USUAL) else build)

"""What a user launches and reads."""

import os

# NumPy reads this on import, and would start a thread for every core of a shared node. Its
# products here are small, and round otherwise on several threads. A batch job may inherit nothing.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

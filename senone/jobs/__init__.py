"""What a user launches and reads."""

import os

# NumPy reads this on import, and would start a thread for every core of a shared node. Its
# products here are small. A batch job may inherit nothing, so workers need this line too.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

"""Settings shared by the tests and the doctests."""

import os

# These are read when SciPy, the BLAS and matplotlib are first imported.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"
# Otherwise the order of the tests would decide which of them run compiled kernels.
os.environ.setdefault("SKORDINAL_COMPILE_AFTER", "0")

from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
settings.load_profile("seeded")

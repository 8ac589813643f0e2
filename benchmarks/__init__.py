"""The benchmarks, which time compiled kernels unless they are about a first call."""

import os

os.environ.setdefault("SKORDINAL_COMPILE_AFTER", "0")

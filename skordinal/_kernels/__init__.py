"""The loops that numba compiles, and the layouts that they read."""

from skordinal._kernels._cells import (
    Cells,
    cell_blocks,
    cells_of,
    label_at,
    pattern_of,
    spans,
    value_of,
)
from skordinal._kernels._count import columns_rise, has_duplicates
from skordinal._kernels._deferred import deferred_kernel
from skordinal._kernels._gains import (
    FIRST_RULE,
    Gains,
    aligned,
    gain_matrices,
    pad,
    padded,
)
from skordinal._kernels._heap import Heap, pop, push
from skordinal._kernels._jit import helper, kernel, read_only
from skordinal._kernels._sets import best_sets
from skordinal._kernels._simd import LANES

__all__ = [
    "FIRST_RULE",
    "LANES",
    "Cells",
    "Gains",
    "Heap",
    "aligned",
    "best_sets",
    "cell_blocks",
    "cells_of",
    "columns_rise",
    "deferred_kernel",
    "gain_matrices",
    "has_duplicates",
    "helper",
    "kernel",
    "label_at",
    "pad",
    "padded",
    "pattern_of",
    "pop",
    "push",
    "read_only",
    "spans",
    "value_of",
]

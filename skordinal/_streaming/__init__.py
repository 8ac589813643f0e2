"""Working on rows in blocks: in memory, mapped into it, or on Dask."""

from skordinal._streaming._blockwise import (
    Source,
    count_rows,
    for_threads,
    gathered,
    in_blocks,
    map_rows,
    on_whole,
    opened,
    widened,
)
from skordinal._streaming._class_block import ClassBlock
from skordinal._streaming._dense_block import DenseBlock
from skordinal._streaming._open import open_rows
from skordinal._streaming._probabilities import SLACK, as_floats, as_probabilities
from skordinal._streaming._rows import (
    Counted,
    exact_weights,
    host_block,
    map_blocks,
    threaded_map,
)
from skordinal._streaming._streamed import Streamed

__all__ = [
    "SLACK",
    "ClassBlock",
    "Counted",
    "DenseBlock",
    "Source",
    "Streamed",
    "as_floats",
    "as_probabilities",
    "count_rows",
    "exact_weights",
    "for_threads",
    "gathered",
    "host_block",
    "in_blocks",
    "map_blocks",
    "map_rows",
    "on_whole",
    "open_rows",
    "opened",
    "threaded_map",
    "widened",
]

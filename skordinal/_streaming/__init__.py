"""Working on rows in blocks: in memory, mapped into it, or on Dask."""

from skordinal._streaming._blocks import ClassBlock, DenseBlock, host_block
from skordinal._streaming._counting import Counted, count_rows, exact_weights, open_rows
from skordinal._streaming._probabilities import SLACK, as_floats, as_probabilities
from skordinal._streaming._streamed import (
    Source,
    Streamed,
    for_threads,
    gathered,
    in_blocks,
    map_blocks,
    map_rows,
    on_whole,
    opened,
    row_blocks,
    rows_of,
    threaded_map,
    widened,
)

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
    "row_blocks",
    "rows_of",
    "threaded_map",
    "widened",
]

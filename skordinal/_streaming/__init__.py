"""Working on rows in blocks: in memory, mapped into it, or on Dask."""

from skordinal._streaming._blocks import ClassBlock, DenseBlock, host_block
from skordinal._streaming._counting import (
    CountableRows,
    count_rows,
    exact_weights,
    open_rows,
)
from skordinal._streaming._probabilities import SLACK, as_floats, as_probabilities
from skordinal._streaming._streamed import (
    RowSource,
    Streamed,
    as_streamed,
    load_rows,
    map_blocks,
    map_rows,
    map_whole_vector,
    pad_columns,
    row_blocks,
    rows_of,
    stream_for_threads,
    threaded_map,
    try_stream,
)

__all__ = [
    "SLACK",
    "ClassBlock",
    "CountableRows",
    "DenseBlock",
    "RowSource",
    "Streamed",
    "as_floats",
    "as_probabilities",
    "as_streamed",
    "count_rows",
    "exact_weights",
    "host_block",
    "load_rows",
    "map_blocks",
    "map_rows",
    "map_whole_vector",
    "open_rows",
    "pad_columns",
    "row_blocks",
    "rows_of",
    "stream_for_threads",
    "threaded_map",
    "try_stream",
]

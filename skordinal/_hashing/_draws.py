"""Each row's random draw, from a hash of the seed, the row and its occurrence."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from skordinal._data import Array, Data, Floats, in_order
from skordinal._hashing._bits import draw_rows
from skordinal._hashing._released import released_hashes
from skordinal._hashing._rows import row_hashes
from skordinal._streaming import Streamed, on_whole

# The hash is part of the stored format: a rule keeps the one that it was fitted with.
HASH_VERSION = 2


def row_draws(
    X: Data,
    seed: int,
    version: int,
    mix_equal_rows: bool = True,
    columns: Sequence[str] = (),
) -> Floats:
    """Return a number in [0, 1) for each row of X.

    ``columns`` are the `field_names` of the X of ``fit``: the order in which named
    values are read. The draws for a lazy matrix are lazy.
    """
    names = list(columns)
    draw = partial(draw_rows, seed=np.uint64(seed), mix_equal_rows=mix_equal_rows)
    if isinstance(X, Streamed):
        return on_whole(draw, X.applied(partial(_hashes, version, names)))
    return draw(_hashes(version, names, in_order(X, names)))


def _hashes(version: int, names: list[str], X: Data) -> Array:
    hashes = released_hashes(X) if version == 1 else None
    return row_hashes(X, names) if hashes is None else hashes

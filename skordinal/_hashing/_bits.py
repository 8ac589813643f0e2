"""The arithmetic of the row hash, which all its versions share.

A row's hash is the sum of ``mix(bits + mix(place))`` over its cells whose bits are not
0, so that dense and sparse forms agree. A number's bits are those of its float32.
"""

from typing import TypeVar

import numpy as np

from skordinal._data import Array, Csr, Floats, Indices
from skordinal._kernels import kernel, read_only

Bits = TypeVar("Bits", Array, np.uint64)

BATCH_CELLS = 2**18
# The bits of a float32.
NAN = np.uint64(0x7FC00000)
_INFINITY, _MAGNITUDE = np.uint64(0x7F800000), np.uint64(0x7FFFFFFF)


def mix(x: Bits) -> Bits:
    """Scramble 64 bits, as the SplitMix64 generator does."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


_mix = kernel(mix)


def number_bits(values: Array) -> Array:
    """Return each number's bits, with one pattern for all zeros and one for NaN."""
    bits = _raw_bits(values).astype(np.uint64)
    magnitude = bits & _MAGNITUDE
    return np.where(magnitude > _INFINITY, NAN, bits * (magnitude != 0))


def _raw_bits(values: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)


def add_numbers(table: Array, starts: Indices, hashes: Array) -> None:
    """Add a table's cells to the hashes. Row i's first cell has the place starts[i]."""
    size = max(1, BATCH_CELLS // max(1, table.shape[1]))
    for start in range(0, len(table), size):
        rows = slice(start, start + size)
        _add_table(read_only(_raw_bits(table[rows])), starts[rows], hashes[rows])


def add_stored(matrix: Csr, starts: Indices, hashes: Array) -> None:
    """Like `add_numbers`, for a checked CSR matrix."""
    size = max(1, BATCH_CELLS * len(hashes) // (matrix.nnz + 1))
    for start in range(0, len(hashes), size):
        rows = slice(start, start + size)
        part = matrix if size >= len(hashes) else matrix[rows]
        if not part.has_canonical_format:
            part = part.copy()
            part.sum_duplicates()
        bits, counts = number_bits(part.data[: part.nnz]), np.diff(part.indptr)
        places = part.indices[: part.nnz] + np.repeat(starts[rows], counts)
        add_cells(bits, places, counts, hashes[rows])


def add_cells(bits: Array, places: Indices, counts: Indices, hashes: Array) -> None:
    """Add cells to the hashes, the next counts[i] of them to row i."""
    places, counts = places.astype(np.int64, copy=False), counts.astype(np.int64)
    _add_runs(read_only(bits), places, counts, hashes)


def draw_rows(hashes: Array, seed: np.uint64, mix_equal_rows: bool) -> Floats:
    """Return a number in [0, 1) for each hash, and if asked a new one for a repeat."""
    occurrences, draws = np.zeros(len(hashes), np.uint64), np.empty(len(hashes))
    if mix_equal_rows and len(hashes) > 1:
        slots = np.zeros(2 << len(hashes).bit_length(), np.int64)
        _count_earlier(hashes, slots, occurrences)
    _draw(hashes, occurrences, seed, draws)
    return draws


@kernel
def _add_table(raw: Array, starts: Indices, hashes: Array) -> None:
    for i in range(raw.shape[0]):
        total = hashes[i]
        for j in range(raw.shape[1]):
            bits = np.uint64(raw[i, j])
            magnitude = bits & _MAGNITUDE
            bits = NAN if magnitude > _INFINITY else bits
            cell = _mix(bits + _mix(np.uint64(starts[i] + j)))
            total += cell if magnitude else np.uint64(0)
        hashes[i] = total


@kernel
def _add_runs(bits: Array, places: Indices, counts: Indices, hashes: Array) -> None:
    start = 0
    for i in range(len(counts)):
        for at in range(start, start + counts[i]):
            if bits[at]:
                hashes[i] += _mix(bits[at] + _mix(np.uint64(places[at])))
        start += counts[i]


@kernel
def _count_earlier(hashes: Array, slots: Indices, occurrences: Array) -> None:
    """``slots`` is an open-addressing table of 1 + the latest row with each hash."""
    mask = len(slots) - 1
    for i in range(len(hashes)):
        at = np.int64(hashes[i] >> np.uint64(1)) & mask
        while slots[at] and hashes[slots[at] - 1] != hashes[i]:
            at = (at + 1) & mask
        if slots[at]:
            occurrences[i] = occurrences[slots[at] - 1] + np.uint64(1)
        slots[at] = i + 1


@kernel
def _draw(hashes: Array, occurrences: Array, seed: np.uint64, draws: Floats) -> None:
    key = _mix(seed)
    for i in range(len(hashes)):
        bits = _mix(_mix(hashes[i] + key) + occurrences[i])
        draws[i] = (bits >> np.uint64(11)) * 2.0**-53

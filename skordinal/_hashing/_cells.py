"""The cells of any Python objects, for the row hash.

Lists and arrays are flattened into their cells. A dict or a set is one cell, in which
order does not count. Times count as microseconds in UTC, all missing values as NaN, and
anything else but a number by its text.
"""

import datetime
from collections.abc import Callable, Mapping, Sequence, Set
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from numbers import Real
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skordinal._data import Array, Foreign, Indices, dense, to_host
from skordinal._hashing._bits import NAN, add_cells, mix, number_bits

_MISSING_TYPES = "NoneType", "NAType", "NaTType", "MaskedConstant"


class Cells(NamedTuple):
    """The bits of all the items' cells in a row, and how many each item has."""

    bits: Array
    counts: Indices

    def places(self, starts: Indices | int) -> Indices:
        """Number each item's cells from its start."""
        firsts = np.cumsum(self.counts) - self.counts
        return np.arange(len(self.bits)) + np.repeat(starts - firsts, self.counts)

    def hashes(self) -> Array:
        """Hash each item as a row."""
        hashes = np.zeros(len(self.counts), np.uint64)
        add_cells(self.bits, self.places(0), self.counts, hashes)
        return hashes


Reader = Callable[[list[Foreign]], Cells]


def cells_of(items: list[Foreign]) -> Cells:
    """Read all the items of one kind together, and put their cells back in order."""
    reader_of = {kind: _reader(kind) for kind in set(map(type, items))}
    readers = list(set(reader_of.values()))
    if len(readers) == 1:
        return readers[0](items)
    code_of = {kind: readers.index(read) for kind, read in reader_of.items()}
    codes = np.fromiter(map(code_of.__getitem__, map(type, items)), np.intp)
    counts, parts = np.zeros(len(items), np.int64), []
    for code, read in enumerate(readers):
        at = np.flatnonzero(codes == code)
        part = read(list(map(items.__getitem__, at.tolist())))
        counts[at] = part.counts
        parts.append((at, part))
    bits, firsts = np.empty(counts.sum(), np.uint64), np.cumsum(counts) - counts
    for at, part in parts:
        bits[part.places(firsts[at])] = part.bits
    return Cells(bits, counts)


def array_cells(values: Array) -> Cells:
    """Like `cells_of`, for the items of a 1-D array."""
    if values.dtype.kind in "biuf":
        return _single(number_bits(as_real(values)))
    if values.dtype.kind in "mM":
        ticks = values.astype(f"{values.dtype.kind}8[us]").view(np.uint64)
        return _single(np.where(np.isnat(values), NAN, mix(ticks)))
    return cells_of(values.tolist())


def as_real(values: Array) -> Array:
    """Round long integers as they would be in a table beside floats."""
    is_long = values.dtype.kind in "iu" and values.dtype.itemsize > 4
    return values.astype(np.float64) if is_long else values


@lru_cache(maxsize=256)
def _reader(kind: type) -> Reader:
    if kind.__name__ in _MISSING_TYPES:
        return _missing
    for kinds, read in _READERS:
        if issubclass(kind, kinds):
            return read
    is_array = hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
    return _arrays if is_array else _others


def _single(bits: Array) -> Cells:
    return Cells(bits, np.ones(len(bits), np.int64))


def _run_sums(values: Array, lengths: Sequence[int]) -> Array:
    totals = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values)])
    return np.diff(totals[np.cumsum([0, *lengths])])


def _missing(items: list[None]) -> Cells:
    return _single(np.full(len(items), NAN))


def _numbers(items: list[float]) -> Cells:
    return _single(number_bits(np.array(items, dtype=np.float64)))


def _bytes(items: list[bytes]) -> Cells:
    digests = [blake2b(item, digest_size=8).digest() for item in items]
    return _single(np.frombuffer(b"".join(digests), "<u8").astype(np.uint64))


def _texts(items: list[str]) -> Cells:
    place = {text: i for i, text in enumerate(dict.fromkeys(items))}
    bits = _bytes([text.encode("utf-8", "surrogatepass") for text in place]).bits
    return _single(bits[np.fromiter(map(place.__getitem__, items), np.intp)])


def _others(items: list[object]) -> Cells:
    return _texts(list(map(str, items)))


def _instants(items: list[Foreign]) -> Cells:
    naive = [
        item.astimezone(datetime.UTC).replace(tzinfo=None)
        if getattr(item, "tzinfo", None)
        else item
        for item in items
    ]
    return array_cells(np.array(naive, dtype="M8[us]"))


def _durations(items: list[Foreign]) -> Cells:
    return array_cells(np.array(items, dtype="m8[us]"))


def _sequences(items: list[Sequence[object]]) -> Cells:
    bits, counts = cells_of(list(chain.from_iterable(items)))
    return Cells(bits, _run_sums(counts, list(map(len, items))))


def _arrays(items: list[Foreign]) -> Cells:
    arrays = [dense(to_host(item)).ravel() for item in items]
    if len({array.dtype for array in arrays}) > 1:
        parts = list(map(array_cells, arrays))
        counts = np.array([len(part.bits) for part in parts])
        return Cells(np.concatenate([part.bits for part in parts]), counts)
    bits, counts = array_cells(np.concatenate(arrays))
    return Cells(bits, _run_sums(counts, list(map(len, arrays))))


def _mappings(items: list[Mapping[object, object]]) -> Cells:
    keys = cells_of(list(chain.from_iterable(items))).hashes()
    values = cells_of([value for item in items for value in item.values()]).hashes()
    entries = mix(values + mix(keys)) * (values != 0)
    return _single(_run_sums(entries, list(map(len, items))))


def _sets(items: list[Set[object]]) -> Cells:
    return _mappings([dict.fromkeys(item, 1) for item in items])


# The first match counts: text is a Sequence, timedelta64 a Real, and DOK a Mapping.
_READERS: list[tuple[tuple[type, ...], Reader]] = [
    ((str,), _texts),
    ((bytes, bytearray), _bytes),
    ((datetime.date, np.datetime64), _instants),
    ((datetime.timedelta, np.timedelta64), _durations),
    ((Real, np.bool_, Decimal), _numbers),
    ((complex, np.complexfloating), _others),
    ((sp.sparray, sp.spmatrix), _arrays),
    ((Mapping,), _mappings),
    ((Set,), _sets),
    ((Sequence,), _sequences),
]

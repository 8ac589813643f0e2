"""Finding the largest of one row's gains, for the kernels that apply rules."""

import numpy as np
from numba import uintp

from skordinal._data import Array
from skordinal._kernels._jit import helper
from skordinal._kernels._simd import (
    LANES,
    at_least,
    count_bits,
    kth_largest,
    largest,
    load,
    lowest_bit,
    maximum,
    splat,
    store,
)


@helper
def floor_of(gains: Array, best: Array, fewest: int, most: int, cut: float) -> float:
    """Return a finite gain that every chosen label reaches."""
    floor = _at_most_kth(gains, best, most)
    if floor >= cut:
        return floor
    return min(cut, _at_most_kth(gains, best, fewest)) if fewest else cut


@helper
def _at_most_kth(gains: Array, best: Array, k: int) -> float:
    """Return a finite value that is no more than the k-th largest gain.

    ``best`` holds the largest gain in each lane. Those are distinct entries, so the
    k-th largest of them will do, and is seldom much less.
    """
    lowest = np.finfo(gains.dtype).min
    return max(kth_largest(best, k), lowest) if k <= LANES else lowest


@helper
def argmax(gains: Array, size: int) -> int:
    """Return the first position of the largest gain."""
    best = load(gains, 0)
    for i in range(LANES, size, LANES):
        best = maximum(best, load(gains, i))
    first, value = 0, largest(best)
    for i in range(size - LANES, -1, -LANES):
        bits = at_least(load(gains, i), splat(gains, value))
        first = i + lowest_bit(bits) if bits else first
    return first


@helper
def positions(gains: Array, size: int, floor: float, out: Array) -> int:
    """List the positions that reach ``floor``, in order; return their number.

    ``out`` must have a vector of room beyond them.
    """
    found = 0
    floors = splat(gains, floor)
    for word in range(0, size, 64):
        bits = 0
        for shift in range(0, min(64, size - word), LANES):
            bits |= at_least(load(gains, word + shift), floors) << shift
        # Writing some too many costs less than a branch that cannot be predicted.
        at, found = found, found + count_bits(bits)
        while True:
            for i in range(4):
                out[uintp(at + i)] = word + lowest_bit(bits)
                bits &= bits - 1
            at += 4
            if not bits:
                break
    return found


@helper
def keep(
    gains: Array, labels: Array, size: int, fewest: int, most: int, cut: float
) -> int:
    """Move the chosen candidates to the front; return their number."""
    k = most
    if fewest < most:
        wanted = 0
        for i in range(size):
            wanted += gains[uintp(i)] >= cut
        k = min(max(wanted, fewest), most)
    if k >= size or k == 0:
        return min(k, size)
    if size <= LANES:
        store(gains, size, splat(gains, -np.inf))
        vector = load(gains, 0)
        bits = at_least(vector, splat(gains, kth_largest(vector, k)))
        # Without a tie for the last place, no label needs to be compared.
        if count_bits(bits) == k:
            for i in range(k):
                at = lowest_bit(bits)
                gains[uintp(i)], labels[uintp(i)] = gains[at], labels[at]
                bits &= bits - 1
            return k
    return _keep_best(gains, labels, size, k)


@helper
def _keep_best(gains: Array, labels: Array, size: int, k: int) -> int:
    """Move the k best candidates to the front, through a heap with the worst on top."""
    for i in range(k // 2 - 1, -1, -1):
        _sink(gains, labels, k, i, gains[i], labels[i])
    for i in range(k, size):
        if _beats(gains[uintp(i)], labels[uintp(i)], gains[0], labels[0]):
            _sink(gains, labels, k, 0, gains[i], labels[i])
    return k


@helper
def _sink(
    gains: Array, labels: Array, size: int, at: int, gain: float, label: int
) -> None:
    while 2 * at + 1 < size:
        left, right = uintp(2 * at + 1), uintp(min(2 * at + 2, size - 1))
        swap = _beats(gains[left], labels[left], gains[right], labels[right])
        worse = right if swap else left
        if not _beats(gain, label, gains[worse], labels[worse]):
            break
        gains[uintp(at)], labels[uintp(at)] = gains[worse], labels[worse]
        at = 2 * at + 1 + swap
    gains[uintp(at)], labels[uintp(at)] = gain, label


@helper
def _beats(gain: float, label: int, other_gain: float, other_label: int) -> bool:
    return (gain > other_gain) | ((gain == other_gain) & (label < other_label))

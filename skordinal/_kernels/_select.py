"""Kernels that apply rules to a block of rows.

Each writes the chosen labels of row i to ``chosen[ends[i] : ends[i + 1]]``. Row i uses
rule ``which[i]``, or rule 0 if ``which`` is empty. Indices are cast to unsigned in the
inner loops, which spares numba's check for negative ones.

A row gets the labels whose gain reaches ``cuts[rule]``, but at least its ``fewest``
best and at most its ``most`` best.
"""

import numpy as np
from numba import uintp

from skordinal._data import Array
from skordinal._kernels._jit import helper, kernel
from skordinal._kernels._largest import argmax, floor_of, keep, positions
from skordinal._kernels._simd import (
    LANES,
    insert,
    load,
    maximum,
    multiply_add,
    prefetch,
    rank_tile,
    splat,
    store,
)

# How many entries ahead of the one being read to ask memory for.
_AHEAD = 1024


@kernel
def select_few(
    proba: Array,
    n_labels: int,
    fewest: int,
    levels: tuple[int, ...],
    a: Array,
    b: Array,
    cuts: Array,
    which: Array,
    gains: Array,
    labels: Array,
    ends: Array,
    chosen: Array,
) -> None:
    """Do as `select_dense` for a small ``most = len(levels)``, a row to a lane."""
    k, width, n_rows = len(levels), a.shape[1], len(ends) - 1
    best = gains[LANES * LANES :]
    start = -LANES * n_labels
    for first in range(0, n_rows, LANES):
        size = min(LANES, n_rows - first)
        for level in range(k):
            store(best, level * LANES, splat(best, -np.inf))
        start += LANES * n_labels
        is_plain = not len(which) and start + (LANES - 1) * n_labels + width <= len(
            proba
        )
        for j in range(0, width, LANES):
            ahead = start + j * LANES + max(LANES * n_labels, _AHEAD)
            for lane in range(LANES):
                prefetch(proba, ahead + lane * LANES)
            if is_plain:
                slope, offset = load(a, j), load(b, j)
                for lane in range(LANES):
                    p = load(proba, start + lane * n_labels + j)
                    store(gains, lane * LANES, multiply_add(p, slope, offset))
            else:
                for lane in range(size):
                    at = j + (which[uintp(first + lane)] * width if len(which) else 0)
                    p = _load_or_pad(proba, start + lane * n_labels + j)
                    store(
                        gains, lane * LANES, multiply_add(p, load(a, at), load(b, at))
                    )
            rank_tile(gains, j, n_labels, best, labels, levels)
        if fewest == k == 1 and size == LANES:
            store(chosen, first, load(labels, 0))
            continue
        end = first * k if fewest == k else ends[first]
        for lane in range(size):
            for level in range(k):
                chosen[uintp(end + level)] = labels[uintp(level * LANES + lane)]
            end += fewest
            if fewest < k:
                cut = cuts[which[first + lane] if len(which) else 0]
                for level in range(fewest, k):
                    end += best[uintp(level * LANES + lane)] >= cut
                ends[uintp(first + lane + 1)] = end
    if fewest == k:
        for row in range(n_rows + 1):
            ends[row] = row * k


@kernel
def select_dense(
    proba: Array,
    n_labels: int,
    fewest: int,
    most: int,
    a: Array,
    b: Array,
    cuts: Array,
    which: Array,
    gains: Array,
    labels: Array,
    ends: Array,
    chosen: Array,
) -> None:
    """Choose among the gains ``a * p + b`` of dense rows.

    ``proba`` is flat. Rows of ``a`` and ``b`` are padded to whole vectors with 0 and
    -inf, so what is read past the end of a row of ``proba`` can never be chosen.
    """
    width = a.shape[1]
    end = 0
    for row in range(len(ends) - 1):
        rule = which[row] if len(which) else 0
        cut, start = cuts[rule], rule * width
        best = splat(gains, -np.inf)
        for j in range(0, width, LANES):
            at = row * n_labels + j
            prefetch(proba, at + _AHEAD)
            p = _load_or_pad(proba, at)
            gain = multiply_add(p, load(a, start + j), load(b, start + j))
            store(gains, j, gain)
            best = maximum(best, gain)

        floor = floor_of(gains, best, fewest, most, cut)
        found = positions(gains, width, floor, labels)
        if found > (fewest if floor < cut else most):
            for i in range(found):
                gains[uintp(i)] = gains[uintp(labels[uintp(i)])]
            found = keep(gains, labels, found, fewest, most, cut)
        end = _append(labels, found, chosen, end)
        ends[row + 1] = end


@kernel
def select_sparse(
    indptr: Array,
    indices: Array,
    data: Array,
    fewest: int,
    most: int,
    most_unstored: int,
    table: Array,
    cuts: Array,
    by_offset: Array,
    which: Array,
    stored_in: Array,
    gains: Array,
    labels: Array,
    ends: Array,
    chosen: Array,
    chosen_gains: Array,
) -> None:
    """Choose among the gains of CSR rows, where an unstored label's gain is ``b``.

    ``table[rule]`` interleaves a and b, and ``by_offset[rule]`` lists labels by falling
    b. ``stored_in`` starts at -1. ``chosen_gains`` is filled unless it is empty.
    """
    end = 0
    for row in range(len(ends) - 1):
        rule = which[row] if len(which) else 0
        ab = table[rule]
        start, size = indptr[row], indptr[row + 1] - indptr[row]
        for i in range(size):
            j = uintp(2 * indices[uintp(start + i)])
            gains[uintp(i)] = data[uintp(start + i)] * ab[j] + ab[j + uintp(1)]
        best = splat(gains, -np.inf)
        store(gains, size, best)
        for i in range(0, size, LANES):
            prefetch(data, start + i + _AHEAD)
            prefetch(indices, start + i + _AHEAD)
            best = maximum(best, load(gains, i))

        floor = floor_of(gains, best, fewest, most, cuts[rule])
        found = positions(gains, size, floor, labels)
        for i in range(found):
            at = labels[uintp(i)]
            gains[uintp(i)] = gains[uintp(at)]
            labels[uintp(i)] = indices[uintp(start + at)]

        if ab[2 * by_offset[rule, 0] + 1] >= floor:
            for i in range(size):
                stored_in[uintp(indices[uintp(start + i)])] = row
            enough = found + most_unstored
            for label in by_offset[rule]:
                if found == enough or ab[2 * label + 1] < floor:
                    break
                if stored_in[label] != row:
                    gains[found], labels[found] = ab[2 * label + 1], label
                    found += 1

        if found > fewest:
            found = keep(gains, labels, found, fewest, most, cuts[rule])
        if len(chosen_gains):
            _append(gains, found, chosen_gains, end)
        end = _append(labels, found, chosen, end)
        ends[row + 1] = end


@kernel
def select_flips(
    indptr: Array,
    indices: Array,
    data: Array,
    table: Array,
    cuts: Array,
    which: Array,
    ends: Array,
    chosen: Array,
) -> None:
    """List the stored entries that lie across the cut from a probability of 0."""
    end = 0
    for row in range(len(ends) - 1):
        rule = which[row] if len(which) else 0
        ab, cut = table[rule], cuts[rule]
        for at in range(indptr[row], indptr[row + 1]):
            label = indices[uintp(at)]
            a, b = ab[uintp(2 * label)], ab[uintp(2 * label + 1)]
            chosen[uintp(end)] = label
            end += (data[uintp(at)] * a + b >= cut) != (b >= cut)
        ends[row + 1] = end


@kernel
def select_class(
    proba: Array,
    matrices: Array,
    which: Array,
    gains: Array,
    chosen: Array,
    every_gain: Array,
) -> None:
    """Choose ``argmax(p @ G)``, with the rows of G padded to whole vectors.

    ``gains`` has four rows of room, then one with 0 for a class and -inf for padding.
    Four rows are summed together, so that no addition waits for the one before it.
    ``every_gain`` gets the rows of ``p @ G``, unless it is empty.
    """
    n_classes, width = matrices.shape[1:]
    last, size = len(proba) - 1, n_classes * width
    for first in range(0, len(proba), 4):
        rows = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        p0, p1, p2, p3 = proba[rows[0]], proba[rows[1]], proba[rows[2]], proba[rows[3]]
        r0 = r1 = r2 = r3 = 0
        if len(which):
            r0, r1 = which[rows[0]] * size, which[rows[1]] * size
            r2, r3 = which[rows[2]] * size, which[rows[3]] * size
        for j in range(0, width, LANES):
            g0 = g1 = g2 = g3 = load(gains, 4 * width + j)
            for i in range(n_classes):
                at = i * width + j
                g0 = multiply_add(splat(gains, p0[i]), load(matrices, r0 + at), g0)
                g1 = multiply_add(splat(gains, p1[i]), load(matrices, r1 + at), g1)
                g2 = multiply_add(splat(gains, p2[i]), load(matrices, r2 + at), g2)
                g3 = multiply_add(splat(gains, p3[i]), load(matrices, r3 + at), g3)
            store(gains, j, g0)
            store(gains, width + j, g1)
            store(gains, 2 * width + j, g2)
            store(gains, 3 * width + j, g3)
        for i in range(4):
            chosen[rows[i]] = argmax(gains[i], width)
            if len(every_gain):
                _append(gains[i], n_classes, every_gain, rows[i] * n_classes)


@helper
def _load_or_pad(values: Array, at: int) -> Array:
    if at + LANES <= len(values):
        return load(values, at)
    vector = splat(values, 0)
    for lane in range(len(values) - at):
        vector = insert(vector, lane, values[at + lane])
    return vector


@helper
def _append(values: Array, size: int, out: Array, end: int) -> int:
    for i in range(size):
        out[uintp(end + i)] = values[uintp(i)]
    return end + size

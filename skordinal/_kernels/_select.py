"""Kernels that apply rules to a block of rows.

Each writes the chosen labels of row i to ``chosen[ends[i] : ends[i + 1]]``. Row i uses
rule ``which[i]``, or rule 0 if ``which`` is empty. Indices are cast to unsigned in the
inner loops, which spares numba's check for negative ones.

A row gets the labels whose gain reaches ``cuts[rule]``, but at least its ``fewest``
best and at most its ``most`` best. Ties go to the lower index.

Kernels allocate nothing, so ``gains`` and ``labels`` are scratch space from the caller.
"""

import numpy as np
from numba import uintp

from skordinal._data._types import Array
from skordinal._kernels._cells import row_of_each, tiles
from skordinal._kernels._jit import deferred_kernel, helper
from skordinal._kernels._simd import (
    LANES,
    at_least,
    count_bits,
    insert,
    kth_largest,
    largest,
    load,
    lowest_bit,
    maximum,
    maximum_of_bits,
    multiply_add,
    prefetch,
    rank_tile,
    splat,
    store,
)

# How many entries ahead of the loop to prefetch. Nearer ones arrive too late, and
# farther ones leave the cache before they are read.
_PREFETCH_DISTANCE = 1024


def _select_few_in_numpy(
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
    shared = a, b, cuts, which, gains, labels, ends, chosen
    _select_dense_in_numpy(proba, n_labels, fewest, len(levels), *shared)


@deferred_kernel(_select_few_in_numpy)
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
    """Do what `select_dense` does, faster, for a small ``most``.

    ``LANES`` rows are ranked at once, each in one lane of a vector. ``most`` comes as
    the length of the tuple ``levels``, which makes it a constant for the compiler.
    """
    k = len(levels)
    width = a.shape[1]
    n_rows = len(ends) - 1
    # A square tile of gains comes first in the scratch space, and then the top lists.
    best = gains[LANES * LANES :]
    start = -LANES * n_labels
    for first in range(0, n_rows, LANES):
        size = min(LANES, n_rows - first)
        for level in range(k):
            store(best, level * LANES, splat(best, -np.inf))
        start += LANES * n_labels
        tile_end = start + (LANES - 1) * n_labels + width
        is_full_under_one_rule = not len(which) and tile_end <= len(proba)
        for j in range(0, width, LANES):
            ahead = start + j * LANES + max(LANES * n_labels, _PREFETCH_DISTANCE)
            for lane in range(LANES):
                prefetch(proba, ahead + lane * LANES)
            if is_full_under_one_rule:
                slope = load(a, j)
                offset = load(b, j)
                for lane in range(LANES):
                    p = load(proba, start + lane * n_labels + j)
                    store(gains, lane * LANES, multiply_add(p, slope, offset))
            else:
                for lane in range(size):
                    at = j + (which[uintp(first + lane)] * width if len(which) else 0)
                    p = _load_or_pad(proba, start + lane * n_labels + j)
                    gain = multiply_add(p, load(a, at), load(b, at))
                    store(gains, lane * LANES, gain)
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


def _choose_in_numpy(gains: Array, fewest: int, most: int, cuts: Array) -> Array:
    """Mark each row's chosen gains, of which equal ones go to the first column."""
    wanted = gains >= cuts[..., None]
    sizes = wanted.sum(axis=1, keepdims=True)
    allowed = sizes.clip(fewest, most)
    if np.array_equal(sizes, allowed):
        return wanted
    last = np.take_along_axis(np.sort(gains), -np.maximum(allowed, 1), axis=1)
    above = gains > last
    tied = gains == last
    room = allowed - above.sum(axis=1, keepdims=True)
    return above | (tied & (tied.cumsum(axis=1) <= room))


def _select_dense_in_numpy(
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
) -> bool:
    rules = which if len(which) else 0
    gains = proba.reshape(-1, n_labels) * a[rules, :n_labels] + b[rules, :n_labels]
    if fewest == most == 1:
        ends[:] = np.arange(len(ends))
        chosen[:] = gains.argmax(axis=1)
    else:
        is_chosen = _choose_in_numpy(gains, fewest, most, cuts[rules])
        ends[1:] = np.cumsum(is_chosen.sum(axis=1))
        chosen[: ends[-1]] = np.nonzero(is_chosen)[1]
    return False


@deferred_kernel(_select_dense_in_numpy)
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
) -> bool:
    """Choose among the gains ``a * p + b`` of dense rows.

    ``proba`` is flat. Rows of ``a`` and ``b`` are padded to whole vectors with 0 and
    -inf, so what is read past the end of a row of ``proba`` can never be chosen.

    Return whether every value surely lies from 0 to 1, which saves a pass to check it.
    """
    width = a.shape[1]
    # By their bits, negative floats and NaN come after all those from 0 to 1.
    extreme = splat(gains, 0)
    end = 0
    for row in range(len(ends) - 1):
        rule = which[row] if len(which) else 0
        cut = cuts[rule]
        start = rule * width
        best = splat(gains, -np.inf)
        for j in range(0, width, LANES):
            at = row * n_labels + j
            prefetch(proba, at + _PREFETCH_DISTANCE)
            p = _load_or_pad(proba, at)
            extreme = maximum_of_bits(extreme, p)
            gain = multiply_add(p, load(a, start + j), load(b, start + j))
            store(gains, j, gain)
            best = maximum(best, gain)

        floor = _floor_gain(gains, best, fewest, most, cut)
        found = _positions_reaching(gains, width, floor, labels)
        if found > (fewest if floor < cut else most):
            for i in range(found):
                gains[uintp(i)] = gains[uintp(labels[uintp(i)])]
            found = _keep_chosen(gains, labels, found, fewest, most, cut)
        end = _append(labels, found, chosen, end)
        ends[row + 1] = end
    # A lane that holds -0.0 may hide anything, so a lane of zeros does not pass.
    is_positive = at_least(extreme, splat(gains, np.finfo(gains.dtype).tiny))
    return count_bits(is_positive & at_least(splat(gains, 1), extreme)) == LANES


def _select_sparse_in_numpy(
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
    n_rows = len(ends) - 1
    n_labels = len(stored_in)
    rules = which if len(which) else np.zeros(n_rows, np.intp)
    # A row's candidates are its stored labels, and those with the largest b.
    offered = (by_offset[rules] + n_labels * np.arange(n_rows)[:, None]).ravel()
    stored = row_of_each(indptr) * n_labels + indices
    cells, first = np.unique(np.r_[stored, offered], return_index=True)
    rows, labels = np.divmod(cells, n_labels)
    p = np.r_[data, np.zeros(len(offered), data.dtype)][first]
    gains = p * table[rules[rows], 2 * labels] + table[rules[rows], 2 * labels + 1]
    columns = np.arange(len(rows)) - np.searchsorted(rows, np.arange(n_rows))[rows]
    by_row = np.full((n_rows, columns.max() + 1), -np.inf, gains.dtype)
    by_row[rows, columns] = gains
    is_chosen = _choose_in_numpy(by_row, fewest, most, cuts[rules])
    ends[1:] = np.cumsum(is_chosen.sum(axis=1))
    chosen[: ends[-1]] = labels[is_chosen[rows, columns]]
    if len(chosen_gains):
        chosen_gains[:] = by_row[is_chosen]


@deferred_kernel(_select_sparse_in_numpy)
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
        start = indptr[row]
        size = indptr[row + 1] - start
        for i in range(size):
            j = uintp(2 * indices[uintp(start + i)])
            gains[uintp(i)] = data[uintp(start + i)] * ab[j] + ab[j + uintp(1)]
        best = splat(gains, -np.inf)
        store(gains, size, best)
        for i in range(0, size, LANES):
            prefetch(data, start + i + _PREFETCH_DISTANCE)
            prefetch(indices, start + i + _PREFETCH_DISTANCE)
            best = maximum(best, load(gains, i))

        floor = _floor_gain(gains, best, fewest, most, cuts[rule])
        found = _positions_reaching(gains, size, floor, labels)
        for i in range(found):
            at = labels[uintp(i)]
            gains[uintp(i)] = gains[uintp(at)]
            labels[uintp(i)] = indices[uintp(start + at)]

        # Unstored labels compete too, if the largest b reaches the floor.
        if ab[2 * by_offset[rule, 0] + 1] >= floor:
            for i in range(size):
                stored_in[uintp(indices[uintp(start + i)])] = row
            enough = found + most_unstored
            for label in by_offset[rule]:
                if found == enough or ab[2 * label + 1] < floor:
                    break
                if stored_in[label] != row:
                    gains[found] = ab[2 * label + 1]
                    labels[found] = label
                    found += 1

        if found > fewest:
            found = _keep_chosen(gains, labels, found, fewest, most, cuts[rule])
        if len(chosen_gains):
            _append(gains, found, chosen_gains, end)
        end = _append(labels, found, chosen, end)
        ends[row + 1] = end


def _select_flips_in_numpy(
    indptr: Array,
    indices: Array,
    data: Array,
    ab: Array,
    cut: float,
    ends: Array,
    chosen: Array,
) -> None:
    b = ab[2 * indices + 1]
    flips = (data * ab[2 * indices] + b >= cut) != (b >= cut)
    ends[:] = np.r_[0, np.cumsum(flips)][indptr]
    chosen[: ends[-1]] = indices[flips]


@deferred_kernel(_select_flips_in_numpy)
def select_flips(
    indptr: Array,
    indices: Array,
    data: Array,
    ab: Array,
    cut: float,
    ends: Array,
    chosen: Array,
) -> None:
    """List the stored labels whose decision is not what a probability of 0 gets.

    There is one rule, whose a and b are interleaved in ``ab``.
    """
    end = 0
    for row in range(len(ends) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            label = indices[uintp(at)]
            a = ab[uintp(2 * label)]
            b = ab[uintp(2 * label + 1)]
            # Always writing, and advancing only on a flip, avoids a random branch.
            chosen[uintp(end)] = label
            end += (data[uintp(at)] * a + b >= cut) != (b >= cut)
        ends[row + 1] = end


def _select_class_in_numpy(
    proba: Array, matrices: Array, which: Array, gains: Array, chosen: Array
) -> None:
    n_decisions = np.count_nonzero(~np.isnan(matrices[0, 0]))
    for rows in tiles(len(proba), matrices.shape[1]):
        own = matrices[which[rows] if len(which) else 0, :, :n_decisions]
        # A sum along any axis but the last adds in order, as the kernel does.
        totals = np.add.reduce(np.multiply(proba[rows, :, None], own, order="C"), 1)
        chosen[rows] = totals.argmax(axis=1)
        if len(gains) == len(proba):
            gains[rows, :n_decisions] = totals


@deferred_kernel(_select_class_in_numpy)
def select_class(
    proba: Array, matrices: Array, which: Array, gains: Array, chosen: Array
) -> None:
    """Choose ``argmax(p @ G)``, with the rows of G padded to whole vectors by NaN.

    ``gains`` gets ``p @ G``. It has a padded row for each row or, as scratch, for
    ``LANES`` of them. So many take turns at a part of G while it is in the cache.
    """
    n_classes, width = matrices.shape[1:]
    for first in range(0, len(proba), LANES):
        size = min(LANES, len(proba) - first)
        tile = gains[first if len(gains) == len(proba) else 0 :]
        for j in range(0, width, LANES):
            for row in range(first, first + size):
                at = j + (which[row] * n_classes * width if len(which) else 0)
                total = splat(gains, 0)
                for i in range(n_classes):
                    p = splat(gains, proba[uintp(row), i])
                    total = multiply_add(p, load(matrices, at + i * width), total)
                store(tile[row - first], j, total)
        for i in range(size):
            chosen[first + i] = _argmax(tile[i], width)


@helper
def _load_or_pad(values: Array, at: int) -> Array:
    """Read one vector, with zeros for what lies past the end of the array."""
    if at + LANES <= len(values):
        return load(values, at)
    vector = splat(values, 0)
    for lane in range(len(values) - at):
        vector = insert(vector, lane, values[at + lane])
    return vector


@helper
def _append(values: Array, size: int, out: Array, end: int) -> int:
    """Copy the first ``size`` values to ``out[end:]``, and return the new end."""
    for i in range(size):
        out[uintp(end + i)] = values[uintp(i)]
    return end + size


@helper
def _floor_gain(gains: Array, best: Array, fewest: int, most: int, cut: float) -> float:
    """Return a finite gain that every chosen label reaches."""
    floor = _lower_bound_of_kth(gains, best, most)
    if floor >= cut:
        return floor
    return min(cut, _lower_bound_of_kth(gains, best, fewest)) if fewest else cut


@helper
def _lower_bound_of_kth(gains: Array, best: Array, k: int) -> float:
    """Return a finite value that is no more than the k-th largest gain.

    ``best`` holds the largest gain in each lane. Those are distinct entries, so the
    k-th largest of them will do, and is seldom much less.
    """
    lowest = np.finfo(gains.dtype).min
    return max(kth_largest(best, k), lowest) if k <= LANES else lowest


@helper
def _argmax(gains: Array, size: int) -> int:
    """Return the first position of the largest gain that is not NaN."""
    best = splat(gains, -np.inf)
    for i in range(0, size, LANES):
        best = maximum(load(gains, i), best)
    value = largest(best)
    first = 0
    for i in range(size - LANES, -1, -LANES):
        bits = at_least(load(gains, i), splat(gains, value))
        first = i + lowest_bit(bits) if bits else first
    return first


@helper
def _positions_reaching(gains: Array, size: int, floor: float, out: Array) -> int:
    """List the positions that reach ``floor``, in order, and return their number.

    ``out`` must have a vector of room beyond them.
    """
    found = 0
    floors = splat(gains, floor)
    for word in range(0, size, 64):
        bits = 0
        for shift in range(0, min(64, size - word), LANES):
            bits |= at_least(load(gains, word + shift), floors) << shift
        # Writing some too many costs less than a branch that cannot be predicted.
        at = found
        found += count_bits(bits)
        while True:
            for i in range(4):
                out[uintp(at + i)] = word + lowest_bit(bits)
                bits &= bits - 1
            at += 4
            if not bits:
                break
    return found


@helper
def _keep_chosen(
    gains: Array, labels: Array, size: int, fewest: int, most: int, cut: float
) -> int:
    """Move the chosen candidates to the front, and return their number."""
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
                gains[uintp(i)] = gains[at]
                labels[uintp(i)] = labels[at]
                bits &= bits - 1
            return k
    return _keep_best(gains, labels, size, k)


@helper
def _keep_best(gains: Array, labels: Array, size: int, k: int) -> int:
    """Move the k best candidates to the front."""
    heapify(gains, labels, k)
    for i in range(k, size):
        if _beats(gains[uintp(i)], labels[uintp(i)], gains[0], labels[0]):
            sink(gains, labels, k, 0, gains[i], labels[i])
    return k


@helper
def heapify(gains: Array, labels: Array, size: int) -> None:
    """Order the first candidates as a heap with the worst on top."""
    for i in range(size // 2 - 1, -1, -1):
        sink(gains, labels, size, i, gains[i], labels[i])


@helper
def sink(
    gains: Array, labels: Array, size: int, at: int, gain: float, label: int
) -> None:
    """Put a candidate in the heap at ``at``, or below it if it beats a child."""
    while 2 * at + 1 < size:
        left = uintp(2 * at + 1)
        right = uintp(min(2 * at + 2, size - 1))
        right_is_worse = _beats(gains[left], labels[left], gains[right], labels[right])
        worse = right if right_is_worse else left
        if not _beats(gain, label, gains[worse], labels[worse]):
            break
        gains[uintp(at)] = gains[worse]
        labels[uintp(at)] = labels[worse]
        at = 2 * at + 1 + right_is_worse
    gains[uintp(at)] = gain
    labels[uintp(at)] = label


@helper
def _beats(gain: float, label: int, other_gain: float, other_label: int) -> bool:
    """Return whether the first candidate ranks higher, without taking a branch."""
    return (gain > other_gain) | ((gain == other_gain) & (label < other_label))

"""Each row's set of labels with the best expected F1 or Jaccard score.

For independent labels, that set is the s most probable ones for some s. With
``G(t) = prod(1 - p + p * t)`` over the row, and ``1 / x`` written as the integral of
``t ** (x - 1)`` from 0 to 1, their expected scores are the integrals of

    F1:       2 * t**s * G(t) * sum(p / (1 - p + p * t))
    Jaccard:  t**(s - 1) * G(t) * sum(p) / prod(1 - p + p * t)

where the sums and the product run over the s labels.
"""

from functools import partial

import numpy as np
from scipy.special import roots_sh_legendre

from skordinal._data._types import Array, Csr, Matrix
from skordinal._data._validation import Budget, budget_range
from skordinal._kernels._cells import (
    Cells,
    cells_of,
    decide_in_spans,
    label_at,
    value_of,
)
from skordinal._kernels._jit import kernel
from skordinal._kernels._select import heapify, sink

# The integrals are exact up to this many labels. Beyond it they are accurate to 1e-9
# while a row's chosen and expected labels number fewer than 200.
_N_NODES = 32
# A label raises a row's score only if its probability is above about half that score.
# The search stops at this share of it: a lower one is slower, and a higher one may stop
# too soon.
_PRUNE_RATIO = 0.25


def best_sets(proba: Matrix, k: Budget, jaccard: bool) -> Csr:
    """Return boolean decisions. Ties go to the lower index."""
    n_labels = proba.shape[1]
    cells = cells_of(proba)
    fewest, most = budget_range(k, n_labels)
    nodes = np.array(roots_sh_legendre(_N_NODES))
    scratch = np.empty(n_labels), np.empty(n_labels, np.int32), np.empty((2, _N_NODES))
    decide = partial(_best_sets, cells, fewest, most, jaccard, nodes, scratch)
    return decide_in_spans(decide, np.diff(cells.starts) + fewest, most, n_labels)


@kernel
def _best_sets(
    cells: Cells,
    fewest: int,
    most: int,
    jaccard: bool,
    nodes: Array,
    scratch: tuple[Array, Array, Array],
    span: tuple[int, int],
    sizes: Array,
    out: Array,
) -> int:
    """Write each row's number of labels, and the labels. Return how many in all.

    ``nodes`` has the points t of the quadrature in its first row, and their weights in
    its second.
    """
    values, starts, _ = cells
    # The heap has the worst on top, so it gets the probabilities and labels negated.
    keys, labels, integrands = scratch
    t = nodes[0]
    product = integrands[0]
    total = integrands[1]
    n_filled = 0
    for row in range(span[0], span[1]):
        for q in range(len(t)):
            product[q] = nodes[1, q]
            total[q] = 0.0
        n_candidates = 0
        for at in range(starts[row], starts[row + 1]):
            p = np.float64(values[at])
            if p > 0:
                keys[n_candidates] = -p
                labels[n_candidates] = -label_at(cells, row, at)
                n_candidates += 1
                for q in range(len(t)):
                    product[q] *= 1 - p + p * t[q]
        heapify(keys, labels, n_candidates)

        best = 0.0
        sizes[row] = fewest
        for size in range(1, min(n_candidates, most) + 1):
            p = -keys[0]
            if p < _PRUNE_RATIO * best:
                break
            out[n_filled + size - 1] = -labels[0]
            n_left = n_candidates - size
            sink(keys, labels, n_left, 0, keys[n_left], labels[n_left])
            score = 0.0
            for q in range(len(t)):
                factor = 1 - p + p * t[q]
                if jaccard:
                    product[q] *= t[q] / factor
                    total[q] += p / t[q]
                else:
                    product[q] *= t[q]
                    total[q] += 2 * p / factor
                score += product[q] * total[q]
            # A larger set must win by more than rounding.
            if size >= fewest and score > best * (1 + 1e-12):
                best = score
                sizes[row] = size

        # Labels of probability 0 make up the fewest that a row must get.
        label = 0
        while n_candidates < fewest:
            if value_of(cells, row, label) <= 0:
                out[n_filled + n_candidates] = label
                n_candidates += 1
            label += 1
        n_filled += sizes[row]
    return n_filled

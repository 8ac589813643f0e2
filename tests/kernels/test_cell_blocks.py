import numpy as np
import pytest
import scipy.sparse as sp

from skordinal._kernels import _cells

VALUES = np.random.default_rng(0).random((23, 5)).round()


@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, sp.csr_array])
def test_blocks_hold_every_cell_once_and_in_its_place(hold, monkeypatch):
    monkeypatch.setattr(_cells, "_BLOCK_CELLS", 12)
    matrix = hold(VALUES)
    stored = matrix.data if sp.issparse(matrix) else VALUES.ravel()
    parts = []
    for rows, entries, (values, starts, labels) in _cells.cell_blocks(matrix):
        np.testing.assert_array_equal(values, stored[entries])
        columns = labels if sp.issparse(matrix) else np.arange(len(values)) % 5
        shape = rows.stop - rows.start, 5
        parts.append(sp.csr_array((values, columns, starts), shape).toarray())
    assert len(parts) > 3
    np.testing.assert_array_equal(np.vstack(parts), VALUES)

"""The bundled wine data, and synthetic probabilities."""

from importlib.resources import files
from numbers import Integral

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from skordinal._data._containers import row_slices
from skordinal._data._messages import import_extra
from skordinal._data._types import Array, Floats, Foreign, Matrix, Seed
from skordinal._data._validation import check_option, check_parameter

__all__ = ["load_wine_quality", "make_label_probabilities"]


_COLORS = {"red": ["red"], "white": ["white"], "both": ["red", "white"]}


# Rows are drawn in blocks of about this many cells, which bounds the temporary memory.
# Another size would give other data for the same seed.
_BLOCK_CELLS = 2**22


def load_wine_quality(
    color: str = "red", *, return_X_y: bool = False, as_frame: bool = False
) -> Bunch | tuple[Array | Foreign, Array | Foreign]:
    """Load the Wine Quality data (Cortez et al. 2009, CC BY 4.0), an ordinal task.

    Parameters
    ----------
    color : {"red", "white", "both"}, default="red"
        1,599 red wines, 4,898 white, or the red followed by the white. "both" adds a
        twelfth feature, ``is_red``.
    return_X_y : bool, default=False
        Return ``(data, target)`` in place of a Bunch.
    as_frame : bool, default=False
        Return pandas objects.

    Returns
    -------
    Bunch or tuple
        ``data`` (11 measurements), ``target`` (grades from 3 to 9), ``feature_names``,
        ``target_names``, ``frame`` (None unless ``as_frame``) and ``DESCR``.

    Examples
    --------
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> X.shape, y[:4]
    ((1599, 11), array([5, 5, 5, 6]))
    """
    check_option(color, "color", _COLORS)
    folder = files("skordinal.datasets") / "data"
    tables = []
    for name in _COLORS[color]:
        text = (folder / f"winequality-{name}.csv").read_text("utf-8")
        header, *lines = text.splitlines()
        tables.append(np.loadtxt(lines, delimiter=";"))
    *feature_names, target_name = header.replace('"', "").split(";")
    table = np.vstack(tables)
    data: Array | Foreign = np.ascontiguousarray(table[:, :-1])
    target: Array | Foreign = table[:, -1].astype(np.int64)
    if color == "both":
        is_red = np.arange(len(data)) < len(tables[0])
        data = np.column_stack([data, is_red])
        feature_names.append("is_red")

    frame = None
    if as_frame:
        pandas = import_extra("pandas", "as_frame=True")
        data = pandas.DataFrame(data, columns=feature_names)
        target = pandas.Series(target, name=target_name)
        frame = data.join(target)
    if return_X_y:
        return data, target
    return Bunch(
        data=data,
        target=target,
        frame=frame,
        feature_names=feature_names,
        target_names=np.unique(target),
        DESCR=(folder / "wine_quality.rst").read_text("utf-8"),
    )


def make_label_probabilities(
    n_samples: int = 1000,
    n_labels: int = 20,
    *,
    n_stored: int | None = None,
    random_state: Seed | np.random.Generator = None,
) -> tuple[Matrix, Matrix]:
    """Draw probabilities for long-tailed labels, and labels from those probabilities.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_labels : int, default=20
        The number of labels. Their frequencies fall as a power of their index.
    n_stored : int, default=None
        If given, return CSR matrices with up to this many probabilities per row.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    y_true, y_proba : ndarray or csr_matrix of shape (n_samples, n_labels)
        The labels, 0 or 1, and their probabilities, both float32.

    Examples
    --------
    >>> from skordinal.datasets import make_label_probabilities
    >>> y_true, y_proba = make_label_probabilities(100, 5000, n_stored=10)
    >>> y_proba.shape, y_proba.nnz <= 1000
    ((100, 5000), True)
    """
    check_parameter(n_samples, "n_samples", Integral, min_val=1)
    check_parameter(n_labels, "n_labels", Integral, min_val=1)
    if n_stored is not None:
        check_parameter(n_stored, "n_stored", Integral, min_val=1)
    rng = np.random.default_rng(random_state)
    true_blocks = []
    proba_blocks = []
    for rows in row_slices(n_samples, _BLOCK_CELLS // (n_stored or n_labels)):
        n_rows = rows.stop - rows.start
        if n_stored is None:
            y_true, y_proba = _draw_dense(n_rows, n_labels, rng)
        else:
            y_true, y_proba = _draw_sparse(n_rows, n_labels, n_stored, rng)
        true_blocks.append(y_true)
        proba_blocks.append(y_proba)
    stack = np.vstack if n_stored is None else sp.vstack
    return stack(true_blocks), stack(proba_blocks)


def _draw_dense(
    n_rows: int, n_labels: int, rng: np.random.Generator
) -> tuple[Matrix, Matrix]:
    """Draw labels and probabilities whose odds fall as a power of the label's index."""
    median_odds = 0.3 / np.arange(1, n_labels + 1) ** 0.8
    return _draw_cells(median_odds, (n_rows, n_labels), rng)


def _draw_sparse(
    n_rows: int, n_labels: int, n_stored: int, rng: np.random.Generator
) -> tuple[Matrix, Matrix]:
    """Draw labels and probabilities for up to ``n_stored`` labels of each row."""
    # The cube of a uniform number favours the first labels, which makes a long tail.
    labels = (n_labels * rng.random((n_rows, n_stored)) ** 3).astype(np.int32)
    indptr = np.arange(n_rows + 1) * n_stored
    y_proba = sp.csr_matrix(
        (np.ones(labels.size, np.float32), labels.ravel(), indptr), (n_rows, n_labels)
    )
    y_proba.sum_duplicates()
    y_true = y_proba.copy()
    y_true.data, y_proba.data = _draw_cells(0.02, (y_proba.nnz,), rng)
    y_true.eliminate_zeros()
    return y_true, y_proba


def _draw_cells(
    median_odds: Floats | float, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return labels and the probabilities behind them, whose odds are log-normal."""
    odds = median_odds * np.exp(1.5 * rng.standard_normal(shape, dtype=np.float32))
    y_proba = (odds / (1 + odds)).astype(np.float32)
    y_true = (rng.random(shape, dtype=np.float32) < y_proba).astype(np.float32)
    return y_true, y_proba

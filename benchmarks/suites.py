"""The public data sets that the benchmarks run on, read from a folder of .npz files."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

ORDINAL = [
    "wine_red",
    "wine_white",
    "abalone",
    "era",
    "lev",
    "swd",
    "eucalyptus",
    "wvs_poverty",
]
MULTICLASS = [*ORDINAL, "satimage", "page_blocks", "yeast_uci", "glass", "thyroid_ann"]
MULTILABEL = ["yeast_ml", "medical", "enron", "bibtex", "corel5k", "rcv1_subset1"]

# Kept out of every choice of method, so that they can confirm it.
CONFIRMING_ORDINAL = ["diamonds_cut", "calhousing10", "sst5"]
CONFIRMING_MULTICLASS = [*CONFIRMING_ORDINAL, "covtype20k", "shuttle"]
CONFIRMING_MULTILABEL = ["delicious", "goemotions"]
CONFIRMING = [*CONFIRMING_MULTICLASS, *CONFIRMING_MULTILABEL]


def load(folder, name):
    """Read one data set, with its rows in the stored order (some are sorted).

    Returns a Bunch of ``X`` (a dense array that may hold NaN, a CSR array, or an
    array of texts), ``y`` (class indices, which are ranks on the ordinal sets, or a
    dense int64 indicator), and ``class_names``, ``is_test``, ``is_dev`` and
    ``group``, each None where the set has none.
    """
    with np.load(Path(folder) / f"{name}.npz", allow_pickle=False) as file:
        optional = ("class_names", "is_test", "is_dev", "group")
        return Bunch(
            X=_features(file),
            y=_targets(file),
            **{key: file.get(key) for key in optional},
        )


def _features(file):
    if "X_data" in file:
        parts = file["X_data"], file["X_indices"], file["X_indptr"]
        return sp.csr_array(parts, shape=tuple(file["X_shape"]))
    return file["text"].astype(object) if "text" in file else file["X"]


def _targets(file):
    if "y" in file:
        return file["y"].astype(np.int64)
    indices = file["Y_indices"]
    parts = np.ones(len(indices), dtype=np.int64), indices, file["Y_indptr"]
    return sp.csr_array(parts, shape=tuple(file["Y_shape"])).toarray()

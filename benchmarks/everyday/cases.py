"""The tables, the base models, and the ways in which a table is varied."""

import zlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

BASES = {
    "logistic": LogisticRegression(max_iter=200),
    "forest": RandomForestClassifier(15, min_samples_leaf=3, random_state=0),
}


@dataclass(frozen=True)
class Case:
    """A table and its split. ``train`` and ``test`` are positions of rows.

    ``weights`` and ``groups`` are for the training rows, and ``test_weights`` for the
    held-out ones.
    """

    name: str
    metric: str
    X: np.ndarray
    y: np.ndarray
    train: np.ndarray
    test: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    test_weights: np.ndarray | None = None


def load(folder, variation="file_order", step=1):
    """Yield every ``step``-th table in the order of their names, with a variation."""
    with np.load(Path(folder) / "everyday_tables.npz") as tables:
        names = sorted(key.removesuffix(":X") for key in tables if key.endswith(":X"))
        for name in names[::step]:
            is_train = tables[f"{name}:train"]
            case = Case(
                name=name,
                metric=str(tables[f"{name}:metric"]),
                X=tables[f"{name}:X"],
                y=tables[f"{name}:y"],
                train=np.flatnonzero(is_train),
                test=np.flatnonzero(~is_train),
            )
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            case = VARIATIONS[variation](case, rng)
            # A small or an early part of a table may hold nothing to learn.
            if len(np.unique(case.y[case.train])) > 1:
                yield case


def file_order(case, rng):
    return case


def few_rows(case, rng, n_rows):
    return replace(case, train=np.sort(rng.permutation(case.train)[:n_rows]))


def almost_useless(case, rng):
    """Give nine rows in ten the features of another row."""
    moved = np.flatnonzero(rng.random(len(case.y)) < 0.9)
    X = case.X.copy()
    X[moved] = X[rng.permutation(moved)]
    return replace(case, X=X)


def almost_perfect(case, rng):
    """Add columns that give the class away, but for 2% of rows name another row's."""
    hints = np.where(rng.random(len(case.y)) < 0.02, rng.permutation(case.y), case.y)
    columns = 3 * (hints[:, None] == np.unique(case.y))
    return replace(case, X=np.hstack([case.X, columns], dtype=case.X.dtype))


def class_of_three(case, rng):
    """Keep three training rows of the rarest class, and weight its test rows alike."""
    classes, counts = np.unique(case.y[case.train], return_counts=True)
    is_rare = case.y == classes[counts.argmin()]
    dropped = rng.permutation(case.train[is_rare[case.train]])[3:]
    return replace(
        case,
        train=np.setdiff1d(case.train, dropped),
        test_weights=np.where(is_rare[case.test], min(3 / counts.min(), 1), 1),
    )


def duplicates(case, rng):
    """Fill the training rows with copies of a fifth of them."""
    originals = rng.permutation(case.train)[: len(case.train) // 5]
    return replace(case, train=np.sort(rng.choice(originals, len(case.train))))


def grouped_duplicates(case, rng):
    case = duplicates(case, rng)
    return replace(case, groups=case.train)


def survey_weights(case, rng):
    """Give every row a whole weight around 1,000, from a log-normal distribution."""
    weights = np.ceil(1000 * rng.lognormal(size=len(case.y)))
    return replace(case, weights=weights[case.train], test_weights=weights[case.test])


def last_rows(case, rng):
    """Hold out the end of the file, as when the rows are in the order of time."""
    train, test = np.split(np.arange(len(case.y)), [len(case.train)])
    return replace(case, train=train, test=test)


VARIATIONS = {
    "file_order": file_order,
    "50_rows": partial(few_rows, n_rows=50),
    "200_rows": partial(few_rows, n_rows=200),
    "almost_useless": almost_useless,
    "almost_perfect": almost_perfect,
    "class_of_three": class_of_three,
    "duplicates": duplicates,
    "grouped_duplicates": grouped_duplicates,
    "survey_weights": survey_weights,
    "last_rows": last_rows,
}

"""The coverage and width of intervals: ``python -m benchmarks.intervals DATA_FOLDER``.

The base models' outputs are those of the benchmark of quality, and share its cache.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks import suites
from benchmarks.quality import bases
from skordinal import DecisionRule

LEVELS = [0.8, 0.9, 0.95]
BASES = ["logistic", "boosted", "forest", "ridge"]
# The peers run at these levels too, so that their width at any coverage is known.
GRID = np.round(np.arange(0.6, 0.996, 0.005), 3).tolist()


class Given(ClassifierMixin, BaseEstimator):
    """Hands MAPIE probabilities that are computed already."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def mapie_sets(train, y_train, test):
    """Return MAPIE's default sets, by row, class and level."""
    mapie = SplitConformalClassifier(Given().fit(train, y_train), confidence_level=GRID)
    with warnings.catch_warnings(action="ignore"):
        # It warns of a class that has no tuning row.
        return mapie.conformalize(train, y_train).predict_set(test)[1]


def rps_sets(train, y_train, test):
    """Return the conformal sets by ranked probability score, as `mapie_sets` does."""

    def scores(proba):
        steps = np.tri(proba.shape[1]).T
        return ((proba.cumsum(axis=1)[:, None] - steps) ** 2).sum(axis=2)

    true_scores = np.sort(scores(train)[np.arange(len(train)), y_train])
    ranks = np.ceil(np.array(GRID) * (len(train) + 1)).astype(int)
    return scores(test)[..., None] <= np.append(true_scores, np.inf)[ranks - 1]


def spans(sets, y):
    """Return whether the span of each set covers y, and its number of classes."""
    from_below = np.logical_or.accumulate(sets, axis=1)
    from_above = np.logical_or.accumulate(sets[:, ::-1], axis=1)[:, ::-1]
    filled = from_below & from_above
    return np.array([filled[np.arange(len(y)), y], filled.sum(axis=1)])


def run_split(split, n_classes):
    """Return each method's coverage and width, by held-out row and level."""
    rule = DecisionRule(
        "quadratic_kappa",
        response="score" if split.train.ndim == 1 else "proba",
        classes=range(n_classes),
        random_state=0,
    )
    ours = []
    for level in LEVELS:
        rule.set_params(interval_level=level).fit(split.train, split.y_train)
        low, high = rule.predict_interval(split.test).T
        ours.append([(low <= split.y_test) & (split.y_test <= high), high - low + 1])
    results = {"skordinal": np.moveaxis(ours, 0, -1)}

    for kind, calibration in {"own": None, "calibrated": "auto"}.items():
        rule.set_params(interval_level=None, calibration=calibration)
        train = rule.fit(split.train, split.y_train).calibrate(split.train)
        test = rule.calibrate(split.test)
        for peer, find_sets in {"rps": rps_sets, "mapie": mapie_sets}.items():
            sets = find_sets(train, split.y_train, test)
            results[f"{peer}_{kind}"] = spans(sets, split.y_test)
    return results


def run_pair(folder, name, base):
    """Yield a record for each level. Peers' widths are at skordinal's coverage."""
    n_classes = suites.load(folder, name).y.max() + 1
    splits = [run_split(each, n_classes) for each in bases.outputs(folder, name, base)]
    means = {
        method: np.concatenate([split[method] for split in splits], axis=1).mean(axis=1)
        for method in splits[0]
    }
    for level, coverage, width in zip(LEVELS, *means.pop("skordinal"), strict=True):
        widths = {peer: np.interp(coverage, *curve) for peer, curve in means.items()}
        place = {"set": name, "base": base, "level": level}
        yield place | {"coverage": 100 * coverage, "skordinal": width} | widths


def report(title, table):
    peers = list(table.filter(regex="rps|mapie"))
    by_level = table.drop(columns=["set", "base"]).groupby("level")
    print(f"\n== {title}: means over {len(table) // len(LEVELS)} pairs")
    print(by_level.mean().round(3).to_string())
    print("Lowest and highest coverage of a pair")
    print(by_level["coverage"].agg(["min", "max"]).round(1).to_string())
    print("Coverage by base")
    print(table.pivot_table("coverage", "level", "base").round(2).to_string())

    gaps = table[peers].rsub(table["skordinal"], axis=0)
    print("Pairs on which skordinal is wider")
    print((gaps > 0).groupby(table["level"]).sum().to_string())
    print("Standard error, over the data sets, of the difference in width")
    by_set = gaps.groupby([table["level"], table["set"]]).mean()
    print(by_set.groupby("level").sem().round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--bases", nargs="+", default=BASES)
    args = parser.parse_args()
    chosen = {"ordinal suite": suites.ORDINAL, "reserved": suites.CONFIRMING_ORDINAL}
    for title, names in chosen.items():
        records = [
            record
            for name, base in product(names, args.bases)
            if bases.affordable(name, base)
            for record in run_pair(args.folder, name, base)
        ]
        report(title, pd.DataFrame(records))


if __name__ == "__main__":
    main()

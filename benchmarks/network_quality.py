"""Compare ways to train a network on ordered classes, on held-out rows.

Run as ``python -m benchmarks.network_quality DATA_FOLDER``. Trained networks are kept
in ``benchmarks/.cache`` until the source of ``skordinal.nn`` changes, so a second run
repeats only the decision rule.
"""

import argparse
import warnings
from pathlib import Path

import joblib
import numpy as np
import torch
from sklearn.impute import SimpleImputer
from sklearn.metrics import cohen_kappa_score, log_loss
from sklearn.model_selection import StratifiedKFold

import skordinal.nn
from benchmarks.suites import ORDINAL, load
from skordinal.nn import OrdinalNetClassifier, WKLoss

BASELINE = "cross-entropy"
NETWORKS = {
    BASELINE: {"criterion": torch.nn.CrossEntropyLoss},
    "pure WKLoss": {"criterion": WKLoss},
    "default": {},
    "cumulative head": {"head": "cumulative"},
}
METHODS = [*NETWORKS, "CE + Frank-Wolfe"]
# Each measure, with the sign that makes higher better.
MEASURES = {"quadratic kappa": 1, "MAE": -1, "log loss": -1}
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
GOAL = 0.035

MEMORY = joblib.Memory(Path(__file__).parent / ".cache" / "networks", verbose=0)
SOURCES = sorted(Path(skordinal.nn.__file__).parent.glob("*.py"))
VERSION = joblib.hash([torch.__version__, *map(Path.read_bytes, SOURCES)])


@MEMORY.cache
def train(params, X, y, version):
    return OrdinalNetClassifier(**params).fit(X, y)


class CachedNet(OrdinalNetClassifier):
    """Trains each combination of parameters and rows once."""

    def fit(self, X, y):
        vars(self).update(vars(train(self.get_params(deep=False), X, y, VERSION)))
        return self


def make_model(method, classes, seed):
    settings = NETWORKS.get(method, NETWORKS[BASELINE])
    network = CachedNet(classes=classes, random_state=seed, **settings)
    if method in NETWORKS:
        return network
    return skordinal.FrankWolfeMetricClassifier(
        network,
        metric="quadratic_kappa",
        classes=classes,
        cv=FOLDS,
        probability=True,
        random_state=seed,
    )


def measure(model, X, y, classes):
    """Return the measures, then the number of grades ever predicted."""
    predicted = model.predict(X)
    # One dtype for all, since log_loss clips at the dtype's precision.
    proba = model.predict_proba(X).astype(np.float64)
    return [
        cohen_kappa_score(y, predicted, labels=classes, weights="quadratic"),
        np.abs(predicted - y).mean(),
        log_loss(y, proba / proba.sum(axis=1, keepdims=True), labels=classes),
        len(set(predicted)),
    ]


def cross_validate(data):
    """Return an array of folds by methods by measures."""
    classes = list(range(data.y.max() + 1))
    results = []
    for seed, (fit, test) in enumerate(FOLDS.split(data.X, data.y)):
        X = SimpleImputer().fit(data.X[fit]).transform(data.X)
        models = [make_model(method, classes, seed) for method in METHODS]
        results.append(
            [
                measure(model.fit(X[fit], data.y[fit]), X[test], data.y[test], classes)
                for model in models
            ]
        )
    return np.array(results)


def print_row(label, cells):
    print(f"{label:16}" + "".join(f"{cell:>19}" for cell in cells))


def print_paired(label, values):
    """Print the baseline's mean, then each method's difference and standard error."""
    change = values[:, 1:] - values[:, :1]
    errors = change.std(axis=0, ddof=1) / np.sqrt(len(change))
    pairs = zip(change.mean(axis=0), errors, strict=True)
    cells = [f"{mean:+.3f} ({error:.3f})" for mean, error in pairs]
    print_row(label, [f"{values[:, 0].mean():.3f}", *cells])


def report(results):
    """Print an array of sets by folds by methods by measures."""
    by_set = results.mean(axis=1)
    print("Differences from cross-entropy, with standard errors over a set's folds")
    print("and, for the mean, over the sets.")
    for i, (name, sign) in enumerate(MEASURES.items()):
        print()
        print_row(name, METHODS)
        for set_name, folds in zip(ORDINAL, results[..., i], strict=True):
            print_paired(set_name, folds)
        print_paired("mean", by_set[..., i])
        gains = sign * (by_set[:, 1:, i] - by_set[:, :1, i])
        tally = [f"{(gain > 0).sum()} / {(gain < 0).sum()}" for gain in gains.T]
        print_row("wins / losses", ["", *tally])
    print()
    print_row("grades predicted", [f"{n:.1f}" for n in by_set[..., -1].mean(axis=0)])
    kappa = by_set[..., 0].mean(axis=0)
    gain = kappa[METHODS.index("default")] - kappa[0]
    verdict = "met" if gain >= GOAL else "missed"
    print(f"\nThe default gains {gain:.3f} kappa, goal {GOAL}: {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of .npz data sets")
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    # The white wines have a grade of five rows, too few for the inner folds.
    warnings.filterwarnings("ignore", "Classes .* have fewer rows")
    report(np.array([cross_validate(load(folder, name)) for name in ORDINAL]))


if __name__ == "__main__":
    main()

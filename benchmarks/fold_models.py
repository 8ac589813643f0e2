"""Usage: python -m benchmarks.fold_models [--draws N] [--only TEXT]

Which of the folds' models should decide under constraints? Each draw fits the folds
once, tunes a rule for each bound, and computes its true rate on a whole population for
every way of using those models. Draws are kept on disk, so a run can be resumed.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.tree import DecisionTreeClassifier

from benchmarks.promises.populations import binary, graded, texts
from skordinal import FrankWolfeMetricClassifier
from skordinal.constraints import Constraint
from skordinal.constraints._bounds import InfeasibleError
from skordinal.metrics import cost

N_ROWS = 1000
MODELS = {
    "text": make_pipeline(TfidfTransformer(), LogisticRegression()),
    "logistic": LogisticRegression(),
    "LightGBM": LGBMClassifier(n_estimators=60, verbose=-1, n_jobs=1),
    "forest": RandomForestClassifier(30),
    "tree": DecisionTreeClassifier(),
    "one neighbour": KNeighborsClassifier(1),
}
# The model, its population and the number of folds.
CELLS = [
    ("text", texts, 5),
    ("LightGBM", binary, 5),
    ("forest", binary, 5),
    ("tree", binary, 5),
    ("text", texts, 2),
    ("LightGBM", binary, 2),
    ("forest", binary, 2),
    ("logistic", graded, 5),
    ("forest", graded, 5),
    ("tree", graded, 5),
    ("one neighbour", graded, 5),
]
# The rate of the highest class that is bounded, the bound and its confidence.
BOUNDS = {
    "cap": ("selection_rate", 0.05, None),
    "promised cap": ("selection_rate", 0.05, 0.95),
    "floor of 0.8": ("recall", 0.8, 0.95),
    "floor of 0.3": ("recall", 0.3, 0.95),
}


def binding(bound, n_classes):
    """Return a bound's constraint, and costs that push the rule against it."""
    rate, value, level = BOUNDS[bound]
    costs = 1 - np.eye(n_classes)
    if rate == "recall":
        costs[:, -1] *= 20
        side = {"at_least": value}
    else:
        costs[-1] *= 20
        side = {"at_most": value}
    constraint = Constraint(rate, label=n_classes - 1, confidence_level=level, **side)
    return {"metric": cost(costs), "constraints": constraint}


def median(by_fold):
    medians = np.median(by_fold, axis=0)
    is_empty = ~medians.any(axis=1)
    medians[is_empty] = by_fold[:, is_empty].mean(axis=0)
    return normalize(medians, "l1")


def true_rates(flagged, population):
    """Return the highest class's rates, given each point's chance of that decision."""
    positive = population.proba[:, -1]
    return {
        "selection_rate": flagged.mean(),
        "recall": flagged @ positive / positive.sum(),
    }


def trial(name, population, n_folds, seed):
    """Return a record for each bound that was not refused, and each way to decide."""
    points, y = population.draw(N_ROWS, seed)
    # The forests and the trees take their seeds from here.
    np.random.seed(seed)  # noqa: NPY002
    model = FrankWolfeMetricClassifier(
        MODELS[name], metric="accuracy", cv=n_folds, store_outputs=True, random_state=0
    ).fit(population.X[points], y)
    by_fold = np.array([fold.predict_proba(population.X) for fold in model.estimators_])
    medians = median(by_fold)
    records = []
    for bound in BOUNDS:
        try:
            rule = model.retune(**binding(bound, len(model.classes_))).decision_
        except InfeasibleError:
            continue
        own = [rule.predict_policy(outputs)[:, -1] for outputs in by_fold]
        ways = [
            ("median", rule.predict_policy(medians)[:, -1]),
            ("drawn", np.mean(own, axis=0)),
            *(("fixed", flagged) for flagged in own),
        ]
        for way, flagged in ways:
            rates = true_rates(flagged, population)
            records.append({"seed": seed, "bound": bound, "way": way} | rates)
    return records


def records_of(path, cell, n_draws):
    """Run the draws that the file lacks, and return the records of all."""
    with path.open("a+") as file:
        file.seek(0)
        draws = list(map(json.loads, file))
        for seed in range(len(draws), n_draws):
            draws.append(trial(*cell, seed))
            print(json.dumps(draws[-1]), file=file, flush=True)
    return pd.DataFrame([record for draw in draws for record in draw])


def show(records):
    for (bound, way), rows in records.groupby(["bound", "way"], sort=False):
        rate, value, level = BOUNDS[bound]
        is_floor = rate == "recall"
        held = rows[rate] >= value if is_floor else rows[rate] <= value
        by_draw = rows.groupby("seed")[rate].mean()
        line = f"  {bound}, {way}, {len(by_draw)} draws: "
        line += f"{rate} {by_draw.mean():.4f} ({by_draw.sem():.4f})"
        if level is not None:
            line += f", held {held.mean():.0%}"
        other = "selection_rate" if is_floor else "recall"
        print(f"{line}, {other} {rows[other].mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--only", default="", help="a pattern for the cells' names")
    parser.add_argument(
        "--cache", type=Path, default=Path("benchmarks/.cache/fold_models")
    )
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    for name, make_population, n_folds in CELLS:
        population = make_population()
        title = f"{name}, {population.proba.shape[1]} classes, {n_folds} folds"
        if re.search(args.only, title):
            path = args.cache / f"{re.sub(r'[ ,]+', '_', title)}.jsonl"
            print(title, flush=True)
            show(records_of(path, (name, population, n_folds), args.draws))


if __name__ == "__main__":
    main()

"""Constrained rules on held-out rows, against other libraries and single thresholds."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from oxonfair import DataDict, FairPredictor, group_metrics
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.suites import load
from benchmarks.timing import best_time, describe_machine, time_ratio
from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal.constraints import (
    Constraint,
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
)
from skordinal.metrics import get_metric

FOLDS = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
HALVES = RepeatedStratifiedKFold(n_splits=2, n_repeats=10, random_state=0)


def logistic():
    return make_pipeline(
        SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=500)
    )


def gap(flagged, group, populations):
    return max(
        np.ptp([flagged[rows & (group == g)].mean() for g in np.unique(group)])
        for rows in populations
    )


def adult(folder):
    """Both tune one fitted model on its training rows. Scores are in expectation."""
    data = load(folder, "adult")
    X, test = np.column_stack([data.X, data.group]), data.is_test.astype(bool)
    train, y, group = ~test, data.y[test], data.group[test]
    base = logistic().fit(X[train], data.y[train])
    print(f"adult: untuned accuracy {base.score(X[test], y):.4f}")
    for name, constraint, populations in [
        ("demographic_parity", DemographicParity, [y >= 0]),
        ("equalized_odds", EqualizedOdds, [y == 0, y == 1]),
    ]:
        peer = ThresholdOptimizer(
            estimator=base,
            constraints=name,
            prefit=True,
            predict_method="predict_proba",
        )
        ours = FrankWolfeMetricClassifier(
            FrozenEstimator(base),
            metric="accuracy",
            constraints=constraint(-1, tolerance=0),
        )
        rows = X[train], data.y[train]
        seconds = [
            best_time(
                partial(peer.fit, *rows, sensitive_features=data.group[train]), 5
            )[0],
            best_time(partial(ours.fit, *rows), 5)[0],
        ]
        flagged = [
            peer._pmf_predict(X[test], sensitive_features=group)[:, 1],
            ours.predict_policy(X[test])[:, 1],
        ]
        right = [np.where(y, f, 1 - f) for f in flagged]
        print(f"  {name}: our fit is {seconds[0] / seconds[1]:.2f}x as fast")
        for who, f, r in zip(("fairlearn", "skordinal"), flagged, right, strict=True):
            widest = gap(f, group, populations)
            print(f"    {who}: accuracy {r.mean():.4f}, gap {widest:.4f}")
        change = pd.Series(right[1] - right[0])
        print(
            f"    difference {change.mean():+.4f} (standard error {change.sem():.4f})"
        )


def oxonfair_rule(proba, y, group, measure, tolerance):
    predictor = FairPredictor(None, DataDict(y, proba, group))
    predictor.fit(group_metrics.f1, measure, tolerance)
    return predictor


def our_rule(proba, y, group, constraint, tolerance):
    rule = DecisionRule("f1", constraints=constraint(0, tolerance=tolerance))
    return rule.fit(proba, y, sensitive_features=group[:, None])


def adult_f1(folder, tolerance=0.02):
    """Both tune on half of the rows that the model never saw, and score on the rest."""
    data = load(folder, "adult")
    X = np.column_stack([data.X, data.group])
    is_test = data.is_test.astype(bool)
    proba = logistic().fit(X[~is_test], data.y[~is_test]).predict_proba(X)
    columns = proba, data.y, data.group
    held_out = np.flatnonzero(is_test)
    for constraint, measure in [
        (DemographicParity, group_metrics.demographic_parity),
        (EqualOpportunity, group_metrics.equal_opportunity),
    ]:
        ours = partial(our_rule, constraint=constraint, tolerance=tolerance)
        peer = partial(oxonfair_rule, measure=measure, tolerance=tolerance)
        folds = []
        for tuning, scoring in HALVES.split(held_out, data.y[held_out]):
            tuned_on = [column[held_out[tuning]] for column in columns]
            new, y, group = (column[held_out[scoring]] for column in columns)
            policy = ours(*tuned_on).predict_policy(
                new, sensitive_features=group[:, None]
            )
            flagged = {
                "OxonFair": peer(*tuned_on).predict(DataDict(y, new, group)),
                "skordinal": policy[:, 1],
            }
            compared = y >= 0 if constraint is DemographicParity else y == 1
            fold = {}
            for who, f in flagged.items():
                fold[f"{who} F1"] = 2 * (f @ y) / (f.sum() + y.sum())
                fold[f"{who} gap"] = gap(f, group, [compared])
            for figure in "F1", "gap":
                difference = fold[f"skordinal {figure}"] - fold[f"OxonFair {figure}"]
                fold[f"difference in {figure}"] = difference
            folds.append(fold)
        summarise(f"adult, F1 under {constraint.__name__} within {tolerance}", folds)
        for rows in held_out[::2], np.flatnonzero(~is_test):
            timed = [column[rows] for column in columns]
            ratio = time_ratio(partial(ours, *timed), partial(peer, *timed), 7)
            print(f"  on {len(rows):,} rows our fit takes {ratio:.1f} times as long")


def summarise(title, folds):
    print(f"\n{title}: mean (standard error) over {len(folds)} held-out folds")
    for name, column in pd.DataFrame(folds).items():
        print(f"  {name}: {column.mean():.4f} ({column.sem():.4f})")


def mammography(folder, floor=0.8):
    data, folds = load(folder, "mammography"), []
    for train, test in FOLDS.split(data.X, data.y):
        X, y = data.X[train], data.y[train]
        model = FrankWolfeMetricClassifier(
            logistic(),
            metric="precision",
            constraints=Constraint("recall", at_least=floor),
        ).fit(X, y)
        scores = cross_val_predict(logistic(), X, y, method="predict_proba")[:, 1]
        precision, recall, thresholds = precision_recall_curve(y, scores)
        best = np.argmax(precision * (recall >= floor))
        flagged = {
            "threshold": model.estimator_.predict_proba(data.X[test])[:, 1]
            >= thresholds[best],
            "skordinal": model.predict_policy(data.X[test])[:, 1],
        }
        fold = {"out-of-fold difference": model.best_score_ - precision[best]}
        for who, f in flagged.items():
            hits = f @ data.y[test]
            fold[f"{who} precision"] = hits / f.sum()
            fold[f"{who} recall"] = hits / data.y[test].sum()
            fold[f"{who} violation"] = max(0, floor - fold[f"{who} recall"])
        fold["difference"] = fold["skordinal precision"] - fold["threshold precision"]
        folds.append(fold)
    summarise(f"mammography, precision with recall >= {floor}", folds)


def wine(folder, floor=0.3):
    """Grades 4 and 8, each under 4% of the white wines, are ranks 1 and 5."""
    data, folds, rare = load(folder, "wine_white"), [], {"grade 4": 1, "grade 8": 5}
    floors = [
        Constraint("recall", label=rank, at_least=floor) for rank in rare.values()
    ]
    for train, test in FOLDS.split(data.X, data.y):
        free, bound = (
            FrankWolfeMetricClassifier(
                logistic(), metric="quadratic_kappa", constraints=c, random_state=0
            ).fit(data.X[train], data.y[train])
            for c in (None, floors)
        )
        fold, y = {}, data.y[test]
        for who, model in {
            "argmax": free.estimator_,
            "free": free,
            "floors": bound,
        }.items():
            predicted = model.predict(data.X[test])
            fold[f"{who} kappa"] = get_metric("quadratic_kappa")(
                y, predicted, classes=range(7)
            )
            for grade, rank in rare.items():
                fold[f"{who} recall of {grade}"] = np.mean(predicted[y == rank] == rank)
        for grade in rare:
            fold[f"violation, {grade}"] = max(
                0, floor - fold[f"floors recall of {grade}"]
            )
        folds.append(fold)
    summarise(f"white wine, kappa with recalls >= {floor}", folds)


def report(folder):
    warnings.filterwarnings("ignore", "Classes .* have fewer rows")
    print(f"\n== constraints: {describe_machine()}")
    for benchmark in (adult, adult_f1, mammography, wine):
        benchmark(folder)

"""Costs in money and referral bands, beside the best possible and hand-written rules.

python -m benchmarks.triage DATA_FOLDER [--draws N]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import DecisionRule
from skordinal.constraints import Constraint
from skordinal.metrics import cost

# The decisions are approve, decline and refer. A bad loan loses half its amount, a good
# one that is declined forgoes 8% of it, and a review costs 100 and decides correctly.
REFER = 2
FLAT = np.array([[0, 0, 100], [0, 0, 100]])
PER_UNIT = np.array([[0, 0.08, 0], [0.5, 0, 0]])
PRICED = cost(FLAT, actions=[REFER], per_unit=PER_UNIT)
CAP = 0.1
CAPPED = Constraint("selection_rate", label=REFER, at_most=CAP)


def expected_costs(proba, amounts, flat=FLAT, per_unit=PER_UNIT):
    return proba @ flat + amounts[:, None] * (proba @ per_unit)


def savings_of_referral(costs):
    return costs[:, :REFER].min(axis=1) - costs[:, REFER]


def with_price_on_referrals(tuning_costs, costs):
    """Refer the rows that save more than all but a tenth of the tuning rows did."""
    price = max(np.quantile(savings_of_referral(tuning_costs), 1 - CAP), 0)
    is_referred = savings_of_referral(costs) > price
    return np.where(is_referred, REFER, costs[:, :REFER].argmin(axis=1))


def gap_to_linear_programme(seed):
    """Solve a random problem of 24 points, with a capped action, in both ways."""
    rng = np.random.default_rng(seed)
    n_points = 24
    n_classes = int(rng.integers(2, 5))
    size = n_classes + int(rng.integers(1, 3))
    proba = rng.dirichlet(np.ones(n_classes), n_points)
    amounts = rng.lognormal(0, 1, n_points)
    flat, per_unit = rng.random((2, n_classes, size)) * (1 - np.eye(n_classes, size))
    flat[:, n_classes:] *= 0.4
    per_unit[:, n_classes:] *= 0.4
    costs = expected_costs(proba, amounts, flat, per_unit) / n_points
    optimum = linprog(
        costs.ravel(),
        A_ub=[np.tile(np.eye(size)[-1], n_points) / n_points],
        b_ub=[CAP],
        A_eq=np.kron(np.eye(n_points), np.ones(size)),
        b_eq=np.ones(n_points),
    ).fun
    rule = DecisionRule(
        cost(flat, actions=range(n_classes, size), per_unit=per_unit),
        constraints=Constraint("selection_rate", label=size - 1, at_most=CAP),
        calibration=None,
        shrinkage=0,
        randomize=True,
    )
    # Each point occurs once with each class, weighted by that class's probability.
    rule.fit(
        proba.repeat(n_classes, axis=0),
        np.tile(np.arange(n_classes), n_points),
        proba.ravel(),
        amounts=amounts.repeat(n_classes),
    )
    return np.vdot(rule.predict_policy(proba, amounts=amounts), costs) - optimum


def generated_loans(n_rows, rng):
    risk = expit(rng.normal(-3, 1.2, n_rows))
    return np.c_[1 - risk, risk], rng.lognormal(9, 0.8, n_rows)


def against_the_best_possible(seed):
    """Tune on 8,000 generated loans, and take exact expected costs on 100,000."""
    rng = np.random.default_rng(seed)
    proba, amounts = generated_loans(8000, rng)
    y = (rng.random(8000) < proba[:, 1]).astype(int)
    rule = DecisionRule(PRICED, constraints=CAPPED).fit(proba, y, amounts=amounts)
    proba, amounts = generated_loans(100_000, rng)
    costs = expected_costs(proba, amounts)
    best = np.choose(with_price_on_referrals(costs, costs), costs.T).mean()
    policy = rule.predict_policy(proba, amounts=amounts)
    excess = np.vdot(policy, costs) / len(costs) / best - 1
    return {
        "excess cost, %": 100 * excess,
        "referred, %": 100 * policy[:, REFER].mean(),
    }


def against_brute_force(seed):
    """Return the excess cost of the default cuts on their 5,000 tuning rows."""
    rng = np.random.default_rng(seed)
    n_rows = 5000
    risk = np.sort(expit(rng.normal(rng.uniform(-2.2, -1.6), 0.9, n_rows)))
    y = (rng.random(n_rows) < risk).astype(int)
    positives = np.r_[0, y.cumsum()]
    negatives = np.arange(n_rows + 1) - positives
    upper = np.flatnonzero(positives <= 0.3 * positives[-1])[:, None]
    lower = np.maximum(upper - np.arange(int(CAP * n_rows) + 1), 0)
    false_alarms = negatives[-1] - negatives[upper]
    best = np.min(5 * positives[lower] + 0.3 * (upper - lower) + false_alarms) / n_rows
    metric = cost([[0, 1, 0.3], [5, 0, 0.3]], actions=[REFER])
    constraints = [CAPPED, Constraint("recall", label=1, at_least=0.7)]
    rule = DecisionRule(metric, constraints=constraints).fit(risk, y)
    exact = DecisionRule(metric, constraints=constraints, shrinkage=0, randomize=False)
    return {
        "default, excess %": 100 * (-rule.best_score_ / best - 1),
        "default, randomised": not hasattr(rule, "thresholds_"),
        "shrinkage=0, excess %": 100 * (-exact.fit(risk, y).best_score_ / best - 1),
    }


def on_real_loans(data, seed):
    """Return each rule's mean cost and share of referrals on the held-out 40%."""
    X, y, amounts = data
    train, test = train_test_split(
        np.arange(len(y)), test_size=0.4, stratify=y, random_state=seed
    )
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    tuning = cross_val_predict(
        model, X[train], y[train], cv=folds, method="predict_proba"
    )
    proba = model.fit(X[train], y[train]).predict_proba(X[test])

    rule = DecisionRule(PRICED, constraints=CAPPED, random_state=0)
    rule.fit(tuning, y[train], amounts=amounts[train])
    at_mean = cost(FLAT + amounts[train].mean() * PER_UNIT, actions=[REFER])
    flat_rule = DecisionRule(at_mean, constraints=CAPPED, random_state=0)
    decisions = {
        "with amounts": rule.predict(proba, amounts=amounts[test]),
        "without amounts": flat_rule.fit(tuning, y[train]).predict(proba),
        "hand-written": with_price_on_referrals(
            expected_costs(rule.calibrate(tuning), amounts[train]),
            expected_costs(rule.calibrate(proba), amounts[test]),
        ),
    }
    found = {}
    for name, decided in decisions.items():
        found[f"{name}, cost"] = PRICED(y[test], decided, amounts=amounts[test])
        found[f"{name}, referred %"] = 100 * np.mean(decided == REFER)
    return found


def show(title, rows):
    table = pd.DataFrame(rows).astype(float)
    print(title, table.agg(["mean", "sem", "min", "max"]).T.round(3), sep="\n")
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=30)
    args = parser.parse_args()
    seeds = range(args.draws)

    gaps = [gap_to_linear_programme(seed) for seed in range(100)]
    print(f"Largest gap to the linear programme: {np.abs(gaps).max():.1e}")
    show("Generated loans", map(against_the_best_possible, seeds))
    show("Two cuts against brute force", map(against_brute_force, seeds))
    loans = np.load(args.data / "lending_club.npz")
    data = loans["X"], loans["y"].astype(int), loans["amount"].astype(float)
    table = show("Lending Club", [on_real_loans(data, seed) for seed in seeds])
    for other in "without amounts", "hand-written":
        saving = table[f"{other}, cost"] - table["with amounts, cost"]
        print(
            f"Saving over {other}: {saving.mean():.1f} (SE {saving.sem():.1f}), "
            f"cheaper in {(saving > 0).sum()} splits and dearer in {(saving < 0).sum()}"
        )


if __name__ == "__main__":
    main()

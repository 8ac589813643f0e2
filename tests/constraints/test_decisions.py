"""Rates for which several decisions count as giving a label."""

import json
import pickle

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit, softmax
from scipy.stats import binom

from skordinal import DecisionRule
from skordinal.constraints import Constraint
from skordinal.metrics import cost

COSTS = np.array([[0, 1, 0.3], [4, 0, 0.3]])
TRIAGE = cost(COSTS, actions=["refer"])
CAUGHT = {"label": 1, "decisions": [1, "refer"]}


def rows(n=1000):
    rng = np.random.default_rng(0)
    p = expit(2 * rng.normal(size=n) - 2)
    return p, (rng.random(n) < p).astype(int)


@pytest.mark.parametrize(
    ("constraint", "rate"),
    [
        (Constraint("recall", at_least=0.97, **CAUGHT), lambda y, d: d[y == 1].mean()),
        (Constraint("precision", at_least=0.6, **CAUGHT), lambda y, d: y @ d / d.sum()),
        (
            Constraint("false_positive_rate", at_most=0.1, **CAUGHT),
            lambda y, d: d[y == 0].mean(),
        ),
        (
            Constraint("selection_rate", decisions=("refer", 1), at_most=0.2),
            lambda y, d: d.mean(),
        ),
    ],
)
def test_a_rate_counts_every_listed_decision(constraint, rate):
    p, y = rows()
    rule = DecisionRule(TRIAGE, constraints=constraint).fit(p, y)
    (result,) = rule.constraint_results_
    assert result["value"] == pytest.approx(rate(y, 1 - rule.predict_policy(p)[:, 0]))
    assert -1e-7 <= result["slack"] < 0.02


def test_a_floor_on_flags_and_referrals_costs_what_the_linear_programme_does():
    p = np.linspace(0.02, 0.9, 20)
    proba = np.column_stack([1 - p, p])
    costs = proba @ COSTS / 20
    missed = np.kron(p / p.sum(), [1, 0, 0])
    one_each = np.kron(np.eye(20), np.ones(3))
    least = linprog(costs.ravel(), [missed], [0.001], one_each, np.ones(20)).fun
    floor = Constraint("recall", at_least=0.999, **CAUGHT)
    rule = DecisionRule(TRIAGE, constraints=floor, calibration=None, shrinkage=0)
    rule.fit(np.repeat(p, 2), np.tile([0, 1], 20), proba.ravel())
    assert np.vdot(costs, rule.predict_policy(p)) == pytest.approx(least, abs=1e-6)


def test_a_neighbouring_grade_can_count_under_a_metric_of_labels():
    rng = np.random.default_rng(0)
    proba = softmax(1.5 * rng.normal(size=(600, 4)), axis=1)
    y = (rng.random((600, 1)) > proba.cumsum(axis=1)).sum(axis=1)
    floor = Constraint("recall", label=3, decisions=[2, 3], at_least=0.9)
    rule = DecisionRule("f1_macro", constraints=floor).fit(proba, y)
    caught = rule.predict_policy(proba)[y == 3, 2:].sum(axis=1).mean()
    assert caught == pytest.approx(0.9, abs=0.01)
    assert rule.constraint_results_[0]["constraint"] == "recall of 3 by 2 or 3"


def test_a_promised_recall_gets_the_binomial_count():
    p, y = rows()
    floor = Constraint("recall", at_least=0.95, confidence_level=0.95, **CAUGHT)
    (result,) = DecisionRule(TRIAGE, constraints=floor).fit(p, y).constraint_results_
    needed = binom.isf(0.05, y.sum(), 0.95) + 1
    assert result["tightened_bound"] == pytest.approx(needed / y.sum())


def test_a_promised_precision_is_tested_on_all_the_rows_that_are_caught():
    p, y = rows(2000)
    floor = Constraint("precision", at_least=0.6, confidence_level=0.95, **CAUGHT)
    rule = DecisionRule(TRIAGE, constraints=floor, randomize=False).fit(p, y)
    caught = rule.predict(p) != 0
    assert 0.005 < binom.sf(y[caught].sum() - 1, caught.sum(), 0.6) <= 0.05


def test_decisions_are_stored():
    p, y = rows()
    floor = Constraint("recall", at_least=0.97, **CAUGHT)
    rule = DecisionRule(TRIAGE, constraints=floor).fit(p, y)
    loaded = DecisionRule.from_dict(json.loads(json.dumps(rule.to_dict())))
    assert loaded.constraints[0].decisions == [1, "refer"]
    assert pickle.loads(pickle.dumps(rule)).constraints.decisions == [1, "refer"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"label": "refer"}, r"no recall\..*label=1, decisions=\[1, 'refer'\]"),
        ({"metric": "precision", "label": "refer"}, "no precision.*decisions="),
        ({"decisions": [1]}, "needs label="),
        ({"label": 1, "decisions": "refer"}, "must be a list"),
        ({"label": 1, "decisions": []}, "must be a list of one or more"),
        ({"label": 1, "decisions": ["wait"]}, r"among \[0, 1, 'refer'\], got 'wait'"),
        ({"metric": "f1", "decisions": [1]}, "With decisions=, metric must be"),
    ],
)
def test_a_rate_that_has_no_meaning_is_refused(params, message):
    constraint = Constraint(**{"metric": "recall", "at_least": 0.9} | params)
    with pytest.raises(ValueError, match=message):
        DecisionRule(TRIAGE, constraints=constraint).fit(*rows(100))


def test_a_per_label_metric_counts_an_action_as_a_miss():
    p, y = rows()
    floor = Constraint("recall_macro", at_least=0.7)
    rule = DecisionRule(TRIAGE, constraints=floor).fit(p, y)
    policy = rule.predict_policy(p)
    assert policy[:, 2].any()
    recalls = [policy[y == label, label].mean() for label in (0, 1)]
    assert rule.constraint_results_[0]["value"] == pytest.approx(np.mean(recalls))


def test_a_rate_among_three_classes_needs_a_label():
    cap = Constraint("selection_rate", at_most=0.5)
    with pytest.raises(ValueError, match="needs label="):
        DecisionRule("accuracy", constraints=cap).fit(np.eye(3), [0, 1, 2])


def test_tags_take_no_decisions():
    floor = Constraint("recall", label=0, decisions=[0, 1], at_least=0.5)
    with pytest.raises(ValueError, match="decisions= needs one class per row"):
        DecisionRule("f1_macro", constraints=floor).fit(np.eye(3), np.eye(3))

"""Reports without labels, and on bounds that a model was not fitted with."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.metrics import recall_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal.constraints import Constraint, DemographicParity, EqualOpportunity
from skordinal.inspection import SliceDisplay, decision_report
from skordinal.metrics import cost

RNG = np.random.default_rng(0)
P = RNG.random(600)
Y = (RNG.random(600) < P).astype(int)
SEX = np.where(P + RNG.normal(0, 0.3, 600) > 0.5, "m", "f")
MONTH = np.arange(600) % 2
CAP = Constraint("selection_rate", label=1, at_most=0.3)
FLOOR = Constraint("recall", at_least=0.4)
PARITY = DemographicParity("sex", tolerance=0.1)


@pytest.fixture(scope="module")
def rule():
    return DecisionRule("f1", constraints=[CAP, FLOOR], randomize=False).fit(P, Y)


def selection_gap(decided, groups):
    return np.ptp(pd.Series(decided).groupby(groups).mean().to_numpy())


def shares_in(report):
    return pd.DataFrame(report.per_class).set_index("label")["share"].to_dict()


def test_without_labels_a_cap_is_judged_and_a_recall_is_not(rule):
    drifted = np.where(MONTH, np.sqrt(P), P**2)
    report = decision_report(rule, drifted, by=MONTH)
    flagged = rule.predict(drifted)
    share = flagged.mean()
    assert shares_in(report) == pytest.approx({0: 1 - share, 1: share})
    assert np.isnan([report.tuned, *report.gain_interval, *report.slices["low"]]).all()
    assert np.isnan(report.per_class["recall_tuned"]).all()
    (cap, floor), (late_cap, _) = report.slices["constraints"]
    assert (cap["verdict"], late_cap["verdict"]) == ("held", "breached")
    expected = binomtest(flagged[::2].sum(), 300).proportion_ci()
    assert cap["interval"] == pytest.approx(tuple(expected))
    assert floor["verdict"] == "undecided"
    assert np.isnan(floor["value"])
    assert "f1" not in str(report)
    assert "nan" not in str(report)


def test_labels_do_not_change_the_finding_on_a_cap(rule):
    labelled = decision_report(rule, P, Y).constraints[0]
    unlabelled = decision_report(rule, P).constraints[0]
    for key in "value", "standard_error", "interval":
        assert unlabelled[key] == pytest.approx(labelled[key])


def test_actions_and_tags_have_shares_without_labels():
    refer = DecisionRule(cost([[0, 1, 0.3], [1, 0, 0.3]], actions=["refer"])).fit(P, Y)
    cap = Constraint("selection_rate", decisions=[1, "refer"], at_most=0.2)
    report = decision_report(refer, P, constraints=cap)
    shares = shares_in(report)
    assert shares["refer"] == pytest.approx(np.mean(refer.predict(P) == "refer"))
    assert report.constraints[0]["value"] == pytest.approx(1 - shares[0])

    proba = np.c_[P, 1 - P, P**2]
    tagger = DecisionRule("f1_micro").fit(proba, proba > 0.6)
    shares = shares_in(decision_report(tagger, proba))
    assert list(shares.values()) == pytest.approx(tagger.predict(proba).mean(axis=0))


@pytest.mark.parametrize("y", [None, Y])
def test_parity_is_audited_on_a_rule_that_was_fitted_without_it(rule, y):
    report = decision_report(rule, P, y, constraints=PARITY, sensitive_features=SEX)
    (finding,) = report.constraints
    assert finding["value"] == pytest.approx(selection_gap(rule.predict(P), SEX))
    assert finding["verdict"] == "breached"
    assert report.slices is None
    assert decision_report(rule, P, y, constraints=[]).constraints == []


def test_an_audit_reads_a_column_that_the_pipeline_drops_and_names_it_whole():
    name = "sex_of_the_applicant_as_declared"
    X = pd.DataFrame({"risk": P, name: SEX})
    model = make_pipeline(
        make_column_transformer(("passthrough", ["risk"])),
        FrankWolfeMetricClassifier(GaussianNB(), cv=2),
    ).fit(X, Y)
    fair = EqualOpportunity(name, tolerance=0.05)
    report = decision_report(model, X, Y, constraints=fair)
    expected = selection_gap(model.predict(X)[Y == 1], SEX[Y == 1])
    assert report.constraints[0]["value"] == pytest.approx(expected)
    assert f"equal opportunity gap by {name!r}" in str(report)
    given = decision_report(model, X, Y, constraints=fair, sensitive_features=SEX)
    assert given.constraints == report.constraints
    assert np.isnan(decision_report(model, X, constraints=fair).constraints[0]["value"])


def test_a_fair_rule_is_audited_on_another_feature():
    rule = DecisionRule("f1", constraints=PARITY).fit(P, Y, sensitive_features=SEX)
    by_age = DemographicParity("old", tolerance=0.1)
    both = {"sex": SEX, "old": P > 0.7}
    report = decision_report(rule, P, constraints=by_age, sensitive_features=both)
    decided = rule.predict(P, sensitive_features=SEX)
    expected = selection_gap(decided, P > 0.7)
    assert report.constraints[0]["value"] == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"must have the columns \['old'\]"):
        decision_report(rule, P, constraints=by_age, sensitive_features=SEX)


def test_an_audit_may_need_more_counts_than_the_rule(rule):
    bounds = [Constraint("mae", at_most=0.1), Constraint("specificity", at_least=0.5)]
    error, specificity = decision_report(rule, P, Y, constraints=bounds).constraints
    decided = rule.predict(P)
    assert error["value"] == pytest.approx(np.mean(decided != Y))
    assert specificity["value"] == pytest.approx(recall_score(Y, decided, pos_label=0))


@pytest.mark.parametrize("metric", ["specificity", "negative_predictive_value"])
def test_a_rate_of_the_negative_class_has_the_exact_binomial_interval(rule, metric):
    floor = Constraint(metric, at_least=0.5)
    (finding,) = decision_report(rule, P, Y, constraints=floor).constraints
    is_passed = rule.predict(P) == 0
    among = Y == 0 if metric == "specificity" else is_passed
    expected = binomtest(np.sum(is_passed & (Y == 0)), among.sum()).proportion_ci()
    assert finding["interval"] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (PARITY, "sensitive_features must be given"),
        (Constraint("selection_rate", label=1, at_most=5), "is a fraction"),
        ("recall", "constraints must be a list"),
    ],
)
def test_a_bound_that_cannot_be_audited_is_named(rule, constraints, message):
    with pytest.raises(ValueError, match=message):
        decision_report(rule, P, constraints=constraints)


def test_an_audit_refuses_the_metrics_that_fit_would():
    proba = np.column_stack([P, P**2, 1 - P]) / (1 + P**2)[:, None]
    words = np.array(["high", "low", "medium"])[proba.argmax(axis=1) - Y]
    rule = DecisionRule().fit(np.full_like(proba, 1 / 3), words)
    by_position = Constraint(cost([[0, 1, 4], [1, 0, 1], [4, 1, 0]]), at_most=1)
    with pytest.raises(ValueError, match="depends on the order of the classes"):
        decision_report(rule, proba, words, constraints=by_position)
    tags = proba > 0.4
    covered = Constraint("coverage", at_least=0.5)
    with pytest.raises(ValueError, match="cannot be used in a constraint"):
        decision_report(
            DecisionRule().fit(proba, tags), proba, tags, constraints=covered
        )


def test_without_labels_the_display_draws_the_shares(rule):
    axes = matplotlib.figure.Figure().subplots(2)
    SliceDisplay.from_estimator(rule, P, by=MONTH, constraints=CAP, ax=axes)
    flagged = rule.predict(P).reshape(-1, 2).mean(axis=0)
    assert axes[0].containers[-1][0].get_ydata() == pytest.approx(flagged)
    assert axes[0].get_ylabel() == "share of rows"

"""Verdicts on bounds, the report by slice, and its display."""

import pickle
from datetime import datetime

import matplotlib.figure
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.metrics import precision_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal.constraints import Constraint, DemographicParity, EqualizedOdds
from skordinal.inspection import SliceDisplay, decision_report

RNG = np.random.default_rng(0)
P = RNG.random(600)
Y = (RNG.random(600) < P).astype(int)
SEX = np.where(P + RNG.normal(0, 0.3, 600) > 0.5, "m", "f")
FLOOR = Constraint("recall", label=1, at_least=0.7)


def fit(constraints=None, metric="accuracy", **columns):
    rule = DecisionRule(metric, constraints=constraints, randomize=False)
    return rule.fit(P, Y, **columns)


def months(*counts):
    """Return outputs, labels and months with these counts of tp, fn, fp and tn."""
    counts = np.array(counts)
    outputs = np.repeat(np.tile([0.99, 0.01, 0.99, 0.01], len(counts)), counts.ravel())
    labels = np.repeat(np.tile([1, 1, 0, 0], len(counts)), counts.ravel())
    return outputs, labels, np.repeat(np.arange(len(counts)), counts.sum(axis=1))


def sliced(rule, by, X=P, y=Y, **options):
    return decision_report(rule, X, y, by=by, n_resamples=20, **options)


@pytest.fixture(scope="module")
def rule():
    return fit(FLOOR)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("at_least", ["held", "undecided", "undecided", "breached"]),
        ("at_most", ["breached", "undecided", "undecided", "held"]),
    ],
)
def test_a_verdict_compares_the_exact_binomial_interval_with_the_bound(kind, expected):
    rule = fit(Constraint("recall", label=1, **{kind: 0.7}))
    hits = [79, 77, 63, 61]
    X, y, month = months(*[(n, 100 - n, 5, 50) for n in hits])
    report = sliced(rule, month, X, y, confidence_level=0.9)
    findings = [finding for (finding,) in report.slices["constraints"]]
    assert [finding["verdict"] for finding in findings] == expected
    for n, finding in zip(hits, findings, strict=True):
        assert finding["interval"] == pytest.approx(
            binomtest(n, 100).proportion_ci(0.9)
        )
    overall = binomtest(sum(hits), 400).proportion_ci(0.9)
    assert report.constraints[0]["interval"] == pytest.approx(overall)
    assert "held in 1, breached in 1, undecided in 2" in str(report)


@pytest.mark.parametrize(
    ("constraint", "counts"),
    [
        (FLOOR, (0, 0, 10, 90)),
        (Constraint("f1", at_least=0.6), (0, 0, 10, 90)),
        (Constraint("cohen_kappa", at_least=0.3), (80, 20, 0, 0)),
        (Constraint("precision", at_least=0.6), (0, 30, 0, 70)),
        (Constraint("false_positive_rate", label=1, at_most=0.3), (80, 20, 0, 0)),
    ],
)
def test_a_quantity_that_the_rows_leave_undefined_is_undecided(constraint, counts):
    X, y, month = months(counts)
    report = sliced(fit(constraint), month, X, y)
    for (finding,) in report.constraints, *report.slices["constraints"]:
        numbers = [finding[key] for key in ("value", "standard_error", "slack")]
        assert np.isnan([*numbers, *finding["interval"]]).all()
        assert finding["verdict"] == "undecided"
    assert "nan" not in str(report)


def test_a_loss_is_still_judged_where_all_rows_have_one_class():
    X, y, month = months((0, 0, 0, 100), (0, 0, 60, 40))
    slices = sliced(fit(Constraint("mae", at_most=0.4)), month, X, y).slices
    assert [found["verdict"] for (found,) in slices["constraints"]] == [
        "held",
        "breached",
    ]


def test_a_score_without_positives_is_not_taken_for_certain():
    X, y, month = months((0, 0, 0, 100))
    slices = sliced(fit(metric="f1"), month, X, y).slices
    assert slices["score"] == [0]
    assert np.isnan([slices["low"], slices["high"]]).all()


@pytest.mark.parametrize("metric", ["f1_macro", "min_recall", "accuracy", "mae"])
@pytest.mark.parametrize("groups", [None, np.arange(600) // 20])
def test_a_metric_has_one_interval_as_the_score_and_as_a_bound(metric, groups):
    rule = fit(Constraint(metric, at_least=0, at_most=1), metric)
    report = sliced(rule, SEX, groups=groups)
    floor, cap = report.constraints
    assert floor["interval"] == cap["interval"] == report.score_interval
    by_slice = [floor["interval"] for floor, _ in report.slices["constraints"]]
    assert by_slice == list(
        zip(report.slices["low"], report.slices["high"], strict=True)
    )


def test_a_gap_is_undecided_in_a_slice_of_one_sensitive_group():
    rule = fit(DemographicParity("sex", tolerance=0.2), sensitive_features=SEX)
    report = sliced(rule, SEX, sensitive_features=SEX)
    assert [found["verdict"] for (found,) in report.slices["constraints"]] == [
        "undecided"
    ] * 2
    assert sliced(rule, None, sensitive_features=SEX).slices is None


def test_related_rows_turn_a_breach_on_two_bad_days_into_doubt(rule):
    X, y, day = months(*[(45, 5, 5, 45)] * 4, *[(0, 50, 5, 45)] * 2)
    assert sliced(rule, None, X, y).constraints[0]["verdict"] == "breached"
    report = sliced(rule, day, X, y, groups=day)
    assert report.constraints[0]["verdict"] == "undecided"
    assert "count 6 groups of related rows" in str(report)
    # One group alone shows nothing about the variation between groups.
    assert max(report.slices["low"]) < 0.025
    assert {found["verdict"] for (found,) in report.slices["constraints"]} == {
        "undecided"
    }


def test_each_slice_is_the_report_on_its_rows_that_have_weight():
    rule = fit(FLOOR, "precision")
    site = np.arange(600) % 3
    weights = np.where(site == 1, 0, np.arange(600) % 4)
    slices = sliced(rule, site, sample_weight=weights).slices
    assert (
        " ".join(pd.DataFrame(slices))
        == "slice n_rows score low high shares constraints"
    )
    assert slices["slice"] == [0, 2]
    assert slices["n_rows"] == [150, 150]
    rows = site == 2
    decided = rule.predict(P[rows])
    expected = precision_score(Y[rows], decided, sample_weight=weights[rows])
    assert slices["score"][1] == pytest.approx(expected)
    share = np.average(decided, weights=weights[rows])
    assert slices["shares"][1] == pytest.approx({0: 1 - share, 1: share})
    alone = sliced(rule, None, P[rows], Y[rows], sample_weight=weights[rows])
    assert (slices["low"][1], slices["high"][1]) == alone.score_interval
    (finding,) = slices["constraints"][1]
    assert finding["interval"] == pytest.approx(alone.constraints[0]["interval"])


def test_sensitive_features_that_no_constraint_reads_give_the_table_by_group(rule):
    estimator = FrankWolfeMetricClassifier(GaussianNB()).fit(P[:, None], Y)
    for model, X in (rule, P), (estimator, P[:, None]):
        report = sliced(model, None, X, sensitive_features=SEX)
        assert report.slices["slice"] == ["f", "m"]
        for sex in "fm":
            assert f"{model.predict(X)[sex == SEX].mean():.1%}" in str(report)
    assert "sensitive_features was not read" in str(
        sliced(rule, Y, sensitive_features=SEX)
    )


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_several_columns_give_a_slice_for_each_combination(rule, make):
    table = make({"sex": SEX, "old": np.arange(600) >= 200})
    slices = sliced(rule, None, sensitive_features=table).slices
    sizes = pd.DataFrame(dict(zip("ab", [SEX, np.arange(600) >= 200], strict=True)))
    expected = sizes.groupby(["a", "b"]).size().to_dict()
    assert dict(zip(slices["slice"], slices["n_rows"], strict=True)) == expected


def test_by_names_a_column_that_the_pipeline_drops():
    X = pd.DataFrame({"risk": P, "sex": SEX})
    model = make_pipeline(
        make_column_transformer(("passthrough", ["risk"])),
        FrankWolfeMetricClassifier(GaussianNB()),
    ).fit(X, Y)
    expected = sliced(model, SEX, X).slices
    assert sliced(model, "sex", X).slices == sliced(model, 1, X).slices == expected


STAMPS = pd.Series(pd.to_datetime(["2024-10-01", "2024-02-01"] * 300)).dt.as_unit("ns")


@pytest.mark.parametrize(
    ("by", "names", "printed"),
    [
        ([10, 9] * 300, [9, 10], "9 "),
        (
            pd.Categorical(["Feb", "Jan"] * 300, ["Jan", "x", "Feb"], True),
            ["Jan", "Feb"],
            "Jan ",
        ),
        (STAMPS, [datetime(2024, 2, 1), datetime(2024, 10, 1)], "2024-02-01   "),
        (
            STAMPS.dt.to_period("M"),
            [pd.Period("2024-02"), pd.Period("2024-10")],
            "2024-02 ",
        ),
    ],
)
def test_slices_keep_their_names_and_their_order(rule, by, names, printed):
    report = sliced(rule, by)
    assert report.slices["slice"] == names
    assert report.slices["score"][0] == pytest.approx(rule.score(P[1::2], Y[1::2]))
    assert f"\n{printed}" in str(report)


def test_many_slices_print_briefly_and_no_breach_is_left_out(rule):
    X, y, month = months(*[(30, 5, 5, 30)] * 40, (2, 18, 1, 1))
    report = sliced(rule, month, X, y)
    lines = str(pickle.loads(pickle.dumps(report))).splitlines()
    assert len(lines) < 85
    assert max(map(len, lines)) <= 88
    assert [line.split()[0] for line in lines if line.endswith("breached")] == ["40"]


@pytest.mark.parametrize(
    "form",
    [list, np.array, sp.csr_array, pd.Series, pd.DataFrame],
    ids=["tuples", "array", "sparse", "series of tuples", "frame"],
)
def test_a_key_of_two_parts_gives_a_slice_for_each_pair(rule, form):
    pairs = [(1, 2), (0, 5), (1, 0)] * 200
    given = form(np.array(pairs)) if form is sp.csr_array else form(pairs)
    slices = sliced(rule, given).slices
    assert slices["slice"] == [(0, 5), (1, 0), (1, 2)]
    assert slices["n_rows"] == [200] * 3


def test_too_many_slices_are_refused_before_any_row_is_decided():
    with pytest.raises(ValueError, match="at most 1,000 slices, got 1,001"):
        decision_report(DecisionRule(), np.zeros(1001), None, by=np.arange(1001))


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("month", "by must hold a value for each row, or name a column of X"),
        (SEX[1:], "X and by have inconsistent numbers"),
        ([None, "a"] * 300, "by must .* none missing"),
        (pd.Series([("a", 1), "ot"] * 300), "by has a collection in each row"),
        (pd.Series([("a", 1), ("b",)] * 300), "by has a collection in each row"),
    ],
)
def test_bad_slices_are_named(rule, by, message):
    with pytest.raises(ValueError, match=message):
        sliced(rule, by)


def test_the_display_draws_each_interval_under_its_verdict_and_the_bound(rule):
    X, y, month = months((90, 10, 5, 50), (0, 0, 5, 50), (40, 60, 5, 50))
    axes = matplotlib.figure.Figure().subplots(2)
    display = SliceDisplay.from_estimator(rule, X, y, by=month, ax=axes)
    assert display.ax_ == list(axes)
    (scores,) = axes[0].containers
    assert scores[0].get_ydata() == pytest.approx([140 / 155, 50 / 55, 90 / 155])
    bars = {bar.get_label(): bar[2][0].get_segments()[0] for bar in axes[1].containers}
    assert list(bars) == ["held", "breached"]
    low, high = binomtest(40, 100).proportion_ci()
    np.testing.assert_allclose(bars["breached"], [[2, low], [2, high]])
    assert list(axes[1].lines[0].get_ydata()) == [0.7, 0.7]

    copy = pickle.loads(pickle.dumps(SliceDisplay(display.slices)))
    assert len(copy.plot(ax=matplotlib.figure.Figure().subplots()).ax_) == 2
    with pytest.raises(ValueError, match="ax must be one Axes or 2"):
        copy.plot(ax=matplotlib.figure.Figure().subplots(3))


def test_names_of_slices_stay_text(rule):
    report = sliced(rule, [r"$\frac{$", "<script>x</script>", "a\x1b[31m\nb"] * 200)
    assert "<script>" not in report._repr_html_()
    assert "a [31m b" in str(report)
    figure = SliceDisplay(report.slices, metric_name=r"$\frac{$").plot().figure_
    figure.canvas.draw()
    ticks = [tick.get_text() for tick in figure.axes[-1].get_xticklabels()]
    plt.close(figure)
    assert ticks == [r"\$\frac{\$", "<script>x</script>", "a [31m b"]


@pytest.mark.parametrize("metric", ["min_recall", "gmean", "recall_macro", "f1_macro"])
def test_a_rare_class_without_a_hit_shows_a_breach_only_on_enough_rows(metric):
    rule = fit(Constraint(metric, at_least=0.62))
    outputs, labels, month = months([0, 2, 2, 50], [0, 60, 2, 50], [0, 0, 2, 50])
    slices = decision_report(rule, outputs, labels, by=month).slices
    findings = [finding for (finding,) in slices["constraints"]]
    verdicts = [finding["verdict"] for finding in findings]
    assert verdicts == ["undecided", "breached", "undecided"]
    assert all(0 <= end <= 1 for finding in findings[:2] for end in finding["interval"])


def test_equalized_odds_are_not_held_where_no_row_is_positive():
    rule = fit(EqualizedOdds(0, tolerance=0.3), sensitive_features=SEX)
    sex = np.tile(["f", "m"], 500)
    report = decision_report(
        rule, np.full(1000, 0.01), np.zeros(1000, int), sensitive_features=sex
    )
    assert report.constraints[0]["verdict"] == "undecided"


def test_by_may_list_the_names_of_columns():
    X = pd.DataFrame({"p": P, "old": P > 0.5, "odd": np.arange(600) % 2})
    model = FrankWolfeMetricClassifier(GaussianNB(), cv=2).fit(X, Y)
    slices = decision_report(model, X, Y, by=["old", "odd"], n_resamples=5).slices
    assert slices["slice"] == [(False, 0), (False, 1), (True, 0), (True, 1)]

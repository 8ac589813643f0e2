"""The untuned model against the tuned one, in numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from skordinal._data import Data, Label, Seed, short
from skordinal._stored import Stored
from skordinal.constraints import Result, promise_of
from skordinal.inspection._comparison import Comparison, compare
from skordinal.inspection._interval import SCARCE, Interval, gain_interval
from skordinal.inspection._tables import Table, as_html, as_text
from skordinal.metrics import LABEL, formulas

_RATES = {"precision": formulas.precision, "recall": formulas.recall, "f1": formulas.f1}
_SIDES = ("untuned", "tuned")
_MOST_ROWS = 30
_MOST_NAMES = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DecisionReport(Stored):
    """What :func:`decision_report` returns. Print it, or show it in a notebook.

    Attributes
    ----------
    metric : str
        The name of the model's metric.
    untuned, tuned : float
        Its values. A loss is not negated.
    gain : float
        How much better the tuned rule is; for a loss, how much lower.
    gain_interval : tuple of float
        A paired bootstrap interval on the gain, widened for rare classes and worst
        cases. The printed report says when there are too few rows to rely on it.
    confidence_level : float
        The level of that interval.
    randomized_share : float
        The weighted share of rows whose decision depends on the draw.
    per_class : dict of lists
        Columns for a DataFrame: ``label``, ``support``, and ``precision_untuned``,
        ``precision_tuned`` and likewise for ``recall`` and ``f1``.
    never_predicted : dict
        For "untuned" and "tuned", the labels that no row was given.
    constraints : list of dict
        As the model's ``constraint_results_``, on these rows' predictions.
    """

    metric: str
    untuned: float
    tuned: float
    gain: float
    gain_interval: tuple[float, float]
    confidence_level: float
    randomized_share: float
    per_class: dict[str, list[Label] | list[float]]
    never_predicted: dict[str, list[Label]]
    constraints: list[Result]
    # Further lines to print. Release 0.1.0's reports have none.
    _notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> list[str | Table]:
        low, high = self.gain_interval
        style = _style(self.untuned, self.tuned)
        blocks: list[str | Table] = [
            [
                [
                    "metric",
                    *_SIDES,
                    "gain",
                    f"{100 * self.confidence_level:g}% interval",
                ],
                [
                    short(self.metric),
                    f"{self.untuned:{style}}",
                    f"{self.tuned:{style}}",
                    f"{self.gain:+{style}}",
                    f"{low:+{style}} to {high:+{style}}",
                ],
            ],
            *self._class_blocks(),
        ]
        if self.constraints:
            header = ["constraint", "bound", "value", "std. error", "slack"]
            blocks.append([header, *map(_constraint_row, self.constraints)])
        notes = [*self._notes, f"Randomised rows: {self.randomized_share:.1%}"]
        for result in self.constraints:
            if promise := promise_of(result):
                notes.append(f"Bound on {short(result['constraint'], 40)}: {promise}")
        for side, labels in self.never_predicted.items():
            notes.append(f"Never predicted, {side}: {_listed(labels)}")
        return [*blocks, "\n".join(notes)]

    def _class_blocks(self) -> list[str | Table]:
        columns = self.per_class
        size = len(columns["label"])
        shown = np.sort(
            np.argsort(-np.array(columns["support"]), kind="stable")[:_MOST_ROWS]
        )
        table = [["class", "support", *_RATES]]
        for j in shown:
            changes = [
                " -> ".join(f"{columns[f'{rate}_{side}'][j]:.2f}" for side in _SIDES)
                for rate in _RATES
            ]
            support = f"{columns['support'][j]:.10g}"
            table.append([short(columns["label"][j], 24), support, *changes])
        if size <= _MOST_ROWS:
            return [table]
        return [
            table,
            f"These are the {_MOST_ROWS} most frequent; per_class has all {size}.",
        ]


def decision_report(
    model: BaseEstimator,
    X: Data,
    y: Data,
    *,
    sample_weight: Data = None,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    random_state: Seed | np.random.Generator = 0,
    sensitive_features: Data = None,
) -> DecisionReport:
    """Compare a tuned model's decisions with its base model's own.

    The untuned decisions are those of the model's ``predict_untuned``.

    Parameters
    ----------
    model : estimator
        A fitted :class:`~skordinal.FrankWolfeMetricClassifier` or
        :class:`~skordinal.DecisionRule`, or a Pipeline or search that ends in one.
    X : object
        Rows that the model was not fitted on.
    y : array-like or sparse matrix
        Their true labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    n_resamples : int, default=1000
        The number of bootstrap resamples of the rows.
    confidence_level : float, default=0.95
        The level of the interval on the gain.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the resamples.
    sensitive_features : array-like, default=None
        For a :class:`~skordinal.DecisionRule`, the columns that hold the groups.

    Returns
    -------
    DecisionReport
        It prints as tables.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skordinal import FrankWolfeMetricClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> from skordinal.inspection import decision_report
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = FrankWolfeMetricClassifier(GaussianNB(), metric="gmean")
    >>> report = decision_report(model.fit(X[::2], y[::2]), X[1::2], y[1::2])
    >>> report.per_class["label"]
    [3, 4, 5, 6, 7, 8]
    """
    check_scalar(n_resamples, "n_resamples", Integral, min_val=2)
    check_scalar(
        confidence_level,
        "confidence_level",
        Real,
        min_val=0,
        max_val=1,
        include_boundaries="neither",
    )
    both = compare(model, X, y, sample_weight, sensitive_features)
    problem, sample = both.problem, both.sample
    weights, size = sample.row_weights, both.n_classes
    labels = problem.target.labels[:size]
    if np.count_nonzero(weights) < 2:
        raise ValueError("A bootstrap interval needs 2 rows of X or more, got 1.")
    rng = np.random.default_rng(random_state)
    interval = gain_interval(both, n_resamples, confidence_level, rng)
    untuned, tuned = both.scores()
    counts = dict(
        zip(_SIDES, np.array(both.confusions(LABEL))[..., :size], strict=True)
    )
    support = (weights @ sample.truth)[:size].tolist()
    return DecisionReport(
        metric=problem.metric.name,
        untuned=problem.metric.sign * untuned,
        tuned=problem.metric.sign * tuned,
        gain=tuned - untuned,
        gain_interval=(interval.low, interval.high),
        confidence_level=confidence_level,
        randomized_share=both.randomized_share,
        per_class={"label": labels, "support": support}
        | {
            f"{name}_{side}": rate(*counts[side]).tolist()
            for name, rate in _RATES.items()
            for side in _SIDES
        },
        never_predicted={
            side: [labels[j] for j in np.flatnonzero(tp + fp == 0)]
            for side, (tp, fp, _, _) in counts.items()
        },
        constraints=both.constraint_results(),
        _notes=tuple(_notes(both, interval)),
    )


def _notes(both: Comparison, interval: Interval) -> Iterator[str]:
    if interval.too_rare:
        yield f"The interval is unreliable here. These have under {SCARCE} rows:"
        yield f"  {_listed(interval.too_rare)}"
    weights, labels = both.sample.row_weights, both.problem.target.labels
    shares = weights @ both.sample.outputs / weights.sum()
    for j in range(both.n_classes, len(labels)):
        yield f"Rows given the action {short(labels[j], 24)}: {shares[j]:.1%}"


def _style(*values: float) -> str:
    """Return the format for figures of this size."""
    return ".2e" if 0 < max(map(abs, values)) < 0.005 else ".3f"


def _constraint_row(result: Result) -> list[str]:
    style = _style(result["bound"], result["value"])
    return [
        short(result["constraint"], 40),
        f"{'>=' if result['kind'] == 'at_least' else '<='} {result['bound']:g}",
        f"{result['value']:{style}}",
        f"{result['standard_error']:{style}}",
        f"{result['slack']:+{style}}",
    ]


def _listed(labels: list[Label]) -> str:
    names = ", ".join(short(label, 24) for label in labels[:_MOST_NAMES])
    more = len(labels) - _MOST_NAMES
    return f"{names} and {more} more" if more > 0 else names or "none"

"""The untuned model against the tuned one, in numbers."""

from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data import Data, Label, Seed, check_parameter, short
from skordinal._stored import Stored
from skordinal.constraints._evidence import Result, describe_tightening
from skordinal.inspection._comparison import Comparison, compare
from skordinal.inspection._interval import MIN_RELIABLE_COUNT, Interval, gain_interval
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._form import LABEL

# Rows of cells, of which the first is the header.
Table: TypeAlias = list[list[str]]
# A report is printed as a list of these: paragraphs and tables.
Section: TypeAlias = str | Table

_RATES = {"precision": formulas.precision, "recall": formulas.recall, "f1": formulas.f1}
_SIDES = ("untuned", "tuned")
# These keep a printed report to about a screen. Its attributes hold everything.
_MAX_PRINTED_CLASSES = 30
_MAX_LISTED_LABELS = 5
_MAX_LABEL_WIDTH = 24
_MAX_CONSTRAINT_WIDTH = 40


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
        return _as_text(self._sections())

    def _repr_html_(self) -> str:
        return _as_html(self._sections())

    def _sections(self) -> list[Section]:
        sections: list[Section] = [self._score_table(), self._class_table()]
        n_classes = len(self.per_class["label"])
        if n_classes > _MAX_PRINTED_CLASSES:
            sections.append(
                f"These are the {_MAX_PRINTED_CLASSES} most frequent; per_class has "
                f"all {n_classes}."
            )
        if self.constraints:
            sections.append(self._constraint_table())
        sections.append(self._footnotes())
        return sections

    def _score_table(self) -> Table:
        low, high = self.gain_interval
        spec = _format_spec(self.untuned, self.tuned)
        level = f"{100 * self.confidence_level:g}%"
        header = ["metric", *_SIDES, "gain", f"{level} interval"]
        row = [
            short(self.metric),
            f"{self.untuned:{spec}}",
            f"{self.tuned:{spec}}",
            f"{self.gain:+{spec}}",
            f"{low:+{spec}} to {high:+{spec}}",
        ]
        return [header, row]

    def _class_table(self) -> Table:
        columns = self.per_class
        by_frequency = np.argsort(-np.array(columns["support"]), kind="stable")
        table = [["class", "support", *_RATES]]
        for j in np.sort(by_frequency[:_MAX_PRINTED_CLASSES]):
            label = short(columns["label"][j], _MAX_LABEL_WIDTH)
            row = [label, f"{columns['support'][j]:.10g}"]
            for rate in _RATES:
                untuned = columns[f"{rate}_untuned"][j]
                tuned = columns[f"{rate}_tuned"][j]
                row.append(f"{untuned:.2f} -> {tuned:.2f}")
            table.append(row)
        return table

    def _constraint_table(self) -> Table:
        table = [["constraint", "bound", "value", "std. error", "slack"]]
        for result in self.constraints:
            spec = _format_spec(result["bound"], result["value"])
            relation = ">=" if result["kind"] == "at_least" else "<="
            table.append(
                [
                    short(result["constraint"], _MAX_CONSTRAINT_WIDTH),
                    f"{relation} {result['bound']:g}",
                    f"{result['value']:{spec}}",
                    f"{result['standard_error']:{spec}}",
                    f"{result['slack']:+{spec}}",
                ]
            )
        return table

    def _footnotes(self) -> str:
        lines = [*self._notes, f"Randomised rows: {self.randomized_share:.1%}"]
        for result in self.constraints:
            promise = describe_tightening(result)
            if promise:
                name = short(result["constraint"], _MAX_CONSTRAINT_WIDTH)
                lines.append(f"Bound on {name}: {promise}")
        for side, labels in self.never_predicted.items():
            lines.append(f"Never predicted, {side}: {_list_labels(labels)}")
        return "\n".join(lines)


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
    check_parameter(n_resamples, "n_resamples", Integral, min_val=2)
    check_parameter(
        confidence_level,
        "confidence_level",
        Real,
        min_val=0,
        max_val=1,
        include_boundaries="neither",
    )
    comparison = compare(model, X, y, sample_weight, sensitive_features)
    weights = comparison.sample.row_weights
    if np.count_nonzero(weights) < 2:
        raise ValueError("A bootstrap interval needs 2 rows of X or more, got 1.")
    rng = np.random.default_rng(random_state)
    interval = gain_interval(comparison, n_resamples, confidence_level, rng)

    n_classes = comparison.n_classes
    labels = comparison.problem.target.labels[:n_classes]
    support = (weights @ comparison.sample.truth)[:n_classes].tolist()
    counts = np.array(comparison.confusions(LABEL))[..., :n_classes]
    per_class = {"label": labels, "support": support}
    for name, rate in _RATES.items():
        for side, side_counts in zip(_SIDES, counts, strict=True):
            per_class[f"{name}_{side}"] = rate(*side_counts).tolist()
    never_predicted = {}
    for side, (tp, fp, _, _) in zip(_SIDES, counts, strict=True):
        never_predicted[side] = [labels[j] for j in np.flatnonzero(tp + fp == 0)]

    metric = comparison.problem.metric
    untuned, tuned = comparison.scores()
    return DecisionReport(
        metric=metric.name,
        untuned=metric.sign * untuned,
        tuned=metric.sign * tuned,
        gain=tuned - untuned,
        gain_interval=(interval.low, interval.high),
        confidence_level=confidence_level,
        randomized_share=comparison.randomized_share,
        per_class=per_class,
        never_predicted=never_predicted,
        constraints=comparison.constraint_results(),
        _notes=_notes(comparison, interval),
    )


def _notes(comparison: Comparison, interval: Interval) -> tuple[str, ...]:
    """Return the lines that doubt the interval, and those with each action's share."""
    lines = []
    if interval.too_rare:
        lines.append(
            "The interval is unreliable here. These have under "
            f"{MIN_RELIABLE_COUNT} rows:"
        )
        lines.append(f"  {_list_labels(interval.too_rare)}")
    weights = comparison.sample.row_weights
    shares = weights @ comparison.sample.outputs / weights.sum()
    decisions = comparison.problem.target.labels
    for j in range(comparison.n_classes, len(decisions)):
        action = short(decisions[j], _MAX_LABEL_WIDTH)
        lines.append(f"Rows given the action {action}: {shares[j]:.1%}")
    return tuple(lines)


def _format_spec(*values: float) -> str:
    """Return three decimals, or scientific notation if those would show too little."""
    return ".2e" if 0 < max(map(abs, values)) < 0.005 else ".3f"


def _list_labels(labels: list[Label]) -> str:
    """Name the first few labels, and count the rest."""
    listed = labels[:_MAX_LISTED_LABELS]
    names = ", ".join(short(label, _MAX_LABEL_WIDTH) for label in listed)
    if len(labels) > len(listed):
        return f"{names} and {len(labels) - len(listed)} more"
    return names or "none"


def _as_text(sections: list[Section]) -> str:
    return "\n\n".join(
        section if isinstance(section, str) else _text_table(section)
        for section in sections
    )


def _text_table(table: Table) -> str:
    """Align the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        lines.append("   ".join(cells))
    return "\n".join(lines)


def _as_html(sections: list[Section]) -> str:
    html = ""
    for section in sections:
        if isinstance(section, str):
            html += f"<p>{escape(section)}</p>".replace("\n", "<br>")
        else:
            html += _html_table(section)
    # These classes keep MathJax, in notebooks and in Sphinx, away from "$" in names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _html_table(table: Table) -> str:
    header = _html_row(table[0], "th")
    body = "".join(_html_row(cells, "td") for cells in table[1:])
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


def _html_row(cells: list[str], tag: str) -> str:
    html = ""
    for j, cell in enumerate(cells):
        style = f"text-align:{'left' if j == 0 else 'right'};padding:.2em 1em"
        html += f'<{tag} style="{style}">{escape(cell)}</{tag}>'
    return f"<tr>{html}</tr>"

"""The untuned model against the tuned one, in numbers."""

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data._messages import Printable, Section, Table
from skordinal._data._types import Data, Floats, Label, Seed
from skordinal._stored import Stored
from skordinal._uncertainty._evidence import describe_tightening
from skordinal._uncertainty._limits import Bootstrap
from skordinal.constraints._base import (
    Constraints,
    as_constraints,
    check_fractions,
    features_of,
)
from skordinal.decision._rule import tuned_of
from skordinal.inspection._evaluation import (
    Evaluation,
    Finding,
    Subject,
    check_enough_units,
    evaluate,
    gain,
    judge,
)
from skordinal.inspection._slices import Slices, SliceTable
from skordinal.inspection._tables import (
    MAX_PRINTED_ROWS,
    constraint_table,
    format_spec,
    interval_heading,
    interval_notes,
    interval_text,
    list_labels,
    most_frequent,
    name_text,
    slice_sections,
)
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._form import LABEL

_RATES = {"precision": formulas.precision, "recall": formulas.recall, "f1": formulas.f1}
_SIDES = ("untuned", "tuned")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DecisionReport(Printable, Stored):
    """What :func:`decision_report` returns. Print it, or show it in a notebook.

    In a report without labels, each figure that needs them is NaN.

    Attributes
    ----------
    metric : str
        The name of the model's metric.
    untuned, tuned : float
        Its values. A loss is not negated.
    score_interval : tuple of float
        An interval on ``tuned``. It is None in a report that was stored
        before release 0.3.
    gain : float
        How much better the tuned rule is; for a loss, how much lower.
    gain_interval : tuple of float
        A paired interval on the gain. The printed report says when there are too few
        rows to rely on it.
    confidence_level : float
        The level of each interval.
    randomized_share : float
        The weighted share of rows whose decision depends on the draw.
    per_class : dict of lists
        Columns for a DataFrame: ``label``, ``support``, and ``precision_untuned``,
        ``precision_tuned`` and likewise for ``recall`` and ``f1``. Without labels, it
        also lists any actions, and ``share`` is the weighted share of rows that gets
        each decision.
    never_predicted : dict
        For "untuned" and "tuned", the labels that no row was given.
    constraints : list of dict
        As the model's ``constraint_results_``, on these rows' predictions. Each also
        has an ``interval`` on its value, and a ``verdict``: "held" if all of that
        interval meets the bound, "breached" if none of it does, and else "undecided".
        A value that these rows leave undefined is NaN, and undecided. So is the
        interval of a mean over the labels, if the rows lack one of them.
    slices : dict of lists, or None
        Columns for a DataFrame, with a row for each slice: its name ``slice``,
        ``n_rows``, the tuned ``score`` with an interval from ``low`` to ``high``,
        ``shares``, a dict of each decision's share of the rows, and ``constraints``.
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
    constraints: list[Finding]
    score_interval: tuple[float, float] | None
    slices: SliceTable | None
    # Further lines to print.
    _notes: tuple[str, ...]
    # The metric with its positive class, as it is printed.
    _title: str

    def _sections(self) -> list[Section]:
        has_labels = not math.isnan(self.tuned)
        sections: list[Section] = [self._score_table()] if has_labels else []
        if self.constraints:
            sections.append(constraint_table(self.constraints, self.confidence_level))
        sections.append(self._class_table() if has_labels else self._share_table())
        n_listed = len(self.per_class["label"])
        if n_listed > MAX_PRINTED_ROWS:
            sections.append(
                f"These are the {MAX_PRINTED_ROWS} most frequent; per_class has all "
                f"{n_listed}."
            )
        if self.slices:
            sections += slice_sections(self.slices, self._title, self.confidence_level)
        footnotes = self._footnotes()
        return [*sections, footnotes] if footnotes else sections

    def _score_table(self) -> Table:
        spec = format_spec(self.untuned, self.tuned)
        interval = interval_heading(self.confidence_level)
        header = ["metric", *_SIDES, "gain", f"{interval} on gain"]
        row = [
            name_text(self._title),
            f"{self.untuned:{spec}}",
            f"{self.tuned:{spec}}",
            f"{self.gain:+{spec}}",
            interval_text(*self.gain_interval, f"+{spec}"),
        ]
        if self.score_interval:
            header.append("on tuned")
            row.append(interval_text(*self.score_interval, spec))
        return [header, row]

    def _class_table(self) -> Table:
        columns = self.per_class
        table = [["untuned -> tuned", "rows", *_RATES]]
        for j in most_frequent(np.asarray(columns["support"])):
            row = [name_text(columns["label"][j]), f"{columns['support'][j]:.10g}"]
            for rate in _RATES:
                untuned = columns[f"{rate}_untuned"][j]
                tuned = columns[f"{rate}_tuned"][j]
                row.append(f"{untuned:.2f} -> {tuned:.2f}")
            table.append(row)
        return table

    def _share_table(self) -> Table:
        columns = self.per_class
        table = [["decision", "share of rows"]]
        for j in most_frequent(np.asarray(columns["share"])):
            table.append([name_text(columns["label"][j]), f"{columns['share'][j]:.1%}"])
        return table

    def _footnotes(self) -> str:
        lines = list(self._notes)
        for side, labels in self.never_predicted.items():
            if labels:
                lines.append(f"Never predicted, {side}: {list_labels(labels)}")
        if self.randomized_share:
            lines.append(f"Randomised rows: {self.randomized_share:.1%}")
        for result in self.constraints:
            promise = describe_tightening(result)
            if promise:
                name = name_text(result["constraint"])
                lines.append(f"In tuning, the bound on {name} was {promise}.")
        return "\n".join(lines)


def decision_report(
    model: BaseEstimator,
    X: Data,
    y: Data = None,
    *,
    sample_weight: Data = None,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    random_state: Seed | np.random.Generator = 0,
    sensitive_features: Data = None,
    by: Data = None,
    groups: Data = None,
    amounts: Data = None,
    constraints: Constraints = None,
) -> DecisionReport:
    """Compare a tuned model's decisions with its base model's own.

    The untuned decisions are those of the model's ``predict_untuned``. The report
    also says whether each bound is kept on these rows, and in each slice of them.

    Parameters
    ----------
    model : estimator
        A fitted :class:`~skordinal.FrankWolfeMetricClassifier` or
        :class:`~skordinal.DecisionRule`, or a Pipeline or search that ends in one.
    X : object
        Rows that the model was not fitted on.
    y : array-like or sparse matrix, default=None
        Their true labels. Without them there is no score, and only selection rates and
        demographic parity get a verdict.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    n_resamples : int, default=1000
        The number of bootstrap resamples.
    confidence_level : float, default=0.95
        The level of each interval. It is not corrected for the number of slices.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the resamples.
    sensitive_features : array-like, default=None
        The columns that the fairness constraints name, if X does not hold them. Where
        there are no such constraints, they are the default for ``by``.
    by : array-like, str or int, default=None
        Each row's slice, such as its month or its site, or the column of X that holds
        it. Several columns, or a list of their names, give a slice for each
        combination. At most 1,000 slices.
    groups : array-like of shape (n_samples,), default=None
        Each row's group of related rows, such as its patient. The intervals then count
        groups, and not rows.
    amounts : array-like of shape (n_samples,), default=None
        Each row's amount, for a :class:`~skordinal.DecisionRule` whose
        :func:`~skordinal.metrics.cost` has ``per_unit``.
    constraints : constraint or list of constraints, default=None
        Bounds to check in place of the model's own, which it need not have been fitted
        with. They are judged at this function's ``confidence_level``.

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
    bootstrap = Bootstrap.of(n_resamples, confidence_level, random_state)
    slices = None if by is None else Slices.read(by, X, "by")
    notes = []
    checked = as_constraints(constraints)
    check_fractions(checked)
    is_fair = features_of(checked) or tuned_of(Subject.of(model).rule).groups.features
    if sensitive_features is not None and not is_fair:
        if slices is None:
            slices = Slices.read(sensitive_features, X, "sensitive_features")
        else:
            notes.append("The slices follow by, so sensitive_features was not read.")
        sensitive_features = None
    evaluation = evaluate(
        model,
        X,
        y,
        sample_weight=sample_weight,
        sensitive_features=sensitive_features,
        groups=groups,
        amounts=amounts,
        constraints=None if constraints is None else checked,
    )
    problem = evaluation.problem
    sample = evaluation.sample
    check_enough_units(sample)

    untuned = evaluation.score(evaluation.untuned, bootstrap)
    tuned = gained = evaluation.score(sample.outputs, bootstrap)
    counts = np.array(evaluation.confusions(LABEL))[..., : evaluation.n_classes]
    if evaluation.has_labels:
        gained = gain(problem, sample, tuned, untuned, bootstrap)
        notes += interval_notes(problem, sample)
        for action, share in list(evaluation.shares().items())[evaluation.n_classes :]:
            notes.append(f"Rows given the action {name_text(action)}: {share:.1%}")
    else:
        notes.append(
            "With no labels there is no score, and bounds that need them are undecided."
        )
    return DecisionReport(
        metric=problem.metric.name,
        _title=problem.metric.title(problem.target),
        untuned=untuned.value,
        tuned=tuned.value,
        score_interval=tuned.ends,
        gain=gained.value,
        gain_interval=gained.ends,
        confidence_level=confidence_level,
        randomized_share=evaluation.randomized_share,
        per_class=_per_class(evaluation, counts),
        never_predicted={
            side: list(compress(problem.target.labels, tp + fp == 0))
            for side, (tp, fp, _, _) in zip(_SIDES, counts, strict=True)
        },
        constraints=judge(evaluation, bootstrap),
        slices=None if slices is None else slices.table(evaluation, bootstrap),
        _notes=tuple(notes),
    )


def _per_class(
    evaluation: Evaluation, counts: Floats
) -> dict[str, list[Label] | list[float]]:
    """Return the report's columns, from each side's counts of the classes."""
    n_classes = evaluation.n_classes
    sample = evaluation.sample
    figures = {"support": (sample.row_weights @ sample.truth)[:n_classes].tolist()}
    for name, rate in _RATES.items():
        for side, side_counts in zip(_SIDES, counts, strict=True):
            figures[f"{name}_{side}"] = rate(*side_counts).tolist()
    if evaluation.has_labels:
        return {"label": evaluation.problem.target.labels[:n_classes], **figures}
    shares = evaluation.shares()
    unknown = {name: [math.nan] * len(shares) for name in figures}
    return {"label": list(shares), "share": list(shares.values()), **unknown}

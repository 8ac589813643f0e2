"""What a metric computes, and how it applies to the classes or labels of a target.

A decision that is not a class, such as "refer", is an action. Actions are counted as
further classes that no row has, so that every confusion matrix stays square.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from skordinal._data._containers import shape_of
from skordinal._data._messages import UndefinedMetricWarning, warn
from skordinal._data._names import check_same_columns
from skordinal._data._sample import as_observations
from skordinal._data._target import MAX_CLASSES, Target
from skordinal._data._types import (
    Csr,
    Data,
    Floats,
    Foreign,
    Label,
    Mask,
    Plain,
    Traced,
)
from skordinal._data._validation import (
    Budget,
    as_labels,
    budget_range,
    distinct_labels,
    is_indicator,
    weights_or_ones,
)
from skordinal.metrics._form import LABEL, MATRIX, Confusion, Form
from skordinal.metrics._formulas import (
    negative_predictive_value,
    precision,
    ratio,
    recall,
    specificity,
)
from skordinal.metrics._utility import Formula, Utility

# A tag's extra errors are the rows in which the untuned model finds this many hits. On
# the development sets it beat a half, and every constant number of rows.
_STEADYING_HITS = 0.25
# That makes at most 10 rows, a little more than any of those sets was given.
_MIN_STEADIED_SCORE = 0.025


@dataclass(frozen=True, eq=False, kw_only=True)
class Definition:
    """A metric as the other packages use it. `Metric` is its public face.

    This class applies ``func`` to the confusion as it is. A subclass may first fit
    ``func`` to the classes, in `_func_for`.
    """

    # Whether it is a mean of each row's own score, which `by_row` gives. Such a metric
    # is no function of the counts, so its utility raises if it is evaluated.
    is_rowwise: ClassVar[bool] = False
    # Whether it is a mean over the rows of a value that the counts do not give.
    is_row_mean: ClassVar[bool] = False
    # Whether it is a cost with a part for each unit of a row's amount.
    needs_amounts: ClassVar[bool] = False
    # Whether it has a gradient in the counts, as bounds and weighted sums need.
    has_slope: ClassVar[bool] = True
    # The reason that errors give where `has_slope` is false.
    no_slope_reason: ClassVar[str] = ""

    name: str
    # The plain data that is stored, from which `rebuild` makes it again.
    recipe: Plain
    func: Callable[..., Traced]
    # The counts that it reads.
    form: Form = MATRIX
    greater_is_better: bool = True
    # Whether it takes confusions with any leading axes. Users' functions do not.
    batched: bool = True
    # Whether it reads ranks, so that the labels need an order.
    ordinal: bool = False
    # Whether it can pay to predict a class that never occurs, such as a middle grade.
    any_class: bool = False
    # Whether it may tell the classes apart by position, as a user's own metric can.
    by_position: bool = False
    # The decisions beyond the classes for which it has costs.
    actions: tuple[Label, ...] = ()
    # Whether it is a kappa, which is undefined where only one label occurs.
    is_kappa: bool = False
    # Whether it scores the positive class alone.
    is_binary: bool = False
    # Whether, on tags, it is a sum of a term for each.
    is_separable: bool = False
    # Whether a rare label counts as much as a frequent one.
    weighs_labels_alike: bool = False
    # Limits that its values never pass, where they are known.
    value_range: tuple[float, float] = (-math.inf, math.inf)
    # The column of X that holds each row's amount, if it is a cost that names one.
    amount: Label | None = None

    @property
    def sign(self) -> int:
        """The factor that turns it into something to maximise."""
        return 1 if self.greater_is_better else -1

    def utility(self, target: Target, form: Form) -> Utility:
        """Check that it fits the target, and return it as a function of the counts."""
        formula = self._formula(target, form)
        separable = self.is_separable and target.multilabel
        return Utility(formula, form, self.title(target), self.batched, separable)

    def title(self, target: Target) -> str:
        """Return its name, with the positive class if it is about that one."""
        classes = without_actions(target)
        if not self.is_binary or not classes.is_binary or classes.positive is None:
            return self.name
        return f"{self.name} of {classes.labels[classes.positive]!r}"

    def objective(self, target: Target, form: Form) -> Utility:
        """Return its utility, negated if it is a loss."""
        return self.utility(target, form).scaled(self.sign)

    def evaluate(
        self,
        y_true: Data,
        y_pred: Data,
        target: Target,
        sample_weight: Data,
        amounts: Data = None,
    ) -> float:
        """Score predictions. A loss is not negated."""
        self.read_amounts(amounts, shape_of(y_true)[0])
        if self.actions:
            target = with_actions(target, self.actions)
        # This comes first, so that a target that it does not fit is the first error.
        self.utility(target, self.form)
        check_comparable(y_true, y_pred)
        weights = weights_or_ones(sample_weight, shape_of(y_true)[0])
        truth = target.encode(y_true, "y_true")
        decisions = target.encode(y_pred, "y_pred")
        if self.is_rowwise:
            return float(np.average(self.by_row(truth, decisions), weights=weights))
        confusion = self.form.of_decisions(truth, decisions, weights) / weights.sum()
        self.warn_if_undefined(confusion)
        informed = self.informed(truth, as_observations(weights))
        return informed.utility(target, self.form)(confusion)

    def read_amounts(self, amounts: Data, n_rows: int) -> Floats | None:
        """Return the checked amounts of a cost that needs them, and refuse others."""
        if amounts is not None:
            raise ValueError(
                f"amounts were given, but metric {self.name} does not read them. Use "
                "cost(matrix, per_unit=...)."
            )
        return None

    def prices(self, target: Target) -> Floats | None:
        """Return the flat costs above the costs per unit, or None if it has none.

        Each of the two has a row for each class, and a column for each decision.
        """
        return None

    def informed(self, truth: Csr, row_counts: Floats) -> Self:
        """Return it with the parameters filled in that it derives from the labels.

        ``row_counts`` says how many rows each row of ``truth`` stands for.
        """
        return self

    def by_row(self, truth: Csr, decisions: Csr) -> Floats:
        """Return each row's own score. This is for metrics that are `is_rowwise`."""
        hits = np.ravel(truth.multiply(decisions).sum(axis=1))
        n_given = np.ravel(decisions.sum(axis=1))
        n_true = np.ravel(truth.sum(axis=1))
        scores = self.func(hits, n_given - hits, n_true - hits, None)
        return np.asarray(scores, np.float64)

    def smoothed(self, n_rows: float) -> Self:
        """Return the metric that the solver maximises in its place, on so many rows."""
        return self

    def steadied(self, untuned: Confusion, n_rows: float) -> Self:
        """Return what holds better on new rows, to tune for tags that share a budget.

        ``untuned`` counts the top k of ``n_rows`` rows.
        """
        return self

    def check_budget(self, target: Target, k: Budget) -> None:
        """Raise if a rule with this budget cannot be tuned for it."""

    def check_order(self, target: Target) -> None:
        """Refuse labels whose only order is the alphabet's, if the order matters.

        A stored rule is spared this, so it is no part of building the formula.
        """
        classes = without_actions(target)
        if not self.by_position or classes.multilabel or not classes.is_alphabetical:
            return
        if self._depends_on_order(classes):
            raise ValueError(
                f"metric {self.name} depends on the order of the classes, and y's "
                f"labels {classes.labels[:20]} declare none. Give it with classes=, or "
                "make y an ordered Categorical. A cost can be a labelled DataFrame."
            )

    def require_counts(self, place: str) -> None:
        """Raise unless it has a slope in the counts. The error names ``place``."""
        if not self.has_slope:
            raise ValueError(
                f"metric {self.name} {self.no_slope_reason}, and cannot be used in "
                f"{place}."
            )

    def is_degenerate(self, target: Target, k: Budget) -> bool:
        """Return whether its optimum predicts some labels nearly always or never."""
        return False

    def warn_if_undefined(self, confusion: Confusion) -> None:
        """Warn if its value on this confusion is only a convention."""
        if not self.is_kappa:
            return
        if np.count_nonzero(confusion.sum(axis=0) + confusion.sum(axis=1)) < 2:
            warn(
                f"{self.name} is undefined where only one label occurs, so it is 0.",
                UndefinedMetricWarning,
            )

    def _formula(self, target: Target, form: Form) -> Formula:
        """Check the target, and return the formula on its confusions in ``form``."""
        classes = without_actions(target)
        size = len(classes)
        if self.form is MATRIX:
            self._check_matrix(classes, tuple(target.labels[size:]))
            return self._func_for(classes)
        func = self._func_for(classes)
        if size == len(target):
            return lambda C: func(*form.label_counts(C))
        # A row that gets an action counts only as a miss of its class.
        return lambda C: func(*(count[..., :size] for count in form.label_counts(C)))

    def _func_for(self, target: Target) -> Callable[..., Traced]:
        """Return the function of its form's arguments, for a target without actions."""
        return self.func

    def _check_matrix(self, target: Target, actions: tuple[Label, ...]) -> None:
        """Raise unless it can read the confusion matrix of these decisions."""
        if target.multilabel:
            raise ValueError(
                f"metric {self.name} needs one class per row, but y is multi-label. "
                "Use a per-label metric, such as 'f1_macro' or 'gmean_macro'."
            )
        if actions != self.actions and self.any_class:
            raise ValueError(
                f"metric {self.name} has no value for the actions {list(actions)}. Use "
                "a cost with the same actions, or a rate such as recall."
            )
        if len(target) > MAX_CLASSES:
            raise ValueError(
                f"metric {self.name} reads the full confusion matrix, which is limited "
                f"to {MAX_CLASSES} classes, got {len(target)}. Use a per-label "
                "metric, such as 'f1_macro', 'recall_macro' or 'gmean_macro'."
            )
        if self.ordinal:
            target.require_order(f"metric {self.name}")

    def _depends_on_order(self, target: Target) -> bool:
        """Return whether permuting the classes changes its value on random counts."""
        size = len(target) + len(self.actions)
        counts = self.form.even(size)
        counts *= 2 * np.random.default_rng(0).random(counts.shape)
        utility = self.utility(with_actions(target, self.actions), self.form)
        values = []
        # A swap of two classes and a rotation of all generate every permutation.
        for n_rotated in min(2, len(target)), len(target):
            order = np.arange(size)
            order[:n_rotated] = np.roll(order[:n_rotated], 1)
            permuted = counts[:, order]
            if self.form is MATRIX:
                permuted = permuted[order]
            values.append(utility(permuted))
        return not np.allclose(values, utility(counts), rtol=1e-9, atol=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Averaged(Definition):
    """A per-label formula, averaged in one of scikit-learn's ways."""

    form: Form = LABEL
    value_range: tuple[float, float] = (0, 1)
    average: str

    @classmethod
    def of(cls, average: str, **fields: Foreign) -> Self:
        """Return the metric, with the properties that follow from its average."""
        return cls(
            **fields,
            average=average,
            is_binary=average == "binary",
            is_separable=average == "macro",
            weighs_labels_alike=average == "macro",
        )

    def steadied(self, untuned: Confusion, n_rows: float) -> Self:
        """Give each tag some more errors, in a macro precision or recall.

        Else a tag could earn its whole share on a row or two, which new rows may lack.
        The weaker the model, the more rows a tag needs before a hit can be expected.
        """
        if self.func not in (precision, recall) or self.average != "macro":
            return self
        score = max(self.func(*untuned).mean(), _MIN_STEADIED_SCORE)
        extra = _STEADYING_HITS / score / n_rows

        def func(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
            return self.func(tp, fp + extra, fn + extra, tn)

        return replace(self, func=func)

    def is_degenerate(self, target: Target, k: Budget) -> bool:
        if self.func is precision and self.average == "macro" and not target.multilabel:
            return True
        fewest, most = budget_range(k, len(target))
        if self.func in (precision, specificity):
            return self.is_binary or fewest == 0
        if self.func in (recall, negative_predictive_value):
            return self.is_binary or (target.multilabel and most == len(target))
        return False

    def _func_for(self, target: Target) -> Callable[..., Traced]:
        positive = self._positive_mask(target) if self.is_binary else None

        def average(*counts: Traced) -> Traced:
            if self.average == "micro":
                return self.func(*(count.sum(axis=-1) for count in counts))
            values = self.func(*counts)
            if self.is_binary:
                return (values * positive).sum(axis=-1)
            if self.average == "macro" and target.multilabel:
                return values.sum(axis=-1) / len(target)
            tp, fp, fn, _ = counts
            # As in scikit-learn, a class neither true nor predicted is left out.
            weights = tp + fn if self.average == "weighted" else tp + fp + fn > 0
            return ratio((values * weights).sum(axis=-1), weights.sum(axis=-1))

        return average

    def _positive_mask(self, target: Target) -> Mask:
        """Return a mask of the classes that is true at the positive one."""
        if target.multilabel or len(target) > 2:
            got = "is multi-label" if target.multilabel else f"has {len(target)}"
            raise ValueError(
                f"Only binary classification is supported by metric {self.name}: it "
                f"needs two classes, but y {got}. Use its macro or micro average."
            )
        # Rows that are all 0, or all -1, are taken to be all negative.
        if target.positive is None and target.labels in ([0], [-1]):
            return np.array([False])
        return np.arange(len(target)) == target.require_positive(f"metric {self.name}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Distance(Definition):
    """An ordinal formula that reads how far apart the classes' values are."""

    def _func_for(self, target: Target) -> Formula:
        return partial(self.func, values=target.values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Summed(Definition):
    """A weighted sum of other metrics. ``func`` takes the list of their values."""

    terms: tuple[Definition, ...]

    def informed(self, truth: Csr, row_counts: Floats) -> Self:
        terms = tuple(term.informed(truth, row_counts) for term in self.terms)
        if terms == self.terms:
            return self
        recipe = self.recipe | {"terms": [term.recipe for term in terms]}
        return replace(self, terms=terms, recipe=recipe)

    def steadied(self, untuned: Confusion, n_rows: float) -> Self:
        terms = tuple(term.steadied(untuned, n_rows) for term in self.terms)
        return self if terms == self.terms else replace(self, terms=terms)

    def check_order(self, target: Target) -> None:
        for term in self.terms:
            term.check_order(target)

    def warn_if_undefined(self, confusion: Confusion) -> None:
        for term in self.terms:
            term.warn_if_undefined(confusion)

    def _formula(self, target: Target, form: Form) -> Formula:
        formulas = [term._formula(target, form) for term in self.terms]
        if self.batched:
            return lambda C: self.func([formula(C) for formula in formulas])
        # A user's function may write into its arguments.
        return lambda C: self.func([formula(C.copy()) for formula in formulas])


def common_form(metrics: list[Definition]) -> Form:
    """Return the smallest form that all these metrics can read."""
    return MATRIX if any(metric.form is MATRIX for metric in metrics) else LABEL


def common_actions(metrics: list[Definition]) -> tuple[Label, ...]:
    """Return the actions of the first metric that has any."""
    return next((metric.actions for metric in metrics if metric.actions), ())


@dataclass(frozen=True, eq=False, kw_only=True)
class _TargetWithActions(Target):
    """A target whose classes are those of ``original``, followed by actions."""

    original: Target


def with_actions(target: Target, actions: tuple[Label, ...]) -> Target:
    """Return the target whose classes are all decisions: y's classes, then actions."""
    target = without_actions(target)
    if not actions or target.multilabel:
        return target
    clashing = [action for action in actions if action in target.labels]
    if clashing:
        raise ValueError(f"actions must not be classes of y, got {clashing}.")
    labels = [*target.labels, *actions]
    has_one_type = len(set(map(type, labels))) == 1
    if has_one_type and target.classes.dtype != object:
        decisions = np.concatenate([target.classes, actions])
    else:
        decisions = np.fromiter(labels, object, len(labels))
    return _TargetWithActions(decisions, declared=True, original=target)


def without_actions(target: Target) -> Target:
    """Return the target of y itself, undoing `with_actions`."""
    return target.original if isinstance(target, _TargetWithActions) else target


def including_decisions(
    target: Target, decisions: Data, actions: tuple[Label, ...], name: str
) -> Target:
    """Return the target with the decided labels among its classes, but no action."""
    if actions and not target.multilabel:
        labels, _ = distinct_labels(as_labels(decisions, name, mixed=True))
        decisions = [
            label for label in labels if label not in actions
        ] or target.classes
    return target.including(decisions, name)


def check_comparable(y_true: Data, y_pred: Data) -> None:
    """Refuse predictions with other rows or columns than the truth has."""
    true_shape = shape_of(y_true)
    predicted_shape = shape_of(y_pred)
    is_multilabel = is_indicator(y_true) or is_indicator(y_pred)
    if true_shape[0] != predicted_shape[0] or (
        is_multilabel and true_shape != predicted_shape
    ):
        raise ValueError(
            "y_true and y_pred must have the same shape, but the shape of y_true is "
            f"{true_shape} and that of y_pred is {predicted_shape}."
        )
    if true_shape[0] == 0:
        raise ValueError(f"y_true must have at least one row, got shape {true_shape}.")
    check_same_columns(y_pred, y_true, "y_pred")

"""What a metric computes, and how each kind of metric applies to a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skordinal._data import (
    Budget,
    Csr,
    Data,
    Floats,
    Label,
    Mask,
    Plain,
    Target,
    Traced,
    UndefinedMetricWarning,
    budget_range,
    check_same_columns,
    is_indicator,
    shape_of,
    warn,
    weights_or_ones,
)
from skordinal.metrics._actions import with_actions, without_actions
from skordinal.metrics._form import LABEL, MATRIX, Confusion, Form
from skordinal.metrics._formulas import precision, ratio, recall
from skordinal.metrics._utility import Formula, Utility

# A matrix rule holds m x m gains, and a pass costs m x m operations per row.
MAX_MATRIX_CLASSES = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Definition:
    """A function of the counts in ``form``. ``recipe`` is how it is stored."""

    name: str
    recipe: Plain
    func: Callable[..., Traced]
    form: Form = MATRIX
    greater_is_better: bool = True
    # It takes confusions with any leading axes, as users' functions do not.
    batched: bool = True
    # It reads ranks, so the labels need an order.
    ordinal: bool = False
    # Predicting a class that never occurs can pay: a middle grade, or "abstain".
    any_class: bool = False
    # It is the user's own, so it may tell the classes apart by their positions.
    by_position: bool = False
    # Decisions that it has costs for, beyond the classes.
    actions: tuple[Label, ...] = ()
    is_kappa: bool = False
    # Why it can be neither bounded nor added to another metric, if so.
    why_alone: str = ""
    is_rowwise: bool = False
    has_slope: bool = True

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1

    @property
    def is_binary(self) -> bool:
        """Whether it scores the positive class alone."""
        return False

    def utility(self, target: Target, form: Form) -> Utility:
        """Check that it fits the target; return it as a function of the counts."""
        return Utility(self._formula(target, form), form, self.name, self.batched)

    def objective(self, target: Target, form: Form) -> Utility:
        """Return its utility, negated if it is a loss."""
        return self.utility(target, form).scaled(self.sign)

    def evaluate(
        self, y_true: Data, y_pred: Data, target: Target, sample_weight: Data
    ) -> float:
        """Score predictions. A loss is not negated."""
        target = with_actions(target, self.actions) if self.actions else target
        utility = self.utility(target, self.form)
        _check_comparable(y_true, y_pred)
        weights = weights_or_ones(sample_weight, shape_of(y_true)[0])
        both = target.encode(y_true, "y_true"), target.encode(y_pred, "y_pred")
        informed = self.informed(both[0], weights / min(weights.mean(), 1))
        if informed is not self:
            utility = informed.utility(target, self.form)
        return self._score(utility, *both, weights)

    def informed(self, truth: Csr, evidence: Floats) -> Self:
        """Fill in what it leaves to be derived from the labels of some rows."""
        return self

    def by_row(self, truth: Csr, decisions: Csr) -> Floats:
        """Apply a per-label formula to each row's own counts."""
        tp, given, true = (
            np.ravel(part.sum(axis=1))
            for part in (truth.multiply(decisions), decisions, truth)
        )
        return np.asarray(self.func(tp, given - tp, true - tp, None), np.float64)

    def smoothed(self, n_rows: float) -> Self:
        """Return what the solver should climb in its place, for this many rows."""
        return self

    def check_budget(self, target: Target, k: Budget) -> None:
        """Raise if a rule with this budget cannot be tuned for it."""

    def require_counts(self, place: str) -> None:
        if self.why_alone:
            raise ValueError(
                f"metric {self.name} {self.why_alone}, and cannot be used in {place}."
            )

    def is_degenerate(self, target: Target, k: Budget) -> bool:
        """Tell whether its optimum predicts some labels nearly always or never."""
        return False

    def warn_if_undefined(self, confusion: Confusion) -> None:
        if self.is_kappa and np.count_nonzero(confusion.sum(0) + confusion.sum(1)) < 2:
            warn(
                f"{self.name} is undefined where only one label occurs, so it is 0.",
                UndefinedMetricWarning,
            )

    def _score(
        self, utility: Utility, truth: Csr, decisions: Csr, weights: Floats
    ) -> float:
        confusion = self.form.of_decisions(truth, decisions, weights) / weights.sum()
        self.warn_if_undefined(confusion)
        return utility(confusion)

    def _formula(self, target: Target, form: Form) -> Formula:
        decisions, target = target, without_actions(target)
        if self.form is LABEL:
            counts = class_counts(decisions, form)
            self._warn_of_assumed_order(lambda C: self.func(*C), target)
            return lambda C: self.func(*counts(C))
        actions = tuple(decisions.labels[len(target) :])
        if actions != self.actions and self.any_class and not target.multilabel:
            raise ValueError(
                f"metric {self.name} has no value for the actions {list(actions)}. Use "
                "a cost with the same actions, or a rate such as recall."
            )
        if target.multilabel:
            raise ValueError(
                f"metric {self.name} needs one class per row, but y is multi-label. "
                "Use a per-label metric, such as 'f1_macro' or 'gmean_macro'."
            )
        if len(target) > MAX_MATRIX_CLASSES:
            raise ValueError(
                f"metric {self.name} reads the full confusion matrix, which is limited "
                f"to {MAX_MATRIX_CLASSES} classes, got {len(target)}. Use a per-label "
                "metric, such as 'f1_macro', 'recall_macro' or 'gmean_macro'."
            )
        if self.ordinal:
            target.require_order(f"metric {self.name}")
        return self._for_classes(target)

    def _for_classes(self, target: Target) -> Formula:
        """Return its function of the matrix whose classes are in the target's order."""
        self._warn_of_assumed_order(self.func, target)
        return self.func

    def _warn_of_assumed_order(self, formula: Formula, target: Target) -> None:
        """Speak up if the labels' only order is the alphabet's, and it matters."""
        if not self.by_position or target.multilabel or not target.is_alphabetical:
            return
        n_classes, size = len(target), len(target) + len(self.actions)
        counts = self.form.even(size)
        counts *= 2 * np.random.default_rng(0).random(counts.shape)
        # A swap and a rotation together generate every permutation.
        orders = np.tile(np.arange(size), (2, 1))
        for order, n in zip(orders, (min(2, n_classes), n_classes), strict=True):
            order[:n] = np.roll(order[:n], 1)
        utility = Utility(formula, self.form, self.name)
        moved = [counts[:, o][o if self.form is MATRIX else ...] for o in orders]
        if not np.allclose(list(map(utility, moved)), utility(counts), 1e-9, 0):
            warn(
                f"metric {self.name} depends on the order of the classes, and y "
                f"declares none, so it is taken to be {target.labels[:20]}. Give the "
                "order with classes=, or make y an ordered Categorical."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Averaged(Definition):
    """A per-label formula, averaged in one of scikit-learn's ways."""

    form: Form = LABEL
    average: str

    @property
    def is_binary(self) -> bool:
        return self.average == "binary"

    def is_degenerate(self, target: Target, k: Budget) -> bool:
        if self.func is precision and self.average == "macro" and not target.multilabel:
            return True
        fewest, most = budget_range(k, len(target))
        is_free = {precision: fewest == 0, recall: most == len(target)}
        return self.func in is_free and (is_free[self.func] or self.is_binary)

    def _formula(self, target: Target, form: Form) -> Formula:
        label_counts, target = class_counts(target, form), without_actions(target)
        positive = self._positive(target) if self.is_binary else None

        def average(C: Traced) -> Traced:
            tp, fp, fn, _ = counts = label_counts(C)
            if self.average == "micro":
                return self.func(*(count.sum(axis=-1) for count in counts))
            values = self.func(*counts)
            if self.is_binary:
                return (values * positive).sum(axis=-1)
            if self.average == "macro" and target.multilabel:
                return values.sum(axis=-1) / len(target)
            # As in scikit-learn, a class neither true nor predicted is left out.
            weights = tp + fn if self.average == "weighted" else tp + fp + fn > 0
            return ratio((values * weights).sum(axis=-1), weights.sum(axis=-1))

        return average

    def _positive(self, target: Target) -> Mask:
        """Mark the positive class: the last one declared, else the label 1."""
        if target.multilabel or len(target) > 2:
            got = "is multi-label" if target.multilabel else f"has {len(target)}"
            raise ValueError(
                f"Only binary classification is supported by metric {self.name}: it "
                f"needs two classes, but y {got}. Use its macro or micro average."
            )
        labels = target.labels
        if not target.declared and 1 not in labels and labels not in ([0], [-1]):
            raise ValueError(
                f"metric {self.name} cannot tell which of {labels} is positive. Give "
                "classes=[negative, positive], or make y an ordered Categorical."
            )
        positive = labels[-1] if target.declared else 1
        return np.array([label == positive for label in labels])


@dataclass(frozen=True, eq=False, kw_only=True)
class Summed(Definition):
    """``func`` applied to the values of other metrics."""

    terms: tuple[Definition, ...]

    def informed(self, truth: Csr, evidence: Floats) -> Self:
        terms = tuple(term.informed(truth, evidence) for term in self.terms)
        if terms == self.terms:
            return self
        recipe = self.recipe | {"terms": [term.recipe for term in terms]}
        return replace(self, terms=terms, recipe=recipe)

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


def class_counts(target: Target, form: Form) -> Callable[[Traced], Sequence[Traced]]:
    """Count the classes alone. A row that gets an action is not given its class."""
    size = len(without_actions(target))
    if size == len(target):
        return form.label_counts
    return lambda C: [count[..., :size] for count in form.label_counts(C)]


def _check_comparable(y_true: Data, y_pred: Data) -> None:
    true_shape, predicted_shape = shape_of(y_true), shape_of(y_pred)
    if true_shape[0] != predicted_shape[0] or (
        (is_indicator(y_true) or is_indicator(y_pred)) and true_shape != predicted_shape
    ):
        raise ValueError(
            "y_true and y_pred must have the same shape, got "
            f"{true_shape} and {predicted_shape}."
        )
    if true_shape[0] == 0:
        raise ValueError(f"y_true must have at least one row, got shape {true_shape}.")
    check_same_columns(y_pred, y_true, "y_pred")

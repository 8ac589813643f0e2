"""Building metrics from their parameters, and again from what was stored.

A recipe is the plain data that a metric is stored as: its kind and its parameters.
Users' arguments and stored recipes go through the same builders, and the same checks.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from skordinal._data._plain import Field, plain_label
from skordinal._data._types import Data, Foreign, Label, Traced
from skordinal._data._validation import check_option, check_parameter
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import (
    Averaged,
    Definition,
    Summed,
    common_actions,
    common_form,
)
from skordinal.metrics._form import FORMS, LABEL, MATRIX
from skordinal.metrics._penalties import Penalised, PricedCost
from skordinal.metrics._registry import NAMED, PrecisionAtK
from skordinal.metrics._utility import unavailable

_AVERAGES = ("binary", "macro", "micro", "weighted")
_PROPENSITY = "propensity_scored_precision"

# A stored function whose names are unclear was tuned with its counts in this order.
_STORED_ORDER = "tn", "fp", "fn", "tp"
# The spellings of a count, such as tp, n_fp, true_neg and false_positives.
_COUNT_NAME = re.compile(
    r"(?:n_)?(t|f)(?:rue|alse)?_?(p|n)(?:(?:os|eg)(?:[ia]tive)?)?s?"
)


def rebuild(recipe: Field) -> Definition:
    """Return the metric that a recipe describes."""
    kinds = "named", "fbeta", "cost", "weighted_kappa", "weighted_sum", "function"
    kind = recipe["kind"].text(*kinds, _PROPENSITY)
    with recipe.naming_errors():
        if kind == "named":
            return NAMED[recipe["name"].text(*NAMED)]
        if kind == "fbeta":
            return build_fbeta(recipe["beta"].number(), recipe["average"].text())
        if kind == _PROPENSITY:
            return build_propensity_scored(
                recipe["weights"].optional(lambda weights: weights.array(None)),
                [label.label() for label in recipe["labels"].items()],
                recipe["a"].number(),
                recipe["b"].number(),
            )
        if kind == "weighted_sum":
            terms = list(map(rebuild, recipe["terms"].items()))
            return build_sum(terms, recipe["weights"].array(None))
        if kind == "function":
            return of_function(
                recipe["function"].value,
                recipe["confusion"].text(),
                recipe["greater_is_better"].flag(),
                name=recipe["name"].text(),
            )
        actions = [action.label() for action in recipe["actions"].items()]
        flat = _rebuild_penalised(kind, recipe, actions)
        if kind != "cost" or "per_unit" not in recipe.fields():
            return flat
        per_unit = _rebuild_penalised(kind, recipe["per_unit"], actions)
        return build_priced(flat, per_unit, recipe["amount"].optional(Field.column))


def _rebuild_penalised(kind: str, recipe: Field, actions: list[Label]) -> Penalised:
    axes = [[name.label() for name in axis.items()] for axis in recipe["axes"].items()]
    return build_penalised(kind, recipe["matrix"].array(None, None), axes, actions)


def build_fbeta(beta: float, average: str) -> Definition:
    """Return the F-beta score."""
    check_parameter(beta, "beta", min_val=0)
    check_option(average, "average", _AVERAGES)
    return Averaged.of(
        name=f"fbeta({beta:g}, {average})",
        recipe={"kind": "fbeta", "beta": float(beta), "average": average},
        func=partial(formulas.fbeta, beta=float(beta)),
        average=average,
    )


def build_propensity_scored(
    inverses: Data, labels: Sequence[Label], a: float, b: float
) -> Definition:
    """Return the propensity-scored precision.

    ``labels`` name the inverse propensities, and are empty if those go by position.
    """
    check_parameter(a, "a", min_val=0, include_boundaries="neither")
    check_parameter(b, "b", min_val=0, include_boundaries="neither")
    weights = None if inverses is None else np.array(inverses, dtype=np.float64)
    if weights is not None and (
        weights.ndim != 1 or not ((weights >= 0) & (weights < np.inf)).all()
    ):
        raise ValueError(
            "inverse_propensities must hold one finite number, 0 or more, for each "
            f"label, got {inverses!r}."
        )
    if labels and (
        weights is None or not len(set(labels)) == len(labels) == len(weights)
    ):
        raise ValueError(
            f"inverse_propensities must have distinct labels, got {labels[:20]}."
        )
    return PrecisionAtK(
        name=_PROPENSITY,
        recipe={
            "kind": _PROPENSITY,
            "weights": weights,
            "labels": list(map(plain_label, labels)),
            "a": float(a),
            "b": float(b),
        },
        func=formulas.precision_at_k,
        weights=weights,
        labels=tuple(labels),
        propensity_params=(float(a), float(b)),
    )


def build_penalised(
    kind: str, matrix: Data, axes: Sequence[list[Label]], actions: Sequence[Label] = ()
) -> Penalised:
    """Return "cost" or "weighted_kappa". ``axes`` name the rows and the columns."""
    penalties = np.array(matrix, dtype=np.float64)
    is_kappa = kind == "weighted_kappa"
    if len(set(actions)) < len(actions):
        raise ValueError(f"actions must be distinct, got {actions!r}.")
    if penalties.ndim != 2 or penalties.shape[0] + len(actions) != penalties.shape[1]:
        raise ValueError(
            "matrix must be square, but for a further column for each of actions "
            f"({len(actions)}), got shape {penalties.shape}."
        )
    if not np.isfinite(penalties).all():
        raise ValueError(f"matrix must be finite, got {matrix!r}.")
    if is_kappa and (penalties.min() < 0 or not penalties.any()):
        raise ValueError(f"matrix must be non-negative and not all 0, got {matrix!r}.")
    names = [list(map(plain_label, axis)) for axis in axes]
    rows, columns = axes or ([], [])
    for axis, size in zip((rows, columns), penalties.shape, strict=True):
        if axis and not len(set(axis)) == len(axis) == size:
            raise ValueError(f"matrix must have distinct labels, got {axis[:20]}.")
    return Penalised(
        name=kind,
        recipe={
            "kind": kind,
            "matrix": penalties,
            "axes": names,
            "actions": list(map(plain_label, actions)),
        },
        func=formulas.kappa if is_kappa else formulas.mean_cost,
        greater_is_better=is_kappa,
        any_class=True,
        by_position=True,
        penalties=penalties,
        rows=list(rows),
        columns=list(columns),
        actions=tuple(actions),
        is_kappa=is_kappa,
        value_range=(-1, 1) if is_kappa else (-np.inf, np.inf),
    )


def build_priced(
    flat: Penalised, per_unit: Penalised, amount: Label | None
) -> Definition:
    """Return a cost with a part for each unit of a row's amount."""
    if per_unit.penalties.shape != flat.penalties.shape:
        raise ValueError(f"per_unit must have the shape {flat.penalties.shape}.")
    recipe = flat.recipe | {
        "per_unit": {key: per_unit.recipe[key] for key in ("matrix", "axes")},
        "amount": None if amount is None else plain_label(amount),
    }
    return PricedCost(
        name=flat.name,
        recipe=recipe,
        func=flat.func,
        greater_is_better=False,
        any_class=True,
        actions=flat.actions,
        amount=amount,
        flat=flat,
        per_unit=per_unit,
    )


def build_sum(terms: list[Definition], weights: Data) -> Definition:
    """Return the weighted sum of metrics, in which losses are negated."""
    given = np.ones(len(terms)) if weights is None else np.array(weights, dtype=float)
    if given.shape != (len(terms),) or not np.isfinite(given).all() or not terms:
        raise ValueError(
            f"weights must be {len(terms)} finite numbers, got {weights!r}."
        )
    for term in terms:
        term.require_counts("a weighted sum")
    factors = given * [term.sign for term in terms]
    recipes = [term.recipe for term in terms]
    names = [
        f"{factor:+g}*{term.name}" for factor, term in zip(factors, terms, strict=True)
    ]
    ranges = [
        sorted(factor * end for end in term.value_range)
        for factor, term in zip(factors.tolist(), terms, strict=True)
        if factor
    ]
    return Summed(
        name=" ".join(names),
        recipe={"kind": "weighted_sum", "terms": recipes, "weights": given},
        func=partial(formulas.weighted_sum, weights=factors.tolist()),
        form=common_form(terms),
        batched=all(term.batched for term in terms),
        ordinal=any(term.ordinal for term in terms),
        is_binary=any(term.is_binary for term in terms),
        is_separable=all(term.is_separable for term in terms),
        weighs_labels_alike=any(term.weighs_labels_alike for term in terms),
        value_range=(sum(low for low, _ in ranges), sum(high for _, high in ranges)),
        any_class=any(term.any_class for term in terms),
        actions=common_actions(terms),
        terms=tuple(terms),
    )


def of_function(
    func: Foreign,
    confusion: str,
    greater_is_better: bool,
    argument: str = "func",
    name: str | None = None,
) -> Definition:
    """Check that ``func`` takes a confusion of the given form, and make it a metric.

    ``argument`` is what an error calls ``func``. A stored function has a ``name``, and
    from JSON nothing else.
    """
    if confusion not in FORMS:
        raise ValueError(f"confusion must be 'label' or 'matrix', got {confusion!r}.")
    form = FORMS[confusion]
    is_stored = name is not None
    is_lost = is_stored and not callable(func)
    if is_lost:
        func = unavailable(
            f"metric {name} is your own function, which JSON stores by name only, so "
            "this rule decides but cannot score. Call the function on its predictions, "
            "or store the rule with pickle."
        )
    try:
        inspect.signature(func).bind(*form.arguments)
    except TypeError as error:
        raise TypeError(
            f"{argument} must be a function of ({', '.join(form.arguments)}) that "
            f"returns a scalar, got {func!r}: {error}."
        ) from None
    if name is None:
        # A functools.partial has no name, but its function has.
        unwrapped = getattr(func, "func", func)
        name = getattr(unwrapped, "__name__", type(func).__name__)
    recipe = {
        "kind": "function",
        "name": name,
        "confusion": confusion,
        "greater_is_better": bool(greater_is_better),
        "function": None if is_lost else func,
    }
    return Definition(
        name=name,
        recipe=recipe,
        func=func if form is MATRIX else _with_counts_by_name(func, is_stored),
        form=form,
        greater_is_better=bool(greater_is_better),
        batched=False,
        any_class=form is MATRIX,
        by_position=not is_lost,
    )


def takes_label_counts(func: Callable[..., Traced]) -> bool:
    """Return whether it needs four arguments, unlike a score function or a scorer."""
    required = [
        parameter
        for parameter in inspect.signature(func).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    return len(required) == len(LABEL.arguments)


def _with_counts_by_name(
    func: Callable[..., Traced], is_stored: bool
) -> Callable[..., Traced]:
    """Return a function of ``(tp, fp, fn, tn)``, whatever their order in ``func``."""
    parameters = list(inspect.signature(func).parameters.values())[:4]
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    order = _order_of_counts(names)
    if order is None and not is_stored:
        raise ValueError(
            f"A metric's arguments {names} do not tell which count each one is. Name "
            "them tp, fp, fn and tn, in any order."
        )
    positions = [LABEL.arguments.index(count) for count in order or _STORED_ORDER]
    return lambda *counts: func(*[counts[i] for i in positions])


def _order_of_counts(names: Sequence[str]) -> tuple[str, ...] | None:
    """Return the count that each of four arguments stands for, or None if unclear."""
    counts = [_count_named(name) for name in names]
    pairs = zip(counts, LABEL.arguments, strict=False)
    if all(count in (None, expected) for count, expected in pairs):
        return LABEL.arguments
    # In any other order, one argument at most may have a name that says nothing.
    unclaimed = [count for count in LABEL.arguments if count not in counts]
    if len(counts) == 4 and len(unclaimed) == counts.count(None) <= 1:
        return tuple(count or unclaimed[0] for count in counts)
    return None


def _count_named(name: str) -> str | None:
    """Return "tp", "fp", "fn" or "tn" if the name spells one of them."""
    match = _COUNT_NAME.fullmatch(name.strip("_").lower())
    return "".join(match.groups()) if match else None

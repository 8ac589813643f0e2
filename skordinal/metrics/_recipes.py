"""Building metrics from checked parameters, and again from their stored recipes."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import NoReturn

import numpy as np

from skordinal._data import Data, Field, Label, Traced, plain_label
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import (
    Averaged,
    Definition,
    Summed,
    common_actions,
    common_form,
)
from skordinal.metrics._form import FORMS, MATRIX
from skordinal.metrics._names import with_counts_by_name
from skordinal.metrics._penalties import Penalised
from skordinal.metrics._registry import NAMED
from skordinal.metrics._tagging import AtK

_AVERAGES = ("binary", "macro", "micro", "weighted")
_PROPENSITY = "propensity_scored_precision"


def rebuild(recipe: Field) -> Definition:
    """Return the metric that a recipe describes."""
    kinds = "named", "fbeta", "cost", "weighted_kappa", "weighted_sum", "function"
    kind = recipe["kind"].text(*kinds, _PROPENSITY)
    with recipe.blamed():
        if kind == "named":
            return NAMED[recipe["name"].text(*NAMED)]
        if kind == "fbeta":
            return of_beta(recipe["beta"].number(), recipe["average"].text())
        if kind == _PROPENSITY:
            return of_propensities(
                recipe["weights"].optional(lambda weights: weights.array(None)),
                [label.label() for label in recipe["labels"].items()],
                recipe["a"].number(),
                recipe["b"].number(),
            )
        if kind == "weighted_sum":
            terms = list(map(rebuild, recipe["terms"].items()))
            return of_sum(terms, recipe["weights"].array(None))
        if kind == "function":
            name, func = recipe["name"].text(), recipe["function"].value
            return of_function(
                func if callable(func) else NameOnly(name),
                recipe["confusion"].text(),
                recipe["greater_is_better"].flag(),
                name=name,
            )
        axes = [[n.label() for n in axis.items()] for axis in recipe["axes"].items()]
        actions = [action.label() for action in recipe["actions"].items()]
        return of_penalties(kind, recipe["matrix"].array(None, None), axes, actions)


class NameOnly:
    """Stands in for a user's function that JSON could not hold."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *counts: Traced) -> NoReturn:
        raise ValueError(
            f"metric {self._name} is your own function, which JSON stores by name "
            "only, so this rule decides but cannot score. Call the function on its "
            "predictions, or store the rule with pickle."
        )


def of_function(
    func: Callable[..., Traced],
    confusion: str,
    greater_is_better: bool,
    argument: str = "func",
    name: str | None = None,
) -> Definition:
    """Check that ``func`` takes a confusion array of the given form, and wrap it."""
    if confusion not in FORMS:
        raise ValueError(f"confusion must be 'label' or 'matrix', got {confusion!r}.")
    form = FORMS[confusion]
    try:
        inspect.signature(func).bind(*form.arguments)
    except TypeError as error:
        raise TypeError(
            f"{argument} must be a function of ({', '.join(form.arguments)}) that "
            f"returns a scalar, got {func!r}: {error}."
        ) from None
    if name is None:
        name = getattr(getattr(func, "func", func), "__name__", type(func).__name__)
    recipe = {
        "kind": "function",
        "name": name,
        "confusion": confusion,
        "greater_is_better": bool(greater_is_better),
        "function": None if isinstance(func, NameOnly) else func,
    }
    return Definition(
        name=name,
        recipe=recipe,
        func=func if form is MATRIX else with_counts_by_name(func),
        form=form,
        greater_is_better=bool(greater_is_better),
        batched=False,
        any_class=form is MATRIX,
        by_position=not isinstance(func, NameOnly),
    )


def of_beta(beta: float, average: str) -> Definition:
    if not isinstance(beta, Real) or not 0 <= float(beta) < np.inf:
        raise ValueError(f"beta must be a finite number, 0 or more, got {beta!r}.")
    if average not in _AVERAGES:
        raise ValueError(f"average must be one of {_AVERAGES}, got {average!r}.")
    return Averaged(
        name=f"fbeta({beta:g}, {average})",
        recipe={"kind": "fbeta", "beta": float(beta), "average": average},
        func=partial(formulas.fbeta, beta=float(beta)),
        average=average,
    )


def of_propensities(
    inverses: Data, labels: Sequence[Label], a: float, b: float
) -> Definition:
    """``labels`` name the inverse propensities, or are empty."""
    for name, value in {"a": a, "b": b}.items():
        if not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise ValueError(f"{name} must be a finite number above 0, got {value!r}.")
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
    return AtK(
        name=_PROPENSITY,
        recipe={
            "kind": _PROPENSITY,
            "weights": weights,
            "labels": list(map(plain_label, labels)),
            "a": float(a),
            "b": float(b),
        },
        func=formulas.ratio,
        weights=weights,
        labels=tuple(labels),
        model=(float(a), float(b)),
    )


def of_penalties(
    kind: str, matrix: Data, axes: Sequence[list[Label]], actions: Sequence[Label] = ()
) -> Definition:
    """Return "cost" or "weighted_kappa". ``axes`` name the rows and the columns."""
    penalties, is_kappa = np.array(matrix, dtype=np.float64), kind == "weighted_kappa"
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
    )


def of_sum(terms: list[Definition], weights: Data) -> Definition:
    given = np.ones(len(terms)) if weights is None else np.array(weights, dtype=float)
    if given.shape != (len(terms),) or not np.isfinite(given).all() or not terms:
        raise ValueError(
            f"weights must be {len(terms)} finite numbers, got {weights!r}."
        )
    for term in terms:
        term.require_counts("a weighted sum")
    factors = given * [term.sign for term in terms]
    recipes = [term.recipe for term in terms]
    return Summed(
        name=" ".join(f"{w:+g}*{t.name}" for w, t in zip(factors, terms, strict=True)),
        recipe={"kind": "weighted_sum", "terms": recipes, "weights": given},
        func=partial(formulas.weighted_sum, weights=factors.tolist()),
        form=common_form(terms),
        batched=all(term.batched for term in terms),
        any_class=any(term.any_class for term in terms),
        actions=common_actions(terms),
        terms=tuple(terms),
    )

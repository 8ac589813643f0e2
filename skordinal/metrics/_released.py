"""Metrics as release 0.1.0 pickled them: with their formulas, and no recipe."""

from skordinal._data import Plain
from skordinal.metrics._definitions import Definition
from skordinal.metrics._recipes import of_beta, of_function, of_penalties, of_sum
from skordinal.metrics._registry import NAMED


def migrated(state: Plain) -> Definition:
    """Return the metric that had these attributes."""
    name, func = state["name"], state["_func"]
    settings = getattr(func, "keywords", {})
    if "_terms" in state:
        terms = [term._definition for term in state["_terms"]]
        factors = zip(settings["weights"], terms, strict=True)
        return of_sum(terms, [factor * term.sign for factor, term in factors])
    if state["_n_classes"] is not None:
        return of_penalties(name, settings["penalties"], state["_axes"])
    if "_average" in state and "beta" in settings:
        return of_beta(settings["beta"], state["_average"])
    if name in NAMED and NAMED[name].func is func:
        return NAMED[name]
    return of_function(func, state["confusion"], state["greater_is_better"], name=name)

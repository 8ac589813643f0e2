"""The function interface: probabilities in, a randomized classifier out."""

import inspect
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from skordinal._data._containers import as_matrix, float_dtype, to_host
from skordinal._data._messages import warn
from skordinal._data._names import check_same_columns
from skordinal._data._target import Target
from skordinal._data._types import Array, Data, Foreign, Seed
from skordinal._data._validation import (
    Budget,
    check_budget,
    check_option,
    check_parameter,
)
from skordinal._rules._public import (
    RandomizedWeightedClassifier,
    as_coefficients,
    name_tags,
)
from skordinal._solver._gain_oracle import GainOracle
from skordinal._solver._loop import LineSearch, brent, frank_wolfe, ternary, uniform
from skordinal._solver._oracle import Goal
from skordinal._streaming._counting import open_rows
from skordinal.metrics import Metric, get_metric, weighted_sum
from skordinal.metrics._definitions import Definition
from skordinal.metrics._form import LABEL
from skordinal.metrics._metric import define
from skordinal.metrics._recipes import of_function

# A function of (tp, fp, fn, tn) and any keywords, or a named metric.
MetricFunc: TypeAlias = Callable[..., object]
# A classifier, or with ``return_meta`` a pair. Callers know which, so it is no union.
Found: TypeAlias = Any

# A search for a step's size must end even if ``alpha_tolerance`` is 0.
_MIN_PRECISION = 1e-9


# The parameters of `find_classifier_using_fw` that a wrapper does not take.
_FIXED = ("metric_func", "maximize", "skip_tn")
_METRICS = {
    "instance_precision": "precision_at_k",
    "macro_precision": "precision_macro",
    "macro_recall": "recall_macro",
    "macro_f1_score": "f1_macro",
}


def find_classifier_using_fw(
    y_true: Data,
    y_proba: Data,
    metric_func: MetricFunc,
    k: Budget,
    max_iters: int = 100,
    init_classifier: str | Sequence[Data] = "random",
    maximize: bool = True,
    search_for_best_alpha: bool = True,
    alpha_search_algo: str = "uniform",
    alpha_tolerance: float = 0.001,
    alpha_uniform_search_step: float = 0.001,
    skip_tn: bool = False,
    seed: Seed | np.random.Generator = None,
    verbose: bool = False,
    return_meta: bool = False,
    *,
    metric_kwargs: dict[str, object] | None = None,
    tolerance: float = 1e-6,
    sample_weight: Data = None,
    n_jobs: int | None = None,
    normalize_conf_matrix: bool = True,
) -> Found:
    """Find the randomized classifier that is best for a metric, by Frank-Wolfe.

    Parameters
    ----------
    y_true : array-like, sparse matrix, Dask array or tensor
        Labels, 0 or 1, of shape (n_samples, n_labels).
    y_proba : array-like, sparse matrix, Dask array or tensor
        Their probabilities, from a model that did not train on these rows. An unstored
        entry is a probability of 0.
    metric_func : callable
        A plain NumPy function of ``(tp, fp, fn, tn)`` that returns a scalar, or a
        per-label :class:`~skordinal.metrics.Metric`. Each count has one value per
        label, divided by the total weight.
    k : int or pair (fewest, most)
        The number of labels per row, 0 for no budget, or the range in which that
        number must lie; ``most`` may be None.
    max_iters : int, default=100
        The largest number of steps.
    init_classifier : {"random", "top", "prior"} or pair (a, b), default="random"
        The starting rule. "random" draws a from [0, 1) and b from [-0.5, 0.5); "top"
        is a = 1, b = -0.5; "prior" is a = 1 / label frequency, b = 0.
    maximize : bool, default=True
        False to minimise ``metric_func``.
    search_for_best_alpha : bool, default=True
        Search for each step's size. If False, step i has the size 2 / (i + 1).
    alpha_search_algo : {"uniform", "ternary", "brent"}, default="uniform"
        "uniform" finds the best point of a grid by climbing each peak that 13 of its
        points show, "ternary" assumes one peak, and "brent" refines the best of 8
        points. A metric that takes ``np.min`` or ``np.max`` always gets a precise
        search, towards the best mixture of the rules found so far.
    alpha_tolerance : float, default=0.001
        A smaller step ends the run.
    alpha_uniform_search_step : float, default=0.001
        The spacing of the "uniform" grid.
    skip_tn : bool, default=False
        Has no effect: true negatives cost nothing to count, and are always right.
    seed : int, Generator, RandomState or None, default=None
        Seeds the "random" start.
    verbose : bool, default=False
        Show a progress bar with the current utility.
    return_meta : bool, default=False
        Also return a record of the run.
    metric_kwargs : dict, default=None
        Keyword arguments for ``metric_func``.
    tolerance : float, default=1e-6
        A searched step that gains less ends the run.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    n_jobs : int, default=None
        The number of threads, as in joblib. It never changes the result.
    normalize_conf_matrix : bool, default=True
        False to call a plain function with the counts themselves, not divided by the
        total weight. A :class:`~skordinal.metrics.Metric` ignores it.

    Returns
    -------
    classifier : RandomizedWeightedClassifier
        The mixture. On these rows it is never worse than the starting rule.
    meta : dict
        Only with ``return_meta``: ``time`` in seconds, ``iters`` (accepted steps),
        their ``alphas``, and the metric of the mixture (``utilities``) and of each new
        rule (``classifiers_utilities``), both beginning with the starting rule.

    Examples
    --------
    >>> import numpy as np
    >>> from skordinal.datasets import make_label_probabilities
    >>> from skordinal.frank_wolfe import find_classifier_using_fw
    >>> y_true, y_proba = make_label_probabilities(2000, 20, random_state=0)
    >>> def macro_f1(tp, fp, fn, tn):
    ...     return np.mean(2 * tp / (2 * tp + fp + fn))
    >>> rule, meta = find_classifier_using_fw(
    ...     y_true, y_proba, macro_f1, k=2, init_classifier="top", return_meta=True
    ... )
    >>> print(f"from {meta['utilities'][0]:.3f} to {meta['utilities'][-1]:.3f}")
    from 0.378 to 0.402
    >>> rule.predict(y_proba[:3], seed=0).sum(axis=1)
    array([2., 2., 2.], dtype=float32)
    """
    began = time.perf_counter()
    metric = _as_metric(metric_func, metric_kwargs, maximize)
    check_parameter(max_iters, "max_iters", Integral, min_val=0)
    check_parameter(tolerance, "tolerance", Real, min_val=0, allow_inf=True)
    search = _line_search(alpha_search_algo, alpha_tolerance, alpha_uniform_search_step)
    truth = as_matrix(y_true, "y_true")
    proba = as_matrix(y_proba, "y_proba")
    check_same_columns(y_proba, y_true, "y_proba")
    k = check_budget(k, proba.shape[1])
    target = Target(np.arange(proba.shape[1]), multilabel=True)
    objective = metric.objective(target, LABEL)

    rows = open_rows(truth, proba, sample_weight, n_jobs)
    if not normalize_conf_matrix and not isinstance(metric_func, Metric):
        total = _total_weight(sample_weight, proba.shape[0])
        objective = objective.of(lambda shares: total * shares)
    oracle = GainOracle([rows], LABEL, float_dtype(proba), k)
    if isinstance(init_classifier, str) and init_classifier == "top":
        start = oracle.untuned()
    else:
        frequencies = rows.positives[0] / rows.total
        start = oracle.rule(_starting_gains(init_classifier, frequencies, seed))
    solution = frank_wolfe(
        oracle,
        Goal(objective.of(oracle.layers.objective)),
        oracle.evaluate(start),
        line_search=search if search_for_best_alpha else None,
        min_step=alpha_tolerance,
        max_iter=max_iters,
        tol=tolerance,
        verbose=verbose,
    )
    slopes, offsets = solution.mixture.values[:, 0].swapaxes(0, 1)
    classifier = RandomizedWeightedClassifier(
        k, slopes, offsets, solution.mixture.shares
    )
    name_tags(classifier, y_proba, y_true)
    if not return_meta:
        return classifier
    history = solution.history
    meta = {
        "alphas": history["alphas"],
        "utilities": [metric.sign * value for value in history["utilities"]],
        "classifiers_utilities": [
            metric.sign * value for value in history["classifiers_utilities"]
        ],
        "iters": len(history["alphas"]),
        "time": time.perf_counter() - began,
    }
    return classifier, meta


def predict_using_randomized_weighted_classifier(
    y_proba: Data,
    k: Budget,
    classifiers_a: Data,
    classifiers_b: Data,
    classifiers_proba: Data,
    dtype: DTypeLike | Foreign = None,
    seed: Seed | np.random.Generator = None,
) -> Foreign:
    """Predict with a :class:`RandomizedWeightedClassifier` given by its parts.

    Parameters
    ----------
    y_proba : array-like, sparse matrix, Dask array or tensor
        Probabilities, of shape (n_samples, n_labels).
    k : int or pair (fewest, most)
        The number of labels per row, 0 for no budget, or the range in which that
        number must lie; ``most`` may be None.
    classifiers_a, classifiers_b : array-like of shape (n_rules, n_labels)
        The slopes and offsets of the gains.
    classifiers_proba : array-like of shape (n_rules,)
        The probability of each rule.
    dtype : dtype, default=None
        The result's dtype; by default that of ``y_proba``.
    seed : int, Generator, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    array-like
        0 and 1, in the shape and container of ``y_proba``.

    Examples
    --------
    >>> from skordinal.frank_wolfe import predict_using_randomized_weighted_classifier
    >>> predict_using_randomized_weighted_classifier(
    ...     [[0.6, 0.3]], 0, [[1, 1]], [[-0.7, -0.2]], [1], dtype=int
    ... )
    array([[0, 1]])
    """
    parts = classifiers_a, classifiers_b, classifiers_proba
    return RandomizedWeightedClassifier(k, *parts).predict(y_proba, dtype, seed)


def _as_metric(
    func: MetricFunc, kwargs: dict[str, object] | None, maximize: bool
) -> Definition:
    """Return the definition of a plain function, or of a named metric."""
    if not isinstance(func, Metric):
        bound = partial(func, **kwargs) if kwargs else func
        return of_function(bound, "label", maximize, "metric_func")
    if kwargs or func.greater_is_better != bool(maximize):
        raise ValueError(
            f"metric_func={func!r} needs maximize={func.greater_is_better} and no "
            f"metric_kwargs, got {maximize!r} and {kwargs!r}."
        )
    define(func).require_counts("these functions")
    return define(func)


def _total_weight(sample_weight: Data, n_rows: int) -> float:
    if sample_weight is None:
        return n_rows
    return float(np.sum(to_host(sample_weight), dtype=np.float64))


def _line_search(name: str, tolerance: float, spacing: float) -> LineSearch:
    """Check the options of the search for a step's size, and return that search."""
    check_parameter(tolerance, "alpha_tolerance", Real, min_val=0, max_val=1)
    check_parameter(spacing, "alpha_uniform_search_step", Real, min_val=1e-6, max_val=1)
    precision = max(tolerance, _MIN_PRECISION)
    searches = {
        "uniform": partial(uniform, spacing=spacing),
        "ternary": partial(ternary, precision=precision),
        "brent": partial(brent, precision=precision),
    }
    check_option(name, "alpha_search_algo", searches)
    return searches[name]


def _starting_gains(
    init: str | Sequence[Data], frequencies: Array, seed: Seed | np.random.Generator
) -> Array:
    """Return the starting rule's a and b."""
    shape = 2, len(frequencies)
    if not isinstance(init, str):
        if hasattr(init, "__len__") and len(init) == 2:
            pair = [as_coefficients(part, "init_classifier") for part in init]
            if all(part.shape in (shape[1:], ()) for part in pair):
                return np.array([np.broadcast_to(part, shape[1:]) for part in pair])
    elif init == "random":
        gains = np.random.default_rng(seed).random(shape)
        gains[1] -= 0.5
        return gains
    elif init == "prior":
        gains = np.zeros(shape)
        np.divide(1, frequencies, out=gains[0], where=frequencies > 0)
        return gains
    raise ValueError(
        "init_classifier must be 'random', 'top', 'prior' or a pair (a, b) with "
        f"{shape[1]} values each, got {init!r}."
    )


class FrankWolfeWrapper:
    """`find_classifier_using_fw` for one metric. Unlike a closure, it pickles."""

    def __init__(
        self,
        metric_func: MetricFunc,
        metric_name: str,
        maximize: bool,
        warn_k_eq_0: bool,
    ) -> None:
        self._arguments = metric_func, metric_name, maximize, warn_k_eq_0
        slug = re.sub(r"\W+", "_", metric_name)
        self.__name__ = f"find_classifier_optimizing_{slug}_using_fw"
        self.__qualname__ = self.__name__
        full = inspect.signature(find_classifier_using_fw)
        free = [p for p in full.parameters.values() if p.name not in _FIXED]
        self.__signature__ = full.replace(parameters=free)
        self.__doc__ = _docstring(metric_name, maximize)

    def __call__(self, *args: object, **kwargs: object) -> Found:
        metric_func, metric_name, maximize, warn_k_eq_0 = self._arguments
        arguments = self.__signature__.bind(*args, **kwargs).arguments
        if warn_k_eq_0 and arguments["k"] == 0:
            warn(
                f"With k=0, the best classifier for {metric_name} is degenerate: it "
                "predicts nearly every label or nearly none. Set a budget k."
            )
        return find_classifier_using_fw(
            metric_func=metric_func, maximize=maximize, **arguments
        )

    def __reduce__(self) -> tuple[type, tuple[MetricFunc, str, bool, bool]]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


def make_frank_wolfe_wrapper(
    metric_func: MetricFunc,
    metric_name: str,
    maximize: bool = True,
    skip_tn: bool = False,
    warn_k_eq_0: bool = False,
) -> Callable[..., Found]:
    """Fix the metric of :func:`find_classifier_using_fw`.

    Parameters
    ----------
    metric_func : callable
        A function of ``(tp, fp, fn, tn)`` that returns a scalar.
    metric_name : str
        The name for the wrapper's docstring and warning.
    maximize : bool, default=True
        False to minimise ``metric_func``.
    skip_tn : bool, default=False
        Has no effect: true negatives are always counted.
    warn_k_eq_0 : bool, default=False
        Warn when called with ``k=0``.

    Returns
    -------
    callable
        Takes the other parameters, in the same order. It pickles if the metric does.

    Examples
    --------
    >>> import numpy as np
    >>> from skordinal.frank_wolfe import make_frank_wolfe_wrapper
    >>> def hamming(tp, fp, fn, tn):
    ...     return np.mean(fp + fn)
    >>> find = make_frank_wolfe_wrapper(hamming, "Hamming loss", maximize=False)
    >>> y_proba = [[0.9, 0.2], [0.3, 0.6]]
    >>> find([[1, 0], [0, 1]], y_proba, k=0).predict(y_proba)
    array([[1., 0.],
           [0., 1.]])
    """
    return FrankWolfeWrapper(metric_func, metric_name, maximize, warn_k_eq_0)


def wrap_named_metric(average: str, name: str) -> Callable[..., Found]:
    """Return the wrapper for a named per-label metric."""
    return make_frank_wolfe_wrapper(
        get_metric(f"{name.removesuffix('_score')}_{average}"),
        f"{average} {name}",
        warn_k_eq_0=average == "macro" and name in ("precision", "recall"),
    )


def wrap_mixed_metrics(first: str, second: str) -> Callable[..., Found]:
    """Return the wrapper for a weighted mean of two metrics, by xCOLUMNs' names."""
    metrics = [_METRICS[first], _METRICS[second]]

    def find(
        y_true: Data, y_proba: Data, k: Budget, alpha: float = 1, **kwargs: Foreign
    ) -> Found:
        check_parameter(alpha, "alpha", Real, min_val=0, max_val=1)
        metric = weighted_sum(metrics, [1 - alpha, alpha])
        wrapper = make_frank_wolfe_wrapper(metric, "this mix", warn_k_eq_0=True)
        return wrapper(y_true, y_proba, k, **kwargs)

    find.__name__ = f"find_classifier_optimizing_mixed_{first}_and_{second}_using_fw"
    find.__qualname__ = find.__name__
    find.__module__ = "skordinal.frank_wolfe"
    find.__doc__ = (
        f"Find the randomized classifier that maximises ``(1 - alpha) * {metrics[0]} + "
        f"alpha * {metrics[1]}``.\n\n"
        "Parameters\n----------\n"
        "y_true, y_proba, k\n    As in :func:`find_classifier_using_fw`.\n"
        "alpha : float, default=1\n    The weight of the second metric, from 0 to 1.\n"
        "**kwargs\n    Passed to :func:`find_classifier_using_fw`.\n"
    )
    return find


def _docstring(metric_name: str, maximize: bool) -> str:
    """Return the full function's docstring, without fixed parameters or examples."""
    full = inspect.getdoc(find_classifier_using_fw) or ""
    _, _, after_summary = full.partition("\n\n")
    sections, _, _ = after_summary.partition("\n\nExamples")
    # A parameter's entry is its "name : type" line, and the indented lines below it.
    sections = re.sub(rf"(?m)^({'|'.join(_FIXED)}) :.*\n(    .*\n)*", "", sections)
    verb = "maximises" if maximize else "minimises"
    return f"Find the randomized classifier that {verb} {metric_name}.\n\n{sections}\n"

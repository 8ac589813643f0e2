"""From an estimator's parameters and data to its rule, and the rows to tune it on."""

from collections.abc import Callable
from dataclasses import dataclass

from sklearn.base import BaseEstimator, clone

from skordinal._data import Data, Plain, Target, check_not_renumbered
from skordinal._fitting import BaseModel, FoldModel, Folds, method_of
from skordinal.constraints import Columns, warn_of_lost_groups
from skordinal.decision import DecisionRule, HeldOut, Layout, settings_of
from skordinal.meta._shared_folds import base_of, cross_fit_base


@dataclass(frozen=True)
class CrossFitted:
    """``refit`` fits the model on all rows, and returns it."""

    base: BaseModel
    refit: Callable[[], BaseEstimator]
    models: list[FoldModel]
    held_out: HeldOut


def rule_of(owner: BaseEstimator) -> DecisionRule:
    """Return an unfitted rule with the parameters that it shares with ``owner``."""
    is_proba = method_of(owner.estimator) == "predict_proba"
    rule = DecisionRule(response="proba" if is_proba else "score")
    shared = rule.get_params(deep=False).keys() - {"response"}
    rule.set_params(**{name: getattr(owner, name) for name in shared})
    return rule.set_params(constraints=clone(owner.constraints, safe=False))


def hold_out(
    owner: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data,
    params: Plain,
    keep_models: bool = False,
) -> CrossFitted:
    """Check the settings against the data, and only then fit the folds."""
    settings, estimator = settings_of(rule_of(owner)), owner.estimator
    base = base_of(estimator, Target.of(y, owner.classes))
    folds = Folds(owner, estimator, base.target, X, y, sample_weight, params)
    every_row = Columns.read(folds.X, settings.features, "X")
    columns = every_row.take(folds.rows)
    problem, _ = settings.pose(base.target, columns)
    warn_of_lost_groups(every_row, problem.groups)
    if base.method == "predict" or problem.metric.ordinal:
        check_not_renumbered(base.target, y)
    if base.method == "predict":
        base.target.warn_if_alphabetical()

    fitted, refit = cross_fit_base(estimator, base, folds, owner.n_jobs, keep_models)
    n_columns = fitted.sample.outputs.shape[1]
    layout = Layout(base.response, n_columns, [], base.reorders(estimator))
    held_out = HeldOut(base.target, layout, fitted.sample, columns)
    return CrossFitted(base, refit, fitted.models, held_out)

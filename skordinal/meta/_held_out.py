"""From an estimator's parameters and data to its rule, and the rows to tune it on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from sklearn.base import BaseEstimator, clone

from skordinal._data import Data, Plain, Sample, Target, check_not_renumbered
from skordinal._fitting import BaseModel, FoldModel, Folds, method_of
from skordinal.constraints import Columns, Groups, warn_of_lost_groups
from skordinal.decision import DecisionRule, Layout, Settings, tuned_of
from skordinal.meta._shared_folds import base_of, cross_fit_base


@dataclass(frozen=True)
class StoredOutputs:
    """The out-of-fold rows, and the columns of X that the constraints name."""

    sample: Sample
    columns: Columns

    def retune(self, fitted: DecisionRule, new: DecisionRule, seed: int | None) -> None:
        """Fit a ``new`` rule on the rows that a ``fitted`` one was tuned on."""
        settings = Settings.of(new.get_params(deep=False))
        kept = list(self.columns.values)
        missing = [feature for feature in settings.features if feature not in kept]
        if missing:
            raise ValueError(
                f"retune cannot read the columns {missing} of X, as only those that "
                f"the fitted constraints name were kept: {kept}. Fit again."
            )
        tuned = tuned_of(fitted)
        groups, membership = Groups.of(self.columns, settings.features)
        sample = replace(self.sample, membership=membership)
        problem = settings.pose(tuned.target, groups)
        new._fit_sample(sample, tuned.layout, settings, problem, seed)

    def to_data(self) -> Plain:
        return vars(self.sample) | self.columns.to_data()

    @classmethod
    def from_data(cls, data: Plain) -> Self:
        sample = Sample(data["outputs"], data["truth"], data["weights"], data["rows"])
        return cls(sample, Columns.from_data(data))


@dataclass(frozen=True)
class CrossFitted:
    """A rule that was tuned out of fold. ``refit`` fits the model on all rows."""

    rule: DecisionRule
    base: BaseModel
    refit: Callable[[], BaseEstimator]
    models: list[FoldModel]
    outputs: StoredOutputs


def rule_of(owner: BaseEstimator) -> DecisionRule:
    """Return an unfitted rule with the parameters that it shares with ``owner``."""
    is_proba = method_of(owner.estimator) == "predict_proba"
    rule = DecisionRule(response="proba" if is_proba else "score")
    shared = rule.get_params(deep=False).keys() - {"response"}
    rule.set_params(**{name: getattr(owner, name) for name in shared})
    return rule.set_params(constraints=clone(owner.constraints, safe=False))


def tune_out_of_fold(
    owner: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data,
    params: Plain,
    keep_models: bool = False,
) -> CrossFitted:
    """Pose the problem, so that bad settings fail early; fit the folds; and tune."""
    rule = rule_of(owner)
    settings = Settings.of(rule.get_params(deep=False))
    estimator = owner.estimator
    base = base_of(estimator, Target.of(y, owner.classes))
    folds = Folds(owner, estimator, base.target, X, y, sample_weight, params)
    every_row = Columns.read(folds.X, settings.features, "X")
    columns = every_row.take(folds.rows)
    groups, membership = Groups.of(columns, settings.features)
    problem = settings.pose(base.target, groups)
    warn_of_lost_groups(every_row, groups)
    if base.method == "predict" or problem.metric.ordinal:
        check_not_renumbered(base.target, y)
    if base.method == "predict":
        base.target.warn_if_alphabetical()

    fitted, refit = cross_fit_base(estimator, base, folds, owner.n_jobs, keep_models)
    n_columns = fitted.sample.outputs.shape[1]
    layout = Layout(base.response, n_columns, [], base.reorders(estimator))
    sample = replace(fitted.sample, membership=membership)
    rule._fit_sample(sample, layout, settings, problem)
    outputs = StoredOutputs(fitted.sample, columns)
    return CrossFitted(rule, base, refit, fitted.models, outputs)

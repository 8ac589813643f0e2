"""Tuning a rule on a base model's out-of-fold outputs, and again on stored ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from skordinal._data._containers import column_names, n_rows_of, take
from skordinal._data._names import find_column
from skordinal._data._sample import Sample
from skordinal._data._splits import count_splits
from skordinal._data._target import Target
from skordinal._data._types import Csr, Data, Floats, Label, Matrix, Plain
from skordinal._data._validation import as_amounts, check_one_column
from skordinal._data._wrappers import last_step
from skordinal._fitting._cross_fit import BaseModel, cross_fit
from skordinal._fitting._folds import (
    check_held_out,
    draw_splits,
    held_out_rows,
    read_training_set,
    refuse_oversampling,
    warn_of_rare_classes,
)
from skordinal._fitting._outputs import FittedModel, Response, median_outputs, method_of
from skordinal._fitting._routing import route
from skordinal._hashing._equal_rows import find_categories, pooled
from skordinal._solver._problem import Problem
from skordinal.constraints._groups import Columns, Groups, warn_of_lost_groups
from skordinal.decision._outputs import Layout
from skordinal.decision._rule import DecisionRule, tuned_of
from skordinal.decision._settings import Settings
from skordinal.meta._blend import BlendClassifier, blend_response, cross_fit_blend
from skordinal.metrics._metric import define

_PLAIN_FIELDS = "amount", "categories", "by_refit", "by_model"


@dataclass(frozen=True)
class StoredOutputs:
    """The out-of-fold rows, and the columns of X that the settings name.

    ``amount`` is the column that the sample's amounts were read from, if any. A lone
    score is that of the fitted rule's positive class. ``categories`` marks the largest
    sets of equal rows, and ``by_refit`` has the refitted model's output for each, where
    that model may decide. ``by_model`` has each fold's own outputs for all the rows
    and then their median, where a bound may need them.
    """

    sample: Sample
    columns: Columns
    amount: Label | None
    categories: Csr | None
    by_refit: Matrix | None
    by_model: list[Matrix]

    def needs_one_model(self, problem: Problem, n_models: int) -> bool:
        """Return whether the models' median cannot stand for them under these bounds.

        That of two models is their mean. That of several classes is no model's output,
        which a promise cannot allow.
        """
        has_classes = self.sample.outputs.shape[1] > 2 and not problem.target.multilabel
        return n_models == 2 or (has_classes and problem.is_promised)

    def tuning_sample(self, problem: Problem, uses_folds: bool) -> Sample:
        """Return the rows with their groups, and with one output for each category.

        That is the output that new rows will get. It has seen the category's labels,
        which would flatter a promise. So a lone promise about labels keeps the folds'
        own outputs: for a rate, one of their models is as good as their average.
        `OutputSource.by_folds` finds that one, or refuses.
        """
        _, membership = Groups.of(self.columns, problem.groups.features)
        sample = replace(self.sample, membership=membership)
        is_lone = [b.reads_truth and not b.gap for b in problem.bounds] == [True]
        is_kept_by_a_fold = is_lone and problem.is_promised and self.by_model
        if self.categories is None or is_kept_by_a_fold:
            return sample
        outputs = None if uses_folds else self.by_refit
        if uses_folds and problem.bounds and self.by_model:
            *by_fold, median = self.by_model
            is_alone = self.needs_one_model(problem, len(by_fold))
            outputs = (by_fold[-1] if is_alone else median)[self.categories.argmax(0)]
        return pooled(sample, self.categories, outputs)

    def negated(self) -> Self:
        """Return the same rows with the score of the other class."""
        sample = self.sample.with_outputs(-self.sample.outputs)
        by_refit = None if self.by_refit is None else -self.by_refit
        by_model = [-outputs for outputs in self.by_model]
        return replace(self, sample=sample, by_refit=by_refit, by_model=by_model)

    def retune(
        self,
        fitted: DecisionRule,
        new: DecisionRule,
        seed: int | None,
        uses_folds: bool = True,
    ) -> Self:
        """Fit a ``new`` rule on a ``fitted`` one's rows, and return them for it."""
        settings = Settings.of(new.get_params(deep=False))
        kept = list(self.columns.values)
        missing = [feature for feature in settings.features if feature not in kept]
        if missing:
            raise ValueError(
                f"retune cannot read the columns {missing} of X, as only those that "
                f"the fitted constraints name were kept: {kept}. Fit again."
            )
        amount = amount_column(settings)
        if amount is not None and amount != self.amount:
            raise ValueError(
                f"retune cannot read amount={amount!r}, as only a column that the "
                "fitted cost names is kept. Fit again."
            )
        tuned = tuned_of(fitted)
        groups, _ = Groups.of(self.columns, settings.features)
        target = tuned.target
        if new.pos_label != fitted.pos_label:
            target = target.with_implied_positive(new.classes)
            target = target.with_positive(new.pos_label)
        is_flipped = target.is_reversed != tuned.target.is_reversed
        stored = self.negated() if is_flipped and settings.response == "score" else self
        problem = settings.pose(target, groups)
        sample = stored.tuning_sample(problem, uses_folds)
        new._fit_sample(sample, tuned.layout, settings, problem, seed)
        return stored

    def to_data(self) -> Plain:
        own = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        return vars(self.sample) | self.columns.to_data() | own

    @classmethod
    def from_data(cls, data: Plain) -> Self:
        sample = Sample(
            data["outputs"],
            data["truth"],
            data["weights"],
            data["rows"],
            related=data["related"],
            amounts=data["amounts"],
            equal_rows=data["equal_rows"],
        )
        own = {name: data[name] for name in _PLAIN_FIELDS}
        return cls(sample, Columns.from_data(data), **own)


@dataclass(frozen=True)
class CrossFitted:
    """A rule that was tuned out of fold. ``refit`` fits the model on all rows."""

    rule: DecisionRule
    refit: Callable[[], FittedModel]
    models: list[FittedModel]
    outputs: StoredOutputs


def rule_of(owner: BaseEstimator) -> DecisionRule:
    """Return an unfitted rule with the parameters that it shares with ``owner``."""
    is_proba = method_of(owner.estimator) == "predict_proba"
    rule = DecisionRule(response="proba" if is_proba else "score")
    shared = rule.get_params(deep=False).keys() - {"response"}
    rule.set_params(**{name: getattr(owner, name) for name in shared})
    return rule.set_params(constraints=clone(owner.constraints, safe=False))


def amount_column(settings: Settings) -> Label | None:
    """Return the column of X that a cost per unit reads, which it must name."""
    metric = define(settings.metric)
    if metric.needs_amounts and metric.amount is None:
        raise ValueError(
            "A cost with per_unit must name the column of X that holds the amounts, as "
            "in cost(matrix, per_unit=..., amount='price')."
        )
    return metric.amount


def read_amounts(
    X: Data, column: Label | None, fitted_names: list[str]
) -> Floats | None:
    """Return a column of X, checked. An index means the column that it was in fit."""
    if column is None:
        return None
    if isinstance(column, Integral) and fitted_names and column_names(X):
        column = fitted_names[int(column)]
    values = find_column(X, column, "X", "amount")
    return as_amounts(values, n_rows_of(X), f"The amounts in column {column!r} of X")


def tune_out_of_fold(
    owner: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data,
    params: Plain,
    uses_folds: bool = True,
    keep_models: bool = False,
) -> CrossFitted:
    """Pose the problem, so that bad settings fail early; fit the folds; and tune."""
    rule = rule_of(owner)
    settings = Settings.of(rule.get_params(deep=False))
    estimator = owner.estimator
    check_one_column(y, or_tags=True)
    target = Target.of(y, owner.classes).with_positive(owner.pos_label)
    if 2 * len(target) > n_rows_of(y):
        # A classifier may have any number of classes, but not one for most rows.
        target.require_few_classes()
    # A blend shares these folds, where it would otherwise draw its own within each.
    is_blend = isinstance(last_step(estimator), BlendClassifier)
    response = (blend_response if is_blend else Response.of)(estimator, target)
    target = response.target

    training = read_training_set(owner, estimator, target, X, y, sample_weight, params)
    fit_params = route(estimator, training.weights, params)
    splits = draw_splits(owner.cv, estimator, training)
    if not target.multilabel:
        refuse_oversampling(training)
        warn_of_rare_classes(training, min(len(splits), count_splits(owner.cv)))

    every_row = Columns.read(training.X, settings.features, "X")
    columns = every_row.take(held_out_rows(training, splits))
    groups, _ = Groups.of(columns, settings.features)
    problem = settings.pose(target, groups)
    amount = amount_column(settings)
    if amount is not None and "amounts" in params:
        raise TypeError(
            f"fit takes no amounts, as it reads them from column {amount!r} of X."
        )
    amounts = read_amounts(training.X, amount, [])
    warn_of_lost_groups(every_row, groups)

    if is_blend:
        run = cross_fit_blend(
            estimator,
            response,
            fit_params,
            training,
            splits,
            owner.cv,
            owner.n_jobs,
            keep_models,
        )
    else:
        base = BaseModel.of(estimator, response, fit_params, training.in_time_order)
        run = cross_fit([base], training, splits, owner.n_jobs, keep_models)
    rows = run.sample.rows
    sample = replace(
        run.sample,
        equal_rows=training.equal_rows[rows],
        amounts=None if amounts is None else amounts[rows],
    )
    models = [fold.only for fold in run.folds]
    categories = None
    if splits:
        categories = find_categories(sample, training.equal_rows[rows], run.numbers)
    by_refit = None
    if categories is not None and (owner.store_outputs or not uses_folds):
        examples = rows[categories.argmax(axis=0)]
        by_refit = run.refit().outputs(take(training.X, examples))
    by_model = []
    if len(models) > 1 and (problem.bounds or owner.store_outputs):
        distinct, places = np.unique(rows, return_inverse=True)
        tuning_rows = take(training.X, distinct)
        by_model = [model.outputs(tuning_rows)[places] for model in models]
        by_model.append(median_outputs(by_model, response))
    stored = StoredOutputs(sample, columns, amount, categories, by_refit, by_model)
    if response.sign(target) < 0:
        stored = stored.negated()

    by_folds = stored.tuning_sample(problem, uses_folds=True)
    check_held_out(by_folds, training, splits, owner.cv)
    sample = by_folds if uses_folds else stored.tuning_sample(problem, uses_folds)
    layout = Layout(response.kind, sample.outputs.shape[1], [])
    rule._fit_sample(sample, layout, settings, problem)
    return CrossFitted(rule, lambda: run.refit().only, models, stored)

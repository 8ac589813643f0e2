"""Base models, each resolved once and then fitted on each fold and on all rows."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self, cast

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from skordinal._adapters import adapter_of, recode_settings, unfitted_copy
from skordinal._adapters._base import Adapter, Own, StopRows
from skordinal._adapters._coding import (
    Coding,
    edit_validation_sets,
    has_validation_set,
    recode_validation_sets,
)
from skordinal._data._containers import dense, is_sparse, stacked, take
from skordinal._data._messages import warn
from skordinal._data._sample import Sample
from skordinal._data._splits import Split, split_rows
from skordinal._data._types import Csr, Data, Indices, Matrix, Plain
from skordinal._data._wrappers import innermost, last_step, parts
from skordinal._fitting._folds import (
    TrainingSet,
    fold_numbers,
    held_out_rows,
    tested_rows,
)
from skordinal._fitting._outputs import (
    FittedModel,
    Response,
    ordinal_models,
    take_columns,
)
from skordinal._fitting._routing import (
    fit_front,
    inner_params,
    through_front,
    with_inner_params,
)

# This share of the rows is set aside to stop on, as scikit-learn's booster does. More
# rows would choose the round better, and leave fewer to train on.
_STOP_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class BaseModel:
    """An unfitted ``estimator``, with the keywords of its ``fit`` and what it needs.

    Its parameters and ``params`` are in the user's own labels. Each fit recodes them in
    a copy, with y. ``adapter`` is that of the innermost model, and ``libraries`` are
    those of all the parts.
    """

    estimator: BaseEstimator
    response: Response
    params: Plain
    adapter: Adapter
    libraries: list[Adapter]
    counts_from_zero: bool

    @classmethod
    def of(
        cls,
        estimator: BaseEstimator,
        response: Response,
        params: Plain,
        in_time_order: bool,
    ) -> Self:
        """Find the adapters, and give skordinal's own models the scale and the time."""
        adapters = [(part, adapter_of(part.model)) for part in parts(estimator)]
        for part, adapter in adapters:
            adapter.check(part.model)
        estimator = unfitted_copy(estimator)
        target = response.target
        gets_ranks = response.labels is not target.classes
        has_scale = target.declared and response.method != "predict"
        for model in ordinal_models(estimator):
            if has_scale and (gets_ranks or model.classes is None):
                model.set_params(classes=response.labels.tolist())
            if in_time_order and "time_ordered" in model.get_params(deep=False):
                model.set_params(time_ordered=True)
        counts_from_zero = any(
            adapter.counts_from_zero and part.reads_y and is_classifier(part.model)
            for part, adapter in adapters
        )
        libraries = list(dict.fromkeys(adapter for _, adapter in adapters))
        adapter = adapter_of(innermost(estimator).model)
        return cls(estimator, response, params, adapter, libraries, counts_from_zero)

    @property
    def chooses_settings(self) -> bool:
        """Whether it ends in our booster or network, which the data help to set up."""
        last = last_step(self.estimator)
        return Own().handles(last) and hasattr(last, "_chosen_params")

    def with_settings_of(self, fitted: FittedModel) -> Self:
        """Return the same model, with the settings that a fit of it chose."""
        estimator = unfitted_copy(self.estimator)
        last_step(estimator).set_params(**last_step(fitted.model)._chosen_params())
        return replace(self, estimator=estimator)

    def on_rows(self, training: TrainingSet, rows: Indices) -> Self:
        """Return the same model, with the keywords for a fit on some of the rows."""
        return replace(self, params=training.take_params(self.params, rows))

    def fit(self, training: TrainingSet) -> FittedModel:
        """Fit a copy on these rows, less any that it stops on."""
        if isinstance(self.estimator, FrozenEstimator):
            return FittedModel(self.estimator, self.response)
        fit = self._fit_tags if training.target.multilabel else self._fit_classes
        if not self._needs_stop_rows(training):
            return fit(training, self.params, None)
        share = getattr(innermost(self.estimator).model, "validation_fraction", None)
        strata = _strata(training)
        [(kept, chosen)] = split_rows(
            share if isinstance(share, float) else _STOP_SHARE,
            strata,
            groups=training.related,
            in_time_order=training.in_time_order,
        )
        if not training.target.multilabel and self.response.method != "predict":
            # A classifier cannot stop on a class that it does not train on.
            chosen = chosen[np.isin(strata[chosen], strata[kept])]
        stop_params = training.take_params(self.params, chosen)
        stop = StopRows(take(training.X, chosen), training.truth[chosen], stop_params)
        return fit(training.take(kept), training.take_params(self.params, kept), stop)

    def fit_front(self, training: TrainingSet) -> tuple[BaseEstimator, TrainingSet]:
        """Fit a copy up to its last step, and return the rows as they reach that."""
        model = unfitted_copy(self.estimator)
        recode_settings(model, self._coding(model, training))
        y = self.response.y(training.truth)
        X, sampled, _ = fit_front(model, training.X, y, self.params)
        if sampled is y:
            return model, replace(training, X=X)
        truth = training.target.encode(sampled)
        return model, replace(training, X=X, truth=truth, weights=None, related=None)

    def _needs_stop_rows(self, training: TrainingSet) -> bool:
        # A search fits its pipelines itself, so their steps cannot transform the rows.
        is_reachable = not innermost(last_step(self.estimator)).prefix
        if has_validation_set(self.params) or not is_reachable:
            return False
        inner = innermost(self.estimator)
        return self.adapter.needs_stop_rows(
            inner.model,
            inner_params(self.estimator, inner, self.params),
            np.bincount(_strata(training)),
            training.related is not None or training.in_time_order,
        )

    def _coding(self, model: BaseEstimator, training: TrainingSet) -> Coding:
        target, labels = self.response.target, self.response.labels
        if self.response.method == "predict":
            return Coding(target, labels, np.ones(len(labels), bool))
        present = np.bincount(training.truth.indices, minlength=len(labels)) > 0
        coding = Coding(target, labels, present)
        if self.counts_from_zero:
            return coding.counted_from_zero()
        return self.adapter.coding(innermost(model).model, coding)

    def _fit_classes(
        self, training: TrainingSet, params: Plain, stop: StopRows | None
    ) -> FittedModel:
        model = unfitted_copy(self.estimator)
        coding = self._coding(model, training)
        recode_settings(model, coding)
        params = recode_validation_sets(params, coding)
        if stop is not None:
            stop = replace(stop, y=coding.codes[cast(Csr, stop.y).indices])
        y = coding.codes[training.truth.indices]
        self._train(model, training.X, y, params, stop)
        return FittedModel(model, self.response, coding.columns)

    def _fit_tags(
        self, training: TrainingSet, params: Plain, stop: StopRows | None
    ) -> FittedModel:
        """Fit on all the labels, or failing that on those that vary in these rows."""
        takes_sparse = self.adapter.takes_sparse_tags(innermost(self.estimator).model)
        if not takes_sparse:
            params = edit_validation_sets(params, _densify_labels)

        def fit(columns: Indices | slice) -> BaseEstimator:
            def tags(truth: Csr) -> Matrix:
                y = self.response.y(truth[:, columns])
                return y if takes_sparse else dense(y)

            model = unfitted_copy(self.estimator)
            own_stop = None if stop is None else replace(stop, y=tags(stop.y))
            self._train(model, training.X, tags(training.truth), params, own_stop)
            return model

        try:
            return FittedModel(fit(slice(None)), self.response)
        except ValueError:
            # A rare label can be constant in these rows, which some models refuse.
            rates = training.truth.sum(axis=0) / training.n_rows
            varying = np.flatnonzero((rates > 0) & (rates < 1))
            if len(varying) in (0, len(rates)):
                raise
        # A lone label is given twice, as some models take one column for two classes.
        model = fit(varying if len(varying) > 1 else varying.repeat(2))
        constant = rates if self.response.kind == "proba" else 2 * rates - 1
        return FittedModel(model, self.response, constant=constant, varying=varying)

    def _train(
        self,
        model: BaseEstimator,
        X: Data,
        y: Matrix,
        params: Plain,
        stop: StopRows | None,
    ) -> None:
        """Fit in place. Every base model's ``fit`` is called from here."""
        inner = innermost(model)
        y = self.adapter.prepare(inner.model, y)
        own = inner_params(model, inner, params)
        changes = {}
        if stop is not None:
            # A pipeline's steps learn from X alone, and transform both parts.
            X, y, params = fit_front(model, X, y, params)
            stop_params = inner_params(model, inner, stop.params)
            stop = StopRows(through_front(model, stop.X), stop.y, stop_params)
            model = last_step(model)
            wanted = self.adapter.stop_params(inner.model, y, stop)
            changes = {name: wanted[name] for name in wanted if name not in own}
        changes |= self.adapter.fit_params(inner.model, y, own | changes)
        params = with_inner_params(model, params, changes)
        with ExitStack() as contexts:
            for library in self.libraries:
                contexts.enter_context(library.fitting(bool(params)))
            model.fit(X, y, **params)


def _strata(training: TrainingSet) -> Indices:
    if training.target.multilabel:
        return np.zeros(training.n_rows, dtype=np.intp)
    return training.truth.indices


def _densify_labels(X: Data, y: Data, name: str) -> tuple[None, Data]:
    return None, dense(y) if is_sparse(y) else y


@dataclass(frozen=True, eq=False)
class Fit:
    """The base models as they were fitted on some rows.

    ``front`` is a pipeline whose steps before the last were fitted for all of them.
    ``share`` and ``columns`` are those of a fold, as in `FittedModel`.
    """

    models: list[FittedModel]
    front: BaseEstimator | None = None
    share: float = 1.0
    columns: Indices | None = None

    @property
    def only(self) -> FittedModel:
        """The model, where there is one and it has no front."""
        [model] = self.models
        return replace(model, share=self.share, columns=self.columns)

    def outputs(self, X: Data) -> Matrix:
        """Return the models' outputs side by side."""
        if self.columns is not None:
            X = take_columns(X, self.columns)
        if self.front is not None:
            X = through_front(self.front, X)
        outputs = [model.outputs(X) for model in self.models]
        return np.hstack(list(map(dense, outputs))) if outputs[1:] else outputs[0]


@dataclass(frozen=True, eq=False)
class CrossFit:
    """The held-out rows that have any weight, and the ``folds`` if they were kept.

    ``numbers`` says which model answered for each row. ``refit`` gives the fit on all
    rows, which is not made until it is needed.
    """

    sample: Sample
    numbers: Indices
    folds: list[Fit]
    refit: Callable[[], Fit]


def cross_fit(
    bases: list[BaseModel],
    training: TrainingSet,
    splits: list[Split],
    n_jobs: int | None = None,
    keep_folds: bool = False,
    front: BaseModel | None = None,
) -> CrossFit:
    """Get each held-out row's outputs from models that did not train on it.

    With no splits the models are frozen, and every row is held out. ``front`` is a
    pipeline in which they take the place of the last step.
    """
    rows = held_out_rows(training, splits)
    tested = tested_rows(training, splits)
    refit = cache(partial(_fit_all, bases, training, front))
    # Settings are chosen on all rows. A booster would draw folds within each fold, and
    # a network on fewer rows may be of another kind, which would mislead the rule.
    bases = [
        base.with_settings_of(refit().models[i]) if base.chooses_settings else base
        for i, base in enumerate(bases)
    ]
    if splits:
        results = Parallel(n_jobs=n_jobs)(
            delayed(_fit_fold)(bases, training, front, splits, number, keep_folds)
            for number in range(len(splits))
        )
    else:
        results = [(refit().outputs(training.X), None)]
        _warn_of_unknown_classes(refit().only, training)
    outputs = stacked([fold_outputs for fold_outputs, _ in results])
    if len(rows) < len(tested):
        outputs = outputs[np.flatnonzero(np.isin(tested, rows))]
    weights = None if training.weights is None else training.weights[rows]
    related = None if training.related is None else training.related[rows]
    sample = Sample(outputs, training.truth[rows], weights, rows, related=related)
    kept = [fit for _, fit in results if fit is not None]
    return CrossFit(sample, fold_numbers(rows, splits), kept, refit)


def _fit_all(
    bases: list[BaseModel], training: TrainingSet, front: BaseModel | None
) -> Fit:
    pipeline = None
    if front is not None:
        pipeline, training = front.fit_front(training)
    return Fit([base.fit(training) for base in bases], pipeline)


def _fit_fold(
    bases: list[BaseModel],
    training: TrainingSet,
    front: BaseModel | None,
    splits: list[Split],
    number: int,
    keep: bool,
) -> tuple[Matrix, Fit | None]:
    """Return the outputs for one split's test rows, and its fit if that is kept."""
    train, test = splits[number]
    try:
        fit = _fit_rows(bases, training, front, train)
        fit = replace(fit, share=len(test) / sum(len(rows) for _, rows in splits))
        return fit.outputs(take(training.X, test)), fit if keep else None
    except Exception as error:
        error.add_note(_describe_fold(training, splits, number))
        raise


def _fit_rows(
    bases: list[BaseModel],
    training: TrainingSet,
    front: BaseModel | None,
    rows: Indices,
) -> Fit:
    part = training.take(rows)
    codes = part.truth.indices
    if not part.target.multilabel and (codes == codes[0]).all():
        # Most models refuse a single class, and all would answer this.
        responses = [base.response for base in bases]
        return Fit(
            [
                FittedModel(None, r, constant=r.certain_outputs(codes[0]))
                for r in responses
            ]
        )
    if training.is_pairwise:
        part = replace(part, X=take_columns(part.X, rows))
    bases = [base.on_rows(training, rows) for base in bases]
    front = None if front is None else front.on_rows(training, rows)
    fit = _fit_all(bases, part, front)
    return replace(fit, columns=rows if training.is_pairwise else None)


def _describe_fold(training: TrainingSet, splits: list[Split], number: int) -> str:
    train = splits[number][0]
    text = (
        f"This was in fold {number + 1} of {len(splits)}, with {len(train)} "
        "training rows"
    )
    missing = np.setdiff1d(training.truth.indices, training.truth[train].indices)[:20]
    if len(missing):
        text += f" and none of {[training.target.labels[i] for i in missing]}"
    return f"{text}."


def _warn_of_unknown_classes(frozen: FittedModel, training: TrainingSet) -> None:
    """Name the classes in y that a frozen classifier can never give."""
    target, truth = training.target, training.truth
    if frozen.response.method == "predict" or target.multilabel:
        return
    known = np.asarray(getattr(frozen.model, "classes_", target.classes)).tolist()
    present = target.classes[np.unique(truth.indices)].tolist()
    known_set = set(known)
    unknown = [label for label in present if label not in known_set]
    if unknown:
        warn(
            f"y has the labels {present[:20]}, but the frozen model knows "
            f"{known[:20]}, so it gives {unknown[:20]} no probability."
        )

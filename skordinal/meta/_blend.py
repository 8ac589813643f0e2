"""The estimator that averages several models' probabilities."""

from dataclasses import fields
from typing import Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from skordinal._calibration import BlendLink
from skordinal._data import (
    Array,
    Data,
    Field,
    Floats,
    Plain,
    Target,
    check_not_renumbered,
    indexable,
)
from skordinal._fitting import Folds, Splitter, cross_fit, refit, router_of
from skordinal.meta._members import Named, Panel, SideBySide, Unblended
from skordinal.ordinal import ProbabilityClassifier

_LOSSES = "auto", "rps", "brier"


class BlendClassifier(MetaEstimatorMixin, ProbabilityClassifier):
    """A mean of several models' probabilities, with weights fitted out of fold.

    A regressor learns the classes' ranks, and gets probabilities from a cumulative
    link, as in :class:`OrdinalRegressorClassifier`. The weights are non-negative, sum
    to 1 and minimise ``loss``. Each member is fitted once for each fold, and once on
    all rows.

    Inside :class:`FrankWolfeMetricClassifier`, directly or as the last step of a
    pipeline, it costs no more: the blend takes that estimator's folds in place of
    ``cv``, and each fold's rows are blended with links and weights from the others.

    Parameters
    ----------
    estimators : list of (str, estimator) pairs
        Classifiers with ``predict_proba`` or ``decision_function``, and regressors. X
        reaches them untouched. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted: give ``fit`` rows that it did not train on. ``set_params`` reaches a
        member as ``name``, and its parameters as ``name__parameter``.
    loss : {"auto", "rps", "brier"}, default="auto"
        The ranked probability score or the Brier score. "auto" is "rps" for numbers and
        declared orders, and "brier" for other labels.
    classes : array-like, default=None
        The classes, lowest first. By default, the order of an ordered Categorical y,
        else the sorted labels.
    cv : int, splitter or iterable, default=None
        The folds: by default 5, stratified.
    n_jobs : int, default=None
        How many folds are fitted at a time.

    Attributes
    ----------
    weights_ : ndarray of shape (n_estimators,)
        In the order of ``estimators``.
    estimators_ : list of estimators
        The members, fitted on all rows.
    named_estimators_ : Bunch
        The same, by name.
    classes_ : ndarray
        The classes, lowest first.
    n_features_in_, feature_names_in_ : int, ndarray
        Those of the first member, where it has them.

    See Also
    --------
    DecisionRule : Blends a dict of outputs that you have already computed.

    Examples
    --------
    >>> from sklearn.ensemble import ExtraTreesRegressor
    >>> from skordinal import BlendClassifier, OrdinalLogisticRegression
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> trees = ExtraTreesRegressor(20, min_samples_leaf=3, random_state=0)
    >>> line = OrdinalLogisticRegression()
    >>> blend = BlendClassifier([("line", line), ("trees", trees)])
    >>> (blend.fit(X, y).weights_ > 0.3).tolist()
    [True, True]
    """

    estimators_: list[BaseEstimator]
    _panel: Panel
    _link: BlendLink

    def __init__(
        self,
        estimators: Named,
        *,
        loss: str = "auto",
        classes: Data = None,
        cv: Splitter = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.loss = loss
        self.classes = classes
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        """Fit the links and weights on out-of-fold outputs, then refit the members.

        Parameters
        ----------
        X : object
            Whatever the members take.
        y : array-like of shape (n_samples,)
            One class per row.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the members, the links and the loss.
        **params : dict
            ``groups`` goes to the splitter, and ``name__parameter`` to that member's
            ``fit``; with metadata routing enabled, each goes where it is requested.

        Returns
        -------
        self
            The fitted estimator.
        """
        panel, loss = plan(self, y)
        target, members = panel.target, Unblended.of(self, panel)
        base = SideBySide(target, target.classes, "predict_proba", panel)
        folds = Folds(self, members, target, X, y, sample_weight, params)
        link = panel.fit_link(cross_fit(members, base, folds, self.n_jobs).sample, loss)
        finish(self, refit(members, base, folds), link)
        return self

    def get_params(self, deep: bool = True) -> Plain:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add the members and their parameters.

        Returns
        -------
        dict
            The values by name.
        """
        params: Plain = super().get_params(deep=deep)
        for name, member in _pairs(self.estimators) if deep else ():
            own = member.get_params() if hasattr(member, "get_params") else {}
            params |= {name: member} | {f"{name}__{k}": v for k, v in own.items()}
        return params

    def set_params(self, **params: object) -> Self:
        """Set parameters, replace members, or set theirs.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self
            The estimator.
        """
        self.estimators = params.pop("estimators", self.estimators)  # type: ignore[assignment]
        pairs = _pairs(self.estimators)
        if any(name in params for name, _ in pairs):
            self.estimators = [(name, params.pop(name, old)) for name, old in pairs]
        super().set_params(**params)
        return self

    @property
    def weights_(self) -> Floats:
        return self._link.weights

    @property
    def named_estimators_(self) -> Bunch:
        return Bunch(**dict(zip(self._panel.bases, self.estimators_, strict=True)))

    @property
    def n_features_in_(self) -> int:
        """The number of features that the first member saw."""
        return int(self.estimators_[0].n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the features that the first member saw."""
        return self.estimators_[0].feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where ``fit`` sends its parameters.

        Returns
        -------
        MetadataRouter
            The members' ``fit`` and the splitter's ``split`` are the consumers.
        """
        pairs = _pairs(self.estimators)
        trained = {n: m for n, m in pairs if not isinstance(m, FrozenEstimator)}
        members = MetadataRouter(owner=type(self).__name__).add(
            method_mapping=MethodMapping().add(caller="fit", callee="fit"), **trained
        )
        return router_of(self, members)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = [m for _, m in _pairs(self.estimators)]
        others = [get_tags(m) for m in members if hasattr(m, "__sklearn_tags__")]
        for field in fields(tags.input_tags) if others else ():
            # A demand on X is any member's, and a tolerance must be every member's.
            join = any if field.name in ("pairwise", "positive_only") else all
            value = join(getattr(other.input_tags, field.name) for other in others)
            setattr(tags.input_tags, field.name, value)
        tags.non_deterministic = any(other.non_deterministic for other in others)
        return tags

    def _probabilities(self, X: Data) -> Array:
        check_is_fitted(self)
        outputs = self._panel.outputs(self.estimators_, indexable(X))
        return self._link.transform(outputs)

    def _to_state(self, attributes: Plain) -> Plain:
        for name in attributes.keys() & {"_panel", "_link"}:
            attributes[name] = attributes[name].to_data()
        return attributes

    def _from_state(self, state: Plain, version: int) -> Plain:
        if "_panel" in state:
            panel = Panel.from_data(state["_panel"], state["classes_"])
            link = BlendLink.from_data(
                Field(state["_link"]), panel.layout, panel.target
            )
            state |= {"_panel": panel, "_link": link}
        return state


def plan(blend: BlendClassifier, y: Data) -> tuple[Panel, str]:
    """Check the parameters, and return how to talk to the members and the loss."""
    if not isinstance(blend.loss, str) or blend.loss not in _LOSSES:
        raise ValueError(f"loss must be one of {list(_LOSSES)}, got {blend.loss!r}.")
    panel = Panel.of(members_of(blend), Target.of_classes(y, blend.classes))
    target, loss = panel.target, blend.loss
    if loss == "auto":
        loss = "brier" if target.is_alphabetical else "rps"
    if loss == "rps" or any(base.method == "predict" for base in panel.bases.values()):
        check_not_renumbered(target, y)
        target.warn_if_alphabetical()
    return panel, loss


def finish(blend: BlendClassifier, members: Unblended, link: BlendLink) -> None:
    """Make a blend fitted, from the members that stood in for it."""
    blend.estimators_, blend.classes_ = members.models_, members.panel.target.classes
    blend._panel, blend._link = members.panel, link


def _pairs(estimators: object) -> Named:
    """Return the members, or none if they are malformed, which ``fit`` will report."""
    is_list = isinstance(estimators, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
        for pair in estimators
    )
    return list(estimators) if is_list else []  # type: ignore[call-overload]


def members_of(blend: BlendClassifier) -> Named:
    """Return the checked pairs."""
    names = [name for name, _ in _pairs(blend.estimators)]
    if not names:
        raise ValueError(
            "estimators must be a list of (name, estimator) pairs, got "
            f"{blend.estimators!r}."
        )
    taken = list(blend.get_params(deep=False))
    if any(n in taken or "__" in n or names.count(n) > 1 for n in names):
        raise ValueError(
            f"The names in estimators must be distinct, hold no '__' and be none of "
            f"{taken}, got {names}."
        )
    return blend.estimators

"""A blend's members: fitting them together, and their outputs side by side."""

from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import Self, TypeAlias

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from skordinal._calibration import BlendLink, Member
from skordinal._data import Array, Data, Floats, Plain, Sample, Target, dense, n_rows_of
from skordinal._fitting import BaseModel, Folds, refit, router_of

Named: TypeAlias = list[tuple[str, BaseEstimator]]


@dataclass(frozen=True, eq=False)
class Panel:
    """How to talk to each member, about one ``target``."""

    target: Target
    bases: dict[str, BaseModel]

    @classmethod
    def of(cls, members: Named, target: Target) -> Self:
        """The classes that a frozen member knows join the target."""
        target = reduce(lambda t, m: BaseModel.of(m[1], t).target, members, target)
        return cls(target, {name: BaseModel.of(m, target) for name, m in members})

    @property
    def layout(self) -> list[Member]:
        members, start = [], 0
        for name, base in self.bases.items():
            width = len(_certain(base, 0))
            members.append(Member(name, base.response, slice(start, start + width)))
            start += width
        return members

    def outputs(self, models: list[BaseEstimator], X: Data) -> Floats:
        pairs = zip(self.bases.values(), models, strict=True)
        return np.hstack([dense(b.outputs(m, X)) for b, m in pairs], dtype=np.float64)

    def certain_outputs(self, label: object) -> Floats:
        rank = self.target.position(label)
        return np.concatenate([_certain(base, rank) for base in self.bases.values()])

    def fit_link(self, sample: Sample, loss: str) -> BlendLink:
        return BlendLink.fit(self.layout, sample, self.target, loss)

    def to_data(self) -> Plain:
        bases = [[name, base.to_data()] for name, base in self.bases.items()]
        return {"declared": self.target.declared, "bases": bases}

    @classmethod
    def from_data(cls, data: Plain, classes: Array) -> Self:
        target = Target(classes, data["declared"])
        return cls(target, {name: BaseModel(target, **b) for name, b in data["bases"]})


def _certain(base: BaseModel, rank: int) -> Floats:
    if base.method == "predict":
        return base.labels[[rank]]
    return base.certain_outputs(base.labels[rank])


class Unblended(BaseEstimator):
    """Stands in for a blend while folds are fitted. It fits each member once.

    Its ``predict_proba`` is the members' outputs, so that a pipeline can end in it. It
    shows no parameters, as the panel has settled each member's labels.
    """

    @classmethod
    def of(cls, blend: BaseEstimator, panel: Panel) -> Self:
        new = cls()
        new.blend, new.panel, new.cv = blend, panel, blend.cv
        return new

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        _check_addressees(params, list(self.panel.bases))
        self.models_ = []
        for name, member in self.blend.estimators:
            if not isinstance(member, FrozenEstimator):
                weights, own = _share_of(name, member, sample_weight, params)
                owner = Blend(member, self.panel.bases[name])
                member = owner.fit(X, y, weights, **own).model_
            self.models_.append(member)
        return self

    def predict_proba(self, X: Data) -> Floats:
        return self.panel.outputs(self.models_, X)

    def get_metadata_routing(self) -> MetadataRouter:
        return self.blend.get_metadata_routing()

    def __sklearn_clone__(self) -> Self:
        return copy(self)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.blend)


class Blend(BaseEstimator):
    """The blend as one member sees it: what routes to it, and what warnings name."""

    def __init__(self, estimator: BaseEstimator, base: BaseModel) -> None:
        self.estimator = estimator
        self.base = base

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        self.cv = [(np.arange(n_rows_of(X)),) * 2]
        member, base = self.estimator, self.base
        folds = Folds(self, member, base.target, X, y, sample_weight, params)
        self.model_ = refit(member, base, folds)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        return router_of(self, self.estimator)


@dataclass(frozen=True, eq=False)
class SideBySide(BaseModel):
    """Talks to an `Unblended`, or to a pipeline that ends in one."""

    panel: Panel

    def outputs(self, model: BaseEstimator, X: Data) -> Floats:
        return model.predict_proba(X)

    def certain_outputs(self, label: object) -> Floats:
        return self.panel.certain_outputs(label)


def _check_addressees(params: Plain, names: list[str]) -> None:
    if not get_config()["enable_metadata_routing"]:
        for key in params.keys() - {"groups"}:
            if key.partition("__")[0] not in names:
                raise TypeError(
                    f"A blend's fit parameter must begin with one of {names} and two "
                    f"underscores, got {key!r}."
                )


def _share_of(
    name: str, member: BaseEstimator, weights: Data, params: Plain
) -> tuple[Data, Plain]:
    """Return the weights and the other fit parameters that are meant for a member."""
    if get_config()["enable_metadata_routing"]:
        given = params if weights is None else params | {"sample_weight": weights}
        wanted = get_routing_for_object(member).consumes("fit", given)
        own = {key: given[key] for key in wanted}
        return own.pop("sample_weight", None), own
    own = {
        key.removeprefix(f"{name}__"): value
        for key, value in params.items()
        if key.startswith(f"{name}__") or key == "groups"
    }
    return own.pop("sample_weight", weights), own

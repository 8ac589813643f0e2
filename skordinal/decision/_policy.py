"""A fitted mixture for each group, applied to rows of outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, Self, TypeAlias, TypeVar

import numpy as np

from skordinal._calibration import Calibration
from skordinal._data import (
    Array,
    Budget,
    Csr,
    Field,
    Floats,
    Indices,
    Matrix,
    Plain,
    Target,
    is_sparse,
    stacked,
)
from skordinal._rules import (
    Randomized,
    decisions_of,
    drawn,
    gains_of,
    marker_of,
    policy_of,
    ranking_of,
)
from skordinal._streaming import Source, Streamed, threaded_map, widened
from skordinal.decision._choosing import MOST_CLASSES, Chooser
from skordinal.metrics import FORMS, LABEL, MATRIX, Form

T = TypeVar("T")

_BLOCK_CELLS = 2**19

RowFunction: TypeAlias = Callable[["Rows", Floats | None], Matrix]


@dataclass(frozen=True)
class Rows:
    """Checked outputs, with each row's group if there are several.

    A policy reads outputs that are in memory. `through` hands it streamed ones.
    """

    outputs: Source
    membership: Indices | None = None
    n_jobs: int | None = None

    def take(self, at: slice) -> "Rows":
        membership = None if self.membership is None else self.membership[at]
        return Rows(self.outputs[at], membership, self.n_jobs)

    def through(self, func: RowFunction, draws: Floats | None = None) -> Matrix:
        """Return ``func(rows, draws)``, which must treat each row on its own."""
        if not isinstance(self.outputs, Streamed):
            return func(self, draws)
        return self.outputs.applied(partial(_on_block, func), self.membership, draws)

    def gather(self, func: RowFunction, draws: Floats | None = None) -> Matrix:
        """Like `through`, but never lazy."""
        if not isinstance(self.outputs, Streamed):
            return func(self, draws)
        return self.outputs.joined(partial(_on_block, func), self.membership, draws)


def _on_block(
    func: RowFunction, outputs: Matrix, membership: Indices | None, draws: Floats | None
) -> Matrix:
    return func(Rows(outputs, membership), draws)


class Policy(Protocol):
    """Rules that a row draws from, with the probabilities ``shares``."""

    @property
    def calibration(self) -> Calibration: ...

    @property
    def shares(self) -> Floats: ...

    def decide(self, rows: Rows, draws: Floats | None) -> Csr:
        """Return boolean decisions. Without ``draws``, there must be a single rule."""

    def choose(self, rows: Rows, draws: Floats | None) -> Indices:
        """Return the position of each row's decision, where it gets exactly one."""

    def probabilities(self, rows: Rows) -> Csr:
        """Return the probability of each decision."""

    def ranking(self, rows: Rows, n_labels: int, draws: Floats | None) -> Indices:
        """Return each row's best columns, beginning with what ``decide`` takes."""

    def classifiers(self) -> list[Randomized]:
        """Return each group's mixture as gains on the calibrated probabilities."""

    def to_data(self) -> Plain: ...


@dataclass(frozen=True, eq=False)
class GainPolicy:
    """Each rule takes the largest gains, which are linear in the probabilities.

    The mixtures take each of ``n_actions`` for a class that has probability 0.
    """

    calibration: Calibration
    form: Form
    mixtures: list[Randomized]
    n_actions: int = 0

    @property
    def shares(self) -> Floats:
        return self.mixtures[0].p

    def decide(self, rows: Rows, draws: Floats | None) -> Csr:
        return self._by_group(partial(decisions_of, n_jobs=rows.n_jobs), rows, draws)

    def mark(self, rows: Rows, draws: Floats | None, out: Array) -> Array:
        """Set the tags that `decide` gives dense rows of one group, among zeros."""
        outputs = rows.outputs
        mark = marker_of(self.mixtures[0], self._calibrated(outputs[:1]))

        def block(at: slice) -> None:
            own = None if draws is None else draws[at]
            mark(self._calibrated(outputs[at]), own, out[at])

        _each_block(block, rows)
        return out

    def choose(self, rows: Rows, draws: Floats | None) -> Indices:
        if is_sparse(rows.outputs) or not self._choosers:
            return self.decide(rows, draws).indices
        proba = self._calibrated(rows.outputs)
        which = None if draws is None else drawn(self.shares, draws)
        if rows.membership is not None:
            which = rows.membership * len(self.shares) + (0 if which is None else which)
        return self._choosers[proba.dtype].choose(proba, which)

    def ranking(self, rows: Rows, n_labels: int, draws: Floats | None) -> Indices:
        rank = partial(ranking_of, n_labels=n_labels, n_jobs=rows.n_jobs)
        return self._by_group(rank, rows, draws)

    def probabilities(self, rows: Rows) -> Csr:
        return self._by_group(
            lambda m, proba, draws: policy_of(m, proba, rows.n_jobs), rows, None
        )

    def classifiers(self) -> list[Randomized]:
        if not self.n_actions:
            return self.mixtures
        rows = (gains_of(mixture)[:, : -self.n_actions] for mixture in self.mixtures)
        return [self.form.mixture(1, gains, self.shares) for gains in rows]

    def to_data(self) -> Plain:
        gains = list(map(gains_of, self.classifiers()))
        return {
            "kind": "gains",
            "form": self.form.name,
            "shares": self.shares,
            "gains": gains,
        }

    @classmethod
    def from_data(
        cls,
        data: Field,
        calibration: Calibration,
        target: Target,
        n_groups: int,
        k: Budget,
        n_actions: int,
    ) -> Self:
        forms = (
            [LABEL.name] if target.multilabel else [MATRIX.name] if n_actions else FORMS
        )
        form = FORMS[data["form"].text(*forms)]
        shares = data["shares"].shares()
        shape = (
            len(shares),
            2 if form is LABEL else len(target),
            len(target) + n_actions,
        )
        gains = [group.array(*shape) for group in data["gains"].items(n_groups)]
        gains = [np.pad(own, [(0, 0), (0, n_actions), (0, 0)]) for own in gains]
        mixtures = [form.mixture(k, own, shares) for own in gains]
        return cls(calibration, form, mixtures, n_actions)

    @cached_property
    def _choosers(self) -> dict[np.dtype[np.generic], Chooser]:
        """Every group's rules, laid out for each dtype, if the classes are few."""
        gains = np.concatenate(list(map(gains_of, self.mixtures)))
        dtypes = ("float32", "float64") if gains.shape[-1] <= MOST_CLASSES else ()
        return {d: Chooser.of(self.form, gains, d) for d in map(np.dtype, dtypes)}

    def _calibrated(self, outputs: Matrix) -> Matrix:
        proba = self.calibration.transform(outputs)
        return widened(proba, proba.shape[1] + self.n_actions)

    def _by_group(
        self, apply: Callable[..., Matrix], rows: Rows, draws: Floats | None
    ) -> Matrix:
        """Call ``apply(mixture, proba, draws=...)`` on each group's rows."""
        outputs = rows.outputs
        if not is_sparse(outputs) and outputs.shape[0] > _block_size(outputs):

            def block(at: slice) -> Matrix:
                return self._by_group(
                    apply, rows.take(at), None if draws is None else draws[at]
                )

            return stacked(_each_block(block, rows))
        proba, membership = self._calibrated(outputs), rows.membership
        if membership is None:
            return apply(self.mixtures[0], proba, draws=draws)
        members = {g: np.flatnonzero(membership == g) for g in np.unique(membership)}
        parts = [
            apply(
                self.mixtures[g], proba[at], draws=None if draws is None else draws[at]
            )
            for g, at in members.items()
        ]
        return stacked(parts)[np.argsort(np.concatenate(list(members.values())))]


def _block_size(outputs: Source) -> int:
    """A block's probabilities are used while they are still in the cache."""
    return max(_BLOCK_CELLS // int(outputs.shape[1]), 256)


def _each_block(func: Callable[[slice], T], rows: Rows) -> list[T]:
    size = _block_size(rows.outputs)
    blocks = [slice(i, i + size) for i in range(0, rows.outputs.shape[0], size)]
    return list(threaded_map(len(blocks), rows.n_jobs)(func, blocks))

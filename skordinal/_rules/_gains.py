"""Rules that read probabilities: by gains, by gains with amounts, or as best sets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

import numpy as np

from skordinal._data._containers import (
    dense,
    float_dtype,
    is_sparse,
    row_slices,
    stacked,
)
from skordinal._data._plain import Field
from skordinal._data._target import Target
from skordinal._data._types import (
    Array,
    Csr,
    Dtype,
    Floats,
    Indices,
    Mask,
    Matrix,
    Plain,
    T,
)
from skordinal._data._validation import Budget
from skordinal._kernels._cells import Selection
from skordinal._kernels._gains import FIRST_RULE, Gains, gain_matrices
from skordinal._kernels._sets import best_sets
from skordinal._rules._base import Query, Rules
from skordinal._rules._public import (
    drawn,
)
from skordinal._streaming._blocks import ClassBlock, DecidingBlock, host_block, mark
from skordinal._streaming._counting import CountableRows
from skordinal._streaming._streamed import (
    row_blocks,
    rows_of,
    threaded_map,
)
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import Definition
from skordinal.metrics._form import FORMS, LABEL, MATRIX, Confusion, Form, stack_counts

# A stack of rules as the kernels read it.
Packed = TypeVar("Packed")

# A dense block's probabilities are used while they are still in the cache. Fewer cells
# would cost more calls, and so would fewer rows when the labels are very many.
_BLOCK_CELLS = 2**19
_MIN_BLOCK_ROWS = 256


class GainForm(ABC, Generic[Packed]):
    """The gains that are best for one form of counts, and how kernels apply them.

    One rule's gains have two axes. ``block`` wraps the probabilities to apply them to.
    """

    by_class: bool
    block: Callable[[Matrix], DecidingBlock[Packed]]

    @abstractmethod
    def untuned(self, n_labels: int) -> Floats:
        """Return the gains of the argmax, the top k, or the probabilities above 0.5."""

    @abstractmethod
    def from_gradient(self, gradient: Confusion, unseen: Mask) -> Floats:
        """Return the gains with the largest expected rise under a gradient."""

    @abstractmethod
    def constant(self, gains: Floats, priors: Floats) -> Floats:
        """Return the gains that take every row to have these probabilities."""

    @abstractmethod
    def with_typical(self, gains: Floats, unseen: Mask) -> Floats:
        """Return a copy in which the unseen classes have the median class's gains."""

    @abstractmethod
    def count(
        self, rows: CountableRows, gains: Floats, k: Budget, dtype: Dtype
    ) -> Floats:
        """Return a rule's observed and, if the rows have them, expected counts."""

    @abstractmethod
    def lay_out(self, gains: Floats, k: Budget, dtype: Dtype) -> Packed:
        """Prepare a stack of rules for probabilities of this dtype."""


class _LabelGains(GainForm[Gains]):
    """Label j gains ``a[j] * p[j] + b[j]``. A rule's two rows are a and b."""

    by_class = False
    block = staticmethod(host_block)

    def untuned(self, n_labels: int) -> Floats:
        return np.outer([1, -0.5], np.ones(n_labels))

    def from_gradient(self, gradient: Confusion, unseen: Mask) -> Floats:
        tp, fp, fn, tn = LABEL.label_counts(gradient)
        # A label without positives can gain no hit, however steep the metric is there.
        slopes = np.where(unseen, 0, tp - fp - fn + tn)
        return np.stack([slopes, fp - tn], axis=-2)

    def constant(self, gains: Floats, priors: Floats) -> Floats:
        slopes = gains[..., 0, :]
        offsets = gains[..., 1, :]
        return np.stack([0 * slopes, slopes * priors + offsets], axis=-2)

    def with_typical(self, gains: Floats, unseen: Mask) -> Floats:
        gains = gains.copy()
        gains[..., unseen] = np.median(gains[..., ~unseen], axis=-1, keepdims=True)
        return gains

    def count(
        self, rows: CountableRows, gains: Floats, k: Budget, dtype: Dtype
    ) -> Floats:
        counts = rows.count(self.lay_out(gains[None], k, dtype))
        return stack_counts(counts[1:], counts[0], rows.positives, rows.total)

    def lay_out(self, gains: Floats, k: Budget, dtype: Dtype) -> Gains:
        return Gains(k, gains[:, 0], gains[:, 1], dtype)


class _MatrixGains(GainForm[Array]):
    """The decisions gain ``p @ G``, with a row of G for each true class."""

    by_class = True
    block = ClassBlock

    def untuned(self, n_labels: int) -> Floats:
        return np.eye(n_labels)

    def from_gradient(self, gradient: Confusion, unseen: Mask) -> Floats:
        # What a true class adds to every decision alike changes none of them.
        return gradient - gradient.min(axis=-1, keepdims=True)

    def constant(self, gains: Floats, priors: Floats) -> Floats:
        return np.repeat(priors[..., None, :] @ gains, gains.shape[-2], axis=-2)

    def with_typical(self, gains: Floats, unseen: Mask) -> Floats:
        seen = np.flatnonzero(~unseen)
        added = np.flatnonzero(unseen)
        gains = gains - gains[..., seen].min(axis=-1, keepdims=True)
        typical = np.median(gains[..., seen, seen], axis=-1, keepdims=True)
        gains[..., added, :] = 0
        gains[..., added] = 0
        gains[..., added, added] = np.where(typical == 0, 1, typical)
        return gains

    def count(
        self, rows: CountableRows, gains: Floats, k: Budget, dtype: Dtype
    ) -> Floats:
        return rows.count(gain_matrices(gains[None], dtype))

    def lay_out(self, gains: Floats, k: Budget, dtype: Dtype) -> Array:
        return gain_matrices(gains, dtype)


_LABEL_GAINS = _LabelGains()
_GAIN_FORMS: dict[Form, GainForm] = {LABEL: _LABEL_GAINS, MATRIX: _MatrixGains()}


def gain_form(form: Form) -> GainForm:
    return _GAIN_FORMS[form]


@dataclass(frozen=True, eq=False)
class _AppliedGains(Rules):
    """Applies ``gains``, which are by group and rule, to a block of rows at a time."""

    form: Form
    k: Budget
    gains: Floats
    shares: Floats
    _layouts: dict[tuple[Dtype, Budget], object] = field(
        default_factory=dict, init=False, repr=False
    )

    def decide(self, query: Query) -> Csr:
        def of_block(rows: slice) -> Csr:
            return self._select(query, rows).to_csr(self.gains.shape[-1])

        return stacked(self._each_block(of_block, query))

    def choose(self, query: Query) -> Indices:
        def of_block(rows: slice) -> Indices:
            return self._select(query, rows).chosen

        return stacked(self._each_block(of_block, query))

    def mark(self, query: Query, dtype: Dtype) -> Array:
        marks = np.zeros((len(query), self.gains.shape[-1]), dtype)

        def fill(rows: slice) -> None:
            mark(self._select(query, rows), marks[rows])

        self._each_block(fill, query)
        return marks

    def policy(self, query: Query) -> Csr:
        def of_block(rows: slice) -> Csr:
            block, layout = self._prepare(query, rows, self.k)
            first_rules = np.zeros(rows.stop - rows.start, dtype=np.intp)
            if query.membership is not None:
                first_rules += query.membership[rows] * len(self.shares)
            width = self.gains.shape[-1]
            return self._mean_over_rules(
                lambda rule: block.select(layout, first_rules + rule).to_csr(width)
            )

        return stacked(self._each_block(of_block, query))

    def rank(self, query: Query, n_labels: int) -> Indices:
        def of_block(rows: slice) -> Indices:
            # A range that limits nothing decides as k=0, and ranks without rounding.
            block, layout = self._prepare(query, rows, self.k or (0, None))
            return block.rank(layout, self._which(query, rows), n_labels)

        return np.concatenate(self._each_block(of_block, query), dtype=np.intp)

    def _each_block(self, func: Callable[[slice], T], query: Query) -> list[T]:
        if is_sparse(query.outputs):
            blocks = row_blocks(query.outputs, gain_form(self.form).by_class)
        else:
            size = max(_BLOCK_CELLS // self.gains.shape[-1], _MIN_BLOCK_ROWS)
            n_rows = len(query)
            if n_rows <= size:
                return [func(slice(0, n_rows))]
            blocks = row_slices(n_rows, size)
        return list(threaded_map(len(blocks), query.n_jobs)(func, blocks))

    def _select(self, query: Query, rows: slice) -> Selection:
        block, layout = self._prepare(query, rows, self.k)
        return block.select(layout, self._which(query, rows))

    def _prepare(
        self, query: Query, rows: slice, k: Budget
    ) -> tuple[DecidingBlock[object], object]:
        """Return a block, and all groups' rules as laid out on their first use."""
        form = gain_form(self.form)
        columns = self._columns(query, rows)
        key = float_dtype(columns), k
        if key not in self._layouts:
            stack = self.gains.reshape(-1, *self.gains.shape[2:])
            self._layouts[key] = form.lay_out(stack, k, key[0])
        return form.block(columns), self._layouts[key]

    def _columns(self, query: Query, rows: slice) -> Matrix:
        """Return the values in which some rows' gains are linear."""
        return query.reader.transform(rows_of(query.outputs, rows))

    def _which(self, query: Query, rows: slice) -> Indices:
        """Return where each row's rule is in the layout."""
        if query.membership is None:
            if query.draws is None:
                return FIRST_RULE
            return drawn(self.shares, query.draws[rows])
        first_rules = query.membership[rows] * len(self.shares)
        if query.draws is None:
            return first_rules
        return first_rules + drawn(self.shares, query.draws[rows])


class GainRules(_AppliedGains):
    """Gains on the probabilities. Each rule's have the two axes of their form."""

    @classmethod
    def untuned(cls, n_labels: int, k: Budget) -> Self:
        """Return the rule that takes the argmax, the top k, or what is above 0.5."""
        return cls(LABEL, k, _LABEL_GAINS.untuned(n_labels)[None, None], np.ones(1))

    @classmethod
    def of_thresholds(cls, cuts: Floats, shares: Floats, dtype: Dtype) -> Self:
        """Return rules that give each tag exactly where it is above its cut.

        The cuts, by rule and tag, are rounded down to the dtype of the probabilities.
        """
        # Gains must be finite, and no probability reaches 2 or falls to -2.
        cuts = cuts.clip(-2, 2)
        rounded: Array = cuts.astype(dtype)
        rounded[rounded > cuts] = np.nextafter(rounded[rounded > cuts], -2)
        gains = np.stack([np.ones_like(cuts), -rounded], axis=1)
        return cls(LABEL, 0, gains[None], shares)

    @property
    def thresholds(self) -> Floats | None:
        """Each tag's cut, if there is no budget and no gain falls with its tag's p."""
        if self.k != 0 or self.gains[..., 0, :].min() < 0:
            return None
        slopes, offsets = self.gains.transpose(2, 1, 0, 3)
        cuts = np.where(offsets > 0, -np.inf, np.inf)
        is_cut = (offsets <= 0) & (slopes + offsets > 0)
        return np.divide(np.abs(offsets), slopes, out=cuts, where=is_cut)

    def to_data(self) -> Plain:
        return {
            "kind": "gains",
            "form": self.form.name,
            "shares": self.shares,
            "gains": list(self.gains),
        }

    @classmethod
    def from_data(
        cls, data: Field, target: Target, n_groups: int, k: Budget, n_actions: int
    ) -> Self:
        if target.multilabel:
            form = FORMS[data["form"].text(LABEL.name)]
        elif n_actions:
            form = FORMS[data["form"].text(MATRIX.name)]
        else:
            form = FORMS[data["form"].text(*FORMS)]
        shares = data["shares"].shares()
        n_rows = 2 if form is LABEL else len(target)
        shape = len(shares), n_rows, len(target) + n_actions
        gains = [group.array(*shape) for group in data["gains"].items(n_groups)]
        return cls(form, k, np.array(gains), shares)


def with_amounts(proba: Matrix, amounts: Floats) -> Floats:
    """Return the columns ``[p, amount * p]``, in which the expected cost is linear."""
    values = dense(proba).astype(np.float64)
    return np.hstack([values, amounts[:, None] * values])


class PricedRules(_AppliedGains):
    """A row takes ``argmax([p, amount * p] @ G)``, with a G by group and rule."""

    def to_data(self) -> Plain:
        return {"kind": "priced", "shares": self.shares, "gains": list(self.gains)}

    @classmethod
    def from_data(
        cls, data: Field, target: Target, n_groups: int, n_actions: int
    ) -> Self:
        shares = data["shares"].shares()
        shape = len(shares), 2 * len(target), len(target) + n_actions
        gains = [group.array(*shape) for group in data["gains"].items(n_groups)]
        return cls(MATRIX, 1, np.array(gains), shares)

    def _columns(self, query: Query, rows: slice) -> Matrix:
        assert query.amounts is not None
        return with_amounts(super()._columns(query, rows), query.amounts[rows])


@dataclass(frozen=True, eq=False)
class SetRules(Rules):
    """Each row gets as many of its likeliest labels as give the best expected score."""

    metric: Definition
    k: Budget
    shares: Floats = field(default_factory=lambda: np.ones(1), init=False)

    def decide(self, query: Query) -> Csr:
        is_jaccard = self.metric.func is formulas.jaccard
        return best_sets(query.probabilities(), self.k, is_jaccard)

    def policy(self, query: Query) -> Csr:
        return self.decide(query).astype(np.float64)

    def rank(self, query: Query, n_labels: int) -> Indices:
        proba = query.probabilities()
        by_probability = GainRules.untuned(proba.shape[1], self.k)
        return by_probability.rank(Query(proba, n_jobs=query.n_jobs), n_labels)

    def to_data(self) -> Plain:
        return {"kind": "sets"}

"""The weighted-kappa loss.

After the class come its helpers: its type, the checks of its arguments, the checks of a
batch, the penalty rows, and the arithmetic. A penalty row holds, for one target, the
cost of predicting each of the J classes. No step makes a J x J temporary unless J is
small.
"""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from numbers import Integral
from typing import NamedTuple, SupportsIndex

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import nll_loss

from skordinal._data._containers import is_a
from skordinal._data._types import Foreign, Plain
from skordinal._data._validation import check_parameter
from skordinal._stored import Stored

# The power of the distance between two classes, for each named penalty.
_POWERS = {"linear": 1, "quadratic": 2}
# Checking logits waits for the device. A longer interval waits less often, and is
# later to refuse probabilities that the first batch did not show.
_LOGIT_CHECK_INTERVAL = 100
# Wide enough for rows rounded to bfloat16, whose sums are off by up to 2**-8.
_SUM_TOLERANCE = 0.01
# A cached J x J table of distances saves operations on each batch, and takes memory.
_MAX_TABLE_CLASSES = 64
# Shorter rows do not fill a SIMD register, so the CPU's softmax is faster by columns.
_MIN_SIMD_CLASSES = 16

# torch has no public assertion that leaves the check to the device.
_assert_async = getattr(torch, "_assert_async", None)
# From this many scores, summing the rows first saves two passes over them. Below it,
# the extra operation costs more.
_MIN_SUMMED_FIRST = 2**16

_SECOND_SOFTMAX = (
    "WKLoss has use_logits=True, but its input holds probabilities: no entry is "
    "negative and each row sums to 1. A second softmax would spoil training. Remove "
    "the model's softmax, or pass use_logits=False."
)


class _Batch(NamedTuple):
    """A checked batch, with one row for each position of the input.

    ``counts`` is a column of how many times each row counts, and ``weights`` a column
    of the user's weights. None stands for ones.
    """

    scores: Tensor
    target: Tensor
    penalties: Tensor
    counts: Tensor | None
    weights: Tensor | None


class WKLoss(Stored, torch.nn.Module):
    r"""Weighted-kappa loss: observed over expected disagreement in a batch.

    With :math:`P` the :math:`N \times J` probabilities, :math:`Y` the one-hot or soft
    targets and :math:`w_{ij}` the penalty of predicting :math:`i` for class :math:`j`,

    .. math::

        L = \frac{\sum_{ij} w_{ij} \sum_n P_{ni} Y_{nj}}
                 {\frac{1}{N} \sum_{ij} w_{ij} \sum_n P_{ni} \sum_n Y_{nj} + \epsilon}

    For one-hot :math:`P` and no class weights, this is one minus Cohen's weighted
    kappa: 0 is perfect and 1 is chance.

    Parameters
    ----------
    num_classes : int, default=None
        The number of classes, which every input must then have. By default it is
        read from each input.
    penalization_type : {"quadratic", "linear"} or array-like, default="quadratic"
        ``"linear"`` is ``|i - j| / (J - 1)`` and ``"quadratic"`` its square. In a
        J x J matrix, **rows are predicted classes and columns are true classes**.
    weight : array-like of shape (J,), default=None
        A non-negative weight for each true class. It scales that class's penalties
        and its cross-entropy. A pandas Series is sorted by its index.
    epsilon : float, default=1e-10
        Added to the denominator, and inside the logarithm.
    use_logits : bool, default=False
        Whether the input holds logits (or log-probabilities). If not, every batch is
        checked to hold probabilities, which waits for the device. If so, the first
        batch and every hundredth are refused if they hold probabilities, and the loss
        is also a :class:`torch.nn.CrossEntropyLoss`, by which type skorch knows to
        apply a softmax in ``predict_proba``. That is over the last axis, so
        ``per_target``, or an input with more than two axes, turns it off.
    use_logarithm : bool, default=False
        Whether to use ``log(L + epsilon)`` in place of ``L``.
    ce_weight : float, default=0.0
        How much of :class:`torch.nn.CrossEntropyLoss` to add. Kappa alone drives
        probabilities to 0 and 1 and abandons rare classes; 0.1 tempers both.
    ignore_index : int, default=-100
        Rows with this class index count for nothing.
    per_target : bool, default=False
        Whether an input of shape (N, J, T) holds T targets, such as an essay's traits,
        and gives the mean of their T losses. By default all N x T positions are pooled,
        which rewards a model for merely telling the targets apart.

    Notes
    -----
    The loss belongs to a whole batch, so batches must be shuffled. On a batch of one
    row or one class it is 1 with zero gradient (until the expected disagreement falls
    to ``epsilon``), and only ``ce_weight`` gives a signal. With every row ignored,
    ``L`` is 0.

    References
    ----------
    J. de la Torre, D. Puig and A. Valls, "Weighted kappa loss function for multi-class
    classification of ordinal data in deep learning", Pattern Recognition Letters, 2018.

    Examples
    --------
    >>> import torch
    >>> from skordinal.nn import WKLoss
    >>> proba = torch.tensor([[0.8, 0.2], [0.2, 0.8]])
    >>> WKLoss()(proba, torch.tensor([0, 1]))
    tensor(0.4000)
    >>> WKLoss(use_logits=True)(proba.log(), torch.tensor([1, 0]))
    tensor(1.6000)
    """

    penalty: Tensor | None
    weight: Tensor | None

    def __init__(
        self,
        num_classes: int | None = None,
        penalization_type: str | ArrayLike | Tensor = "quadratic",
        weight: ArrayLike | Tensor | None = None,
        epsilon: float = 1e-10,
        use_logits: bool = False,
        use_logarithm: bool = False,
        *,
        ce_weight: float = 0.0,
        ignore_index: int = -100,
        per_target: bool = False,
    ) -> None:
        super().__init__()
        penalty = _as_penalty(penalization_type)
        class_weights = None if weight is None else _as_class_weights(weight)
        check_parameter(epsilon, "epsilon", min_val=0)
        check_parameter(use_logits, "use_logits", (bool, np.bool_))
        check_parameter(use_logarithm, "use_logarithm", (bool, np.bool_))
        check_parameter(ce_weight, "ce_weight", min_val=0)
        check_parameter(ignore_index, "ignore_index", Integral)
        check_parameter(per_target, "per_target", (bool, np.bool_))

        self.num_classes = _count_classes(num_classes, penalty, class_weights)
        self.penalization_type = str(penalization_type) if penalty is None else "custom"
        self.epsilon = float(epsilon)
        self.per_target = bool(per_target)
        self._classes_are_last = not per_target
        self.use_logits = bool(use_logits)
        self.use_logarithm = bool(use_logarithm)
        self.ce_weight = float(ce_weight)
        self.ignore_index = int(ignore_index)
        self.register_buffer("penalty", penalty)
        self.register_buffer("weight", class_weights)
        self._calls = itertools.count()

    def forward(
        self,
        input: Tensor,
        target: Tensor,
        sample_weight: ArrayLike | Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of one batch.

        Parameters
        ----------
        input : Tensor of shape (N, J) or (N, J, d1, ...)
            Probabilities, or logits if ``use_logits`` is set.
        target : Tensor
            Class indices of any integer dtype, with the input's shape less the class
            axis (or with that axis of length 1); or soft targets of the input's shape.
        sample_weight : array-like of shape (N,) or (N, d1, ...), default=None
            A non-negative weight for each row, or for each of its positions. A weight
            of 2 equals having the row twice, and 0 equals leaving it out.

        Returns
        -------
        Tensor
            A scalar, summed in float32 or wider. It has the input's dtype, or at least
            float32 under autocast.
        """
        scores, target = _as_rows(input, target)
        if input.ndim > 2 and not torch.compiler.is_compiling():
            self._classes_are_last = False
        n_classes = scores.shape[1]
        if self.num_classes is not None and n_classes != self.num_classes:
            raise ValueError(
                f"input must have {self.num_classes} classes on axis 1, as set by "
                f"num_classes, weight or the matrix, got shape {tuple(input.shape)}."
            )
        penalties, counts = self._checked_penalties(target, scores)
        weights = None
        if sample_weight is not None:
            weights = _as_row_weights(sample_weight, input, scores).unsqueeze(1)
            penalties = penalties * weights
            counts = weights if counts is None else weights * counts
        if counts is not None:
            # Padding may hold anything, NaN included.
            scores = scores.where(counts.bool(), 1 / n_classes)
        if not self.use_logits:
            _check_probabilities(scores)
        elif torch.compiler.is_compiling() or self._is_check_due():
            self._check_logits(scores, counts, torch.finfo(input.dtype).eps)

        batch = _Batch(scores, target, penalties, counts, weights)
        if self.per_target and input.ndim > 2:
            loss = self._mean_over_targets(batch, input)
        else:
            loss = self._loss(batch, input.dtype)
        if loss.dtype == input.dtype or _is_autocast(input):
            return loss
        return loss.to(input.dtype)

    def extra_repr(self) -> str:
        """Describe the settings, for ``repr``."""
        names = ("penalization_type", "use_logits", "use_logarithm", "ce_weight")
        shown = (*names, "per_target") if self.per_target else names
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)  # type: ignore[arg-type]
        if name in ("use_logits", "_classes_are_last") and hasattr(self, "use_logits"):
            kind: type = _plain_type(self)
            # skorch's softmax is over the last axis, and over pixels changes predict.
            needs_softmax = self.use_logits and self._classes_are_last
            self.__class__ = _type_for_logits(kind) if needs_softmax else kind

    def __reduce_ex__(
        self, protocol: SupportsIndex
    ) -> tuple[Callable[..., object], tuple[type], Plain]:
        # The type for logits cannot be imported, so a pickle names the plain one.
        return object.__new__, (_plain_type(self),), self.__getstate__()

    def _to_state(self, attributes: Plain) -> Plain:
        return {name: value for name, value in attributes.items() if name != "_calls"}

    def __setstate__(self, state: Plain) -> None:
        super().__setstate__(state)
        self.use_logits = state["use_logits"]
        self._calls = itertools.count()

    def _is_check_due(self) -> bool:
        """Count this call, and return whether it is one that checks its logits."""
        is_due = next(self._calls) % _LOGIT_CHECK_INTERVAL == 0
        return is_due and not torch.jit.is_tracing()

    def _check_logits(self, logits: Tensor, counts: Tensor | None, eps: float) -> None:
        """Raise if the rows that count are distributions. One may be so by chance."""
        logits = logits.detach()
        tolerance = max(eps, 1e-4)
        is_proba = (logits >= 0).all(1) & ((logits.sum(1) - 1).abs() <= tolerance)
        counted = torch.ones_like(is_proba) if counts is None else counts[:, 0] > 0
        may_be_logits = (counted & ~is_proba).any() | (counted.sum() < 2)
        if torch.compiler.is_compiling():
            _require(may_be_logits, logits, _SECOND_SOFTMAX)
            return
        try:
            is_refused = not may_be_logits
        except RuntimeError:  # Under vmap or on the meta device there is no value.
            return
        if is_refused:
            self._calls = itertools.count()  # A second try must fail too.
            raise ValueError(_SECOND_SOFTMAX)

    def _checked_penalties(
        self, target: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return the penalty rows, and an N x 1 mask if rows may be ignored."""
        n_classes = scores.shape[1]
        if target.ndim == 2:
            valid = target.isfinite() & (target >= 0)
            _require(valid, target, "A soft target must be finite and non-negative")
            return self._penalties(target, scores), None
        if _is_eager_cpu(scores) and not 0 <= self.ignore_index < n_classes:
            # The look-up checks its bounds, so a clean batch needs no mask.
            try:
                return self._penalties(target, scores), None
            except (IndexError, RuntimeError):
                pass
        kept = target != self.ignore_index
        index = target.masked_fill(~kept, 0)
        _require(
            (index >= 0) & (index < n_classes),
            index,
            "target must hold ignore_index or class indices from 0 to J - 1, for an "
            "input of J columns (encode other labels as ranks from 0)",
        )
        kept = kept.unsqueeze(1)
        return self._penalties(index, scores).where(kept, 0), kept

    def _penalties(self, target: Tensor, scores: Tensor) -> Tensor:
        """Return each target's penalty row, scaled by the weight of its class."""
        weight = self.weight
        if weight is not None and target.ndim == 2:
            target = target * weight.to(scores)
        if self.penalization_type in _POWERS:
            rows = _distance_rows(target, _POWERS[self.penalization_type], scores)
        else:
            rows = _matrix_rows(target, self.get_buffer("penalty"), scores)
        if weight is not None and target.ndim == 1:
            rows *= weight.to(scores).index_select(0, target).unsqueeze(1)
        return rows

    def _loss(self, batch: _Batch, dtype: torch.dtype) -> Tensor:
        """Return the loss of rows that are pooled. ``dtype`` is that of the input."""
        scores, target, penalties, counts, weights = batch
        loss = self._disagreement(scores, penalties, counts)
        if self.use_logarithm:
            loss = (loss + self.epsilon).log()
        if self.ce_weight:
            entropy = self._cross_entropy(scores, target, weights, dtype)
            loss = loss + self.ce_weight * entropy
        return loss

    def _mean_over_targets(self, batch: _Batch, input: Tensor) -> Tensor:
        """Return the mean of the targets' losses, but for those that count no row."""
        if input.ndim != 3 or input.shape[2] == 0:
            raise ValueError(
                "With per_target=True, input must have shape (N, J, T) for T targets "
                f"of J classes, got {tuple(input.shape)}."
            )
        n_rows, _, n_targets = input.shape
        # The batch's rows run through the targets in turn.
        parts: list[list[Foreign]] = [
            [None if rows is None else rows[j::n_targets] for rows in batch]
            for j in range(n_targets)
        ]
        losses = torch.stack([self._loss(_Batch(*part), input.dtype) for part in parts])
        if batch.counts is None:
            return losses.mean()
        is_labelled = batch.counts.reshape(n_rows, n_targets).any(0)
        return _mean_or_zero(losses.where(is_labelled, 0).sum(), is_labelled.sum())

    def _disagreement(
        self, scores: Tensor, penalties: Tensor, counts: Tensor | None
    ) -> Tensor:
        """Return the observed disagreement over the one expected by chance.

        It uses no matrix product, which autocast would run in half precision.
        """
        proba = _softmax(scores) if self.use_logits else scores
        if counts is None:
            by_chance = penalties.mean(0)
        else:
            by_chance = counts * _mean_or_zero(penalties.sum(0), counts.sum())
        # The distances are not divided by J - 1, since that cancels in the ratio.
        # Epsilon is scaled up to match them.
        power = _POWERS.get(self.penalization_type, 0)
        epsilon = self.epsilon * (scores.size(1) - 1) ** power
        if counts is None and proba.numel() >= _MIN_SUMMED_FIRST:
            expected = (proba.sum(0) * by_chance).sum()
        else:
            expected = (proba * by_chance).sum()
        if torch.compiler.is_compiling():
            expected = expected + epsilon
        else:
            # A constant has no gradient, so it can skip its node in the graph.
            expected.detach().add_(epsilon)
        return (proba * penalties).sum() / expected

    def _cross_entropy(
        self, scores: Tensor, target: Tensor, weights: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """Return the weighted mean cross-entropy. ``dtype`` is that of the input."""
        class_weights = None if self.weight is None else self.weight.to(scores)
        if self.use_logits:
            log_proba = scores.log_softmax(1)
        else:
            # The gradient 1 / p has to fit the input's own dtype.
            log_proba = scores.clamp_min(torch.finfo(dtype).tiny).log()

        if target.ndim == 2:
            weighted = target if class_weights is None else target * class_weights
            # The floor keeps 0 * log(0) from being NaN.
            terms = weighted * log_proba.clamp_min(torch.finfo(scores.dtype).min)
            if weights is None:
                return -terms.sum() / max(len(target), 1)
            return -_mean_or_zero((terms * weights).sum(), weights.sum())

        counts = target != self.ignore_index
        if class_weights is not None:
            counts = counts * class_weights[target.where(counts, 0)]
        if weights is not None:
            log_proba = log_proba * weights
            counts = counts * weights[:, 0]
        total = nll_loss(
            log_proba,
            target,
            class_weights,
            ignore_index=self.ignore_index,
            reduction="sum",
        )
        return _mean_or_zero(total, counts.sum())


class _TakesLogits(torch.nn.CrossEntropyLoss):
    """The type by which skorch knows that a module returns logits."""

    reduction = "mean"
    label_smoothing = 0.0


@cache
def _type_for_logits(kind: type[WKLoss]) -> type[WKLoss]:
    """Return a twin of `WKLoss`, or of a user's subclass, that takes logits."""
    return type(kind.__name__, (kind, _TakesLogits), {"__module__": kind.__module__})


def _plain_type(loss: WKLoss) -> type[WKLoss]:
    """Return the loss's class, or the one whose twin that is."""
    kind = type(loss)
    return kind.__bases__[0] if _TakesLogits in kind.__bases__ else kind


def _as_class_weights(weight: Foreign) -> Tensor:
    """Return a weight for each class, lowest first."""
    if is_a(weight, "pandas", "Series"):
        dtype = weight.index.dtype
        if dtype.kind not in "biuf" and not getattr(dtype, "ordered", False):
            raise ValueError(
                f"weight is a Series by the labels {weight.index[:20].tolist()}, whose "
                "order the loss cannot know. Pass a list, lowest class first."
            )
        weight = weight.sort_index()
    return _as_non_negative(weight, "weight")


def _as_non_negative(values: ArrayLike | Tensor, name: str) -> Tensor:
    """Copy an array-like of finite, non-negative numbers into a float tensor."""
    if isinstance(values, Tensor):
        tensor = values.detach().clone()
    else:
        try:
            array = np.array(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers, got {values!r}.") from error
        # Some devices, such as MPS, cannot hold a float64 buffer.
        tensor = torch.from_numpy(array).to(torch.get_default_dtype())
    valid = tensor.isfinite() & (tensor >= 0)
    _require(valid, tensor, f"{name} must be finite and non-negative")
    if not tensor.any():
        raise ValueError(f"{name} must have a positive entry, got {values!r}.")
    return tensor if tensor.is_floating_point() else tensor.float()


def _as_penalty(penalization_type: str | ArrayLike | Tensor) -> Tensor | None:
    """Return the user's matrix, or None for a known name."""
    wanted = "penalization_type must be 'linear', 'quadratic' or a square matrix"
    if penalization_type is None or isinstance(penalization_type, str):
        if penalization_type not in _POWERS:
            raise ValueError(f"{wanted}, got {penalization_type!r}.")
        return None
    matrix = _as_non_negative(penalization_type, "penalization_type")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{wanted}, got shape {tuple(matrix.shape)}.")
    return matrix


def _count_classes(
    num_classes: int | None, penalty: Tensor | None, weight: Tensor | None
) -> int | None:
    """Return the number of classes that the arguments agree on, if they give one."""
    if num_classes is None:
        given = weight if penalty is None else penalty
        count = len(given) if given is not None and given.ndim else None
    else:
        count = int(check_parameter(num_classes, "num_classes", Integral, min_val=2))
    if penalty is not None and len(penalty) != count:
        raise ValueError(
            f"penalization_type must have shape ({count}, {count}) to match "
            f"num_classes, got {tuple(penalty.shape)}."
        )
    if weight is not None and weight.shape != (count,):
        raise ValueError(
            f"weight must have one entry per class, shape ({count or 'J'},), got "
            f"{tuple(weight.shape)}."
        )
    return count


def _as_rows(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return N x J scores in float32 or wider, and N indices or N x J soft targets."""
    shape = input.shape
    # The usual batch is returned first, as the checks below take time on each step.
    has_usual_dtypes = input.dtype is torch.float32 and target.dtype is torch.int64
    is_table = len(shape) == 2 and shape[1] > 1
    if has_usual_dtypes and is_table and target.shape == (shape[0],):
        return input, target
    if not input.is_floating_point():
        raise TypeError(f"input must be a float tensor, got {input.dtype}.")
    if len(shape) == 1 and target.shape in ((), shape):
        return _as_rows(input.unsqueeze(0), target.unsqueeze(0))
    if len(shape) < 2 or shape[1] < 2:
        raise ValueError(
            "input must have shape (N, J, ...) with a column for each of J >= 2 "
            f"classes, got {tuple(shape)}."
        )
    scores = _classes_last(input.float() if input.itemsize < 4 else input)
    if target.shape == shape:
        return scores, _classes_last(target.to(scores.dtype))

    index_shape = (shape[0], *shape[2:])
    if target.shape != index_shape and target.shape != (shape[0], 1, *shape[2:]):
        raise ValueError(
            f"target must have shape {index_shape} for class indices or "
            f"{tuple(shape)} for soft targets, got {tuple(target.shape)}."
        )
    if target.is_floating_point():
        raise TypeError(
            f"target must hold integer class indices, got {target.dtype}. "
            "Pass target.long()."
        )
    return scores, target.long().flatten()


def _classes_last(tensor: Tensor) -> Tensor:
    """Reshape (N, J, d1, ...) to a row of J classes for each position."""
    return tensor if tensor.ndim == 2 else tensor.movedim(1, -1).flatten(end_dim=-2)


def _as_row_weights(
    sample_weight: ArrayLike | Tensor, input: Tensor, scores: Tensor
) -> Tensor:
    """Return a weight for each row that `_as_rows` made, in the dtype of ``scores``."""
    if not isinstance(sample_weight, Tensor):
        sample_weight = torch.from_numpy(np.array(sample_weight, dtype=np.float64))
    index_shape = (input.shape[0], *input.shape[2:]) if input.ndim > 1 else (1,)
    n_rows, *extra_axes = index_shape
    given = tuple(sample_weight.shape) or (1,)
    weights = sample_weight.to(scores.dtype).to(scores.device)
    if given == (n_rows,):
        weights = weights.reshape(given + (1,) * len(extra_axes)).expand(index_shape)
    elif given not in (index_shape, (n_rows, 1, *extra_axes)):
        wanted = f"{(n_rows,)} or {index_shape}" if extra_axes else f"{(n_rows,)}"
        raise ValueError(f"sample_weight must have shape {wanted}, got {given}.")
    valid = weights.isfinite() & (weights >= 0)
    _require(valid, weights, "sample_weight must be finite and non-negative")
    return weights.flatten()


def _check_probabilities(proba: Tensor) -> None:
    """Raise unless each row is a distribution. This waits for the device."""
    proba = proba.detach()
    sums = proba.sum(1)
    if not (torch.compiler.is_compiling() or proba.is_meta or proba.numel() == 0):
        # Three extremes clear a valid batch faster than a test of each row does.
        low, high = sums.aminmax()
        if (
            proba.min().item() >= 0
            and low.item() >= 1 - _SUM_TOLERANCE
            and high.item() <= 1 + _SUM_TOLERANCE
        ):
            return
    valid = (proba >= 0).all(1) & ((sums - 1).abs() <= _SUM_TOLERANCE)
    _require(
        valid,
        proba,
        "input must hold probabilities, non-negative and summing to 1 over the classes "
        "(for logits, pass use_logits=True)",
        wait=True,
    )


def _require(valid: Tensor, values: Tensor, message: str, wait: bool = False) -> None:
    """Raise unless ``valid`` is true everywhere.

    Reading a value would stall a CUDA device and break a compiled graph, so there
    the check becomes an assertion that the device runs in its own time. Other
    accelerators may have no kernel for that assertion. ``wait`` reads the value on
    CUDA too, so that the error can show the first invalid one of ``values``.
    """
    can_defer = torch.compiler.is_compiling() or (valid.is_cuda and not wait)
    if can_defer and _assert_async is not None:
        _assert_async(valid.all(), message)
    elif not (valid.is_meta or valid.all()):
        first_invalid = np.array(values[~valid][0].tolist())
        raise ValueError(
            f"{message}, got {np.array2string(first_invalid, threshold=10)}."
        )


def _distance_rows(target: Tensor, power: int, like: Tensor) -> Tensor:
    """Return ``|i - target|**power`` in the shape and dtype of ``like``."""
    n_classes = like.shape[1]
    if target.ndim == 2:
        from_above = _distance_from_below(target.flip(1), power).flip(1)
        return _distance_from_below(target, power) + from_above
    if n_classes <= _MAX_TABLE_CLASSES and _is_eager_cpu(like):
        # On small batches the time goes into the number of operations.
        return _distance_table(n_classes, power, like.dtype).index_select(0, target)
    ranks = torch.arange(n_classes, dtype=like.dtype, device=like.device)
    return _distances(ranks.index_select(0, target), ranks, power)


def _distances(true: Tensor, ranks: Tensor, power: int) -> Tensor:
    return (ranks - true.unsqueeze(1)).abs_().pow_(power)


@cache
def _distance_table(n_classes: int, power: int, dtype: torch.dtype) -> Tensor:
    ranks = torch.arange(n_classes, dtype=dtype, device="cpu")
    return _distances(ranks, ranks, power)


def _distance_from_below(soft: Tensor, power: int) -> Tensor:
    """Return the sum over j < i of ``(i - j)**power * soft[:, j]``."""
    mass = soft.cumsum(1)
    linear = mass.cumsum(1) - mass
    # d**2 = 2 * (1 + ... + d) - d
    return linear if power == 1 else 2 * linear.cumsum(1) - linear


def _matrix_rows(target: Tensor, matrix: Tensor, like: Tensor) -> Tensor:
    """Return the targets' columns of ``matrix``, in the dtype of ``like``."""
    if matrix.device != like.device:
        # Cast first, as the device may have no float64.
        matrix = matrix.to(like.dtype).to(like.device)
    if target.ndim == 1:
        return matrix.index_select(1, target).t().to(like.dtype)
    dtype = torch.promote_types(matrix.dtype, like.dtype)
    device = like.device.type
    with nullcontext() if like.is_meta else torch.autocast(device, enabled=False):
        return (target.to(dtype) @ matrix.to(dtype).t()).to(like.dtype)


def _mean_or_zero(total: Tensor, count: Tensor) -> Tensor:
    """Return ``total / count``, which is 0 and not NaN for a batch without weight."""
    return total / count.where(count > 0, 1)


def _softmax(logits: Tensor) -> Tensor:
    if logits.shape[1] < _MIN_SIMD_CLASSES and logits.is_cpu:
        return logits.t().softmax(0).t()
    return logits.softmax(1)


def _is_autocast(input: Tensor) -> bool:
    return not input.is_meta and torch.is_autocast_enabled(input.device.type)


def _is_eager_cpu(tensor: Tensor) -> bool:
    """Return whether operations on the tensor run, and raise, as they are called."""
    return tensor.is_cpu and not torch.compiler.is_compiling()

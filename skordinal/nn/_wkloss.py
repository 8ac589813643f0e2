"""The weighted-kappa loss."""

import itertools

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import nll_loss

from skordinal._data import Plain
from skordinal.nn._checks import (
    as_row_weights,
    as_rows,
    check_probabilities,
    require,
    warn_if_probabilities,
)
from skordinal.nn._loss_settings import (
    as_amount,
    as_flag,
    as_non_negative,
    as_penalty,
    count_classes,
)
from skordinal.nn._penalties import POWERS, distance_rows, is_eager_cpu, matrix_rows

# Looking at logits waits for the device, so only one call in this many does.
_CALLS_PER_LOOK = 100


class WKLoss(torch.nn.Module):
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
        and its cross-entropy.
    epsilon : float, default=1e-10
        Added to the denominator, and inside the logarithm.
    use_logits : bool, default=False
        Whether the input holds logits (or log-probabilities). If not, every batch is
        checked to hold probabilities, which waits for the device. If so, the first
        batch and every hundredth are checked, with a warning for probabilities.
    use_logarithm : bool, default=False
        Whether to use ``log(L + epsilon)`` in place of ``L``.
    ce_weight : float, default=0.0
        How much of :class:`torch.nn.CrossEntropyLoss` to add. Kappa alone drives
        probabilities to 0 and 1 and abandons rare classes; 0.1 tempers both.
    ignore_index : int, default=-100
        Rows with this class index count for nothing.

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
    ) -> None:
        super().__init__()
        penalty = as_penalty(penalization_type)
        weights = None if weight is None else as_non_negative(weight, "weight")
        if not isinstance(ignore_index, int | np.integer):
            raise ValueError(f"ignore_index must be an integer, got {ignore_index!r}.")
        self.num_classes = count_classes(num_classes, penalty, weights)
        self.penalization_type = str(penalization_type) if penalty is None else "custom"
        self.epsilon = as_amount(epsilon, "epsilon")
        self.use_logits = as_flag(use_logits, "use_logits")
        self.use_logarithm = as_flag(use_logarithm, "use_logarithm")
        self.ce_weight = as_amount(ce_weight, "ce_weight")
        self.ignore_index = int(ignore_index)
        self.register_buffer("penalty", penalty)
        self.register_buffer("weight", weights)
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
        scores, target = as_rows(input, target)
        n_classes = scores.shape[1]
        if self.num_classes is not None and n_classes != self.num_classes:
            raise ValueError(
                f"input must have {self.num_classes} classes on axis 1, as set by "
                f"num_classes, weight or the matrix, got shape {tuple(input.shape)}."
            )
        # How many times each row counts, as a column; None for once.
        penalties, counts = self._checked_penalties(target, scores)
        weights = None
        if sample_weight is not None:
            weights = as_row_weights(sample_weight, input, scores).unsqueeze(1)
            penalties = penalties * weights
            counts = weights if counts is None else weights * counts
        if counts is not None:
            # Padding may hold anything, NaN included.
            scores = scores.where(counts.bool(), 1 / n_classes)
        if not self.use_logits:
            check_probabilities(scores)
        elif self._is_time_to_look():
            warn_if_probabilities(scores, counts, torch.finfo(input.dtype).eps)

        loss = self._disagreement(scores, penalties, counts)
        if self.use_logarithm:
            loss = (loss + self.epsilon).log()
        if self.ce_weight:
            entropy = self._cross_entropy(scores, target, weights, input.dtype)
            loss = loss + self.ce_weight * entropy
        if loss.dtype == input.dtype or _is_autocast(input):
            return loss
        return loss.to(input.dtype)

    def extra_repr(self) -> str:
        """Describe the settings, for ``repr``."""
        names = ("penalization_type", "use_logits", "use_logarithm", "ce_weight")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def __getstate__(self) -> Plain:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_calls"}

    def __setstate__(self, state: Plain) -> None:
        super().__setstate__({**state, "_calls": itertools.count()})

    def _is_time_to_look(self) -> bool:
        if torch.compiler.is_compiling():
            return False
        return next(self._calls) % _CALLS_PER_LOOK == 0 and not torch.jit.is_tracing()

    def _checked_penalties(
        self, target: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return the penalty rows, and an N x 1 mask if rows may be ignored."""
        n_classes = scores.shape[1]
        if target.ndim == 2:
            valid = target.isfinite() & (target >= 0)
            require(valid, target, "A soft target must be finite and non-negative")
            return self._penalties(target, scores), None
        if is_eager_cpu(scores) and not 0 <= self.ignore_index < n_classes:
            # The look-up checks its bounds, so a clean batch needs no mask.
            try:
                return self._penalties(target, scores), None
            except (IndexError, RuntimeError):
                pass
        kept = target != self.ignore_index
        index = target * kept
        require(
            (index >= 0) & (index < n_classes),
            index,
            "target must hold ignore_index or class indices from 0 to J - 1, for an "
            "input of J columns (encode other labels as ranks from 0)",
        )
        kept = kept.unsqueeze(1)
        return self._penalties(index, scores) * kept, kept

    def _penalties(self, target: Tensor, scores: Tensor) -> Tensor:
        weight = self.weight
        if weight is not None and target.ndim == 2:
            target = target * weight.to(scores)
        if self.penalization_type in POWERS:
            rows = distance_rows(target, POWERS[self.penalization_type], scores)
        else:
            rows = matrix_rows(target, self.get_buffer("penalty"), scores)
        if weight is not None and target.ndim == 1:
            rows *= weight.to(scores).index_select(0, target).unsqueeze(1)
        return rows

    def _disagreement(
        self, scores: Tensor, penalties: Tensor, counts: Tensor | None
    ) -> Tensor:
        """Return the ratio, with no matrix product for autocast to narrow."""
        proba = _softmax(scores) if self.use_logits else scores
        if counts is None:
            by_chance = penalties.mean(0)
        else:
            by_chance = counts * _ratio(penalties.sum(0), counts.sum())
        # Dividing the distances by J - 1 would cancel, except against epsilon.
        power = POWERS.get(self.penalization_type, 0)
        epsilon = self.epsilon * (scores.size(1) - 1) ** power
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
        by_class = None if self.weight is None else self.weight.to(scores)
        if self.use_logits:
            log_proba = scores.log_softmax(1)
        else:
            # The gradient 1 / p has to fit the input's own dtype.
            log_proba = scores.clamp_min(torch.finfo(dtype).tiny).log()
        if target.ndim == 2:
            weighted = target if by_class is None else target * by_class
            terms = weighted * log_proba.clamp_min(torch.finfo(scores.dtype).min)
            if weights is None:
                return -terms.sum() / max(len(target), 1)
            return -_ratio((terms * weights).sum(), weights.sum())
        kept = target != self.ignore_index
        counts = kept if by_class is None else by_class[target * kept] * kept
        if weights is not None:
            log_proba, counts = log_proba * weights, counts * weights[:, 0]
        total = nll_loss(
            log_proba, target, by_class, ignore_index=self.ignore_index, reduction="sum"
        )
        return _ratio(total, counts.sum())


def _ratio(total: Tensor, count: Tensor) -> Tensor:
    """Return a mean that is 0, and not NaN, for a batch without weight."""
    return total / count.where(count > 0, 1)


def _softmax(logits: Tensor) -> Tensor:
    if logits.shape[1] < 16 and logits.is_cpu:
        # Rows this short do not fill a SIMD register; the columns do.
        return logits.t().softmax(0).t()
    return logits.softmax(1)


def _is_autocast(input: Tensor) -> bool:
    return not input.is_meta and torch.is_autocast_enabled(input.device.type)

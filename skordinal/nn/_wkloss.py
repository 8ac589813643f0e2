"""The weighted-kappa loss."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import nll_loss

from skordinal.nn._checks import as_non_negative, as_rows, check_probabilities, require
from skordinal.nn._penalties import POWERS, distance_rows, is_eager_cpu, matrix_rows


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
        checked to hold probabilities, which waits for the device.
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
        penalty = _as_penalty(penalization_type)
        weights = None if weight is None else as_non_negative(weight, "weight")
        if not isinstance(ignore_index, int | np.integer):
            raise ValueError(f"ignore_index must be an integer, got {ignore_index!r}.")
        self.num_classes = _count_classes(num_classes, penalty, weights)
        self.penalization_type = str(penalization_type) if penalty is None else "custom"
        self.epsilon = _as_amount(epsilon, "epsilon")
        self.use_logits = _as_flag(use_logits, "use_logits")
        self.use_logarithm = _as_flag(use_logarithm, "use_logarithm")
        self.ce_weight = _as_amount(ce_weight, "ce_weight")
        self.ignore_index = int(ignore_index)
        self.register_buffer("penalty", penalty)
        self.register_buffer("weight", weights)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Compute the loss of one batch.

        Parameters
        ----------
        input : Tensor of shape (N, J) or (N, J, d1, ...)
            Probabilities, or logits if ``use_logits`` is set.
        target : Tensor
            Class indices of any integer dtype, with the input's shape less the class
            axis (or with that axis of length 1); or soft targets of the input's shape.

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
        penalties, kept = self._checked_penalties(target, scores)
        if kept is not None:
            # Padding may hold anything, NaN included.
            scores = scores.where(kept, 1 / n_classes)
        if not self.use_logits:
            check_probabilities(scores)

        loss = self._disagreement(scores, penalties, kept)
        if self.use_logarithm:
            loss = (loss + self.epsilon).log()
        if self.ce_weight:
            loss = loss + self.ce_weight * self._cross_entropy(scores, target, input)
        if loss.dtype == input.dtype or _is_autocast(input):
            return loss
        return loss.to(input.dtype)

    def extra_repr(self) -> str:
        """Describe the settings, for ``repr``."""
        names = ("penalization_type", "use_logits", "use_logarithm", "ce_weight")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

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
        self, scores: Tensor, penalties: Tensor, kept: Tensor | None
    ) -> Tensor:
        """Return the ratio, with no matrix product for autocast to narrow."""
        proba = _softmax(scores) if self.use_logits else scores
        if kept is None:
            by_chance = penalties.mean(0)
        else:
            by_chance = kept * (penalties.sum(0) / kept.sum().clamp_min(1))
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

    def _cross_entropy(self, scores: Tensor, target: Tensor, input: Tensor) -> Tensor:
        weight = None if self.weight is None else self.weight.to(scores)
        if self.use_logits:
            log_proba = scores.log_softmax(1)
        else:
            # The gradient 1 / p has to fit the input's own dtype.
            log_proba = scores.clamp_min(torch.finfo(input.dtype).tiny).log()
        if target.ndim == 2:
            weighted = target if weight is None else target * weight
            terms = weighted * log_proba.clamp_min(torch.finfo(scores.dtype).min)
            return -terms.sum() / max(len(target), 1)
        # torch's own mean is NaN for a batch without weight.
        kept = target != self.ignore_index
        count = kept.sum() if weight is None else (weight[target * kept] * kept).sum()
        total = nll_loss(
            log_proba, target, weight, ignore_index=self.ignore_index, reduction="sum"
        )
        return total / count.where(count > 0, 1)


def _softmax(logits: Tensor) -> Tensor:
    if logits.shape[1] < 16 and logits.is_cpu:
        # Rows this short do not fill a SIMD register; the columns do.
        return logits.t().softmax(0).t()
    return logits.softmax(1)


def _is_autocast(input: Tensor) -> bool:
    return not input.is_meta and torch.is_autocast_enabled(input.device.type)


def _as_penalty(penalization_type: str | ArrayLike | Tensor) -> Tensor | None:
    """Return the user's matrix, or None for a known name."""
    wanted = "penalization_type must be 'linear', 'quadratic' or a square matrix"
    if penalization_type is None or isinstance(penalization_type, str):
        if penalization_type not in POWERS:
            raise ValueError(f"{wanted}, got {penalization_type!r}.")
        return None
    matrix = as_non_negative(penalization_type, "penalization_type")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{wanted}, got shape {tuple(matrix.shape)}.")
    return matrix


def _count_classes(
    num_classes: int | None, penalty: Tensor | None, weight: Tensor | None
) -> int | None:
    """Return the number of classes that the arguments agree on, if they give one."""
    if num_classes is None:
        sizes = [len(t) for t in (penalty, weight) if t is not None and t.ndim]
        count = sizes[0] if sizes else None
    elif isinstance(num_classes, int | np.integer) and num_classes >= 2:
        count = int(num_classes)
    else:
        raise ValueError(
            f"num_classes must be None or an integer >= 2, got {num_classes!r}."
        )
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


def _as_amount(value: float, name: str) -> float:
    if not (
        isinstance(value, int | float | np.number) and 0 <= float(value) < math.inf
    ):
        raise ValueError(f"{name} must be a finite number >= 0, got {value!r}.")
    return float(value)


def _as_flag(value: bool, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)

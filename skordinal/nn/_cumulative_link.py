"""The cumulative link: from one score per row to probabilities of ordered classes."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from skordinal._data._validation import check_option, check_parameter

# Keeps the thresholds apart where softplus underflows.
_MIN_GAP = 1e-4
# Further out, a float32 gradient would be all rounding error, and z**2 may overflow.
_MAX_NORMAL_Z = 1e3
# Further up, exp(z) would soon overflow. Further down, log F(z) = z to every digit.
_MAX_GUMBEL_Z = 30
# Keeps a class's probability above 0 where F rounds to one value at both thresholds.
_MAX_LOG_RATIO = -1e-12


class _Distribution(NamedTuple):
    """A link's distribution function F, as log F with log(1 - F), and its inverse."""

    log_tails: Callable[[Tensor], tuple[Tensor, Tensor]]
    quantile: Callable[[Tensor], Tensor]


def _logistic_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    return logsigmoid(z), logsigmoid(-z)


def _normal_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    # Apple's MPS has no log_ndtr, and its erfc has no digits left in the tail.
    is_low = z < 0
    distance = z.where(~is_low, -z)  # abs would have no gradient at 0.
    u = distance.clamp_max(_MAX_NORMAL_Z) / math.sqrt(2)
    # Beyond the limit the tail follows its tangent, whose slope is the limit itself.
    beyond = _MAX_NORMAL_Z * (distance - _MAX_NORMAL_Z).relu()
    smaller = (torch.special.erfcx(u) / 2).log() - u * u - beyond
    larger = (-smaller.exp()).log1p()
    return smaller.where(is_low, larger), larger.where(is_low, smaller)


def _gumbel_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    # Above the limit a logarithm takes over from exp, with the same slope at the joint,
    # so that a row out there still has a gradient.
    limit = _MAX_GUMBEL_Z
    hazard = z.clamp(-limit, limit).exp() * (1 + (z - limit).relu().log1p())
    log_below = (-torch.expm1(-hazard)).log() - (-z - limit).relu()
    return log_below, -hazard


def _gumbel_quantile(p: Tensor) -> Tensor:
    return (-torch.log1p(-p)).log()


LINKS = {
    "logit": _Distribution(_logistic_tails, torch.logit),
    "probit": _Distribution(_normal_tails, torch.special.ndtri),
    "cloglog": _Distribution(_gumbel_tails, _gumbel_quantile),
}


class CumulativeLink(torch.nn.Module):
    r"""Layer that cuts one score per row into ordered classes.

    It models :math:`P(y \le j) = F(\theta_j - s)` for a score :math:`s`, with
    :math:`J - 1` learnt thresholds :math:`\theta` that are increasing by construction.
    After ``Linear(n_features, 1, bias=False)`` it is ordinal regression.

    The output holds **log-probabilities**, which are also valid logits: use it with
    ``WKLoss(use_logits=True)`` or ``CrossEntropyLoss``, and take ``exp`` for
    probabilities.

    Parameters
    ----------
    num_classes : int
        The number of classes. At a score of 0 they start out equally likely.
    link : {"logit", "probit", "cloglog"}, default="logit"
        Sets :math:`F` to the logistic function (proportional odds), the normal
        distribution function, or :math:`1 - \exp(-\exp(z))` (proportional hazards).

    Examples
    --------
    >>> import torch
    >>> from skordinal.nn import CumulativeLink
    >>> layer = CumulativeLink(3)
    >>> layer(torch.tensor([[0.0], [2.0]])).exp().detach()
    tensor([[0.3333, 0.3333, 0.3333],
            [0.0634, 0.1496, 0.7870]])
    """

    def __init__(self, num_classes: int, link: str = "logit") -> None:
        super().__init__()
        check_parameter(num_classes, "num_classes", Integral, min_val=2)
        check_option(link, "link", LINKS)
        self.num_classes = int(num_classes)
        self.link = link
        self.first_threshold = torch.nn.Parameter(torch.empty(1))
        self.raw_gaps = torch.nn.Parameter(torch.empty(self.num_classes - 2))
        match_frequencies(self, torch.ones(self.num_classes, device="cpu"))

    @property
    def thresholds(self) -> Tensor:
        """The J - 1 thresholds, in increasing order and in float32 or wider."""
        gaps = softplus(_at_least_float32(self.raw_gaps)) + _MIN_GAP
        return torch.cat([_at_least_float32(self.first_threshold), gaps]).cumsum(0)

    def forward(self, input: Tensor) -> Tensor:
        """Compute the log-probability of each class.

        Parameters
        ----------
        input : Tensor of shape (N,), (N, 1) or (N, 1, d1, ...)
            The scores. Higher scores favour higher classes.

        Returns
        -------
        Tensor of shape (N, J) or (N, J, d1, ...)
            Log-probabilities, in float32 or wider.
        """
        if input.ndim == 0 or input.shape[1:2] not in ((), (1,)):
            raise ValueError(
                "input must hold one score per row, shape (N,) or (N, 1, ...), got "
                f"{tuple(input.shape)}. Put a Linear(..., 1) before this layer."
            )
        scores = input.unsqueeze(1) if input.ndim == 1 else input.movedim(1, -1)
        below, above = LINKS[self.link].log_tails(self.thresholds - scores)

        # F(b) - F(a) cancels in the upper tail, and (1 - F(a)) - (1 - F(b)) in the
        # lower one, so each class takes the form with the smaller terms.
        is_lower = below[..., 1:] < above[..., :-1]
        larger = below[..., 1:].where(is_lower, above[..., :-1])
        smaller = below[..., :-1].where(is_lower, above[..., 1:])
        log_ratio = (smaller - larger).clamp_max(_MAX_LOG_RATIO)
        inner = larger + (-torch.expm1(log_ratio)).log()
        return torch.cat([below[..., :1], inner, above[..., -1:]], -1).movedim(-1, 1)

    def extra_repr(self) -> str:
        """Describe the settings, for ``repr``."""
        return f"num_classes={self.num_classes}, link={self.link!r}"


@torch.no_grad()
def match_frequencies(layer: CumulativeLink, counts: Tensor) -> None:
    """Set the thresholds so that a score of 0 gives each class its share of counts.

    The counts are on the CPU, as other devices may lack the quantile function.
    """
    thresholds = LINKS[layer.link].quantile(counts.cumsum(0)[:-1] / counts.sum())
    gaps = (thresholds.diff() - _MIN_GAP).clamp_min(_MIN_GAP)
    raw_gaps = gaps.expm1().log()  # The inverse of softplus.
    # Cast first, as the layer's device may have no float64.
    layer.first_threshold.copy_(thresholds[:1].to(layer.first_threshold.dtype))
    layer.raw_gaps.copy_(raw_gaps.to(layer.raw_gaps.dtype))


def _at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.itemsize < 4 else tensor

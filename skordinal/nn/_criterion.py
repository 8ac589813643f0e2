"""The loss that OrdinalNetClassifier trains on, and what that loss is given."""

from torch import Tensor, nn

from skordinal._data import Plain
from skordinal.nn._network import instantiate
from skordinal.nn._wkloss import WKLoss

_DEFAULT_CE_WEIGHT = 0.1


def make_criterion(params: Plain, n_classes: int) -> nn.Module:
    """Return a criterion that accepts log-probabilities."""
    criterion: nn.Module
    if params["criterion"] is None:
        given = params["criterion_params"] or {}
        settings: Plain = {"ce_weight": _DEFAULT_CE_WEIGHT, **given}
        criterion = WKLoss(**settings)
    else:
        criterion = instantiate("criterion", params, num_classes=n_classes)
    if "GaussianUncertaintyLossWrapper" in _dlordinal_names(criterion):
        raise ValueError(
            "criterion=GaussianUncertaintyLossWrapper needs a deviation for each row, "
            "which neither head gives. Pass its base_loss as the criterion."
        )
    _use_logits(criterion)
    return criterion.float()


def view_for(criterion: nn.Module, log_proba: Tensor) -> Tensor:
    """Return log-probabilities, or J - 1 columns for two of dlordinal's losses.

    Both would accept or misread a column per class, and train the wrong thing.
    """
    names = _dlordinal_names(criterion)
    if names.isdisjoint({"CORNLoss", "OrdinalECOCDistanceLoss"}):
        return log_proba
    log_above = log_proba.flip(1).logcumsumexp(1).flip(1)[:, 1:]  # log P(y > j)
    if "CORNLoss" in names:
        return log_above - log_proba[:, :-1]  # The logit of P(y > j | y >= j).
    return log_above.exp()


def _use_logits(criterion: nn.Module) -> None:
    """Switch on ``use_logits``, also in the parts of one of dlordinal's losses."""
    if hasattr(criterion, "use_logits"):
        setattr(criterion, "use_logits", True)  # noqa: B010
    # dlordinal's wrappers pass the input on as it is. Another may apply a softmax.
    if _dlordinal_names(criterion):
        for part in criterion.children():
            _use_logits(part)


def _dlordinal_names(criterion: nn.Module) -> set[str]:
    classes = type(criterion).__mro__
    return {c.__name__ for c in classes if c.__module__.startswith("dlordinal.")}

"""Checks of the tensors that the loss receives."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from skordinal._data import warn

# Wide enough for rows rounded to bfloat16, whose sums are off by up to 2**-8.
_SUM_TOLERANCE = 0.01
_NOT_PROBABILITIES = (
    "input must hold probabilities, non-negative and summing to 1 over the classes "
    "(for logits, pass use_logits=True)"
)
# torch has no public assertion that leaves the check to the device.
_assert_later = getattr(torch, "_assert_async", None)


def as_rows(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return N x J scores in float32 or wider, and N indices or N x J soft targets."""
    shape = input.shape
    is_plain = input.dtype is torch.float32 and target.dtype is torch.int64
    if is_plain and len(shape) == 2 and shape[1] > 1 and target.shape == (shape[0],):
        return input, target
    if not input.is_floating_point():
        raise TypeError(f"input must be a float tensor, got {input.dtype}.")
    if len(shape) == 1 and target.shape in ((), shape):
        return as_rows(input.unsqueeze(0), target.unsqueeze(0))
    if len(shape) < 2 or shape[1] < 2:
        raise ValueError(
            "input must have shape (N, J, ...) with a column for each of J >= 2 "
            f"classes, got {tuple(shape)}."
        )
    scores = _classes_last(input.float() if input.itemsize < 4 else input)
    if target.shape == shape:
        return scores, _classes_last(target.to(scores.dtype))

    places = (shape[0], *shape[2:])
    if target.shape != places and target.shape != (shape[0], 1, *shape[2:]):
        raise ValueError(
            f"target must have shape {places} for class indices or {tuple(shape)} for "
            f"soft targets, got {tuple(target.shape)}."
        )
    if target.is_floating_point():
        raise TypeError(
            f"target must hold integer class indices, got {target.dtype}. "
            "Pass target.long()."
        )
    return scores, target.long().flatten()


def as_row_weights(
    sample_weight: ArrayLike | Tensor, input: Tensor, scores: Tensor
) -> Tensor:
    """Return a weight for each row that `as_rows` made, in the dtype of ``scores``."""
    if not isinstance(sample_weight, Tensor):
        sample_weight = torch.from_numpy(np.array(sample_weight, dtype=np.float64))
    places = (input.shape[0], *input.shape[2:]) if input.ndim > 1 else (1,)
    given = tuple(sample_weight.shape) or (1,)
    weights = sample_weight.to(scores.dtype).to(scores.device)
    if given == places[:1]:
        weights = weights.reshape(given + (1,) * len(places[1:])).expand(places)
    elif given not in (places, (places[0], 1, *places[1:])):
        pixels = f" or {places}" if places[1:] else ""
        raise ValueError(
            f"sample_weight must have shape {places[:1]}{pixels}, got {given}."
        )
    valid = weights.isfinite() & (weights >= 0)
    require(valid, weights, "sample_weight must be finite and non-negative")
    return weights.flatten()


def warn_if_probabilities(logits: Tensor, counts: Tensor | None, eps: float) -> None:
    """Warn if each row that counts is a distribution. This waits for the device."""
    logits = logits.detach()
    tolerance = max(eps, 1e-4)
    is_proba = (logits >= 0).all(1) & ((logits.sum(1) - 1).abs() <= tolerance)
    counted = torch.ones_like(is_proba) if counts is None else counts[:, 0] > 0
    try:
        suspect = bool((is_proba | ~counted).all() & counted.any())
    except RuntimeError:  # There is no value to read under vmap or on the meta device.
        return
    if suspect:
        warn(
            "WKLoss has use_logits=True, but its input holds probabilities: no entry "
            "is negative and each row sums to 1. A second softmax flattens them and "
            "spoils training. Remove the model's softmax, or pass use_logits=False."
        )


def check_probabilities(proba: Tensor) -> None:
    """Raise unless each row is a distribution. This waits for the device."""
    proba = proba.detach()
    sums = proba.sum(1)
    if not (torch.compiler.is_compiling() or proba.is_meta or proba.numel() == 0):
        low, high = sums.aminmax()
        if (
            proba.min().item() >= 0
            and low.item() >= 1 - _SUM_TOLERANCE
            and high.item() <= 1 + _SUM_TOLERANCE
        ):
            return
    valid = (proba >= 0).all(1) & ((sums - 1).abs() <= _SUM_TOLERANCE)
    require(valid, proba, _NOT_PROBABILITIES, wait=True)


def require(valid: Tensor, values: Tensor, message: str, wait: bool = False) -> None:
    """Raise unless ``valid`` is true everywhere.

    Reading a value would stall a CUDA device and break a compiled graph, so there
    the check becomes an assertion that the device runs in its own time. Other
    accelerators may have no kernel for that assertion.
    """
    can_defer = torch.compiler.is_compiling() or (valid.is_cuda and not wait)
    if can_defer and _assert_later is not None:
        _assert_later(valid.all(), message)
    elif not (valid.is_meta or valid.all()):
        culprit = np.array(values[~valid][0].tolist())
        raise ValueError(f"{message}, got {np.array2string(culprit, threshold=10)}.")


def _classes_last(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 2 else tensor.movedim(1, -1).flatten(end_dim=-2)

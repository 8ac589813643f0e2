"""Deciding a batch of rows together, for the best expected metric on them."""

from skordinal._batch._decide import decide_batch

__all__ = ["decide_batch"]

"""Deciding a batch of rows together, for the best expected metric on them."""

from skordinal._batch._search import decide_together

__all__ = ["decide_together"]

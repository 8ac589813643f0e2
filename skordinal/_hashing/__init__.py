"""The hash that gives each row its random draw. It is part of the stored format."""

from skordinal._hashing._rows import HASH_VERSION, row_draws, row_hashes

__all__ = ["HASH_VERSION", "row_draws", "row_hashes"]

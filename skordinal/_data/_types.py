"""Names for the types that pass between packages."""

from collections.abc import Hashable
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

# What a user hands in, before it is checked: an array, a list, a frame, texts...
Data: TypeAlias = object
# One class, tag name, group value or column name.
Label: TypeAlias = Hashable
Seed: TypeAlias = int | np.random.RandomState | None

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Csr: TypeAlias = sp.csr_array
# Rows by classes or labels, dense or CSR.
Matrix: TypeAlias = Array | Csr
# An ndarray, or the object that traces one to find a gradient.
Traced: TypeAlias = Any

# Stored state: containers of text, numbers and arrays, with no class of ours in them.
Plain: TypeAlias = dict[str, Any]


def is_sparse(data: object) -> TypeGuard[Csr]:
    return bool(sp.issparse(data))

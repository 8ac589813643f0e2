"""Names for the types that pass between packages."""

from collections.abc import Hashable
from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

T = TypeVar("T")

# What a user hands in, before it is checked: an array, a list, a frame, texts...
Data: TypeAlias = object
# An object of a library that need not be installed, so that its class has no name here.
Foreign: TypeAlias = Any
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
# What inner code works on: a `Matrix`, a Dask array or a tensor on an accelerator.
Held: TypeAlias = Matrix | Foreign
Dtype: TypeAlias = np.dtype[np.generic]
# An ndarray, or the object that traces one to find a gradient.
Traced: TypeAlias = Any

# Stored state: containers of text, numbers and arrays, with no class of ours in them.
Plain: TypeAlias = dict[str, Any]

"""Skips for what the oldest supported scikit-learn cannot do, with or without us."""

import pytest
import sklearn
from packaging.version import Version


def skip_on_oldest_sklearn(reason):
    if Version(sklearn.__version__) < Version("1.7"):
        pytest.skip(f"In scikit-learn 1.6, {reason}.")

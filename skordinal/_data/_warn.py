"""Warnings that point at the user's own line."""

import inspect
import sys
import warnings

from sklearn import exceptions

from skordinal.exceptions import SkordinalWarning

# The packages that can stand between a user's call and one of our warnings.
_LIBRARIES = sys.stdlib_module_names | {
    "dask",
    "imblearn",
    "joblib",
    "sklearn",
    "skops",
    "skorch",
    "skordinal",
    "torch",
}


class ConvergenceWarning(SkordinalWarning, exceptions.ConvergenceWarning):
    """A solver or a network stopped before it had converged."""


class UndefinedMetricWarning(SkordinalWarning, exceptions.UndefinedMetricWarning):
    """A metric has no value on these labels."""


class ColumnOrderWarning(SkordinalWarning):
    """``predict_proba`` follows a declared order, which scikit-learn would misread."""


def warn(message: str, category: type[SkordinalWarning] = SkordinalWarning) -> None:
    """Warn at the nearest line of the call stack that is outside the libraries."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_back is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _LIBRARIES:
            break
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)

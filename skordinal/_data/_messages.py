"""Messages to users: warnings, names that fit in a line, and missing packages."""

import inspect
import sys
import warnings
from importlib import import_module
from types import ModuleType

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


def short(name: object, width: int = 32) -> str:
    """Return a name as printable text on one line, of at most ``width`` characters.

    A longer name loses its middle, because names often differ only at the end.
    """
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) <= width:
        return text
    n_kept = width - len("...")
    n_last = n_kept // 2
    return f"{text[: n_kept - n_last]}...{text[-n_last:]}"


def import_extra(module: str, needed_by: str) -> ModuleType:
    """Import an optional module, or say which package to install."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{needed_by} needs {package}. Install it with: pip install {package}"
        ) from error

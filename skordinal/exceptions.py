"""The base class of skordinal's warnings."""

__all__ = ["SkordinalWarning"]


class SkordinalWarning(UserWarning):
    """The base of every warning that skordinal gives, so that one filter covers all.

    A warning that scikit-learn or skorch has a class for, such as
    :class:`~sklearn.exceptions.ConvergenceWarning`, is of that class too.
    """

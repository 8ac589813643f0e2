"""A scorer that compares y's column names with those that the model was fitted on.

Predictions are bare arrays, so a metric alone cannot see that y's tags are reordered.
"""

from collections.abc import Callable

from sklearn.metrics import make_scorer
from sklearn.pipeline import Pipeline

from skordinal._data import Data, Foreign, check_fitted_columns

# Subclassing keeps metadata routing and all else that scikit-learn asks of its scorers.
_Scorer: Foreign = type(make_scorer(max))


class Scorer(_Scorer):
    """What `get_scorer` returns."""

    @classmethod
    def of(cls, scorer: Callable[..., float]) -> Callable[..., float]:
        """Add the check to a result of ``make_scorer``."""
        checked: Callable[..., float] = object.__new__(cls)
        vars(checked).update(vars(scorer))
        return checked

    def __call__(
        self, estimator: object, X: Data, y_true: Data, *args: Data, **kwargs: Data
    ) -> float:
        _check_tags(estimator, y_true)
        return float(super().__call__(estimator, X, y_true, *args, **kwargs))

    def _score(
        self, caller: object, estimator: object, X: Data, y_true: Data, **kwargs: Data
    ) -> float:
        """scikit-learn skips ``__call__`` when it is given several scorers."""
        _check_tags(estimator, y_true)
        return float(super()._score(caller, estimator, X, y_true, **kwargs))


def _check_tags(model: Foreign, y: Data) -> None:
    # A FrozenEstimator hands on its model's attributes.
    if hasattr(model, "_tuned"):
        check_fitted_columns(y, model._tuned.target.names)
    elif hasattr(model, "best_estimator_"):
        _check_tags(model.best_estimator_, y)
    elif isinstance(model, Pipeline):
        _check_tags(model[-1], y)

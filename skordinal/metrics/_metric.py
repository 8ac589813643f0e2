"""The public face of a metric."""

import numpy as np

from skordinal._data import Data, Field, Plain, Target, is_indicator
from skordinal._stored import Stored
from skordinal.metrics._definitions import Definition
from skordinal.metrics._recipes import rebuild
from skordinal.metrics._released import migrated


class Metric(Stored):
    """A function of the confusion array, with its direction.

    Get one from :func:`get_metric`, :func:`make_metric` or a factory such as
    :func:`fbeta`; the constructor is not public. Call it on ``(y_true, y_pred)`` to
    evaluate it.

    Attributes
    ----------
    name : str
        The name that reports and errors use.
    confusion : {"label", "matrix"}
        Whether it reads ``tp, fp, fn, tn`` per label, or the full matrix.
    greater_is_better : bool
        False for a loss.

    Examples
    --------
    >>> from skordinal.metrics import get_metric
    >>> kappa = get_metric("quadratic_kappa")
    >>> round(kappa([0, 1, 3, 3], [0, 3, 1, 3], classes=[0, 1, 2, 3]), 3)
    0.407
    """

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.name, self.confusion = definition.name, definition.form.name
        self.greater_is_better = definition.greater_is_better

    def __call__(
        self,
        y_true: Data,
        y_pred: Data,
        *,
        classes: Data = None,
        sample_weight: Data = None,
    ) -> float:
        """Evaluate predictions. A loss is returned as it is, not negated.

        Parameters
        ----------
        y_true, y_pred : array-like or sparse matrix
            One label per row, or multi-label indicators.
        classes : array-like, default=None
            The scale, lowest first. By default, the order of an ordered Categorical
            ``y_true``, else the sorted labels of both arguments.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The metric's value.
        """
        target = Target.of(y_true, None if is_indicator(y_true) else classes, "y_true")
        predicted = y_pred
        if actions := self._definition.actions:
            distinct = set(np.asarray(y_pred, dtype=object).ravel().tolist())
            predicted = list(distinct - set(actions)) or target.classes
        target = target.including(predicted, "y_pred")
        return self._definition.evaluate(y_true, y_pred, target, sample_weight)

    def __repr__(self) -> str:
        return f"Metric({self.name})"

    @property
    def __name__(self) -> str:
        """What scikit-learn's scorers print."""
        return self.name

    def _to_state(self, attributes: Plain) -> Plain:
        return {"recipe": self._definition.recipe}

    def _from_state(self, state: Plain, version: int) -> Plain:
        if version == 1:
            return vars(Metric(migrated(state)))
        return vars(Metric(rebuild(Field(state["recipe"]))))


# Release 0.1.0's pickles name these.
AveragedMetric = SummedMetric = Metric

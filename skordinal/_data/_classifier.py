"""The prediction methods of a classifier that computes class probabilities."""

from abc import ABC, abstractmethod

from skordinal._data._target import warn_if_unsorted
from skordinal._data._types import Array, Data


class MostProbableClassMixin(ABC):
    """Provide ``predict_proba`` and ``predict``, given ``_probabilities``."""

    classes_: Array

    def predict_proba(self, X: Data) -> Array:
        """Return the probability of each class.

        Parameters
        ----------
        X : object
            Rows of the kind that ``fit`` was given.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        proba = self._probabilities(X)
        warn_if_unsorted(self.classes_)
        return proba

    def predict(self, X: Data) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : object
            Rows of the kind that ``fit`` was given.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        most_probable = self._probabilities(X).argmax(axis=1)
        return self.classes_[most_probable]

    @abstractmethod
    def _probabilities(self, X: Data) -> Array:
        """Check that the model is fitted, and return a column for each class."""

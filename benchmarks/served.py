"""Ready probabilities, dressed as a fitted model."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator


class Served(ClassifierMixin, BaseEstimator):
    """A model whose input is its probabilities."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def frozen(proba):
    """Return a fitted model that serves probabilities as wide as these."""
    return FrozenEstimator(Served().fit(proba, None))

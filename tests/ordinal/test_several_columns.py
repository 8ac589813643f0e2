"""A y with several columns of grades is refused, with advice that works."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier

from skordinal import (
    BlendClassifier,
    FrankWolfeMetricClassifier,
    OrdinalBoostingClassifier,
    OrdinalDecompositionClassifier,
    OrdinalLogisticRegression,
    OrdinalNetClassifier,
    OrdinalRegressorClassifier,
)

X = np.random.default_rng(0).normal(size=(90, 2))
GRADES = 1 + np.digitize(X, [-0.5, 0.5])
LINE = OrdinalLogisticRegression()
BLEND = BlendClassifier([("ridge", Ridge()), ("line", LINE)], cv=2)
MODELS = {
    "logistic": LINE,
    "boosting": OrdinalBoostingClassifier(LogisticRegression()),
    "decomposition": OrdinalDecompositionClassifier(LogisticRegression()),
    "regressor": OrdinalRegressorClassifier(Ridge()),
    "blend": BLEND,
    "tuned regressor": FrankWolfeMetricClassifier(Ridge(), metric="quadratic_kappa"),
    "tuned line": FrankWolfeMetricClassifier(LINE, cv=2, random_state=0),
    "tuned blend": FrankWolfeMetricClassifier(BLEND, cv=2, random_state=0),
    "declared": FrankWolfeMetricClassifier(Ridge(), classes=[1, 2, 3], random_state=0),
}
TARGETS = {
    "array": GRADES,
    "lists": GRADES.tolist(),
    "words": pd.DataFrame(np.array(["", "low", "mid", "top"])[GRADES]),
    "two grades": (GRADES > 1).astype(int),
}


@pytest.mark.parametrize("name", [*MODELS, "network"])
def test_the_error_names_multi_output_classifier(name):
    model = OrdinalNetClassifier() if name == "network" else clone(MODELS[name])
    for y in TARGETS.values():
        with pytest.raises((ValueError, TypeError), match="MultiOutputClassifier"):
            model.fit(X, y)


@pytest.mark.parametrize("name", MODELS)
def test_that_wrapper_fits_each_column_as_if_it_were_alone(name):
    predicted = MultiOutputClassifier(MODELS[name]).fit(X, GRADES).predict(X)
    alone = clone(MODELS[name]).fit(X, GRADES[:, 1]).predict(X)
    assert_array_equal(predicted[:, 1], alone)
    assert np.mean(predicted == GRADES) > 0.85

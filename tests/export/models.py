"""Generated rows, and the comparison of a model's graph with its ``predict``."""

import numpy as np
import onnx
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.onnx_cases import differ, session_of
from skordinal import FrankWolfeMetricClassifier
from skordinal.export import to_onnx

rng = np.random.default_rng(0)
X, X_NEW = rng.normal(size=(300, 4)), rng.normal(size=(500, 4))
LEVEL = X @ [1, 1, -0.5, 0] + rng.normal(size=300) / 2
GRADES = np.array(["low", "mid", "high"])
TARGETS = {
    "binary": LEVEL > 0.5,
    "graded": GRADES[np.digitize(LEVEL, [-0.5, 1])],
    "tags": (X[:, :3] + rng.normal(size=(300, 3)) > 0.5).astype(int),
}
FOREST = {"n_estimators": 4, "max_depth": 4, "random_state": 0}


def tuned(base, target="binary", **params):
    classes = GRADES if target == "graded" else None
    defaults = {"classes": classes, "cv": 2, "max_iter": 10, "random_state": 0}
    return FrankWolfeMetricClassifier(base, **defaults | params)


def feeds_of(rows):
    if isinstance(rows, np.ndarray):
        return {"X": rows}
    return {str(name): rows[[name]].to_numpy() for name in rows}


def assert_same(model, sample, rows, **more):
    graph = to_onnx(model, sample)
    onnx.checker.check_model(graph)
    session, draws = session_of(graph), np.random.default_rng(1).random(len(rows))
    feeds = feeds_of(rows) | more
    if "draws" in [each.name for each in session.get_inputs()]:
        feeds["draws"] = draws
    predictor = getattr(model, "best_estimator_", model)
    expected = predictor.predict(rows, draws=draws)
    assert len(np.unique(expected)) > 1
    assert differ(session.run(None, feeds)[0], expected).sum() <= 1


def with_gaps(values, share, seed=0):
    is_missing = np.random.default_rng(seed).random(values.shape) < share
    return np.where(is_missing, np.nan, values)


def frame_of(values):
    frame = pd.DataFrame(
        {
            "fixed acidity": np.where(values[:, 3] > 1, np.nan, values[:, 0]),
            "âge": (10 * values[:, 1]).astype(np.int64),
            "colour": np.where(values[:, 2] > 0, "red", "white"),
            "rooms": np.digitize(values[:, 3], [-1, 1]),
            "unused": values[:, 3] > 0,
        }
    )
    return frame.astype({"colour": "category"})


def encoder():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_column_transformer(
        (numbers, ["fixed acidity", "âge"]), (OneHotEncoder(), ["colour", "rooms"])
    )

"""Tiny, repeatable models from the libraries that users bring, and data for them."""

import numpy as np
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from skorch import NeuralNetClassifier, NeuralNetRegressor
from xgboost import XGBClassifier, XGBRegressor

from skordinal import FrankWolfeMetricClassifier


def graded(n_rows=150, n_classes=4, seed=0, noise=0.5):
    """Return float32 features, and equally frequent ranks that rise with the first."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3)).astype(np.float32)
    latent = X[:, 0] + noise * rng.normal(size=n_rows)
    return X, latent.argsort().argsort() * n_classes // n_rows


def tuned(base, **params):
    defaults = {"cv": 2, "max_iter": 5, "random_state": 0, "store_outputs": True}
    return FrankWolfeMetricClassifier(base, **defaults | params)


def held_out(model):
    """Return the outputs that a rule on the folds is tuned on, in the rows' order."""
    sample = model._held_out.tuning_sample(model._tuned.problem, uses_folds=True)
    return sample.outputs[sample.rows.argsort()]


def xgboost(regressor=False, **params):
    kind = XGBRegressor if regressor else XGBClassifier
    return kind(**{"n_estimators": 5, "max_depth": 2, "n_jobs": 1} | params)


def lightgbm(regressor=False, **params):
    kind = LGBMRegressor if regressor else LGBMClassifier
    defaults = {"n_estimators": 5, "num_leaves": 4, "min_child_samples": 5}
    return kind(**defaults | params, learning_rate=0.3, n_jobs=1, verbose=-1)


def catboost(regressor=False, **params):
    kind = CatBoostRegressor if regressor else CatBoostClassifier
    defaults = {"iterations": 5, "depth": 2, "learning_rate": 0.3}
    return kind(
        **defaults | params, thread_count=1, verbose=0, allow_writing_files=False
    )


class Linear(torch.nn.Linear):
    """Starts from zero, so that training needs no seed."""

    def __init__(self, width=4, flat=False):
        super().__init__(3, width)
        self.flat = flat

    def reset_parameters(self):
        torch.nn.init.zeros_(self.weight)
        torch.nn.init.zeros_(self.bias)

    def forward(self, X):
        outputs = super().forward(X)
        return outputs[:, 0] if self.flat else outputs


def net(width=4, kind=NeuralNetClassifier, module=Linear, **params):
    defaults = {"max_epochs": 6, "lr": 0.3, "train_split": None, "verbose": 0}
    if kind is NeuralNetClassifier:
        defaults["criterion"] = torch.nn.CrossEntropyLoss
    return kind(module, module__width=width, **defaults | params)


def regression_net(**params):
    return net(1, NeuralNetRegressor, **params)

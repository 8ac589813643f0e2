"""Looking inside scikit-learn's pipelines, searches and frozen estimators."""

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

# The parameters in which searches hold their candidates.
SEARCH_GRIDS = "param_grid", "param_distributions"


def is_search(estimator: BaseEstimator) -> bool:
    """Return whether an estimator is a search over parameters, from any library."""
    return any(name in vars(estimator) for name in SEARCH_GRIDS)


def fitted_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimators that a fitted model's prediction passes through, in order.

    Pipelines, searches and frozen estimators are replaced by what they hold, at any
    depth. So the last item is the one that predicts, and the others transform X.
    """
    if isinstance(model, FrozenEstimator):
        return fitted_steps(model.estimator)
    if isinstance(model, Pipeline):
        steps = []
        for _, step in model.steps:
            # A sampler acts only in fit.
            if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
                steps += fitted_steps(step)
        return steps
    if hasattr(model, "best_estimator_"):
        return fitted_steps(model.best_estimator_)
    return [model]


def split_pipeline(model: BaseEstimator) -> tuple[list[BaseEstimator], BaseEstimator]:
    """Return the steps before the estimator that predicts, and that estimator.

    Unlike `fitted_steps`, this leaves the earlier steps as the user gave them, with
    samplers kept and frozen steps still frozen, so that they can be fitted again.
    """
    earlier: list[BaseEstimator] = []
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            steps = [step for _, step in model.steps[:-1]]
            earlier += [step for step in steps if step not in (None, "passthrough")]
            model = model[-1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            return earlier, model


def nested_estimators(
    estimator: BaseEstimator, *, enter_searches: bool = True
) -> list[tuple[BaseEstimator, str]]:
    """Return the estimators that a call of ``fit`` goes through, outermost first.

    The way leads into a pipeline's last step and a search's estimator. It ends at a
    frozen estimator, which is not fitted again. Each estimator comes with the prefix,
    such as ``"model__"``, that takes a parameter of the outermost ``fit`` to it.
    """
    nested = []
    prefix = ""
    while True:
        nested.append((estimator, prefix))
        if isinstance(estimator, Pipeline):
            name, estimator = estimator.steps[-1]
            prefix += f"{name}__"
        elif (
            enter_searches and hasattr(estimator, "estimator") and is_search(estimator)
        ):
            estimator = estimator.estimator
        else:
            return nested

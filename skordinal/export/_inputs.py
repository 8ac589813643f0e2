"""A rule's own inputs, and the checks that ``predict`` makes on outputs."""

import numpy as np

from skordinal._data import Data, float_dtype, is_mapping, to_host
from skordinal._streaming import SLACK
from skordinal.decision import Layout, Tuned
from skordinal.export._decisions import group_values
from skordinal.export._graph import Graph, Tensor
from skordinal.export._probabilities import Outputs


def add_output_inputs(graph: Graph, tuned: Tuned, X: Data) -> list[Outputs]:
    """Add an input for each model, with the columns that X had in ``fit``."""
    if X is not None:
        # This raises if predict would refuse X.
        tuned.layout.read(X, tuned.target)
    if isinstance(tuned.layout, Layout):
        return [_add_input(graph, "outputs", tuned.layout, tuned, X, np.float32)]
    members = []
    for name, layout in tuned.layout.layouts.items():
        sample = X[name] if is_mapping(X) else None
        # A blend is computed in float64, as in predict.
        members.append(
            _add_input(graph, f"outputs_{name}", layout, tuned, sample, np.float64)
        )
    return members


def add_group_inputs(graph: Graph, tuned: Tuned) -> list[Tensor]:
    """Add an input for each feature that the constraints name."""
    features = group_values(tuned)
    return [
        graph.input("group" if len(features) == 1 else f"group_{i}", values.dtype)
        for i, values in enumerate(features)
    ]


def in_class_order(values: Tensor, layout: Layout, tuned: Tuned) -> Tensor:
    """Reorder columns that were named after the classes in ``fit``."""
    order = layout.fitted_order(tuned.target)
    return values if order is None else values.columns(order)


def checked_outputs(values: Tensor, name: str, layout: Layout, tuned: Tuned) -> Outputs:
    """Return outputs on which a run fails where ``predict`` would raise."""
    if layout.response == "proba":
        is_valid = (values >= -SLACK) & (values <= 1 + SLACK)
        expected = "probabilities between 0 and 1"
        values = values.clip(0, 1)
    elif layout.response == "logits":
        is_valid = values >= -np.inf
        expected = "no NaN"
    else:
        is_valid = values.apply("Abs") < np.inf
        expected = "finite numbers"
    values.graph.require(is_valid, f"{name} must hold {expected}")
    target = tuned.target
    return Outputs(values, layout.n_columns, len(target), target.multilabel)


def _add_input(
    graph: Graph,
    name: str,
    layout: Layout,
    tuned: Tuned,
    sample: Data,
    min_precision: type[np.generic],
) -> Outputs:
    """Add one model's outputs, as float32 unless the sample has another precision."""
    dtype = np.float32 if sample is None else float_dtype(to_host(sample))
    values = graph.input(name, dtype, layout.n_columns)
    values = values.astype(np.result_type(dtype, min_precision))
    return checked_outputs(in_class_order(values, layout, tuned), name, layout, tuned)

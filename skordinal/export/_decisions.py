"""A rule as nodes: its inputs and their checks, and its draws, cuts and gains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING

import numpy as np

from skordinal._data._containers import (
    dense,
    float_dtype,
    indexable,
    take,
    to_host,
)
from skordinal._data._types import Array, Data, Floats, Foreign, Label
from skordinal._kernels._gains import Gains, gain_matrices
from skordinal._streaming._probabilities import SLACK
from skordinal._streaming._streamed import load_rows
from skordinal.decision._outputs import Layout
from skordinal.decision._rule import DecisionRule, tuned_of
from skordinal.decision._tuned import Tuned
from skordinal.export._graph import Feeds, Graph, Tensor
from skordinal.export._probabilities import (
    Outputs,
    calibrated,
    in_order,
    numbers,
    position,
)
from skordinal.export._sample import spread_rows

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class RowInputs:
    """What a rule reads beside the outputs: its groups' features, and any amounts."""

    groups: list[Tensor]
    amounts: Tensor | None


def check_expressible(rule: DecisionRule) -> None:
    """Raise if a rule has no graph, before any work is done on its base model."""
    if rule.to_dict()["policy"]["kind"] == "sets":
        raise ValueError(
            f"to_onnx cannot express the rule for {tuned_of(rule).settings.metric!r}, "
            "which searches for each row's best set. Use to_dict, or tune for a metric "
            "that is counted by label, such as 'f1_micro'."
        )
    label_table(tuned_of(rule).decisions.classes)


def _as_onnx_array(labels: Sequence[Label], name: str) -> Array:
    """Return labels as an array of one of ONNX's types."""
    # Dates and durations stay as they are, as item() can turn them into integers.
    values = [
        v.item() if isinstance(v, np.generic) and v.dtype.kind not in "mM" else v
        for v in labels
    ]
    kinds = {type(value) for value in values}
    if kinds == {str}:
        return np.array(values, dtype=object)
    if kinds in ({bool}, {int}, {float}, {int, float}):
        array = np.array(values)
        if array.dtype != object and array.tolist() == values:
            return array.astype(np.int64) if array.dtype.kind == "i" else array
    raise ValueError(
        f"to_onnx cannot express {name}, {values[:20]}, of type "
        f"{' and '.join(sorted(kind.__name__ for kind in kinds))}. They must be all "
        "text, all numbers of up to 64 bits, or all booleans."
    )


def group_inputs(tuned: Tuned) -> dict[str, Array]:
    """Return each group's value of each feature, by the name of the feature's input."""
    groups = tuned.groups
    inputs = {}
    for i, feature in enumerate(groups.features):
        name = "group" if len(groups.features) == 1 else f"group_{i}"
        values = [value[i] for value in groups.values]
        inputs[name] = _as_onnx_array(values, f"the groups of {feature!r}")
    return inputs


def add_draws(graph: Graph, name: str, shares: Floats) -> Tensor:
    """Add an input of draws, and return the index of the share that each falls in."""
    draws = graph.input(name, np.float64)
    graph.require((draws >= 0) & (draws < 1), f"{name} must lie in [0, 1)")
    bounds = np.cumsum(shares)
    return _count_true(draws.as_column() >= bounds[:-1] / bounds[-1])


def decide(rule: DecisionRule, members: list[Outputs], rows: RowInputs) -> "ModelProto":
    """Add the rule to the graph, and return the finished model.

    ``members`` are the outputs of each model in the blend, or of the only one.
    """
    tuned = tuned_of(rule)
    document = rule.to_dict()
    graph = members[0].values.graph
    policy = document["policy"]
    calibration = document["calibration"]
    shares = numbers(policy["shares"])

    # The first group's rules are numbered first, then the second's, and so on.
    rule_index = graph.constant([0], np.int64)
    if len(shares) > 1:
        rule_index = add_draws(graph, "draws", shares)
    if rows.groups:
        rule_index += _membership(tuned, rows.groups) * len(shares)

    if policy["kind"] == "cuts":
        cuts = np.concatenate(numbers(policy["cuts"]).swapaxes(0, 1))
        x = position(calibration["link"], members).astype(np.float64)
        codes = _count_true(x > rule_index.look_up(cuts))
        if "bands" in policy:
            codes = codes.look_up(np.array(policy["bands"], dtype=np.int64))
    elif policy["kind"] == "priced":
        assert rows.amounts is not None
        columns = _with_amounts(calibrated(calibration, members), rows.amounts)
        gains = np.concatenate(numbers(policy["gains"]))
        codes = _decision_gains(columns, gains, rule_index).argmax()
    else:
        proba = calibrated(calibration, members)
        gains = np.concatenate(numbers(policy["gains"]))
        if policy["form"] == "matrix":
            codes = _decision_gains(proba, gains, rule_index).argmax()
        else:
            rules = Gains(tuned.k, gains[:, 0], gains[:, 1], proba.dtype)
            label_gains = proba * rule_index.look_up(rules.a) + rule_index.look_up(
                rules.b
            )
            if tuned.target.multilabel:
                tags = _select_tags(label_gains, rules, rule_index)
                return graph.finish(tags.astype(tuned.target.dtype), len(tuned.target))
            codes = label_gains.argmax()
    labels = label_table(tuned.decisions.classes)
    return graph.finish(codes.look_up(labels))


def label_table(labels: Array) -> Array:
    """Return the decisions in a dtype that a graph can give."""
    if labels.dtype.kind in "biuf":
        return labels
    return _as_onnx_array(list(labels), "the decisions")


def _membership(tuned: Tuned, features: list[Tensor]) -> Tensor:
    """Return each row's group. A run fails if a row is in none."""
    matches = reduce(and_, map(_matches, features, group_inputs(tuned).values()))
    names = ", ".join(map(repr, tuned.groups.features))
    matches.graph.require(
        _count_true(matches) > 0, f"the group of {names} must be known"
    )
    indices = matches.astype(np.int64) * np.arange(len(tuned.groups))
    return indices.row_sums(keepdims=False)


def _matches(column: Tensor, values: Array) -> Tensor:
    """Return whether each row has each group's value of one feature."""
    if (column.dtype == object) != (values.dtype == object):
        raise ValueError(
            f"to_onnx cannot find the groups {values[:20].tolist()} in a column of "
            f"{'text' if column.dtype == object else 'numbers'}. Give X as a DataFrame "
            "with the dtypes that it had in fit."
        )
    dtype = np.result_type(column.dtype, values.dtype, np.int64)
    return column.astype(dtype).as_column().equals(values)


def _with_amounts(proba: Tensor, amounts: Tensor) -> Tensor:
    """Return ``[p, amount * p]``. A run fails on an amount that predict refuses."""
    amounts = amounts.astype(np.float64).as_column()
    amounts.graph.require(
        (amounts >= 0) & (amounts < np.inf), "amounts must be finite and not negative"
    )
    proba = proba.astype(np.float64)
    return proba.graph.joined([proba, amounts * proba])


def _decision_gains(proba: Tensor, gains: Floats, rule_index: Tensor) -> Tensor:
    """Return ``p @ G`` for each row's probabilities p and its rule's gain matrix G.

    Either each row gets a copy of its own matrix, or every rule is applied to every row
    and one result is kept. The way that holds fewer numbers is taken.
    """
    n_rules, n_classes, n_decisions = gains.shape
    gains = gain_matrices(gains, proba.dtype)[..., :n_decisions]
    if n_rules == 1:
        return proba @ gains[0]
    if n_rules > n_classes:
        by_own_rule = proba.apply("Unsqueeze", [1]) @ rule_index.look_up(gains)
        return by_own_rule.apply("Squeeze", [1])
    columns = np.arange(n_rules * n_decisions).reshape(n_rules, n_decisions)
    by_every_rule = proba @ np.hstack(list(gains))
    return by_every_rule.apply("GatherElements", rule_index.look_up(columns), axis=1)


def _select_tags(label_gains: Tensor, rules: Gains, rule_index: Tensor) -> Tensor:
    """Mark the tags that gain enough, and keep their number within the budget."""
    if rules.fewest == rules.most:
        return _is_in_top_k(label_gains, rules.most)
    # This tests gain >= cut as gain > the number before the cut, because the cut can be
    # the least subnormal number, which some runtimes read as 0.
    with np.errstate(under="ignore"):
        below = np.nextafter(rules.cut, np.full_like(rules.cut, -np.inf))
    chosen = label_gains > rule_index.look_up(below[:, None])
    if rules.most < rules.a.shape[1]:
        chosen &= _is_in_top_k(label_gains, rules.most)
    if rules.fewest:
        chosen |= _is_in_top_k(label_gains, rules.fewest)
    return chosen


def _is_in_top_k(label_gains: Tensor, k: int) -> Tensor:
    """Mark each row's k largest. A tie goes to the lower index."""
    best = label_gains.top_k(k)
    ones = (best >= 0).astype(label_gains.dtype)
    return (label_gains * 0).apply("ScatterElements", best, ones, axis=1) > 0


def _count_true(holds: Tensor) -> Tensor:
    return holds.astype(np.int64).row_sums(keepdims=False)


def add_output_inputs(graph: Graph, tuned: Tuned, X: Data) -> list[Outputs]:
    """Add an input for each model, with the columns that X had in ``fit``.

    It is float32, unless X has another precision.
    """
    members = []
    for name, layout, own in _models(tuned, X):
        dtype = np.float32 if own is None else float_dtype(to_host(own))
        values = graph.input(name, dtype, layout.n_columns)
        if layout is not tuned.layout:
            # A blend is computed in float64, as in predict.
            values = values.astype(np.float64)
        values = in_class_order(values, layout, tuned)
        members.append(checked_outputs(values, name, layout, tuned))
    return members


def _models(tuned: Tuned, X: Foreign) -> list[tuple[str, Layout, Data]]:
    """Return each model's input name, its layout, and its part of X if X is given."""
    if isinstance(tuned.layout, Layout):
        return [("outputs", tuned.layout, X)]
    return [
        (f"outputs_{name}", layout, None if X is None else X[name])
        for name, layout in tuned.layout.layouts.items()
    ]


def add_row_inputs(graph: Graph, tuned: Tuned) -> RowInputs:
    """Add an input for each feature that the constraints name, and for any amounts."""
    groups = [
        graph.input(name, values.dtype) for name, values in group_inputs(tuned).items()
    ]
    if not tuned.metric.needs_amounts:
        return RowInputs(groups, None)
    return RowInputs(groups, graph.input("amounts", np.float64))


def sampled_outputs(tuned: Tuned, X: Data) -> tuple[Array, Feeds]:
    """Return some rows of a rule's X: as the rule reads them, and as its graph does."""
    # This raises if predict would refuse X.
    rows = spread_rows(*tuned.layout.read(X, tuned.target).shape)
    sample = take(indexable(X), rows)
    feeds = {
        name: _in_fitted_order(own, layout, tuned)
        for name, layout, own in _models(tuned, sample)
    }
    return dense(load_rows(tuned.layout.read(sample, tuned.target))), feeds


def _in_fitted_order(X: Data, layout: Layout, tuned: Tuned) -> Array:
    """Return one model's outputs in the order of ``fit``, and in X's precision."""
    outputs = dense(load_rows(layout.read(X, tuned.target)))
    order = layout.fitted_order(tuned.target)
    if order is not None:
        outputs = outputs[:, np.argsort(order)]
    elif layout.n_columns == 1:
        outputs = layout.sign(tuned.target) * outputs
    elif layout.classes is not None:
        outputs = outputs[:, layout.classes[: layout.n_columns]]
    return outputs.astype(float_dtype(to_host(X)))


def in_class_order(values: Tensor, layout: Layout, tuned: Tuned) -> Tensor:
    """Do as `Layout.read`, for the columns that X had in ``fit``."""
    if layout.classes is None:
        order = layout.fitted_order(tuned.target)
        return values if order is None else values.columns(order)
    if layout.n_columns == 1:
        return values * layout.sign(tuned.target)
    return in_order(values, layout.sources(), are_margins=layout.response != "proba")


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
    return Outputs(values, layout.width(tuned.target), tuned.target)

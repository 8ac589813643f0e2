"""From outputs to decisions: a rule's groups, draws, cuts and gains, as nodes."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING

import numpy as np

from skordinal._data import Array, Floats, Label, Plain
from skordinal._kernels import Gains, gain_matrices
from skordinal.decision import Tuned
from skordinal.export._graph import Graph, Tensor
from skordinal.export._probabilities import Outputs, calibrated, numbers, position

if TYPE_CHECKING:
    from onnx import ModelProto


def check_expressible(tuned: Tuned, document: Plain) -> None:
    """Refuse a rule before any work is done on its base."""
    if document["policy"]["kind"] == "sets":
        raise ValueError(
            f"to_onnx cannot express the rule for {tuned.settings.metric!r}, which "
            "searches for each row's best set. Use to_dict, or tune for a metric that "
            "is counted by label, such as 'f1_micro'."
        )
    _labels(tuned)


def _typed(labels: Sequence[Label], name: str) -> Array:
    """Return labels as an array of one of ONNX's types."""
    # A time in nanoseconds would become an int.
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
            return array
    raise ValueError(
        f"to_onnx cannot express {name}, {values[:20]}, of type "
        f"{' and '.join(sorted(kind.__name__ for kind in kinds))}. They must be all "
        "text, all numbers of up to 64 bits, or all booleans."
    )


def group_values(tuned: Tuned) -> list[Array]:
    """Return each feature's value in each group."""
    return [
        _typed(
            [value[i] for value in tuned.groups.values], f"the groups of {feature!r}"
        )
        for i, feature in enumerate(tuned.groups.features)
    ]


def drawn(graph: Graph, name: str, shares: Floats) -> Tensor:
    """Add an input of draws, and return the interval in which each lies."""
    draws, bounds = graph.input(name, np.float64), np.cumsum(shares)
    graph.require((draws >= 0) & (draws < 1), f"{name} must lie in [0, 1)")
    return _count(draws.as_column() >= bounds[:-1] / bounds[-1])


def decide(
    tuned: Tuned, document: Plain, members: list[Outputs], features: list[Tensor]
) -> "ModelProto":
    """Finish the graph. ``features`` are the columns that make the groups."""
    graph, policy = members[0].values.graph, document["policy"]
    shares, calibration = numbers(policy["shares"]), document["calibration"]
    # The rules are numbered group by group.
    which = graph.constant([0], np.int64)
    if len(shares) > 1:
        which = drawn(graph, "draws", shares)
    if features:
        which += _membership(tuned, features) * len(shares)

    if policy["kind"] == "cuts":
        cuts = np.concatenate(numbers(policy["cuts"]).swapaxes(0, 1))
        x = position(calibration["link"], members).astype(np.float64)
        codes = _count(x > which.look_up(cuts))
    else:
        proba = calibrated(calibration, members)
        gains = np.concatenate(numbers(policy["gains"]))
        if policy["form"] == "matrix":
            codes = _by_matrix(proba, gains, which).argmax()
        else:
            rules = Gains(tuned.k, gains[:, 0], gains[:, 1], proba.dtype)
            merits = proba * which.look_up(rules.a) + which.look_up(rules.b)
            if tuned.target.multilabel:
                tags = graph.checked(_tags(merits, rules, which))
                return graph.finish(tags.astype(tuned.target.dtype), len(tuned.target))
            codes = merits.argmax()
    return graph.finish(graph.checked(codes).look_up(_labels(tuned)))


def _labels(tuned: Tuned) -> Array:
    labels = tuned.decisions.classes
    if labels.dtype.kind in "biuf":
        return labels
    return _typed(list(labels), "the decisions")


def _membership(tuned: Tuned, features: list[Tensor]) -> Tensor:
    matches = reduce(and_, map(_matches, features, group_values(tuned)))
    names = ", ".join(map(repr, tuned.groups.features))
    matches.graph.require(_count(matches) > 0, f"the group of {names} must be known")
    return (matches.astype(np.int64) * np.arange(len(tuned.groups))).row_sums(False)


def _matches(column: Tensor, values: Array) -> Tensor:
    if (column.dtype == object) != (values.dtype == object):
        raise ValueError(
            f"to_onnx cannot find the groups {values[:20].tolist()} in a column of "
            f"{'text' if column.dtype == object else 'numbers'}. Give X as a DataFrame "
            "with the dtypes that it had in fit."
        )
    dtype = np.result_type(column.dtype, values.dtype)
    if dtype.kind != "O":
        dtype = np.dtype(np.float64 if dtype.kind == "f" else np.int64)
    return column.astype(dtype).as_column().equals(values)


def _by_matrix(proba: Tensor, gains: Floats, which: Tensor) -> Tensor:
    """Return each row's ``p @ G``, by the way that holds fewer numbers for a row."""
    n_rules, n_classes, n_decisions = gains.shape
    gains = gain_matrices(gains, proba.dtype)[..., :n_decisions]
    if n_rules == 1:
        return proba @ gains[0]
    if n_rules > n_classes:
        own = proba.apply("Unsqueeze", [1]) @ which.look_up(gains)
        return own.apply("Squeeze", [1])
    columns = np.arange(n_rules * n_decisions).reshape(n_rules, n_decisions)
    every = proba @ np.hstack(list(gains))
    return every.apply("GatherElements", which.look_up(columns), axis=1)


def _tags(merits: Tensor, rules: Gains, which: Tensor) -> Tensor:
    if rules.fewest == rules.most:
        return _among_best(merits, rules.most)
    # The cut can be the least subnormal number, which some runtimes read as 0.
    with np.errstate(under="ignore"):
        below = np.nextafter(rules.cut, np.full_like(rules.cut, -np.inf))
    chosen = merits > which.look_up(below[:, None])
    if rules.most < rules.a.shape[1]:
        chosen &= _among_best(merits, rules.most)
    return chosen | _among_best(merits, rules.fewest) if rules.fewest else chosen


def _among_best(merits: Tensor, k: int) -> Tensor:
    """Mark each row's k largest. TopK gives a tie to the lower index."""
    best = merits.graph.apply("TopK", merits, [k], dtype=np.int64, axis=1)
    ones = (best >= 0).astype(merits.dtype)
    return (merits * 0).apply("ScatterElements", best, ones, axis=1) > 0


def _count(holds: Tensor) -> Tensor:
    return holds.astype(np.int64).row_sums(keepdims=False)

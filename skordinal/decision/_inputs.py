"""The arguments of a rule's methods, checked at the public edge."""

from dataclasses import replace

import numpy as np

from skordinal._data._containers import (
    is_dask,
    is_mapping,
    n_rows_of,
    shape_of,
    to_host,
)
from skordinal._data._sample import Sample
from skordinal._data._target import Target
from skordinal._data._types import Csr, Data, Floats, Foreign, Indices, Label
from skordinal._data._validation import (
    as_groups,
    as_indicator,
    as_labels,
    as_training_labels,
    as_weights,
    check_same_length,
    is_indicator,
)
from skordinal._streaming._streamed import RowSource, Streamed, load_rows, try_stream
from skordinal.constraints._groups import Columns, Groups
from skordinal.decision._outputs import Layout, Members
from skordinal.decision._settings import Settings
from skordinal.metrics._contradiction import check_agreement
from skordinal.metrics._metric import define

_SENSITIVE = "sensitive_features"


def read_labels(
    X: Data, y: Data, classes: Data, pos_label: Label, n_jobs: int | None
) -> tuple[Target, Csr]:
    """Return the target of ``fit``, and y as an indicator."""
    tags = _stream_tags(y, n_jobs)
    if tags is not None:
        target = Target.of(tags.example, classes).with_positive(pos_label)
        return target, tags.stack_blocks(as_indicator)
    target = Target.of(y, classes).including_columns(X, "X").with_positive(pos_label)
    if not target.multilabel:
        y = as_training_labels(y)
    return target, target.encode(y)


def read_layout(
    X: Data, response: str | dict[str, str], target: Target, n_jobs: int | None
) -> tuple[Layout | Members, RowSource]:
    """Describe the X of ``fit``, and return it checked, in the classes' order."""
    if is_mapping(X):
        return Members.of(X, response, target)
    if not isinstance(response, str):
        raise ValueError(
            f"X must be a dict with the outputs of {list(response)}, as in response, "
            f"got {type(X).__name__}."
        )
    return Layout.of(stream_if_large(X, n_jobs), response, target)


def read_sample(
    settings: Settings,
    outputs: RowSource,
    truth: Csr,
    sample_weight: Data,
    sensitive_features: Data,
    related: Data,
    amounts: Data,
) -> tuple[Sample, Groups]:
    """Return the rows that have any weight, and the sensitive groups among them."""
    n_rows = outputs.shape[0]
    check_same_length(n_rows, truth.shape[0])
    table = as_table(sensitive_features, settings.features, n_rows)
    columns = Columns.read(table, settings.features, _SENSITIVE)
    if isinstance(outputs, Streamed):
        # Cuts need the rows sorted, and so few columns are no larger than the labels.
        outputs = load_rows(outputs) if outputs.shape[1] <= 2 else outputs.persist()
    weights = as_weights(sample_weight, n_rows)
    sample = Sample(
        outputs,
        truth,
        weights,
        np.arange(n_rows),
        related=as_groups(related, n_rows),
        amounts=define(settings.metric).read_amounts(amounts, n_rows),
    )
    if weights is not None and not weights.all():
        sample = sample.take(np.flatnonzero(weights))
    groups, membership = Groups.of(columns.take(sample.rows), settings.features)
    return replace(sample, membership=membership), groups


def check_column_order(
    layout: Layout | Members, sample: Sample, target: Target, name: str = "X"
) -> None:
    """Refuse outputs that the labels show to be in another order than the classes."""
    if isinstance(layout, Members):
        for member in layout.members:
            own = sample.with_outputs(sample.outputs[:, member.columns])
            own_name = f"X[{member.name!r}]"
            check_column_order(layout.layouts[member.name], own, target, own_name)
        return
    if layout.n_columns > 1:
        cure = (
            "Put the columns in the order of the classes, or name them, as in "
            "pandas.DataFrame(X, columns=model.classes_)."
        )
    elif target.is_binary:
        other = target.labels[1 if target.is_reversed else 0]
        cure = f"Reverse them, or make {other!r} positive with pos_label={other!r}."
    else:
        target.require_order("A single score")
        cure = "Negate them, or give the classes lowest first."
    check_agreement(sample, target, f"The outputs in {name}", cure)


def read_membership(
    groups: Groups, sensitive_features: Data, n_rows: int
) -> Indices | None:
    """Return each row's sensitive group, or None if the rule has only one."""
    table = as_table(sensitive_features, groups.features, n_rows)
    return groups.assign(table, _SENSITIVE)


def check_draws(draws: Data, n_rows: int) -> Floats:
    values = np.asarray(to_host(draws), dtype=np.float64)
    if values.shape != (n_rows,):
        raise ValueError(f"draws must have shape ({n_rows},), got {values.shape}.")
    outside = ~((values >= 0) & (values < 1))
    if outside.any():
        raise ValueError(f"draws must lie in [0, 1), got {values[outside][0]}.")
    return values


def read_draws(draws: Foreign, outputs: RowSource) -> Floats:
    """Do as `check_draws`, but leave a Dask array lazy beside lazy outputs."""
    n_rows = outputs.shape[0]
    is_lazy = isinstance(outputs, Streamed) and outputs.is_lazy
    if not (is_lazy and is_dask(draws) and draws.shape == (n_rows,)):
        return check_draws(draws, n_rows)
    checked: Floats = draws.map_blocks(
        lambda part: check_draws(part, len(part)), meta=np.empty(0)
    )
    return checked


def stream_if_large(X: Data, n_jobs: int | None) -> Data:
    """Stream a Dask array or a long memory map, and return other data as it is."""
    return try_stream(X, "X", n_jobs) or X


def is_streamed(X: Data) -> bool:
    return try_stream(X, "X", None) is not None


def compact_labels(y: Data, n_jobs: int | None) -> Data:
    """Return an indicator that can be streamed as CSR, and other labels as they are."""
    tags = _stream_tags(y, n_jobs)
    return y if tags is None else tags.stack_blocks(as_indicator)


def _stream_tags(y: Data, n_jobs: int | None) -> Streamed | None:
    return try_stream(y, "y", n_jobs) if is_indicator(y) else None


def as_table(given: Data, features: list[Label], n_rows: int) -> Data:
    """Let a dict of columns, or the one column that is needed, stand for a table."""
    if not features:
        return None
    if given is None:
        raise ValueError(
            f"The constraints read the features {features}, so {_SENSITIVE} must be "
            "given."
        )
    if not is_mapping(given) and len(shape_of(given)) == 1:
        name = getattr(given, "name", None)
        is_named = bool(name) and isinstance(features[0], str)
        given = {name if is_named else features[0]: given}
    if not is_mapping(given):
        check_same_length(n_rows, n_rows_of(given), f"X and {_SENSITIVE}")
        return given
    missing = [feature for feature in features if feature not in given]
    if missing:
        raise ValueError(
            f"{_SENSITIVE} must have the columns {missing}, got {list(given)}."
        )
    for feature in features:
        n_values = len(as_labels(given[feature], f"feature {feature!r}"))
        check_same_length(n_rows, n_values, f"X and {_SENSITIVE}")
    return given

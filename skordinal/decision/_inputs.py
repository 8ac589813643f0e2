"""The arguments of a rule's methods, checked."""

import numpy as np

from skordinal._data import (
    Csr,
    Data,
    Floats,
    Foreign,
    Indices,
    Label,
    Sample,
    Target,
    as_indicator,
    as_labels,
    as_training_labels,
    as_weights,
    check_same_length,
    column_labels,
    is_a,
    is_indicator,
    is_mapping,
    n_rows_of,
    shape_of,
    to_host,
)
from skordinal._streaming import Source, Streamed, gathered, opened
from skordinal.constraints import Columns
from skordinal.decision._direction import check_direction
from skordinal.decision._held_out import HeldOut
from skordinal.decision._members import Members
from skordinal.decision._outputs import (
    Layout,
    order_by_labels,
    with_named_classes,
)
from skordinal.decision._policy import Rows
from skordinal.decision._settings import Settings
from skordinal.decision._tuned import Tuned

_GROUPS = "sensitive_features"


def read_held_out(
    settings: Settings,
    classes: Data,
    X: Data,
    y: Data,
    sample_weight: Data,
    sensitive_features: Data,
    n_jobs: int | None,
) -> HeldOut:
    """Check the arguments of ``fit``, and drop the rows that have no weight."""
    target, truth = _read_labels(X, y, classes, n_jobs)
    layout: Layout | Members
    if is_mapping(X):
        layout, outputs = Members.of(X, settings.response, target)
    elif isinstance(settings.response, str):
        layout, outputs = Layout.of(_open(X, n_jobs), settings.response, target)
    else:
        raise ValueError(
            f"X must be a dict with the outputs of {list(settings.response)}, as in "
            f"response, got {type(X).__name__}."
        )
    n_rows = outputs.shape[0]
    check_same_length(n_rows, truth.shape[0])
    table = _table(sensitive_features, settings.features, n_rows)
    columns = Columns.read(table, settings.features, _GROUPS)
    if isinstance(outputs, Streamed):
        # Cuts need the rows sorted, and so few columns are no larger than the labels.
        outputs = gathered(outputs) if outputs.shape[1] <= 2 else outputs.settled()
    sample = Sample(
        outputs, truth, as_weights(sample_weight, n_rows), np.arange(n_rows)
    )
    if sample.weights is not None and not sample.weights.all():
        sample = sample.take(np.flatnonzero(sample.weights))
    if isinstance(layout, Layout):
        _check_order(X, layout.response, sample, target)
    elif is_mapping(X):
        for member in layout.members:
            own = sample.reading(sample.outputs[:, member.columns])
            _check_order(X[member.name], member.response, own, target)
    return HeldOut(target, layout, sample, columns.take(sample.rows))


def read_rows(
    tuned: Tuned, X: Data, sensitive_features: Data, n_jobs: int | None
) -> Rows:
    """Check the arguments of ``predict``."""
    outputs = read_outputs(tuned, X, n_jobs)
    return Rows(
        outputs, read_groups(tuned, sensitive_features, outputs.shape[0]), n_jobs
    )


def read_outputs(tuned: Tuned, X: Data, n_jobs: int | None) -> Source:
    """Check X. What is streamed has its values checked as they are read."""
    return tuned.layout.read(_open(X, n_jobs), tuned.target)


def is_streamed(X: Data) -> bool:
    return opened(X, "X", None) is not None


def compact_labels(y: Data, n_jobs: int | None) -> Data:
    """Return an indicator that can be streamed as CSR, and other labels as they are."""
    tags = _open_tags(y, n_jobs)
    return y if tags is None else tags.joined(as_indicator)


def read_groups(tuned: Tuned, sensitive_features: Data, n_rows: int) -> Indices | None:
    """Return each row's group, or None if the rule has no groups."""
    table = _table(sensitive_features, tuned.groups.features, n_rows)
    return tuned.groups.assign(table, _GROUPS)


def check_draws(draws: Data, n_rows: int) -> Floats | None:
    if draws is None:
        return None
    values = np.asarray(to_host(draws), dtype=np.float64)
    if values.shape != (n_rows,):
        raise ValueError(f"draws must have shape ({n_rows},), got {values.shape}.")
    outside = ~((values >= 0) & (values < 1))
    if outside.any():
        raise ValueError(f"draws must lie in [0, 1), got {values[outside][0]}.")
    return values


def read_draws(draws: Foreign, outputs: Source) -> Floats | None:
    """Do as `check_draws`, but leave a Dask array lazy beside streamed outputs."""
    n_rows = outputs.shape[0]
    is_lazy = is_a(draws, "dask.array", "Array") and draws.shape == (n_rows,)
    if not (is_lazy and isinstance(outputs, Streamed) and outputs.is_lazy):
        return check_draws(draws, n_rows)
    checked: Floats = draws.map_blocks(
        lambda part: check_draws(part, len(part)), meta=np.empty(0)
    )
    return checked


def _open(X: Data, n_jobs: int | None) -> Data:
    return opened(X, "X", n_jobs) or X


def _open_tags(y: Data, n_jobs: int | None) -> Streamed | None:
    return opened(y, "y", n_jobs) if is_indicator(y) else None


def _read_labels(
    X: Data, y: Data, classes: Data, n_jobs: int | None
) -> tuple[Target, Csr]:
    if (tags := _open_tags(y, n_jobs)) is not None:
        return Target.of(tags.example, classes), tags.joined(as_indicator)
    target = with_named_classes(Target.of(y, classes), X)
    return target, target.encode(y if target.multilabel else as_training_labels(y))


def _check_order(X: Data, response: str, sample: Sample, target: Target) -> None:
    if order_by_labels(column_labels(X), target) is None:
        check_direction(sample, target, response)
    if response == "score" and sample.outputs.shape[1] == 1:
        target.warn_if_alphabetical()


def _table(given: Data, features: list[Label], n_rows: int) -> Data:
    """Let a dict of columns, or the one column that is needed, stand for a table."""
    if not features:
        return None
    if given is None:
        raise ValueError(
            f"The constraints read the features {features}, so {_GROUPS} must be given."
        )
    if not is_mapping(given) and len(shape_of(given)) == 1:
        name = getattr(given, "name", None)
        is_named = bool(name) and isinstance(features[0], str)
        given = {name if is_named else features[0]: given}
    if not is_mapping(given):
        check_same_length(n_rows, n_rows_of(given), f"X and {_GROUPS}")
        return given
    if missing := [feature for feature in features if feature not in given]:
        raise ValueError(
            f"{_GROUPS} must have the columns {missing}, got {list(given)}."
        )
    for feature, values in given.items():
        if feature in features:
            n_values = len(as_labels(values, f"feature {feature!r}"))
            check_same_length(n_rows, n_values, f"X and {_GROUPS}")
    return given

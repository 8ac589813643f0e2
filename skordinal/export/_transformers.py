"""Fitted transformers as nodes.

A ColumnTransformer is taken apart, so that each of its steps has its own precision and
its own check. SimpleImputer and the two encoders are written here, as skl2onnx's take
no missing text, round their input or mistake unknown values. It converts the others.
"""

import warnings
from collections.abc import Sequence
from numbers import Real

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from skordinal._data._containers import column_labels
from skordinal._data._types import Array, Data, Floats, Indices
from skordinal._data._wrappers import fitted_steps
from skordinal.export._features import Features, Part, values_of
from skordinal.export._graph import Tensor
from skordinal.export._rounding import Reference
from skordinal.export._steps import ConverterOptions, add_step, parts_of

# scikit-learn's default pattern for a word, in the syntax of onnxruntime. skl2onnx's
# own translation also takes single letters, and cuts words at each accent.
_WORD_PATTERN = r"[\pL\pN_]{2,}"
# The locales to try for lower case. None is the runtime's default, en_US, which most
# containers lack, so it is only for systems without the other.
_LOCALES = "C.UTF-8", None


def add_transformers(steps: Sequence[BaseEstimator], features: Features) -> Features:
    """Add fitted transformers to the graph, and return the features that they give."""
    for step in steps:
        sample = step.transform(features.sample)
        if isinstance(step, ColumnTransformer):
            parts = _column_parts(step, features)
        elif type(step) is FunctionTransformer and step.func is None:
            parts = features.parts()
        else:
            expected = values_of(sample)
            parts = [(_add_transformer(step, features, expected), expected.shape[1])]
        features = features.followed_by(parts, sample)
    return features


def _add_transformer(
    step: BaseEstimator, features: Features, expected: Array
) -> Tensor:
    reference = Reference(
        lambda X: values_of(step.transform(X)), features.sample, expected, "features"
    )
    if type(step) is SimpleImputer:
        result = _impute(step, features, expected)
    elif type(step) is OrdinalEncoder:
        result = _ordinal_codes(step, features)
    elif type(step) is OneHotEncoder:
        result = _indicators(step, features)
    else:
        return add_step(step, features, reference, _options_to_try(step), [_unchanged])
    return features.record(
        type(step).__name__, result.astype(expected.dtype), reference
    )


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


def _options_to_try(step: BaseEstimator) -> list[ConverterOptions]:
    parts = parts_of(step)
    # The scaler's own operator multiplies by the reciprocal, which rounds differently.
    common: ConverterOptions = {
        id(part): {"div": "div"} for part in parts if isinstance(part, StandardScaler)
    }
    vectorizers = [part for part in parts if isinstance(part, CountVectorizer)]
    if not vectorizers:
        return [common]
    return [
        common | {id(part): _text_options(part, locale) for part in vectorizers}
        for locale in _LOCALES
    ]


def _text_options(
    vectorizer: CountVectorizer, locale: str | None
) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    if locale is not None:
        options["locale"] = locale
    has_default_words = vectorizer.token_pattern == CountVectorizer().token_pattern
    if vectorizer.analyzer == "word" and has_default_words:
        options["tokenexp"] = _WORD_PATTERN
    return options


def _ordinal_codes(encoder: OrdinalEncoder, features: Features) -> Tensor:
    columns = []
    for j in range(len(encoder.categories_)):
        codes = np.asarray(_encode_categories(encoder, j), dtype=np.float64)[:, j]
        columns.append(_look_up(encoder, j, features, codes, encoder.unknown_value))
    return features.graph.joined(columns)


def _indicators(encoder: OneHotEncoder, features: Features) -> Tensor:
    """Find the number of the column that each value marks, from 1, or 0 for none."""
    groups = []
    start = 0
    for j, categories in enumerate(encoder.categories_):
        rare = getattr(encoder, "infrequent_categories_", {j: None})[j]
        is_dropped = encoder.drop_idx_ is not None and encoder.drop_idx_[j] is not None
        n_merged = 0 if rare is None else len(rare) - 1
        numbers = np.arange(1.0, len(categories) - n_merged - is_dropped + 1)
        marks = sp.csr_array(_encode_categories(encoder, j))
        codes = marks[:, start : start + len(numbers)] @ numbers
        start += len(numbers)
        unknown = 0.0
        if rare is not None and encoder.handle_unknown != "ignore":
            unknown = codes[list(map(str, categories)).index(str(rare[0]))]
        groups.append(_look_up(encoder, j, features, codes, unknown).equals(numbers))
    return features.graph.joined(groups)


def _encode_categories(encoder: OneHotEncoder | OrdinalEncoder, j: int) -> Data:
    """Ask the encoder what each category of a column becomes, rare and missing too."""
    categories = encoder.categories_
    probe = np.empty((len(categories[j]), len(categories)), dtype=object)
    probe[:] = [known[0] for known in categories]
    probe[:, j] = categories[j]
    # It would warn that the probe lacks the names of the columns.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return encoder.transform(probe)


def _look_up(
    encoder: OneHotEncoder | OrdinalEncoder,
    j: int,
    features: Features,
    codes: Floats,
    unknown: float,
) -> Tensor:
    """Return the code of each row's category in one column."""
    categories = encoder.categories_[j]
    matches = _matches(features.column(j, []), categories).astype(np.float64)
    is_known = matches.row_sums() > 0
    code = matches.argmax().look_up(codes).as_column()
    if encoder.handle_unknown != "error":
        return is_known.where(code, unknown)
    name = type(encoder).__name__
    features.graph.require(is_known, f"{name} must know each category")
    return code


def _matches(column: Tensor, categories: Array) -> Tensor:
    """Return whether each row's value is each of the categories."""
    if column.dtype == object:
        return column.equals(categories.astype(str))
    numbers = categories.astype(np.float64)
    if column.dtype.kind != "f":
        return column.astype(np.float64).equals(numbers)
    return column.equals(numbers) | (column.is_nan() & np.isnan(numbers))


def _impute(imputer: SimpleImputer, features: Features, expected: Array) -> Tensor:
    """Fill in missing values. Missing text arrives as its ``str``, such as "nan"."""
    is_text = expected.dtype == object
    if any((block.values.dtype == object) != is_text for block in features.blocks):
        raise ValueError(
            "to_onnx cannot express a SimpleImputer that mixes text with numbers or "
            "booleans. Give each kind of column its own imputer in a ColumnTransformer."
        )
    values = features.whole().tensor.astype(object if is_text else np.float64)
    marker = imputer.missing_values
    if is_text:
        is_missing = values.equals(str(marker))
        if str(marker) == "<NA>":
            # With pandas' marker, scikit-learn fills in every kind of missing value.
            is_missing = is_missing | values.equals("nan") | values.equals("None")
    elif isinstance(marker, Real) and not np.isnan(float(marker)):
        is_missing = values.equals(float(marker))
    else:
        is_missing = values.is_nan()
    # A column that had no values in fit has NaN as its statistic, and is dropped.
    kept = np.flatnonzero(imputer.statistics_ == imputer.statistics_)
    fills = imputer.statistics_[kept].astype(str if is_text else np.float64)
    filled = is_missing.columns(kept).where(fills, values.columns(kept))
    if not imputer.add_indicator:
        return filled
    indicators = is_missing.columns(imputer.indicator_.features_)
    if is_text:
        words = np.array(["False", "True"], dtype=object)
        indicators = indicators.astype(np.int64).look_up(words)
    return values.graph.joined([filled, indicators])


def _column_parts(step: ColumnTransformer, features: Features) -> list[Part]:
    """Add each of a ColumnTransformer's steps, and return their results in order."""
    parts = []
    for name, transformer, selection in step.transformers_:
        columns = step.output_indices_[name]
        if columns.start == columns.stop:
            continue
        selected = features.select(_positions(step, selection, features.sample))
        result = add_transformers(fitted_steps(transformer), selected)
        weight = (step.transformer_weights or {}).get(name)
        for tensor, width in result.parts():
            if weight is not None:
                tensor = tensor.astype(np.float64) * weight
            parts.append((tensor, width))
    return parts


def _positions(step: ColumnTransformer, selection: Data, sample: Data) -> Indices:
    """Return the sample's columns that a step selects. A lone one has no dimension."""
    names = list(getattr(step, "feature_names_in_", []))
    in_fit = np.arange(step.n_features_in_)
    if isinstance(selection, slice):
        start = selection.start
        stop = selection.stop
        if isinstance(start, str):
            start = names.index(start)
        if isinstance(stop, str):
            # A slice of names includes its end.
            stop = names.index(stop) + 1
        positions = in_fit[start : stop : selection.step]
    else:
        keys = np.array(np.asarray(selection).tolist())
        if keys.dtype.kind == "U":
            keys = np.vectorize(names.index)(keys)
        positions = in_fit[keys]
    given = column_labels(sample)
    if names and given:
        # This frame may have its columns in another order than in fit.
        return np.vectorize(lambda j: given.index(names[j]))(positions)
    return np.asarray(positions)

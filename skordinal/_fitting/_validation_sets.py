"""The labelled rows among ``fit``'s parameters, on which a booster stops early."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from skordinal._data import Data, Foreign, Indices, Plain, is_a, take
from skordinal._fitting._anatomy import comes_from, innermost

# From a set's X, y and name to the rows to keep (None for all) and their new y.
# y is None for a set whose labels are out of reach, such as a file.
Edit: TypeAlias = Callable[[Data, Data, str], tuple[Indices | None, Data]]

_X_OF = {"eval_y": "eval_X", "y_val": "X_val"}
# Each holds, for every set, a value for each of its rows.
_COMPANIONS = (
    "sample_weight_eval_set",
    "base_margin_eval_set",
    "eval_sample_weight",
    "eval_init_score",
)
NAMES = {"eval_set", "sample_weight_val", *_X_OF, *_X_OF.values(), *_COMPANIONS}


def split_name(key: str) -> tuple[str, str]:
    """Part a fit parameter's prefix, such as ``step__``, from its own name."""
    step, separator, name = key.rpartition("__")
    return step + separator, name


def has_validation_set(params: Plain) -> bool:
    return any(split_name(k)[1] in NAMES and v is not None for k, v in params.items())


def edit_sets(params: Plain, edit: Edit) -> Plain:
    """Return the parameters with every set edited, each in the form that it had."""
    edited = dict(params)
    for key, value in params.items():
        prefix, name = split_name(key)
        if value is None:
            continue
        if name == "eval_set":
            # A tuple is one set, unless it holds sets.
            several = isinstance(value, list) or (
                isinstance(value, tuple) and all(map(_is_set, value))
            )
            done = [_edit(one, key, edit) for one in (value if several else [value])]
            sets = [one for one, _ in done]
            edited[key] = type(value)(sets) if several else sets[0]
        elif name in _X_OF and params.get(x_key := prefix + _X_OF[name]) is not None:
            X = params[x_key]
            several = name == "eval_y" and isinstance(X, tuple)
            pairs = zip(X, value, strict=True) if several else [(X, value)]
            done = [_edit(pair, key, edit) for pair in pairs]
            Xs, ys = zip(*(pair for pair, _ in done), strict=True)
            edited[x_key], edited[key] = (Xs, ys) if several else (Xs[0], ys[0])
        else:
            continue
        edited |= _companions(params, prefix, [rows for _, rows in done])
    return edited


def through_eval_set(estimator: BaseEstimator, params: Plain, codes: Data) -> Plain:
    """Move LightGBM's ``eval_y`` to ``eval_set``, as it numbers only that like y."""
    model, prefix = innermost(estimator)
    X, y = params.get(f"{prefix}eval_X"), params.get(f"{prefix}eval_y")
    if X is None or y is None or not is_classifier(model):
        return params
    sets = list(zip(X, y, strict=True)) if isinstance(X, tuple) else [(X, y)]
    known = set(np.asarray(codes).tolist())
    if known == set(range(len(known))) or not comes_from(model, "lightgbm"):
        return params
    if any(not set(np.ravel(labels).tolist()) <= known for _, labels in sets):
        return params
    moved = f"{prefix}eval_X", f"{prefix}eval_y"
    others = {key: value for key, value in params.items() if key not in moved}
    return others | {f"{prefix}eval_set": sets}


def _is_set(value: object) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair or is_a(value, "catboost", "Pool")


def _edit(one: Foreign, name: str, edit: Edit) -> tuple[Foreign, Indices | None]:
    if is_a(one, "catboost", "Pool"):
        return _edit_pool(one, name, edit), None
    if not isinstance(one, tuple | list) or len(one) != 2:
        if one is not None:
            edit(one, None, name)
        return one, None
    X, y = one
    rows, new = edit(X, y, name)
    return (X if rows is None else take(X, rows), new), rows


def _edit_pool(pool: Foreign, name: str, edit: Edit) -> Foreign:
    """Rebuild a Pool if its labels change, as they cannot be set."""
    old = np.asarray(pool.get_label())
    rows, new = edit(pool, old, name)
    if rows is not None:
        pool, old = pool.slice(rows), old[rows]
    if old.tolist() == np.asarray(new).tolist():
        return pool
    if (
        pool.is_quantized()
        or pool.get_cat_feature_indices()
        or pool.get_text_feature_indices()
        or pool.get_embedding_feature_indices()
    ):
        raise ValueError(
            f"The labels of {name} must be recoded with y's, but a Pool gives its "
            f"features back only if they are plain numbers. Pass {name}=(X, y)."
        )
    names, baseline = pool.get_feature_names(), pool.get_baseline()
    return type(pool)(
        pool.get_features(),
        new,
        weight=pool.get_weight(),
        baseline=baseline if baseline.size else None,
        feature_names=names if all(names) else None,
    )


def _companions(params: Plain, prefix: str, kept: list[Indices | None]) -> Plain:
    """Return the sets' weights and margins, for the rows that are kept."""

    def part(values: Data, i: int) -> Data:
        rows = kept[i] if i < len(kept) else None
        return values if values is None or rows is None else take(values, rows)

    found: Plain = {}
    for key in (prefix + name for name in _COMPANIONS):
        if isinstance(lists := params.get(key), dict):
            found[key] = {i: part(values, i) for i, values in lists.items()}
        elif lists is not None:
            found[key] = [part(values, i) for i, values in enumerate(lists)]
    if (key := f"{prefix}sample_weight_val") in params:
        found[key] = part(params[key], 0)
    return found

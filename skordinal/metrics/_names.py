"""Matching the names in users' tables and functions to what they stand for."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real

from skordinal._data import Label, Traced
from skordinal.metrics._form import LABEL

_RAVELLED = "tn", "fp", "fn", "tp"
_COUNT = re.compile(r"(?:n_)?(t|f)(?:rue|alse)?_?(p|n)(?:(?:os|eg)(?:[ia]tive)?)?s?")


def places_of(labels: Sequence[Label], names: Sequence[Label]) -> list[int | None]:
    """Find each label among the names: as it is, else as text in any case."""
    exact = {name: i for i, name in enumerate(names)}
    texts = list(map(_text, names))
    times = Counter(texts) + Counter(map(_text, labels))
    loose = {text: i for i, text in enumerate(texts) if times[text] == 2}
    return [exact.get(label, loose.get(_text(label))) for label in labels]


def is_numbering(names: Sequence[Label]) -> bool:
    """Tell the names that pandas and polars give when the user gives none."""
    return all(name in (i, f"column_{i}") for i, name in enumerate(names))


def with_counts_by_name(func: Callable[..., Traced]) -> Callable[..., Traced]:
    """Return a function of ``(tp, fp, fn, tn)``, whatever order ``func`` names."""
    parameters = list(inspect.signature(func).parameters.values())[:4]
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    counts = list(map(_count_named, names))

    def agrees(order: Sequence[str]) -> bool:
        return all(a in (None, b) for a, b in zip(counts, order, strict=False))

    if agrees(LABEL.arguments):
        return func
    left = [count for count in LABEL.arguments if count not in counts]
    if agrees(_RAVELLED):
        order = list(_RAVELLED)
    elif len(counts) == 4 and len(left) == counts.count(None) <= 1:
        order = [count or left[0] for count in counts]
    else:
        raise ValueError(
            f"A metric's arguments {names} do not tell which count each one is. Name "
            "them tp, fp, fn and tn, in any order."
        )
    places = list(map(LABEL.arguments.index, order))
    return lambda *counts: func(*[counts[i] for i in places])


def _count_named(name: str) -> str | None:
    match = _COUNT.fullmatch(name.strip("_").lower())
    return "".join(match.groups()) if match else None


def _text(label: Label) -> str:
    text = str(label).strip().casefold()
    is_number = isinstance(label, Real) or re.fullmatch(r"-?\d+\.0+", text)
    return re.sub(r"\.0+$", "", text) if is_number else text

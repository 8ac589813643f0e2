"""Plain data: writing it as strict JSON, and reading it with every part checked."""

import datetime
import math
import reprlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from numbers import Integral, Real

import numpy as np

from skordinal._data._containers import is_a
from skordinal._data._types import Array, Floats, Foreign, Label, Plain, T

_INFINITIES = {"inf": math.inf, "-inf": -math.inf}
# JavaScript and many other readers of JSON hold every number as a float64, which has
# all the integers up to this size.
_MAX_EXACT_INTEGER = 2**53
# Shares that were rounded to six decimals miss a sum of 1 by less than this for each.
_SHARE_ROUNDING = 1e-6
# Labels that JSON has no type for are written as {tag: text or list}.
_LABEL_READERS: dict[str, Callable[["Field"], Label]] = {
    "bytes": lambda field: field.text().encode("latin-1"),
    "datetime": lambda field: datetime.datetime.fromisoformat(field.text()),
    "date": lambda field: datetime.date.fromisoformat(field.text()),
    "integer": lambda field: int(field.text()),
    "timedelta": lambda field: _read_timedelta(field),
    "interval": lambda field: _read_interval(field),
    "tuple": lambda field: tuple(item.label() for item in field.items()),
}


class InvalidDocumentError(ValueError):
    """Stored data does not have the structure that its format prescribes."""


def as_json(data: object) -> object:
    """Turn arrays into lists, infinities into text, and functions into None."""
    if isinstance(data, np.ndarray):
        is_ready = data.dtype.kind in "biuf" and np.isfinite(data).all()
        return data.tolist() if is_ready else as_json(data.tolist())
    if isinstance(data, dict):
        return {key: as_json(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(as_json, data))
    if isinstance(data, np.generic):
        data = data.item()
    if isinstance(data, float) and math.isinf(data):
        return str(data)
    if data is None or isinstance(data, str | int | float):
        return data
    if callable(data):
        return None
    raise TypeError(f"{data!r} cannot be written as JSON. Use text or a number.")


def plain_label(label: Label) -> object:
    """Return a label as plain data, which `Field.label` reads back."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, int) and abs(label) > _MAX_EXACT_INTEGER:
        return {"integer": str(label)}
    if isinstance(label, bytes):
        return {"bytes": label.decode("latin-1")}
    if isinstance(label, datetime.date):
        tag = "datetime" if isinstance(label, datetime.datetime) else "date"
        return {tag: label.isoformat()}
    if isinstance(label, datetime.timedelta):
        return {"timedelta": plain_label(label // datetime.timedelta(microseconds=1))}
    if is_a(label, "pandas", "Interval"):
        return {"interval": _plain_interval(label)}
    if isinstance(label, tuple):
        return {"tuple": list(map(plain_label, label))}
    return label


def _read_timedelta(field: "Field") -> Label:
    microseconds = Field(field.label(), field.path).integer(-(2**63))
    return datetime.timedelta(microseconds=microseconds)


def _plain_interval(interval: Foreign) -> Plain:
    """Return a bin of ``pandas.cut`` as plain data. Text keeps a time's nanoseconds."""
    ends = [interval.left, interval.right]
    kind = "number"
    if isinstance(ends[0], datetime.datetime | datetime.timedelta):
        kind = "time" if isinstance(ends[0], datetime.datetime) else "duration"
        ends = [end.isoformat() for end in ends]
    return {"kind": kind, "ends": as_json(ends), "closed": interval.closed}


def _read_interval(field: "Field") -> Label:
    """Read what `_plain_interval` wrote."""
    pandas = import_module("pandas")
    kind = field["kind"].text("number", "time", "duration")
    ends = field["ends"].items(2)
    if kind == "number":
        left, right = (_as_number(end.value) for end in ends)
    elif kind == "duration":
        left, right = (pandas.Timedelta(end.text()) for end in ends)
    else:
        left, right = (pandas.Timestamp(end.text()) for end in ends)
        if left.tz:
            # The ends need one zone, but their offsets differ across a clock change.
            right = right.tz_convert(left.tz)
    interval: Label = pandas.Interval(left, right, field["closed"].text())
    return interval


def plain_labels(labels: Array) -> Plain:
    """Return labels and their dtype as plain data, which `Field.labels` reads back."""
    kind = labels.dtype.kind
    values = (labels.astype(np.int64) if kind in "mM" else labels).tolist()
    dtype = {"U": "str", "S": "bytes"}.get(kind, labels.dtype.name)
    return {"dtype": dtype, "values": list(map(plain_label, values))}


@dataclass(frozen=True)
class Field:
    """One part of a stored document, with the ``path`` that leads to it.

    Each method reads the value as one type. If it is not of that type, the method
    raises an `InvalidDocumentError` that names the path.
    """

    value: object
    path: str = "data"

    def require(self, holds: object, expectation: str) -> None:
        """Raise "<path> must <expectation>" unless the condition holds."""
        if not holds:
            raise InvalidDocumentError(
                f"{self.path} must {expectation}, got {reprlib.repr(self.value)}."
            )

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Add the path to the errors of whatever is built from this part."""
        try:
            yield
        except InvalidDocumentError:
            raise
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidDocumentError(f"{self.path} is invalid: {error}") from error

    def __getitem__(self, key: str) -> "Field":
        fields = self.fields()
        if key not in fields:
            raise InvalidDocumentError(f"{self.path} lacks the key {key!r}.")
        return fields[key]

    def fields(self) -> dict[str, "Field"]:
        """Return the entries of a dict."""
        self.require(isinstance(self.value, dict), "be a dict")
        assert isinstance(self.value, dict)
        return {k: Field(v, f"{self.path}[{k!r}]") for k, v in self.value.items()}

    def items(self, length: int | None = None) -> list["Field"]:
        """Return the items of a list, which must have this length if one is given."""
        self.require(isinstance(self.value, list | tuple), "be a list")
        assert isinstance(self.value, list | tuple)
        self.require(length in (None, len(self.value)), f"have {length} items")
        return [Field(v, f"{self.path}[{i}]") for i, v in enumerate(self.value)]

    def longest_list(self) -> int:
        """Return the length of the longest list within this part."""
        with self.naming_errors():
            return _longest_list(self.value)

    def optional(self, read: Callable[["Field"], T]) -> T | None:
        """Return None for a null, and otherwise what ``read`` makes of this field."""
        return None if self.value is None else read(self)

    def text(self, *choices: str) -> str:
        """Return a string, which must be one of the choices if any are given."""
        self.require(isinstance(self.value, str), "be text")
        self.require(not choices or self.value in choices, f"be one of {list(choices)}")
        return str(self.value)

    def flag(self) -> bool:
        """Return a boolean."""
        self.require(isinstance(self.value, bool | np.bool_), "be true or false")
        return bool(self.value)

    def integer(self, lowest: int = 0, highest: int = 2**63 - 1) -> int:
        """Return an integer from ``lowest`` to ``highest``, both included."""
        value = restore_integer(self.value)
        self.require(_is_number(value, Integral), "be an integer")
        assert isinstance(value, Integral)
        self.require(lowest <= int(value) <= highest, f"be from {lowest} to {highest}")
        return int(value)

    def number(self) -> float:
        """Return one finite number."""
        return float(self.array())

    def array(self, *shape: int | None, infinite: bool = False) -> Floats:
        """Return float64 values. None in ``shape`` stands for any size."""
        with self.naming_errors():
            values = self.value
            if not isinstance(values, np.ndarray):
                cells = np.array(values, dtype=object)
                numbers = [_as_number(cell) for cell in cells.ravel()]
                values = np.array(numbers, dtype=np.float64).reshape(cells.shape)
            values = np.asarray(values, dtype=np.float64)
        fits = values.ndim == len(shape) and all(
            size in (None, found)
            for size, found in zip(shape, values.shape, strict=True)
        )
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        self.require(fits, f"have shape ({sizes})" if shape else "be one number")
        if infinite:
            self.require(not np.isnan(values).any(), "hold no NaN")
        else:
            self.require(np.isfinite(values).all(), "be finite")
        return values

    def shares(self, size: int | None = None) -> Floats:
        """Return a vector of non-negative numbers that sum to 1."""
        shares = self.array(size)
        tolerance = _SHARE_ROUNDING * len(shares)
        is_valid = (shares >= 0).all() and abs(shares.sum() - 1) < tolerance
        self.require(is_valid, "be non-negative and sum to 1")
        return shares

    def dtype(self, kinds: str) -> np.dtype[np.generic]:
        """Return a dtype whose ``kind`` is one of these letters."""
        name = self.text()
        with self.naming_errors():
            # With a comma, NumPy would parse the name as a structured dtype.
            is_name = name.partition("[")[0] in np.sctypeDict and "," not in name
            self.require(
                is_name and np.dtype(name).kind in kinds, "name a usable dtype"
            )
            return np.dtype(name)

    def label(self) -> Label:
        """Return one label, which cannot be null or NaN."""
        if isinstance(self.value, dict) and len(self.value) == 1:
            ((tag, field),) = self.fields().items()
            self.require(tag in _LABEL_READERS, "be a label")
            with self.naming_errors():
                return _LABEL_READERS[tag](field)
        is_label = isinstance(self.value, Hashable) and self.value is not None
        self.require(is_label and self.value == self.value, "be a label")
        return self.value

    def column(self) -> Label:
        """Return the name or the index of a table's column."""
        return Field(restore_integer(self.value), self.path).label()

    def labels(self) -> Array:
        """Return distinct labels in their dtype."""
        dtype = self["dtype"].dtype("biufUSOmM")
        values = [item.label() for item in self["values"].items()]
        if dtype.kind in "iumM":
            values = list(map(restore_integer, values))
            is_exact = not any(isinstance(value, float) for value in values)
            self["values"].require(is_exact, "be integers that were never rounded")
        with self.naming_errors(), np.errstate(all="ignore"):
            labels = np.fromiter(values, object, len(values)).astype(dtype)
        kept = (labels.astype(np.int64) if dtype.kind in "mM" else labels).tolist()
        self["values"].require(kept == values, f"fit the dtype {dtype.name}")
        self["values"].require(
            0 < len(values) == len(set(values)), "be distinct labels"
        )
        return labels


def restore_integer(value: T) -> T | int:
    """Return 2.0 as 2, since JSON does not tell them apart, and all else as it is."""
    if (
        isinstance(value, float)
        and value.is_integer()
        and abs(value) <= _MAX_EXACT_INTEGER
    ):
        return int(value)
    return value


def _longest_list(value: object) -> int:
    if isinstance(value, np.ndarray):
        return max(value.shape, default=0)
    if isinstance(value, dict):
        return max(map(_longest_list, value.values()), default=0)
    if not isinstance(value, list | tuple) or not value:
        return 0
    # A list's items are alike, so the first stands for all.
    return max(len(value), _longest_list(value[0]))


def _is_number(value: object, kind: type) -> bool:
    """Return whether a value is this kind of number. Booleans do not count."""
    return isinstance(value, kind) and not isinstance(value, bool)


def _as_number(cell: object) -> object:
    """Return a number as it is, or the infinity that `as_json` wrote as text."""
    if isinstance(cell, str) and cell in _INFINITIES:
        return _INFINITIES[cell]
    if not _is_number(cell, Real):
        raise ValueError(f"{reprlib.repr(cell)} is not a number.")
    return cell

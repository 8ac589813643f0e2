"""The names and the order of a DataFrame's columns."""

from typing import Any


def column_names(X: Any) -> list[str]:
    """Return a DataFrame's column names if they are distinct strings, else none."""
    names = list(getattr(X, "columns", []))
    usable = all(isinstance(n, str) for n in names) and len(set(names)) == len(names)
    return list(map(str, names)) if usable else []


def in_order(X: Any, columns: list[str]) -> Any:
    """Return these columns of a DataFrame that has them all, and else X as it is."""
    return X[columns] if columns and set(columns) <= set(column_names(X)) else X


def check_same_order(given: Any, expected: Any, name: str) -> None:
    """Refuse the expected names in another order, as they are matched by position."""
    given, expected = list(given), list(expected)
    if given != expected and set(given) == set(expected):
        raise ValueError(
            f"{name} must be in the order {expected[:20]}, got {given[:20]}."
        )


def check_same_columns(given: Any, expected: Any, name: str) -> None:
    """Apply `check_same_order` to two tables, if both have column names."""
    given, expected = (getattr(table, "columns", ()) for table in (given, expected))
    check_same_order(given, expected, f"The columns of {name}")

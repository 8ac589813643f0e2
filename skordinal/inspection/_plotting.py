"""What the displays share."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skordinal._data._messages import import_extra, short
from skordinal._data._types import Foreign

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"
# The value of a keyword that is handed on to matplotlib.
Option: TypeAlias = Foreign


# The style of names on an x axis that would touch if they were upright.
SLANTED: dict[str, Option] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
# Panels fill the axes that they divide, with gaps of this share of a panel.
_PANEL_GRID = {
    "left": 0,
    "bottom": 0,
    "right": 1,
    "top": 1,
    "wspace": 0.08,
    "hspace": 0.08,
}


def plot_label(name: object, width: int = 60) -> str:
    """Return a name as short text that matplotlib will not read as mathematics."""
    return short(name, width).replace("$", r"\$")


def axes_or_new(ax: "Axes | None", needed_by: str, **figure_options: object) -> Axes:
    """Return ``ax``, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", needed_by)
    _, new_axes = pyplot.subplots(layout="constrained", **figure_options)
    return new_axes


def as_panels(ax: Axes, n_rows: int, n_columns: int) -> list[Axes]:
    """Return the given axes as a list, or divide a single one if it is not enough."""
    panels = list(np.ravel(np.array(ax, dtype=object)))
    if len(panels) == n_rows * n_columns:
        return panels
    if len(panels) != 1:
        raise ValueError(
            f"ax must be one Axes or {n_rows * n_columns}, one for each panel, got "
            f"{len(panels)}."
        )
    (whole,) = panels
    whole.set_axis_off()
    grid = whole.figure.add_gridspec(n_rows, n_columns, **_PANEL_GRID)
    return [whole.inset_axes(cell.get_position(whole.figure).bounds) for cell in grid]

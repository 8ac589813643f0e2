"""What the displays share."""

from typing import TYPE_CHECKING, Any, TypeAlias

from skordinal._data import import_extra, short

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"
# A keyword that is handed on to matplotlib.
Option: TypeAlias = Any


def plotted(name: object, width: int = 60) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return short(name, width).replace("$", r"\$")


def axes(ax: "Axes | None", needed_by: str, **figure: object) -> Axes:
    """Return ``ax``, or the axes of a new figure."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", needed_by)
    return pyplot.subplots(layout="constrained", **figure)[1]

"""Users' names, made safe and short for a table or a plot."""

from typing import Any

from skordinal._extras import import_extra


def short(name: Any, width: int = 32) -> str:
    """Fit a name on one line, cutting its middle, as names often differ at the end."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    if len(text) <= width:
        return text
    tail = (width - 3) // 2
    return f"{text[: width - 3 - tail]}...{text[-tail:]}"


def plotted(name: Any, width: int = 60) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return short(name, width).replace("$", r"\$")


def axes(ax: Any, needed_by: str, **figure: Any) -> Any:
    """Return ``ax``, or the axes of a new figure."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", needed_by)
    return pyplot.subplots(layout="constrained", **figure)[1]

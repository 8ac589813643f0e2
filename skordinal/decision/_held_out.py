"""The rows that a rule is tuned on, as they reach it and as they are kept."""

from dataclasses import dataclass
from typing import Self

from skordinal._data import Plain, Sample, Target
from skordinal.constraints import Columns
from skordinal.decision._members import Members
from skordinal.decision._outputs import Layout
from skordinal.decision._tuned import Tuned


@dataclass(frozen=True)
class HeldOut:
    """All that tuning reads: checked outputs, their labels, and any group columns."""

    target: Target
    layout: Layout | Members
    sample: Sample
    columns: Columns

    def to_data(self) -> Plain:
        """Return the rows. The target and the layout are stored with the rule."""
        return vars(self.sample) | self.columns.to_data()

    @classmethod
    def from_data(cls, data: Plain, tuned: Tuned) -> Self:
        sample = Sample(data["outputs"], data["truth"], data["weights"], data["rows"])
        return cls(tuned.target, tuned.layout, sample, Columns.from_data(data))

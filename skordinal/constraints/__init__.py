"""What must hold: limits on a metric, and on the differences between groups."""

from skordinal.constraints._constraints import (
    Constraint,
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
)

__all__ = ["Constraint", "DemographicParity", "EqualOpportunity", "EqualizedOdds"]

"""What must hold: limits on a metric, and on the differences between groups."""

from skordinal.constraints._base import (
    BaseConstraint,
    Constraints,
    Measured,
    as_constraints,
    bounds_of,
    check_fractions,
    constraint_from_data,
    constraint_to_data,
    features_of,
    metrics_of,
)
from skordinal.constraints._bounds import Bound, InfeasibleError, TooFewRowsError
from skordinal.constraints._confidence import Promise, promises_of, warn_of_small_groups
from skordinal.constraints._constraints import (
    Constraint,
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
)
from skordinal.constraints._evidence import (
    Evidence,
    Result,
    measure,
    promise_of,
    result_from_data,
)
from skordinal.constraints._groups import Columns, Groups, warn_of_lost_groups

# The other names are for skordinal's own packages.
__all__ = ["Constraint", "DemographicParity", "EqualOpportunity", "EqualizedOdds"]

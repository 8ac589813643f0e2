"""Finding the best mixture of rules for a problem, on a sample of rows."""

from skordinal._solver._cut_oracle import CutOracle
from skordinal._solver._gain_oracle import GainOracle, SampleGainOracle
from skordinal._solver._line_search import LineSearch, brent, ternary, uniform
from skordinal._solver._loop import History, Solution, Stop, frank_wolfe
from skordinal._solver._oracle import Goal, SampleOracle
from skordinal._solver._priced_oracle import PricedOracle
from skordinal._solver._problem import Problem, budget_of
from skordinal._solver._search import Effort, solve
from skordinal._solver._set_aside import SetAside, set_rows_aside, solve_and_test
from skordinal._solver._tightening import solve_constrained

__all__ = [
    "CutOracle",
    "Effort",
    "GainOracle",
    "Goal",
    "History",
    "LineSearch",
    "PricedOracle",
    "Problem",
    "SampleGainOracle",
    "SampleOracle",
    "SetAside",
    "Solution",
    "Stop",
    "brent",
    "budget_of",
    "frank_wolfe",
    "set_rows_aside",
    "solve",
    "solve_and_test",
    "solve_constrained",
    "ternary",
    "uniform",
]

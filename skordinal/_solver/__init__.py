"""Finding the best mixture of rules for a problem, on a sample of rows."""

from skordinal._solver._best import Effort
from skordinal._solver._cuts import CutOracle
from skordinal._solver._goal import Goal
from skordinal._solver._loop import History, Solution, Stop, solve
from skordinal._solver._mixture import Mixture, Rule
from skordinal._solver._oracle import GainOracle, Oracle
from skordinal._solver._problem import Problem, budget_of
from skordinal._solver._promise import promised_mixture
from skordinal._solver._steps import Search, brent, ternary, uniform

__all__ = [
    "CutOracle",
    "Effort",
    "GainOracle",
    "Goal",
    "History",
    "Mixture",
    "Oracle",
    "Problem",
    "Rule",
    "Search",
    "Solution",
    "Stop",
    "brent",
    "budget_of",
    "promised_mixture",
    "solve",
    "ternary",
    "uniform",
]

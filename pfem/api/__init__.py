"""The names that `pfem` gives to Python."""

from pfem.api.loading import load
from pfem.api.pushing import pushforward
from pfem.api.solution import Solution
from pfem.api.solving import PreparedModel, prepare, solve
from pfem.api.sweeping import sweep

__all__ = ["PreparedModel", "Solution", "load", "prepare", "pushforward", "solve", "sweep"]

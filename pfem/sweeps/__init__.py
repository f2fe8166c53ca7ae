"""Sweeps: every combination of some keys of a case, checked beforehand and run on workers."""

from pfem.sweeps.grid import RUN_NAME, Point, value_text
from pfem.sweeps.plan import SweepPlan
from pfem.sweeps.runner import Failure

__all__ = ["RUN_NAME", "Failure", "Point", "SweepPlan", "value_text"]

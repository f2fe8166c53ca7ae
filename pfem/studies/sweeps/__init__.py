"""Sweeps: every combination of some keys of a case, checked beforehand and run on workers."""

from pfem.studies.sweeps.grid import RUN_NAME, Point, value_text
from pfem.studies.sweeps.plan import SweepPlan
from pfem.studies.sweeps.runner import Failure

__all__ = ["RUN_NAME", "Failure", "Point", "SweepPlan", "value_text"]

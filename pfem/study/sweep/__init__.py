"""Sweeps: every combination of some keys of a case, checked beforehand and run on workers."""

from pfem.study.sweep.grid import RUN_NAME, Point, value_text
from pfem.study.sweep.plan import Plan
from pfem.study.sweep.runner import Failure

__all__ = ["RUN_NAME", "Failure", "Plan", "Point", "value_text"]

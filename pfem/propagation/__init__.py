"""Uncertain inputs: choose one mesh, run it at many inputs, and report their spread beside the numerical error."""

from pfem.propagation.checks import check_inputs
from pfem.propagation.study import propagate

__all__ = ["check_inputs", "propagate"]

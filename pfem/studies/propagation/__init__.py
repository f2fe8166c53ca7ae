"""Uncertain inputs: choose one mesh, run it at many inputs, and report their spread beside the numerical error."""

from pfem.studies.propagation.checks import check_inputs
from pfem.studies.propagation.study import propagate

__all__ = ["check_inputs", "propagate"]

"""Gaussian process regression: exact, or stopped early with a posterior that knows it."""

from pfem.gp._condition import condition
from pfem.gp._kernels import KERNELS, Gaussian, Kernel, Matern, kernel_named
from pfem.gp._posterior import ConditionedProcess

__all__ = ["KERNELS", "ConditionedProcess", "Gaussian", "Kernel", "Matern", "condition", "kernel_named"]

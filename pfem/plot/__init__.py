"""Pictures of a solution. Each function draws on `ax`, or on a new pyplot figure, and returns the axes."""

from pfem.plot import _startup as _startup  # before anything else imports matplotlib
from pfem.plot.bars import budget, sensors, sobol
from pfem.plot.convergence import refinement, residuals
from pfem.plot.curves import line
from pfem.plot.groups import model
from pfem.plot.in_time import history
from pfem.plot.maps import flux, mean, named_view, std
from pfem.plot.sheets import overview
from pfem.plot.sweeps import sweep

__all__ = [
    "budget",
    "flux",
    "history",
    "line",
    "mean",
    "model",
    "named_view",
    "overview",
    "refinement",
    "residuals",
    "sensors",
    "sobol",
    "std",
    "sweep",
]

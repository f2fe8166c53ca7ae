"""The integral of a conductivity over u. It is smooth in space where u is not, so it makes good first guesses."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.syntax import SOLUTION
from pfem.fem.fronts import switches_for
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints
from pfem.mesh.refinement_map import RefinementMap

_INTERVALS = 2048  # of the table, besides those at the breaks of the conductivity


def through_kirchhoff(
    problem: Problem, space: Space, values: ndarray, change: Callable[[ndarray], ndarray]
) -> ndarray | None:
    """Apply a linear `change`, such as an interpolation, to that integral of the values, and return its u.

    Return None unless the whole model has one conductivity, which changes steeply over the range of the values.
    """
    is_one_law = problem.conducts_by([SOLUTION]) and not problem.materials("diffusion").any()
    if not is_one_law or problem.is_unsymmetric or problem.has_gradient_law or not np.ptp(values):
        return None
    searches = (problem.switches[term] for term in problem.flux_terms if term in problem.switches)
    levels = [
        one.levels for search in searches for one in switches_for(search, space, values) if one.levels is not None
    ]
    u = np.unique(np.concatenate([np.linspace(values.min(), values.max(), _INTERVALS + 1), *levels]))
    u = u[(values.min() <= u) & (u <= values.max())]
    centre = CellPoints(space.mesh, np.zeros(1, dtype=int), np.tile(space.mesh.kind.centre, (len(u) - 1, 1)))
    found = problem.about(space, values).integrand(centre).at_u((u[1:] + u[:-1])[:, None] / 2).conductivity
    conductivities = (np.trace(found) if found.ndim == 4 else found)[:, 0]
    if not conductivities.max() > tuning.STEEP_LAYER_CONTRAST * conductivities.min():
        return None
    integrals = np.append(0, np.cumsum(conductivities * np.diff(u)))
    return np.interp(change(np.interp(values, u, integrals)), integrals, u)


def carried(problem: Problem, refinement: RefinementMap) -> Problem:
    """Return the problem on a finer mesh with its state, whose integral is interpolated where that is the smoother."""
    if problem.state is None or refinement.fine is problem.mesh:
        return problem.on(refinement.fine)
    coarse, values = problem.state.space, problem.state.values
    space = Space(refinement.fine, coarse.degree)
    interpolation = space.interpolation(coarse, refinement)
    finer = through_kirchhoff(problem, coarse, values, interpolation.dot)
    return problem.on(space.mesh).about(space, interpolation @ values if finer is None else finer)

"""The subcell variance of u and its gradient, in cells whose conductivity is an average of finer detail.

No average can show that, and it is of first order in the detail, where the difference of two averages is of second.
"""

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints
from pfem.mesh.refinement_map import RefinementMap


def log_variances(problem: Problem) -> ndarray | None:
    """Return the variance (2, cells) of log k that averages leave out, in its longest waves and in all, or None."""
    averages = [one for values in problem.coefficients_in("diffusion") for one in values.averages.values()]
    if not any((one.rows >= 0).any() for one in averages):
        return None
    return np.max([np.pad(one.left_out, ((0, 0), (0, 1)))[:, one.rows] for one in averages], axis=0)


def relative_spread(variances: ndarray) -> ndarray:
    """Return the standard deviation of a gradient or a flux over its mean, from the variance of log k."""
    return np.sqrt(np.expm1(variances.clip(max=20)))


def subcell_variances(
    variances: ndarray | None, space: Space, values: ndarray, refinement: RefinementMap
) -> ndarray | None:
    """Integrate the subcell variance of a fine function and of its gradient, as (2, coarse cells)."""
    if variances is None:
        return None
    cells, found = np.flatnonzero(variances[1]), np.zeros(variances.shape)
    slopes = space.gradients(values, CellPoints(space.mesh, cells, space.mesh.kind.centre[None]))[:, 0]
    rises = np.ptp(values[space.cell_dofs[cells]], axis=1)
    found[0, cells] = tuning.SUBCELL_VARIANCE_SHARE * variances[0, cells] * rises**2
    found[1, cells] = relative_spread(variances[1, cells]) ** 2 * (slopes**2).sum(axis=0)
    return np.array([refinement.sum_in_parents(row * space.measures) for row in found])

"""The subcell variance of u and its gradient, in cells whose conductivity is an average of finer detail.

No average can show that, and it is of first order in the detail, where the difference of two averages is of second.
"""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.fine_detail import Averages
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints
from pfem.mesh.refinement_map import RefinementMap


def log_variances(problem: Problem) -> ndarray | None:
    """Return the variance (2, cells) of log k that averages leave out, in its longest waves and in all, or None."""
    mesh, found = problem.mesh, []
    for averages, cells in _averaged(problem):
        rows, variances = averages.rows[cells], np.zeros((2, mesh.n_cells))
        variances[:, cells] = averages.left_out[:, rows]
        # An entry that changes its sign has no logarithm. Its share of the diagonal stands for that, and is under 1.
        if len(signed := cells[averages.signs[rows] == 0]):
            tensors = problem.integrand(CellPoints(mesh, signed, mesh.kind.centre[None])).diffusion
            sizes = np.exp(np.log(tensors.diagonal()).mean(axis=-1)) if tensors.ndim == 4 else tensors
            variances[:, signed] /= sizes**2 + variances[1, signed]
        found.append(variances)
    if (layers := problem.homogenised) is not None and layers.variances is not None:
        found.append(np.where(layers.rows >= 0, layers.variances[:, layers.rows], 0))
    return np.max(found, axis=0) if found else None


def log_reaches(problem: Problem) -> ndarray:
    """Return the furthest that log k lies below the logarithm of its average, and above, as (2, cells)."""
    found = np.zeros((2, problem.mesh.n_cells))
    for averages, cells in _averaged(problem):
        found[:, cells] = np.maximum(found[:, cells], averages.reaches[:, averages.rows[cells]])
    return found


def _averaged(problem: Problem) -> Iterator[tuple[Averages, ndarray]]:
    """Yield the averages that stand for a conductivity, with the cells in which they do."""
    for values in problem.coefficients_in("diffusion"):
        for averages in values.averages.values():
            if len(cells := np.flatnonzero(averages.rows >= 0)):
                yield averages, cells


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

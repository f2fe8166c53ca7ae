"""Choosing the cells to refine."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.corners import Corners, find_corners
from pfem.fem.conforming import follow_jumps
from pfem.fem.problem import Problem
from pfem.mesh.geometry import cell_measures
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices


def dorfler_mark(indicators: ndarray, share: float) -> ndarray:
    """Return the fewest cells whose indicators make up this share of the total, largest first.

    >>> dorfler_mark(np.array([1.0, 6.0, 3.0]), 0.7).tolist()
    [1, 2]
    """
    order = np.argsort(-indicators, kind="stable")
    totals = np.cumsum(indicators[order])
    return order[: np.searchsorted(totals, share * totals[-1]) + 1]


def refinements(
    problem: Problem, degree: int, indicators: list[ndarray], reductions: list[float]
) -> Iterator[tuple[RefinementMap, ndarray]]:
    """Yield ever finer meshes, until each goal's indicators are predicted to have shrunk by its reduction.

    With each comes the reduction that is predicted for each goal. A pass costs far less than a solve, and a
    singularity needs many.
    """
    refinement = as_simplices(problem.mesh)
    counts = np.bincount(refinement.parents)
    predicted = np.array([(sizes / (sizes.sum() * counts))[refinement.parents] for sizes in indicators])
    needed, corners = np.array(reductions), _corners(problem.on(refinement.fine), degree)
    for _ in range(tuning.MARKING_MOST_PASSES):
        # The last pass marks only what it must. Neighbours are cut too, so a marked share gains more than itself.
        shares = np.clip(1 - needed, tuning.MARKED_LEAST_SHARE, tuning.MARKED_MOST_SHARE)
        marked = [dorfler_mark(predicted[goal], shares[goal]) for goal in np.flatnonzero(needed < 1)]
        if not marked or (step := refine_cells(refinement.fine, np.unique(np.concatenate(marked)))).fine is step.coarse:
            return
        step = follow_jumps(problem.on(refinement.fine), step)
        refinement = refinement.then(step)
        corners = corners.after(step)
        exponents = corners.exponents_at_vertices(len(step.fine.points))
        predicted = predicted[:, step.parents] * _inherited_shares(exponents[step.fine.cells].min(axis=1), degree, step)
        needed = reductions / predicted.sum(axis=1)
        yield refinement, predicted.sum(axis=1)


def _inherited_shares(exponents: ndarray, degree: int, step: RefinementMap) -> ndarray:
    """Return the share of its parent's error that each cell keeps: h^2p, but only h^2λ at a singularity."""
    mesh, parents = step.fine, step.parents
    measures = cell_measures(mesh)
    fractions = measures / step.sum_in_parents(measures)[parents]
    is_core = exponents < degree
    core_fractions = step.sum_in_parents(fractions * is_core)[parents]
    rates = 2 * np.minimum(exponents, degree) / mesh.dim
    return fractions ** (1 + rates) / np.where(is_core, core_fractions, 1)


def shares_after_raising(problem: Problem, degree: int, higher: int) -> ndarray:
    """Return the share of its error that each cell keeps at a higher degree: only p^-4λ at a singularity."""
    mesh = problem.mesh
    exponents = _corners(problem, higher).exponents_at_vertices(len(mesh.points))[mesh.cells].min(axis=1)
    return np.maximum((degree / higher) ** (4 * exponents), tuning.DEGREE_ERROR_LEFT ** (higher - degree))


def _corners(problem: Problem, degree: int) -> Corners:
    """Find the corners that hold the error back. From degree 3 on, even mild ones do."""
    return find_corners(problem, degree, with_mild=degree > 2)

"""Choosing the cells to refine."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.estimate.corners import find_corners, vertex_exponents
from pfem.fem.conforming import follow_jumps
from pfem.fem.problem import Problem
from pfem.mesh.geometry import cell_measures
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices

_SHARE = 0.4  # small, since a pass costs little, and many small passes follow a singularity best
_SMOOTH_GAIN = 0.05  # about what one degree more leaves of the error in a cell with no singularity
_MOST_PASSES = 20  # predictions drift, so a solve must follow


def dorfler_mark(indicators: ndarray, share: float) -> ndarray:
    """The fewest cells whose indicators make up this share of the total, largest first.

    >>> dorfler_mark(np.array([1.0, 6.0, 3.0]), 0.7).tolist()
    [1, 2]
    """
    order = np.argsort(-indicators, kind="stable")
    totals = np.cumsum(indicators[order])
    return order[: np.searchsorted(totals, share * totals[-1]) + 1]


def refinements(
    problem: Problem, degree: int, indicators: list[ndarray], reductions: list[float]
) -> Iterator[RefinementMap]:
    """Ever finer meshes, until each goal's indicators are predicted to have shrunk by its reduction.

    A pass costs far less than a solve, and a singularity needs many.
    """
    refinement = as_simplices(problem.mesh)
    counts = np.bincount(refinement.parents)
    predicted = np.array([(sizes / (sizes.sum() * counts))[refinement.parents] for sizes in indicators])
    for _ in range(_MOST_PASSES):
        open_goals = predicted[predicted.sum(axis=1) > reductions]
        if not len(open_goals):
            return
        step = refine_cells(
            refinement.fine, np.unique(np.concatenate([dorfler_mark(row, _SHARE) for row in open_goals]))
        )
        if step.fine is refinement.fine:
            return
        step = follow_jumps(problem.on(refinement.fine), step)
        refinement = refinement.then(step)
        yield refinement
        predicted = predicted[:, step.parents] * _inherited_shares(problem, degree, step)


def _inherited_shares(problem: Problem, degree: int, step: RefinementMap) -> ndarray:
    """The share of its parent's error that each cell keeps: it falls as h^2p, but only as h^2λ at a singularity."""
    mesh, parents = step.fine, step.parents
    measures = cell_measures(mesh)
    fractions = measures / np.bincount(parents, measures)[parents]
    exponents = _cell_exponents(problem.on(mesh), degree)
    is_core = exponents < degree
    core_fractions = np.bincount(parents, fractions * is_core)[parents]
    rates = 2 * np.minimum(exponents, degree) / mesh.dim
    return fractions ** (1 + rates) / np.where(is_core, core_fractions, 1)


def shares_after_raising(problem: Problem, degree: int, higher: int) -> ndarray:
    """The share of its error that each cell keeps at a higher degree. At a singularity it falls only as p^-4λ."""
    return np.maximum((degree / higher) ** (4 * _cell_exponents(problem, higher)), _SMOOTH_GAIN ** (higher - degree))


def _cell_exponents(problem: Problem, degree: int) -> ndarray:
    """The least λ at each cell's vertices. From degree 3 on, even mild corners hold the error back."""
    exponents = find_corners(problem, degree).exponents_at_vertices(len(problem.mesh.points))
    if degree > 2:
        exponents = np.minimum(exponents, vertex_exponents(problem))
    return exponents[problem.mesh.cells].min(axis=1)

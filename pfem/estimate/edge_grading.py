"""Grading the mean's mesh towards singular edges in 3D.

Halving cells follows an edge slowly, since it also cuts along the edge, where the solution is smooth. Grading does not,
but its thin cells cannot be halved well. So refinement goes on in a base mesh, which is graded afresh each time.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.corners import GRADED, find_corners
from pfem.estimate.marking import dorfler_mark
from pfem.fem.problem import Problem
from pfem.mesh.grading import grade
from pfem.mesh.mesh import Mesh
from pfem.mesh.refinement_map import RefinementMap


def choose_edges(problem: Problem, degree: int, indicators: list[ndarray]) -> tuple[Mesh, ndarray]:
    """Mark the edges that hold these errors. Return that base mesh, and the share of error that each cell keeps."""
    mesh = problem.mesh
    exponents = find_corners(problem, degree).exponents_at_vertices(len(mesh.points))
    is_singular = exponents < tuning.EDGE_EXPONENT_PER_DEGREE * min(degree, 3)
    before = mesh.point_arrays.get(GRADED, np.zeros(len(mesh.points))) > 0
    chosen, at_edges = np.zeros_like(before), is_singular[mesh.cells].any(axis=1)
    for sizes in indicators:
        if sizes[at_edges].sum() > tuning.EDGE_LEAST_SHARE * sizes.sum():
            chosen[mesh.cells[dorfler_mark(sizes, tuning.EDGE_MARKED_SHARE)]] = True
    chosen &= is_singular & ~before
    if not chosen.any():
        return mesh, np.ones(mesh.n_cells)
    marked = replace(mesh, point_arrays={**mesh.point_arrays, GRADED: (chosen | before).astype(float)})
    return marked, np.where(chosen[mesh.cells].any(axis=1), tuning.EDGE_ERROR_LEFT, 1)


def grade_edges(problem: Problem, degree: int) -> RefinementMap:
    """Grade a base mesh into the one that is solved on, at every vertex of a marked edge."""
    mesh = problem.mesh
    if GRADED not in mesh.point_arrays:
        return RefinementMap.unchanged(mesh)
    corners = find_corners(problem, degree)
    exponents = corners.exponents_at_vertices(len(mesh.points))
    levels = np.round(tuning.EDGE_LEVEL_FACTOR * degree / exponents).clip(1, tuning.EDGE_MOST_LEVELS)
    levels *= (exponents < tuning.EDGE_EXPONENT_PER_DEGREE * min(degree, 3)) & (mesh.point_arrays[GRADED] > 0)
    base = replace(mesh, point_arrays={**mesh.point_arrays, GRADED: levels})
    return grade(base, levels.astype(int), corners.ends, tuning.GRADING_RATIO)

"""Bisecting the slivers round a singular point, whose angles grading would keep at every level."""

from math import factorial

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.corners import Corners, distances_from_segments
from pfem.fem.problem import Problem
from pfem.mesh.geometry import cell_measures
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import refine_cells
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices

_MOST_ADDED_CELLS = 20_000


def without_slivers(problem: Problem, corners: Corners) -> RefinementMap | None:
    """Mend the cells round each point source, and round each corner in 2D that has a probe within their reach.

    Return None if there is nothing to mend. Other corners are left, since only a value near one feels those angles.
    """
    mesh, vertices = problem.mesh, problem.source_vertices
    if mesh.dim == 2 and problem.probes and len(graded := corners.ends[corners.depths > 0, 0]):
        places, probes = mesh.to_world(mesh.points[graded]), [np.pad(one, (0, 3)) for one in problem.probes]
        distances = np.min([np.linalg.norm(places - one[: places.shape[1]], axis=1) for one in probes], axis=0)
        vertices = np.union1d(vertices, graded[distances < _extents_at(mesh, graded)[1]]).astype(int)
    if mesh.dim == 1 or not len(vertices):
        return None
    heights, lengths = _extents_at(mesh, vertices)
    if not (has_slivers := lengths > tuning.SLIVER_ASPECT * heights).any():
        return None
    step, places = as_simplices(mesh), mesh.points[vertices[has_slivers]]
    for _ in range(tuning.SLIVER_MOST_BISECTIONS):
        marked = np.flatnonzero(_is_too_long(step.fine, places, heights[has_slivers])[step.fine.edges.ids].any(axis=1))
        if not len(marked) or step.fine.n_cells > mesh.n_cells + _MOST_ADDED_CELLS:
            break
        step = step.then(refine_cells(step.fine, marked))
    return step


def _is_too_long(mesh: Mesh, places: ndarray, heights: ndarray) -> ndarray:
    """Return which edges are long beside their distance from one of these places, plus the height there."""
    starts, ends = mesh.points[mesh.edge_ends.T]
    squares, found = np.vecdot(along := ends - starts, along), np.zeros(len(starts), dtype=bool)
    for place, height in zip(places, heights, strict=True):
        distances = distances_from_segments(place - starts, along)
        found |= squares > (tuning.SLIVER_ASPECT * (distances + height)) ** 2
    return found


def _extents_at(mesh: Mesh, vertices: ndarray) -> tuple[ndarray, ndarray]:
    """Return about the least height of the cells at each vertex, and their longest edge."""
    is_near = np.isin(mesh.cells, vertices).any(axis=1)
    cells, scale = mesh.cells[is_near], factorial(mesh.dim) if mesh.kind.is_simplex else 1
    ends = mesh.points[cells[:, np.array(mesh.kind.edges)]]
    lengths = np.linalg.norm(ends[:, :, 1] - ends[:, :, 0], axis=2).max(axis=1)
    least, longest = np.full(len(mesh.points), np.inf), np.zeros(len(mesh.points))
    np.minimum.at(least, cells, (scale * cell_measures(mesh)[is_near] / lengths ** (mesh.dim - 1))[:, None])
    np.maximum.at(longest, cells, lengths[:, None])
    return least[vertices], longest[vertices]

"""Places where two fixed values meet and differ. The flow through either boundary is infinite there."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import expressions_in
from pfem.fem.constraints import FixedValue
from pfem.fem.problem import Problem
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import positions, side_centres
from pfem.mesh.mesh import Mesh
from pfem.mesh.topology import number_keys, pair_keys

_REACHES = 2e-6, 4e-5  # the first is just past what `==` takes for equal


def corners_of(kind: CellType) -> tuple[ndarray, ndarray]:
    """Return the two ends and the two facets of each corner of a cell, which is a vertex in 2D and an edge in 3D."""
    ends = np.array(kind.edges if kind.dim == 3 else [(vertex, vertex) for vertex in range(len(kind.corners))])
    facets = [[i for i, facet in enumerate(kind.facets) if set(pair) <= set(facet)] for pair in ends.tolist()]
    return ends, np.array(facets)


@dataclass(frozen=True, eq=False)
class ValueJumps:
    """One row for each fixed side at each corner where the values differ."""

    problem: Problem
    sides: ndarray
    ends: ndarray
    values: ndarray
    points: ndarray

    def cause(self, sides: ndarray) -> str | None:
        """Say why the flow through these sides is infinite, if it is. Over both sides of a jump, it cancels."""
        inside, keys = np.isin(self.sides, sides), pair_keys(*self.ends.T)
        for row in np.flatnonzero(inside & np.isin(keys, keys[~inside]))[:1]:
            here, place = self.values[keys == keys[row]], self.problem.mesh.place(self.points[row])
            low, high = np.where(np.abs(here) > 1e-6 * np.ptp(here), here, 0)[[here.argmin(), here.argmax()]]
            return (
                f"the fixed value jumps from {low:g} to {high:g} at {place}, so the flow there is "
                "infinite. Leave a gap between the two boundaries, or give one a resistance"
            )
        return None


def find_jumps(problem: Problem) -> ValueJumps:
    """Find where a fixed value jumps: between two boundaries, or within one as in `where(y == 0, 1, 0)`."""
    mesh = problem.mesh
    fixed = [
        (wall.sides, value)
        for wall in problem.walls
        if isinstance(wall.constraint, FixedValue)
        for value in expressions_in(wall.constraint.value.formulas)
    ]
    if mesh.dim == 1 or (len(fixed) < 2 and not any(problem.scope.varies(value) for _, value in fixed)):
        return ValueJumps(problem, np.empty(0, int), np.empty((0, 2), int), np.empty(0), np.empty((0, mesh.dim)))
    rows = []
    for sides, value in fixed:
        sides, ends, points, inward = _rims(mesh, sides)
        rows.append((sides, ends, points, *(_limit(problem, value, points, reach * inward) for reach in _REACHES)))
    sides, ends, points, values, from_afar = map(np.concatenate, zip(*rows, strict=True))
    ends = mesh.joined_vertices(link for link in problem.tied_links if not any(link.shift))[ends]
    corners, gaps = number_keys(pair_keys(*ends.T)), []
    for limits in (values, from_afar):
        gaps.append(np.zeros(corners.count))
        np.maximum.at(gaps[-1], corners.ids, np.abs(limits - limits[corners.first][corners.ids]))
    # A steep but continuous value leaves a gap too, but one that closes towards the corner.
    differs = (gaps[0] > np.maximum(1e-6 * np.ptp(values) + 1e-13 * np.abs(values).max(), 0.9 * gaps[1]))[corners.ids]
    if problem.axisymmetric:
        differs &= points[:, 0] > mesh.precision * mesh.bounds[0, 1]
    return ValueJumps(problem, sides[differs], ends[differs], values[differs], points[differs])


def _rims(mesh: Mesh, sides: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Return for each corner of each side: the side, the corner's ends and middle, and the way into the side."""
    local_ends, local_facets = corners_of(mesh.kind)
    rims = np.array([np.flatnonzero((local_facets == facet).any(axis=1)) for facet in range(len(mesh.kind.facets))])
    cells, facets = mesh.split_sides(sides)
    cells, places = np.repeat(cells, rims.shape[1]), local_ends[rims[facets].ravel()]
    ends, points = mesh.cells[cells[:, None], places], positions(mesh, cells, mesh.kind.vertices[places].mean(axis=1))
    inward = np.repeat(side_centres(mesh, sides), rims.shape[1], axis=0) - points
    if mesh.dim == 3:
        along = mesh.points[ends[:, 1]] - mesh.points[ends[:, 0]]
        inward -= along * (np.vecdot(inward, along) / np.vecdot(along, along))[:, None]
    return np.repeat(sides, rims.shape[1]), ends, points, inward / np.linalg.norm(inward, axis=1, keepdims=True)


def _limit(problem: Problem, value: Expression, points: ndarray, offsets: ndarray) -> ndarray:
    """Return the value at the points, extrapolated from one side. The offsets are shares of the mesh's extent."""
    places = (problem.mesh.to_world(points + steps * problem.mesh.extent * offsets).T for steps in range(3))
    at, near, far = (problem.scope.evaluate(value, place, finite=False) for place in places)
    return np.broadcast_to(np.where(np.isfinite(near + far), 2 * near - far, at), len(points))

"""Places where two fixed values meet and differ. The flow through either boundary is infinite there."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.expressions import Expression
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import positions, side_centres
from pfem.mesh.mesh import Mesh
from pfem.mesh.topology import number_keys, pair_keys
from pfem.model.model import Model

_REACHES = 2e-6, 4e-5  # the first is just past what `==` takes for equal


def hinges_of(kind: CellType) -> tuple[ndarray, ndarray]:
    """A hinge is a vertex in 2D and an edge in 3D. For each of a cell's: its two ends, and the two facets at it."""
    ends = np.array(kind.edges if kind.dim == 3 else [(vertex, vertex) for vertex in range(len(kind.corners))])
    facets = [[i for i, facet in enumerate(kind.facets) if set(pair) <= set(facet)] for pair in ends.tolist()]
    return ends, np.array(facets)


@dataclass(frozen=True, eq=False)
class Jumps:
    """One row for each fixed side at each hinge where the values differ."""

    model: Model
    sides: ndarray
    ends: ndarray
    values: ndarray
    points: ndarray

    def cause(self, sides: ndarray) -> str | None:
        """Why the flow through these sides is infinite, if it is. Over both sides of a jump, it cancels."""
        inside, keys = np.isin(self.sides, sides), pair_keys(*self.ends.T)
        for row in np.flatnonzero(inside & np.isin(keys, keys[~inside]))[:1]:
            here, place = self.values[keys == keys[row]], self.model.mesh.place(self.points[row])
            low, high = np.where(np.abs(here) > 1e-6 * np.ptp(here), here, 0)[[here.argmin(), here.argmax()]]
            return (
                f"the fixed value jumps from {low:g} to {high:g} at {place}, so the flow there is "
                "infinite. Leave a gap between the two boundaries, or give one a resistance"
            )
        return None


def find_jumps(model: Model) -> Jumps:
    """Between two boundaries, or within one whose value is an expression like `where(y == 0, 1, 0)`."""
    mesh = model.mesh
    fixed = [(condition.sides, condition.data.value) for condition in model.conditions if condition.data.value]
    if mesh.dim == 1 or (len(fixed) < 2 and not any(model.scope.varies(value) for _, value in fixed)):
        return Jumps(model, np.empty(0, int), np.empty((0, 2), int), np.empty(0), np.empty((0, mesh.dim)))
    rows = []
    for sides, value in fixed:
        sides, ends, points, inward = _rims(mesh, sides)
        rows.append((sides, ends, points, *(_limit(model, value, points, reach * inward) for reach in _REACHES)))
    sides, ends, points, values, from_afar = map(np.concatenate, zip(*rows, strict=True))
    hinges, gaps = number_keys(pair_keys(*ends.T)), []
    for own in (values, from_afar):
        gaps.append(np.zeros(hinges.count))
        np.maximum.at(gaps[-1], hinges.ids, np.abs(own - own[hinges.first][hinges.ids]))
    # A steep but continuous value leaves a gap too, but one that closes towards the hinge.
    differs = (gaps[0] > np.maximum(1e-6 * np.ptp(values) + 1e-13 * np.abs(values).max(), 0.9 * gaps[1]))[hinges.ids]
    if model.axisymmetric:
        differs &= points[:, 0] > 1e-6 * mesh.bounds[0, 1]
    return Jumps(model, sides[differs], ends[differs], values[differs], points[differs])


def _rims(mesh: Mesh, sides: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """For each hinge of each side: the side, the hinge's ends and middle, and the unit vector from it into the side."""
    local_ends, local_facets = hinges_of(mesh.kind)
    rims = np.array([np.flatnonzero((local_facets == facet).any(axis=1)) for facet in range(len(mesh.kind.facets))])
    cells, facets = mesh.split_sides(sides)
    cells, own = np.repeat(cells, rims.shape[1]), local_ends[rims[facets].ravel()]
    ends, points = mesh.cells[cells[:, None], own], positions(mesh, cells, mesh.kind.vertices[own].mean(axis=1))
    inward = np.repeat(side_centres(mesh, sides), rims.shape[1], axis=0) - points
    if mesh.dim == 3:
        along = mesh.points[ends[:, 1]] - mesh.points[ends[:, 0]]
        inward -= along * (np.vecdot(inward, along) / np.vecdot(along, along))[:, None]
    return np.repeat(sides, rims.shape[1]), ends, points, inward / np.linalg.norm(inward, axis=1, keepdims=True)


def _limit(model: Model, value: Expression, points: ndarray, offsets: ndarray) -> ndarray:
    """The value at the points, extrapolated from one side. The offsets are shares of the mesh's extent."""
    places = (model.mesh.to_world(points + steps * model.mesh.extent * offsets).T for steps in range(3))
    at, near, far = (model.scope.evaluate(value, place, finite=False) for place in places)
    return np.broadcast_to(np.where(np.isfinite(near + far), 2 * near - far, at), len(points))

"""The parts of a mesh that a picture shows, as flat triangles that remember where in their cells they lie."""

from dataclasses import dataclass
from functools import reduce
from itertools import permutations

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CellPoints
from pfem.mesh.mesh import Mesh

_PIECES = 100_000  # Curved cells are divided into about this many, all together.
_ON_A_FACET = 1e-12  # A smaller distance in the reference cell is rounding.
# With a tet's corners in order of height and 1, 2 or 3 of them below a plane: the edges that each triangle cuts.
_CUTS = (
    (1, ((0, 1), (0, 2), (0, 3))),
    (2, ((0, 2), (0, 3), (1, 3))),
    (2, ((0, 2), (1, 3), (1, 2))),
    (3, ((0, 3), (1, 3), (2, 3))),
)


@dataclass(frozen=True, eq=False)
class Triangles:
    owners: ndarray  # the cell of each
    sides: ndarray | None  # the side of each, on a surface
    local: ndarray  # (triangles, 3, dim), in the reference cell
    points: ndarray  # (triangles, 3, dim)


def of_cells(mesh: Mesh) -> Triangles:
    """Divide the cells of a 2D mesh."""
    cells = np.arange(mesh.n_cells)
    owners, local, points = _placed(mesh, cells, *_lattice(mesh, mesh.kind, len(cells)))
    return Triangles(owners, None, local, points)


def of_surface(mesh: Mesh, is_visible: ndarray | None = None) -> Triangles:
    """Divide the outside of a 3D mesh, or of its visible cells."""
    assert mesh.kind.facet_type is not None
    sides = mesh.outer
    if is_visible is not None:
        sides = np.flatnonzero(is_visible.repeat(len(mesh.kind.facets)))
        numbers = mesh.facets.ids.ravel()[sides]
        sides = sides[np.bincount(numbers)[numbers] == 1]
    nodes, pieces = _lattice(mesh, mesh.kind.facet_type, len(sides))
    cells, facets = mesh.split_sides(sides)
    order = np.argsort(facets, kind="stable")
    parts = [_placed(mesh, cells[facets == f], _on_facet(mesh.kind, f, nodes), pieces) for f in np.unique(facets)]
    owners, local, points = map(np.concatenate, zip(*parts, strict=True))
    return Triangles(owners, np.repeat(sides[order], len(pieces)), local, points)


def of_slice(mesh: Mesh, axis: int, at: float, is_visible: ndarray | None = None) -> Triangles:
    """Cut a 3D mesh, or its visible cells, with the plane on which coordinate `axis` is `at`."""
    # Corner by corner, since NumPy is slow to reduce along a short axis.
    heights = mesh.points[:, axis][mesh.cells.T] if mesh.curved_nodes is None else mesh.curved_nodes[..., axis].T
    low, high = reduce(np.minimum, heights), reduce(np.maximum, heights)
    bulge = (high - low) / 4 * (mesh.curved_nodes is not None)
    cells = np.flatnonzero((low - bulge <= at) & (at <= high + bulge))
    cells = cells if is_visible is None else cells[is_visible[cells]]
    owners, local, points = _placed(mesh, cells, *_lattice(mesh, mesh.kind, len(cells)))
    order = np.argsort(points[..., axis], axis=1)[..., None]
    tets = np.take_along_axis(np.concatenate([local, points], axis=2), order, axis=1)
    below = (tets[..., 3 + axis] < at).sum(axis=1)
    cut_owners, corners = [], []
    for count, edges in _CUTS:
        start, end = (tets[below == count][:, ends] for ends in np.transpose(edges))
        share = (at - start[..., 3 + axis]) / (end - start)[..., 3 + axis]
        corners.append(start + share[..., None] * (end - start))
        cut_owners.append(owners[below == count])
    local, points = np.split(np.concatenate(corners), 2, axis=2)
    return Triangles(np.concatenate(cut_owners), None, local, points)


def side_lines(mesh: Mesh, sides: ndarray) -> ndarray:
    """Return the points (n, 2) of one line along the sides of a 2D mesh, broken by nan after each."""
    along = np.linspace(0, 1, 2 if mesh.curved_nodes is None else 9)[:, None]
    cells, facets = mesh.split_sides(sides)
    lines = np.full((len(sides), len(along) + 1, 2), np.nan)
    for facet in np.unique(facets):
        lines[facets == facet, :-1] = CellPoints(
            mesh, cells[facets == facet], _on_facet(mesh.kind, facet, along)
        ).coordinates.T
    return lines.reshape(-1, 2)


def cut_lines(mesh: Mesh, cut: Triangles, sides: ndarray) -> ndarray:
    """Return the points (n, 3) of one line along a slice's edges on these sides, broken by nan after each."""
    kind, lines = mesh.kind, []
    for facet, corners in enumerate(kind.facets):
        chosen = np.isin(cut.owners * len(kind.facets) + facet, sides)
        is_on = np.abs((cut.local[chosen] - kind.vertices[corners[0]]) @ kind.facet_normal(facet)) < _ON_A_FACET
        ends = cut.points[chosen][is_on & (is_on.sum(axis=1, keepdims=True) == 2)].reshape(-1, 2, 3)
        lines.append(np.pad(ends, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan))
    return np.concatenate(lines).reshape(-1, 3)


def _lattice(mesh: Mesh, kind: CellType, count: int) -> tuple[ndarray, ndarray]:
    """Divide a reference cell into simplices, finely enough to follow `count` of the mesh's cells."""
    divisions = (
        1 if mesh.affine.all() else int(np.clip((_PIECES / max(count, 1)) ** (1 / kind.dim), 1, 20 - 4 * kind.dim))
    )
    return divided(kind, divisions)


def divided(kind: CellType, divisions: int) -> tuple[ndarray, ndarray]:
    """Return points in a reference cell, and simplices among them, with this many along each edge."""
    # Kuhn's simplices: every path from each little cube's lowest corner to its highest, one axis at a time.
    axes = np.eye(kind.dim, dtype=int)
    paths = np.array([np.vstack([0 * axes[0], *steps]).cumsum(axis=0) for steps in permutations(axes)])
    lowest = np.array(list(np.ndindex(*[divisions] * kind.dim)))
    corners = (lowest[:, None, None] + paths).reshape(-1, kind.dim + 1, kind.dim)
    if kind.is_simplex:  # the part of the cube with x ≥ y ≥ z, sheared
        corners = -np.diff(corners, append=0)
        corners = corners[(corners >= 0).all(axis=(1, 2))]
    nodes, simplices = np.unique(corners.reshape(-1, kind.dim), axis=0, return_inverse=True)
    return nodes / divisions, simplices.reshape(corners.shape[:2])


def _on_facet(kind: CellType, facet: int, nodes: ndarray) -> ndarray:
    assert kind.facet_type is not None
    return kind.facet_type.shape(1, nodes) @ kind.vertices[list(kind.facets[facet])]


def _placed(mesh: Mesh, cells: ndarray, nodes: ndarray, simplices: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Place the simplices in each of the cells, and return their owners and their corners there and in space."""
    shape = (-1, simplices.shape[1], mesh.dim)
    points = CellPoints(mesh, cells, nodes).coordinates.T[:, simplices]
    local = np.broadcast_to(nodes[simplices], points.shape)
    return np.repeat(cells, len(simplices)), local.reshape(shape), points.reshape(shape)

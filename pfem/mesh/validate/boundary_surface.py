"""The outer surface of a mesh as flat patches (segments or triangles), and how two of them meet."""

import numpy as np
from numpy import ndarray

from pfem.mesh.geometry import CellPoints
from pfem.mesh.mesh import Mesh

# Surfaces touch within the rounding of the file or this share of the extent, which is the tolerance of CAD kernels.
_TOUCH_OF_EXTENT = 1e-7
# The tolerance stays under these shares of a patch's size and of its cell's depth, so that thin cells do not touch.
TOUCH_OF_SIZE = 2e-3
_TOUCH_OF_DEPTH = 0.1
_EDGE_MARGIN = 1e-3  # of the tolerance: enough that a crossing at the edge between two patches is in one of them
# Patches as second-order nodes of a facet, by its type and its degree. Both sides of a slit cut a quad alike.
_PATCHES = {
    ("line", 1): "01",
    ("line", 2): "02 21",
    ("triangle", 1): "012",
    ("triangle", 2): "035 314 542 345",
    ("quad", 1): "018 128 238 308",
    ("quad", 2): "048 418 158 528 268 638 378 708",
}


def dot(a: ndarray, b: ndarray) -> ndarray:
    return np.einsum("i...,i...->...", a, b)


def normals_of(corners: ndarray) -> ndarray:
    """Return unit normals (dim, n) of segments, triangles or quads (dim, corners, n)."""
    if len(corners) == 2:
        normals = np.array([corners[1, 1] - corners[1, 0], corners[0, 0] - corners[0, 1]])
    else:
        normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, -1] - corners[:, 1], axis=0)
    return normals / np.sqrt(dot(normals, normals))


class BoundarySurface:
    """The patches of the boundary, which are on the last axis of each array.

    `owners` are places in `mesh.outer`, and `tolerance` is the distance within which a patch touches another.
    """

    def __init__(self, mesh: Mesh, rounding: float) -> None:
        kind, facet_type = mesh.kind, mesh.kind.facet_type
        assert facet_type is not None
        nodes = [list(map(int, word)) for word in _PATCHES[facet_type.name, min(mesh.geometry_degree, 2)].split()]
        weights = facet_type.shape(1, facet_type.nodes(2))[nodes]
        cells, facets = mesh.split_sides(mesh.outer)
        parts = []
        for number, facet in enumerate(kind.facets):
            places = np.flatnonzero(facets == number)
            for local in weights @ kind.vertices[list(facet)]:
                points = CellPoints(mesh, cells[places], np.vstack([local, kind.centre])).coordinates
                middle = CellPoints(mesh, cells[places], local.mean(axis=0, keepdims=True))
                # The gradient of the reference height over the facet points outward, and is one over the cell's depth.
                parts.append((places, points, np.tensordot(kind.facet_normal(number), middle.inverse, 1)[:, 0]))
        self.owners, points, outward = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        self.corners, self.cell_centres = points[:, :-1], points[:, -1]
        self.centres = self.corners.mean(axis=1)
        normals = normals_of(self.corners)
        self.normals = normals * np.where(dot(normals, outward) < 0, -1, 1)
        depths = 1 / np.sqrt(dot(outward, outward))
        # Boxes along the model's own walls are much tighter round a tilted plate than boxes along the axes.
        first = self.normals[:, depths.argmin()]
        second = self.normals[:, np.abs(first @ self.normals).argmin()]
        turned = np.tensordot(np.linalg.qr(np.column_stack([first, second]), mode="complete")[0].T, self.corners, 1)
        self.low, self.high = turned.min(axis=1), turned.max(axis=1)
        self.sizes = (self.high - self.low).max(axis=0)
        self.tolerance = np.minimum(
            max(2 * rounding, _TOUCH_OF_EXTENT * mesh.extent),
            np.minimum(TOUCH_OF_SIZE * self.sizes, _TOUCH_OF_DEPTH * depths),
        )

    def heights(self, points: ndarray, patches: ndarray) -> ndarray:
        return dot(points - self.centres[:, patches], self.normals[:, patches])

    def covers(self, points: ndarray, patches: ndarray, margin: ndarray | float) -> ndarray:
        """Return whether points (dim, n) lie over patches (n,), or within a margin of that."""
        corners, centres = self.corners[:, :, patches], self.centres[:, patches]
        inside = np.ones(len(patches), dtype=bool)
        for i in range(len(corners)):
            inward = centres - corners[:, i]
            if len(corners) == 3:
                edge = corners[:, i - 1] - corners[:, i]
                inward -= edge * (dot(inward, edge) / dot(edge, edge))
            inside &= dot(points - corners[:, i], inward) >= -margin * np.sqrt(dot(inward, inward))
        return inside

    def holds(self, points: ndarray, patches: ndarray, tolerance: ndarray) -> ndarray:
        return (np.abs(self.heights(points, patches)) <= tolerance) & self.covers(points, patches, tolerance)

    def crossings(self, a: ndarray, b: ndarray, tolerance: ndarray) -> tuple[ndarray, ndarray]:
        """Return the pairs in which an edge of patch `a` goes through patch `b`, and the points (dim, n) where."""
        heights = [self.heights(self.corners[:, i, a], b) for i in range(len(self.corners))]
        found = []
        for i in range(len(heights)):
            start, end = heights[i - 1], heights[i]
            pairs = np.flatnonzero((start * end < 0) & (np.minimum(np.abs(start), np.abs(end)) > tolerance))
            share, corners = start[pairs] / (start - end)[pairs], self.corners[:, :, a[pairs]]
            points = corners[:, i - 1] * (1 - share) + corners[:, i] * share
            hit = self.covers(points, b[pairs], _EDGE_MARGIN * tolerance[pairs])
            found.append((pairs[hit], points[:, hit]))
        pairs, points = (np.concatenate(arrays, axis=-1) for arrays in zip(*found, strict=True))
        return pairs, points

"""Where Gmsh and Exodus put the nodes of cells of order 3 and more."""

from functools import cache

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.smooth.blending import blend

_GMSH_EDGES = {
    "line": "01",
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tet": "01 12 20 30 32 31",
    "hex": "01 03 04 12 15 23 26 37 45 47 56 67",
}
_GMSH_FACES = {"tet": "021 013 032 312", "hex": "0321 0154 0473 1265 2376 4567"}


def _along(corners: ndarray, edges: str, order: int) -> list[ndarray]:
    steps = np.arange(1, order)[:, None] / order
    ends = corners[[list(map(int, edge)) for edge in edges.split()]]
    return [start + steps * (end - start) for start, end in ends]


@cache
def gmsh_lattice(name: str, order: int) -> ndarray:
    """Return reference points (nodes, dim): vertices, edges, then each face and the inside as a lower-order cell."""
    kind = CELL_TYPES[name]
    if order == 0:
        return kind.centre[None]
    parts = [kind.vertices, *_along(kind.vertices, _GMSH_EDGES[name], order)]

    def inside(name: str) -> ndarray:
        lower = order - (CELL_TYPES[name].dim + 1 if CELL_TYPES[name].is_simplex else 2)
        return (1 + lower * gmsh_lattice(name, lower)) / order if lower >= 0 else np.empty((0, CELL_TYPES[name].dim))

    for face in _GMSH_FACES.get(name, "").split():
        assert kind.facet_type is not None
        parts.append(kind.facet_type.shape(1, inside(kind.facet_type.name)) @ kind.vertices[list(map(int, face))])
    return np.concatenate(parts + [inside(name)] * (kind.dim > 1))


@cache
def exodus_lattice(name: str) -> ndarray:
    """Return the lattice of order 3. A solid lists its bottom edges, uprights by layer, top edges, then its layers."""
    if name == "tet":
        vertices = CELL_TYPES[name].vertices
        uprights = np.swapaxes(_along(vertices, "03 13 23", 3), 0, 1)
        return np.concatenate([vertices, *_along(vertices, "01 12 20", 3), *uprights])
    if name != "hex":
        return gmsh_lattice(name, 3)
    layer = gmsh_lattice("quad", 3)
    ring = layer[4:12]
    pieces = [(layer[:4], 0), (layer[:4], 3), (ring, 0), (layer[:4], 1), (layer[:4], 2), (ring, 3)]
    pieces += [(layer[12:], 0), (layer[4:], 1), (layer[4:], 2), (layer[12:], 3)]
    return np.concatenate([np.column_stack([points, np.full(len(points), height / 3)]) for points, height in pieces])


def completion(name: str, order: int, lattice: ndarray) -> ndarray:
    """Return the matrix from the positions of a file's nodes to those of the full cell, in pfem's order.

    Where a file has nodes on the edges alone, the rest follow those smoothly.
    """
    kind = CELL_TYPES[name]
    matches = np.abs(kind.nodes(order)[:, None] - lattice).sum(axis=2) < 1e-9
    if matches.any(axis=1).all():
        return matches.astype(float)
    return blend(kind, order, matches[None].astype(float), matches.any(axis=1)[None])[0]

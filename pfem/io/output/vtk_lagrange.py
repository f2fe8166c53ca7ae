"""VTK's cell for each of pfem's, and the order of its nodes."""

from functools import cache
from itertools import product

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CellType
from pfem.mesh.lattices import gmsh_lattice

# Linear, quadratic, and Lagrange of any degree.
_TYPES = {"line": (3, 21, 68), "triangle": (5, 22, 69), "quad": (9, 28, 70), "tet": (10, 24, 71), "hex": (12, 29, 72)}
# The edges and faces, each by its first vertex and then the ends of its axes. The last two edges of the hex are in the
# order of files of version 1.0, which newer readers swap.
_PARTS = {
    "line": "01",
    "triangle": "01 12 20 012",
    "quad": "01 12 32 03 013",
    "tet": "01 12 20 03 13 23 013 231 032 021 0123",
    "hex": "01 12 32 03 45 56 76 47 04 15 37 26 034 125 014 327 013 457 0134",
}


def vtk_type(kind: CellType, degree: int) -> int:
    return _TYPES[kind.name][min(degree, 3) - 1]


@cache
def vtk_order(kind: CellType, degree: int) -> ndarray:
    """Return, for each node of VTK's cell, its place among `kind.nodes(degree)`. The degree is at most 4."""
    if degree < 3:
        return np.arange(len(kind.nodes(degree)))
    points = [kind.vertices]
    for part in _PARTS[kind.name].split():
        origin, *ends = kind.vertices[list(map(int, part))]
        points.append(origin + _inside(len(ends), degree, kind.is_simplex) @ (np.array(ends) - origin))
    return np.abs(np.concatenate(points)[:, None] - kind.nodes(degree)).sum(axis=2).argmin(axis=1)


def _inside(dim: int, degree: int, is_simplex: bool) -> ndarray:
    """Return the nodes inside a reference cell: in a box row by row, and in a simplex as a smaller simplex."""
    if dim == 1 or not is_simplex:
        return np.array(list(product(range(1, degree), repeat=dim)))[:, ::-1] / degree
    lower = degree - dim - 1
    if lower < 0:
        return np.empty((0, dim))
    return (1 + lower * gmsh_lattice("triangle" if dim == 2 else "tet", lower)) / degree

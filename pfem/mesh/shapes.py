"""The cells that files hold, wedges, pyramids and serendipity cells among them. Nodes are in VTK's order."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CELL_TYPES, Entities


@dataclass(frozen=True)
class Shape:
    name: str
    corners: Entities
    facets: Entities
    supports: Entities  # for each node of the full second-order cell, the vertices that it lies between
    node_counts: tuple[int, ...]  # a cell with fewer nodes has the first ones

    @property
    def dim(self) -> int:
        return len(self.corners[0])

    @property
    def size(self) -> int:
        return len(self.corners)

    @property
    def nodes(self) -> ndarray:
        return np.array([np.mean([self.corners[i] for i in support], axis=0) for support in self.supports])

    def weights(self, count: int, local: ndarray) -> ndarray:
        """Return the shape functions (..., count) of the cell with this many nodes, at reference points (..., dim)."""
        return self._basis(count, local) @ np.linalg.inv(self._basis(count, self.nodes[:count]))

    def places(self, listed: str) -> list[int]:
        """Return each node's place in a format that lists them so: "0 1 01" is two vertices and the node between."""
        theirs = [set(support) for support in _entities(listed)]
        return [theirs.index(set(support)) for support in self.supports[: len(theirs)]]

    def _basis(self, count: int, local: ndarray) -> ndarray:
        degree = 1 if count == self.size else 2
        if self.name == "pyramid":
            return _pyramid_basis(local)[..., :count]
        powers = np.array(list(product(range(degree + 1), repeat=self.dim)))
        # The degree in each factor of the cell: a wedge is a triangle times a line.
        factors = {"quad": powers, "hex": powers, "wedge": np.column_stack([powers[:, :2].sum(axis=1), powers[:, -1]])}
        degrees = factors.get(self.name, powers.sum(axis=1, keepdims=True))
        squares = 1 if count < len(self.supports) else self.dim
        powers = powers[(degrees <= degree).all(axis=1) & ((degrees == 2).sum(axis=1) <= squares)]
        return (local[..., None, :] ** powers).prod(axis=-1)


def _pyramid_basis(local: ndarray) -> ndarray:
    """Return rational functions, which are polynomials of the usual degree on each face."""
    x, y, z = np.moveaxis(local, -1, 0)
    below = np.maximum(1 - z, 1e-30)
    r = x * y / below
    return np.stack([z**0, x, y, z, r, x * x, y * y, z * z, x * y, x * z, y * z, r * x, r * y, r * r], axis=-1)


def _entities(listed: str) -> Entities:
    return tuple(tuple(map(int, word)) for word in listed.split())


def _shape_of(name: str, *node_counts: int) -> Shape:
    kind = CELL_TYPES[name]
    return Shape(name, kind.corners, kind.facets, kind.node_supports(2), node_counts)


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("vertex", ((),), (), ((0,),), (1,)),
        _shape_of("line", 2, 3),
        _shape_of("triangle", 3, 6),
        _shape_of("quad", 4, 8, 9),
        _shape_of("tet", 4, 10),
        _shape_of("hex", 8, 20, 27),
        Shape(
            "wedge",
            _entities("000 100 010 001 101 011"),
            _entities("012 345 0143 1254 2035"),
            _entities("0 1 2 3 4 5 01 12 20 34 45 53 03 14 25 0143 1254 2035"),
            (6, 15, 18),
        ),
        Shape(
            "pyramid",
            _entities("000 100 110 010 001"),
            _entities("0123 014 124 234 304"),
            _entities("0 1 2 3 4 01 12 23 30 04 14 24 34 0123"),
            (5, 13, 14),
        ),
    )
}

"""Reference cells and their Lagrange shape functions. Up to degree 2, nodes are in VTK's order."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy import ndarray

Entities = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class CellType:
    name: str
    corners: Entities
    edges: Entities
    facets: Entities  # the vertices of a quadrilateral facet go round it
    facet_type: "CellType | None"

    @property
    def dim(self) -> int:
        return len(self.corners[0])

    @property
    def is_simplex(self) -> bool:
        return len(self.corners) == self.dim + 1

    @property
    def vertices(self) -> ndarray:
        return np.array(self.corners, dtype=float)

    @property
    def centre(self) -> ndarray:
        return self.vertices.mean(axis=0)

    @property
    def axis_ends(self) -> list[int]:
        """The vertex at the end of each reference axis; vertex 0 is the origin."""
        return [self.corners.index(tuple(axis)) for axis in np.eye(self.dim, dtype=int).tolist()]

    def nodes(self, degree: int) -> ndarray:
        """Reference coordinates of the nodes: vertices, then those inside edges, faces and the cell."""
        return _lattice(self, degree)[0]

    def node_supports(self, degree: int) -> Entities:
        """For each node, the vertices of the vertex, edge, face or cell that it lies inside."""
        return _lattice(self, degree)[1]

    def facet_nodes(self, degree: int) -> ndarray:
        """For each facet, the nodes that lie on it."""
        supports = self.node_supports(degree)
        return np.array(
            [[i for i, support in enumerate(supports) if set(support) <= set(facet)] for facet in self.facets]
        )

    def shape(self, degree: int, local: ndarray) -> ndarray:
        """Shape functions (..., nodes) at reference points (..., dim)."""
        return _monomials(_powers(self, degree), local) @ _coefficients(self, degree)

    def shape_gradients(self, degree: int, local: ndarray) -> ndarray:
        """Reference gradients (dim, ..., nodes) at reference points (..., dim)."""
        return np.moveaxis(np.tensordot(_monomials(_powers(self, degree), local), _slopes(self, degree), 1), -2, 0)

    def clip(self, local: ndarray) -> ndarray:
        """A point of the cell near each given one, and equal to it where that is inside."""
        inside = np.clip(local, 0, 1)
        return inside / np.maximum(inside.sum(axis=-1, keepdims=True), 1) if self.is_simplex else inside

    def facet_normal(self, facet: int) -> ndarray:
        """The outward normal, as long as the facet is large next to its own reference cell."""
        points = self.vertices[list(self.facets[facet])]
        spans = points[[1, -1][: self.dim - 1]] - points[0]
        normal = np.array([(-1) ** i * np.linalg.det(np.delete(spans, i, axis=1)) for i in range(self.dim)])
        return normal * np.sign(normal @ (points[0] - self.centre))


@cache
def _powers(kind: CellType, degree: int) -> ndarray:
    return np.array([p for p in product(range(degree + 1), repeat=kind.dim) if not kind.is_simplex or sum(p) <= degree])


def _monomials(powers: ndarray, local: ndarray) -> ndarray:
    # Centred, which keeps the Vandermonde matrix well conditioned.
    centred = np.moveaxis(2 * np.asarray(local, dtype=float) - 1, -1, 0)
    table = np.ones((powers.max() + 1, *centred.shape))
    for power in range(1, len(table)):
        table[power] = table[power - 1] * centred
    result = table[powers[:, 0], 0]
    for axis in range(1, len(centred)):
        result *= table[powers[:, axis], axis]
    return np.moveaxis(result, 0, -1)


@cache
def _coefficients(kind: CellType, degree: int) -> ndarray:
    return np.linalg.inv(_monomials(_powers(kind, degree), kind.nodes(degree)))


@cache
def _slopes(kind: CellType, degree: int) -> ndarray:
    """Monomial coefficients (monomials, dim, nodes) of the shape functions' derivatives."""
    powers = _powers(kind, degree)
    lowered = powers[:, None, :] - np.eye(kind.dim, dtype=int)
    derivative = 2 * powers * (powers[:, None, None, :] == lowered).all(axis=-1)
    return np.einsum("mka,kn->man", derivative, _coefficients(kind, degree))


@cache
def _lattice(kind: CellType, degree: int) -> tuple[ndarray, Entities]:
    if degree == 1:
        return kind.vertices, tuple((i,) for i in range(len(kind.corners)))
    points = _powers(kind, degree) / degree
    touched = [set(np.flatnonzero(row > 1e-9).tolist()) for row in kind.shape(1, points)]
    whole = tuple(range(len(kind.corners)))
    entities = [*kind.node_supports(1), *kind.edges, *kind.facets, whole]
    homes = np.array([[set(entity) for entity in entities].index(vertices) for vertices in touched])
    order = np.argsort(homes, kind="stable")
    return points[order], tuple(entities[home] for home in homes[order])


LINE = CellType("line", ((0,), (1,)), ((0, 1),), ((0,), (1,)), None)
_TRIANGLE_SIDES = ((0, 1), (1, 2), (2, 0))
TRIANGLE = CellType("triangle", ((0, 0), (1, 0), (0, 1)), _TRIANGLE_SIDES, _TRIANGLE_SIDES, LINE)
_QUAD_SIDES = ((0, 1), (1, 2), (2, 3), (3, 0))
QUAD = CellType("quad", ((0, 0), (1, 0), (1, 1), (0, 1)), _QUAD_SIDES, _QUAD_SIDES, LINE)
TET = CellType(
    "tet",
    ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)),
    (*_TRIANGLE_SIDES, (0, 3), (1, 3), (2, 3)),
    ((0, 1, 3), (1, 2, 3), (2, 0, 3), (0, 2, 1)),
    TRIANGLE,
)
HEX = CellType(
    "hex",
    tuple((*corner, z) for z in (0, 1) for corner in QUAD.corners),
    (*_QUAD_SIDES, (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)),
    ((0, 4, 7, 3), (1, 2, 6, 5), (0, 1, 5, 4), (3, 7, 6, 2), (0, 3, 2, 1), (4, 5, 6, 7)),
    QUAD,
)
CELL_TYPES = {kind.name: kind for kind in (LINE, TRIANGLE, QUAD, TET, HEX)}
SIMPLICES = {1: LINE, 2: TRIANGLE, 3: TET}

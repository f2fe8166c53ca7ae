"""Reference cells and their Lagrange shape functions. Up to degree 2, nodes are in VTK's order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import product

import numpy as np
from numpy import ndarray

Entities = tuple[tuple[int, ...], ...]
_MANY_NUMBERS = 30_000  # in points that differ from cell to cell, as those of a split Gauss rule do
_HIGHEST_BY_POWERS = 3  # the degree up to which monomials lose next to no digits
_FEW_POINTS = 128  # as in a quadrature rule, whose tables are asked for again and again


@dataclass(frozen=True)
class CellType:
    name: str
    corners: Entities
    edges: Entities
    facets: Entities  # the vertices of a quadrilateral facet go round it
    facet_type: "CellType | None"

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def dim(self) -> int:
        return len(self.corners[0])

    @property
    def is_simplex(self) -> bool:
        return len(self.corners) == self.dim + 1

    @property
    def vertices(self) -> ndarray:
        return self.nodes(1)

    @property
    def centre(self) -> ndarray:
        return self.vertices.mean(axis=0)

    @property
    def axis_ends(self) -> list[int]:
        """The vertex at the end of each reference axis; vertex 0 is the origin."""
        return [self.corners.index(tuple(int(a == b) for b in range(self.dim))) for a in range(self.dim)]

    def nodes(self, degree: int) -> ndarray:
        """Return the nodes' reference coordinates: vertices, then those inside edges, faces and the cell."""
        return _lattice(self, degree)[0]

    def node_supports(self, degree: int) -> Entities:
        """Return, for each node, the vertices of the vertex, edge, face or cell that it lies inside."""
        return _lattice(self, degree)[1]

    def facet_nodes(self, degree: int) -> ndarray:
        """Return, for each facet, the nodes that lie on it."""
        return _facet_nodes(self, degree)

    def shape(self, degree: int, local: ndarray) -> ndarray:
        """Return shape functions (..., nodes) at reference points (..., dim)."""
        return _table(_shapes, self, degree, local)

    def shape_gradients(self, degree: int, local: ndarray) -> ndarray:
        """Return reference gradients (dim, ..., nodes) at reference points (..., dim)."""
        return _table(_shape_gradients, self, degree, local)

    def in_cells(self, degree: int, local: ndarray, nodal: ndarray, is_gradient: bool = False) -> ndarray:
        """Return polynomials with values (nodes, cells), or their gradients, at each cell's points (q, cells, dim)."""
        tabulate = _shape_gradients if is_gradient else _shapes
        if degree > _HIGHEST_BY_POWERS or degree == 1:
            return np.einsum("...qnb,bn->...qn", _table(tabulate, self, degree, local), nodal)
        coefficients = _in_powers(tabulate, self, degree, 2) @ (nodal - nodal[0])
        found = np.einsum("qnb,...bn->...qn", _by_powers(self, degree, local), coefficients)
        return found if is_gradient else found + nodal[0]

    def moments(self, degree: int, local: ndarray, weights: ndarray, is_gradient: bool = False) -> ndarray:
        """Apply the transpose of `in_cells` to weights (q, cells) or (dim, q, cells), which gives (cells, nodes)."""
        tabulate, by_cell = _shape_gradients if is_gradient else _shapes, local.swapaxes(0, 1)
        weights = weights.reshape(-1, *weights.shape[-2:]).transpose(2, 0, 1)
        if degree > _HIGHEST_BY_POWERS:
            tables = tabulate(self, degree, by_cell)
            return np.einsum("caq,acqn->cn", weights, tables.reshape(-1, *tables.shape[-3:]))
        of_powers = (weights @ _by_powers(self, degree, by_cell)).reshape(len(weights), -1)
        return np.asarray(of_powers @ _in_powers(tabulate, self, degree, 2).reshape(of_powers.shape[1], -1))

    def clip(self, local: ndarray) -> ndarray:
        """Return a point of the cell near each given one, and equal to it where that is inside."""
        inside = np.clip(local, 0, 1)
        return inside / np.maximum(inside.sum(axis=-1, keepdims=True), 1) if self.is_simplex else inside

    def facet_normal(self, facet: int) -> ndarray:
        """Return the outward normal, as long as the facet is large next to its own reference cell."""
        return _facet_normal(self, facet).copy()


Tabulate = Callable[[CellType, int, ndarray], ndarray]


def _table(tabulate: Tabulate, kind: CellType, degree: int, local: ndarray) -> ndarray:
    local = np.asarray(local, dtype=float)
    if local.ndim > 2 and local.size > _MANY_NUMBERS and 1 < degree <= _HIGHEST_BY_POWERS:
        return _by_powers(kind, degree, local) @ _in_powers(tabulate, kind, degree, local.ndim)
    if local.ndim > 2 or len(local) > _FEW_POINTS:
        return tabulate(kind, degree, local)
    return _kept_table(tabulate, kind, degree, local.shape, local.tobytes()).copy()


def _by_powers(kind: CellType, degree: int, local: ndarray) -> ndarray:
    """Return the monomials (..., nodes) about the cell's centre. A product with them is far quicker for many points."""
    offsets = [local[..., axis] - centre for axis, centre in enumerate(kind.centre)]
    powers = _powers(kind, degree).tolist()
    found = np.empty((len(powers), *local.shape[:-1]))
    found[0] = 1
    for row, power in enumerate(powers[1:], 1):
        axis = int(np.flatnonzero(power)[0])
        lower = powers.index([one - (place == axis) for place, one in enumerate(power)])
        np.multiply(found[lower], offsets[axis], out=found[row])
    return np.moveaxis(found, 0, -1)


@cache
def _in_powers(tabulate: Tabulate, kind: CellType, degree: int, ndim: int) -> ndarray:
    """Return the coefficients of a table in those monomials, shaped to multiply points that have `ndim` axes."""
    nodes = kind.nodes(degree)
    found = np.linalg.solve(_by_powers(kind, degree, nodes), tabulate(kind, degree, nodes))
    return found if found.ndim == 2 else found.reshape(kind.dim, *[1] * (ndim - 2), *found.shape[1:])


@lru_cache(maxsize=256)
def _kept_table(tabulate: Tabulate, kind: CellType, degree: int, shape: tuple[int, ...], points: bytes) -> ndarray:
    return tabulate(kind, degree, np.frombuffer(points).reshape(shape))


def _shapes(kind: CellType, degree: int, local: ndarray) -> ndarray:
    if degree == 1 and kind.is_simplex:  # each has a single factor, which is a height itself
        offsets, slopes = _heights(kind)
        return np.roll(offsets, 1) + local @ np.roll(slopes, 1, axis=1)
    factors = _factors(kind, degree, local)[0]
    return np.ascontiguousarray(np.moveaxis(reduce(np.multiply, factors), 0, -1))


def _shape_gradients(kind: CellType, degree: int, local: ndarray) -> ndarray:
    factors, slopes = _factors(kind, degree, local, with_slopes=True)
    terms = [reduce(np.multiply, factors[:i] + factors[i + 1 :], slope) for i, slope in enumerate(slopes)]
    return np.ascontiguousarray(np.moveaxis(np.tensordot(_heights(kind)[1], terms, 1), 1, -1))


def _shared(array: ndarray) -> ndarray:
    array.flags.writeable = False
    return array


@cache
def _facet_nodes(kind: CellType, degree: int) -> ndarray:
    supports = kind.node_supports(degree)
    nodes = [[i for i, support in enumerate(supports) if set(support) <= set(facet)] for facet in kind.facets]
    return _shared(np.array(nodes))


@cache
def _facet_normal(kind: CellType, facet: int) -> ndarray:
    points = kind.vertices[list(kind.facets[facet])]
    spans = points[[1, -1][: kind.dim - 1]] - points[0]
    normal = np.array([(-1) ** i * np.linalg.det(np.delete(spans, i, axis=1)) for i in range(kind.dim)])
    return normal * np.sign(normal @ (points[0] - kind.centre))


@cache
def _powers(kind: CellType, degree: int) -> ndarray:
    return np.array([p for p in product(range(degree + 1), repeat=kind.dim) if not kind.is_simplex or sum(p) <= degree])


@cache
def _heights(kind: CellType) -> tuple[ndarray, ndarray]:
    """Return `offsets` and `slopes`, so that `offsets + local @ slopes` is the height from 0 to 1 above each facet."""
    opposite = -np.ones((kind.dim, 1)) if kind.is_simplex else -np.eye(kind.dim)
    return np.repeat([0.0, 1.0], opposite.shape), np.hstack([np.eye(kind.dim), opposite])


@cache
def _levels(kind: CellType, degree: int) -> ndarray:
    """Return how many layers of nodes lie between each facet and each node, as (facets, nodes)."""
    offsets, slopes = _heights(kind)
    return np.rint(degree * (offsets + kind.nodes(degree) @ slopes)).astype(int).T


def _factors(
    kind: CellType, degree: int, local: ndarray, with_slopes: bool = False
) -> tuple[list[ndarray], list[ndarray]]:
    """Return each shape function's factor (nodes, ...) for each facet, which is 0 on the layers up to its node.

    A product of these costs little more than its own size, and loses no digits at high degrees.
    """
    offsets, slopes = _heights(kind)
    heights = degree * np.moveaxis(offsets + local @ slopes, -1, 0)
    values = np.ones((degree + 1, *heights.shape))
    rates = np.zeros(values.shape if with_slopes else 0)
    for level in range(degree):
        step = (heights - level) / (level + 1)
        values[level + 1] = values[level] * step
        if with_slopes:
            rates[level + 1] = rates[level] * step + values[level] * (degree / (level + 1))
    levels = list(enumerate(_levels(kind, degree)))
    return [values[row, i] for i, row in levels], [rates[row, i] for i, row in levels if with_slopes]


@cache
def _lattice(kind: CellType, degree: int) -> tuple[ndarray, Entities]:
    if degree == 1:
        return _shared(np.array(kind.corners, dtype=float)), tuple((i,) for i in range(len(kind.corners)))
    points = _powers(kind, degree) / degree
    touched = [set(np.flatnonzero(row > 1e-9).tolist()) for row in kind.shape(1, points)]
    whole = tuple(range(len(kind.corners)))
    entities = [*kind.node_supports(1), *kind.edges, *kind.facets, whole]
    homes = np.array([[set(entity) for entity in entities].index(vertices) for vertices in touched])
    order = np.argsort(homes, kind="stable")
    return _shared(points[order]), tuple(entities[home] for home in homes[order])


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

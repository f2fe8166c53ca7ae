"""The facets that bound a body or part its materials, and the angles at which they meet."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.mesh.cells import QUAD, CellType
from pfem.mesh.groups import materials_of, sides_among
from pfem.mesh.mesh import Mesh
from pfem.mesh.topology import entity_keys

_MOST_NOISE = 0.01  # radians: rounding is only guessed, and never explains a larger kink


def unit(vectors: ndarray) -> ndarray:
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-300)[..., None]


def equal_pairs(keys: ndarray) -> ndarray:
    """Return the places (n, 2) of the keys that occur exactly twice."""
    order = np.argsort(keys)
    same = np.concatenate([[False], np.diff(keys[order]) == 0, [False]])
    twice = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])
    return np.column_stack([order[twice], order[twice + 1]])


@dataclass(frozen=True, eq=False)
class Walls:
    """Facets in 2D or 3D. A *hinge* is a vertex (in 2D) or an edge (in 3D) at which two of them meet."""

    kind: CellType  # of the facets
    vertices: ndarray  # (facets, vertices)
    nodes: ndarray  # (facets, nodes, dim), at `kind.nodes(degree)`
    degree: int
    order: int  # 1 if only the vertices are known to lie on the true wall, and otherwise `degree`
    normals: ndarray  # (facets, dim), outward
    is_outer: ndarray
    rounding: float
    entities: ndarray | None  # (points, 2): the dimension and the tag of the CAD entity that holds each point

    @property
    def dim(self) -> int:
        return self.kind.dim + 1

    @cached_property
    def samples(self) -> ndarray:
        """The nodes that lie on the true wall. The middle of a second-order quad may have been filled in."""
        count = 8 if (self.kind, self.order) == (QUAD, 2) else len(self.kind.nodes(self.order))
        return self.nodes[:, :count]

    @cached_property
    def centres(self) -> ndarray:
        return self.kind.shape(self.degree, self.kind.centre) @ self.nodes

    @cached_property
    def sizes(self) -> ndarray:
        arms = self.nodes[:, : self.vertices.shape[1]] - self.centres[:, None]
        return 2 * np.sqrt(np.vecdot(arms, arms).max(axis=1))

    @cached_property
    def bulges(self) -> ndarray:
        """How far each facet is from flat."""
        return np.ptp(np.vecdot(self.samples - self.centres[:, None], self.normals[:, None]), axis=1)

    @cached_property
    def rims(self) -> ndarray:
        """The vertices (facets × rims of a facet, dim - 1) of each facet's ends or edges."""
        return self.vertices[:, np.array(self.kind.facets)].reshape(-1, self.kind.dim)

    @cached_property
    def hinges(self) -> ndarray:
        """Pairs of places in `rims`. An outer wall goes on past the interfaces that end on it."""
        return equal_pairs(2 * entity_keys(self.rims) + np.repeat(self.is_outer, len(self.kind.facets)))

    @cached_property
    def pairs(self) -> ndarray:
        """The two facets at each hinge."""
        return self.hinges // len(self.kind.facets)

    @cached_property
    def _arms(self) -> ndarray:
        """The tangents (hinges, 2, dim) that lead from the middle of a hinge straight into its two facets."""
        kind = self.kind
        ends = kind.vertices[np.array(kind.facets)]
        slopes, offsets = kind.shape_gradients(self.degree, ends.mean(axis=1)), self.nodes - self.nodes[:, :1]
        arms, along = (
            np.einsum("ra,arn->rn", direction, slopes) @ offsets
            for direction in (kind.centre - ends.mean(axis=1), ends[:, -1] - ends[:, 0])
        )
        along = unit(along)
        return (arms - along * np.vecdot(arms, along)[..., None]).reshape(-1, self.dim)[self.hinges]

    @cached_property
    def kinks(self) -> ndarray:
        """The angle by which the wall turns at each hinge."""
        return 2 * np.arcsin(np.minimum(np.linalg.norm(unit(self._arms).sum(axis=1), axis=1) / 2, 1))

    @cached_property
    def noise(self) -> ndarray:
        """The kink that rounding may cause."""
        shortest = np.sqrt(np.vecdot(self._arms, self._arms).min(axis=1))
        return np.minimum(2 * self.rounding / np.maximum(shortest, 1e-300), _MOST_NOISE)


def wall_sides(mesh: Mesh) -> ndarray:
    """Return the outer sides first, then one side of each facet that parts two materials or has a name."""
    sides, materials = [mesh.outer[:0], *mesh.boundaries.values()], None
    if any(len(cells) < mesh.n_cells for cells in mesh.regions.values()):
        materials = materials_of(mesh.regions, mesh.n_cells)
        # Only cells at a vertex of two materials are looked at, which spares numbering all facets.
        at_vertex, mixed = np.empty(len(mesh.points), dtype=materials.dtype), np.zeros(len(mesh.points), dtype=bool)
        at_vertex[mesh.cells] = materials[:, None]
        mixed[mesh.cells[at_vertex[mesh.cells] != materials[:, None]]] = True
        near = sides_among(mesh, mixed)
        twins = near[equal_pairs(entity_keys(mesh.side_vertices(near)))]
        sides.append(twins[np.diff(materials[mesh.split_sides(twins).cells])[:, 0] != 0].ravel())
    inner = np.setdiff1d(np.concatenate(sides), mesh.outer)
    twins = inner[equal_pairs(entity_keys(mesh.side_vertices(inner)))]
    # All facets of an interface then face the same way.
    first = 0 if materials is None else materials[mesh.split_sides(twins).cells].argmin(axis=1)
    return np.concatenate([mesh.outer, twins[np.arange(len(twins)), first]])


def both_sides(mesh: Mesh, sides: ndarray) -> ndarray:
    """Return these sides and those that face them, in ascending order."""
    inner = mesh.side_vertices(np.setdiff1d(sides, mesh.outer))
    if not len(inner):
        return np.sort(sides)
    near = sides_among(mesh, np.bincount(inner.ravel(), minlength=len(mesh.points)) > 0)
    keys = entity_keys(np.concatenate([inner, mesh.side_vertices(near)]))
    return np.union1d(sides, near[np.isin(keys[len(inner) :], keys[: len(inner)])])

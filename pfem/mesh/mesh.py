"""The one mesh type: cells of one kind, straight or curved, with named groups."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CellType
from pfem.mesh.topology import Numbering, number_entities, number_nodes

MAX_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Frame:
    """Where a flat mesh lies in the space of its file: `world = origin + point @ axes`."""

    origin: ndarray  # (3,)
    axes: ndarray  # (dim, 3), orthonormal


@dataclass(frozen=True, eq=False)
class Mesh:
    """Every point is a vertex of some cell. Cells may have either orientation.

    A *side* is a facet as one cell sees it, numbered `cell * facets per cell + facet`. A boundary lists its sides in
    ascending order, both of them where a facet is inside the mesh. A region lists its cells in ascending order.
    """

    kind: CellType
    points: ndarray  # (vertices, dim)
    cells: ndarray  # (cells, vertices per cell), int32
    regions: Mapping[str, ndarray] = field(default_factory=dict)
    boundaries: Mapping[str, ndarray] = field(default_factory=dict)
    # For curved cells, the positions (cells, nodes, dim) of `kind.nodes(geometry_degree)`.
    curved_nodes: ndarray | None = None
    geometry_degree: int = 1
    order: int = 1  # of the cells as they were given, straight or not
    region_aliases: Mapping[str, str] = field(default_factory=dict)  # a group's number to its name
    boundary_aliases: Mapping[str, str] = field(default_factory=dict)
    frame: Frame | None = None
    # Sets of sides that pass through refinement as boundaries do, but that users never see.
    marks: Mapping[str, ndarray] = field(default_factory=dict)
    precision: float = 1e-6  # of the coordinates, as a share of the extent; a file may be single precision
    notes: tuple[str, ...] = ()  # what users should know of how the mesh was read

    @property
    def dim(self) -> int:
        return self.kind.dim

    @property
    def n_cells(self) -> int:
        return len(self.cells)

    @cached_property
    def bounds(self) -> ndarray:
        """(dim, 2), in the mesh's own axes."""
        nodes = self.points if self.curved_nodes is None else self.curved_nodes
        return np.array([[nodes[..., axis].min(), nodes[..., axis].max()] for axis in range(self.dim)])

    @property
    def world_bounds(self) -> ndarray:
        """(axes, 2), in the coordinates of the mesh's file."""
        return self.bounds if self.frame is None else np.percentile(self.to_world(self.points), [0, 100], axis=0).T

    @property
    def extent(self) -> float:
        return float(np.ptp(self.bounds, axis=1).max())

    @cached_property
    def edges(self) -> Numbering:
        return number_entities(self.cells, self.kind.edges)

    @cached_property
    def edge_ends(self) -> ndarray:
        cell, edge = np.divmod(self.edges.first, len(self.kind.edges))
        return self.cells[cell[:, None], np.array(self.kind.edges)[edge]]

    @cached_property
    def facets(self) -> Numbering:
        return self.edges if self.dim == 2 else number_entities(self.cells, self.kind.facets)

    @cached_property
    def outer(self) -> ndarray:
        """The sides that have no cell behind them."""
        ids = self.facets.ids.ravel()
        return np.sort(self.facets.first[np.bincount(ids) == 1])

    @cached_property
    def affine(self) -> ndarray:
        """For each cell, whether its Jacobian is constant."""
        if self.kind.is_simplex and self.curved_nodes is None:
            return np.ones(self.n_cells, dtype=bool)
        nodes = self.geometry(slice(None))
        spans = nodes[:, self.kind.axis_ends] - nodes[:, :1]
        gaps = nodes - nodes[:, :1] - self.kind.nodes(self.geometry_degree) @ spans
        allowed = 1e-10 * np.abs(spans).max(axis=2).min(axis=1) + 1e-15 * np.abs(self.bounds).max()
        return np.abs(gaps).max(axis=(1, 2)) <= allowed

    def with_groups(
        self,
        regions: Mapping[str, ndarray],
        boundaries: Mapping[str, ndarray],
        marks: Mapping[str, ndarray] | None = None,
    ) -> "Mesh":
        """The same cells under other names, with the topology that has been found so far."""
        renamed = copy(self)
        vars(renamed).update(regions=regions, boundaries=boundaries, marks={**self.marks, **(marks or {})})
        return renamed

    def geometry(self, cells: ndarray | slice) -> ndarray:
        """The positions (cells, nodes, dim) that the shape functions of `geometry_degree` interpolate."""
        return self.points.take(self.cells[cells], axis=0) if self.curved_nodes is None else self.curved_nodes[cells]

    def node_numbers(self, degree: int) -> tuple[ndarray, int]:
        """The Lagrange nodes of each cell, and how many there are."""
        if degree == 1:
            return self.cells, len(self.points)
        shared = {self.kind.edges: self.edges} if self.dim > 1 else {}
        if self.dim == 3 and self.kind.facets[0] in self.kind.node_supports(degree):
            shared[self.kind.facets] = self.facets
        return number_nodes(self.kind, self.cells, degree, shared)

    def split_sides(self, sides: ndarray) -> tuple[ndarray, ndarray]:
        """The cell of each side, and which of its facets it is."""
        return np.divmod(sides, len(self.kind.facets))

    def side_vertices(self, sides: ndarray) -> ndarray:
        cell, facet = self.split_sides(sides)
        return self.cells[cell[:, None], np.array(self.kind.facets)[facet]]

    def to_world(self, points: ndarray) -> ndarray:
        """Points (..., dim) in the coordinates of the mesh's file."""
        return points if self.frame is None else self.frame.origin + points @ self.frame.axes

    def place(self, point: ndarray) -> str:
        """One point, for a message."""
        world = self.to_world(point)
        return "(" + ", ".join(f"{x:.7g}" for x in np.where(np.abs(world) < 1e-12 * self.extent, 0, world)) + ")"

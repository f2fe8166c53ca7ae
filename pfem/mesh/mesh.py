"""The one mesh type: cells of one kind, straight or curved, with named groups."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map
from pfem.base.parallel.cached import cached_property
from pfem.mesh.cells import CellType
from pfem.mesh.links import Link, lowest_joined, match_facets, nearest_rows
from pfem.mesh.topology import Numbering, Topology

MAX_CELLS = 50_000_000
# The name of a user's array starts so, as in expressions. The bare sign holds each cell's place in the file or object.
GIVEN = "@"
# The cell arrays of a stacked mesh: the number of each cell's field, and that of its twin among the main field's.
FIELD, MAIN_CELL = "field_number", "main_cell"
IN_SHELL = "in_shell"  # the cell array that tells the cells beyond an open boundary


@dataclass(frozen=True, eq=False)
class Frame:
    """Where a flat mesh lies in the space of its file: `world = origin + point @ axes`."""

    origin: ndarray  # (3,)
    axes: ndarray  # (dim, 3), orthonormal


@dataclass(frozen=True, eq=False)
class Shell:
    """Where a model ends and the cells for the open space begin: at a box, or at a radius about a centre."""

    box: ndarray  # (dim, 2)
    thickness: float  # which for a round shell is that radius
    centre: ndarray | None = None

    def inside(self, points: ndarray) -> ndarray:
        """Move points (..., dim) in the shell back to the boundary."""
        if self.centre is None:
            return points.clip(*self.box.T)
        radii = np.linalg.norm(points - self.centre, axis=-1, keepdims=True).clip(min=self.thickness)
        return points + (self.thickness / radii - 1) * (points - self.centre)


class Placement:
    """Where the cells of a mesh lie."""

    def __init__(self, kind: CellType, degree: int, points: ndarray, cells: ndarray, curved: ndarray | None) -> None:
        self._kind, self._degree, self.arrays = kind, degree, (points, cells, curved)

    @cached_property
    def bounds(self) -> ndarray:
        points, _, curved = self.arrays
        nodes = points if curved is None else curved
        return np.array([[nodes[..., axis].min(), nodes[..., axis].max()] for axis in range(self._kind.dim)])

    @cached_property
    def affine(self) -> ndarray:
        kind, (points, cells, curved) = self._kind, self.arrays
        if kind.is_simplex and curved is None:
            return np.ones(len(cells), dtype=bool)
        lattice, rounding = kind.nodes(self._degree), 1e-15 * np.abs(self.bounds).max()

        def are_affine(start: int) -> ndarray:
            part = slice(start, start + size)
            nodes = np.ascontiguousarray((points.take(cells[part], axis=0) if curved is None else curved[part]).T)
            offsets = nodes - nodes[:, :1]
            spans = offsets[:, kind.axis_ends]
            offsets -= lattice @ spans
            return np.abs(offsets).max(axis=(0, 1)) <= 1e-10 * np.abs(spans).max(axis=0).min(axis=0) + rounding

        size = 100_000 // len(lattice)
        return np.concatenate(thread_map(are_affine, range(0, max(len(cells), 1), size)))

    @cached_property
    def determinants(self) -> ndarray:
        """The determinants of affine cells, which nearly every integral needs. Each is nan until it is first found."""
        return np.full(len(self.arrays[1]), np.nan)


class SideParts(NamedTuple):
    cells: ndarray
    facets: ndarray  # which of its cell's facets each side is


@dataclass(frozen=True, eq=False)
class Mesh:
    """A mesh in which every point is a vertex of some cell. Cells may have either orientation.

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
    links: tuple[Link, ...] = ()
    # Named data, (cells, ...) and (vertices, ...). Refinement copies the first and interpolates the second.
    cell_arrays: Mapping[str, ndarray] = field(default_factory=dict)
    point_arrays: Mapping[str, ndarray] = field(default_factory=dict)
    shape: "SmoothShape | None" = None  # of a mesh file whose facets follow curved walls
    stretches: ndarray | None = None  # for each side, what its area gains beyond its nodes' move: see `Motion`
    precision: float = 1e-6  # of the coordinates, as a share of the extent; a file may be single precision
    fields: tuple[str, ...] = ("u",)  # each has its own copy of the cells: see `mesh.stack`
    shell: Shell | None = None  # see `mesh.open_space`
    keeps_planes: bool = False  # it is a grid of hexes along the axes, to be refined by more planes
    extruded_along: int | None = None  # the axis, if those hexes are layers of any quads. It is the third of each
    notes: tuple[str, ...] = ()  # what users should know of how the mesh was read
    # What is derived from the cells and the points. A copy shares these, unless it has other cells or points.
    topology: Topology = field(default=None, repr=False)  # type: ignore[assignment]
    placement: Placement = field(default=None, repr=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.topology is None or self.topology.cells is not self.cells:
            object.__setattr__(self, "topology", Topology(self.kind, self.cells))
        arrays = self.points, self.cells, self.curved_nodes
        if self.placement is None or any(map(operator.is_not, arrays, self.placement.arrays)):
            object.__setattr__(self, "placement", Placement(self.kind, self.geometry_degree, *arrays))

    @property
    def dim(self) -> int:
        return self.kind.dim

    @property
    def n_cells(self) -> int:
        return len(self.cells)

    @property
    def bounds(self) -> ndarray:
        """The box (dim, 2) round the mesh, in its own axes."""
        return self.placement.bounds

    @property
    def world_bounds(self) -> ndarray:
        """The box (axes, 2) round the mesh, in the coordinates of its file."""
        return self.bounds if self.frame is None else np.percentile(self.to_world(self.points), [0, 100], axis=0).T

    @property
    def extent(self) -> float:
        return float(np.ptp(self.bounds, axis=1).max())

    @property
    def edges(self) -> Numbering:
        return self.topology.edges

    @property
    def edge_ends(self) -> ndarray:
        return self.topology.edge_ends

    @property
    def facets(self) -> Numbering:
        return self.topology.facets

    @property
    def outer(self) -> ndarray:
        """The sides that have no cell behind them."""
        return self.topology.outer

    @cached_property
    def exterior(self) -> ndarray:
        """The outer sides that are no face of an interface."""
        faces = [self.marks[mark] for link in self.links if not any(link.shift) for mark in link.marks]
        return np.setdiff1d(self.outer, np.concatenate(faces)) if faces else self.outer

    @cached_property
    def twin_sides(self) -> dict[str, ndarray]:
        """For each link, its sides (2, n), each above its twin."""
        found = {}
        for link in self.links:
            first, second = (self.marks[mark] for mark in link.marks)
            corners = self.points[self.side_vertices(first)] + link.shift, self.points[self.side_vertices(second)]
            found[link.name] = np.array([first, second[match_facets(*corners)[0]]])
        return found

    def joined_vertices(self, links: Iterable[Link]) -> ndarray:
        """Return, for each vertex, the lowest that is the same one across these links."""
        return lowest_joined(len(self.points), self._vertex_pairs(links))

    def _vertex_pairs(self, links: Iterable[Link]) -> ndarray:
        pairs = [np.empty((0, 2), dtype=int)]
        for link in links:
            first, second = map(self.side_vertices, self.twin_sides[link.name])
            places = nearest_rows(self.points[first] + link.shift, self.points[second])
            pairs.append(np.stack([first, np.take_along_axis(second, places, axis=1)], axis=2).reshape(-1, 2))
        return np.concatenate(pairs)

    @property
    def has_twins(self) -> bool:
        """Whether some edges must be cut as others are."""
        return bool(self.links) or self.is_stacked

    @cached_property
    def vertex_classes(self) -> ndarray:
        """For each vertex, the lowest that is the same one across any link, or in another field."""
        pairs = self._vertex_pairs(self.links)
        if self.is_stacked:
            mains = np.empty(len(self.points), dtype=int)
            mains[self.cells] = self.cells[self.cell_arrays[MAIN_CELL]]
            pairs = np.concatenate([pairs, np.column_stack([mains, np.arange(len(mains))])])
        return lowest_joined(len(self.points), pairs)

    @property
    def is_stacked(self) -> bool:
        return len(self.fields) > 1

    @property
    def cell_fields(self) -> ndarray:
        """The number of each cell's field."""
        return self.cell_arrays[FIELD] if self.is_stacked else np.broadcast_to(np.int8(0), self.n_cells)

    @cached_property
    def twin_cells(self) -> ndarray:
        """For each field and each cell, that field's copy of the cell, or -1 where the field does not live."""
        twins, mains = np.full((len(self.fields), self.n_cells), -1), self.cell_arrays[MAIN_CELL]
        twins[self.cell_fields, mains] = np.arange(self.n_cells)
        return twins[:, mains]

    def twins_in(self, field: str, cells: ndarray) -> ndarray:
        """Return a field's copies of these cells. A cell where that field does not live stands for itself."""
        twins = self.twin_cells[self.fields.index(field)][cells]
        return np.where(twins < 0, cells, twins)

    @property
    def is_plain(self) -> bool:
        """Whether its cells are just those of the body, with no copies and no shell."""
        return not self.is_stacked and IN_SHELL not in self.cell_arrays

    @property
    def is_open_solid(self) -> bool:
        """Whether the mesh is in 3D and reaches infinity."""
        return self.dim == 3 and self.shell is not None

    @property
    def in_shell(self) -> ndarray:
        return self.cell_arrays.get(IN_SHELL, np.broadcast_to(False, self.n_cells))

    def cells_of(self, field: int) -> ndarray:
        """Return the cells of the body that belong to a field."""
        return (
            np.arange(self.n_cells) if self.is_plain else np.flatnonzero((self.cell_fields == field) & ~self.in_shell)
        )

    def sides_of(self, field: int, sides: ndarray) -> ndarray:
        """Return those of the sides that belong to a field."""
        return sides[self.cell_fields[self.split_sides(sides).cells] == field] if self.is_stacked else sides

    def group_name(self, name: str, field: int) -> str:
        """Return the name of a field's copy of a group."""
        return f"{name} of {self.fields[field]}" if field else name

    def _groups_of(self, groups: Mapping[str, ndarray], field: int) -> Mapping[str, ndarray]:
        if not self.is_stacked:
            return groups
        return {name: groups[self.group_name(name, field)] for name in groups if self.group_name(name, 1) in groups}

    def regions_of(self, field: int) -> Mapping[str, ndarray]:
        """Return a field's copy of each region, by the plain name."""
        return self._groups_of(self.regions, field)

    def boundaries_of(self, field: int) -> Mapping[str, ndarray]:
        return self._groups_of(self.boundaries, field)

    def domain_name(self, field: int) -> str:
        """Return the name of the region of a stacked mesh that has all the cells of a field."""
        return f"<{self.fields[field]}>"

    def with_link(self, link: Link, first: ndarray, second: ndarray) -> "Mesh":
        """Return the mesh with this link, in place of any of that name."""
        links = (*(other for other in self.links if other.name != link.name), link)
        marks = dict(zip(link.marks, (np.sort(first), np.sort(second)), strict=True))
        return replace(self, links=links, marks={**self.marks, **marks})

    @property
    def affine(self) -> ndarray:
        """For each cell, whether its Jacobian is constant."""
        return self.placement.affine

    def with_groups(
        self,
        regions: Mapping[str, ndarray],
        boundaries: Mapping[str, ndarray],
        marks: Mapping[str, ndarray] | None = None,
    ) -> "Mesh":
        """Return the same cells under other names. The marks are added to those that it has."""
        return replace(self, regions=regions, boundaries=boundaries, marks={**self.marks, **(marks or {})})

    def geometry(self, cells: ndarray | slice) -> ndarray:
        """Return the positions (cells, nodes, dim) that the shape functions of `geometry_degree` interpolate."""
        return self.points.take(self.cells[cells], axis=0) if self.curved_nodes is None else self.curved_nodes[cells]

    def split_sides(self, sides: ndarray) -> SideParts:
        return SideParts(*np.divmod(sides, len(self.kind.facets)))

    def side_vertices(self, sides: ndarray) -> ndarray:
        cell, facet = self.split_sides(sides)
        return self.cells[cell[:, None], np.array(self.kind.facets)[facet]]

    def to_world(self, points: ndarray) -> ndarray:
        """Return points (..., dim) in the file's coordinates. Data run on into a shell as they are at its rim."""
        points = points if self.shell is None else self.shell.inside(points)
        return points if self.frame is None else self.frame.origin + points @ self.frame.axes

    def place(self, point: ndarray) -> str:
        """Format one point for a message."""
        world = self.to_world(point)
        return "(" + ", ".join(f"{x:.7g}" for x in np.where(np.abs(world) < 1e-12 * self.extent, 0, world)) + ")"


@dataclass(frozen=True, eq=False)
class SmoothShape:
    """The smooth walls that the facets of a mesh file stand for. `mesh.smooth` finds them and works with them."""

    cells: Mesh  # those that touch a curved wall, as they were when this was attached
    offsets: ndarray  # (cells, nodes, dim), from them to the smooth shape
    degree: int
    description: str
    mesh_size: int  # the number of cells of the whole mesh then
    is_followed: bool  # the cells were bent onto the shape, and the little that is left is counted in the gap
    locators: list = field(default_factory=list, repr=False)  # made when a point is first sought

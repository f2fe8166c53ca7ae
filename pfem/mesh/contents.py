"""What a mesh file holds, before anything is checked: points, blocks of cells of any dimension, and groups."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.mesh import MAX_CELLS
from pfem.mesh.shapes import SHAPES, Shape

_SPARSEST_TABLE = 4  # entries for each number that is looked up; beyond that, a search is cheaper than a table
DAMAGED = "The file is damaged or was cut short; export or copy it again."
FACET_SHAPES = {1: "vertex", 2: "line", 3: "triangle", 4: "quad"}  # by the number of vertices
_NAMES_IN_A_NOTE = 24

# Exodus and Nastran list the upright edges before those of the top.
UPRIGHTS_FIRST = {
    "hex": "0 1 2 3 4 5 6 7 01 12 23 30 04 15 26 37 45 56 67 74 01234567 0123 4567 0347 1256 0145 2367",
    "wedge": "0 1 2 3 4 5 01 12 20 03 14 25 34 45 53 0143 1254 2035",
}


def check_size(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"it has {count:,} cells, and the limit is {MAX_CELLS:,}. Export a coarser mesh.")


def listed(names: Iterable[str]) -> str:
    """Join names for a note, each once."""
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMES_IN_A_NOTE
    return ", ".join(distinct[:_NAMES_IN_A_NOTE]) + (f" and {more} more" if more > 0 else "")


def unread_cells(what: str) -> InputError:
    return InputError(
        f"it holds {what}, a kind or order of cell that is not read. Export lines, triangles, quads, tets, hexes, "
        "wedges or pyramids of order 1 or 2, or from Gmsh a mesh of a higher order without wedges and pyramids."
    )


@dataclass(frozen=True, eq=False)
class CellBlock:
    shape: Shape
    nodes: ndarray  # (cells, nodes), places in `Contents.points`
    start: int  # cells are numbered through all blocks
    lattice: ndarray | None = None  # the reference points of the nodes, for an order above 2

    @property
    def order(self) -> int:
        if self.lattice is None:
            return 1 + (self.nodes.shape[1] > self.shape.size)
        return round(1 / self.lattice[self.lattice > 1e-9].min())

    @property
    def vertices(self) -> ndarray:
        return self.nodes[:, : self.shape.size]


@dataclass(frozen=True, eq=False)
class FileGroup:
    members: ndarray
    name: str = ""
    number: int | None = None

    @property
    def label(self) -> str:
        return self.name or str(self.number)


@dataclass(eq=False)
class Contents:
    points: ndarray  # (points, 1 to 3)
    blocks: list[CellBlock] = field(default_factory=list)
    cell_sets: list[FileGroup] = field(default_factory=list)
    node_sets: list[FileGroup] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    model_dim: int = 0  # of the geometry that was meshed, where the file says
    entities: ndarray | None = None  # (points, 2): the dimension and the tag of the CAD entity that holds each
    cell_arrays: dict[str, ndarray] = field(default_factory=dict)  # (cells,), and nan where the file gives nothing
    point_arrays: dict[str, ndarray] = field(default_factory=dict)
    given_order: ndarray | None = None  # (cells,): numbers that rise in the order of the file, if the blocks do not

    @property
    def n_cells(self) -> int:
        return self.blocks[-1].start + len(self.blocks[-1].nodes) if self.blocks else 0

    def add_cells(self, shape_name: str, nodes: ndarray, order: str | ndarray | None = None) -> ndarray:
        """Add cells, and return their numbers.

        Their nodes are in this `order` (see `Shape.places`) or else in VTK's. Above second order, `order` gives the
        reference points of the nodes.
        """
        if (shape_name, nodes.shape[1]) == ("triangle", 7):
            nodes = nodes[:, :6]  # a node at the centre does not change the outline
        shape, start, count = SHAPES[shape_name], self.n_cells, nodes.shape[1]
        lattice = order if isinstance(order, ndarray) else None
        if lattice is None and count not in shape.node_counts:
            raise unread_cells(f"{shape_name} cells of {count} nodes")
        if nodes.size:
            if nodes.min() < 0 or nodes.max() >= len(self.points):
                raise InputError(f"a cell uses a node that the file does not hold. {DAMAGED}")
            places = shape.places(order)[:count] if isinstance(order, str) else []
            ordered = nodes if places == sorted(places) else nodes[:, places]
            self.blocks.append(CellBlock(shape, ordered.astype(np.int32, copy=False), start, lattice))
        return np.arange(start, start + len(nodes))

    def add_faces(self, cells: ndarray, faces: ndarray, tables: dict[str, str]) -> ndarray:
        """Add faces of cells as cells of their own. A table lists the vertices of face 1, 2, ... of a shape."""
        added = [np.empty(0, dtype=int)]
        homes = np.searchsorted([block.start for block in self.blocks], cells, side="right") - 1
        for home, face in np.unique(np.column_stack([homes, faces]), axis=0).tolist():
            block = self.blocks[home]
            table = tables.get(block.shape.name, "").split()
            if not 1 <= face <= len(table):
                raise InputError(f"a surface names face {face} of a {block.shape.name}, which has none such. {DAMAGED}")
            rows = cells[(homes == home) & (faces == face)] - block.start
            nodes = block.nodes[rows[:, None], list(map(int, table[face - 1]))]
            added.append(self.add_cells(FACET_SHAPES[nodes.shape[1]], nodes))
        return np.concatenate(added)

    def add_arrays(self, cells: ndarray, of_cells: dict[str, ndarray], of_points: dict[str, ndarray]) -> None:
        """Keep the arrays that have one number for each point, or for each of these cells in the file's order."""
        known_order, self.given_order = self.given_order, np.arange(self.n_cells)
        self.given_order[cells] = np.sort(cells)
        if known_order is not None:
            self.given_order[: len(known_order)] = known_order
        for name, values in of_cells.items():
            if values.size == len(cells) and values.dtype.kind in "fiub":
                known, self.cell_arrays[name] = self.cell_arrays.get(name, ()), np.full(self.n_cells, np.nan)
                self.cell_arrays[name][: len(known)], self.cell_arrays[name][cells] = known, values.ravel()
        for name, values in of_points.items():
            if values.size == len(self.points) and values.dtype.kind in "fiub":
                self.point_arrays[name] = values.astype(float).ravel()

    def remove_cells(self, cells: ndarray) -> None:
        """Remove these cells, and number those that are left afresh."""
        kept = np.ones(self.n_cells, dtype=bool)
        kept[cells] = False
        numbers, blocks, self.blocks = np.cumsum(kept) - 1, self.blocks, []
        for block in blocks:
            self.add_cells(
                block.shape.name, block.nodes[kept[block.start : block.start + len(block.nodes)]], block.lattice
            )
        self.cell_arrays = {name: values[kept] for name, values in self.cell_arrays.items()}
        self.given_order = None if self.given_order is None else self.given_order[kept]
        groups = [replace(group, members=numbers[group.members[kept[group.members]]]) for group in self.cell_sets]
        self.cell_sets = [group for group in groups if group.members.size]

    def leave_out(self, what: str, names: Iterable[str]) -> None:
        """Name, in a note, the things of one kind that the file holds and the mesh will not."""
        if text := listed(names):
            self.notes.append(f"These {what} are left out: {text}.")

    def add_tags(self, cells: ndarray, tags: ndarray, names: dict[int, str] | None = None) -> None:
        """Make a group of the cells that have each tag."""
        for tag, places in places_by_value(tags):
            self.cell_sets.append(FileGroup(cells[places], (names or {}).get(tag, ""), tag))


def places_by_value(values: ndarray) -> list[tuple[int, ndarray]]:
    order = np.argsort(values, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(values[order])) + 1)
    return [(int(values[places[0]]), places) for places in parts if places.size]


class FileLabels:
    """The numbers that a file gives its nodes or elements, in any order and with any gaps."""

    def __init__(self, labels: ndarray, what: str) -> None:
        self._what = what
        self._order = np.argsort(labels, kind="stable").astype(np.int32)
        self._sorted = labels[self._order].astype(np.int64)
        repeated = self._sorted[1:][np.diff(self._sorted) == 0]
        if repeated.size:
            raise InputError(f"two {what}s have the number {repeated[0]}. Renumber the {what}s and export again.")

    def find(self, wanted: ndarray) -> ndarray:
        known = self._sorted
        if wanted.size == 0:
            return np.zeros(wanted.shape, dtype=np.int32)
        if known.size and wanted.min() >= known[0] >= 0 and wanted.max() <= known[-1] <= _SPARSEST_TABLE * wanted.size:
            table = np.full(known[-1] + 1, -1, dtype=np.int32)
            table[known] = self._order
            places = table[wanted]
            if places.min() >= 0:
                return places
        missing = ~self.holds(wanted)
        if missing.any():
            raise InputError(f"it refers to {self._what} {wanted[missing][0]}, which it does not hold. {DAMAGED}")
        return self._order[np.searchsorted(known, wanted)]

    def holds(self, wanted: ndarray) -> ndarray:
        if not self._sorted.size:
            return np.zeros(wanted.shape, dtype=bool)
        return self._sorted.take(np.searchsorted(self._sorted, wanted), mode="clip") == wanted

    def between(self, first: int, last: int) -> ndarray:
        return self._sorted[slice(*np.searchsorted(self._sorted, [first, last + 1]))]

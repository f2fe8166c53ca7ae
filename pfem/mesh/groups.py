"""From a file's sets of cells, facets and nodes to the regions and boundaries of a mesh."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import FACET_SHAPES, CellBlock, Contents, FileGroup, listed
from pfem.mesh.mesh import Mesh
from pfem.mesh.mixed import has_repeats
from pfem.mesh.shapes import SHAPES
from pfem.mesh.simplices import triangulate
from pfem.mesh.topology import entity_keys, number_keys

_MOST_FACET_NODES = 8  # the vertices and midside nodes of a quad


@dataclass(eq=False)
class NamedGroups:
    members: dict[str, ndarray] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)


def _distinct(values: ndarray) -> ndarray:
    if (values[1:] > values[:-1]).all():
        return values
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]


def sets_of_dimension(contents: Contents, dim: int) -> NamedGroups:
    """Return the groups that hold cells of one dimension, with those cells numbered among themselves."""
    sizes = [len(block.nodes) for block in contents.blocks]
    chosen = np.repeat([block.shape.dim == dim for block in contents.blocks], sizes)
    number = np.cumsum(chosen) - 1
    parts, aliases = defaultdict(list), {}
    for group in contents.cell_sets:
        cells = group.members[chosen[group.members]]
        if cells.size:
            parts[group.label].append(number[cells])
            if group.name and group.number is not None:
                aliases[str(group.number)] = group.name
    members = {name: _distinct(np.concatenate(arrays)) for name, arrays in parts.items()}
    return NamedGroups(members, {number: name for number, name in aliases.items() if number not in members})


def materials_of(regions: Mapping[str, ndarray], count: int) -> ndarray:
    """Return a number for each cell, equal where cells are in the same regions."""
    materials, used = np.zeros(count, dtype=np.int32), 1
    for cells in regions.values():
        before = number_keys(materials[cells])
        materials[cells] = used + before.ids
        used += before.count
    return materials


class MultiMap:
    """A map from each of some items to any number of others, given as pairs."""

    def __init__(self, items: ndarray, others: ndarray) -> None:
        order = np.argsort(items, kind="stable")
        self._items, self._others = items[order], others[order]

    def pairs(self, items: ndarray) -> tuple[ndarray, ndarray]:
        """Return places in `items`, and what those map to."""
        starts = np.searchsorted(self._items, items)
        counts = np.searchsorted(self._items, items, side="right") - starts
        places = np.repeat(np.arange(len(items)), counts)
        return places, self._others[(starts - np.cumsum(counts) + counts)[places] + np.arange(len(places))]

    def __call__(self, items: ndarray) -> ndarray:
        return _distinct(self.pairs(items)[1])


def _facet_rows(blocks: list[CellBlock], mesh: Mesh, vertex_of: ndarray) -> tuple[ndarray, ndarray]:
    """Return the file's cells of one dimension less, cut as the mesh's facets are: their numbers and their vertices."""
    width, start = len(mesh.kind.facets[0]), 0
    numbers, rows = [np.empty(0, dtype=int)], [np.empty((0, width), dtype=np.int32)]
    for block in blocks:
        if block.shape.dim == mesh.dim - 1:
            facets, vertices = np.arange(len(block.nodes)), block.vertices
            if block.shape.size > width:
                facets, places = triangulate(vertices, SHAPES["quad"].facets)
                vertices = vertices[facets[:, None], places]
                whole = ~has_repeats(vertices)
                facets, vertices = facets[whole], vertices[whole]
            numbers.append(start + facets)
            # A triangle in a mesh of hexes is padded, and matches nothing.
            rows.append(vertex_of[np.pad(vertices, ((0, 0), (0, width - vertices.shape[1])), mode="edge")])
            start += len(block.nodes)
    return np.concatenate(numbers), np.concatenate(rows)


def sides_among(mesh: Mesh, marked: ndarray) -> ndarray:
    """Return the sides whose vertices are all marked."""
    at = marked[mesh.cells.T]
    facets = [np.logical_and.reduce([at[vertex] for vertex in facet]) for facet in mesh.kind.facets]
    return np.flatnonzero(np.stack(facets, axis=1))


def boundaries_of(contents: Contents, mesh: Mesh, vertex_of: ndarray, notes: list[str]) -> NamedGroups:
    named = sets_of_dimension(contents, mesh.dim - 1)
    numbers, rows = _facet_rows(contents.blocks, mesh, vertex_of)
    marked = np.zeros(len(mesh.points) + 1, dtype=bool)  # the last stands for nodes that are no vertex
    marked[rows] = True
    sides = sides_among(mesh, marked)
    keys = entity_keys(np.concatenate([rows, mesh.side_vertices(sides)]) + 1)
    found, matches = MultiMap(keys[len(rows) :], sides).pairs(keys[: len(rows)])
    sides_of = MultiMap(numbers[found], matches)
    stray = np.flatnonzero(np.bincount(found, minlength=len(rows)) == 0)
    strays_of = MultiMap(numbers[stray], stray)
    for name, facets in list(named.members.items()):
        named.members[name], lost = sides_of(facets), strays_of(facets)
        if lost.size and named.members[name].size and name not in mesh.regions:
            raise InputError(_partly_stray(name, mesh, rows[lost]))
        if lost.size:
            del named.members[name]
            notes.append(f"The facets of group '{name}' are not sides of cells, so it is not a boundary.")
    if contents.node_sets:
        outer = _outer_facet_nodes(contents, mesh, vertex_of)
        idle = [group.label for group in contents.node_sets if not _add_node_set(group, mesh, vertex_of, outer, named)]
        if idle:
            notes.append(f"These node sets hold no whole outer facet and are left out: {listed(idle)}.")
    named.aliases = {number: name for number, name in named.aliases.items() if name in named.members}
    return named


def _partly_stray(name: str, mesh: Mesh, rows: ndarray) -> str:
    known = rows[rows >= 0]
    where = f", as next to {mesh.place(mesh.points[known[0]])}" if known.size else ""
    body = ("curve", "surface", "volume")[mesh.dim - 1]
    return (
        f"{len(rows)} facets of group '{name}' are not sides of any cell{where}. Either a {body} was not saved (put "
        f"every {body} in a group), or the group was meshed apart from it (fragment or embed it)."
    )


def _outer_facet_nodes(contents: Contents, mesh: Mesh, vertex_of: ndarray) -> tuple[ndarray, ndarray]:
    """Return the outer sides, and the vertices and midside nodes of the file's facet that each is, or is half of."""
    outer = mesh.side_vertices(mesh.outer)
    on_surface = np.zeros(len(mesh.points) + 1, dtype=bool)
    on_surface[outer] = True
    on_surface = on_surface[vertex_of]
    facets, nodes = [], []
    for block in contents.blocks:
        if block.shape.dim == mesh.dim:
            at, supports = on_surface[block.vertices], block.shape.supports[: block.nodes.shape[1]]
            supports = supports[: block.shape.size] if block.order > 2 else supports
            for facet in block.shape.facets:
                rows = block.nodes[at[:, facet].all(axis=1)]
                places = [i for i, ends in enumerate(supports) if len(ends) <= 2 and set(ends) <= set(facet)]
                facets.append(CellBlock(SHAPES[FACET_SHAPES[len(facet)]], rows[:, facet], 0))
                nodes.append(rows[:, np.resize(places, _MOST_FACET_NODES)])
    numbers, rows = _facet_rows(facets, mesh, vertex_of)
    keys = entity_keys(np.concatenate([rows, outer]) + 1)
    found, sides = MultiMap(keys[len(rows) :], mesh.outer).pairs(keys[: len(rows)])
    return sides, np.concatenate(nodes)[numbers[found]]


def _add_node_set(
    group: FileGroup, mesh: Mesh, vertex_of: ndarray, outer: tuple[ndarray, ndarray], named: NamedGroups
) -> bool:
    marked = np.zeros(len(mesh.points) + 1, dtype=bool)
    marked[vertex_of[group.members]] = True
    name = group.label
    if name in mesh.regions and marked[mesh.cells[mesh.regions[name]]].all():
        return True  # only the nodes of the region of that name
    in_set = np.zeros(len(vertex_of), dtype=bool)
    in_set[group.members] = True
    if (vertex_of[group.members] >= 0).all():  # a set that was made before the midside nodes were
        in_set[vertex_of < 0] = True
    sides = _distinct(outer[0][in_set[outer[1]].all(axis=1)])
    if name in named.members or name in named.aliases:
        facets = named.members.get(named.aliases.get(name, name), sides[:0])
        if np.array_equal(np.unique(mesh.side_vertices(facets)), np.flatnonzero(marked[:-1])):
            return True
        name += "_nodes"
    if sides.size:
        named.members[name] = sides
        if group.name and group.number is not None and str(group.number) not in named.members:
            named.aliases.setdefault(str(group.number), name)
    return bool(sides.size)


def unused_groups_note(contents: Contents, dim: int) -> list[str]:
    dims = np.repeat([block.shape.dim for block in contents.blocks], [len(block.nodes) for block in contents.blocks])
    useful: Counter[str] = Counter()
    for group in contents.cell_sets:
        useful[group.label] += bool((dims[group.members] >= dim - 1).any())
    idle = [name for name, count in useful.items() if not count]
    return [f"These groups hold neither cells nor facets and are left out: {listed(idle)}."] if idle else []


def stray_cells_note(contents: Contents, dim: int, is_used: ndarray) -> list[str]:
    """Note any beams, shells and the like that reach outside the model, whose nodes `is_used` marks."""
    counts: Counter[str] = Counter()
    for block in contents.blocks:
        if 0 < block.shape.dim < dim:
            counts[block.shape.name] += int(np.count_nonzero(~is_used[block.vertices].all(axis=1)))
    strays = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return [f"Cells of a lower dimension that reach outside the {dim}D model are left out: {strays}."] if strays else []

"""Uniform and local refinement."""

from itertools import combinations

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import TET, TRIANGLE, CellType
from pfem.mesh.mesh import Mesh
from pfem.mesh.refinement_map import RefinementMap, derive
from pfem.mesh.topology import number_keys, pair_keys

_TRIANGLE_CHILDREN = [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]]
_TET_TIPS = [[0, 4, 6, 7], [4, 1, 5, 8], [6, 5, 2, 9], [7, 8, 9, 3]]
# The three diagonals of the octahedron inside a tet, each with the ring of nodes around it.
_TET_CORES = {(4, 9): (5, 6, 7, 8), (5, 7): (4, 6, 9, 8), (6, 8): (4, 5, 9, 7)}


def child_patterns(kind: CellType) -> ndarray:
    """Return the ways to halve a cell's edges (ways, children, vertices), as its nodes of degree 2. A tet has three."""
    if kind == TET:
        return np.array(
            [_TET_TIPS + [[*ends, ring[i - 1], ring[i]] for i in range(4)] for ends, ring in _TET_CORES.items()]
        )
    halves = (kind.vertices[:, None] + kind.vertices) / 2
    return np.array(
        [_TRIANGLE_CHILDREN if kind == TRIANGLE else (halves[:, :, None] == kind.nodes(2)).all(3).argmax(2)]
    )


def refine_uniformly(mesh: Mesh) -> RefinementMap:
    kind, nodes, patterns = mesh.kind, mesh.kind.nodes(2), child_patterns(mesh.kind)
    if kind == TET:
        diagonals = np.array([kind.shape(1, nodes[a]) - kind.shape(1, nodes[b]) for a, b in _TET_CORES])
        shortest = np.linalg.norm(diagonals @ mesh.points[mesh.cells], axis=2).argmin(axis=1)
        places = patterns[shortest[mesh.twin_cells[0]] if mesh.is_stacked else shortest]
    else:
        places = np.broadcast_to(patterns, (mesh.n_cells, *patterns.shape[1:]))
    parents = np.repeat(np.arange(mesh.n_cells), places.shape[1])
    places = places.reshape(len(parents), -1)
    cells = mesh.topology.number_nodes(2)[0][parents[:, None], places]
    return derive(mesh, kind, cells, parents, nodes[places], mesh.geometry_degree)


def shortest_edge(mesh: Mesh) -> float:
    """Return the length under which an edge would have its shape spoilt by the rounding of coordinates."""
    return 1e-11 * float(np.abs(mesh.bounds).max())


def split_edges(mesh: Mesh, ends: ndarray, fractions: ndarray | float = 0.5) -> RefinementMap:
    """Split these edges (n, 2) of simplices, and no others, at a fraction of the way from their first ends."""
    cutter = EdgeCutter(mesh, np.any(np.isin(mesh.cells, ends), axis=1))
    lengths = np.linalg.norm(mesh.points[ends[:, 0]] - mesh.points[ends[:, 1]], axis=1)
    order = np.argsort(lengths, kind="stable")
    cutter.cut(ends[order], np.broadcast_to(fractions, len(ends))[order])
    return cutter.finish()


def refine_cells(mesh: Mesh, marked: ndarray, long_share: float = 0.45) -> RefinementMap:
    """Halve the long edges of the marked simplices, and whichever others keep their neighbours well shaped.

    An edge is long if it is more than this share of its cell's longest.
    """
    ends, ids = mesh.edge_ends, mesh.edges.ids
    if mesh.has_twins:
        twins = number_keys(pair_keys(*mesh.vertex_classes[ends].T))
        ids = twins.first[twins.ids][ids]
    lengths = np.linalg.norm(mesh.points[ends[:, 0]] - mesh.points[ends[:, 1]], axis=1)
    order = np.argsort(lengths, kind="stable")
    rank = np.empty(len(order), dtype=np.int32)
    rank[order] = np.arange(len(order))
    of_marked = lengths[ids[marked]]
    cut = np.zeros(len(order), dtype=bool)
    cut[
        ids[marked][(of_marked > long_share * of_marked.max(axis=1, keepdims=True)) & (of_marked > shortest_edge(mesh))]
    ] = True
    # Whatever has an edge cut, cell or face, has its longest edge cut first.
    spans = {tuple(range(mesh.dim + 1)), *combinations(range(mesh.dim + 1), 3)}
    groups = [[i for i, edge in enumerate(mesh.kind.edges) if set(edge) <= set(span)] for span in spans]
    fresh = cut.copy()
    while fresh.any():
        near = ids[fresh[ids].any(axis=1)]
        fresh[:] = False
        for group in groups:
            edges = near[:, group]
            fresh[order[rank[edges[cut[edges].any(axis=1)]].max(axis=1)]] = True
        fresh &= ~cut
        cut |= fresh
    cutter = EdgeCutter(mesh, cut[ids].any(axis=1))
    chosen = order[cut[order]]
    cutter.cut(ends[chosen], np.full(len(chosen), 0.5))
    return cutter.finish()


class EdgeCutter:
    """A cutter of a patch of simplices. All cells cut their edges in one order, which keeps the mesh conforming."""

    def __init__(self, mesh: Mesh, patch: ndarray) -> None:
        self.mesh, self.points, self.classes = mesh, mesh.points, mesh.vertex_classes
        if mesh.has_twins:
            is_reached = np.zeros(len(mesh.points), dtype=bool)
            is_reached[self.classes[mesh.cells[patch]]] = True
            is_reached &= np.bincount(self.classes, minlength=len(is_reached)) > 1
            patch = patch | is_reached[self.classes][mesh.cells].any(axis=1)
        self.whole, self.parents = np.flatnonzero(~patch), np.flatnonzero(patch)
        self.cells = mesh.cells[patch]
        self.corners = np.tile(mesh.kind.vertices, (len(self.cells), 1, 1))

    def cut(self, ends: ndarray, fractions: ndarray) -> None:
        """Cut each edge at a fraction of the way from its first end, the last listed first."""
        if not len(ends):
            return
        local, firsts = np.array(self.mesh.kind.edges), np.arange(len(ends))
        if self.mesh.has_twins:
            ends, fractions, firsts = self._with_twins(ends, fractions)
        self.classes = np.concatenate([self.classes, len(self.points) + firsts])
        keys = pair_keys(*ends.T)
        by_key = np.argsort(keys)
        keys = keys[by_key]
        first_new = len(self.points)
        start = self.points[ends[:, 0]]
        self.points = np.concatenate([self.points, start + fractions[:, None] * (self.points[ends[:, 1]] - start)])
        cells, parents, corners, done = self.cells, self.parents, self.corners, []
        while len(cells):
            of_cells = pair_keys(cells[:, local[:, 0]], cells[:, local[:, 1]])
            slot = np.searchsorted(keys, of_cells).clip(max=len(keys) - 1)
            listed = np.where(keys[slot] == of_cells, by_key[slot], -1)
            edge = listed.max(axis=1)
            go = edge >= 0
            done.append((cells[~go], parents[~go], corners[~go]))
            cells, parents, corners, edge = cells[go], parents[go], corners[go], edge[go]
            rows = np.arange(len(cells))
            a, b = ((cells == ends[edge, end, None]).argmax(axis=1) for end in (0, 1))
            middle = corners[rows, a] + fractions[edge, None] * (corners[rows, b] - corners[rows, a])
            cells, parents, corners = (np.concatenate([array, array]) for array in (cells, parents, corners))
            for half, replaced in ((rows, a), (rows + len(rows), b)):
                cells[half, replaced], corners[half, replaced] = first_new + edge, middle
        self.cells, self.parents, self.corners = map(np.concatenate, zip(*done, strict=True))

    def _with_twins(self, ends: ndarray, fractions: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Return each edge beside its twins across the links, so that all are cut alike, and the first of each set."""
        edges = self.cells[:, np.array(self.mesh.kind.edges)].reshape(-1, 2)
        keys, listed = np.unique(pair_keys(*self.classes[ends].T), return_index=True)
        of_edges = pair_keys(*self.classes[edges].T)
        slots = np.searchsorted(keys, of_edges).clip(max=len(keys) - 1)
        found = np.flatnonzero(keys[slots] == of_edges)
        found = found[np.unique(pair_keys(*edges[found].T), return_index=True)[1]]
        found = found[np.argsort(listed[slots[found]], kind="stable")]
        edges, originals = edges[found], listed[slots[found]]
        is_turned = self.classes[edges[:, 0]] != self.classes[ends[originals, 0]]
        edges[is_turned] = edges[is_turned, ::-1]
        return edges, fractions[originals], np.searchsorted(originals, originals)

    def finish(self) -> RefinementMap:
        mesh = self.mesh
        if len(self.points) == len(mesh.points):
            return RefinementMap.unchanged(mesh)
        cells, parents, corners = self.cells, self.parents, self.corners
        order = np.argsort(parents, kind="stable")
        cells = np.concatenate([mesh.cells[self.whole], cells[order]])
        parents = np.concatenate([self.whole, parents[order]])
        return derive(mesh, mesh.kind, cells, parents, corners[order], mesh.geometry_degree)

"""Turning blocks of cells into cells of one kind: completing serendipity cells, and splitting mixed meshes."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cells import CELL_TYPES, SIMPLICES
from pfem.mesh.contents import CellBlock, check_size
from pfem.mesh.lattices import completion
from pfem.mesh.mesh import Mesh
from pfem.mesh.simplices import triangulate

# Offsets within the file's rounding count as none, but only up to these shares of a cell, since rounding is guessed.
_STRAIGHT_EDGE = 2e-3
_FLAT_FACE = 1e-3
_ARITHMETIC_NOISE = 1e-6  # of the file's rounding: what interpolating a straight cell leaves
# The nodes of the two second-order triangles, for a cut from vertex 0 and for one from vertex 1.
_HALVES_OF_A_QUAD = np.array([[[0, 1, 2, 4, 5, 8], [0, 2, 3, 8, 6, 7]], [[1, 2, 3, 5, 6, 8], [1, 3, 0, 8, 7, 4]]])
_NEARLY_TANGLED = 0.1  # the least Jacobian over the mean; it is only sampled, so a margin is kept


def has_repeats(vertices: ndarray) -> ndarray:
    repeats = np.zeros(len(vertices), dtype=bool)
    for i, j in zip(*np.triu_indices(vertices.shape[1], 1), strict=True):
        repeats |= vertices[:, i] == vertices[:, j]
    return repeats


def needs_splitting(blocks: list[CellBlock]) -> bool:
    """Return whether the cells are of mixed or other shapes, or are hexes or quads with a repeated vertex."""
    names = {block.shape.name for block in blocks}
    if len(names) > 1 or not names <= CELL_TYPES.keys():
        return True
    return names <= {"quad", "hex"} and any(has_repeats(block.vertices).any() for block in blocks)


def _bulges(block: CellBlock, points: ndarray, rounding: float) -> ndarray | None:
    """Return how far each node of the full second-order cells is from its place in a straight-sided cell."""
    shape, count = block.shape, block.nodes.shape[1]
    if count == shape.size:
        return None
    corners = points[block.vertices]
    if block.lattice is not None:
        full = CELL_TYPES[shape.name].shape(block.order, shape.nodes) @ completion(
            shape.name, block.order, block.lattice
        )
        return full @ points[block.nodes] - shape.weights(shape.size, shape.nodes) @ corners
    straight = shape.weights(shape.size, shape.nodes[:count]) @ corners
    bulges = points[block.nodes] - straight
    for node, support in enumerate(shape.supports[:count]):
        reach = np.linalg.norm(corners[:, support] - straight[:, node, None], axis=2).max(axis=1)
        bulges[np.linalg.norm(bulges[:, node], axis=1) <= np.minimum(rounding, _STRAIGHT_EDGE * reach), node] = 0
    if not bulges.any():
        return None
    return bulges if count == len(shape.supports) else shape.weights(count, shape.nodes) @ bulges


def _curve(mesh: Mesh, bulges: ndarray) -> Mesh:
    if not bulges.any():
        return mesh
    nodes = mesh.kind.shape(1, mesh.kind.nodes(2)) @ mesh.points[mesh.cells] + bulges
    nodes[:, : mesh.cells.shape[1]] = mesh.points[mesh.cells]
    return replace(mesh, curved_nodes=nodes, geometry_degree=2)


def _of_high_order(mesh: Mesh, blocks: list[CellBlock], points: ndarray, rounding: float, parents: ndarray) -> Mesh:
    """Curve the straight mesh as these cells of order 3 or more are. Its cells are theirs, or parts of `parents`."""
    kind, order, start = mesh.kind, blocks[0].order, 0
    if any(block.order != order for block in blocks):
        raise InputError("its cells have different orders, some above 2. Give all cells one order and export again.")
    hats = kind.shape(1, kind.nodes(order))
    corners = mesh.points[mesh.cells]
    straight = hats @ (corners - corners[:, :1]) + corners[:, :1]
    nodes = np.empty(straight.shape)
    for block in blocks:
        assert block.lattice is not None
        cells, of_block = np.flatnonzero((parents >= start) & (parents < start + len(block.nodes))), block.shape.name
        given = points[block.nodes[parents[cells] - start]]
        full = completion(of_block, order, block.lattice) @ (given - given[:, :1])
        if of_block != kind.name:
            places = (corners[cells, :, None] == given[:, None, : block.shape.size]).all(axis=3).argmax(axis=2)
            full = CELL_TYPES[of_block].shape(order, hats @ CELL_TYPES[of_block].vertices[places]) @ full
        nodes[cells], start = full + given[:, :1], start + len(block.nodes)
    reach = np.ptp(corners, axis=1).max(axis=1, keepdims=True)
    is_straight = np.linalg.norm(nodes - straight, axis=2) <= np.minimum(rounding, _STRAIGHT_EDGE * reach / 2)
    # Single nodes are left alone: moving one by its rounding would make a curve of high degree wiggle.
    nodes[is_straight.all(axis=1)] = straight[is_straight.all(axis=1)]
    nodes[:, : corners.shape[1]] = corners
    return mesh if is_straight.all() else replace(mesh, curved_nodes=nodes, geometry_degree=order)


def _bare_mesh(name: str, points: ndarray, vertex_of: ndarray, cells: ndarray) -> Mesh:
    check_size(len(cells))
    used = vertex_of >= 0
    if used.all():
        return Mesh(CELL_TYPES[name], np.ascontiguousarray(points), np.ascontiguousarray(cells))
    return Mesh(CELL_TYPES[name], points[used], vertex_of[cells])


def join(blocks: list[CellBlock], points: ndarray, vertex_of: ndarray, rounding: float) -> Mesh:
    """Return the mesh of blocks that have one shape."""
    shape = blocks[0].shape
    cells = blocks[0].vertices if len(blocks) == 1 else np.concatenate([block.vertices for block in blocks])
    mesh = _bare_mesh(shape.name, points, vertex_of, cells)
    if max(block.order for block in blocks) > 2:
        return _of_high_order(mesh, blocks, points, rounding, np.arange(mesh.n_cells))
    bulges = [_bulges(block, points, rounding) for block in blocks]
    if all(offsets is None for offsets in bulges):
        return mesh
    filled = [
        np.zeros((len(block.nodes), len(shape.supports), shape.dim)) if offsets is None else offsets
        for block, offsets in zip(blocks, bulges, strict=True)
    ]
    return _curve(mesh, np.concatenate(filled))


def split(
    blocks: list[CellBlock], points: ndarray, vertex_of: ndarray, rounding: float, materials: ndarray
) -> tuple[Mesh, ndarray]:
    """Return the mesh of simplices, and the cell that each is part of. `materials` is equal for equal regions."""
    kind = SIMPLICES[blocks[0].shape.dim]
    ends = np.array(kind.edges)
    parts, start = [], 0
    for block in blocks:
        shape = block.shape
        curved, corners = _bulges(block, points, rounding), points[block.vertices]
        ranks = block.vertices
        if shape.name == "quad" and curved is not None:
            ranks = _untangling_ranks(block, corners, curved)
        parents, places = triangulate(ranks, shape.facets)
        if shape.name == kind.name:
            places = np.tile(np.arange(shape.size), (len(parents), 1))
        cells = block.vertices[parents[:, None], places]
        kept = ~has_repeats(cells)
        # A cell of which nothing is left keeps its pieces, to be refused as flat.
        kept |= np.bincount(parents[kept], minlength=len(block.nodes))[parents] == 0
        parents, places, cells = parents[kept], places[kept], cells[kept]
        # Each edge of a simplex joins two vertices of its cell, so its middle is one of these few points.
        middles = (shape.nodes[: shape.size, None] + shape.nodes[: shape.size]) / 2
        linear, quadratic = shape.weights(shape.size, middles), shape.weights(len(shape.supports), middles)
        bulges, warps = np.zeros((2, len(cells), len(ends), kind.dim))
        for edge, (a, b) in enumerate(ends):
            pair = _nearest_places(block, parents, places[:, a], places[:, b])
            chords = (points[cells[:, a]] + points[cells[:, b]]) / 2
            warps[:, edge] = np.einsum("nb,nbi->ni", linear[pair], corners[parents]) - chords
            if curved is not None:
                bulges[:, edge] = np.einsum("nb,nbi->ni", quadratic[pair], curved[parents])
        parts.append((cells, start + parents, bulges, warps))
        start += len(block.nodes)
    cells, parents, bulges, warps = map(np.concatenate, zip(*parts, strict=True))
    mesh = _bare_mesh(kind.name, points, vertex_of, cells)
    if max(block.order for block in blocks) > 2:
        return _of_high_order(mesh, blocks, points, rounding, parents), parents
    if kind.dim == 3:
        bulges += _warps_of_walls(mesh, bulges, warps, materials[parents], rounding)
    bulges[np.linalg.norm(bulges, axis=2) < _ARITHMETIC_NOISE * rounding] = 0
    return _curve(mesh, np.concatenate([np.zeros((*cells.shape, kind.dim)), bulges], axis=1)), parents


def _untangling_ranks(block: CellBlock, corners: ndarray, bulges: ndarray) -> ndarray:
    """Rank the vertices of curved quads, so that each is cut along the diagonal that distorts it less."""
    triangle = SIMPLICES[2]
    slopes, straight = triangle.shape_gradients(2, triangle.nodes(4)), triangle.shape(1, triangle.nodes(2))
    margins = []
    for halves in _HALVES_OF_A_QUAD:
        nodes = straight @ corners[:, halves[:, :3]] + bulges[:, halves]
        along, across = (slope @ nodes for slope in slopes)
        areas = (along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0]).reshape(len(nodes), -1)
        margins.append((areas / areas.mean(axis=1, keepdims=True)).min(axis=1))
    usual, cells = block.vertices.argmin(axis=1) % 2, np.arange(len(corners))
    kept, other = np.array(margins)[[usual, 1 - usual], cells]
    turned = (kept < _NEARLY_TANGLED) & (other > kept) & ~has_repeats(block.vertices)
    ranks = block.vertices.copy()
    ranks[turned, 1 - usual[turned]] = -1
    return ranks


def _nearest_places(block: CellBlock, cells: ndarray, a: ndarray, b: ndarray) -> tuple[ndarray, ndarray]:
    """Return the nearest places of `a` and `b`. In a collapsed cell, what seems a diagonal may be an edge."""
    rows = np.flatnonzero(has_repeats(block.vertices)[cells])
    vertices, corners = block.vertices[cells[rows]], np.array(block.shape.corners, dtype=np.int8)
    at_a, at_b = (vertices == np.take_along_axis(vertices, places[rows, None], axis=1) for places in (a, b))
    steps = np.where(at_a[:, :, None] & at_b[:, None], np.abs(corners[:, None] - corners).sum(axis=2, dtype=np.int8), 9)
    a, b = a.copy(), b.copy()
    a[rows], b[rows] = np.divmod(steps.reshape(len(rows), len(corners) ** 2).argmin(axis=1), len(corners))
    return a, b


def _warps_of_walls(mesh: Mesh, bulges: ndarray, warps: ndarray, materials: ndarray, rounding: float) -> ndarray:
    """Keep the warps of faces only on the surface and between regions, since elsewhere the shape does not care."""
    ids = mesh.facets.ids
    between = ids[materials[:, None] != materials[mesh.split_sides(mesh.facets.first).cells][ids]]
    sides = np.concatenate([mesh.outer, mesh.facets.first[between]])
    cells, facets = mesh.split_sides(sides)
    edges = mesh.kind.facet_nodes(2)[facets, 3:] - mesh.cells.shape[1]
    a, b, c = mesh.points[mesh.side_vertices(sides)].swapaxes(0, 1)
    normals, warp = np.cross(b - a, c - a), warps[cells[:, None], edges]
    heights = np.abs(np.einsum("nei,ni->ne", warp + bulges[cells[:, None], edges], normals))
    slack = np.minimum(rounding, _FLAT_FACE * np.linalg.norm(b - a, axis=1)) * np.linalg.norm(normals, axis=1)
    rows, columns = np.nonzero(heights > slack[:, None])
    if not rows.size:
        return np.zeros(3)
    by_edge = np.zeros((mesh.edges.count, 3))
    by_edge[mesh.edges.ids[cells[rows], edges[rows, columns]]] = warp[rows, columns]
    return by_edge[mesh.edges.ids]

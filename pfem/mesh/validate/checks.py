"""Refusing cells that are flat or tangled, or that disagree about an edge or a facet."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import adjugate, chunks
from pfem.mesh.mesh import Mesh

_FLAT = 1e-11  # a Jacobian over the product of its columns' lengths; below this its sign is rounding
_EDGE_MISMATCH = 3e-3  # of an edge's length: a little more than the bulge that reading may take for rounding


def regions_of(mesh: Mesh, cells: ndarray) -> str:
    """Return words for a message: " in region 'a'", or none where the cells have no region."""
    chosen = np.zeros(mesh.n_cells, dtype=bool)
    chosen[cells] = True
    names = [f"'{name}'" for name, members in mesh.regions.items() if chosen[members].any()]
    return f" in region{'s' * (len(names) > 1)} {', '.join(names[:6])}" if names else ""


def _near_cells(mesh: Mesh, cells: ndarray) -> str:
    return f"near {mesh.place(mesh.points[mesh.cells[cells[0]]].mean(axis=0))}{regions_of(mesh, cells)}"


def _near_facet(mesh: Mesh, facet: int) -> str:
    sides = np.flatnonzero(mesh.facets.ids.ravel() == facet)
    centre = mesh.points[mesh.side_vertices(sides[:1])[0]].mean(axis=0)
    return f"near {mesh.place(centre)}{regions_of(mesh, mesh.split_sides(sides).cells)}"


def jacobians(mesh: Mesh) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield cells, and their Jacobians (dim, dim, q, cells) at enough points to see a change of sign."""
    kind, degree = mesh.kind, mesh.geometry_degree
    slopes = kind.shape_gradients(degree, kind.nodes(min(2 * degree, degree + 3) if degree > 1 or kind.dim == 3 else 1))
    for cells in chunks(mesh, 16 if kind.is_simplex and degree == 1 else 64):
        nodes = np.ascontiguousarray(mesh.geometry(cells).T)
        offsets = nodes - nodes[:, :1]
        yield cells, offsets[:, kind.axis_ends, None] if mesh.affine[cells[0]] else slopes @ offsets[:, None]


def check_cells(mesh: Mesh) -> None:
    _check_facets(mesh, _orientations(mesh))
    if mesh.curved_nodes is not None and mesh.dim > 1:
        _check_curved_edges(mesh, mesh.curved_nodes)


def _orientations(mesh: Mesh) -> ndarray:
    """Return whether each cell is positive."""
    low, high = np.empty((2, mesh.n_cells))
    for cells, jacobian in jacobians(mesh):
        sizes = np.sqrt(np.einsum("ia...,ia...->a...", jacobian, jacobian)).prod(axis=0).max(axis=0)
        scaled = adjugate(jacobian).determinant / np.maximum(sizes, 1e-300)
        low[cells], high[cells] = scaled.min(axis=0), scaled.max(axis=0)
    curved = mesh.curved_nodes is not None
    if (tangled := np.flatnonzero((low < -_FLAT) & (high > _FLAT))).size:
        cure = (
            "Refine the mesh where it curves, or untangle it (in Gmsh, Mesh.HighOrderOptimize = 2). If it does not "
            "curve there, the midside nodes were written out of order: export another format."
            if curved
            else "Mesh that place again so that every corner is convex, or use triangles or tets."
        )
        raise InputError(f"{_cells_are(tangled)} tangled (partly inside out) {_near_cells(mesh, tangled)}. {cure}")
    # A curved cell may be singular at a corner by design, as a quarter-point cell is.
    least = np.maximum(high, -low) if curved else np.minimum(np.abs(low), np.abs(high))
    if (flat := np.flatnonzero(least <= _FLAT)).size:
        raise InputError(
            f"{_cells_are(flat)} flat, or flat at a corner, {_near_cells(mesh, flat)}. Mesh that place again "
            "(removing slivers from the geometry helps), and save coordinates with all their digits."
        )
    return high > _FLAT


def _cells_are(cells: ndarray) -> str:
    return "1 cell is" if len(cells) == 1 else f"{len(cells)} cells are"


def _listed_outward(kind: CellType, facet: int) -> bool:
    corners = kind.vertices[list(kind.facets[facet])]
    spans = corners[[1, -1][: kind.dim - 1]] - corners[0]
    return bool(np.linalg.det(np.vstack([kind.facet_normal(facet), spans])) > 0)


def _turns(ring: list[ndarray]) -> ndarray:
    """Return which way round a facet's vertices go, judged by their numbers alone."""
    if len(ring) <= 2:
        return ring[0] <= ring[-1]
    if len(ring) == 3:
        return (ring[0] < ring[1]) ^ (ring[1] < ring[2]) ^ (ring[2] < ring[0])
    a, b, c, d = ring
    return (a < c) ^ (b < d) ^ (np.minimum(a, c) < np.minimum(b, d))


def _check_facets(mesh: Mesh, positive: ndarray) -> None:
    """Check that the two cells at a facet lie on its two sides, and so go round it in opposite ways."""
    kind, columns = mesh.kind, np.ascontiguousarray(mesh.cells.T)
    turns = [
        _turns([columns[vertex] for vertex in facet]) ^ positive ^ _listed_outward(kind, number)
        for number, facet in enumerate(kind.facets)
    ]
    ids = mesh.facets.ids.ravel()
    taken = np.zeros(2 * mesh.facets.count, dtype=bool)
    places = 2 * ids + np.stack(turns, axis=1).ravel()
    taken[places] = True
    if np.count_nonzero(taken) == len(ids):
        return
    if (crowded := np.flatnonzero(np.bincount(ids) > 2)).size:
        raise InputError(
            f"cells overlap: three or more share one facet {_near_facet(mesh, crowded[0])}. A body was meshed twice "
            "or lies over another; remove it, or fragment the bodies (in Gmsh, BooleanFragments) and mesh again."
        )
    folds = np.flatnonzero(np.bincount(places) > 1) // 2
    raise InputError(
        f"the mesh is tangled: cells fold over their neighbours {_near_facet(mesh, folds[0])}. A node was moved too "
        "far, or two bodies cover the same place; mesh it again."
    )


def _check_curved_edges(mesh: Mesh, nodes: ndarray) -> None:
    ids, kind = mesh.edges.ids, mesh.kind
    middles = kind.shape(mesh.geometry_degree, kind.vertices[np.array(kind.edges)].mean(axis=1)) @ nodes
    agreed = middles[np.divmod(mesh.edges.first, ids.shape[1])]
    lengths = np.linalg.norm(np.diff(mesh.points[mesh.edge_ends], axis=1)[:, 0], axis=1)
    if (
        apart := np.flatnonzero(
            (np.linalg.norm(middles - agreed[ids], axis=2) > _EDGE_MISMATCH * lengths[ids]).any(axis=1)
        )
    ).size:
        raise InputError(
            f"neighbouring cells curve a shared edge differently {_near_cells(mesh, apart)}, which leaves a gap. "
            "Give all cells the same order and export again."
        )

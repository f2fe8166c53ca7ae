"""Bending the cells of a mesh onto its smooth shape, without turning any inside out."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CellType
from pfem.mesh.faces import side_normals
from pfem.mesh.geometry import adjugate
from pfem.mesh.mesh import Mesh
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.refine import split_edges
from pfem.mesh.smooth.blending import facet_lattices, resampled
from pfem.mesh.smooth.shape import (
    BULGE,
    CURVED,
    GAP,
    at_vertices,
    moved_cells,
    offsets_in,
    side_offsets,
    spread,
    with_shape,
)
from pfem.mesh.smooth.untangle import untangled
from pfem.mesh.smooth.walls import unit

_BLUNT = 0.5  # the cosine between the normals of two facets of one cell
_ROUNDING = 1e-11  # of a facet's size, in shape functions of a high degree
_DEGREE_FOR_SLIVERS = 4


def bent(mesh: Mesh, accuracy: float) -> Mesh:
    """Return the mesh on its smooth shape. What its cells cannot follow is added to the gap.

    Their degree is the lowest that comes within `accuracy` times a cell's width of that shape.
    """
    shape, kind = mesh.shape, mesh.kind
    if shape is None or shape.is_followed:
        return mesh
    assert kind.facet_type is not None
    is_refined, mesh = mesh.n_cells > shape.mesh_size, _without_ears(mesh)
    sides = mesh.marks[CURVED]
    if is_refined:  # its cells may be thinner than the wall's move, so all within a cell of the file move together
        cells = moved_cells(mesh)
        exact = offsets_in(shape, mesh, cells, kind.nodes(shape.degree))
    else:
        offsets = side_offsets(shape, mesh, sides, kind.facet_type.nodes(shape.degree))
        cells, exact = spread(mesh, sides, shape.degree, offsets)
    homes, facets = mesh.split_sides(sides)
    on_walls = exact[np.searchsorted(cells, homes)[:, None], facet_lattices(kind, shape.degree)[facets]]
    normals, allowed = side_normals(mesh, sides), accuracy * widths(mesh, homes)
    for degree in range(max(mesh.geometry_degree, 2), shape.degree + 1):
        missed = _missed(kind, on_walls, normals, shape.degree, degree)
        if (missed / allowed).mean() <= 1 or degree == shape.degree:
            offsets = resampled(kind, exact, shape.degree, degree)
            moves = np.zeros((mesh.n_cells, *offsets.shape[1:]))
            moves[cells] = offsets
            moves, kept = untangled(mesh, moves, degree)
            # A sliver on a wall may be tangled by no more than the error of a low degree.
            if kept.min() == 1 or degree >= _DEGREE_FOR_SLIVERS:
                break
    left = exact - resampled(
        kind, offsets * resampled(kind, kept[mesh.cells[cells], None], 1, degree), degree, shape.degree
    )

    nodes, points = moves, mesh.points.copy()
    points[mesh.cells] += moves[:, : mesh.cells.shape[1]]
    nodes += resampled(kind, mesh.geometry(slice(None)), mesh.geometry_degree, degree)
    nodes[:, : mesh.cells.shape[1]] = points[mesh.cells]
    missed += _ROUNDING * np.ptp(points[mesh.side_vertices(sides)], axis=1).max(axis=1)
    bulges, gaps = mesh.point_arrays[BULGE], mesh.point_arrays[GAP]
    gaps = (
        gaps
        + bulges * (1 - kept[:, None])
        + unit(bulges) * at_vertices(mesh, mesh.side_vertices(sides), missed)[:, None]
    )
    arrays = {name: values for name, values in mesh.point_arrays.items() if name != BULGE} | {GAP: gaps}
    description = shape.description
    if kept.min() < 1:
        description += f". The cells near {mesh.place(points[kept.argmin()])} are too thin to be bent all the way"
    mesh = replace(mesh, points=points, curved_nodes=nodes, geometry_degree=degree, point_arrays=arrays)
    return with_shape(mesh, sides, cells, left, shape.degree, description, is_followed=True)


def _missed(kind: CellType, offsets: ndarray, normals: ndarray, degree: int, lower: int) -> ndarray:
    """Return, for each side, the mean size of what a lower degree loses of its offsets along its normal."""
    facet = kind.facet_type
    assert facet is not None
    local, weights = cell_rule(facet, 2 * degree)
    lost = facet.shape(degree, local) - facet.shape(lower, local) @ facet.shape(degree, facet.nodes(lower))
    return np.abs(np.vecdot(offsets, normals[:, None]) @ lost.T) @ weights / weights.sum()


def widths(mesh: Mesh, cells: ndarray) -> ndarray:
    """Return about the smallest height of each cell."""
    spans = mesh.points[mesh.cells[cells][:, mesh.kind.axis_ends]] - mesh.points[mesh.cells[cells, :1]]
    scaled, determinant = adjugate(spans.T)
    longest = np.abs(spans).max(axis=(1, 2))
    return np.maximum(np.abs(determinant) / np.sqrt((scaled**2).sum(axis=(0, 1))), 1e-4 * longest)


def _without_ears(mesh: Mesh) -> Mesh:
    """Cut each simplex between two facets that it has on one smooth wall, since it would be flat where they meet."""
    if not mesh.kind.is_simplex:
        return mesh
    sides = mesh.marks[CURVED]
    cells, facets = mesh.split_sides(sides)
    twice = np.flatnonzero(cells[1:] == cells[:-1])
    twice = twice[np.vecdot(side_normals(mesh, sides[twice]), side_normals(mesh, sides[twice + 1])) > _BLUNT]
    opposite = np.array([mesh.dim * (mesh.dim + 1) // 2 - sum(facet) for facet in mesh.kind.facets])
    ends = mesh.cells[cells[twice, None], opposite[np.column_stack([facets[twice], facets[twice + 1]])]]
    return split_edges(mesh, np.unique(np.sort(ends, axis=1), axis=0)).fine if len(ends) else mesh

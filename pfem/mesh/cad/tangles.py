"""Finding cells that curving has turned partly inside out, and mending them without moving any face."""

from dataclasses import replace
from functools import cache
from itertools import combinations, product

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import CellType
from pfem.mesh.mesh import Mesh

_SAMPLED_DEGREE = 4
_INSET = 0.98  # samples lie just inside a cell, since its corner is flat by right where two faces touch
_MOST_MENDED = 300  # with more tangled cells, the mesh is too coarse for its shape
_SWEEPS = 4
_SOUND = 0.1  # of the straight cell's determinant: mending stops here
_STEPS = (0.01, 0.03, 0.1, 0.2)  # of the cell's size


@cache
def _samples(kind: CellType) -> tuple[ndarray, ndarray]:
    """Return points, with weights that integrate polynomials of the sampled degree."""
    lattice = kind.nodes(_SAMPLED_DEGREE)
    local, powers = kind.centre + _INSET * (lattice - kind.centre), np.rint(_SAMPLED_DEGREE * lattice).astype(int)
    factorials = np.cumprod([1, *range(1, _SAMPLED_DEGREE + kind.dim + 1)])
    integrals = factorials[powers].prod(axis=1) / factorials[powers.sum(axis=1) + kind.dim]
    return local, np.linalg.solve((local ** powers[:, None]).prod(axis=2), integrals)


def _straight_determinants(corners: ndarray) -> ndarray:
    return np.linalg.det(corners[:, 1:] - corners[:, :1])


def tangles_and_measures(mesh: Mesh) -> tuple[ndarray, ndarray]:
    """Return the simplices that are flat or partly inside out, and roughly the measure of each."""
    (local, weights), plain = _samples(mesh.kind), _straight_determinants(mesh.points[mesh.cells])
    measures, is_tangled = np.abs(plain) * weights.sum(), plain == 0
    curved, slopes = np.flatnonzero(~mesh.affine), mesh.kind.shape_gradients(mesh.geometry_degree, local)
    for cells in np.array_split(curved, len(curved) // 4096 + 1):
        determinants = np.linalg.det((slopes @ mesh.geometry(cells)[:, None]).swapaxes(1, 2))
        is_tangled[cells] = (determinants * plain[cells, None]).min(axis=1) <= 0
        measures[cells] = np.abs(determinants @ weights)
    return np.flatnonzero(is_tangled), measures


def untangled(mesh: Mesh, on_faces: ndarray) -> Mesh:
    """Move vertices and bend edges that are on none of the facets `on_faces`. Some tangles may stay."""
    tangled = tangles_and_measures(mesh)[0]
    if mesh.curved_nodes is None or not 0 < len(tangled) <= _MOST_MENDED:
        return mesh
    nodes, points, plain = mesh.curved_nodes.copy(), mesh.points.copy(), _straight_determinants(mesh.points[mesh.cells])
    for cell in tangled:
        vertices = mesh.cells[cell]
        near = np.flatnonzero(np.isin(mesh.cells, vertices).any(axis=1))
        facets = on_faces[np.isin(on_faces, vertices).any(axis=1)]
        entities = [*combinations(vertices, 1), *combinations(vertices, 2)]
        free = [ends for ends in entities if np.isin(facets, ends).sum(axis=1).max(initial=0) < len(ends)]
        for ends in free * _SWEEPS:
            around = near[np.isin(mesh.cells[near], ends).sum(axis=1) == len(ends)]
            size = np.ptp(points[vertices], axis=0).max()
            nodes[around] += _best_move(mesh, nodes[around], np.isin(mesh.cells[around], ends), plain[around], size)
            points[mesh.cells[around]] = nodes[around, : mesh.dim + 1]
    return replace(mesh, points=points, curved_nodes=nodes)


def _best_move(mesh: Mesh, nodes: ndarray, is_end: ndarray, plain: ndarray, size: float) -> ndarray:
    """Return the shifts of the nodes of the cells round one vertex or edge that most raise their least determinant."""
    kind, degree = mesh.kind, mesh.geometry_degree
    heights = kind.shape(1, kind.nodes(degree))
    bumps = np.where(is_end[:, None], heights * is_end[0].sum(), 1).prod(axis=2)
    directions = np.array(list(product((0, -1, 1), repeat=mesh.dim)))
    moves = size * np.concatenate([step * directions for step in _STEPS])
    slopes = kind.shape_gradients(degree, _samples(kind)[0])
    jacobians, rises = (slopes @ nodes[:, None]).swapaxes(1, 2), np.einsum("aqn,cn->cqa", slopes, bumps)
    # The determinant is linear in the move.
    now = np.linalg.det(jacobians)
    rates = np.stack([np.linalg.det(jacobians + rises[..., None] * size * axis) - now for axis in np.eye(mesh.dim)], -1)
    least = ((now[..., None] + rates @ moves.T / size) / plain[:, None, None]).min(axis=(0, 1))
    return bumps[..., None] * moves[least.clip(max=_SOUND).argmax()]

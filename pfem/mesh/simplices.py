"""Splitting cells into simplices so that neighbours agree."""

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import SIMPLICES, Entities
from pfem.mesh.mesh import Mesh
from pfem.mesh.refinement_map import RefinementMap, derive


def triangulate(cells: ndarray, facets: Entities) -> tuple[ndarray, ndarray]:
    """Split convex cells with these facets into simplices. Return each one's cell, and its vertices' places there.

    A cell is coned from its lowest-numbered vertex, and a quadrilateral face is cut from its coned lowest, so the two
    cells at a face cut it alike.
    """
    apex = cells.argmin(axis=1)
    parents, places = [], []
    for facet in map(np.array, facets):
        coned = np.flatnonzero(~np.isin(apex, facet))
        turns = cells[coned[:, None], facet].argmin(axis=1)
        ring = facet[(turns[:, None] + np.arange(len(facet))) % len(facet)]
        for base in (ring[:, :3], ring[:, [0, 2, 3]]) if len(facet) == 4 else (ring,):
            parents.append(coned)
            places.append(np.column_stack([apex[coned], base]))
    order = np.argsort(np.concatenate(parents), kind="stable")
    return np.concatenate(parents)[order], np.concatenate(places)[order]


def as_simplices(mesh: Mesh) -> RefinementMap:
    if mesh.kind.is_simplex:
        return RefinementMap.unchanged(mesh)
    parents, places = triangulate(mesh.vertex_classes[mesh.cells], mesh.kind.facets)
    # The lowest degree that keeps every facet's shape.
    degree = 1 if mesh.affine.all() else mesh.geometry_degree * (mesh.dim - 1)
    cells = mesh.cells[parents[:, None], places]
    return derive(mesh, SIMPLICES[mesh.dim], cells, parents, mesh.kind.vertices[places], degree)

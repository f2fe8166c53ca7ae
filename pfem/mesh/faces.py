"""How the sides of a mesh join up: into connected pieces, and into smooth faces between sharp corners."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import connected_components

from pfem.mesh.geometry import side_points
from pfem.mesh.mesh import Mesh
from pfem.mesh.topology import entity_keys

SHARP_ANGLE = np.radians(40)  # between normals; a circle of ten facets or more is one face


def side_normals(mesh: Mesh, sides: ndarray) -> ndarray:
    """Return outward unit normals (sides, dim), at the centres."""
    normals = np.empty((len(sides), mesh.dim))
    for places, facet, cell_points, _ in side_points(mesh, sides, 1):
        normals[places] = cell_points.area_vectors(facet)[:, 0].T
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def neighbouring_sides(mesh: Mesh, sides: ndarray) -> ndarray:
    """Return pairs (n, 2) of places in `sides` that share a vertex in 2D, or an edge in 3D."""
    facet_type = mesh.kind.facet_type
    if facet_type is None:
        return np.empty((0, 2), dtype=int)
    keys = entity_keys(mesh.side_vertices(sides)[:, np.array(facet_type.facets)])
    order = np.argsort(keys.ravel(), kind="stable")
    joined = np.flatnonzero(np.diff(keys.ravel()[order]) == 0)
    return np.column_stack([order[joined], order[joined + 1]]) // keys.shape[1]


def component_labels(count: int, pairs: ndarray) -> ndarray:
    """Return a label for each of `count` things, which is equal where a chain of pairs joins them."""
    links = sp.coo_array((np.ones(len(pairs), dtype=bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def connected_sides(mesh: Mesh, sides: ndarray) -> ndarray:
    return component_labels(len(sides), neighbouring_sides(mesh, sides))


def smooth_faces(mesh: Mesh) -> ndarray:
    """Return a label for each outer side, which changes at sharp corners."""
    pairs, normals = neighbouring_sides(mesh, mesh.outer), side_normals(mesh, mesh.outer)
    is_smooth = np.vecdot(normals[pairs[:, 0]], normals[pairs[:, 1]]) > np.cos(SHARP_ANGLE)
    return component_labels(len(mesh.outer), pairs[is_smooth])

"""Recognising flat facets that stand in for a curved wall."""

import numpy as np
from numpy import ndarray

from pfem.mesh.coordinates import rounding_of
from pfem.mesh.groups import materials_of, sides_among
from pfem.mesh.mesh import Mesh
from pfem.mesh.topology import entity_keys
from pfem.mesh.validate.boundary_surface import dot, normals_of

# A hexagon or an octagon is taken as meant. A heptagon is what Gmsh makes of a small circle.
_HEPTAGON = 2 * np.pi / 7
_SHARPEST = np.radians(42)


def faceted_walls(mesh: Mesh) -> ndarray:
    """Points (n, dim) on outer walls and material interfaces that have a small kink at facet after facet."""
    if mesh.dim == 1 or mesh.curved_nodes is not None:
        return np.empty((0, mesh.dim))
    vertices = mesh.side_vertices(_wall_sides(mesh))
    corners = np.ascontiguousarray(mesh.points[vertices].T)
    centres, normals = corners.mean(axis=1), normals_of(corners)
    # A hinge is a vertex (in 2D) or an edge (in 3D) at which exactly two facets of the walls meet.
    ends = np.stack([vertices, np.roll(vertices, -1, axis=1)][: mesh.dim - 1], axis=2).reshape(vertices.size, -1)
    keys = entity_keys(ends)
    order = np.argsort(keys)
    same = np.concatenate([[False], np.diff(keys[order]) == 0, [False]])
    twice = np.flatnonzero(same[1:-1] & ~same[:-2] & ~same[2:])
    a, b = order[twice] // vertices.shape[1], order[twice + 1] // vertices.shape[1]
    bent = np.abs(dot(normals.take(a, axis=1), normals.take(b, axis=1))) < np.cos(1e-4)
    a, b, hinges = a[bent], b[bent], mesh.points[ends[order[twice[bent]]]].T

    middles, along = hinges.mean(axis=1), hinges[:, -1] - hinges[:, 0]
    along /= np.maximum(np.sqrt(dot(along, along)), 1e-300)
    arms = np.array([centres[:, facet] - middles for facet in (a, b)]).swapaxes(0, 1)
    arms -= along[:, None] * dot(arms, along[:, None])
    lengths = np.sqrt(dot(arms, arms))
    arms /= lengths
    kinks = np.arccos(np.clip(-dot(arms[:, 0], arms[:, 1]), -1, 1))
    noise = np.minimum(2 * rounding_of(mesh.points) / lengths.min(axis=0), 0.01)
    small = ((kinks < _SHARPEST) | (np.abs(kinks - _HEPTAGON) < 0.005)) & (kinks > noise)
    a, b, middles = a[small], b[small], middles[:, small]

    # A facet is part of a curve if it has kinks on two sides. Beside a strip of coplanar triangles, as on an
    # extruded circle, the second kink belongs to its neighbour.
    strips = np.arange(len(vertices))
    if mesh.kind.name == "tet":
        strips = _with_partners(corners, order[twice[~bent]], order[twice[~bent] + 1])
    a, b = strips[a], strips[b]
    between = np.bincount(np.append(a, b), minlength=len(vertices)) >= 2
    inner = between[a] & between[b]
    # Three such facets in a row: more than a chamfer or the hip of a roof has.
    in_run = np.bincount(np.append(a[inner], b[inner]), minlength=len(vertices)) >= 2
    return middles[:, inner & (in_run[a] | in_run[b])].T


def _with_partners(corners: ndarray, first: ndarray, second: ndarray) -> ndarray:
    """A label for each triangle, shared by two coplanar ones whose common edge (flat places given) is their longest."""
    edges = np.roll(corners, -1, axis=1) - corners
    longest = dot(edges, edges).argmax(axis=0)
    paired = (longest[first // 3] == first % 3) & (longest[second // 3] == second % 3)
    labels = np.arange(corners.shape[2])
    labels[second[paired] // 3] = first[paired] // 3
    return labels


def _wall_sides(mesh: Mesh) -> ndarray:
    """The outer sides, and one side of each facet between different regions."""
    if all(len(cells) == mesh.n_cells for cells in mesh.regions.values()):
        return mesh.outer
    materials = materials_of(mesh.regions, mesh.n_cells)
    # Only cells at a vertex of two materials are looked at, which spares numbering all facets.
    at_vertex, mixed = np.empty(len(mesh.points), dtype=materials.dtype), np.zeros(len(mesh.points), dtype=bool)
    at_vertex[mesh.cells] = materials[:, None]
    mixed[mesh.cells[at_vertex[mesh.cells] != materials[:, None]]] = True
    sides = sides_among(mesh, mixed)
    keys = entity_keys(mesh.side_vertices(sides))
    order = np.argsort(keys)
    sides = sides[order]
    between = (np.diff(keys[order]) == 0) & (np.diff(materials[mesh.split_sides(sides)[0]]) != 0)
    return np.concatenate([mesh.outer, sides[1:][between]])

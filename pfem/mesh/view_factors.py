"""View factors between the sides of a mesh, which are reciprocal and add up to one."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.mesh.faces import side_normals
from pfem.mesh.geometry import side_centres, side_measures, side_shares
from pfem.mesh.mesh import Mesh, Placement
from pfem.mesh.rays import Hits, Mirror, cast_rays
from pfem.mesh.topology import Topology

_RAYS = {1: 2, 2: 512, 3: 64}  # from each side, by the dimension of the mesh
_RAYS_REVOLVED = 1024
_FEWEST_RAYS = 60_000  # in all, in 3D
_BALANCING_STEPS = 40
_DENT = 0.03  # of a side's size: one that lies less deep inside the convex hull only stands for a convex curve

# A mesh that has moved a little keeps its rays, whose noise would swamp the change.
_HITS: WeakKeyDictionary[Topology, dict[object, Hits]] = WeakKeyDictionary()
_FACTORS: WeakKeyDictionary[Placement, dict[object, "ViewFactors"]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ViewFactors:
    """Each is times the area of the side that looks."""

    sides: ndarray
    areas: ndarray
    exchange: sp.csr_array  # (sides, sides), symmetric
    escape: ndarray  # to all else
    noise: sp.csr_array  # (sides, sides + 1): one draw of the error that each side's rays leave in both


def view_factors(
    mesh: Mesh, sides: ndarray, blocking: ndarray, planes: ndarray, axisymmetric: bool, sign: int
) -> ViewFactors:
    """Return those among some sides, which look outwards for a sign of 1. `planes` are sides on planes of symmetry."""
    key, each = (sides.tobytes(), planes.tobytes(), sign), _RAYS_REVOLVED if axisymmetric else _RAYS[mesh.dim]
    each = max(each, 2 * (_FEWEST_RAYS // (2 * len(sides))) * (mesh.dim == 3))
    if key not in (known := _FACTORS.setdefault(mesh.placement, {})):
        if key not in (cast := _HITS.setdefault(mesh.topology, {})):
            cast[key] = cast_rays(
                mesh, sides, np.setdiff1d(blocking, planes), mirrors_of(mesh, planes), each, axisymmetric, sign
            )
        known[key] = _balanced(
            sides, side_measures(mesh, sides, axisymmetric) / side_shares(mesh, sides), cast[key], each
        )
    return known[key]


def _balanced(sides: ndarray, areas: ndarray, hits: Hits, each: int) -> ViewFactors:
    densities = np.append(each / areas, 0)

    def weighted(counts: sp.csr_array) -> sp.csr_array:
        """Count a ray for both of its ends, by how likely either was to send it."""
        rows = np.repeat(densities[:-1], np.diff(counts.indptr))
        return sp.csr_array(
            (counts.data / (rows + densities[counts.indices]), counts.indices, counts.indptr), counts.shape
        )

    found = weighted(hits.counts)
    exchange, escape, scales = (
        sp.csr_array(found[:, :-1] + found[:, :-1].T),
        found[:, [-1]].toarray()[:, 0],
        np.ones(len(areas)),
    )
    for _ in range(_BALANCING_STEPS):
        totals = exchange @ scales + escape
        scales = np.sqrt(scales * areas / np.where(totals > 0, totals, areas))
    exchange, escape = sp.diags_array(scales) @ exchange @ sp.diags_array(scales), scales * escape
    # What is still missing is seen of the side itself, so that a body at one temperature gains nothing.
    exchange = sp.csr_array(exchange + sp.diags_array(areas - escape - exchange.sum(axis=1)))
    return ViewFactors(sides, areas, exchange, escape, weighted(hits.surplus))


def mirrors_of(mesh: Mesh, sides: ndarray) -> list[Mirror]:
    """Return the different planes that these sides lie in."""
    normals, centres, found = side_normals(mesh, sides), side_centres(mesh, sides), list[Mirror]()
    while len(centres):
        found.append(mirror := Mirror(centres[0], normals[0]))
        is_off = np.abs((centres - mirror.point) @ mirror.normal) > 10 * mesh.precision * mesh.extent
        is_off |= normals @ mirror.normal < 1 - 1e-6
        centres, normals = centres[is_off], normals[is_off]
    return found


def see_nothing(mesh: Mesh, sides: ndarray, planes: ndarray, axisymmetric: bool) -> bool:
    """Return whether these outer sides all lie on the convex hull of the body, with its mirror images."""
    points = mesh.points[np.unique(mesh.side_vertices(mesh.exterior))]
    if axisymmetric:
        points = np.concatenate([points, points * np.where(np.arange(mesh.dim), 1, -1)])
    for point, normal in mirrors_of(mesh, planes):
        points = np.concatenate([points, points - 2 * ((points - point) @ normal)[:, None] * normal])
    corners, normals = mesh.points[mesh.side_vertices(sides)], side_normals(mesh, sides)
    allowed = _DENT * np.ptp(corners, axis=1).max(axis=1) * ~mesh.affine[mesh.split_sides(sides).cells]
    allowed += _DENT * np.ptp(corners, axis=1).max(axis=1) * (mesh.dim == 3 and mesh.shape is not None)
    directions, which = np.unique(normals.round(9), axis=0, return_inverse=True)
    batches = np.array_split(directions, len(directions) * len(points) // 4_000_000 + 1)
    furthest = np.concatenate([(batch @ points.T).max(axis=1) for batch in batches])[which.ravel()]
    own = np.vecdot(corners, directions[which.ravel(), None]).max(axis=1)
    return bool((furthest - own <= allowed + mesh.precision * mesh.extent).all())

"""Refusing pieces that face each other across a hairline gap, as CAD models leave between bodies that should touch."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.geometry import cell_measures, side_centres
from pfem.mesh.mesh import Mesh
from pfem.mesh.validate.boundary_surface import BoundarySurface, dot
from pfem.mesh.validate.checks import regions_of
from pfem.mesh.validate.contact import FACING, FUSE
from pfem.mesh.validate.near_pairs import near_pairs

# A gap that is meant gets cells of about its size nearby, or at least not a thousand times larger.
_HAIRLINE = 1e-3
# A sweep checks many cases on one mesh.
_FOUND: WeakKeyDictionary[Mesh, tuple[ndarray, ndarray]] = WeakKeyDictionary()


def check_gaps(mesh: Mesh, pieces: ndarray, insulated: ndarray, refinements: int = 0) -> None:
    """Refuse a hairline gap between two pieces that has no condition on either face.

    `pieces` gives the piece of each vertex, `insulated` lists the sides without a condition, and `refinements` is how
    often the cells have been halved since they were read.
    """
    if mesh not in _FOUND:
        find = _facing_ends if mesh.dim == 1 else _facing_facets
        _FOUND[mesh] = find(mesh, pieces, _HAIRLINE * 2**refinements)
    sides, widths = _FOUND[mesh]
    bare = np.flatnonzero(np.isin(sides, insulated).all(axis=0))
    if bare.size:
        place = mesh.place(side_centres(mesh, sides[0, bare[:1]])[0])
        raise InputError(
            f"two pieces are unfused: they face each other across a gap of {widths[bare[0]]:.2g}, under a thousandth "
            f"of a cell, near {place}{regions_of(mesh, mesh.split_sides(sides[:, bare].ravel()).cells)}, and nothing "
            f"would flow between them. {FUSE} If the gap is meant, give its faces a condition, such as `influx = 0`."
        )


def _facing_ends(mesh: Mesh, pieces: ndarray, share: float) -> tuple[ndarray, ndarray]:
    along = mesh.points[mesh.side_vertices(mesh.outer)[:, 0], 0]
    order = np.argsort(along, kind="stable")
    # Pieces do not overlap, so after the first end each two in turn enclose a gap.
    sides, widths = mesh.outer[order][1:-1].reshape(-1, 2).T, np.diff(along[order])[1::2]
    narrow = widths < share * cell_measures(mesh)[mesh.split_sides(sides).cells].min(axis=0)
    return sides[:, narrow], widths[narrow]


def _facing_facets(mesh: Mesh, pieces: ndarray, share: float) -> tuple[ndarray, ndarray]:
    """Return sides (2, n) of different pieces that are within this share of the smaller one's size, and how close."""
    surface = BoundarySurface(mesh, 0.0)
    reach, sides = share * surface.sizes, mesh.outer[surface.owners]
    piece = pieces[mesh.side_vertices(sides)[:, 0]]
    a, b = near_pairs(surface.low - reach, surface.high + reach, surface.normals)
    facing = (piece[a] != piece[b]) & (dot(surface.normals[:, a], surface.normals[:, b]) < FACING)
    a, b = np.append(a[facing], b[facing]), np.append(b[facing], a[facing])
    widths = np.abs(surface.heights(surface.centres[:, a], b))
    narrow = (widths < np.minimum(reach[a], reach[b])) & surface.covers(surface.centres[:, a], b, surface.tolerance[b])
    return sides[np.array([a[narrow], b[narrow]])], widths[narrow]

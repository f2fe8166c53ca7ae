"""Refusing parts that touch or overlap without sharing nodes. Heat would not pass between them."""

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.coordinates import box_of
from pfem.mesh.geometry import positions, side_centres, side_measures
from pfem.mesh.groups import materials_of
from pfem.mesh.locate import Locator
from pfem.mesh.mesh import Mesh
from pfem.mesh.pieces import connect, piece_labels
from pfem.mesh.topology import number_keys, pair_keys
from pfem.mesh.validate.boundary_surface import TOUCH_OF_SIZE, BoundarySurface, dot
from pfem.mesh.validate.checks import regions_of
from pfem.mesh.validate.near_pairs import near_pairs

_HANGING_REACH = 0.1  # of a facet's size: on a curved wall, hanging nodes stand off the facet
FACING = -0.8  # the cosine between normals, below which two patches face each other; facets of a curve differ a little
FUSE = (
    "Fuse the parts and mesh again (in Gmsh, BooleanFragments or Coherence; in Salome, a Partition; in Abaqus, merge "
    "the instances of the assembly)."
)
_TOUCH = "two parts have coincident surfaces: they touch without sharing nodes"
_OVERLAP = "two parts overlap without sharing nodes"
_HANGING = "it has hanging nodes: cells meet without sharing whole facets"
_CONFORM = "Export a conforming mesh, with transition cells between coarse and fine or between hexes and tets."


def _refusal(mesh: Mesh, cause: str, point: ndarray, cells: ndarray, cure: str = FUSE) -> InputError:
    return InputError(f"{cause} near {mesh.place(point)}{regions_of(mesh, cells)}. {cure}")


def check_contact(mesh: Mesh, rounding: float) -> list[str]:
    """Check how the surfaces touch, and return a note on the slits, if there are any."""
    if mesh.dim == 1:
        _check_intervals(mesh, rounding)
        return []
    pieces = _pieces_of_cells(mesh)
    pairs = _ClosePatches(mesh, rounding)
    pairs.refuse_hanging_nodes()
    pairs.refuse_touching(pieces)
    pairs.refuse_crossings()
    if pieces.any():
        pairs.refuse_point_contact(pieces)
        _refuse_nested(mesh, pieces)
    return pairs.slits()


def _check_intervals(mesh: Mesh, rounding: float) -> None:
    ends = np.sort(mesh.points[mesh.cells, 0], axis=1)
    order = np.argsort(ends[:, 0], kind="stable")
    ends, cells = ends[order], mesh.cells[order]
    joined = (cells[1:, :, None] == cells[:-1, None]).any(axis=(1, 2))
    lengths, gaps = ends[:, 1] - ends[:, 0], ends[1:, 0] - ends[:-1, 1]
    tolerance = np.minimum(2 * rounding, TOUCH_OF_SIZE * np.minimum(lengths[1:], lengths[:-1]))
    for i in np.flatnonzero(~joined & (gaps <= tolerance))[:1]:
        raise _refusal(mesh, _OVERLAP if gaps[i] < -tolerance[i] else _TOUCH, ends[i + 1, :1], order[i : i + 2])


def _pieces_of_cells(mesh: Mesh) -> ndarray:
    vertices = number_keys(mesh.side_vertices(mesh.outer))
    if (
        connect(vertices.ids, vertices.count).number == 1
    ):  # one connected surface holds one piece, and is quicker to follow
        return np.zeros(mesh.n_cells, dtype=np.int32)
    return piece_labels(mesh).labels[mesh.cells[:, 0]]


class _ClosePatches:
    """Patches `a` and `b` of the boundary surface that are close, in both orders."""

    def __init__(self, mesh: Mesh, rounding: float) -> None:
        self.mesh, self.surface = mesh, (surface := BoundarySurface(mesh, rounding))
        a, b = near_pairs(surface.low - surface.tolerance, surface.high + surface.tolerance, surface.normals)
        self.cells = mesh.split_sides(mesh.outer).cells[surface.owners]
        a, b = (patches[self.cells[a] != self.cells[b]] for patches in (a, b))
        self.a, self.b = a, b = np.append(a, b), np.append(b, a)
        self.tolerance = np.minimum(surface.tolerance[a], surface.tolerance[b])
        self.facing = dot(surface.normals[:, a], surface.normals[:, b]) < FACING

    def _refuse(self, cause: str, pairs: ndarray, points: ndarray, cure: str = FUSE) -> None:
        if pairs.size:
            cells = self.cells[np.append(self.a[pairs], self.b[pairs])]
            raise _refusal(self.mesh, cause, points[:, 0], cells, cure)

    def _facing_within(self, reach: ndarray) -> ndarray:
        """Return the pairs in which the centre of `a` is over `b`, and no further from it than this."""
        pairs = np.flatnonzero(self.facing)
        centres, b = self.surface.centres[:, self.a[pairs]], self.b[pairs]
        close = np.abs(self.surface.heights(centres, b)) <= reach[pairs]
        return pairs[close & self.surface.covers(centres, b, self.tolerance[pairs])]

    def refuse_hanging_nodes(self) -> None:
        """Refuse hanging nodes, where the facets that face a facet use all its vertices. A slit has its own."""
        mesh, surface = self.mesh, self.surface
        pairs = self._facing_within(_HANGING_REACH * surface.sizes[self.b])
        owners = surface.owners[self.b[pairs]]
        fine, coarse = (mesh.side_vertices(mesh.outer[places]) for places in (surface.owners[self.a[pairs]], owners))
        met = np.zeros((len(mesh.outer), coarse.shape[1]), dtype=bool)
        np.logical_or.at(met, owners, (coarse[:, :, None] == fine[:, None]).any(axis=2))
        hanging = pairs[met[owners].all(axis=1)]
        # The two faces of a sharp rim may be just as close, but there the solid lies between them.
        hanging = hanging[surface.heights(surface.cell_centres[:, self.a[hanging]], self.b[hanging]) > 0]
        self._refuse(_HANGING, hanging, surface.centres[:, self.b[hanging]], _CONFORM)

    def refuse_crossings(self) -> None:
        self._refuse(_OVERLAP, *self.surface.crossings(self.a, self.b, self.tolerance))

    def refuse_touching(self, pieces: ndarray) -> None:
        pairs = self._facing_within(self.tolerance)
        pairs = pairs[pieces[self.cells[self.a[pairs]]] != pieces[self.cells[self.b[pairs]]]]
        self._refuse(_TOUCH, pairs, self.surface.centres[:, self.a[pairs]])

    def refuse_point_contact(self, pieces: ndarray) -> None:
        pairs = np.flatnonzero(pieces[self.cells[self.a]] != pieces[self.cells[self.b]])
        a, b = self.a[pairs], self.b[pairs]
        for points in self.surface.corners[:, :, a].swapaxes(0, 1):
            hit = self.surface.holds(points, b, self.tolerance[pairs])
            self._refuse(
                "two parts have coincident points: they touch or overlap without sharing nodes",
                pairs[hit],
                points[:, hit],
            )

    def slits(self) -> list[str]:
        mesh, surface = self.mesh, self.surface
        pairs = self._facing_within(self.tolerance)
        if not pairs.size:
            return []
        a, b = self.a[pairs], self.b[pairs]
        cells, centres = self.cells[[a, b]], surface.centres[:, a]
        # Parts that share some nodes of their interface, but no whole facet, are as good as apart.
        ids = mesh.facets.ids
        bodies = connect(ids, mesh.facets.count).labels[ids[cells, 0]]
        self._refuse(_TOUCH, pairs[bodies[0] != bodies[1]], centres[:, bodies[0] != bodies[1]])
        sides = mesh.outer[surface.owners[[a, b]]]
        matching = np.linalg.norm(centres - surface.centres[:, b], axis=0) <= self.tolerance[pairs]
        loose = _unfused(mesh, sides, matching)
        cure = f"{FUSE} If a slit is meant there, put its faces in a group."
        self._refuse(_TOUCH, pairs[loose], centres[:, loose], cure)
        sides = np.unique(sides)
        size = f"{('length', 'area')[mesh.dim - 2]} {side_measures(mesh, sides).sum() / 2:.4g}"
        place = mesh.place(side_centres(mesh, sides[:1])[0]) + regions_of(mesh, cells.ravel())
        return [f"The mesh has a slit of {size}, near {place}: its faces coincide, and nothing flows across it."]


def _unfused(mesh: Mesh, sides: ndarray, matching: ndarray) -> ndarray:
    """Return which coinciding sides (2, n) look like regions that were never fused, though others join them.

    They are in no group, and either were meshed apart or lie between regions that share no facet anywhere.
    """
    materials, ids = materials_of(mesh.regions, mesh.n_cells), mesh.facets.ids
    first, second = materials[mesh.split_sides(sides).cells]
    behind = materials[mesh.split_sides(mesh.facets.first).cells][ids]
    cells, facets = np.nonzero(behind != materials[:, None])
    joined = np.isin(pair_keys(first, second), pair_keys(materials[cells], behind[cells, facets]))
    named = np.isin(sides, np.concatenate([sides[0, :0], *mesh.boundaries.values()])).any(axis=0)
    return (first != second) & ~named & ~(joined & matching)


def _refuse_nested(mesh: Mesh, pieces: ndarray) -> None:
    """Refuse a piece inside another. No surfaces cross, so any one of its points tells."""
    members = np.split(np.argsort(pieces, kind="stable"), np.cumsum(np.bincount(pieces))[:-1])
    probed = np.array([cells[0] for cells in members])
    probes = positions(mesh, probed, np.tile(mesh.kind.centre, (len(probed), 1)))
    order = np.argsort(probes[:, 0])
    along = probes[order, 0]
    for piece, cells in enumerate(members):
        low, high = box_of(mesh.geometry(cells).reshape(-1, mesh.dim)).T
        others = order[slice(*np.searchsorted(along, [low[0], high[0]]))]
        others = others[(others != piece) & ((probes[others] > low) & (probes[others] < high)).all(axis=1)]
        if others.size:
            curved = None if mesh.curved_nodes is None else mesh.curved_nodes[cells]
            alone = Mesh(mesh.kind, mesh.points, mesh.cells[cells], {}, {}, curved, mesh.geometry_degree)
            found = Locator(alone).find(probes[others]).cells
            for i in np.flatnonzero(found >= 0)[:1]:
                both = np.array([probed[others[i]], cells[found[i]]])
                raise _refusal(mesh, f"{_OVERLAP}: one lies inside the other", probes[others[i]], both)

"""Grids of hexes that are refined by laying more planes through them, so that a thin layer keeps wide cells.

In layers of any quads, a slab across the first two axes is a chain of cells that share opposite sides. All such chains
are laid end to end along one made-up axis, which stands for both.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.arrays import places_in_runs
from pfem.mesh.cells import HEX
from pfem.mesh.mesh import Mesh
from pfem.mesh.pieces import connect
from pfem.mesh.refinement_map import RefinementMap, derive
from pfem.mesh.topology import number_rows

_CORNERS = np.array(HEX.corners)
_OPPOSITE = HEX.corners.index((1, 1, 1))
_VERTEX_AT = np.argsort(_CORNERS @ [4, 2, 1])  # by the corner's coordinates, read as a binary number
_PLAN_EDGES = np.array([[[0, 1], [3, 2]], [[0, 3], [1, 2]]])  # of the lower face, along the first and the second axis
_BESIDE_BLOCK = 3.0  # the most that a cell beside a block may have of that block's middle dimension
_GROWTH = 4.0  # of the cells away from a block or a layer
_GRADED_SHARE = 0.4  # of the gap between two planes, which the grading from either may take


class Planes(NamedTuple):
    places: list[ndarray]  # along each axis
    slabs: ndarray  # (cells, 3): the gap between two planes that each cell fills, along each axis

    @classmethod
    def of(cls, mesh: Mesh) -> "Planes":
        ends = mesh.points[mesh.cells[:, [0, _OPPOSITE]]][..., grid_axes(mesh.extruded_along)]
        places = [distinct(ends[..., axis], mesh.precision * mesh.extent / 10) for axis in range(3)]
        middles = ends.mean(axis=1).T
        slabs = np.column_stack([np.searchsorted(*pair) - 1 for pair in zip(places, middles, strict=True)])
        if mesh.extruded_along is not None:
            places[0], slabs[:, :2] = _chains(mesh)
            places[1] = places[0]
        return cls(places, slabs)

    @property
    def families(self) -> list[list[int]]:
        """The axes of the cells that share their slabs."""
        return [[0, 1], [2]] if self.places[0] is self.places[1] else [[0], [1], [2]]


def grid_axes(extruded_along: int | None) -> list[int]:
    """Return the axis of space that each axis of a grid's cells stands for. That of an extrusion comes last."""
    return [0, 1, 2] if extruded_along is None else [(extruded_along + step) % 3 for step in (1, 2, 3)]


def _chains(mesh: Mesh) -> tuple[ndarray, ndarray]:
    """Return the ends of the chains along their made-up axis, and the two chains (cells, 2) of each cell."""
    slack = mesh.precision * mesh.extent / 10
    # Vertices above one another count as one, so that all layers, and both faces of an interface, are cut alike.
    plan = mesh.points.T[grid_axes(mesh.extruded_along)[:2]]
    columns = number_rows(np.column_stack([np.searchsorted(distinct(one, slack), one, "right") for one in plan]))
    corners = columns[mesh.cells[:, _PLAN_EDGES]].astype(np.int64)
    keys, edges = np.unique(corners[..., 0] * len(columns) + corners[..., 1], return_inverse=True)
    edges = edges.reshape(-1, 2)
    chains = connect(edges, len(keys)).labels[edges[:, 0]]
    lengths = np.linalg.norm(np.diff(mesh.points[mesh.cells[:, _PLAN_EDGES[:, 0]]], axis=2), axis=3).ravel()
    return np.append(0, np.cumsum(np.bincount(chains, lengths) / np.bincount(chains))), chains.reshape(-1, 2)


def has_planes(mesh: Mesh) -> bool:
    """Return whether it is to be refined by planes. One that has been split into tets is not."""
    return mesh.keeps_planes and mesh.kind == HEX


def distinct(values: ndarray, slack: float) -> ndarray:
    ordered = np.sort(values, axis=None)
    return ordered[np.diff(ordered, prepend=-np.inf) > slack]


def graded_stops(stops: ndarray, boxes: ndarray, axis: int, slack: float) -> ndarray:
    """Add planes beside narrow boxes (n, 3, 2), whose field would otherwise hide in a corner of a far larger cell."""
    widths = _BESIDE_BLOCK * np.sort(np.diff(boxes)[..., 0], axis=1)[:, 1]
    distances = np.abs(boxes[:, axis, :, None] - stops).min(axis=1)
    firsts = (widths[:, None] + (_GROWTH - 1) * distances)[widths > slack].min(axis=0, initial=np.inf)
    found = [stops]
    for (low, above), (high, below) in pairwise(zip(stops, firsts, strict=True)):
        found.append(_graded(low, high, above, below))
    return np.sort(np.concatenate(found))


def _graded(low: float, high: float, first: float, last: float) -> ndarray:
    """Return places between two planes, for cells that grow from these sizes at its ends."""
    rising, falling = (
        steps[steps < _GRADED_SHARE * (high - low)] for steps in np.outer([first, last], _GROWTH ** np.arange(30))
    )
    return np.concatenate([low + rising, high - falling])


def thinned_towards(mesh: Mesh, sides: ndarray, sizes: ndarray) -> RefinementMap:
    """Lay planes along these sides, so that the cells on each are about as thin as its size."""
    planes, (cells, facets), added = Planes.of(mesh), mesh.split_sides(sides), []
    normals = np.array([HEX.facet_normal(facet) for facet in range(len(HEX.facets))])[facets]
    for places, slabs, outward in zip(planes.places, planes.slabs[cells].T, normals.T, strict=True):
        at_ends, is_across = np.full((len(places) - 1, 2), np.inf), np.abs(outward) > 0.5
        np.minimum.at(at_ends, (slabs[is_across], 1 * (outward[is_across] > 0)), sizes[is_across])
        added.append(
            np.concatenate([_graded(*gap, *ends) for gap, ends in zip(pairwise(places), at_ends, strict=True)])
        )
    return cut_by_planes(mesh, planes, added)


def halved(mesh: Mesh, cells: ndarray) -> RefinementMap:
    """Halve the slabs of some cells, along each axis on which a cell is about its longest."""
    planes = Planes.of(mesh)
    slabs = planes.slabs[cells].T
    lengths = np.array([np.diff(places)[own] for places, own in zip(planes.places, slabs, strict=True)])
    is_long = lengths > lengths.max(axis=0) / 2
    added = [
        np.unique((places[own] + places[own + 1])[chosen] / 2)
        for places, own, chosen in zip(planes.places, slabs, is_long, strict=True)
    ]
    return cut_by_planes(mesh, planes, added)


def cut_by_planes(mesh: Mesh, planes: Planes, added: Sequence[ndarray]) -> RefinementMap:
    """Refine it by further planes, given by their places along each axis."""
    places = list(planes.places)
    for family in planes.families:
        for axis in family:
            places[axis] = np.union1d(places[axis], np.concatenate([added[one] for one in family]))
    firsts = [np.searchsorted(new, old) for new, old in zip(places, planes.places, strict=True)]
    counts = np.column_stack([np.diff(first)[slab] for first, slab in zip(firsts, planes.slabs.T, strict=True)])
    sizes = counts.prod(axis=1)
    whole, cut = np.flatnonzero(sizes == 1), np.flatnonzero(sizes > 1)
    if not len(cut):
        return RefinementMap.unchanged(mesh)
    parents = np.repeat(cut, sizes[cut])
    number, along = places_in_runs(sizes[cut]), counts[parents]
    origins = np.column_stack([number // along[:, 1:].prod(axis=1), number // along[:, 2], number]) % along
    steps, corners = origins[:, None] + _CORNERS, np.empty((len(parents), 8, 3))
    for axis, (new, first) in enumerate(zip(places, firsts, strict=True)):
        slab = planes.slabs[parents, axis, None]
        low, high = new[first[slab]], new[first[slab + 1]]
        corners[..., axis] = (new[first[slab] + steps[..., axis]] - low) / (high - low)
    # A point is named by the two ends of the edge, face or cell that it lies inside, which keeps slits open.
    below, above = (
        np.take_along_axis(mesh.cells[parents], _VERTEX_AT[ends @ [4, 2, 1]], axis=1)
        for ends in (steps == along[:, None], steps > 0)
    )
    cells, is_new = below.copy(), below != above
    starts = np.column_stack([first[slab] for first, slab in zip(firsts, planes.slabs[parents].T, strict=True)])
    cuts = np.where(steps % along[:, None], starts[:, None] + steps, 0)[is_new]
    names = np.column_stack([below[is_new], above[is_new], *(np.sort(cuts[:, one], axis=1) for one in planes.families)])
    cells[is_new] = len(mesh.points) + np.unique(names, axis=0, return_inverse=True)[1].ravel()
    return derive(
        mesh,
        HEX,
        np.vstack([mesh.cells[whole], cells]),
        np.concatenate([whole, parents]),
        corners,
        mesh.geometry_degree,
    )

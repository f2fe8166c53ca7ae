"""A shell of cells beyond an open boundary, which stands for all the space out to infinity.

The shell is as thick as the model is large. Its depth runs from 0 at the boundary to 1 at its far side, and a map that
sends 1 to infinity turns the equation out there into one on these cells.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cells import QUAD
from pfem.mesh.faces import side_normals
from pfem.mesh.geometry import CellPoints, adjugate, positions, side_centres
from pfem.mesh.mesh import IN_SHELL, Mesh, Shell
from pfem.mesh.simplices import triangulate
from pfem.mesh.topology import pair_keys

DEPTH = "shell_depth"  # the point array: along each axis and with its sign for a box, and else along the radius
_OPEN = "open"  # the mark of the sides that are still to be extruded
_GROWTH = 3  # of each layer of cells over the one before
_MOST_LAYERS = 5
_MOST_FAR_LAYERS = 4  # that are added towards infinity for a contrast of conductivities
_ROUND = 0.02  # of the radius: how far the vertices of a circle or a sphere may lie off it
_NEAREST = 1e-7  # of the depth, to infinity
_PRISM_FACETS = ((0, 1, 2), (3, 4, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5))

Place = Callable[[ndarray, ndarray], ndarray]  # from points (..., dim) of the boundary and depths (...), to points


def cut_mark(name: str) -> str:
    """Return the name of the mark of a boundary's sides from before they moved to the far side of the shell."""
    return f"cut at {name}"


def with_shell(mesh: Mesh, sides: ndarray, axisymmetric: bool, contrast: float = 1.0) -> Mesh:
    """Add the shell beyond these sides of simplices. Their groups move to its far side, and their neighbours run on.

    `contrast` is the ratio of the conductivities that run on.
    """
    normals, centres, slack = side_normals(mesh, sides), side_centres(mesh, sides), mesh.precision * mesh.extent
    axes, thickness = np.abs(normals).argmax(axis=1), mesh.extent / (1 if axisymmetric else 2)
    ends = (normals[np.arange(len(sides)), axes] > 0).astype(int)
    corners = mesh.points[mesh.side_vertices(sides)][np.arange(len(sides)), :, axes]
    is_box = (np.abs(corners - mesh.bounds[axes, ends][:, None]) <= slack).all()
    width = float(np.median(np.ptp(mesh.points[mesh.cells[mesh.split_sides(sides).cells]], axis=1).max(axis=1)))
    mesh = replace(
        mesh,
        marks={**mesh.marks, _OPEN: sides},
        cell_arrays={**mesh.cell_arrays, IN_SHELL: np.zeros(mesh.n_cells, dtype=bool)},
        point_arrays={**mesh.point_arrays, DEPTH: np.zeros((len(mesh.points), mesh.dim if is_box else 1))},
    )
    if not is_box:
        centre, radius = _sphere(mesh, sides, normals, centres, axisymmetric)
        grown = _extruded(
            mesh,
            sides,
            lambda at, depth: at + depth[..., None] * (at - centre),
            np.ones(1),
            _depths(width / radius, contrast),
        )
        return replace(grown, shell=Shell(mesh.bounds, radius, centre))
    shell = Shell(mesh.bounds, thickness)
    for axis, end in sorted(set(zip(axes.tolist(), ends.tolist(), strict=True))):
        heights = mesh.points[mesh.side_vertices(mesh.outer), axis]
        face = mesh.outer[(np.abs(heights - shell.box[axis, end]) <= slack).all(axis=1)]
        if len(closed := np.setdiff1d(face, mesh.marks[_OPEN])) or (axisymmetric and (axis, end) == (0, 0)):
            place = mesh.place(side_centres(mesh, np.append(closed, face)[:1])[0])
            raise InputError(
                f"the face at {place} cannot go on for ever. Open whole faces of the box that look outwards."
            )
        way = np.eye(mesh.dim)[axis] * (2 * end - 1)
        mesh = _extruded(mesh, face, _along(thickness * way), way, _depths(width / thickness, contrast))
    return replace(mesh, shell=shell)


def _along(step: ndarray) -> Place:
    return lambda points, depths: points + depths[..., None] * step


def _sphere(
    mesh: Mesh, sides: ndarray, normals: ndarray, centres: ndarray, axisymmetric: bool
) -> tuple[ndarray, float]:
    """Return the centre and the radius of the circle or the sphere that these sides lie on."""
    points = mesh.points[np.unique(mesh.side_vertices(sides))]
    middle = points.mean(axis=0) * (np.arange(mesh.dim) >= axisymmetric)
    table = np.column_stack([2 * (points - middle)[:, int(axisymmetric) :], np.ones(len(points))])
    centre = middle + np.pad(
        np.linalg.lstsq(table, ((points - middle) ** 2).sum(axis=1))[0][:-1], (int(axisymmetric), 0)
    )
    radii = np.linalg.norm(points - centre, axis=1)
    is_off = (np.vecdot(normals, centres - centre) < 0.7 * radii.mean()) | (np.ptp(radii) > _ROUND * radii.mean())
    if is_off.any() or np.linalg.norm(mesh.points - centre, axis=1).max() > (1 + _ROUND) * radii.max():
        raise InputError(
            "the open boundary must be faces of the box round the model, or a circle or a sphere round it, and the "
            f"facet at {mesh.place(centres[np.abs(normals).max(axis=1).argmin()])} is neither. Give holes and bodies "
            "their own conditions, or draw the space round them as a block."
        )
    return centre, float(radii.max())


def _depths(first: float, contrast: float) -> ndarray:
    """Return the depths between the layers of cells, of which the first is about this deep."""
    near = int(np.clip(np.ceil(np.log(1 / first) / np.log(_GROWTH)), 1, _MOST_LAYERS - 1))
    # A good conductor carries the flow along itself for about `contrast` times its thickness.
    far = 1 + min(int(np.log(contrast) / np.log(_GROWTH)), _MOST_FAR_LAYERS)
    return np.concatenate([[0], 0.5 / _GROWTH ** np.arange(near)[::-1], 1 - 0.25 / _GROWTH ** np.arange(far), [1]])


def _extruded(mesh: Mesh, sides: ndarray, place: Place, unit: ndarray, depths: ndarray) -> Mesh:
    """Add layers of cells between these depths on some outer sides. `unit` is the far side's depth."""
    kind, corners = mesh.kind, mesh.side_vertices(sides)
    vertices, each = np.unique(corners), corners.shape[1]
    # The cells on one side and in one layer, as the places of their vertices among its corners and the corners above.
    owners, places = np.arange(len(sides)), np.tile(np.arange(2 * each), (len(sides), 1))
    if mesh.dim > 1:
        ring = np.array([0, 1, 3, 2] if mesh.dim == 2 else range(6))
        ranks = np.hstack([mesh.vertex_classes[corners], mesh.vertex_classes[corners] + len(mesh.points)])[:, ring]
        owners, places = triangulate(ranks, QUAD.facets if mesh.dim == 2 else _PRISM_FACETS)
        places = ring[places]
    layers = np.repeat(np.arange(len(depths) - 1), len(owners))
    owners, places = np.tile(owners, len(depths) - 1), np.tile(places, (len(depths) - 1, 1))
    levels, below = layers[:, None] + places // each, corners[owners[:, None], places % each]
    above = len(mesh.points) + (levels - 1) * len(vertices) + np.searchsorted(vertices, below)
    parents, facets = mesh.split_sides(sides[owners])
    originals, at_depth = np.tile(vertices, len(depths) - 1), np.repeat(depths[1:], len(vertices))
    curved = None
    if mesh.curved_nodes is not None:
        lattice = kind.shape(1, kind.nodes(mesh.geometry_degree))
        local = kind.vertices[np.array(kind.facets)[facets[:, None], places % each]]
        curved = np.concatenate(
            [mesh.curved_nodes, place(positions(mesh, parents, lattice @ local), depths[levels] @ lattice.T)]
        )
    point_arrays = {name: np.concatenate([one, one[originals]]) for name, one in mesh.point_arrays.items()}
    point_arrays[DEPTH][len(mesh.points) :] += at_depth[:, None] * unit
    cell_arrays = {name: np.concatenate([one, one[parents]]) for name, one in mesh.cell_arrays.items()}
    cell_arrays[IN_SHELL][mesh.n_cells :] = True
    new_sides = _NewSides(mesh, sides, owners, below, levels)
    boundaries = {name: new_sides.of(members, reaches_far=True) for name, members in mesh.boundaries.items()}
    marks = {name: new_sides.of(members, reaches_far=False) for name, members in mesh.marks.items()}
    for name, members in mesh.boundaries.items():
        marks[cut_mark(name)] = np.union1d(mesh.marks.get(cut_mark(name), sides[:0]), np.intersect1d(members, sides))
    return replace(
        mesh,
        points=np.concatenate([mesh.points, place(mesh.points[originals], at_depth)]),
        cells=np.concatenate([mesh.cells, np.where(levels == 0, below, above).astype(np.int32)]),
        curved_nodes=curved,
        regions={
            name: np.append(members, mesh.n_cells + np.flatnonzero(np.isin(parents, members)))
            for name, members in mesh.regions.items()
        },
        boundaries=boundaries,
        marks=marks,
        cell_arrays=cell_arrays,
        point_arrays=point_arrays,
    )


class _NewSides:
    """The sides of the added cells: those on the far side, and those that stand on an edge of the open sides."""

    def __init__(self, mesh: Mesh, sides: ndarray, owners: ndarray, below: ndarray, levels: ndarray) -> None:
        facets, self._mesh, self._open = np.array(mesh.kind.facets), mesh, sides
        below, levels = (one[:, facets].reshape(-1, facets.shape[1]) for one in (below, levels))
        self._numbers = mesh.n_cells * len(facets) + np.arange(len(below))
        self._is_far, self._sources = levels.min(axis=1) == levels.max(), np.repeat(sides[owners], len(facets))
        self._is_upright = (np.diff(np.sort(below), axis=1) > 0).sum(axis=1) == mesh.dim - 2
        self._edges = pair_keys(below.min(axis=1), below.max(axis=1))

    def of(self, members: ndarray, reaches_far: bool) -> ndarray:
        """Return a group of sides as it runs on."""
        kept, facet = np.setdiff1d(members, self._open), self._mesh.kind.facet_type
        is_added = self._is_far & np.isin(self._sources, members) & reaches_far
        if facet is not None:
            rims = self._mesh.side_vertices(kept)[:, np.array(facet.facets)]
            is_added |= self._is_upright & np.isin(self._edges, pair_keys(rims[..., 0], rims[..., -1]))
        return np.append(kept, self._numbers[is_added])


class Stretch(NamedTuple):
    """The map from the mesh to the true space, at some points."""

    inverse: ndarray  # of its Jacobian, (dim, dim, q, cells)
    volumes: ndarray  # (q, cells), over those in the mesh


def stretch_at(points: CellPoints, axisymmetric: bool) -> Stretch | None:
    """Return None unless some of the cells lie in the shell."""
    mesh, shell = points.mesh, points.mesh.shell
    if shell is None or not mesh.cell_arrays[IN_SHELL][points.cells].any():
        return None
    nodal, identity = mesh.point_arrays[DEPTH][mesh.cells[points.cells]].T, np.eye(mesh.dim)[..., None, None]
    depths = np.abs(points.interpolate(1, nodal)).clip(max=1 - _NEAREST)
    if shell.centre is None:
        jacobian = identity / (1 - depths) ** 2
        outwards = (
            1 + shell.thickness * depths[0] ** 2 / (1 - depths[0]) / points.coordinates[0].clip(min=1e-300)
            if axisymmetric
            else 1
        )
    else:
        outwards, offsets = 1 / (1 - depths[0] ** 2), points.coordinates - shell.centre[:, None, None]
        slopes = np.einsum("ai...,a...->i...", points.inverse, points.slopes(1, nodal[0]))
        jacobian = outwards * identity + 2 * depths[0] * outwards**2 * offsets[:, None] * slopes
    scaled, determinant = adjugate(jacobian)
    return Stretch(scaled / determinant, determinant * (outwards if axisymmetric else 1))

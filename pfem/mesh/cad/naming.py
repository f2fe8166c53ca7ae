"""A filling as a mesh in the units of the case, with its regions and boundaries."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.cad.cells import Filling, facet_normals
from pfem.mesh.cad.job import SLIT_MARK
from pfem.mesh.cad.kernel import TOUCHING, Assembly, OuterFace
from pfem.mesh.cad.shapes import place
from pfem.mesh.mesh import Mesh
from pfem.mesh.ordering import in_space_order
from pfem.mesh.slits import slit_note
from pfem.mesh.smooth.shape import with_gaps
from pfem.mesh.topology import entity_keys

_ROUNDING = 1e-12  # of the extent: what moving to the kernel and back may cost
_PRECISION = 1e-9  # of the extent: the kernel's


def named_mesh(assembly: Assembly, filling: Filling) -> Mesh:
    placing, mesh = assembly.placing, filling.mesh
    sides = _sides_at(mesh, filling.facets)
    # Both sides of an interface miss it alike, so one of them gives all its normals.
    sides = np.take_along_axis(sides, filling.owners[mesh.split_sides(sides).cells].argsort(axis=0), axis=0)
    for side in np.setdiff1d(mesh.outer, sides)[:1]:
        label = assembly.owners[filling.owners[mesh.split_sides(side).cells]].label
        point = placing.in_case(mesh.points[mesh.side_vertices(side[None])[0]].mean(axis=0))
        raise InputError(f"the mesher left a hole in {label} at {place(point)}. Try another mesh.size.")
    walls, slits = _named_facets(assembly, filling, sides)
    gaps = _gaps_at_vertices(filling, sides[1]) / placing.factor

    owners_of = defaultdict(list)
    for number, owner in assembly.owners.items():
        for name in (owner.region, *owner.groups):
            owners_of[name].append(number)
    mesh, numbers = in_space_order(
        replace(
            mesh,
            points=_in_case(assembly, mesh.points),
            curved_nodes=None if mesh.curved_nodes is None else _in_case(assembly, mesh.curved_nodes),
            regions={name: np.flatnonzero(np.isin(filling.owners, owners)) for name, owners in owners_of.items()},
        )
    )
    sides, notes = _sides_at(mesh, numbers[filling.facets]), list(assembly.notes)
    if slits:
        notes.append(slit_note(list(slits)))
    mesh = replace(
        mesh,
        boundaries={name: np.unique(sides[:, facets]) for name, facets in walls.items()},
        marks={SLIT_MARK: np.unique(sides[:, np.concatenate(list(slits.values()))])} if slits else {},
        precision=_PRECISION,
        notes=tuple(notes),
    )
    return with_gaps(mesh, gaps[np.argsort(numbers)])


def _sides_at(mesh: Mesh, facets: ndarray) -> ndarray:
    """Return the sides (2, facets) at each facet, with the same side twice for an outer one."""
    every = mesh.cells[:, np.array(mesh.kind.facets)].reshape(-1, mesh.dim)
    keys, wanted = np.split(entity_keys(np.concatenate([every, facets])), [len(every)])
    order = np.argsort(keys, kind="stable")
    first, end = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
    if not np.isin(end - first, (1, 2)).all():
        raise InputError("the mesher's cells do not follow the faces of the geometry. Try another mesh.size.")
    return order[[first, end - 1]]


def _named_facets(assembly: Assembly, filling: Filling, sides: ndarray) -> tuple[dict[str, list[int]], ...]:
    """Return the facets of each boundary, and those of them that are slits."""
    mesh = filling.mesh
    walls: dict[str, list[int]] = defaultdict(list, {name: [] for name in assembly.boundaries})
    slits: dict[str, list[int]] = defaultdict(list)
    centres = mesh.kind.shape(mesh.geometry_degree, mesh.kind.vertices[np.array(mesh.kind.facets)].mean(axis=1))
    sizes = np.ptp(mesh.points[filling.facets], axis=1).max(axis=1)
    order = np.lexsort((-sizes, filling.patches))
    for facets in np.split(order, np.flatnonzero(np.diff(filling.patches[order])) + 1):
        cells, places = mesh.split_sides(np.unique(sides[:, facets[0]]))
        patch = OuterFace(
            centres[places[0]] @ mesh.geometry(cells[:1])[0],
            TOUCHING + 10 * filling.misses[cells[0], places[0]],
            filling.patch_names[filling.patches[facets[0]]],
            tuple(filling.owners[cells].tolist()),
        )
        name, is_slit = assembly.name_patch(patch)
        if name is not None:
            for groups in (walls, slits)[: 1 + is_slit]:
                groups[name] += facets.tolist()
    return walls, slits


def _gaps_at_vertices(filling: Filling, sides: ndarray) -> ndarray:
    """Return vectors along the normal, as long as the root mean square of what the sides round each vertex miss."""
    mesh, misses = filling.mesh, filling.misses.ravel()[sides]
    counts = misses > 1e-3 * _ROUNDING * mesh.extent
    (cells, facets), vertices = mesh.split_sides(sides[counts]), mesh.side_vertices(sides[counts])
    normals = facet_normals(mesh.points[mesh.cells[cells]], mesh.kind)[np.arange(len(cells)), facets]
    directions, squares = np.zeros(mesh.points.shape), np.zeros(len(mesh.points))
    np.add.at(directions, vertices, (normals * misses[counts, None])[:, None])
    np.add.at(squares, vertices, misses[counts, None] ** 2)
    sizes = np.sqrt(squares / np.bincount(vertices.ravel(), minlength=len(squares)).clip(min=1))
    return directions * (sizes / np.maximum(np.linalg.norm(directions, axis=1), 1e-300))[:, None]


def _in_case(assembly: Assembly, points: ndarray) -> ndarray:
    """Map points to the case's axes, so that walls are exactly where they were typed, and 0 is never -1e-17."""
    placing = assembly.placing
    points = placing.in_case(points)
    for axis in range(placing.dim):
        stops = np.union1d(assembly.stops[axis] if assembly.stops else [], [0])
        nearest = stops[np.searchsorted((stops[1:] + stops[:-1]) / 2, points[..., axis])]
        is_near = np.abs(points[..., axis] - nearest) <= _ROUNDING * placing.extent / placing.factor
        points[..., axis][is_near] = nearest[is_near]
    return points

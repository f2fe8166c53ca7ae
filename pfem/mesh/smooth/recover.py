"""Finding the smooth shape that a mesh was made from."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.mesh.faces import side_normals
from pfem.mesh.groups import materials_of
from pfem.mesh.mesh import Mesh
from pfem.mesh.smooth.blending import facet_lattices, resampled
from pfem.mesh.smooth.outlines import curved_outlines
from pfem.mesh.smooth.patches import Patches, find_patches
from pfem.mesh.smooth.projection import project
from pfem.mesh.smooth.shape import BULGE, GAP, at_vertices, spread, with_shape
from pfem.mesh.smooth.walls import Walls, both_sides, unit, wall_sides

_HIGHEST_DEGREE = {"triangle": 8, "quad": 8, "tet": 6, "hex": 4}
_CLOSE_ENOUGH = {2: 1e-11, 3: 1e-7}  # of the radius: how near the cells should come to an exact curve
_MOST_NODES = 1_500_000  # in the cells along curved walls; a mesh with more is fine enough for a lower degree
_HIGHEST_ORDER = 4  # cells of a higher order follow a wall more closely than a fit through their nodes
_NAMED_PLACES = 3


def with_smooth_shape(mesh: Mesh, rounding: float, entities: ndarray | None = None) -> Mesh:
    """Return the same cells, with the way to the smooth shape if any wall is curved.

    Args:
        mesh: A checked mesh with its groups.
        rounding: How far a node may be from where it was meant.
        entities: The dimension and the tag (vertices, 2) of the CAD entity that holds each vertex, if known.
    """
    if mesh.dim == 1:
        return mesh
    sides = wall_sides(mesh)
    walls = _walls_of(mesh, sides, rounding, entities)
    if walls.order > _HIGHEST_ORDER:
        return _with_gap_alone(mesh, walls)
    patches, outlines = find_patches(walls), []
    if mesh.dim == 3 and mesh.boundaries:
        names = {name: np.flatnonzero(np.isin(sides, members)) for name, members in mesh.boundaries.items()}
        outlines = curved_outlines(walls, patches, materials_of(names, len(sides)))
    if not outlines and (patches.labels < 0).all():
        return mesh
    parts = [(walls, patches), *((outline.walls, outline.patches) for outline in outlines)]
    degree = _degree(mesh, parts)
    bulges, gaps = np.zeros((2, *mesh.points.shape))
    edges: dict[int, ndarray] = {}
    for outline in outlines:
        found = project(outline.walls, outline.patches, degree)
        edges.update(outline.edge_offsets(walls, found.facets, found.offsets))
        for total, sizes in ((bulges, found.bulges), (gaps, found.gaps)):
            total += _along_normals(mesh, outline.walls, outline.patches, found.facets, sizes) @ outline.axes
    found = project(walls, patches, degree, edges)
    if not len(found.facets):
        return mesh
    bulges += _along_normals(mesh, walls, patches, found.facets, found.bulges)
    gaps += _along_normals(mesh, walls, patches, found.facets, found.gaps)
    cells, offsets = spread(mesh, sides[found.facets], degree, found.offsets)
    places = [walls.centres, *(one.origin + one.walls.centres @ one.axes for one in outlines)]
    description = _described(mesh, [(part[1], centres) for part, centres in zip(parts, places, strict=True)])
    mesh = replace(mesh, point_arrays={**mesh.point_arrays, GAP: gaps, BULGE: bulges})
    return with_shape(mesh, both_sides(mesh, sides[found.facets]), cells, offsets, degree, description)


def _walls_of(mesh: Mesh, sides: ndarray, rounding: float, entities: ndarray | None) -> Walls:
    kind, degree = mesh.kind.facet_type, mesh.geometry_degree
    assert kind is not None
    vertices = mesh.side_vertices(sides)
    if mesh.curved_nodes is None:
        nodes = mesh.points[vertices]
    else:
        cells, facets = mesh.split_sides(sides)
        nodes = mesh.curved_nodes[cells[:, None], facet_lattices(mesh.kind, degree)[facets]]
    is_outer, order = np.arange(len(sides)) < len(mesh.outer), degree if mesh.order > 1 else 1
    return Walls(kind, vertices, nodes, degree, order, side_normals(mesh, sides), is_outer, rounding, entities)


def _degree(mesh: Mesh, parts: list[tuple[Walls, Patches]]) -> int:
    """Choose the degree. An even degree p misses an arc of the angle θ by about (θ / 5)^(p + 2) of its radius."""
    turn, count = 0.0, 0
    for walls, patches in parts:
        labels, is_curved = patches.labels[walls.pairs], patches.labels >= 0
        kinks = walls.kinks[(labels[:, 0] == labels[:, 1]) & (labels[:, 0] >= 0)]
        turn = max(turn, kinks.max(initial=0), (8 * walls.bulges / walls.sizes)[is_curved].max(initial=0))
        count += int(is_curved.sum())
    degree = 2 * (parts[0][0].order // 2 + 1)
    # A curve that is no circle has odd terms too, which a parabola cannot follow.
    is_free = any(patches.labels.max() >= len(patches.quadrics) for _, patches in parts)
    while (
        degree < _HIGHEST_DEGREE[mesh.kind.name]
        and ((turn / 5) ** (degree + 2) > _CLOSE_ENOUGH[mesh.dim] or (is_free and degree == 2))
        and count * len(mesh.kind.nodes(degree + 2)) <= _MOST_NODES
    ):
        degree += 2
    return degree


def _along_normals(mesh: Mesh, walls: Walls, patches: Patches, facets: ndarray, sizes: ndarray) -> ndarray:
    """Return the vertices' moves, each that of its largest facet. Flat faces that cross the wall stay flat."""
    is_curved = patches.labels[facets] >= 0
    facets, sizes = facets[is_curved], sizes[is_curved]
    order = np.argsort(sizes)
    moves, across = np.zeros((2, len(mesh.points), walls.dim))
    moves[walls.vertices[facets[order]]] = (walls.normals[facets] * sizes[:, None])[order, None]
    across[walls.vertices[patches.labels < 0]] = walls.normals[patches.labels < 0, None]
    moving = np.unique(walls.vertices[facets])
    across = across[moving] * (np.abs(np.vecdot(unit(moves[moving]), across[moving])) < 0.7)[:, None]
    moves[moving] -= across * np.vecdot(moves[moving], across)[:, None]
    return moves


def _with_gap_alone(mesh: Mesh, walls: Walls) -> Mesh:
    """Take the cells for the shape, to within what their highest degrees add."""
    heights, sizes = np.vecdot(walls.nodes - walls.centres[:, None], walls.normals[:, None])[..., None], 0 * walls.sizes
    # A symmetric arc has terms of every other degree only, each smaller than the last by about its bulge.
    for degree, share in ((walls.degree - 1, 1), (walls.degree - 2, walls.bulges / walls.sizes)):
        lower = resampled(walls.kind, heights, walls.degree, degree)
        lost = np.abs(heights - resampled(walls.kind, lower, degree, walls.degree)).mean(axis=(1, 2))
        sizes += share * lost * (walls.bulges > 2 * walls.rounding)
    normals = np.zeros(mesh.points.shape)
    normals[walls.vertices[sizes > 0]] = walls.normals[sizes > 0, None]
    gaps = normals * at_vertices(mesh, walls.vertices, sizes)[:, None]
    return replace(mesh, point_arrays={**mesh.point_arrays, GAP: gaps}) if sizes.any() else mesh


def _described(mesh: Mesh, parts: list[tuple[Patches, ndarray]]) -> str:
    """Describe the parts, each given with its facets' centres, as in "2 circles near (0, 1), (0, 2)"."""
    counts: Counter[str] = Counter()
    places: dict[str, list[str]] = {}
    for patches, centres in parts:
        for label, facet in zip(*np.unique(patches.labels, return_index=True), strict=True):
            if label >= 0:
                other = "free-form surface" if patches is parts[0][0] and mesh.dim == 3 else "free-form curve"
                name = patches.quadrics[label].name if label < len(patches.quadrics) else other
                counts[name] += 1
                if counts[name] <= _NAMED_PLACES:
                    digits = 3 - int(np.floor(np.log10(mesh.extent)))
                    places.setdefault(name, []).append(mesh.place(centres[facet].round(digits)))
    return "; ".join(
        f"{count:,} {name}{'s' * (count > 1)} near {', '.join(places[name])}"
        + " and elsewhere" * (count > _NAMED_PLACES)
        for name, count in counts.items()
    )

"""Moving the nodes of facets onto the smooth wall, and measuring how well that wall is known."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.mesh.cells import LINE
from pfem.mesh.contents import places_by_value
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.smooth.blending import blend, resampled
from pfem.mesh.smooth.heights import Heights, fit_heights
from pfem.mesh.smooth.patches import Patches
from pfem.mesh.smooth.walls import Walls
from pfem.mesh.topology import Topology

_MOST_STEPS = 8  # of Newton's method
_CONVERGED = 1e-6  # its last step, as a share of the facet; what it leaves is its square
_RESPACINGS = 3
_LONGEST_STEP = 0.2  # of a facet's size
_TANGENT = 0.01  # tan² of half the angle, about 11°, under which two surfaces do not fix the line where they meet
_RINGS = 2  # of facets around each, to which its gap spreads
_NEARBY_SHARE = 0.5  # of the gap, which passes from one ring to the next
_SHORT_SHARE = 0.3  # of its bulge: the doubt in a patch that is too short to show how its curvature changes


@dataclass(frozen=True, eq=False)
class Projection:
    facets: ndarray  # those of the walls that move
    offsets: ndarray  # (facets, nodes, dim), from the nodes as given to the smooth wall
    bulges: ndarray  # the root mean square of those along the normal
    gaps: ndarray  # likewise, of how far the true wall may lie from the result


class _Surfaces:
    """The surface that each facet belongs on. A flat facet stays in its plane."""

    def __init__(self, walls: Walls, patches: Patches) -> None:
        self.walls, self.patches = walls, patches
        self.free = np.flatnonzero(patches.labels >= len(patches.quadrics))
        self.fits = fit_heights(walls, self.free, patches.labels[self.free]) if len(self.free) else None

    def steps(self, facets: ndarray, given: ndarray, offsets: ndarray, fit: int = 0) -> tuple[ndarray, ndarray]:
        """Return the signed distances (facets, n) of points from their surfaces, and the normals (facets, n, dim)."""
        labels, count = self.patches.labels[facets], len(self.patches.quadrics)
        values, gradients = np.empty(given.shape[:2]), np.empty(given.shape)
        for label, rows in places_by_value(labels.clip(max=count)):
            if label < 0:
                gradients[rows] = self.walls.normals[facets[rows], None]
                values[rows] = np.vecdot(gradients[rows], offsets[rows])
            elif label < count:
                values[rows], gradients[rows] = self.patches.quadrics[label].level(given[rows] + offsets[rows])
            else:
                assert self.fits is not None
                heights: Heights = self.fits[fit]
                places = np.searchsorted(self.free, facets[rows])
                values[rows], gradients[rows] = heights.level(places, given[rows] + offsets[rows])
        slopes = np.sqrt(np.vecdot(gradients, gradients)).clip(min=1e-300)
        longest = _LONGEST_STEP * self.walls.sizes[facets, None]
        return np.clip(values / slopes, -longest, longest), gradients / slopes[..., None]


def project(walls: Walls, patches: Patches, degree: int, edges: dict[int, ndarray] | None = None) -> Projection:
    """Move the edges onto the surfaces, and the insides of facets after them, so that maps stay smooth. Vertices stay.

    `edges` gives, by their places in `walls.rims`, the offsets (degree - 1, dim) of edges that are known already.
    """
    kind, surfaces, is_curved = walls.kind, _Surfaces(walls, patches), patches.labels >= 0
    is_reached = np.zeros(walls.vertices.max() + 1, dtype=bool)
    is_reached[walls.vertices[is_curved]] = is_reached[walls.rims[list(edges or ())]] = True
    facets = np.flatnonzero(is_curved if walls.dim == 2 else is_reached[walls.vertices].sum(axis=1) >= 2)
    given = resampled(kind, walls.nodes[facets], walls.degree, degree)
    sizes = np.array(list(map(len, kind.node_supports(degree))))
    offsets, inner = np.zeros(given.shape), sizes == len(kind.corners)
    if walls.dim == 3:
        offsets[:, sizes == 2] = _onto_edges(surfaces, facets, given[:, sizes == 2], degree)
        for rim, known in (edges or {}).items():
            facet, edge = divmod(rim, len(kind.edges))
            offsets[np.searchsorted(facets, facet), len(kind.corners) + edge * (degree - 1) + np.arange(degree - 1)] = (
                known
            )
        offsets = blend(kind, degree, offsets, np.broadcast_to(~inner, given.shape[:2]))
    for repeat in range(_RESPACINGS + 1 if walls.dim == 2 and walls.order == 1 and degree > 4 else 1):
        if repeat:
            offsets[:, inner] = _evenly_spaced(given + offsets, degree) - given[:, inner]
        for _ in range(_MOST_STEPS if inner.any() else 0):
            distances, normals = surfaces.steps(facets, given[:, inner], offsets[:, inner])
            offsets[:, inner] -= distances[..., None] * normals
            if (np.abs(distances) <= _CONVERGED * walls.sizes[facets, None]).all():
                break
    moves = offsets.any(axis=(1, 2))
    facets, given, offsets = facets[moves], given[moves], offsets[moves]

    local, weights = cell_rule(kind, 2 * degree + 2 if walls.dim == 2 else 4 if degree == 2 else 6)
    shapes = kind.shape(degree, local)

    def rms(values: ndarray) -> ndarray:
        return np.sqrt(values**2 @ weights / weights.sum())

    given, moved = shapes @ (given - given[:, :1]) + given[:, :1], shapes @ offsets
    distances, normals = surfaces.steps(facets, given, moved)
    bulges, gaps = rms(np.vecdot(moved, normals)), rms(distances)
    rows = np.flatnonzero(patches.labels[facets] >= len(patches.quadrics))
    between_fits = rms(surfaces.steps(facets[rows], given[rows], moved[rows], fit=1)[0])
    gaps[rows] += _with_neighbours(between_fits, walls.vertices[facets[rows]])
    gaps += bulges * patches.is_short[facets] * (_SHORT_SHARE if walls.order == 1 else 1)
    return Projection(facets, offsets, bulges, gaps)


def _with_neighbours(gaps: ndarray, vertices: ndarray) -> ndarray:
    """Raise each facet's gap to a share of those nearby, since two fits may cross where both are off."""
    for _ in range(_RINGS):
        largest = np.zeros(vertices.max(initial=0) + 1)
        np.maximum.at(largest, vertices, gaps[:, None])
        gaps = np.maximum(gaps, _NEARBY_SHARE * largest[vertices].max(axis=1))
    return gaps


def _evenly_spaced(nodes: ndarray, degree: int) -> ndarray:
    """Return the inner nodes of curves, moved towards equal chords. A polynomial follows an arc best by its length."""
    along = nodes[:, [0, *range(2, degree + 1), 1]]
    lengths = np.cumsum(np.linalg.norm(np.diff(along, axis=1), axis=2), axis=1)
    local = 2 * LINE.nodes(degree)[2:] - (lengths[:, :-1] / lengths[:, -1:])[..., None]
    return LINE.shape(degree, local) @ (nodes - nodes[:, :1]) + nodes[:, :1]


def _onto_edges(surfaces: _Surfaces, facets: ndarray, given: ndarray, degree: int) -> ndarray:
    """Return offsets for the nodes inside edges, onto the surfaces of all facets that share them."""
    walls, labels = surfaces.walls, surfaces.patches.labels[facets]
    topology, corners = Topology(walls.kind, walls.vertices[facets]), len(walls.kind.corners)
    nodes = topology.number_nodes(degree)[0][:, corners : corners + given.shape[1]] - (topology.cells.max() + 1)
    count = topology.edges.count * (degree - 1)
    low, high = np.full(count, labels.max(initial=0)), np.full(count, -1)
    np.minimum.at(low, nodes, labels[:, None])
    np.maximum.at(high, nodes, labels[:, None])
    is_crease, uses = low < high, np.bincount(nodes.ravel(), minlength=count)[:, None]
    on_crease, offsets, is_firm = is_crease[nodes], np.zeros((count, 3)), None
    for _ in range(_MOST_STEPS):
        distances, normals = surfaces.steps(facets, given, offsets[nodes])
        pulls = np.column_stack([np.bincount(nodes.ravel(), (distances * normals[..., i]).ravel()) for i in range(3)])
        steps, across = pulls / uses * (high >= 0)[:, None], normals[on_crease]
        stiffness = np.zeros((np.count_nonzero(is_crease), 3, 3))
        np.add.at(stiffness, (np.cumsum(is_crease) - 1)[nodes[on_crease]], across[:, :, None] * across[:, None])
        values, axes = np.linalg.eigh(stiffness)
        if is_firm is None:  # decided once, and for whole edges
            by_edge = (values / values[:, -1:]).reshape(-1, degree - 1, 3).min(axis=1)
            is_firm = np.repeat(by_edge > _TANGENT, degree - 1, axis=0) & [False, True, True]
        along = (pulls[is_crease, None] @ axes)[:, 0] * is_firm / values.clip(min=_TANGENT / 2)
        steps[is_crease] = (axes @ along[..., None])[..., 0]
        offsets -= steps
        if (np.abs(steps[nodes]).max(axis=2) <= _CONVERGED * walls.sizes[facets, None]).all():
            break
    return offsets[nodes]

"""Sorting the facets of the walls into flat faces, exact quadrics and other smooth patches."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import breadth_first_order

from pfem.mesh.contents import places_by_value
from pfem.mesh.faces import component_labels
from pfem.mesh.smooth.quadrics import Quadric, fit_quadric, round_fit
from pfem.mesh.smooth.walls import Walls, unit

_SHARPEST = np.radians(42)  # the sharpest kink of a curve, so that a hexagon or an octagon is taken as meant
_HEPTAGON = 2 * np.pi / 7  # this kink is of a curve too, since Gmsh makes a heptagon of a small circle
_SHARPEST_IN_AN_ENTITY = np.radians(80)  # an entity that was made from a triangulation may hold real corners
_STEEPEST = np.radians(65)  # up to here, kinks are still those of a curve if enough flat pieces lie on one quadric
_FEWEST_STEEP = 9  # that many pieces, which is more than an octagon has
_KINK_PER_TURN = 0.25  # curved cells on one smooth wall meet at far less than the angle that they turn through
_LENGTH_RATIO = 3.5  # no mesher grades a curve as steeply, so the longer facet is a straight side
# Fewer flat pieces are a chamfer or a roof, unless they lie on a circle or the file says that they are one entity.
_FEWEST_PIECES = {2: 4, 3: 7}
_SEED_FACETS = {2: 4, 3: 36}  # enough to prove a circle or a quadric
_MOST_MISSES = 16  # seeds that may fail to grow a quadric before the search ends
_MOST_SEEDS = 200  # that are tried in all
_CLEAR_BULGE = 1000  # roundings; where facets bulge less, any few of them lie on a quadric


@dataclass(frozen=True, eq=False)
class Patches:
    labels: ndarray  # for each facet: a place in `quadrics`, a higher number on other smooth patches, or -1 if flat
    quadrics: list[Quadric]
    is_short: ndarray  # for each facet, whether its patch has too few nodes to show how its curvature changes
    planes: ndarray  # for each facet, a label that coplanar neighbours share


def find_patches(walls: Walls) -> Patches:
    """Find the patches. Exact surfaces are looked for first, on ever smaller sets of facets."""
    sorter = _Sorter(walls)
    if sorter.is_unproved.any():
        if sorter.is_steep.any():
            sorter.claim_steep()
        if (sorter.is_near_smooth != sorter.is_smooth).any():
            sorter.claim_whole(sorter.is_near_smooth)
        sorter.claim_whole(sorter.is_smooth)
        if sorter.claim_from_seeds():
            sorter.claim_whole(sorter.is_smooth)
        if walls.dim == 2:
            sorter.claim_fillets()
        else:
            sorter.claim_strays()
    return sorter.finish()


def _entity_hints(walls: Walls) -> tuple[ndarray, ndarray]:
    """Return, for each hinge, whether the file puts it inside one CAD entity, and whether between two."""
    if walls.entities is None:
        return np.zeros(len(walls.hinges), dtype=bool), np.zeros(len(walls.hinges), dtype=bool)
    dims, tags = walls.entities[walls.rims[walls.hinges[:, 0]]].T
    if walls.dim == 2:
        return dims[0] == 1, dims[0] == 0
    of_vertices = walls.entities[walls.vertices]
    a, b = np.where(of_vertices[..., 0] == 2, of_vertices[..., 1], -1).max(axis=1)[walls.pairs].T
    spans_a_face = (dims == 1).all(axis=0) & (tags[0] != tags[1])
    # A narrow face has no vertex of its own. Its rim is an edge along a curve, with facets that leave it on both sides.
    curve = np.where(dims == 1, tags, -1).max(axis=0)
    is_along = ~spans_a_face & (dims.max(axis=0) == 1) & ((dims.min(axis=0) == 1) | (np.maximum(a, b) >= 0))
    around = of_vertices[walls.pairs]
    leaves = ((around[..., 0] == 2) | ((around[..., 0] == 1) & (around[..., 1] != curve[:, None, None]))).any(axis=2)
    inside = ((a == b) & (a >= 0)) | spans_a_face
    return inside, ~inside & (((a >= 0) & (b >= 0)) | (is_along & leaves.all(axis=1)))


class _Sorter:
    def __init__(self, walls: Walls) -> None:
        self.walls, self.count = walls, len(walls.vertices)
        self.labels, self.quadrics = np.full(self.count, -1), list[Quadric]()
        kinks, pairs = walls.kinks, walls.pairs
        inside, between = _entity_hints(walls)
        is_flat = (walls.bulges <= 2 * walls.rounding) | (walls.order == 1)
        is_level = (kinks <= walls.noise) & is_flat[pairs].all(axis=1)
        self.planes = self._components(is_level)
        is_even = (np.ptp(np.log(walls.sizes[pairs]), axis=1) < np.log(_LENGTH_RATIO)) | (walls.dim == 3)
        if walls.order > 1:
            is_gentle = kinks <= _KINK_PER_TURN * (8 * walls.bulges / walls.sizes)[pairs].sum(axis=1) + walls.noise
        else:
            is_gentle = ((kinks < _SHARPEST) | (np.abs(kinks - _HEPTAGON) < 0.005)) & is_even
        self.is_smooth = np.where(inside, kinks < _SHARPEST_IN_AN_ENTITY, is_gentle & ~between)
        self.is_near_smooth = self.is_smooth | (between & (kinks < _SHARPEST_IN_AN_ENTITY))
        self.is_steep = ~self.is_smooth & ~between & is_even & (kinks < _STEEPEST) & (walls.order == 1)
        bends = inside & self.is_smooth & ~is_level
        self.is_vouched = self._marked(pairs[bends])  # the file says that the facet is part of a curve
        # A flat piece with a vertex inside it is meant to be flat. One such vertex on a curve is an inflection.
        is_vouched = np.bincount(self.planes, self.is_vouched) > 0
        is_plane = self._inner_vertices(self.planes, is_level) > is_vouched
        if walls.order > 1:
            is_plane |= ~is_vouched & (np.bincount(self.planes, ~is_flat) == 0)
        self.is_open = ~is_plane[self.planes]
        patches = self._components(self.is_smooth & self.is_open[pairs].all(axis=1))
        is_bent = ~is_flat | self._marked(pairs[self.is_smooth & ~is_level & self.is_open[pairs].all(axis=1)])
        self.is_unproved = self.is_open.copy()  # not shown to be meant as flat
        self.is_open &= (np.bincount(patches, is_bent) > 0)[patches]

    def _marked(self, facets: ndarray) -> ndarray:
        return np.bincount(facets.ravel(), minlength=self.count) > 0

    def _components(self, joined: ndarray) -> ndarray:
        return component_labels(self.count, self.walls.pairs[joined])

    def _inner_vertices(self, labels: ndarray, joined: ndarray) -> ndarray:
        """Return, for each label, how many vertices its facets surround."""
        walls, base = self.walls, np.int64(self.walls.vertices.max() + 1)
        is_rim = np.ones(len(walls.rims), dtype=bool)
        is_rim[walls.hinges[joined]] = False
        keys = np.repeat(labels, len(walls.kind.facets))[:, None] * base + walls.rims
        distinct = [np.sort(chosen, axis=None) for chosen in (keys[:, 0], keys[is_rim])]
        every, on_rim = (
            np.bincount(found[np.diff(found, prepend=-1) > 0] // base, minlength=labels.max() + 1) for found in distinct
        )
        return every - on_rim

    def _open_patches(self, joined: ndarray) -> list[ndarray]:
        return self._patches(joined, self.is_open)

    def _patches(self, joined: ndarray, is_chosen: ndarray) -> list[ndarray]:
        facets = np.flatnonzero(is_chosen)
        labels = self._components(joined & is_chosen[self.walls.pairs].all(axis=1))
        return [facets[places] for _, places in places_by_value(labels[facets])]

    def _pieces(self, facets: ndarray) -> int:
        return len(np.unique(self.planes[facets]))

    def _is_wide(self, facets: ndarray) -> bool:
        """Return whether some facet has no vertex on the rim of these."""
        if self.walls.dim == 2 or self.walls.order > 1:
            return True
        vertices = self.walls.vertices[facets].astype(np.int64)
        following = np.roll(vertices, 1, axis=1)
        keys, uses = np.unique(
            np.minimum(vertices, following) << 32 | np.maximum(vertices, following), return_counts=True
        )
        rim = np.concatenate([keys[uses == 1] >> 32, keys[uses == 1] & 0xFFFFFFFF])
        return not np.isin(vertices, rim).any(axis=1).all()

    def _fit(self, facets: ndarray) -> Quadric | None:
        pieces, walls = self._pieces(facets), self.walls
        if walls.order == 1 and pieces == 3 and not self.is_vouched[facets].any():
            # The corners of any symmetric roof of three slopes lie on a circle, but a mesher makes its facets equal.
            sizes = walls.sizes[facets]
            if walls.dim == 2 and np.ptp(sizes) > 0.01 * sizes.max():
                return None
        return fit_quadric(walls, facets, pieces, self._is_wide(facets))

    def _claim(self, facets: ndarray, quadric: Quadric) -> None:
        self.labels[facets], self.is_open[facets] = len(self.quadrics), False
        self.quadrics.append(quadric)

    def claim_whole(self, joined: ndarray) -> None:
        for facets in self._open_patches(joined):
            if quadric := self._fit(facets):
                self._claim(facets, quadric)

    def claim_steep(self) -> None:
        for facets in self._patches(self.is_smooth | self.is_steep, self.is_unproved):
            if (
                len(facets) >= _FEWEST_STEEP
                and self._pieces(facets) >= _FEWEST_STEEP
                and (quadric := self._fit(facets))
            ):
                self._claim(facets, quadric)

    def claim_from_seeds(self) -> bool:
        """Grow quadrics from seeds, since one smooth wall may be several, as a capsule is."""
        walls, before, dice = self.walls, len(self.quadrics), np.random.default_rng(0)
        size = _SEED_FACETS[walls.dim] // walls.order
        a, b = walls.pairs[self.is_smooth].T
        links = sp.csr_array((np.ones(2 * len(a)), (np.append(a, b), np.append(b, a))), shape=(self.count,) * 2)
        for facets in self._open_patches(self.is_smooth):
            if len(facets) <= size or self.is_vouched[facets].all():
                continue
            misses, seeds = 0, dice.permutation(facets)
            for _ in range(_MOST_SEEDS):
                facets, seeds = facets[self.is_open[facets]], seeds[self.is_open[seeds]]
                if misses == _MOST_MISSES or not len(seeds):
                    break
                start, seeds, graph = int(np.searchsorted(facets, seeds[0])), seeds[1:], links[facets][:, facets]
                near = facets[breadth_first_order(graph, start, return_predecessors=False)[:size]]
                quadric = self._fit(near) if len(near) == size else None
                bulge = 0 if quadric is None else max(quadric.distances(walls.centres[near]).max(), *walls.bulges[near])
                if quadric is None or bulge < _CLEAR_BULGE * walls.rounding:
                    misses += 1
                    continue
                held = np.flatnonzero(quadric.holds(walls, facets))
                reached = breadth_first_order(graph[held][:, held], np.searchsorted(held, start), True, False)
                self._claim(facets[held[reached]], quadric)
                misses = 0
        return len(self.quadrics) > before

    def claim_fillets(self) -> None:
        """Claim each arc that straight neighbours are tangent to, however few and steep its facets are."""
        walls = self.walls
        is_straight = ~self.is_open & (self.labels < 0)
        is_left = self.is_unproved & (self.labels < 0)
        for facets in self._patches(self.is_smooth | self.is_steep, is_left):
            if len(facets) * walls.order >= 2:
                circle = round_fit(walls.samples[facets].reshape(-1, 2), np.eye(2))
                is_member = self._marked(facets)[walls.pairs]
                rows, columns = np.nonzero(is_member & (is_straight[walls.pairs] & ~is_member)[:, ::-1])
                neighbours, ends = np.divmod(walls.hinges[rows, 1 - columns], 2)
                normals = unit(circle.level(walls.nodes[neighbours, ends])[1])
                tangents = unit(walls.nodes[neighbours, 1] - walls.nodes[neighbours, 0])
                touching = np.count_nonzero(np.abs(np.vecdot(normals, tangents)) <= 4 * walls.noise[rows])
                needed = 1 if walls.order > 1 or self.is_vouched[facets].all() else 2
                if touching >= needed and circle.holds(walls, facets).all():
                    self._claim(facets, circle)

    def claim_strays(self) -> None:
        """Claim the few facets of a coarse quadric that meet their neighbours at angles that pass for corners."""
        walls, is_small = self.walls, np.bincount(self.planes)[self.planes] <= 2
        inner, outer = np.concatenate([walls.pairs, walls.pairs[:, ::-1]]).T
        while True:
            reached = (self.labels[inner] >= 0) & (self.labels[outer] < 0) & (self.is_unproved & is_small)[outer]
            facets, labels, grown = outer[reached], self.labels[inner[reached]], False
            for label, places in places_by_value(labels):
                held = facets[places][self.quadrics[label].holds(walls, facets[places])]
                self.labels[held], self.is_open[held], grown = label, False, grown or len(held) > 0
            if not grown:
                return

    def finish(self) -> Patches:
        walls, label, is_short = self.walls, len(self.quadrics), np.zeros(self.count, dtype=bool)
        for facets in self._open_patches(self.is_smooth):
            pieces = self._pieces(facets)
            if walls.order > 1 or pieces >= (2 if self.is_vouched[facets].any() else _FEWEST_PIECES[walls.dim]):
                self.labels[facets], label = label, label + 1
                is_short[facets] = pieces * walls.order < _FEWEST_PIECES[2] or not self._is_wide(facets)
        return Patches(self.labels, self.quadrics, is_short, self.planes)

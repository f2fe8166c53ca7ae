"""Where the model itself makes the solution singular, and how strongly.

Near a corner (a vertex in 2D, an edge in 3D) the solution goes as r^λ, and λ² is the lowest eigenvalue of
-(k g')' = λ² k g around it. The cells at the corner are wedges of that ring, which gives λ without any solve.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.conforming import curved_data
from pfem.fem.constraints import Tie
from pfem.fem.dual import conduct
from pfem.fem.fitting import is_near_curve
from pfem.fem.jumps import corners_of, find_jumps
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.faces import SHARP_ANGLE
from pfem.mesh.geometry import CellPoints, chunks, side_points
from pfem.mesh.mesh import Mesh
from pfem.mesh.open_space import DEPTH
from pfem.mesh.refine import shortest_edge
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.topology import entity_keys, is_among, number_keys, pair_keys

GRADED = "graded_levels"  # the point array that tells by how many levels a mesh has been graded at each vertex
_AT_JUMP = 0.999  # stands for λ where the fixed value jumps, so that the cells there count as singular
_SMALLEST_CORE = 0.01  # of the shortest edge that refinement makes: a core is only solved on, and never refined
_NEAR_ONE = 0.15  # over the error of a first estimate of λ
_SLIVER = 1e-3  # radians, below which the exact mass of a wedge is lost to rounding
_LONE_KINKS = 4  # more slight kinks than this in a plane model are the facets of a curve
_DEEPEST = 0.3  # in the shell of open space; a corner that runs on is followed no further
ON_A_CORNER = 1e-7  # of the mesh's extent: a point this near to a corner lies on it


@dataclass(frozen=True, eq=False)
class Corners:
    ends: ndarray  # (corners, 2); both are the same vertex in 2D
    depths: ndarray  # the levels of grading that each needs
    exponents: ndarray  # λ, or 1 where the solution does not go as a power
    has_near_probe: bool = False  # whether a point is asked for far nearer to one than its cells are wide

    def junctions(self, mesh: Mesh) -> ndarray:
        """Return the vertices where singular edges meet or turn. Grading towards the edges does not resolve those."""
        ends = self.ends[(self.exponents < tuning.SINGULAR_EXPONENT) & (self.ends[:, 0] != self.ends[:, 1])]
        along = mesh.points[ends[:, 1]] - mesh.points[ends[:, 0]]
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        vertices, places, counts = np.unique(ends, return_inverse=True, return_counts=True)
        turns = np.zeros((len(vertices), mesh.dim))
        np.add.at(turns, places.reshape(-1, 2), np.stack([along, -along], axis=1))
        return vertices[(counts > 2) | ((counts == 2) & (np.linalg.norm(turns, axis=1) > 2 * np.sin(SHARP_ANGLE / 2)))]

    def depths_at_vertices(self, count: int) -> ndarray:
        depths = np.zeros(count, dtype=np.int8)
        np.maximum.at(depths, self.ends.ravel(), np.repeat(self.depths, 2))
        return depths

    def exponents_at_vertices(self, count: int) -> ndarray:
        """Return the least exponent at each vertex, and infinity away from the corners."""
        exponents = np.full(count, np.inf)
        np.minimum.at(exponents, self.ends.ravel(), np.repeat(self.exponents, 2))
        return exponents

    def after(self, halving: RefinementMap) -> "Corners":
        """Carry the corners to a mesh in which some edges are halved, which costs far less than finding them there."""
        if halving.fine.dim < 3:
            return self
        # A new vertex on an edge takes its value from that edge's two ends alone.
        weights = Space(halving.fine, 1).interpolation(Space(halving.coarse, 1), halving)
        middles = np.flatnonzero(np.diff(weights.indptr) == 2)
        halved = pair_keys(*weights.indices[weights.indptr[middles] + [[0], [1]]])
        _, cut, places = np.intersect1d(pair_keys(*self.ends.T), halved, return_indices=True)
        rows = np.concatenate([np.arange(len(self.ends)), cut])
        ends = self.ends[rows]
        ends[cut, 1] = ends[len(self.ends) :, 0] = middles[places]
        return Corners(ends, self.depths[rows], self.exponents[rows])


@dataclass(frozen=True, eq=False)
class _Wedges:
    """One row for each cell at each corner. Angles and conductances are those that make the material isotropic."""

    ends: ndarray
    sides: ndarray  # (wedges, 2)
    angles: ndarray
    conductances: ndarray
    sizes: ndarray


# The reference, the choice of a degree and the marking all ask for those of one problem.
_FOUND: WeakKeyDictionary[Problem, dict[tuple[int, bool], Corners]] = WeakKeyDictionary()


def find_corners(problem: Problem, degree: int, with_mild: bool = False) -> Corners:
    """Find the corners and their depths for a mean of this degree. `with_mild` adds all others, with no depth."""
    known = _FOUND.setdefault(problem, {})
    if (degree, with_mild) not in known:
        known[degree, with_mild] = _corners(problem, degree, with_mild)
    return known[degree, with_mild]


def _corners(problem: Problem, degree: int, with_mild: bool) -> Corners:
    mesh = problem.mesh
    if mesh.dim == 1:
        return Corners(np.empty((0, 2), int), np.empty(0, int), np.empty(0))
    wedges = _wedges(problem, _suspects(problem))
    ring = _Rings(problem, wedges)
    owner, transfer, is_open = _side_conditions(problem, wedges.sides)
    is_fixed = is_among(wedges.sides, _level_sides(problem))
    exponents = ring.exponents(is_fixed)
    depths = _depths(exponents, degree)

    # Next to cells that are large beside k/h, an exchange acts as a fixed value, down to that length.
    biot = transfer * (wedges.sizes / wedges.conductances)[:, None]
    to_film = np.ceil(np.log1p(ring.highest(biot.max(axis=1))) / -np.log(tuning.GRADING_RATIO)).astype(int)
    # A film is the same on both sides of a corner whatever their cells, so one that is about as strong counts alike.
    is_strong, rates = biot > tuning.STRONG_FILM_BIOT, transfer / wedges.conductances[:, None]
    weakest = -ring.highest(np.where(is_strong, -rates, -np.inf).max(axis=1))
    is_strong |= rates > tuning.ALIKE_FILM_SHARE * weakest[ring.corners.ids, None]
    as_fixed = ring.exponents(is_fixed | is_strong) if is_strong.any() else exponents
    depths = np.maximum(depths, np.minimum(_depths(as_fixed, degree), to_film + 1))
    # Where the influx jumps along a wall, or meets a value at a right angle, the solution goes as r log r.
    on_wall = is_among(wedges.sides, np.setdiff1d(mesh.outer, problem.tied_sides, assume_unique=True)) | is_fixed
    changes = ring.highest(np.where(on_wall, owner, -1).max(axis=1)) + ring.highest(
        np.where(on_wall, -owner, -np.inf).max(axis=1)
    )
    is_nearly_linear = np.minimum(exponents, as_fixed) < tuning.LOGARITHMIC_EXPONENT
    steps = (changes > 0) & (ring.highest(is_open.sum(axis=1)) > 0) & is_nearly_linear
    depths = np.where(steps, np.maximum(depths, to_film + 1), depths)

    ends = wedges.ends[ring.corners.first]
    jumping = ring.jumping
    depths[jumping] = np.maximum(depths[jumping], tuning.JUMP_LEVELS)
    if GRADED in mesh.point_arrays:
        depths = np.maximum(depths - mesh.point_arrays[GRADED][ends].min(axis=1).astype(int), np.minimum(depths, 1))
    no_power = (
        jumping
        | (exponents > tuning.SINGULAR_EXPONENT)
        | (problem.axisymmetric & (mesh.points[ends[:, 0], 0] <= mesh.precision * mesh.bounds[0, 1]))
    )
    room = np.log(-ring.highest(-wedges.sizes) / (_SMALLEST_CORE * shortest_edge(mesh))) / -np.log(tuning.GRADING_RATIO)
    depths = np.minimum(depths, np.minimum(room, tuning.CORNER_MOST_LEVELS[mesh.dim]).astype(int))
    # A point that is asked for must not lie in the innermost cell, whose polynomial says nothing of it.
    bends = np.where(jumping, 1, np.abs(exponents - 1) * (exponents < 2))
    to_probe = _levels_to_probes(problem, ends, ring.highest(wedges.sizes), bends > tuning.FLAT_EXPONENT_MARGIN)
    # A slight kink, as between the facets of a curve, shows only very near to it.
    is_near = to_probe > tuning.NEAR_PROBE_LEVELS + tuning.LEVELS_PAST_PROBE
    to_probe *= is_near | (bends > 1 - tuning.UNBOUNDED_EXPONENT)
    depths = np.maximum(depths, np.minimum(to_probe, room).astype(int))
    found = (depths > 0) | ~no_power
    mild = np.where(with_mild & (np.abs(exponents - 1) > tuning.FLAT_EXPONENT_MARGIN), exponents, np.inf)
    ends, rings = ring.places(found | np.isfinite(mild))
    exponents = np.where(jumping, _AT_JUMP, np.where(no_power, 1, exponents))
    exponents = np.minimum(np.where(found, exponents, np.inf), mild)
    sources = problem.source_vertices
    sizes = np.array(
        [np.ptp(mesh.points[mesh.cells[(mesh.cells == one).any(axis=1)]], axis=1).max() for one in sources]
    )
    room = np.log(sizes / shortest_edge(mesh)) / -np.log(tuning.GRADING_RATIO)
    return Corners(
        np.concatenate([ends, np.column_stack([sources, sources])]),
        np.concatenate([depths[rings].clip(min=0), room.clip(0, tuning.POINT_SOURCE_LEVELS).astype(int)]),
        np.concatenate([exponents[rings], np.full(len(sources), _AT_JUMP)]),
        bool(is_near.any()),
    )


def distances_from_segments(gaps: ndarray, along: ndarray) -> ndarray:
    """Return how far a point is from each segment. Both arrays are (segments, dim), and run from their starts."""
    shares = (np.vecdot(gaps, along) / np.vecdot(along, along).clip(min=1e-300)).clip(0, 1)
    return np.asarray(np.linalg.norm(gaps - shares[:, None] * along, axis=1))


def _levels_to_probes(problem: Problem, ends: ndarray, sizes: ndarray, is_bent: ndarray) -> ndarray:
    """Return the levels of grading that bring the cells at each corner down to the nearest probe beside it."""
    mesh, levels = problem.mesh, np.zeros(len(ends))
    start, end = mesh.to_world(mesh.points[ends[is_bent]]).swapaxes(0, 1)
    along, nearest = end - start, np.full(len(start), np.inf)
    for probe in problem.probes if len(start) else ():
        gaps = np.pad(probe, (0, 3))[: start.shape[1]] - start
        distances = distances_from_segments(gaps, along)
        nearest = np.where(distances > ON_A_CORNER * mesh.extent, np.minimum(nearest, distances), nearest)
    needed = np.ceil(np.log((sizes[is_bent] / nearest).clip(min=1e-300)) / -np.log(tuning.GRADING_RATIO))
    levels[is_bent] = np.where(needed > 0, needed + tuning.LEVELS_PAST_PROBE, 0)
    return levels


@dataclass(frozen=True, eq=False)
class GradientCorners:
    ends: ndarray  # (n, 2), of the corners where the gradient is infinite
    exponents: ndarray  # λ at each, which is 0 where the value jumps
    # Where two wall sides meet with λ = 1, the gradient goes as log r unless their conditions agree.
    critical_ends: ndarray  # (m, 2, 2), as each of the two sides numbers them
    critical_sides: ndarray  # (m, 2)


def gradient_corners(problem: Problem) -> GradientCorners:
    # Only a true jump makes the gradient infinite, and not a conductivity that merely changes fast or is an average.
    wedges = _wedges(problem, _suspects(problem), inset=1e-7)
    ring = _Rings(problem, wedges)
    is_averaged = (
        ring.highest(problem.is_averaged[problem.mesh.split_sides(wedges.sides[:, 0])[0]])[ring.corners.ids] > 0
    )
    wedges.conductances[is_averaged] = 1
    exponents = np.where(ring.jumping, 0, ring.exponents(is_among(wedges.sides, _level_sides(problem))))
    is_unbounded = exponents < tuning.UNBOUNDED_EXPONENT
    is_slight = ~is_unbounded & (exponents < 1 - tuning.FLAT_EXPONENT_MARGIN)
    are_lone = problem.mesh.dim == 2 and np.count_nonzero(is_slight) <= _LONE_KINKS and not problem.curved
    ends, rings = ring.places(is_unbounded | (is_slight & are_lone))
    rows, columns = np.nonzero(
        is_among(wedges.sides, np.setdiff1d(problem.mesh.exterior, np.append(problem.tied_sides, problem.sheet_sides)))
    )
    corners = ring.corners.ids[rows]
    is_critical = np.abs(exponents[corners] - 1) < 1 - tuning.UNBOUNDED_EXPONENT
    is_critical &= np.bincount(corners)[corners] == 2
    pairs = np.flatnonzero(is_critical)[np.argsort(corners[is_critical], kind="stable")].reshape(-1, 2)
    return GradientCorners(ends, exponents[rings], wedges.ends[rows[pairs]], wedges.sides[rows[pairs], columns[pairs]])


def _level_sides(problem: Problem) -> ndarray:
    """Return the sides along which u is level when seen from near enough, as it is along any sheet."""
    return np.union1d(problem.equipotential_sides, problem.sheet_sides)


def _depths(exponents: ndarray, degree: int) -> ndarray:
    # One degree more leaves (p / (p + 1))^4λ of the energy error, and each level GRADING_RATIO^2λ of that.
    left = 4 * exponents * np.log(degree / (degree + 1))
    levels = np.ceil((np.log(tuning.GRADING_ENERGY_LEFT) - left) / (2 * exponents * np.log(tuning.GRADING_RATIO)))
    return np.where(exponents < tuning.SINGULAR_EXPONENT, levels.clip(1, 100), 0).astype(int)


def core_softening(exponents: ndarray, degree: int) -> ndarray:
    """Return the true stiffness of a core in which u = r^λ, over the least that a polynomial in r gives it."""
    powers = np.arange(1, degree + 1)
    energy = (np.outer(powers, powers) + exponents[:, None, None] ** 2) / np.add.outer(powers, powers)
    return np.minimum(exponents * np.linalg.inv(energy).sum(axis=(1, 2)), 1)


def _suspects(problem: Problem) -> ndarray:
    """Return a mask of the vertices on walls and on material interfaces."""
    mesh, materials = problem.mesh, problem.materials("diffusion")
    suspects = np.zeros(len(mesh.points), dtype=bool)
    marks = [materials.astype(float)] if materials.any() else []
    if problem.varies("diffusion"):
        marks.append(np.where(problem.is_averaged, np.nan, np.log(problem.conductivities)))
    for mark in marks:
        one = np.empty(len(mesh.points))
        columns = mesh.cells.T.astype(np.intp, order="C")
        for column in columns:
            one[column] = mark
        for column in columns:
            suspects[column[np.abs(one.take(column) - mark) > tuning.INTERFACE_LOG_STEP]] = True
    # The cut along a curved edge has corners that the edge itself has not.
    for datum in curved_data(problem) if suspects.any() else ():
        if datum.role == "region":
            near = datum.only(suspects[mesh.cells[datum.members]].any(axis=1))
            suspects[mesh.cells[near.members[is_near_curve(near)]]] = False
    suspects[mesh.side_vertices(np.concatenate([mesh.outer, _level_sides(problem)]))] = True
    if mesh.shell is not None:
        suspects &= np.abs(mesh.point_arrays[DEPTH]).max(axis=1) < _DEEPEST
    return suspects


def _wedges(problem: Problem, suspects: ndarray, inset: float = 1e-3) -> _Wedges:
    mesh, kind, rows = problem.mesh, problem.mesh.kind, []
    marked = suspects[mesh.cells]
    for ends, facets in zip(*corners_of(kind), strict=True):
        # Just inside the cell, so that a conductivity which jumps at the corner is read on the right side.
        local = (1 - inset) * kind.vertices[ends].mean(axis=0) + inset * kind.centre
        for cells in chunks(mesh, 4, np.flatnonzero(marked[:, ends[0]] & marked[:, ends[1]])):
            cell_points = CellPoints(mesh, cells, local[None])
            a, b = (np.tensordot(kind.facet_normal(facet), cell_points.inverse, 1) for facet in facets)
            lengths = np.linalg.norm([a, b], axis=1)
            a, b, k = a / lengths[0], b / lengths[1], problem.integrand(cell_points).diffusion
            aa, ab, bb = ((u * conduct(k, v)).sum(axis=0)[0] for u, v in ((a, a), (a, b), (b, b)))
            angles = np.arccos(np.clip(-ab / np.sqrt(aa * bb), -1 + 1e-12, 1 - 1e-12))
            sines = np.sqrt(np.maximum(1 - (a * b).sum(axis=0)[0] ** 2, 2e-12))
            sides = cells[:, None] * len(kind.facets) + facets
            conductances = np.sqrt(aa * bb) * np.sin(angles) / sines
            rows.append((mesh.cells[cells[:, None], ends], sides, angles, conductances, 1 / lengths.min(axis=0)[0]))
    return _Wedges(*map(np.concatenate, zip(*rows, strict=True)))


def _side_conditions(problem: Problem, sides: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Return each side's condition (0 for none), its h, and whether anything passes but for a value."""
    owner, transfer, is_open = np.zeros(sides.shape), np.zeros(sides.shape), np.zeros(sides.shape, dtype=bool)
    for number, wall in enumerate(problem.walls, 1):
        is_on = is_among(sides, wall.sides)
        owner[is_on] = 0 if isinstance(wall.constraint, Tie) else number
        if wall.terms and not wall.constraint:
            data = np.empty((2, len(wall.sides)))
            for places, _, points, _ in side_points(problem.mesh, wall.sides, 1):
                integrand = problem.integrand(points, wall.terms)
                data[0, places], data[1, places] = integrand.mass[0], integrand.load[0]
            data = data[:, np.searchsorted(wall.sides, sides[is_on])]
            transfer[is_on], is_open[is_on] = data[0], data.any(axis=0)
    return owner, transfer, is_open


class _Rings:
    """The wedges at each corner, joined at the facets between them, which are called rays here."""

    def __init__(self, problem: Problem, wedges: _Wedges) -> None:
        self.problem, self.wedges = problem, wedges
        self._numbers = numbers = problem.mesh.joined_vertices(problem.tied_links)
        self.corners = number_keys(pair_keys(*numbers[wedges.ends].T))
        facets = number_keys(entity_keys(numbers[problem.mesh.side_vertices(wedges.sides.ravel())])).ids.reshape(-1, 2)
        self.rays = number_keys(self.corners.ids[:, None].astype(np.int64) << 32 | facets)
        self.ray_corners = self.corners.ids[self.rays.first // 2]

    @property
    def jumping(self) -> ndarray:
        """For each corner, whether the fixed value jumps there."""
        corners, jumps = self.wedges.ends[self.corners.first], find_jumps(self.problem).ends
        return np.isin(pair_keys(*self._numbers[corners].T), pair_keys(*self._numbers[jumps].T))

    def places(self, chosen: ndarray) -> tuple[ndarray, ndarray]:
        """Return the ends of the chosen corners, once on each side of a tie, and the corner that each is."""
        wedges = np.flatnonzero(chosen[self.corners.ids])
        wedges = wedges[np.unique(pair_keys(*self.wedges.ends[wedges].T), return_index=True)[1]]
        return self.wedges.ends[wedges], self.corners.ids[wedges]

    def highest(self, values: ndarray) -> ndarray:
        result = np.full(self.corners.count, -np.inf)
        np.maximum.at(result, self.corners.ids, values.astype(float))
        return result

    def exponents(self, fixed_sides: ndarray) -> ndarray:
        corner, rays, k, angles = self.corners.ids, self.rays.ids, self.wedges.conductances, self.wedges.angles
        is_fixed = np.zeros(self.rays.count, dtype=bool)
        is_fixed[rays[fixed_sides]] = True
        is_end = np.bincount(rays.ravel()) == 1
        is_step = np.zeros(self.rays.count, dtype=bool)
        is_step[rays[np.abs(np.log(k[:, None] / k[self.rays.first // 2][rays])) > tuning.CORNER_LOG_STEP]] = True
        ends, fixed, fixed_ends, steps = (
            np.bincount(self.ray_corners, mask) for mask in (is_end, is_fixed, is_fixed & is_end, is_step)
        )
        total = np.bincount(corner, angles)
        result = np.where(ends == 2, np.where(fixed == 1, 0.5, 1) * np.pi / total, 1)
        is_plain = (steps == 0) & (ends <= 2) & (fixed == fixed_ends)
        higher = np.bincount(corner, angles * (k > np.exp(-0.6 * tuning.CORNER_LOG_STEP) * self.highest(k)[corner]))
        is_flat = np.abs(higher - np.pi) < tuning.FLAT_INTERFACE_ANGLE
        is_flat_interface = (steps == 2) & (ends == 0) & (fixed == 0) & is_flat
        counts = np.where(is_plain | is_flat_interface, 0, np.bincount(self.ray_corners))
        for count in np.unique(counts[counts > 1]):
            chosen = np.flatnonzero(counts == count)
            for batch in np.array_split(chosen, len(chosen) * count**2 // 1_000_000 + 1):
                result[batch] = self._lowest_modes(batch, count, is_fixed)
                # Whether λ is below 1 decides whether a gradient is infinite, so there it has to be exact.
                if len(near := batch[np.abs(result[batch] - 1) < _NEAR_ONE]):
                    result[near] = self._lowest_modes(near, count, is_fixed, is_near_one=True)
        return result

    def _lowest_modes(self, corners: ndarray, count: int, is_fixed: ndarray, is_near_one: bool = False) -> ndarray:
        wedges = np.flatnonzero(np.isin(self.corners.ids, corners))
        first_ray = np.searchsorted(self.ray_corners, corners)
        ring = np.searchsorted(corners, self.corners.ids[wedges])
        rays = self.rays.ids[wedges] - first_ray[ring, None]
        k, angles = self.wedges.conductances[wedges, None, None], self.wedges.angles[wedges, None, None]
        stiffness, mass = np.zeros((2, len(corners), count, count))
        places = ring[:, None, None], rays[:, :, None], rays[:, None]
        np.add.at(stiffness, places, k / angles * np.array([[1, -1], [-1, 1]]))
        if is_near_one:  # with this mass, a sine of the angle solves the equations exactly
            shares = np.where(np.eye(2), 1 / angles - 1 / np.tan(angles), 1 / np.sin(angles) - 1 / angles)
            shares = np.where(angles > _SLIVER, shares, angles * np.array([[2, 1], [1, 2]]) / 6)
        else:  # halfway between the lumped and the consistent mass, where their errors cancel
            shares = angles * np.array([[5, 1], [1, 5]]) / 12
        np.add.at(mass, places, k * shares)
        fixed = is_fixed[first_ray[:, None] + np.arange(count)]
        scale = ~fixed / np.sqrt(mass.diagonal(axis1=1, axis2=2))
        scale, held = scale[:, :, None] * scale[:, None], fixed[:, :, None] * np.eye(count)
        root = np.linalg.inv(np.linalg.cholesky(mass * scale + held))
        values = np.linalg.eigvalsh(root @ (stiffness * scale + 100 * held) @ root.swapaxes(1, 2))
        return np.sqrt(np.where(fixed.any(axis=1), values[:, 0], values[:, 1]).clip(min=1e-8))

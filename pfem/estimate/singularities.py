"""Where the model itself makes the solution singular, and how strongly.

Near a hinge (a vertex in 2D, an edge in 3D) the solution goes as r^λ, and λ² is the lowest eigenvalue of
-(k g')' = λ² k g around it. The cells at the hinge are wedges of that ring, which gives λ without any solve.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.fem.coefficients import conduct
from pfem.fem.fitting import is_near_curve
from pfem.fem.jumps import find_jumps, hinges_of
from pfem.mesh.faces import SHARP_ANGLE
from pfem.mesh.geometry import CellPoints, chunks, side_points
from pfem.mesh.mesh import Mesh
from pfem.mesh.refine import shortest_edge
from pfem.mesh.topology import entity_keys, number_keys, pair_keys
from pfem.model.model import Model

RATIO = 1 / 3  # by which each level of grading shrinks the cells at a hinge
_AT_JUMP = 0.999  # stands for λ where the fixed value jumps, so that the cells there count as singular
_SINGULAR = 0.9  # above this λ, one degree more finds the error without grading
_LEFT_OVER = 0.02  # the share of a singularity's error energy that the reference may keep
_DEEPEST = {2: 12, 3: 4}


@dataclass(frozen=True, eq=False)
class Singularities:
    ends: ndarray  # (hinges, 2); both are the same vertex in 2D
    depths: ndarray  # the levels of grading that each needs
    exponents: ndarray  # λ, or 1 where the solution does not go as a power

    def junctions(self, mesh: Mesh) -> ndarray:
        """The vertices where singular edges meet or turn. Grading towards the edges does not resolve those."""
        ends = self.ends[(self.exponents < _SINGULAR) & (self.ends[:, 0] != self.ends[:, 1])]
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
        """The least exponent at each vertex, and infinity away from the hinges."""
        exponents = np.full(count, np.inf)
        np.minimum.at(exponents, self.ends.ravel(), np.repeat(self.exponents, 2))
        return exponents


@dataclass(frozen=True, eq=False)
class _Wedges:
    """One row for each cell at each hinge. Angles and conductances are those that make the material isotropic."""

    ends: ndarray
    sides: ndarray  # (wedges, 2)
    angles: ndarray
    conductances: ndarray
    sizes: ndarray


def find_singularities(model: Model) -> Singularities:
    mesh = model.mesh
    if mesh.dim == 1:
        return Singularities(np.empty((0, 2), int), np.empty(0, int), np.empty(0))
    wedges = _wedges(model, _suspects(model))
    ring = _Rings(model, wedges)
    owner, transfer, is_open = _side_conditions(model, wedges.sides)
    is_fixed = np.isin(wedges.sides, model.sides_with("value"))
    exponents = ring.exponents(is_fixed)
    depths = _depths(exponents, model.degree)

    # Next to cells that are large beside k/h, an exchange acts as a fixed value, down to that length.
    biot = transfer * (wedges.sizes / wedges.conductances)[:, None]
    to_film = np.ceil(np.log1p(ring.highest(biot.max(axis=1))) / -np.log(RATIO)).astype(int)
    as_fixed = ring.exponents(is_fixed | (biot > 0.3)) if (biot > 0.3).any() else exponents
    depths = np.maximum(depths, np.minimum(_depths(as_fixed, model.degree), to_film + 1))
    # Where the influx jumps along a wall, or meets a value at a right angle, the solution goes as r log r.
    on_wall = np.isin(wedges.sides, mesh.outer) | is_fixed
    changes = ring.highest(np.where(on_wall, owner, -1).max(axis=1)) + ring.highest(
        np.where(on_wall, -owner, -np.inf).max(axis=1)
    )
    steps = (changes > 0) & (ring.highest(is_open.sum(axis=1)) > 0) & (np.minimum(exponents, as_fixed) < 1.1)
    depths = np.where(steps, np.maximum(depths, to_film + 1), depths)

    ends = wedges.ends[ring.hinges.first]
    jumping = np.isin(pair_keys(*ends.T), pair_keys(*find_jumps(model).ends.T))
    depths[jumping] = np.maximum(depths[jumping], 6)
    no_power = (
        jumping | (exponents > _SINGULAR) | (model.axisymmetric & (mesh.points[ends[:, 0], 0] <= 1e-6 * mesh.extent))
    )
    room = np.log(-ring.highest(-wedges.sizes) / (0.01 * shortest_edge(mesh))) / -np.log(RATIO)
    depths = np.minimum(depths, np.minimum(room, _DEEPEST[mesh.dim]).astype(int))
    found = (depths > 0) | ~no_power
    return Singularities(
        ends[found], depths[found].clip(min=0), np.where(jumping, _AT_JUMP, np.where(no_power, 1, exponents))[found]
    )


def _depths(exponents: ndarray, degree: int) -> ndarray:
    # One degree more leaves (p / (p + 1))^4λ of the energy error, and each level RATIO^2λ of that.
    left = 4 * exponents * np.log(degree / (degree + 1))
    levels = np.ceil((np.log(_LEFT_OVER) - left) / (2 * exponents * np.log(RATIO)))
    return np.where(exponents < _SINGULAR, levels.clip(1, 100), 0).astype(int)


def core_softening(exponents: ndarray, degree: int) -> ndarray:
    """The true stiffness of a core in which u = r^λ, over the least that a polynomial in r gives it."""
    powers = np.arange(1, degree + 1)
    energy = (np.outer(powers, powers) + exponents[:, None, None] ** 2) / np.add.outer(powers, powers)
    return np.minimum(exponents * np.linalg.inv(energy).sum(axis=(1, 2)), 1)


def _suspects(model: Model) -> ndarray:
    """A mask of the vertices on walls and on material interfaces."""
    mesh, conductivity = model.mesh, model.conductivity
    suspects = np.zeros(len(mesh.points), dtype=bool)
    marks = [conductivity.owner.astype(float)] if len(conductivity.used) > 1 else []
    if conductivity.varies:
        marks.append(np.log(conductivity.sizes))
    for mark in marks:
        one = np.empty(len(mesh.points))
        one[mesh.cells] = mark[:, None]
        suspects[mesh.cells[np.abs(one[mesh.cells] - mark[:, None]) > 0.1]] = True
    # The cut along a curved edge has corners that the edge itself has not.
    for datum in model.curved_data() if suspects.any() else ():
        if datum.role == "region":
            near = datum.only(suspects[mesh.cells[datum.members]].any(axis=1))
            suspects[mesh.cells[near.members[is_near_curve(near)]]] = False
    suspects[mesh.side_vertices(np.concatenate([mesh.outer, model.sides_with("value")]))] = True
    return suspects


def _wedges(model: Model, suspects: ndarray) -> _Wedges:
    mesh, kind, rows = model.mesh, model.mesh.kind, []
    marked = suspects[mesh.cells]
    for ends, facets in zip(*hinges_of(kind), strict=True):
        # Just inside the cell, so that a conductivity which jumps at the hinge is read on the right side.
        local = 0.999 * kind.vertices[ends].mean(axis=0) + 0.001 * kind.centre
        for cells in chunks(mesh, 4, np.flatnonzero(marked[:, ends[0]] & marked[:, ends[1]])):
            cell_points = CellPoints(mesh, cells, local[None])
            a, b = (np.tensordot(kind.facet_normal(facet), cell_points.inverse, 1) for facet in facets)
            lengths = np.linalg.norm([a, b], axis=1)
            a, b, k = a / lengths[0], b / lengths[1], model.conductivity.at(cell_points)
            aa, ab, bb = ((u * conduct(k, v)).sum(axis=0)[0] for u, v in ((a, a), (a, b), (b, b)))
            angles = np.arccos(np.clip(-ab / np.sqrt(aa * bb), -1 + 1e-12, 1 - 1e-12))
            sines = np.sqrt(np.maximum(1 - (a * b).sum(axis=0)[0] ** 2, 2e-12))
            sides = cells[:, None] * len(kind.facets) + facets
            conductances = np.sqrt(aa * bb) * np.sin(angles) / sines
            rows.append((mesh.cells[cells[:, None], ends], sides, angles, conductances, 1 / lengths.min(axis=0)[0]))
    return _Wedges(*map(np.concatenate, zip(*rows, strict=True)))


def _side_conditions(model: Model, sides: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """For each side: which condition it has (0 for none), its h, and whether anything passes but for a value."""
    owner, transfer, is_open = np.zeros(sides.shape), np.zeros(sides.shape), np.zeros(sides.shape, dtype=bool)
    for number, condition in enumerate(model.conditions, 1):
        slot = np.searchsorted(condition.sides, sides).clip(max=len(condition.sides) - 1)
        own = condition.sides[slot] == sides
        owner[own] = number
        if condition.kind != "value":
            data = np.empty((2, len(condition.sides)))
            for places, _, cell_points, _ in side_points(model.mesh, condition.sides, 1):
                data[0, places], data[1, places] = (datum[0] for datum in condition.exchange(model.scope, cell_points))
            transfer[own], is_open[own] = data[0, slot[own]], data[:, slot[own]].any(axis=0)
    return owner, transfer, is_open


class _Rings:
    """The wedges at each hinge, joined at the facets between them, which are called rays here."""

    def __init__(self, model: Model, wedges: _Wedges) -> None:
        self.wedges = wedges
        self.hinges = number_keys(pair_keys(*wedges.ends.T))
        facets = number_keys(entity_keys(model.mesh.side_vertices(wedges.sides.ravel()))).ids.reshape(-1, 2)
        self.rays = number_keys(self.hinges.ids[:, None].astype(np.int64) << 32 | facets)
        self.ray_hinges = self.hinges.ids[self.rays.first // 2]

    def highest(self, values: ndarray) -> ndarray:
        result = np.full(self.hinges.count, -np.inf)
        np.maximum.at(result, self.hinges.ids, values.astype(float))
        return result

    def exponents(self, fixed_sides: ndarray) -> ndarray:
        hinge, rays, k, angles = self.hinges.ids, self.rays.ids, self.wedges.conductances, self.wedges.angles
        is_fixed = np.zeros(self.rays.count, dtype=bool)
        is_fixed[rays[fixed_sides]] = True
        is_end = np.bincount(rays.ravel()) == 1
        is_step = np.zeros(self.rays.count, dtype=bool)
        is_step[rays[np.abs(np.log(k[:, None] / k[self.rays.first // 2][rays])) > 0.05]] = True
        ends, fixed, fixed_ends, steps = (
            np.bincount(self.ray_hinges, own) for own in (is_end, is_fixed, is_fixed & is_end, is_step)
        )
        total = np.bincount(hinge, angles)
        result = np.where(ends == 2, np.where(fixed == 1, 0.5, 1) * np.pi / total, 1)
        is_plain = (steps == 0) & (ends <= 2) & (fixed == fixed_ends)
        higher = np.bincount(hinge, angles * (k > 0.97 * self.highest(k)[hinge]))
        is_flat_interface = (steps == 2) & (ends == 0) & (fixed == 0) & (np.abs(higher - np.pi) < 0.2)
        counts = np.where(is_plain | is_flat_interface, 0, np.bincount(self.ray_hinges))
        for count in np.unique(counts[counts > 1]):
            chosen = np.flatnonzero(counts == count)
            for batch in np.array_split(chosen, len(chosen) * count**2 // 1_000_000 + 1):
                result[batch] = self._lowest_modes(batch, count, is_fixed)
        return result

    def _lowest_modes(self, hinges: ndarray, count: int, is_fixed: ndarray) -> ndarray:
        own = np.flatnonzero(np.isin(self.hinges.ids, hinges))
        first_ray = np.searchsorted(self.ray_hinges, hinges)
        ring = np.searchsorted(hinges, self.hinges.ids[own])
        rays = self.rays.ids[own] - first_ray[ring, None]
        k, angles = self.wedges.conductances[own, None, None], self.wedges.angles[own, None, None]
        stiffness, mass = np.zeros((2, len(hinges), count, count))
        places = ring[:, None, None], rays[:, :, None], rays[:, None]
        np.add.at(stiffness, places, k / angles * np.array([[1, -1], [-1, 1]]))
        # Halfway between the lumped and the consistent mass, where their errors cancel.
        np.add.at(mass, places, k * angles * np.array([[5, 1], [1, 5]]) / 12)
        fixed = is_fixed[first_ray[:, None] + np.arange(count)]
        scale = ~fixed / np.sqrt(mass.diagonal(axis1=1, axis2=2))
        scale, held = scale[:, :, None] * scale[:, None], fixed[:, :, None] * np.eye(count)
        root = np.linalg.inv(np.linalg.cholesky(mass * scale + held))
        values = np.linalg.eigvalsh(root @ (stiffness * scale + 100 * held) @ root.swapaxes(1, 2))
        return np.sqrt(np.where(fixed.any(axis=1), values[:, 0], values[:, 1]).clip(min=1e-8))

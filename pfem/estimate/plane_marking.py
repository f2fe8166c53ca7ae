"""Choosing where to lay more planes through a grid of hexes."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.corners import find_corners
from pfem.fem.dual import conduct
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.cells import HEX
from pfem.mesh.geometry import CellPoints
from pfem.mesh.mesh import Mesh
from pfem.mesh.planes import Planes, cut_by_planes, grid_axes
from pfem.mesh.refine import shortest_edge
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.topology import pair_keys

# The vertices (axes, 2, 4) at the two ends of a hex along each axis, with those of one edge in the same place.
_FACES = np.array([np.lexsort(np.roll(HEX.vertices, 2 - axis, axis=1).T).reshape(2, 4) for axis in range(3)])


@cache
def _modes(degree: int, order: int) -> ndarray:
    """Return what takes node values to the size of one Legendre mode along each axis, as (3, k, nodes)."""
    points, weights = np.polynomial.legendre.leggauss(degree + 1)
    grid = np.stack(np.meshgrid(*[(points + 1) / 2] * 3, indexing="ij"), axis=-1)
    shapes, mode = HEX.shape(degree, grid), weights * np.polynomial.Legendre.basis(order)(points)
    roots = np.sqrt(np.outer(weights, weights))[..., None]
    return np.array(
        [(roots * np.tensordot(mode, shapes, (0, axis))).reshape(-1, shapes.shape[-1]) for axis in range(3)]
    )


def shares_of_axes(problem: Problem, space: Space, values: ndarray) -> ndarray:
    """Return how much of each cell's error is due to its length along each axis (cells, 3), by a function's modes."""
    centres, nodal = CellPoints(space.mesh, np.arange(space.mesh.n_cells), HEX.centre[None]), values[space.cell_dofs]
    diffusion = problem.integrand(centres).diffusion
    stiffnesses = np.array([(across * conduct(diffusion, across)).sum(axis=0)[0] for across in centres.inverse])
    squares = ((_modes(space.degree, space.degree) @ nodal.T) ** 2).sum(axis=1)
    if space.degree > 2:  # a function that is symmetric in a cell lacks every other mode
        squares += ((tuning.PLANE_MODE_DECAY * _modes(space.degree, space.degree - 1) @ nodal.T) ** 2).sum(axis=1)
    sizes = np.sqrt(stiffnesses * squares) + 1e-300
    sizes += tuning.PLANE_LEAST_SHARE * sizes.sum(axis=0)
    return (sizes / sizes.sum(axis=0)).T


class _Slab(NamedTuple):
    """The space between two neighbouring planes."""

    axis: int
    units: int  # that a plane through it adds to the count along its axis: 1, or the quads in a chain
    low: float
    high: float
    smooth: ndarray  # for each goal, the error of its cells that touch no singular edge
    at_ends: ndarray  # (2, goals), that of the cells at a singular edge in its lower and its upper plane
    exponents: ndarray  # (2,), the λ of those edges

    @property
    def error(self) -> ndarray:
        return self.smooth + self.at_ends.sum(axis=0)

    def split(self, degree: int) -> tuple["_Slab", "_Slab"]:
        """Cut it near the end that holds most of its error, or else in the middle."""
        end = int(self.at_ends.sum(axis=1).argmax())
        is_graded = self.at_ends[end].sum() > self.error.sum() * tuning.PLANE_GRADED_SHARE
        share = abs(end - tuning.PLANE_RATIO) if is_graded else 0.5
        place, parts = self.low + share * (self.high - self.low), []
        for side, size, ends in (0, share, (self.low, place)), (1, 1 - share, (place, self.high)):
            at_ends = np.zeros(self.at_ends.shape)
            at_ends[side] = self.at_ends[side] * size ** (2 * self.exponents[side])
            smooth = self.smooth * size ** (degree + 2) + self.at_ends[1 - side] * tuning.PLANE_LEFT_BESIDE**degree
            parts.append(_Slab(self.axis, self.units, *ends, smooth, at_ends, self.exponents))
        return parts[0], parts[1]


def _exponents_at_faces(mesh: Mesh, ends: ndarray, exponents: ndarray, axis: int) -> ndarray:
    """Return the least λ (2, cells) of the singular edges that run across an axis, at each cell's two ends."""

    def at_vertices(is_chosen: ndarray) -> ndarray:
        found = np.ones(len(mesh.points))
        np.minimum.at(found, ends[is_chosen].ravel(), np.repeat(exponents[is_chosen], 2))
        return found

    spans = np.diff(mesh.points[ends], axis=1)[:, 0, grid_axes(mesh.extruded_along)]
    is_level = np.abs(spans) < mesh.precision * mesh.extent
    faces = np.array([mesh.cells[:, _FACES[axis, end]] for end in (0, 1)])
    if mesh.extruded_along is None or axis == 2:
        return np.asarray(at_vertices(is_level[:, axis])[faces].min(axis=2))
    is_along = np.isin(pair_keys(*np.sort(faces, axis=0)), pair_keys(*np.sort(ends).T))
    return np.asarray(
        np.where(is_along, at_vertices(~is_level[:, 2])[faces], at_vertices(exponents < 1)[faces]).min(axis=2)
    )


def _slabs(problem: Problem, planes: Planes, degree: int, errors: ndarray) -> list[_Slab]:
    """Sum errors (goals, cells, 3) over the slabs."""
    mesh, corners = problem.mesh, find_corners(problem, degree)
    is_singular = corners.exponents < tuning.SINGULAR_EXPONENT
    ends, exponents, found = corners.ends[is_singular], corners.exponents[is_singular], []
    for family in planes.families:
        places, slabs = planes.places[family[0]], planes.slabs[:, family].T.ravel()
        of_faces = np.hstack([_exponents_at_faces(mesh, ends, exponents, axis) for axis in family])
        touches, sizes = (
            (of_faces < 1) / np.maximum((of_faces < 1).sum(axis=0), 1),
            np.hstack([errors[..., axis] for axis in family]),
        )
        order = np.argsort(slabs, kind="stable")
        for slab, members in enumerate(np.split(order, np.searchsorted(slabs[order], range(1, len(places) - 1)))):
            own, shares = sizes[:, members], touches[:, members]
            weights = shares * own.sum(axis=0) + 1e-300
            mean = (weights * of_faces[:, members]).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
            smooth, units = own @ (1 - shares.sum(axis=0)), len(members) if len(family) > 1 else 1
            found.append(_Slab(family[0], units, places[slab], places[slab + 1], smooth, shares @ own.T, mean))
    return found


def plane_refinements(problem: Problem, degree: int, errors: ndarray, reductions: ndarray) -> Iterator[RefinementMap]:
    """Yield a mesh on which each goal's errors (goals, cells, 3) are predicted to have shrunk by its reduction.

    Coarser meshes on the way come first, in case that one is too large.
    """
    mesh, planes = problem.mesh, Planes.of(problem.mesh)
    slabs = _slabs(problem, planes, degree, errors / errors.sum(axis=(1, 2), keepdims=True))
    added, least = [list[float]() for _ in range(3)], 2 * shortest_edge(mesh) / tuning.PLANE_RATIO
    counts = np.ones(3)
    for family in planes.families:
        counts[family[0]] = mesh.n_cells if len(family) > 1 else len(planes.places[family[0]]) - 1

    def rows(some: Sequence[_Slab]) -> ndarray:
        return np.array([[one.axis, (one.high - one.low > least) / one.units, *one.error] for one in some])

    last, table = counts.prod(), rows(slabs)
    while ((left := table[:, 2:].sum(axis=0)) > reductions).any():
        if counts.prod() > tuning.PLANE_CANDIDATE_GROWTH * last:
            last = counts.prod()
            yield cut_by_planes(mesh, planes, list(map(np.array, added)))
        # A plane costs least along the axis that has the most already.
        gains = table[:, 2:] @ ((left > reductions) / reductions) * counts[table[:, 0].astype(int)] * table[:, 1]
        if not gains[best := int(gains.argmax())] > 0:
            break
        slabs += (parts := slabs.pop(best).split(degree))
        table = np.vstack([np.delete(table, best, axis=0), rows(parts)])
        added[parts[0].axis].append(parts[0].high)
        counts[parts[0].axis] += parts[0].units
    if any(added):
        yield cut_by_planes(mesh, planes, list(map(np.array, added)))

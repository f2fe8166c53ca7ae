"""Choosing where to lay more planes through a grid of hexes."""

from collections.abc import Iterator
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
from pfem.mesh.planes import Planes, cut_by_planes
from pfem.mesh.refine import shortest_edge
from pfem.mesh.refinement_map import RefinementMap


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
            parts.append(_Slab(self.axis, *ends, smooth, at_ends, self.exponents))
        return parts[0], parts[1]


def _slabs(problem: Problem, planes: Planes, degree: int, errors: ndarray) -> list[_Slab]:
    """Sum errors (goals, cells, 3) over the slabs."""
    mesh, corners = problem.mesh, find_corners(problem, degree)
    is_singular = corners.exponents < tuning.SINGULAR_EXPONENT
    ends, exponents = corners.ends[is_singular], corners.exponents[is_singular]
    found = []
    for axis, (places, slabs) in enumerate(zip(planes.places, planes.slabs.T, strict=True)):
        is_across = np.abs(np.diff(mesh.points[ends, axis]))[:, 0] < mesh.precision * mesh.extent
        at_vertices = np.ones(len(mesh.points))
        np.minimum.at(at_vertices, ends[is_across].ravel(), np.repeat(exponents[is_across], 2))
        of_faces = np.array([at_vertices[mesh.cells[:, HEX.vertices[:, axis] == end]].min(axis=1) for end in (0, 1)])
        touches = (of_faces < 1) / np.maximum((of_faces < 1).sum(axis=0), 1)
        for slab in range(len(places) - 1):
            own, shares = errors[:, slabs == slab, axis], touches[:, slabs == slab]
            weights = shares * own.sum(axis=0) + 1e-300
            mean = (weights * of_faces[:, slabs == slab]).sum(axis=1) / weights.sum(axis=1)
            smooth = own @ (1 - shares.sum(axis=0))
            found.append(_Slab(axis, places[slab], places[slab + 1], smooth, shares @ own.T, mean))
    return found


def plane_refinements(problem: Problem, degree: int, errors: ndarray, reductions: ndarray) -> Iterator[RefinementMap]:
    """Yield a mesh on which each goal's errors (goals, cells, 3) are predicted to have shrunk by its reduction.

    Coarser meshes on the way come first, in case that one is too large.
    """
    mesh, planes = problem.mesh, Planes.of(problem.mesh)
    slabs = _slabs(problem, planes, degree, errors / errors.sum(axis=(1, 2), keepdims=True))
    added, counts = [list[float]() for _ in range(3)], np.array([len(places) - 1.0 for places in planes.places])
    last, least = counts.prod(), 2 * shortest_edge(mesh) / tuning.PLANE_RATIO
    while ((left := np.sum([slab.error for slab in slabs], axis=0)) > reductions).any():
        if counts.prod() > tuning.PLANE_CANDIDATE_GROWTH * last:
            last = counts.prod()
            yield cut_by_planes(mesh, planes, list(map(np.array, added)))
        # A plane costs least along the axis that has the most already.
        urgency = (left > reductions) / reductions
        gains = [slab.error @ urgency * counts[slab.axis] * (slab.high - slab.low > least) for slab in slabs]
        if not max(gains) > 0:
            break
        slabs += (parts := slabs.pop(int(np.argmax(gains))).split(degree))
        added[parts[0].axis].append(parts[0].high)
        counts[parts[0].axis] += 1
    if any(added):
        yield cut_by_planes(mesh, planes, list(map(np.array, added)))

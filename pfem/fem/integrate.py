"""Integrals over cells and sides, in chunks that stay in cache."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy import ndarray

from pfem.base.parallel import thread_map, thread_sum
from pfem.base.parallel.cached import cached_property
from pfem.fem.fine_detail import spread_points
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints, chunks, determinant_order, side_points
from pfem.mesh.quadrature import cell_rule

Outcome = TypeVar("Outcome")
_PATTERNS = 32  # of samples. With one, all cells that lie alike across a thin feature would err alike


@dataclass(frozen=True, eq=False)
class Quadrature:
    """One rule on some cells, or on one local facet of each of them."""

    problem: Problem
    points: CellPoints
    weights: ndarray  # (q, 1 or cells), on the reference cell or facet
    facet: int | None = None
    places: ndarray | None = None  # of these sides, among those that were asked for

    @cached_property
    def measures(self) -> ndarray:
        """The volume or area (q, cells) that each point stands for, over the whole revolution if there is one."""
        if self.facet is None:
            sizes = np.abs(self.points.determinant)
        else:
            sizes = np.linalg.norm(self.points.area_vectors(self.facet), axis=0)
        return self.weights * sizes * self.problem.revolution(self.points)

    @cached_property
    def normals(self) -> ndarray:
        """Outward normals (dim, q, cells), as long as the reciprocal of the cell's height over the facet."""
        assert self.facet is not None
        return np.tensordot(self.points.mesh.kind.facet_normal(self.facet), self.points.inverse, 1)

    def only(self, chosen: ndarray) -> "Quadrature":
        return replace(
            self, points=self.points.only(chosen), places=None if self.places is None else self.places[chosen]
        )

    def inside(self, depth: float) -> CellPoints:
        """Move the points this share of the way to the cell's centre, so that a jump is read on the cell's side."""
        local = self.points.local
        return replace(self.points, local=local + depth * (self.points.mesh.kind.centre - local))

    def columns(self, space: Space) -> ndarray | slice:
        return slice(None) if self.facet is None else space.mesh.kind.facet_nodes(space.degree)[self.facet]

    def dofs(self, space: Space) -> ndarray:
        """Return the nodes (cells, k) whose shape functions are not zero here."""
        return space.cell_dofs.take(self.points.cells, axis=0)[:, self.columns(space)]

    def shapes(self, space: Space) -> ndarray:
        """Return the shape functions at the points, as (q, k)."""
        return space.mesh.kind.shape(space.degree, self.points.local)[:, self.columns(space)]

    def values(self, space: Space, function: ndarray) -> ndarray:
        """Return a function's values at the points, as (q, cells)."""
        return self.shapes(space) @ function[self.dofs(space)].T

    def moments(self, space: Space, density: ndarray | float) -> ndarray:
        """Return ∫ density φ for each shape function, as (cells, k)."""
        return (density * self.measures).T @ self.shapes(space)

    def in_reference(self, vectors: ndarray) -> ndarray:
        """Return vectors (dim, q, cells) in the coordinates of the reference cell, and times the measures."""
        return np.einsum("ai...,i...->a...", self.points.inverse, vectors) * self.measures

    def flux_moments(self, space: Space, flux: ndarray) -> ndarray:
        """Return ∫ flux·∇φ for each shape function of each cell, as (cells, nodes)."""
        return self.points.moments(space.degree, self.in_reference(flux), is_gradient=True)


def over_cells(
    problem: Problem, order: Callable[[bool], int], width: int, cells: ndarray | None = None
) -> list[Quadrature]:
    """Return rules of the order `order(is_affine)`, in chunks that are sized for `width` numbers a cell."""
    mesh, found = problem.mesh, []
    for chunk in chunks(mesh, width, cells):
        local, weights = cell_rule(mesh.kind, order(bool(mesh.affine[chunk[0]])))
        found.append(Quadrature(problem, CellPoints(mesh, chunk, local), weights[:, None]))
    return found


def sampling_cells(problem: Problem, samples: int, cells: ndarray) -> list[Quadrature]:
    """Return rules of about so many evenly spread points in all, for an integrand that no Gauss rule can follow."""
    mesh, count, found = problem.mesh, samples // max(len(cells), 1) + 1, []
    weights = np.full((count, 1), cell_rule(mesh.kind, 1).weights.sum() / count)
    patterns = spread_points(mesh.kind, count * min(_PATTERNS, len(cells))).reshape(-1, count, mesh.kind.dim)
    for number, local in enumerate(patterns):
        parts = chunks(mesh, count, cells[number::_PATTERNS])
        found += [Quadrature(problem, CellPoints(mesh, part, local), weights) for part in parts]
    return found


def over_sides(problem: Problem, sides: ndarray, order: int) -> list[Quadrature]:
    pieces = side_points(problem.mesh, sides, order)
    return [Quadrature(problem, points, weights, facet, places) for places, facet, points, weights in pieces]


def side_order(space: Space) -> int:
    """Return an order that is exact for the product of two shape functions and a quadratic."""
    return 2 * space.degree + 2


def _copied(chunk: Quadrature) -> Quadrature:
    """Work is done on a copy, so that the chunk's geometry is let go of when the work is done."""
    return replace(chunk, points=replace(chunk.points))


def map_chunks(work: Callable[[Quadrature], Outcome], quadratures: Iterable[Quadrature]) -> list[Outcome]:
    """Apply the work to each chunk, on all threads."""
    return thread_map(lambda chunk: work(_copied(chunk)), quadratures)


def load_vector(
    space: Space, quadratures: Iterable[Quadrature], density: Callable[[Quadrature], ndarray | float]
) -> ndarray:
    """Return ∫ density φ for each shape function φ of the space."""
    return summed_moments(space, quadratures, lambda chunk: chunk.moments(space, density(chunk)))


def summed_moments(
    space: Space, quadratures: Iterable[Quadrature], moments: Callable[[Quadrature], ndarray]
) -> ndarray:
    """Add up, at the nodes, what each chunk gives to each node (cells, k) of its cells or sides."""
    return thread_sum(space.size, lambda chunk: (chunk.dofs(space), moments(_copied(chunk))), quadratures)


def volume_weights(problem: Problem, space: Space, cells: ndarray | None = None) -> ndarray:
    """Return the weights of ∫ u, over all cells or some."""

    def order(affine: bool) -> int:
        return space.degree + problem.axisymmetric + (0 if affine else determinant_order(problem.mesh))

    return load_vector(space, over_cells(problem, order, space.dofs_per_cell, cells), lambda _: 1.0)

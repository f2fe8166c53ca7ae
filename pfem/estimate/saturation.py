"""How much error the reference itself still has, and where: from its residuals in cells, between them and on walls.

Each residual is scaled as in one dimension, where the error's gradient in a cell is the next Legendre polynomial.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel import thread_map
from pfem.fem.assembly import CellForm
from pfem.fem.constraints import FixedValue, Tie
from pfem.fem.dual import conduct
from pfem.fem.integrate import over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import MatrixFreeSystem
from pfem.mesh.geometry import CellPoints
from pfem.mesh.quadrature import facet_rule

_JUST_INSIDE = 1e-9  # of the way to the centre, so that a conductivity that jumps at a facet is read on this side
_CHUNKS_AT_ONCE = 16  # their flows are held until they are added up


class RemainingError(NamedTuple):
    energies: ndarray
    squares: ndarray


def remaining_error(system: MatrixFreeSystem, values: ndarray, has_data: bool = True) -> RemainingError:
    """Return, for each cell, estimates of the error's energy and of the integral of its square.

    For a function that answers other data than the problem's, only the residuals between cells count.
    """
    problem, space, mesh, forms = system.problem, system.space, system.space.mesh, system.operator.forms
    residuals, degree = _Residuals(problem, space, values, has_data), space.degree
    jumps, stiffnesses, kept = np.zeros(mesh.facets.count * residuals.each), np.zeros(mesh.facets.count), []
    for start in range(0, len(forms), _CHUNKS_AT_ONCE):
        for found in thread_map(residuals.in_cells, forms[start : start + _CHUNKS_AT_ONCE]):
            np.add.at(jumps, found.slots.ravel(), found.flows.ravel())
            np.add.at(stiffnesses, found.facets.ravel(), found.stiffnesses.ravel())
            kept.append((found.cells, found.facets, found.compliances, found.inner))
    # In 1D, with error gradients that end in ±a on two cells, the jump is 2a and the energy a² h / (2p + 1) on each.
    jumps = jumps.reshape(-1, residuals.each)
    stiffnesses[stiffnesses <= 0] = 1
    at_facets = np.einsum("fq,fq->f", jumps, jumps) / (residuals.each * 4 * (2 * degree + 1)) / stiffnesses
    for wall in problem.walls:
        at_facets[residuals.ids.ravel()[wall.sides]] *= isinstance(wall.constraint, Tie) and not wall.terms
    for skin in problem.skins:  # which takes up the jump
        at_facets[residuals.ids.ravel()[skin.sides]] = 0
    at_walls = np.zeros((mesh.n_cells, len(mesh.kind.facets)))
    for sides, of_sides in _wall_energies(problem, space, values) if has_data else ():
        at_walls.ravel()[sides] = of_sides
    for skin in problem.skins:
        at_walls.ravel()[skin.sides] = 0
    energies, squares = np.empty((2, mesh.n_cells))

    def fill(part: tuple[ndarray, ndarray, ndarray, ndarray | float]) -> None:
        cells, facets, compliances, inner = part
        shares = at_facets[facets] + at_walls.take(cells, axis=0).T
        between = shares.sum(axis=0)
        # In one dimension each of the two estimates is the whole error, so the larger is taken.
        energies[cells] = whole = np.maximum(between, inner)
        squares[cells] = np.einsum("fn,fn->n", shares, compliances) + (whole - between) * compliances.min(axis=0)

    thread_map(fill, kept)
    return RemainingError(energies, squares / (2 * (2 * degree + 3) * (2 * degree - 1)))


class _InCells(NamedTuple):
    """The residuals of some cells, which are on the last axis of each array."""

    cells: ndarray
    facets: ndarray  # (facets,): their numbers in the mesh
    slots: ndarray  # (facets, points of each): a number that the cell behind the facet gives to the same point
    flows: ndarray  # out of the cell, at those points
    stiffnesses: ndarray  # (facets,)
    compliances: ndarray  # (facets,)
    inner: ndarray | float  # the energy by the residual inside the cell


class _Residuals:
    """The residuals of one function, read in some cells at a time."""

    def __init__(self, problem: Problem, space: Space, values: ndarray, has_data: bool) -> None:
        self._problem, self._space, self._values, self._has_data = problem, space, values, has_data
        mesh, kind, degree = problem.mesh, problem.mesh.kind, space.degree
        self._corners = np.array(kind.facets)
        n_facets, self.each = self._corners.shape
        # One Gauss point near each vertex of each facet, just inside the cell. Both cells can order them alike.
        points = np.array([facet_rule(kind, facet, 2).points for facet in range(n_facets)])
        self._nearest = kind.shape(1, points).argmax(axis=2)
        self._on_facets = (points + _JUST_INSIDE * (kind.centre - points)).reshape(-1, kind.dim)
        self._normals = np.array([kind.facet_normal(facet) for facet in range(n_facets)])
        self._facet_slopes = kind.shape_gradients(degree, self._on_facets).reshape(-1, space.dofs_per_cell)
        self._inside = kind.centre + tuning.RESIDUAL_POINT_SCALE * (kind.nodes(degree) - kind.centre)
        self._shapes = kind.shape(degree, self._inside)
        self._slopes = np.ascontiguousarray(kind.shape_gradients(degree, self._inside))
        self._divergence = (
            np.ascontiguousarray(kind.shape_gradients(degree, kind.nodes(degree))) / tuning.RESIDUAL_POINT_SCALE
        )
        # Second derivatives have a lower degree, so a few modes give them at all the points.
        curvatures = np.einsum("apq,bqn->pabn", self._divergence, self._slopes).reshape(len(self._inside), -1)
        modes, sizes, _ = np.linalg.svd(curvatures, full_matrices=False)
        self._modes = modes[:, : max(np.count_nonzero(sizes > 1e-9), 1)]
        self._curvatures = (self._modes.T @ curvatures).reshape(-1, space.dofs_per_cell)
        self.ids, self._numbers = mesh.facets.ids, mesh.joined_vertices(problem.tied_links)
        for before, beyond in (mesh.twin_sides[link.name] for link in problem.tied_links):
            self.ids = self.ids.copy()
            self.ids.ravel()[beyond] = self.ids.ravel()[before]

    def _metric_at(self, points: CellPoints, form: CellForm) -> ndarray:
        """Return the metric (dim, dim, q, cells). The operator's own serves if it is the same all over each cell."""
        if not form.is_uniform:
            diffusion = self._problem.integrand(points).diffusion
            form = CellForm.of(points, form.order, diffusion, None, self._problem.revolution(points))
        return form.metric if form.scale.size == 1 and form.scale[0, 0] == 1 else form.metric * form.scale

    def _imposed_at(self, points: CellPoints) -> ndarray | None:
        """Return the imposed flux (dim, q, cells) in the terms of the metric, if there is one."""
        problem = self._problem
        imposed = problem.integrand(points).imposed if self._has_data and problem.has("imposed") else None
        if imposed is None:
            return None
        sizes = np.abs(points.determinant) * problem.revolution(points) + np.zeros((len(points.local), 1))
        return np.einsum("ai...,i...->a...", points.inverse, imposed) * sizes

    def in_cells(self, form: CellForm) -> _InCells:
        mesh, cells, n_facets = self._space.mesh, form.cells, len(self._corners)
        nodal, points = (
            self._values.take(self._space.cell_dofs.take(cells, axis=0).T),
            CellPoints(mesh, cells, self._on_facets),
        )
        changes = nodal - nodal[0]
        metric = self._metric_at(points, form)
        if metric.shape[2] == 1:
            directions = (self._normals @ metric[:, :, 0])[:, :, None]
        else:
            directions = np.einsum("fb,abfqn->afqn", self._normals, _by_facet(metric, n_facets))
        slopes = (self._facet_slopes @ changes).reshape(mesh.dim, n_facets, self.each, -1)
        flows = np.einsum("afqn,afqn->fqn", directions, slopes)
        if (imposed := self._imposed_at(points)) is not None:
            flows -= np.einsum("fa,afqn->fqn", self._normals, _by_facet(imposed, n_facets))
        stiffnesses = np.einsum("fa,afqn->fn", self._normals, directions) / directions.shape[2]
        volumes = _by_facet(np.abs(points.determinant), n_facets).mean(axis=1)
        compliances = volumes / np.where(stiffnesses > 0, stiffnesses, np.inf)  # a facet at infinity has none
        vertices, facets = self._numbers[mesh.cells.take(cells, axis=0).T.copy()], self.ids.take(cells, axis=0).T.copy()
        is_lower = (vertices[:, None] < vertices).view(np.uint8)
        ranks = sum(is_lower[self._corners[:, [other]], self._nearest] for other in range(self.each))
        inner = self._inner_energies(form, nodal, changes) if self._has_data else 0.0
        return _InCells(cells, facets, facets[:, None] * self.each + ranks, flows, stiffnesses, compliances, inner)

    def _inner_energies(self, form: CellForm, nodal: ndarray, changes: ndarray) -> ndarray:
        """Return the energies of f + div(k grad u) - c u. The flux is interpolated, so that k needs no derivative."""
        problem, mesh, p = self._problem, self._space.mesh, self._space.degree
        points, count = CellPoints(mesh, form.cells, self._inside), len(form.cells)
        metric, revolution, integrand = (
            self._metric_at(points, form),
            problem.revolution(points),
            problem.integrand(points),
        )
        if metric.shape[2] == 1:
            curvatures = (self._curvatures @ changes).reshape(-1, mesh.dim**2, count)
            residual = np.dot(self._modes, np.einsum("mn,qmn->qn", metric.reshape(-1, count), curvatures))
        else:
            fluxes = np.einsum("abqn,bqn->aqn", metric, self._slopes @ changes)
            residual = np.tensordot(self._divergence, fluxes, ((0, 2), (0, 1)))
        if (imposed := self._imposed_at(points)) is not None:
            residual -= np.tensordot(self._divergence, imposed, ((0, 2), (0, 1)))
        density = np.abs(points.determinant) * revolution
        residual /= density
        stiffness = np.trace(metric) / density * (2 * p * (p + 1) * (2 * p + 1) / mesh.dim)
        if problem.has("load"):
            residual += integrand.load
        if problem.has("mass"):
            residual, stiffness = residual - integrand.mass * (self._shapes @ nodal), stiffness + integrand.mass
        residual *= residual
        residual *= revolution / stiffness
        return residual.mean(axis=0) * self._space.measures.take(form.cells)


def _wall_energies(problem: Problem, space: Space, values: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield sides with a condition, and the energy of their unmet influx or of their value's interpolation error."""
    for wall in problem.walls:
        value = problem.values_of(wall.constraint.value) if isinstance(wall.constraint, FixedValue) else None
        if wall.constraint and not (value and value.varies):
            continue
        across = values[space.nodes_across(problem.link(wall.name), wall.sides)] if wall.has_jump else None
        for chunk in over_sides(problem, wall.sides, side_order(space)):
            inside, normals = problem.integrand(chunk.inside(_JUST_INSIDE)), chunk.normals
            flux = conduct(inside.diffusion, normals := normals / np.linalg.norm(normals, axis=0))
            stiffness, on_wall = (
                (chunk.normals * flux).sum(axis=0) * 2 * (2 * space.degree + 1),
                chunk.values(space, values),
            )
            if across is not None:
                on_wall -= chunk.shapes(space) @ across[chunk.places].T
            if value is not None:
                density = (value.at(chunk.points) - on_wall) ** 2 * stiffness
            else:
                integrand = problem.integrand(chunk.points, wall.terms)
                influx = -(normals * inside.flux_for(space.gradients(values, chunk.points))).sum(axis=0)
                density = (influx - integrand.load + integrand.mass * on_wall) ** 2 / (stiffness + integrand.mass)
            yield wall.sides[chunk.places], (density * chunk.measures).sum(axis=0)


def _by_facet(array: ndarray, n_facets: int) -> ndarray:
    """Reshape (..., q, cells) to (..., facets, points of each, cells), keeping what is constant in a cell so."""
    return array.reshape(*array.shape[:-2], min(array.shape[-2], n_facets), -1, array.shape[-1])

"""How much error the reference itself still has, and where: from its residuals in cells, between them and on walls.

Each residual is scaled as in one dimension, where the error's gradient in a cell is the next Legendre polynomial.
"""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.fem.coefficients import conduct
from pfem.fem.constraints import FixedValue, Tie
from pfem.fem.integrate import over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.quadrature import facet_rule
from pfem.parallel import thread_map

_JUST_INSIDE = 1e-9  # of the way to the centre, so that a conductivity that jumps at a facet is read on this side
_INSET = 0.8  # of the nodes towards the centre, where the residual in a cell is read


def remaining_error(problem: Problem, space: Space, values: ndarray, has_data: bool = True) -> tuple[ndarray, ndarray]:
    """For each cell, estimates of the error's energy and of the integral of its square.

    For a function that answers other data than the problem's, only the residuals between cells count.
    """
    mesh, kind, degree = problem.mesh, problem.mesh.kind, space.degree
    n_facets, corners = len(kind.facets), np.array(kind.facets)
    # One Gauss point near each vertex of each facet, just inside the cell. Both cells at a facet can order them alike.
    points = np.array([facet_rule(kind, facet, 2)[0] for facet in range(n_facets)])
    nearest = kind.shape(1, points).argmax(axis=2)
    local = (points + _JUST_INSIDE * (kind.centre - points)).reshape(-1, kind.dim)
    normals = np.array([kind.facet_normal(facet) for facet in range(n_facets)])
    slopes = kind.shape_gradients(degree, local).reshape(kind.dim, n_facets, -1, space.dofs_per_cell)
    each, ids, numbers = corners.shape[1], mesh.facets.ids.copy(), mesh.joined_vertices(problem.tied_links)
    for before, beyond in (mesh.twin_sides[link.name] for link in problem.tied_links):
        ids.ravel()[beyond] = ids.ravel()[before]

    def outflows(cells: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray]:
        cell_points = CellPoints(mesh, cells, local)
        inverse, volume = _by_facet(cell_points.inverse, n_facets), _by_facet(np.abs(cell_points.determinant), n_facets)
        conductivity = problem.integrand(cell_points).diffusion * problem.revolution(cell_points)
        outward = np.einsum("fa,aifqn->ifqn", normals, inverse)
        conductivity = _by_facet(conductivity, n_facets)
        flux = conduct(conductivity, outward)
        directions = np.einsum("aifqn,ifqn->afqn", inverse, flux) * volume
        nodal = values.take(space.cell_dofs[cells].T)
        flows = np.einsum("afqn,afqn->fqn", directions, np.tensordot(slopes, nodal - nodal[0], 1))
        vertices = numbers[mesh.cells[cells].T]
        ranks = sum(vertices[corners[:, [other]]] < vertices[nearest] for other in range(each))
        slots = ids[cells].T[:, None].astype(np.intp) * each + ranks
        stiffness = np.einsum("fa,afqn->fn", normals, directions) / directions.shape[2]
        return cells, slots, flows, stiffness, (volume / stiffness[:, None]).mean(axis=1)

    jumps, stiffnesses = np.zeros(mesh.facets.count * each), np.zeros(mesh.facets.count)
    compliance, pieces = np.empty((mesh.n_cells, n_facets)), list(chunks(mesh, len(local)))
    for start in range(0, len(pieces), 16):
        for cells, slots, flows, stiffness, of_cells in thread_map(outflows, pieces[start : start + 16]):
            np.add.at(jumps, slots.ravel(), flows.ravel())
            np.add.at(stiffnesses, ids[cells].T.ravel(), stiffness.ravel())
            compliance[cells] = of_cells.T
    # In 1D, with error gradients that end in ±a on two cells, the jump is 2a and the energy a² h / (2p + 1) on each.
    jumps = jumps.reshape(-1, each)
    energy = np.einsum("fq,fq->f", jumps, jumps) / (
        each * np.where(stiffnesses > 0, stiffnesses, 1) * 2 * (2 * degree + 1)
    )
    energy /= 2
    for wall in problem.walls:
        energy[ids.ravel()[wall.sides]] *= isinstance(wall.constraint, Tie) and not wall.terms
    shares = energy[ids]
    if has_data:
        for sides, at_walls in _wall_energies(problem, space, values):
            shares.ravel()[sides] = at_walls
        # In one dimension each of the two estimates is the whole error, so the larger is taken.
        missing = (_cell_energies(problem, space, values) - shares.sum(axis=1)).clip(min=0)
        shares[np.arange(mesh.n_cells), compliance.argmin(axis=1)] += missing
    return shares.sum(axis=1), np.einsum("nf,nf->n", shares, compliance) / (2 * (2 * degree + 3) * (2 * degree - 1))


def _cell_energies(problem: Problem, space: Space, values: ndarray) -> ndarray:
    """From f + div(k grad u) - c u, with the flux interpolated in each cell so that it needs no second derivatives."""
    mesh, kind, p, energy = problem.mesh, problem.mesh.kind, space.degree, np.empty(problem.mesh.n_cells)
    local = kind.centre + _INSET * (kind.nodes(p) - kind.centre)
    shapes, slopes = kind.shape(p, local), np.ascontiguousarray(kind.shape_gradients(p, local))
    divergence = np.hstack(list(kind.shape_gradients(p, kind.nodes(p)))) / _INSET

    def fill(cells: ndarray) -> None:
        cell_points, nodal = CellPoints(mesh, cells, local), values.take(space.cell_dofs[cells].T)
        conductivity, revolution, inverse = (
            problem.integrand(cell_points).diffusion,
            problem.revolution(cell_points),
            cell_points.inverse,
        )
        if conductivity.ndim == 4:
            metric = np.einsum("ai...,ij...,bj...->ab...", inverse, conductivity, inverse)
        else:
            metric = np.einsum("ai...,bi...->ab...", inverse, inverse) * conductivity
        density = np.abs(cell_points.determinant) * revolution
        flux = np.einsum("ab...,b...->a...", metric * density, slopes @ (nodal - nodal[0]))
        residual = divergence @ flux.reshape(-1, len(cells)) / density
        stiffness = np.trace(metric) * (2 * p * (p + 1) * (2 * p + 1) / mesh.dim)
        if problem.has("load"):
            residual += problem.integrand(cell_points).load
        if problem.has("mass"):
            reaction = problem.integrand(cell_points).mass
            residual, stiffness = residual - reaction * (shapes @ nodal), stiffness + reaction
        energy[cells] = (residual**2 * (revolution / stiffness)).mean(axis=0) * space.measures[cells]

    thread_map(fill, chunks(mesh, len(local) * mesh.dim))
    return energy


def _wall_energies(problem: Problem, space: Space, values: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """For the sides with a condition: from the influx that is not met, or the value that is not interpolated."""
    for wall in problem.walls:
        value = problem.values_of(wall.constraint.value) if isinstance(wall.constraint, FixedValue) else None
        if wall.constraint and not (value and value.varies):
            continue
        across = values[space.nodes_across(problem.link(wall.name), wall.sides)] if wall.has_jump else None
        for chunk in over_sides(problem, wall.sides, side_order(space)):
            flux = conduct(
                problem.integrand(chunk.inside(_JUST_INSIDE)).diffusion,
                chunk.normals / np.linalg.norm(chunk.normals, axis=0),
            )
            stiffness, on_wall = (
                (chunk.normals * flux).sum(axis=0) * 2 * (2 * space.degree + 1),
                chunk.values(space, values),
            )
            if across is not None:
                on_wall -= chunk.shapes(space) @ across[chunk.places].T
            if value is not None:
                density = (value.at(chunk.points) - on_wall) ** 2 * stiffness
            else:
                integrand, influx = (
                    problem.integrand(chunk.points, wall.terms),
                    (flux * space.gradients(values, chunk.points)).sum(axis=0),
                )
                density = (influx - integrand.load + integrand.mass * on_wall) ** 2 / (stiffness + integrand.mass)
            yield wall.sides[chunk.places], (density * chunk.measures).sum(axis=0)


def _by_facet(array: ndarray, n_facets: int) -> ndarray:
    """(..., q, cells) as (..., facets, points of each, cells), keeping what is constant in a cell so."""
    return array.reshape(*array.shape[:-2], min(array.shape[-2], n_facets), -1, array.shape[-1])

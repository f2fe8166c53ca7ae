"""Corners whose two walls ask for different gradients. No linear function meets both, and u goes as r log r."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.fem.dual import conduct
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints

_BESIDE = 1e-7  # of the way from the corner to the middle of a side, where its data are read


def wall_conflicts(
    problem: Problem, space: Space, values: ndarray, ends: ndarray, sides: ndarray
) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield the ends of each corner (n, 2, 2) whose sides (n, 2) conflict, and a projector on its infinite slopes."""
    normals, conormals, gradients, influxes = (
        array.reshape(*sides.shape, *array.shape[1:])
        for array in _beside_corners(problem, space, values, ends.reshape(-1, 2), sides.ravel())
    )
    is_held = np.isin(sides, problem.equipotential_sides)
    sizes = np.linalg.norm(conormals, axis=2)
    slopes = influxes / sizes
    # At λ = 1, a wall that has a value runs along the other's conormal, and so dictates the slope through that one.
    dictated = np.vecdot(gradients, conormals[:, ::-1]) / sizes[:, ::-1]
    slopes = np.where(is_held, dictated, slopes)
    rounding = 1e-9 * np.linalg.norm(gradients, axis=2).max(axis=1)
    allowed = tuning.WALL_CONFLICT_SHARE * np.abs(slopes).max(initial=0) + rounding
    allowed += tuning.VALUE_CONFLICT_SHARE * (np.abs(dictated) * is_held).max(axis=1)
    for row in np.flatnonzero((np.abs(slopes[:, 0] - slopes[:, 1]) > allowed) & ~is_held.all(axis=1)):
        across = np.outer(*[normals[row, is_held[row].argmax()]] * 2)
        yield ends[row, 0], across if is_held[row].any() else np.eye(len(across)) - across


def _beside_corners(
    problem: Problem, space: Space, values: ndarray, ends: ndarray, sides: ndarray
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Return n, k n, the gradient and the terms' influx on each side, next to its corner."""
    mesh, kind = problem.mesh, problem.mesh.kind
    cells, facets = mesh.split_sides(sides)
    places = (mesh.cells[cells][:, None] == ends[..., None]).argmax(axis=2)
    owners = np.zeros(len(sides), dtype=int)
    for number, wall in enumerate(problem.walls, 1):
        owners[np.isin(sides, wall.sides) & (wall.constraint is None)] = number
    kinds, labels = np.unique(np.column_stack([places, facets, owners]), axis=0, return_inverse=True)
    (normals, conormals, gradients), influxes = np.zeros((3, len(sides), mesh.dim)), np.zeros(len(sides))
    for label, (first, second, facet, owner) in enumerate(kinds.tolist()):
        rows, corner = np.flatnonzero(labels == label), kind.vertices[[first, second]].mean(axis=0)
        local = corner + _BESIDE * (kind.vertices[list(kind.facets[facet])].mean(axis=0) - corner)
        points = CellPoints(mesh, cells[rows], local[None], facet=facet)
        inside = CellPoints(mesh, cells[rows], local[None] + _BESIDE * (kind.centre - local))
        normal = points.area_vectors(facet) / np.linalg.norm(points.area_vectors(facet), axis=0)
        normals[rows], conormals[rows] = normal[:, 0].T, conduct(problem.integrand(inside).diffusion, normal)[:, 0].T
        gradients[rows] = space.gradients(values, points)[:, 0].T
        if owner:
            integrand = problem.integrand(points, problem.walls[owner - 1].terms)
            u = values[space.cell_dofs[cells[rows]]] @ kind.shape(space.degree, local[None])[0]
            influxes[rows] = integrand.load[0] - integrand.mass[0] * u
        if (imposed := problem.integrand(inside).imposed) is not None:
            influxes[rows] += (imposed * normal).sum(axis=0)[0]
    return normals, conormals, gradients, influxes

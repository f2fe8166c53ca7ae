"""The gradient at a blunt corner of the walls, which their conditions alone decide.

Near such a corner u goes as r^λ with λ a little over 1, so no mesh brings the gradient of its cells near to the limit.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.fem.constraints import FixedValue
from pfem.fem.dual import conduct
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints
from pfem.mesh.locate import LocatedPoints

_ON_A_FACET = 1e-7  # a shape function that is smaller at a point is zero there
_LEAST_TURN = 0.07  # the sine of the angle between two conditions, under which they say the same. That is 4 degrees
_INSIDE = 1e-7  # of the way to a cell's centre, where its conductivity is read


class CornerGradient(NamedTuple):
    """The gradient is `rows @ u + constants`."""

    rows: ndarray  # (dim, nodes)
    constants: ndarray


def corner_gradient(problem: Problem, space: Space, site: LocatedPoints) -> CornerGradient | None:
    """Return None unless the site lies where just two walls of one material meet, with conditions that differ."""
    mesh, kind = problem.mesh, problem.mesh.kind
    shares = kind.shape(1, site.local)[0]
    ends, shares = mesh.cells[site.cells[0]][shares > _ON_A_FACET], shares[shares > _ON_A_FACET]
    if mesh.dim == 1 or len(ends) >= mesh.dim or mesh.shape is not None or problem.has_fine_detail:
        return None
    cells = np.flatnonzero(np.isin(mesh.cells, ends).sum(axis=1) == len(ends))
    sides = np.intersect1d((cells[:, None] * len(kind.facets) + np.arange(len(kind.facets))), mesh.outer)
    sides = sides[np.isin(mesh.side_vertices(sides), ends).sum(axis=1) == len(ends)]
    if not len(sides) or len(np.unique(problem.materials("diffusion")[cells])) > 1:
        return None
    directions, rows, constants, normals = list[ndarray](), list[ndarray](), list[float](), []
    for side, cell, facet in zip(sides, *mesh.split_sides(sides), strict=True):
        local = (shares @ kind.vertices[(mesh.cells[cell] == ends[:, None]).argmax(axis=1)])[None]
        points, here = CellPoints(mesh, np.array([cell]), local), LocatedPoints(np.array([cell]), local)
        normal = points.area_vectors(facet)[:, 0, 0]
        normals.append(normal := normal / np.linalg.norm(normal))
        wall = next((wall for wall in problem.walls if side in wall.sides), None)
        slopes = np.array([matrix.toarray()[0] for matrix in space.derivatives(here)])
        if wall is not None and isinstance(wall.constraint, FixedValue):
            tangents = np.linalg.svd(normal[None])[2][1:]
            directions, rows, constants = (
                [*directions, *tangents],
                [*rows, *tangents @ slopes],
                constants + [0.0] * len(tangents),
            )
        elif wall is None or not (wall.constraint or wall.has_jump):
            inside = CellPoints(mesh, points.cells, local + _INSIDE * (kind.centre - local))
            conormal = conduct(problem.integrand(inside).diffusion, normal[:, None, None])[:, 0, 0]
            at, size = problem.integrand(points, wall.terms if wall else ()), np.linalg.norm(conormal)
            directions.append(conormal / size)
            rows.append(-at.mass.item() / size * space.evaluation(here).toarray()[0])
            constants.append(at.load.item() / size)
        else:
            return None
    _, sizes, axes = np.linalg.svd(np.array(normals))
    if np.count_nonzero(sizes > _LEAST_TURN) != 2:
        return None
    # Along an edge in 3D the solution is smooth, so the cells give that part.
    directions, rows, constants = (
        [*directions, *axes[2:]],
        [*rows, *axes[2:] @ slopes],
        constants + [0.0] * (mesh.dim - 2),
    )
    if np.linalg.svd(np.array(directions), compute_uv=False).min() < _LEAST_TURN / 2**0.5:
        return None
    inverse = np.linalg.pinv(np.array(directions))
    return CornerGradient(inverse @ np.array(rows), inverse @ np.array(constants))

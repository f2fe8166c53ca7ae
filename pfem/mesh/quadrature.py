"""Quadrature rules with positive weights, on cells and on their facets."""

from functools import cache
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from skfem.quadrature import get_quadrature_tet, get_quadrature_tri

from pfem.mesh import tet_rules
from pfem.mesh.cells import CellType


class Rule(NamedTuple):
    points: ndarray
    weights: ndarray


@cache
def cell_rule(kind: CellType, order: int) -> Rule:
    """Return points (q, dim) and weights, exact for the total degree on a simplex, and else for each axis's degree."""
    if kind.dim == 1 or not kind.is_simplex:
        points, weights = np.polynomial.legendre.leggauss(order // 2 + 1)
        grid = np.indices((points.size,) * kind.dim).reshape(kind.dim, -1).T
        return Rule((points[grid] + 1) / 2, (weights[grid] / 2).prod(axis=1))
    if order <= 1:
        return Rule(kind.centre[None], np.array([1 / factorial(kind.dim)]))
    if kind.dim == 3 and (degree := 5 if 3 <= order <= 5 else order) in tet_rules.DEGREES:
        return Rule(*tet_rules.symmetric_rule(degree))
    # Some tabulated rules have negative weights, which would cost a matrix its definiteness,
    # and some on tets fall one degree short of their name.
    table, highest = (get_quadrature_tri, 19) if kind.dim == 2 else (get_quadrature_tet, 9)
    for named in range(order, highest + 1):
        points, weights = table(named)
        exact = factorial(order) / factorial(order + kind.dim)
        if weights.min() > 0 and points.min() > 0 and abs(weights @ points[0] ** order / exact - 1) < 1e-11:
            return Rule(points.T, weights)
    return _collapsed_rule(kind.dim, order)


def _collapsed_rule(dim: int, order: int) -> Rule:
    from scipy.special import roots_jacobi

    points, weights = np.array([roots_jacobi(order // 2 + 1, dim - 1 - axis, 0) for axis in range(dim)]).swapaxes(0, 1)
    grid = np.arange(dim), np.indices((points.shape[1],) * dim).reshape(dim, -1).T
    cube = (points[grid] + 1) / 2
    left = np.cumprod(np.column_stack([np.ones(len(cube)), 1 - cube[:, :-1]]), axis=1)
    return Rule(cube * left, weights[grid].prod(axis=1) / 2 ** (dim * (dim + 1) // 2))


@cache
def facet_rule(kind: CellType, facet: int, order: int) -> Rule:
    """Return points in the cell's reference coordinates, and weights on the facet's own reference cell."""
    corners = kind.vertices[list(kind.facets[facet])]
    if kind.facet_type is None:
        return Rule(corners, np.ones(1))
    points, weights = cell_rule(kind.facet_type, order)
    return Rule(kind.facet_type.shape(1, points) @ corners, weights)

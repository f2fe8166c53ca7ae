"""The conductivity at points that lie anywhere in their cells, such as the pixels of a picture."""

import numpy as np
from numpy import ndarray

from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CHUNK_NUMBERS, CellPoints
from pfem.mesh.locate import LocatedPoints

_INSET = 0.9  # Nodes are drawn in to this share of their cell, clear of any jump at its rim.


def conductivity_at(problem: Problem, space: Space, sites: LocatedPoints, u: ndarray) -> ndarray:
    """Return scalars (1, n), or tensors (dim, dim, 1, n), for the values `u` (n,) at the sites.

    Terms are evaluated at the same reference points in all cells. So a conductivity that varies in space is
    interpolated, at one degree above the solution's, where its error is far below that of the gradient.
    """
    kind, degree = space.mesh.kind, space.degree + 1
    nodes = kind.centre + _INSET * (kind.nodes(degree) - kind.centre)
    found = []
    for batch in np.array_split(np.arange(len(sites)), len(sites) * len(nodes) // CHUNK_NUMBERS + 1):
        integrand = problem.integrand(CellPoints(problem.mesh, sites.cells[batch], nodes))
        values = integrand.at_u(u[None, batch]).conductivity
        if values.shape[-2] > 1:
            weights = kind.shape(degree, kind.centre + (sites.local[batch] - kind.centre) / _INSET)
            values = np.einsum("...qn,nq->...n", values, weights)[..., None, :]
        found.append(values)
    return np.concatenate(found, axis=-1)

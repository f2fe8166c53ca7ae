"""The size of the flux at any points."""

import numpy as np
from numpy import ndarray

from pfem.fem.dual import conduct
from pfem.fem.problem import Problem
from pfem.field import Field
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.locate import LocatedPoints

_INSIDE = 0.9  # the flux is sampled at nodes that are drawn in this far, clear of any jump at the cell's rim


def flux_at(problem: Problem, field: Field, sites: LocatedPoints) -> ndarray:
    """(n,). Under uncertain inputs it is the mean flux, which is known for each cell as a whole."""
    if field.flux is not None:
        return np.linalg.norm(field.flux, axis=1)[sites.cells]
    space, mesh, kind = field.space, problem.mesh, problem.mesh.kind
    problem, (cells, places) = problem.about(space, field.values), np.unique(sites.cells, return_inverse=True)
    local = kind.centre + _INSIDE * (kind.nodes(space.degree) - kind.centre)
    nodal = np.empty((mesh.dim, len(local), len(cells)))
    for chunk in chunks(mesh, 4 * len(local), cells):
        points = CellPoints(mesh, chunk, local)
        flux = conduct(problem.integrand(points).diffusion, space.gradients(field.values, points))
        nodal[..., np.searchsorted(cells, chunk)] = flux
    weights = kind.shape(space.degree, kind.centre + (sites.local - kind.centre) / _INSIDE)
    return np.linalg.norm([np.einsum("nq,qn->n", weights, component[:, places]) for component in nodal], axis=0)

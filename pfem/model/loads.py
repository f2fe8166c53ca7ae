"""Whether the loads of a problem balance."""

import numpy as np

from pfem.fem.conforming import follow_jumps
from pfem.fem.features import resolve_features
from pfem.fem.integrate import over_cells, over_sides
from pfem.fem.problem import Problem
from pfem.mesh.refine import refine_uniformly
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.smooth.bend import bent

_IMBALANCE = 1e-5  # of all loads; data that were typed with six digits balance this well
_FEWEST_CELLS = 500  # on which the loads are integrated
_ORDERS = (4, 7)  # the loads are integrated twice, which shows how far quadrature may be off


def net_load(problem: Problem) -> float:
    """Return the sum of all that enters, or zero if that may be its value."""
    problem = problem.on(bent(problem.mesh, _IMBALANCE))
    refinement = RefinementMap.unchanged(problem.mesh)
    while refinement.fine.n_cells < _FEWEST_CELLS:
        refinement = refinement.then(refine_uniformly(refinement.fine))
    refinement = refinement.then(resolve_features(refinement.fine, problem.on(refinement.fine).data()))
    fine = problem.on(follow_jumps(problem, refinement, 4).fine)
    (given, _), (rough, _), (net, gross) = _loads(problem, _ORDERS[1]), *(_loads(fine, order) for order in _ORDERS)
    # A curved wall or edge that the mesh follows only roughly has another area, which is no fault of the loads.
    is_rough = problem.curved or not problem.mesh.affine.all()
    doubt = abs(net - rough) + (abs(net - given) + 1e-3 * gross if is_rough else 0)
    return net * (abs(net) > _IMBALANCE * gross + 2 * doubt)


def _loads(problem: Problem, order: int) -> tuple[float, float]:
    """Return the sum of all that enters, and that of its sizes."""
    parts = [problem.source_rates]
    for chunk in over_cells(problem, lambda _: order, 60) if problem.has("load") else ():
        parts.append((problem.integrand(chunk.points).load * chunk.measures).ravel())
    for wall in problem.walls:
        for chunk in over_sides(problem, wall.sides, order) if wall.terms else ():
            parts.append((problem.integrand(chunk.points, wall.terms).load * chunk.measures).ravel())
    return sum(float(part.sum()) for part in parts), sum(float(np.abs(part).sum()) for part in parts)

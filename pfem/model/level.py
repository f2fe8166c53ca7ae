"""Whether something fixes the level of u: a value, a film or a reaction, or else an average with balanced loads."""

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.fem.conforming import follow_jumps
from pfem.fem.features import resolve_features
from pfem.fem.integrate import over_cells, over_sides
from pfem.fem.problem import Problem
from pfem.mesh.refine import refine_uniformly
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.smooth.bend import bent
from pfem.model.model import Model

_IMBALANCE = 1e-5  # of all loads; data that were typed with six digits balance this well
_FEWEST_CELLS = 500  # on which the loads are integrated
_ORDERS = (4, 7)  # the loads are integrated twice, which shows how far quadrature may be off


def check_level(model: Model, is_anchored: ndarray) -> None:
    """Check that the level of u is settled. `is_anchored` marks the vertices with a value, a film or a reaction."""
    mesh, (count, labels) = model.mesh, model.space.pieces
    if model.problem.average is not None:
        if is_anchored.any() or count > 1:
            cause = "a value, an `h` or a reaction fixes the level already" if count == 1 else "the mesh is in pieces"
            raise InputError(f"equation.average: {cause}, so one average cannot. Remove it.")
        if model.solver.error_model == "conditioned":
            raise InputError('equation.average: cannot be used with solver.error_model = "conditioned". Remove one.')
        return _check_balance(model.problem)
    loose = np.flatnonzero(~np.isin(labels, labels[is_anchored]))
    if loose.size:
        names = [
            name for name, cells in mesh.regions.items() if (labels[mesh.cells[cells, 0]] == labels[loose[0]]).any()
        ]
        region = f" (region {', '.join(map(repr, names[:3]))})" if names else ""
        piece = "the model" if count == 1 else f"the separate piece at {mesh.place(mesh.points[loose[0]])}{region}"
        raise InputError(
            f"boundaries: nothing fixes the level of u in {piece}, so it has no single solution. "
            "Give one of its boundaries a `value`, or an `h` with `ambient`, or give it a `reaction`."
            + " If its loads balance, give `average` in [equation]."
            * (count == 1)
        )
    return None


def _check_balance(problem: Problem) -> None:
    problem = problem.on(bent(problem.mesh, _IMBALANCE))
    refinement = RefinementMap.unchanged(problem.mesh)
    while refinement.fine.n_cells < _FEWEST_CELLS:
        refinement = refinement.then(refine_uniformly(refinement.fine))
    refinement = refinement.then(resolve_features(refinement.fine, problem.on(refinement.fine).data())[0])
    fine = problem.on(follow_jumps(problem, refinement, 4).fine)
    (given, _), (rough, _), (net, gross) = _loads(problem, _ORDERS[1]), *(_loads(fine, order) for order in _ORDERS)
    # A curved wall or edge that the mesh follows only roughly has another area, which is no fault of the loads.
    is_rough = problem.curved or not problem.mesh.affine.all()
    doubt = abs(net - rough) + (abs(net - given) + 1e-3 * gross if is_rough else 0)
    if abs(net) > _IMBALANCE * gross + 2 * doubt:
        raise InputError(
            f"equation.average: the loads do not balance. They add up to {net:.4g}, and with no value, film or "
            "reaction, nothing can take that up. Correct the loads, or give a boundary a `value` or an `h`."
        )


def _loads(problem: Problem, order: int) -> tuple[float, float]:
    """Return the sum of all that enters, and that of its sizes."""
    parts = [problem.source_rates]
    for chunk in over_cells(problem, lambda _: order, 60) if problem.has("load") else ():
        parts.append((problem.integrand(chunk.points).load * chunk.measures).ravel())
    for wall in problem.walls:
        for chunk in over_sides(problem, wall.sides, order) if wall.terms else ():
            parts.append((problem.integrand(chunk.points, wall.terms).load * chunk.measures).ravel())
    return sum(float(part.sum()) for part in parts), sum(float(np.abs(part).sum()) for part in parts)

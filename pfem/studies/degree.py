"""The degree that a tolerance calls for, once a solve has shown how far away it is."""

import numpy as np

from pfem.base import tuning
from pfem.base.expressions.syntax import SOLUTION
from pfem.estimate.corners import find_corners
from pfem.mesh.grids import cells_per_box
from pfem.model.model import Model

_KINKS = ("abs", "min", "max")


def gains_from_degree(model: Model) -> bool:
    """Return whether it pays to have fewer unknowns that each cost more."""
    # Where the mesh follows a jump in the data only roughly, that sets the error, and only smaller cells cure it.
    problem, scope = model.problem, model.scope
    of_state = (one for term in problem.nonlinear_terms for datum in term.coefficients for one in datum.expressions)
    has_fronts = any(
        scope.calls(one) or scope.operations(one, lambda name: name in _KINKS)
        for one in of_state
        if SOLUTION in one.names
    )
    # A policy that is being studied keeps its space.
    return model.case.solver.is_plain and not (problem.curved or problem.moving or has_fronts)


def degree_to_reach(model: Model, reduction: float) -> int:
    """Return the degree, no lower than the model's, for an error that must shrink to this share of itself."""
    case, dim = model.case, model.mesh.dim
    if case.mesh.degree or not gains_from_degree(model):
        return model.degree
    degree = 2 + sum(reduction * factor < 1 for factor in tuning.DEGREE_THRESHOLDS)
    if degree <= model.degree:
        return model.degree
    exponents = find_corners(model.problem, degree).exponents
    exponents = exponents[exponents < 1]
    # Along singular edges, the reference of a higher degree costs more than that degree saves.
    if dim == 3 and len(exponents):
        return model.degree
    # A corner needs as many halvings at any degree. If the unknowns run out, a lower degree has got further.
    cells = model.mesh.n_cells + tuning.CELLS_PER_HALVING * (-np.log2(max(reduction, 1e-16)) / (2 * exponents)).sum()
    nodes_each = (np.arange(degree + 1) ** dim) / cells_per_box(model.mesh.kind)
    fits = tuning.DEGREE_HEADROOM * cells * nodes_each <= case.accuracy.max_unknowns
    return max(model.degree, int(np.flatnonzero(fits)[-1]))

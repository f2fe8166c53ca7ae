"""The degree that a tolerance calls for, once a solve has shown how far away it is."""

from pfem.estimate.corners import find_corners
from pfem.model.model import Model

# The factors by which the error must still fall for degrees 3 and 4 to pay. At the first, 2 and 3 take about as long.
_WORTH_RAISING = (300, 1e5)


def degree_to_reach(model: Model, reduction: float) -> int:
    """For an error that must shrink to this share of itself. It is never lower than the model's."""
    case, dim = model.case, model.mesh.dim
    # Where many solves follow on the last mesh, or a policy is being studied, the degree stays.
    if case.mesh.degree or case.time or case.uncertain or case.measurements:
        return model.degree
    if model.problem.is_nonlinear or not case.solver.is_plain:
        return model.degree
    # Where the mesh follows a jump in the data only roughly, that sets the error, and only smaller cells cure it.
    if model.problem.curved:
        return model.degree
    degree = 2 + sum(reduction * factor < 1 for factor in _WORTH_RAISING)
    # Along singular edges, the reference of a higher degree costs more than that degree saves.
    if degree <= model.degree or (dim == 3 and (find_corners(model.problem, degree).exponents < 1).any()):
        return model.degree
    return degree

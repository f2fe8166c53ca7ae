"""The degree that a tolerance calls for, once a solve has shown how far away it is, or before a run by steps."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.expressions.switches import Switches
from pfem.base.expressions.syntax import SOLUTION
from pfem.estimate.corners import find_corners
from pfem.fem.space import Space
from pfem.mesh.grids import cells_per_box
from pfem.model.model import Model
from pfem.model.typical import levels_of_data

_KINKS = ("abs", "min", "max")


def gains_from_degree(model: Model, values: ndarray | None = None) -> bool:
    """Return whether it pays to have fewer unknowns that each cost more. `values` span the range of a stepped u."""
    # Where the mesh follows a jump in the data only roughly, that sets the error, and only smaller cells cure it.
    problem, scope = model.problem, model.scope
    of_state = [one for term in problem.nonlinear_terms for datum in term.coefficients for one in datum.expressions]
    has_fronts = any(
        scope.calls(one) or scope.operations(one, lambda name: name in _KINKS)
        for one in of_state
        if SOLUTION in one.names
    )
    if has_fronts and values is not None and not model.mesh.is_stacked:
        has_fronts = not Switches(scope, of_state, problem.variables).is_gentle(values.min(), values.max())
    # A policy that is being studied keeps its space.
    return model.case.solver.is_plain and not (problem.curved or problem.moving or has_fronts)


def _has_smooth_steps(model: Model) -> bool:
    """Return whether it is a nonlinear run in time on a plane with no singular corner, where the degree gains most."""
    problem = model.problem
    is_stepped = model.case.time is not None and problem.is_nonlinear and not problem.has_advection
    return is_stepped and model.mesh.dim == 2 and not (find_corners(problem, model.degree).exponents < 1).any()


def with_first_degree(model: Model) -> Model:
    """Start a small run by steps at a high degree, since each level repeats all steps and a few nodes cost as much."""
    case = model.case
    if not case.has_tolerance or case.uncertain or not _has_smooth_steps(model):
        return model
    levels = np.array([*levels_of_data(case, model.problem), model.problem.typical_values[0]])
    raised = replace(model, space=Space(model.mesh, degree_to_reach(model, 0, levels)))
    return raised if raised.space.size <= min(tuning.STEPPED_FREE_NODES, case.accuracy.max_unknowns) else model


def degree_of_grid(model: Model, reduction: float) -> int:
    """Return the degree for a grid of hexes, whose error must shrink to this share of itself."""
    if model.case.mesh.degree or not gains_from_degree(model):
        return model.degree
    # Cells of the highest degree are slow to assemble unless their coefficients are constant.
    problem = model.problem.about(model.space, np.zeros(model.space.size))
    aims = tuning.PLANE_DEGREE_AIMS[: -1 if problem.varies("diffusion", "mass") else None]
    return max(model.degree, 2 + sum(reduction < aim for aim in aims))


def degree_to_reach(model: Model, reduction: float, values: ndarray) -> int:
    """Return the degree, no lower than the model's, for an error that must shrink to this share of itself.

    `values` are some of u, which show its range.
    """
    case, dim, is_stepped = model.case, model.mesh.dim, _has_smooth_steps(model)
    if case.mesh.degree or not gains_from_degree(model, values if is_stepped else None):
        return model.degree
    thresholds = tuning.STEPPED_DEGREE_THRESHOLDS if is_stepped else tuning.DEGREE_THRESHOLDS
    degree = 2 + sum(reduction * factor < 1 for factor in thresholds)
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

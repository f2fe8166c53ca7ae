"""Keeping the mesh of a problem cut along its selections and the jumps in its data."""

from dataclasses import replace

from pfem.fem.data import Datum
from pfem.fem.fitting import fit_to_jumps, may_jump
from pfem.fem.joints import (
    cut_along_interfaces,
    with_early_links,
    with_interfaces,
    with_periodic_links,
    with_source_vertices,
)
from pfem.fem.problem import Problem
from pfem.mesh.refinement_map import RefinementMap


def conforming(problem: Problem) -> Problem:
    """Return the problem with its groups chosen, on a mesh that is cut along all jumps that do not move."""
    selections, scope, moving = problem.selections, problem.scope, problem.moving
    problem = with_early_links(problem.on(selections.marked(problem.mesh, scope)))
    problem = with_source_vertices(cut_along_interfaces(problem))
    # The selections come first, since they say where the other data apply.
    problem = _cut_along(problem, list(selections.data(problem.mesh, scope)))
    problem = problem.on(selections.applied(problem.mesh, scope, moving))
    problem = with_interfaces(with_periodic_links(problem))
    cut = _cut_along(problem, list(problem.data()))
    return cut if cut.mesh is problem.mesh else cut.on(selections.applied(cut.mesh, scope, moving, cut.curved))


def is_fitted(problem: Problem) -> bool:
    """Return whether the mesh is cut along all the jumps that it can follow exactly."""
    data = [one for one in all_data(problem) if one.expression not in problem.moving | problem.curved]
    return fit_to_jumps(problem.mesh, data).refinement.fine is problem.mesh


def _cut_along(problem: Problem, data: list[Datum]) -> Problem:
    fit = fit_to_jumps(problem.mesh, [datum for datum in data if datum.expression not in problem.moving])
    if fit.refinement.fine is problem.mesh and not fit.curved:
        return problem
    return replace(problem, mesh=fit.refinement.fine, curved=problem.curved | fit.curved)


def all_data(problem: Problem) -> list[Datum]:
    return [*problem.selections.data(problem.mesh, problem.scope), *problem.data()]


def curved_data(problem: Problem) -> list[Datum]:
    return [datum for datum in all_data(problem) if datum.expression in problem.curved] if problem.curved else []


def for_one_draw(problem: Problem) -> Problem:
    """Return the problem for one value of the inputs, so that `follow_jumps` cuts along the moving jumps too."""
    problem = replace(problem, is_reference=True) if problem.has_fine_detail else problem
    jumping = {datum.expression for datum in all_data(problem) if may_jump(datum)} if problem.moving else set()
    return replace(problem, curved=problem.curved | (jumping & problem.moving)) if jumping & problem.moving else problem


def follow_jumps(problem: Problem, refinement: RefinementMap, closer: float = 1) -> RefinementMap:
    """Return a refinement of the problem's mesh, cut again along the jumps that it follows only roughly."""
    data = curved_data(problem.on(refinement.fine))
    refinement = refinement.then(fit_to_jumps(refinement.fine, data, closer).refinement)
    if refinement.fine is problem.mesh:
        return refinement
    return refinement.with_fine(
        problem.selections.applied(refinement.fine, problem.scope, problem.moving, problem.curved)
    )

"""The mesh that a reference starts from, and all else of it that can be made before the mean is known."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pfem.base import tuning
from pfem.estimate.marking import dorfler_mark
from pfem.estimate.reference import Grading, Reference
from pfem.fem.conforming import follow_jumps, for_one_draw
from pfem.fem.features import resolve_features
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.planes import halved, has_planes
from pfem.mesh.refine import refine_uniformly, split_edges
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices


class ReferenceBase(NamedTuple):
    refinement: RefinementMap
    follows_inputs: bool  # whether these values of the data shaped it


def reference_base(
    problem: Problem, fewest_cells: int | None = None, known: RefinementMap | None = None
) -> ReferenceBase:
    """Return the mesh that a reference is graded from.

    A `known` one serves again if the data would not shape it.
    """
    base = RefinementMap.unchanged(problem.mesh)
    while base.fine.n_cells < (fewest_cells or tuning.REFERENCE_FEWEST_CELLS):
        base = base.then(refine_uniformly(base.fine))
    base = base if base.fine is not problem.mesh else _with_finer_surfaces(problem)
    step = resolve_features(base.fine, problem.on(base.fine).data())
    follows_inputs = step.fine is not base.fine or bool(problem.moving & problem.curved)
    if known is None or follows_inputs or known.coarse is not problem.mesh:
        known = follow_jumps(problem, base.then(step), tuning.REFERENCE_CUT_CLOSENESS[problem.mesh.dim])
    return ReferenceBase(known, follows_inputs)


def _with_finer_surfaces(problem: Problem) -> RefinementMap:
    """Halve what a higher degree alone would hardly improve: a water table's fringe, and the sides that radiate."""
    mesh = problem.mesh
    if problem.has_water_table:
        return refine_uniformly(mesh)
    if mesh.dim == 1 or not problem.enclosures():
        return RefinementMap.unchanged(mesh)
    if has_planes(mesh):
        seeing = np.zeros(mesh.n_cells)
        for factors in (one.factors for one in problem.enclosures()):
            np.add.at(seeing, mesh.split_sides(factors.sides).cells, (factors.areas - factors.escape).clip(min=0))
        lengths = np.ptp(mesh.points[mesh.cells], axis=1).max(axis=1)
        return halved(mesh, dorfler_mark(seeing * lengths, tuning.PLANE_RADIATING_SHARE))
    split = as_simplices(mesh)
    sides = split.pass_sides(np.unique(np.concatenate([one.factors.sides for one in problem.enclosures()])))
    assert split.fine.kind.facet_type is not None
    ends = split.fine.side_vertices(sides)[:, np.array(split.fine.kind.facet_type.edges)].reshape(-1, 2)
    return split.then(split_edges(split.fine, np.unique(np.sort(ends), axis=0)))


@dataclass(frozen=True, eq=False)
class PreparedReference:
    """All of a linear problem's reference that does not depend on the mean, so it can be made while that is solved."""

    base: RefinementMap
    follows_inputs: bool
    reference: Reference

    @classmethod
    def of(cls, problem: Problem, space: Space) -> "PreparedReference":
        problem = for_one_draw(problem)
        base, follows_inputs = reference_base(problem)
        grading = Grading.of(problem, space, base)
        reference = Reference(problem.on(grading.space.mesh), grading, grading.corners)
        reference.prepare_solver(grading.space.mesh is problem.mesh, lambda: reference.system.load)
        return cls(base, follows_inputs, reference)

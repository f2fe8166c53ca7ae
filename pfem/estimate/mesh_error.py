"""The mesh error of one solution, in its field and in its quantities."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from dataclasses import field as member

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.dwr import FunctionalError, ReferenceSolution
from pfem.estimate.mesh_part import MeshPart
from pfem.estimate.quantity_errors import errors_in
from pfem.estimate.reference import Grading, Reference
from pfem.fem.conforming import follow_jumps, for_one_draw
from pfem.fem.features import resolve_features
from pfem.fem.problem import Problem
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.field.parts import gram
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.refine import refine_uniformly
from pfem.mesh.refinement_map import RefinementMap
from pfem.parallel.cached import cached_property

_FEWEST_CELLS = 64  # with fewer, quadrature may miss the data, and there are too few facets to show it
_CLOSER = {1: 1, 2: 12, 3: 2.5}  # how many times nearer to a curved edge the reference is cut


@dataclass(frozen=True, eq=False)
class MeshError:
    """A quantity's variance is (Q(reference) - Q(best))² + Σ η_K², plus the field's local term at a point.

    Arrays run over `quantities`. One that is None has no finite value, and gets zeros, which are never shown.
    """

    solution: ReferenceSolution
    quantities: Mapping[str, QuantityOfInterest | None]
    goals: Collection[str]  # the quantities that refinement will be steered by
    progress: Callable[[str], object]
    follows_inputs: bool  # whether the reference's mesh was made for these values of the data
    unresolved: str | None  # a sentence, if the data have a feature that the reference could not find
    is_settled: bool = False
    is_ample: bool = False  # it settled at once and with room to spare, so nearly the same problem needs no check
    widening: float = 1.0  # of all bars, where the reference's field did not settle
    leftovers: Mapping[str, float] = member(default_factory=dict)  # in the quantities that did not
    diverging: Mapping[str, str] = member(default_factory=dict)

    @cached_property
    def field(self) -> MeshPart:
        return self.solution.part.widened(self.widening)

    @cached_property
    def errors(self) -> dict[str, tuple[FunctionalError, LocatedPoints | None]]:
        """For each quantity that is finite, with its place if it is the value of u at a point."""
        if not self.solution.quantity_errors:
            finite = {name: quantity for name, quantity in self.quantities.items() if quantity is not None}
            self.solution.quantity_errors = errors_in(self.solution, finite, self.goals, self.progress)
        return self.solution.quantity_errors

    @property
    def corrections(self) -> ndarray:
        """The estimate of each quantity's error, which is the part of it that goes with the field's d(x)."""
        errors = self.errors
        return self.widening * np.array(
            [errors[name][0].difference if name in errors else 0 for name in self.quantities]
        )

    @cached_property
    def covariance(self) -> ndarray:
        part, refinement = self.field, self.solution.grading.refinement
        local = [sp.csr_array((1, len(refinement.coarse.points))) for _ in self.quantities]
        contributions = {}
        for index, name in enumerate(self.quantities):
            error, site = self.errors.get(name, (None, None))
            if error is not None and error.contributions.size:
                contributions[index] = self.widening * error.contributions
            if site is not None:
                local[index] = part.local_factor(refinement.to_coarse(site), part.fine.evaluation(site))
        covariance = np.outer(self.corrections, self.corrections)
        covariance += np.diag([self.leftovers.get(name, 0.0) ** 2 for name in self.quantities])
        if contributions:
            rows = np.array(list(contributions.values()))
            covariance[np.ix_(list(contributions), list(contributions))] += rows @ rows.T
        return covariance + gram(*[[sp.vstack(local, format="csr")]] * 2) if local else covariance

    def indicators(self, name: str | None) -> ndarray:
        """What each cell adds to the error in a quantity, or in the field."""
        if name is None:
            return self.solution.field_indicators()
        error, site = self.errors[name]
        return error.indicators + (0 if site is None else self.field.local_indicators(site))


def reference_base(
    problem: Problem,
    fewest_cells: int = _FEWEST_CELLS,
    prepare: Callable[[RefinementMap], RefinementMap] = lambda base: base,
    known: RefinementMap | None = None,
) -> tuple[RefinementMap, str | None, bool]:
    """The mesh that a reference is graded from, any feature that it misses, and whether these data shaped it.

    `prepare` refines it before it is fitted to the data. A `known` one serves again if the data would not shape it.
    """
    base = RefinementMap.unchanged(problem.mesh)
    while base.fine.n_cells < fewest_cells:
        base = base.then(refine_uniformly(base.fine))
    base = prepare(base)
    step, unresolved = resolve_features(base.fine, problem.on(base.fine).data())
    follows_inputs = step.fine is not base.fine or bool(problem.moving & problem.curved)
    if known is None or follows_inputs or known.coarse is not problem.mesh:
        known = follow_jumps(problem, base.then(step), _CLOSER[problem.mesh.dim])
    return known, unresolved, follows_inputs


@dataclass(frozen=True, eq=False)
class Groundwork:
    """All of a linear problem's reference that does not depend on the mean, so it can be made while that is solved."""

    base: RefinementMap
    unresolved: str | None
    follows_inputs: bool
    reference: Reference

    @classmethod
    def of(cls, problem: Problem, space: Space) -> "Groundwork":
        problem = for_one_draw(problem)
        base, unresolved, follows_inputs = reference_base(problem)
        grading = Grading.of(problem, space, base)
        reference = Reference(problem.on(grading.space.mesh), grading, grading.corners)
        reference.prepare(has_cycle=grading.space.mesh is problem.mesh)
        return cls(base, unresolved, follows_inputs, reference)


def estimate_mesh_error(
    coarse: CoarseSolution,
    quantities: Mapping[str, QuantityOfInterest | None],
    goals: Collection[str] = (),
    near: MeshError | None = None,
    progress: Callable[[str], object] = str,
    ready: Groundwork | None = None,
) -> MeshError:
    """From a first reference, which `settle` must check before the bars are trusted.

    `near` is the mesh error of a problem on the same space with nearly the same matrix.
    """
    if ready:
        solution = ReferenceSolution(coarse, ready.base, ready=ready.reference)
        return MeshError(solution, quantities, goals, progress, ready.follows_inputs, ready.unresolved)
    problem = for_one_draw(coarse.system.problem)
    known = near.solution.base if near and not (problem.is_nonlinear or near.follows_inputs) else None
    base, unresolved, follows_inputs = reference_base(problem, known=known)
    if near is None or base is not known:
        solution = ReferenceSolution(coarse, base)
        return MeshError(solution, quantities, goals, progress, follows_inputs, unresolved)
    coarse.starts.update(near.solution.coarse.starts)
    solution = ReferenceSolution(coarse, near.solution.base, near.solution)
    is_ample = near.is_ample and _differ_in_constants_only(near.solution.coarse.system, coarse.system)
    return MeshError(solution, quantities, goals, progress, False, unresolved, is_settled=is_ample, is_ample=is_ample)


def _differ_in_constants_only(a: System, b: System) -> bool:
    """Whether the loads are the same and no coefficient varies inside cells, so that no new feature can appear."""
    varies = any(system.problem.varies("diffusion", "mass") for system in (a, b))
    return not varies and np.array_equal(a.load, b.load) and np.array_equal(a.dofs.offsets, b.dofs.offsets)

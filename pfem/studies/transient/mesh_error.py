"""The mesh error through time: the same run on a richer space, less the mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.detail import log_variances, subcell_variances
from pfem.estimate.errors import Difference, MeshEstimate
from pfem.estimate.mesh_part import Floors, MeshPart
from pfem.estimate.reference import Grading, Reference, share_found
from pfem.estimate.reference_mesh import reference_base
from pfem.fem.conforming import follow_jumps, for_one_draw
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional
from pfem.fem.system import System
from pfem.mesh.planes import has_planes
from pfem.mesh.refine import refine_uniformly
from pfem.mesh.refinement_map import RefinementMap
from pfem.studies.transient.answers import Answers, difference_between
from pfem.studies.transient.detail import (
    cancelled_stds,
    derivative_stds,
    front_stds,
    moved_extreme_stds,
    subcell_stds_at_points,
)
from pfem.studies.transient.instants import with_initial_load
from pfem.studies.transient.integration import TimeIntegration
from pfem.studies.transient.probes import Trajectory

_STD_FIELDS = "answer_stds", "reading_stds"


@dataclass(frozen=True, eq=False)
class TransientMeshError(MeshEstimate):
    run: TimeIntegration
    base: RefinementMap
    grading: Grading
    coarse: Trajectory
    fine: Answers
    difference: Difference
    log_variances: ndarray | None  # of detail that is finer than the reference's cells
    is_settled: bool = False
    last_change: Difference | None = None

    @classmethod
    def of(cls, run: TimeIntegration) -> "TransientMeshError":
        """Estimate the error from a first reference, which `settled` checks."""
        problem = _for_one_draw(run)
        base, _ = reference_base(problem, tuning.TRANSIENT_FEWEST_CELLS[problem.mesh.dim])
        return cls._on(run, base, _grading(run, base))

    @classmethod
    def _on(cls, run: TimeIntegration, base: RefinementMap, grading: Grading) -> "TransientMeshError":
        timeline, probes = run.timeline, run.probes
        problem = _for_one_draw(run)
        coarse, fine = run.method.reference(problem, grading, probes.refined(grading.refinement))
        own, answers = Answers.of(timeline, coarse), Answers.of(timeline, fine)
        difference = difference_between(timeline, own, answers, probes.companions).times(_widening(grading))
        difference = difference.widened(moved_extreme_stds(run, grading, own, answers), tuning.MOVED_EXTREME_WEIGHT)
        difference = difference.widened(cancelled_stds(run, grading, own, answers), 1)
        difference = difference.widened(derivative_stds(timeline, own, answers), tuning.DERIVATIVE_ERROR_WEIGHT)
        if (variances := log_variances(problem.on(grading.space.mesh))) is not None:
            difference = difference.widened(subcell_stds_at_points(run, grading, answers, variances), 1)
        if problem.has_advection:
            difference = difference.widened(front_stds(run, grading, answers, difference), 1)
        return cls(run, base, grading, coarse, answers, difference, variances)

    def settled(self) -> "TransientMeshError":
        """Return the error from ever finer references, for as long as they are cheap and change the bars."""
        error, run = self, self.run
        most = run.method.check_size / (tuning.ENSEMBLE_CHECK_DIVISOR if run.timeline.model.case.uncertain else 1)
        for _ in range(tuning.MOST_CHECKS):
            if error.grading.space.size * 2**self.base.fine.dim > 1.5 * most:
                break
            base = follow_jumps(_for_one_draw(run), error.base.then(refine_uniformly(error.base.fine)))
            if (grading := _grading(run, base)).space.size > most:
                break
            finer = self._on(run, base, grading)
            change = difference_between(run.timeline, error.fine, finer.fine, {})
            sizes = [np.sqrt(one.part().cell_squares.sum()) for one in (error, finer)]
            bars = np.linalg.norm([finer.difference.stds, run.time_difference.stds, run.noise.stds], axis=0)
            share = tuning.CHECK_SETTLED_SHARE
            is_settled = (np.abs(change.answers) <= share * bars).all() and sizes[1] <= (1 + share) * sizes[0]
            weight = tuning.SETTLED_CHECK_WEIGHT if is_settled else tuning.UNSETTLED_CHECK_WEIGHT
            error = replace(finer, difference=finer.difference.widened(change, weight), last_change=change)
            if is_settled:
                break
        return replace(error, is_settled=True)

    def with_leftovers(self, stds: Mapping[str, float], causes: Mapping[str, str]) -> "TransientMeshError":
        more = np.array([stds.get(name, 0.0) for name in self.run.timeline.model.quantities])
        return replace(
            self, difference=replace(self.difference, answer_stds=np.hypot(self.difference.answer_stds, more))
        )

    def under(self, run: TimeIntegration) -> "TransientMeshError":
        """Return the error for the same run by shorter steps, on which it depends only at fronts."""
        if not run.method.has_fronts:
            return self
        again, before = self._on(run, self.base, self.grading), self.difference
        stds = {name: np.maximum(vars(before)[name], vars(again.difference)[name]) for name in _STD_FIELDS}
        return replace(again, difference=replace(again.difference, **stds), is_settled=self.is_settled)

    def _difference(self, mark: int, index: int | None = None) -> ndarray:
        """Return that of the states, or of their derivatives if the quantity of this index is one."""
        fine, coarse = (one.shifted.get(index, one) for one in (self.fine.trajectory, self.coarse))  # type: ignore[arg-type]
        return fine.state(mark) - self.grading.transfer @ coarse.state(mark)

    def part(self, time: float | None = None) -> MeshPart:
        return self._last_part if time is None else self._part(self.run.mark(time))

    def _part(self, mark: int) -> MeshPart:
        run, grading = self.run, self.grading
        conductivities = run.system.problem.conductivities.clip(min=1e-300)
        fixed = run.timeline.model.problem.on(grading.space.mesh).fixed_sides
        space = run.timeline.model.space
        inside = subcell_variances(
            self.log_variances, grading.space, self.fine.trajectory.state(mark), grading.refinement
        )
        difference, floors = self._difference(mark), Floors.of(run.method.has_fronts, grading.corners.exponents)
        part = MeshPart(space, conductivities, grading.refinement, grading.space, difference, fixed, inside, floors)
        return part.widened(_widening(grading))

    @cached_property
    def _last_part(self) -> MeshPart:
        return self._part(self.run.last)

    @property
    def differences(self) -> list[Difference]:
        return [self.difference]

    def field_indicators(self, weights: ndarray) -> ndarray:
        timeline, fields = self.run.timeline, self.base.coarse.cell_fields
        squares = np.max([self.part(time).cell_squares for time in timeline.watched_states], axis=0) * weights[fields]
        energies = self._energies(self._reference(timeline.end, tuning.ADJOINT_RATE / timeline.end), timeline.end, 1)
        return _shares(squares) + _shares(energies, squares, fields)

    def indicators(self, name: str) -> ndarray:
        """Return what each cell adds to the error in a quantity.

        That is the energy of the error there up to the quantity's time, weighted by the error of the adjoint of one
        implicit step that is as long as the quantity remembers.
        """
        timeline, summed = self.run.timeline, self.grading.refinement.sum_in_parents
        index = list(timeline.model.quantities).index(name)
        is_spread = timeline.over_time.get(name, "max") not in ("min", "max")
        time = max(float(self.fine.times[index]), timeline.shortest)
        memory = timeline.end if is_spread else float(timeline.age(np.array([time]))[0])
        rate = (2 * np.pi if timeline.spec.period else tuning.ADJOINT_RATE) / memory
        reference, space = self._reference(time, rate), timeline.model.space
        system = System(_linear_problem(self.run, time, rate), space)
        mark = self.run.timeline.kept_near(time)
        quantity = self.run.probes.refined(self.grading.refinement)[index]
        fine = quantity.linearise(reference.system, self.fine.trajectory.state(mark))
        coarse = self.run.probes.all[index].linearise(system, self.coarse.state(mark))
        if fine.site is not None:
            coarse = Functional(fine.weights @ self.grading.transfer)
        test = self.grading.transfer @ CoarseSolution(system, self.coarse.state(mark), None).adjoint(name, coarse)
        test = test if fine.lift is None else test + fine.lift
        image = reference.system.jacobian(test, True) if system.problem.is_unsymmetric else reference.system.apply(test)
        missed = reference.solve(fine.weights - image, -test, None, 3, is_transposed=True).values
        weights = summed(reference.system.operator.cell_products(missed, [missed])[0].clip(min=0))
        energies = self._energies(reference, time, 0 if is_spread else 1, index)
        unweighted = tuning.UNWEIGHTED_INDICATOR_SHARE
        shares = _shares(np.sqrt(energies * weights))
        shares = (1 - unweighted) * shares + unweighted * _shares(energies, shares, self.base.coarse.cell_fields)
        if timeline.model.problem.is_nonlinear:
            shares = _shares(shares**tuning.NONLINEAR_INDICATOR_POWER)
        return shares * 2 * self.difference.stds[index]

    def _reference(self, time: float, rate: float) -> Reference:
        space, state = self.grading.space, self.fine.trajectory.state(self.run.timeline.kept_near(time))
        problem = _linear_problem(self.run, time, rate).on(space.mesh).about(space, state)
        return Reference(problem, self.grading, self.grading.corners)

    def _energies(self, reference: Reference, time: float, of_last: float, index: int | None = None) -> ndarray:
        """Return for each of the mean's cells a mean over the states up to that time, in which the last counts more."""
        timeline = self.run.timeline
        times = timeline.watched_states
        times = times[: len(times) if timeline.spec.period else np.searchsorted(times, time - 2 * timeline.gap) + 1]
        weights = np.diff(times, prepend=0) / times[-1] * (times / times[-1]) ** of_last
        weights[np.abs(times - time).argmin()] += of_last
        total = np.zeros(self.base.coarse.n_cells)
        for weight, mark in zip(weights, timeline.mark(times).tolist(), strict=True):
            difference = self._difference(mark, index)
            energies = reference.system.operator.cell_products(difference, [difference])[0].clip(min=0)
            total += weight * np.sqrt(self.grading.refinement.sum_in_parents(energies))
        return total**2


def _widening(grading: Grading) -> float:
    """Return the whole error over what the reference finds of it. That of a grid is not graded towards its edges."""
    exponents = grading.corners.exponents
    if not has_planes(grading.space.mesh) or not (exponents < 1).any():
        return 1.0
    return 1 / float(share_found(np.median(exponents[exponents < 1]), grading.space.degree))


def _shares(sizes: ndarray, like: ndarray | None = None, fields: ndarray | None = None) -> ndarray:
    """Scale sizes to a sum of 1. Where there are several `fields`, each gets the share that it has of `like`."""
    if fields is not None and fields.any():
        sizes = sizes * (np.bincount(fields, like) / np.bincount(fields, sizes).clip(min=1e-300))[fields]
    return sizes / (sizes.sum() or 1)


def _for_one_draw(run: TimeIntegration) -> Problem:
    timeline = run.timeline
    return for_one_draw(timeline.model.problem.at_time(timeline.end - timeline.gap))


def _linear_problem(run: TimeIntegration, time: float, rate: float) -> Problem:
    timeline = run.timeline
    mark = timeline.kept_near(time)
    problem = _for_one_draw(run).at_time(max(time - timeline.gap, 0), rate)
    return problem.about(timeline.model.space, run.method.mean.state(mark))


def _grading(run: TimeIntegration, base: RefinementMap) -> Grading:
    timeline = run.timeline
    rate = tuning.REFERENCE_LAYER_RATE / timeline.shortest
    problem = with_initial_load(_linear_problem(run, timeline.sharpest, rate), rate)
    return Grading.of(problem, timeline.model.space, base)

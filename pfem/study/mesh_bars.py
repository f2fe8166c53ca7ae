"""The mesh's part of the quantities' error bars."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.estimate.dwr import SATURATED, FunctionalError, MeshError, Round
from pfem.fem.quantities import Functional, functional_for, point_site
from pfem.field.parts import gram
from pfem.field.quantity import inputs_of
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.study.result import Progress

_ADJOINT_UNKNOWNS = 20_000_000  # over all quantities; past it, plain points make do with the field's own bar
_GROWING_ROUNDS = 6
_MOST_ROUNDS = 14
_FREE_UNKNOWNS = 600_000  # over all rounds; a larger reference may be solved about three times
# A quantity needs no finer reference if the residual, weighted by the adjoint, is this share of its error. The test is
# stricter while another round is cheap.
_SURE_WHEN_SMALL, _SURE, _SMALL_UNKNOWNS = 0.12, 0.25, 30_000
_ROUNDING = 1e-9
_SMALL_STEP = 0.1  # of its standard deviation, for each of the last two rounds


class MeshBars:
    """The variance of a quantity is (Q(reference) - Q(best))² + Σ η_K², plus the field's local term at a point."""

    def __init__(self, error: MeshError, names: list[str], progress: Progress) -> None:
        self.error, self.names, self.progress = error, names, progress
        self.case = error.system.model.case
        self.diverging: dict[str, str] = {}
        self._settled = False
        self._unsettled: dict[str, float] = {}  # the error that the reference itself may have left

    def settle(self) -> bool:
        """Refine the reference until the field and each quantity have settled. True if the bars changed."""
        if self._settled or self.error.is_ample:
            return False
        self._settled, error, history = True, self.error, []
        size = before = error.round.reference.space.size
        budget = max(_FREE_UNKNOWNS, 3.5 * size) - size
        while True:
            history.append(self.differences(self.names))
            stds = np.sqrt(self.covariance(self.names).diagonal()) + self._roundings
            remaining = [self._remaining(name) for name in self.names]
            ratios = np.array([ratio for ratio, _ in remaining])
            is_open = _is_open(np.array(history), stds, ratios, _SURE_WHEN_SMALL if size < _SMALL_UNKNOWNS else _SURE)
            doubt = float(error.round.doubts.sum())
            wanted = [indicators for (_, indicators), is_wanted in zip(remaining, is_open, strict=True) if is_wanted]
            wanted += [error.round.doubts] * (doubt > SATURATED**2)
            if not any(indicators.any() for indicators in wanted):
                error.is_ample = len(history) == 1 and 0 < doubt < SATURATED**2 / 2 and bool((ratios < _SURE / 2).all())
                return len(history) > 1
            passes = 2 if len(history) > 1 and size < 1.8 * before else 1
            if len(history) > _MOST_ROUNDS or budget < size or not error.refine(wanted, passes):
                break
            del self._errors
            size, before = error.round.reference.space.size, size
            budget -= size
        if doubt > SATURATED**2:
            error.part.scale = (1 + min(doubt, 3)) ** 0.5
        left = np.maximum(np.minimum(ratios, 2) * stds, _steps_to_come(np.array(history)))
        self._unsettled = {name: left[index] for index, name in enumerate(self.names) if is_open[index]}
        self._find_divergence(np.array(history))
        return True

    def _remaining(self, name: str) -> tuple[float, ndarray]:
        """The reference's own error in a quantity, next to the mean's, and where it comes from."""
        estimate, own = self._errors[name][0], self.error.round
        if estimate.adjoint is None:
            return 0.0, np.empty(0)
        indicators = own.remaining_in(estimate.adjoint)
        return indicators.sum() / (estimate.indicators.sum() + self._roundings[self.names.index(name)] or 1), indicators

    @cached_property
    def _roundings(self) -> ndarray:
        """For each quantity, a change so small that it may come from rounding alone."""
        best = self.error.best
        weights = (functional_for(self.error.system, name, best).weights for name in self.names)
        return np.array([_ROUNDING * np.abs(own).sum() * (np.ptp(best) + 1e-3 * np.abs(best).max()) for own in weights])

    def _find_divergence(self, history: ndarray) -> None:
        """A quantity diverges if it never settled, and its last increments did not shrink."""
        if len(history) <= _GROWING_ROUNDS:
            return
        steps = np.diff(history[-_GROWING_ROUNDS - 1 :], axis=0)
        early, late = np.abs(steps.reshape(2, _GROWING_ROUNDS // 2, -1).sum(axis=1))
        steady = (np.abs(np.sign(steps).sum(axis=0)) == _GROWING_ROUNDS) & (late >= 0.9 * early)
        mesh = self.error.round.reference.space.mesh
        for index in np.flatnonzero(steady & (late > 1e-3 * np.abs(history[-1]))):
            if self.names[index] in self._unsettled:
                worst = np.array([self._remaining(self.names[index])[1].argmax()])
                place = mesh.place(positions(mesh, worst, mesh.kind.centre[None])[0])
                self.diverging[self.names[index]] = (
                    f"it keeps growing as the cells near {place} shrink. Look for a source or a boundary value that is "
                    "singular there, or a finer mesh there if the data only change very fast"
                )

    def _fine(self, own: Round, name: str) -> Functional:
        spec, site = self.case.quantities[name], None
        if spec.kind == "point":
            site = own.grading.refinement.to_fine(point_site(self.error.system.space, spec, name))
        return functional_for(own.reference.kernel, name, own.values, site)

    @cached_property
    def _errors(self) -> dict[str, tuple[FunctionalError, LocatedPoints | None]]:
        error, own = self.error, self.error.round
        found: dict[str, tuple[FunctionalError, LocatedPoints | None]] = {}
        goals = {
            used for name, spec in self.case.quantities.items() if spec.tolerance for used in inputs_of(self.case, name)
        }
        affordable = len(self.names) * own.reference.space.size <= _ADJOINT_UNKNOWNS
        for name in self.names:
            self.progress(f"measuring the mesh error of {name}")
            coarse, fine = functional_for(error.system, name, error.best), self._fine(own, name)
            if fine.site is None:
                found[name] = error.of(name, coarse, fine), None
                continue
            if affordable or name in goals:
                # An extreme may lie elsewhere in the reference, and its adjoint belongs to that place.
                there = error.of(name, Functional(fine.weights @ own.grading.transfer), fine)
                shift = float(fine.weights @ (own.values - own.difference)) - coarse(error.best)
                estimate = replace(there, difference=there.difference + shift)
            else:
                estimate = FunctionalError(fine(own.values) - coarse(error.best), np.empty(0), np.empty(0))
            found[name] = estimate, fine.site
        return found

    def indicators(self, name: str) -> ndarray:
        estimate, site = self._errors[name]
        return estimate.indicators + (0 if site is None else self.error.part.local_indicators(site))

    def differences(self, names: list[str]) -> ndarray:
        """The part of each one's error that goes with the field's d(x). Zero for those without a finite value."""
        errors = self._errors
        return self.error.part.scale * np.array([errors[name][0].difference if name in errors else 0 for name in names])

    def covariance(self, names: list[str]) -> ndarray:
        """Among these quantities. Those without a finite value get zeros, which are never shown."""
        part, refinement = self.error.part, self.error.round.grading.refinement
        differences, errors = np.zeros((len(names), 1)), self._errors
        local = [sp.csr_array((1, len(refinement.coarse.points))) for _ in names]
        contributions = {}
        for index, name in enumerate(names):
            if name in errors:
                estimate, site = errors[name]
                differences[index] = estimate.difference
                if estimate.contributions.size:
                    contributions[index] = estimate.contributions
                if site is not None:
                    local[index] = part.local_factor(refinement.to_coarse(site), part.fine.evaluation(site))
        covariance = differences * differences.T
        if contributions:
            rows = np.array(list(contributions.values()))
            covariance[np.ix_(list(contributions), list(contributions))] += rows @ rows.T
        covariance = part.scale**2 * covariance + np.diag([self._unsettled.get(name, 0.0) ** 2 for name in names])
        return covariance + gram(*[[sp.vstack(local, format="csr")]] * 2) if names else covariance


def _is_open(history: ndarray, stds: ndarray, ratios: ndarray, sure: float) -> ndarray:
    """For each quantity, whether it needs a finer reference. `history` is its distance from the mean in each round."""
    steps = np.abs(np.diff(history[-3:], axis=0))
    is_sure = (ratios <= sure) & (steps[-1:] <= 2 * _SMALL_STEP * stds).all(axis=0)
    has_stopped = (steps <= _SMALL_STEP * stds).all(axis=0) & (len(steps) == 2) & (ratios <= 2 * SATURATED)
    return ~(is_sure | has_stopped) | (_steps_to_come(history) > SATURATED * stds) & (ratios > 0)


def _steps_to_come(history: ndarray) -> ndarray:
    """What further rounds would add, if steps go on in one direction and shrink as the last two did."""
    if len(history) < 3:
        return np.zeros(history.shape[1])
    before, last = np.diff(history[-3:], axis=0)
    ratios = np.divide(last, before, out=np.zeros(len(last)), where=before * last > 0).clip(max=0.9)
    return np.abs(last) * ratios / (1 - ratios)

"""The reference of a nonlinear problem, and its adjoints. A single step with the frozen matrix would misjudge both."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.reference import Reference
from pfem.pls.corrections import Correction
from pfem.solvers.nonlinear import KEEP, LastStep, fixed_point, iterate, no_solution

_MOST_IDLE_STEPS = 8  # in which the corrections do not halve, before a new matrix is worth its cost
_ROUNDING = 1e-11  # of the largest value of a field
_REBOUND = 2  # a correction that has grown by this factor calls for one at once


class _Difference(NamedTuple):
    values: ndarray  # the reference less the mean
    residual: ndarray
    reference: Reference  # made linear there


class _ReferenceEquations:
    def __init__(self, reference: Reference, lifted: ndarray) -> None:
        self._last, self._lifted = reference, lifted
        self._least, self._idle = np.inf, 0  # the last correction that halved, and the steps since
        self._kept: tuple[_Difference, ndarray] | None = None  # the correction that judged the last step
        self.fields = reference.space.node_fields if reference.system.problem.is_unsymmetric else None

    def at(self, values: ndarray) -> _Difference:
        self._last = reference = self._last.about(self._lifted + values)
        system = reference.system
        residual = system.load - system.apply(self._lifted + values) + reference.softening.apply(values)
        return _Difference(values, system.dofs.fold(residual), reference)

    def correction(self, state: _Difference, last: LastStep | None) -> ndarray:
        if last and last is not KEEP:
            self._least, self._idle = (last.size, 0) if last.size < self._least / 2 else (self._least, self._idle + 1)
            is_stuck = self._idle > _MOST_IDLE_STEPS or last.size > _REBOUND * self._least
            if is_stuck and state.reference.use_own_matrix():
                self._kept, self._least = None, np.inf
        if self._kept is None or self._kept[0] is not state:
            self._kept = state, self._solved(state)
        return self._kept[1]

    def _solved(self, state: _Difference) -> ndarray:
        residual = state.residual
        if np.isfinite(residual @ residual):
            found = state.reference.solve(residual, 0 * residual, None, 2).values
            if found.any() or not residual.any():  # or else the solve has broken down
                return found
        return np.full(len(residual), np.inf)


def balanced_reference(
    reference: Reference, lifted: ndarray, first: Correction, slack: float = 1.0
) -> tuple[Reference, Correction]:
    """Iterate a first difference until it solves the nonlinear equations, and freeze the reference there."""
    equations, dofs = _ReferenceEquations(reference, lifted), reference.system.dofs
    space = reference.space
    noise = _ROUNDING * space.by_field(np.abs(lifted), np.max)

    def allowed(difference: ndarray) -> Any:
        # Its largest entries, at a singularity, say little about the rest.
        typical = space.by_field(np.abs(difference), lambda sizes: np.sqrt(sizes.max() * sizes.mean()))
        return space.at_nodes(slack * tuning.NONLINEAR_REFERENCE_RTOL * typical + noise)

    found = iterate(equations, first.values, allowed, tuning.NONLINEAR_REFERENCE_STEPS)
    if not found.is_converged:
        start = first.values - dofs.expand(dofs.unknowns_of(first.values))
        found = iterate(equations, start, allowed, 3 * tuning.NONLINEAR_REFERENCE_STEPS, 0)
    if not found.is_converged:
        raise no_solution(found, reference.space, lifted, " on the finer mesh that measures the error")
    return found.state.reference, Correction(found.state.values, found.state.residual, first.steps)


def true_correction(
    reference: Reference, load: ndarray, lifted: ndarray, held: ndarray, slack: float
) -> tuple[ndarray, ndarray]:
    """Return an adjoint's correction by the transposed Jacobian, and the load that the frozen matrix answers."""
    rest, dofs = reference.system.jacobian_rest, reference.system.dofs
    is_exact = reference.system.problem.is_affine
    inner_slack, noise = slack if is_exact else 3, _ROUNDING * reference.space.by_field(np.abs(lifted), np.max)

    def frozen_load(correction: ndarray) -> ndarray:
        return load.copy() if rest is None else load - rest.apply(lifted + correction, is_transposed=True)

    def correct(correction: ndarray) -> ndarray:
        residual = dofs.fold(frozen_load(correction)) - reference.apply(correction)
        step = reference.solve(residual, 0 * held, None, inner_slack, is_transposed=True).values
        # Where the mean's adjoint is exact, the whole correction is rounding, and would never settle.
        return step * (reference.space.by_field(np.abs(step), np.max) > noise).any()

    start, rtol = held - dofs.expand(dofs.unknowns_of(held)), 2 * slack * tuning.NONLINEAR_REFERENCE_RTOL
    fields, units = reference.space.node_fields, reference.system.field_units(is_adjoint=True)
    correction = start + correct(start) if is_exact else fixed_point(correct, start, rtol, fields=fields, units=units)
    return correction, frozen_load(correction)

"""The reference of a nonlinear problem, and its adjoints. A single step with the frozen matrix would misjudge both."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.estimate.loose_solve import LooseSolution
from pfem.estimate.reference import Reference
from pfem.fem.iteration import fixed_point, iterate, no_solution
from pfem.parallel.cached import cached_property

_SETTLED = 0.05  # the last step, next to the whole difference; the adjoint times the residual makes up for the rest
_MOST_STEPS = 60


@dataclass(frozen=True, eq=False)
class _Frozen:
    reference: Reference
    lifted: ndarray
    difference: ndarray

    @cached_property
    def residual(self) -> ndarray:
        system, softening = self.reference.system, self.reference.softening
        return system.dofs.fold(system.load - system.apply(self.lifted + self.difference) + softening @ self.difference)

    def correction(self) -> ndarray:
        residual = self.residual
        if np.isfinite(residual @ residual):
            found = self.reference.solve(residual, 0 * residual, None, 2).values
            if found.any() or not residual.any():  # or else the solve has broken down
                return found
        return np.full(len(residual), np.inf)


def balanced_reference(
    reference: Reference, lifted: ndarray, first: LooseSolution, slack: float = 1.0
) -> tuple[Reference, LooseSolution]:
    """From a first difference to one that solves the nonlinear equations, and the reference that is frozen there."""
    last, dofs = reference, reference.system.dofs
    noise = 1e-11 * float(np.abs(lifted).max())

    def about(difference: ndarray) -> _Frozen:
        nonlocal last
        last = last.about(lifted + difference)
        return _Frozen(last, lifted, difference)

    def allowed(difference: ndarray) -> float:
        # Its largest entries, at a singularity, say little about the rest.
        return slack * _SETTLED * float(np.sqrt(np.abs(difference).max() * np.abs(difference).mean())) + noise

    found = iterate(about, first.values, allowed, _MOST_STEPS)
    if not found.is_converged:
        found = iterate(about, first.values - dofs.expand(dofs.unknowns_of(first.values)), allowed, 3 * _MOST_STEPS, 0)
    if not found.is_converged:
        raise no_solution(found, reference.space, lifted, " on the finer mesh that measures the error")
    return found.frozen.reference, LooseSolution(found.values, found.frozen.residual, first.steps)


def true_correction(
    reference: Reference, load: ndarray, lifted: ndarray, held: ndarray, slack: float
) -> tuple[ndarray, ndarray]:
    """The correction of an adjoint by the transposed Jacobian, and the load that the frozen matrix then answers."""
    rest, dofs = reference.system.jacobian_rest, reference.system.dofs

    def frozen_load(correction: ndarray) -> ndarray:
        return load.copy() if rest is None else load - rest.transposed(lifted + correction)

    def correct(correction: ndarray) -> ndarray:
        residual = dofs.fold(frozen_load(correction)) - reference.apply(correction)
        return reference.solve(residual, 0 * held, None, 3).values

    correction = fixed_point(correct, held - dofs.expand(dofs.unknowns_of(held)), 2 * slack * _SETTLED, 20)
    return correction, frozen_load(correction)

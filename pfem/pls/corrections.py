"""Solves that need no belief, since their error shows in the residual of an outer iteration or in a bar."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.pls._krylov import conjugate_steps, minimal_steps
from pfem.pls._system import too_ill_conditioned

MOST_STEPS = 2000  # a last resort, for a system too large to factorise
_LAST_STEP = 3  # times the tolerance, for the last step: a smooth error shows there, and not in the residual
_WITHOUT_STEP = 1e-3  # of the tolerance: so small a residual is enough by itself


@dataclass(frozen=True, eq=False)
class Correction:
    values: ndarray
    residual: ndarray
    steps: int = 0  # of the last solve that had no guess; 0 for a direct one
    is_converged: bool = True

    def checked(self) -> ndarray:
        """Return the values, or raise `InputError` if the iteration ran out of steps."""
        if not self.is_converged:
            raise too_ill_conditioned()
        return self.values


def solve_loosely(
    apply: Callable[[ndarray], ndarray],
    precondition: Callable[[ndarray], ndarray],
    x: ndarray,
    residual: ndarray,
    settled: float,
    guess: tuple[ndarray, int] | None = None,
    most_steps: int = MOST_STEPS,
    weights: ndarray | None = None,
) -> Correction:
    """Improve x and its residual in place, until the last third of the steps adds only `settled` of the whole.

    That is tested in energy and in size, since smooth error shows only in size. `guess` is the change that solved a
    nearby problem, and how many steps that took. `weights` are those of the unknowns in the size.
    """

    def square(values: ndarray) -> float:
        return float(values @ (values if weights is None else weights * values))

    energies, sizes, known, fewest = [], [], 0.0, 3
    if guess is not None and guess[0].any():
        image = apply(guess[0])
        length = float(residual @ guess[0]) / float(guess[0] @ image)
        known, fewest = length * float(residual @ guess[0]), max(guess[1] // 4, 1)
        x += length * guess[0]
        residual -= length * image
    count, is_small = 0, False
    with suppress(InputError):  # a residual at the level of rounding can make the iteration break down
        for count, step in enumerate(islice(conjugate_steps(apply, precondition, residual), most_steps), 1):
            x += step.change
            energies.append(step.length * step.energy)
            sizes.append(square(step.change))
            last, share = max(count // 3, 1), (settled if count >= 3 else settled / 2) ** 2
            is_small = sum(energies[-last:]) <= share * (known + sum(energies))
            is_small = is_small and sum(sizes[-last:]) <= share * square(x)
            if count >= fewest and is_small:
                break
    return Correction(x, residual, max(count, guess[1] if guess else 0), is_small or count < most_steps)


def solve_to(
    apply: Callable[[ndarray], ndarray],
    precondition: Callable[[ndarray], ndarray],
    load: ndarray,
    start: ndarray | None,
    rtol: float,
    most_steps: int = MOST_STEPS,
) -> Correction:
    """Solve by conjugate gradients, until the residual is this share of the load."""
    x = np.zeros(len(load)) if start is None else start.copy()
    residual, target = load - apply(x) if x.any() else load.copy(), rtol * np.linalg.norm(load)
    steps, count = islice(conjugate_steps(apply, precondition, residual), most_steps), 0
    while np.linalg.norm(residual) > target and (step := next(steps, None)):
        x += step.change
        count += 1
    return Correction(x, residual, count, bool(np.linalg.norm(residual) <= target))


def solve_unsymmetric(
    apply: Callable[[ndarray], ndarray],
    precondition: Callable[[ndarray], ndarray],
    load: ndarray,
    weights: ndarray,
    rtol: float,
    most_steps: int = MOST_STEPS,
) -> Correction:
    """Solve by conjugate residuals, until the weighted residual and the last step are both this share of the whole."""
    x, residual, count, is_done = np.zeros(len(load)), load.copy(), 0, False
    target, steps = rtol * np.linalg.norm(weights * load), minimal_steps(apply, precondition, residual, weights)
    with suppress(InputError):  # a residual at the level of rounding can make the iteration break down
        for step in islice(steps, most_steps):
            x, count = x + step.change, count + 1
            is_small = np.linalg.norm(step.change) <= _LAST_STEP * rtol * np.linalg.norm(x)
            if is_done := bool(np.linalg.norm(weights * residual) <= target * (1 if is_small else _WITHOUT_STEP)):
                break
    return Correction(
        x, residual, count, is_done or bool(np.linalg.norm(weights * residual) <= target and count < most_steps)
    )

"""Conjugate gradients to about one digit, which is all that an error bar needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.errors import InputError
from pfem.parallel.sparse import multiplier
from pfem.pls import conjugate_steps

MOST_STEPS = 2000  # a last resort, for a system too large to factorise


@dataclass(frozen=True, eq=False)
class LooseSolution:
    values: ndarray
    residual: ndarray
    steps: int  # of the last solve that had no guess; 0 for a direct one


def solve_loosely(
    apply: Callable[[ndarray], ndarray],
    precondition: Callable[[ndarray], ndarray],
    x: ndarray,
    residual: ndarray,
    settled: float,
    guess: tuple[ndarray, int] | None = None,
    most_steps: int = MOST_STEPS,
) -> LooseSolution:
    """Improve x and its residual in place, until the last third of the steps adds only `settled` of the whole.

    That is tested in energy and in size, since smooth error shows only in size. `guess` is the change that solved a
    nearby problem, and how many steps that took.
    """
    energies, sizes, known, fewest = [], [], 0.0, 3
    if guess is not None and guess[0].any():
        image = apply(guess[0])
        length = float(residual @ guess[0]) / float(guess[0] @ image)
        known, fewest = length * float(residual @ guess[0]), max(guess[1] // 4, 1)
        x += length * guess[0]
        residual -= length * image
    count = 0
    with suppress(InputError):  # a residual at the level of rounding can make the iteration break down
        for count, step in enumerate(islice(conjugate_steps(apply, precondition, residual), most_steps), 1):
            x += step.change
            energies.append(step.length * step.energy)
            sizes.append(float(step.change @ step.change))
            last, share = max(count // 3, 1), (settled if count >= 3 else settled / 2) ** 2
            is_small = sum(energies[-last:]) <= share * (known + sum(energies)) and sum(sizes[-last:]) <= share * (
                x @ x
            )
            if count >= fewest and is_small:
                break
    return LooseSolution(x, residual, max(count, guess[1] if guess else 0))


def solve_to(
    A: sp.csr_array, precondition: Callable[[ndarray], ndarray], load: ndarray, start: ndarray | None, rtol: float
) -> ndarray:
    """A⁻¹ load, until the residual is this share of the load."""
    x = np.zeros(len(load)) if start is None else start.copy()
    residual, target = load - A @ x if x.any() else load.copy(), rtol * np.linalg.norm(load)
    steps = islice(conjugate_steps(multiplier(A), precondition, residual), MOST_STEPS)
    while np.linalg.norm(residual) > target and (step := next(steps, None)):
        x += step.change
    return x

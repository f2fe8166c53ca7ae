"""Conjugate gradients to about one digit, which is all that an error bar needs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

MOST_STEPS = 2000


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
    direction, previous = np.zeros(x.size), 1.0
    for count in range(1, most_steps + 1):
        preconditioned = precondition(residual)
        product = float(residual @ preconditioned)
        if product <= 0:
            break
        direction *= product / previous
        direction += preconditioned
        image = apply(direction)
        length, previous = product / float(direction @ image), product
        x += np.multiply(direction, length, out=preconditioned)
        residual -= np.multiply(image, length, out=image)
        energies.append(length * product)
        sizes.append(float(preconditioned @ preconditioned))
        last, share = max(count // 3, 1), (settled if count >= 3 else settled / 2) ** 2
        is_small = sum(energies[-last:]) <= share * (known + sum(energies)) and sum(sizes[-last:]) <= share * (x @ x)
        if count >= fewest and is_small:
            break
    return LooseSolution(x, residual, max(count, guess[1] if guess else 0))

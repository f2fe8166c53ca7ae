"""The steps of conjugate gradients, and of conjugate residuals for a matrix that is not symmetric."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pfem.pls._checks import not_positive_definite

_DIRECTIONS = 25  # that conjugate residuals keep before they start afresh; each costs two vectors

Preconditioner = Callable[[np.ndarray], np.ndarray]


class ConjugateStep(NamedTuple):
    change: np.ndarray  # of the solution
    energy: float  # rᵀM r before the step, with M the preconditioner, or the weighted square of r
    length: float  # the multiple of the search direction that was taken


def conjugate_steps(
    apply: Preconditioner, precondition: Preconditioner, residual: np.ndarray, subject: str = "A"
) -> Iterator[ConjugateStep]:
    """Yield each step of preconditioned conjugate gradients. The caller adds them up, and decides when to stop.

    Args:
        apply: x ↦ A x, for vectors (n,).
        precondition: r ↦ M r, with M near A⁻¹.
        residual: (n,), which is updated in place.
        subject: what to blame if M is not positive definite.

    >>> steps = conjugate_steps(lambda x: np.array([1, 4]) * x, np.asarray, np.array([4.0, 4.0]))
    >>> (next(steps).change + next(steps).change).round(6).tolist()
    [4.0, 1.0]
    """
    direction, previous = np.zeros(residual.size), 1.0
    while residual.any():
        action = precondition(residual)
        energy = float(action @ residual)
        if not 0 < energy < np.inf:
            raise not_positive_definite(subject)
        direction *= energy / previous
        direction += action
        image = apply(direction)
        curvature = float(direction @ image)
        if not curvature > 0:
            raise not_positive_definite()
        length = energy / curvature
        residual -= length * image
        previous = energy
        yield ConjugateStep(length * direction, energy, length)


def minimal_steps(
    apply: Preconditioner, precondition: Preconditioner, residual: np.ndarray, weights: np.ndarray | float = 1.0
) -> Iterator[ConjugateStep]:
    """Yield each step of generalised conjugate residuals, which give what GMRES does and need no symmetry.

    The arguments are those of `conjugate_steps`. Each step makes the norm of `weights * residual` least.

    >>> steps = minimal_steps(lambda x: np.array([[2, 1], [0, 1]]) @ x, np.asarray, np.array([4.0, 2.0]))
    >>> (next(steps).change + next(steps).change).round(6).tolist()
    [1.0, 2.0]
    """
    directions, images = np.empty((2, _DIRECTIONS, residual.size))
    count = 0
    while residual.any():
        weighted, direction = weights * residual, precondition(residual)
        image = weights * apply(direction)
        shares = images[:count] @ image
        direction, image = direction - shares @ directions[:count], image - shares @ images[:count]
        if not 0 < (size := float(np.linalg.norm(image))) < np.inf:
            raise not_positive_definite()
        directions[count], images[count] = direction / size, image / size
        length = float(images[count] @ weighted)
        step = ConjugateStep(length * directions[count], float(weighted @ weighted), length / size)
        residual -= length * images[count] / weights
        count = (count + 1) % _DIRECTIONS
        yield step

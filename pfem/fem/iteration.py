"""Solving a nonlinear or a nonsymmetric system by corrections from a symmetric one."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy import ndarray

from pfem.errors import InputError, NoSolution
from pfem.fem.space import Space

_DEPTH = 5  # of Anderson acceleration
_OVERSHOOT = 0.5  # a step is shortened if the residual along it turns round by more than this share
_MOST_SHORTENINGS = 40
_STALLED = 12  # iterations without a smaller correction
_RUNAWAY = 1e12  # times the first correction


class Anderson:
    """Combines the last few corrections so that they would cancel best."""

    def __init__(self, depth: int = _DEPTH) -> None:
        self._history: deque[tuple[ndarray, ndarray]] = deque(maxlen=depth + 1)

    def step(self, values: ndarray, correction: ndarray) -> ndarray:
        earlier = list(self._history)[1:] if len(self._history) == self._history.maxlen else list(self._history)
        self._history.append((values, correction))
        if not earlier:
            return correction
        changes = np.array([correction - old for _, old in earlier])
        products = changes @ changes.T
        if not np.isfinite(products).all():
            return correction
        sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
        scaled = products / sizes / sizes[:, None]
        shares = np.linalg.lstsq(scaled, changes @ correction / sizes, rcond=1e-12)[0] / sizes
        step = correction - shares @ changes
        for share, (old, _) in zip(shares, earlier, strict=True):
            step -= share * (values - old)
        return step


def fixed_point(correct: Callable[[ndarray], ndarray], values: ndarray, rtol: float, most: int = 80) -> ndarray:
    """For a linear system: corrects the values until a correction is this share of them.

    >>> fixed_point(lambda x: 1 - 4 * x, np.zeros(1), 1e-9).round(6).tolist()
    [0.25]
    """
    anderson = Anderson(4 * _DEPTH)
    for _ in range(most):
        correction = correct(values)
        values = values + anderson.step(values, correction)
        if np.linalg.norm(correction) <= rtol * np.linalg.norm(values):
            break
    return values


class Frozen(Protocol):
    """The equations, made linear about some values."""

    @property
    def residual(self) -> ndarray: ...

    def correction(self) -> ndarray:
        """About A⁻¹ residual."""


Linear = TypeVar("Linear", bound=Frozen)


@dataclass(frozen=True, eq=False)
class Iterated(Generic[Linear]):
    values: ndarray
    frozen: Linear
    next_step: ndarray  # which estimates the error that is left
    sizes: list[float]  # the largest entry of each correction
    is_converged: bool


def iterate(
    about: Callable[[ndarray], Linear],
    values: ndarray,
    allowed: Callable[[ndarray], float],
    most: int,
    depth: int = _DEPTH,
    frozen: Linear | None = None,
) -> Iterated[Linear]:
    """Until no entry of a step is larger than is `allowed` for the values. `frozen` is about the first, if known.

    No step goes against the residual, so that an unstable solution repels the iteration as it would the real body.
    """
    frozen, anderson, sizes = frozen or about(values), Anderson(depth), list[float]()
    with np.errstate(all="ignore"):
        while True:
            correction = frozen.correction()
            sizes.append(float(np.abs(correction).max(initial=0)))
            if not sizes[-1] <= _RUNAWAY * max(sizes[0], allowed(values) if len(sizes) == 1 else 0):
                return Iterated(values, frozen, correction, sizes, False)
            step = anderson.step(values, correction)
            step = step if step @ frozen.residual > 0 else correction
            is_converged = max(sizes[-1], np.abs(step).max(initial=0)) <= allowed(values)
            has_stalled = len(sizes) - np.argmin(sizes) > _STALLED and min(sizes) <= 1e4 * allowed(values)
            # It may have run away since, and what is allowed may have grown with it.
            has_stalled = has_stalled and sizes[-1] <= min(1e7 * allowed(values), max(sizes[0], 3 * min(sizes)))
            found = (
                None if is_converged or has_stalled or len(sizes) > most else _line_search(about, values, step, frozen)
            )
            if found is None:
                return Iterated(values, frozen, step, sizes, bool(is_converged or has_stalled))
            values, frozen = found


def _line_search(
    about: Callable[[ndarray], Linear], values: ndarray, step: ndarray, frozen: Linear
) -> tuple[ndarray, Linear] | None:
    slope, length = float(step @ frozen.residual), 1.0
    for _ in range(_MOST_SHORTENINGS):
        try:
            trial = about(moved := values + length * step)
            there = float(step @ trial.residual)
        except InputError:  # a coefficient has no valid value there
            there = np.nan
        if there >= -_OVERSHOOT * abs(slope) and np.isfinite(there):
            return moved, trial
        length *= float(np.clip(slope / (slope - there), 0.25, 0.8)) if np.isfinite(there) and slope > 0 else 0.25
    return None


def no_solution(found: Iterated, space: Space, base: ndarray | float = 0.0, context: str = "") -> NoSolution:
    """What was seen. The values are counted from `base`."""
    node = np.abs(found.next_step).argmax() if np.isfinite(found.next_step).all() else np.abs(found.values).argmax()
    place, sizes = space.mesh.place(space.points[node]), found.sizes
    if not sizes[-1] <= 10 * min(sizes):
        seen = f"u ran away, and passed {(base + found.values)[node]:.3g} at {place} after {len(sizes)} steps"
        cure = "The gains outgrow the losses, as in thermal runaway. Lower the source, or add cooling"
        cure += ". If the model is only close to that, a finer mesh may find its solution" * bool(context)
    else:
        seen = f"after {len(sizes)} steps, u still changed by {sizes[-1]:.3g} at {place}"
        cure = "Smooth any step in a coefficient of u, refine the mesh, or give [solver] a `start`"
    return NoSolution(f"No steady solution was found{context}: {seen}. {cure}.")

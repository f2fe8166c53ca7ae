"""Solving a nonlinear or a nonsymmetric system by corrections from a symmetric one. Steps in time use it too."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy import ndarray

from pfem.errors import InputError, NoSolution
from pfem.fem.space import Space

_DEPTH = 5  # of Anderson acceleration
_OVERSHOOT = 0.3  # a step is shortened if the residual along it turns round by more than this share
_MOST_SHORTENINGS = 30
_SHORT_STEP = 1e-3  # of the range of each field: such a step is not worth a solve to check it
_STALLED = 12  # iterations without a smaller correction
_RUNAWAY = 1e11  # times the first correction, for the way that the values have gone
_SLIGHT_FIELD = 1e-3  # of the largest field, in the units of each: the least that a field is measured against
_SLOW_FACTOR = 100  # an iteration that does not halve its corrections may have this many of them still to go
_ROUNDING = 1e-8  # of the values: smaller corrections that do not halve come from rounding


class Anderson:
    """Anderson's acceleration, which combines the last few corrections so that they would cancel best."""

    def __init__(self, depth: int = _DEPTH) -> None:
        self._history: deque[tuple[ndarray, ndarray]] = deque(maxlen=depth + 1)

    def step(self, values: ndarray, correction: ndarray, weights: ndarray | float = 1.0) -> ndarray:
        earlier = list(self._history)[1:] if len(self._history) == self._history.maxlen else list(self._history)
        self._history.append((values, correction))
        if not earlier:
            return correction
        changes = np.array([correction - old for _, old in earlier])
        weighted = changes * weights**2 if np.ndim(weights) else changes
        products = weighted @ changes.T
        if not np.isfinite(products).all():
            return correction
        sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
        scaled = products / sizes / sizes[:, None]
        shares = np.linalg.lstsq(scaled, weighted @ correction / sizes, rcond=1e-12)[0] / sizes
        step = correction - shares @ changes
        for share, (old, _) in zip(shares, earlier, strict=True):
            step -= share * (values - old)
        return step


def sizes_by_field(fields: ndarray, *vectors: ndarray, otherwise: float = 1.0) -> ndarray:
    """Return, for each entry, the largest that the vectors have in its field, unless that is zero."""
    sizes = [
        max(np.abs(one[fields == field]).max(initial=0) for one in vectors)
        for field in range(fields.max(initial=0) + 1)
    ]
    return np.where(np.array(sizes) > 1e-150, sizes, otherwise)[fields]


def fixed_point(
    correct: Callable[[ndarray], ndarray],
    values: ndarray,
    rtol: float,
    most: int = 200,
    fields: ndarray | None = None,
    units: ndarray | None = None,
) -> ndarray:
    """Solve a linear system, by correcting the values until a correction is this share of them.

    `fields` has the field of each entry. `units` has a size for each field, or zero: one that is slight against the
    others by those may be all rounding, and is not asked to settle.

    >>> fixed_point(lambda x: 1 - 4 * x, np.zeros(1), 1e-9).round(6).tolist()
    [0.25]
    """
    anderson = Anderson(4 * _DEPTH)
    for _ in range(most):
        correction = correct(values)
        weights: Any = 1.0
        if fields is not None and fields.any() and units is not None:
            sizes, unit = sizes_by_field(fields, values, correction, otherwise=0.0), units[fields]
            sizes = np.maximum(sizes, _SLIGHT_FIELD * unit * (sizes / np.where(unit > 0, unit, np.inf)).max())
            weights = 1 / np.where(sizes > 0, sizes, 1)
        values = values + anderson.step(values, correction, weights)
        if np.linalg.norm(weights * correction) <= rtol * np.linalg.norm(weights * values):
            return values
    raise NoSolution(
        f"The Jacobian could not be solved with in {most} steps, so the solution's error is not known. The model is at "
        "the edge of having no solution, or a coefficient changes too steeply with u for these cells. Refine the mesh."
    )


class Iterate(Protocol):
    @property
    def values(self) -> ndarray: ...

    @property
    def residual(self) -> ndarray:
        """What is left of the load."""


State = TypeVar("State", bound=Iterate)


class LastStep(NamedTuple):
    """The last step of an iteration, by which the equations judge whether their matrix still serves."""

    change: ndarray
    size: float  # the largest entry of the correction that it came from
    contraction: float  # that size over the one before, or infinity if the step was shortened


KEEP = LastStep(np.empty(0), np.inf, 0.0)  # asks for a correction by the matrix as it is


class Equations(Protocol[State]):
    # The field of each node, where the matrix is not symmetric. Steps are then judged by corrections, not by energy.
    fields: ndarray | None

    def at(self, values: ndarray) -> State:
        """Evaluate the residual, or raise `InputError` where there is none."""

    def correction(self, state: State, last: LastStep | None) -> ndarray:
        """Return about A⁻¹ residual, for an A near the Jacobian."""


@dataclass(frozen=True, eq=False)
class Iterated(Generic[State]):
    state: State
    next_step: ndarray  # which estimates the error that is left
    sizes: list[float]  # the largest entry of each correction
    is_converged: bool


def iterate(
    equations: Equations[State],
    values: ndarray,
    allowed: Callable[[ndarray], Any],
    most: int,
    depth: int = _DEPTH,
    fewest: int = 0,
) -> Iterated[State]:
    """Take between `fewest` and `most` steps, until no entry of the next is larger than is `allowed` for the values.

    No step goes against the residual, so that an unstable solution repels the iteration as it would the real body.
    """
    anderson, sizes, last, units = Anderson(depth), list[float](), None, _Units(equations.fields)
    with np.errstate(all="ignore"):  # an iterate may stray far
        now, first_limit = equations.at(values), np.min(allowed(values))
        while True:
            step = correction = equations.correction(now, last)
            weights, limits, before = units.weights(now.values, correction), allowed(now.values), sizes[-1:] or [np.inf]
            size = float(np.abs(weights * correction).max(initial=0))
            # Each field has its own limit, of which the one that is furthest from being met counts.
            limit = (
                size / (np.abs(correction / (limits + 1e-300)).max() or 1)
                if np.ndim(limits)
                else limits * np.max(weights)
            )
            sizes.append(size)
            way = size + (depth and np.abs(weights * (now.values - values)).max())
            if not way <= _RUNAWAY * max(sizes[0], first_limit if equations.fields is None else 1) or size == np.inf:
                return Iterated(now, correction, sizes, False)
            # A step must have a positive product with this.
            downhill = now.residual if equations.fields is None else weights**2 * correction
            if depth:
                step = anderson.step(now.values, correction, weights)
                step = step if step @ downhill > 0 else correction
                is_done = max(size, np.abs(weights * step).max(initial=0)) <= limit
            else:
                is_slow, rounding = size >= before[0] / 2, _ROUNDING * np.abs(weights * now.values).max()
                is_done = size <= (max(limit / _SLOW_FACTOR, rounding) if is_slow else limit)
            is_done = len(sizes) > fewest and (is_done or _has_stalled(sizes, limit))
            if is_done or len(sizes) > most:
                return Iterated(now, step, sizes, bool(is_done))
            now, length = _line_search(equations, now, step, float(step @ downhill), weights)
            last = LastStep(
                length * step, size / np.max(weights), size / (before[0] or np.inf) if length == 1 else np.inf
            )


class _Units:
    """Weights that make the fields alike in size. They settle once a change has had time to pass through them all."""

    def __init__(self, fields: ndarray | None) -> None:
        self._fields, self._left = fields, 0 if fields is None else int(fields.max(initial=0)) + 3
        self._sizes = np.zeros(max(self._left - 2, 0))
        self._weights: ndarray | float = 1.0

    def weights(self, values: ndarray, correction: ndarray) -> Any:
        if self._left and np.isfinite(correction).all():
            self._left -= 1
            for field in range(len(self._sizes)):
                own, change = values[self._fields == field], correction[self._fields == field]
                self._sizes[field] = max(np.ptp(own), np.abs(change).max(), _ROUNDING * np.abs(own).max())
            self._weights = 1 / np.where(self._sizes > 1e-100, self._sizes, 1.0)[self._fields]
        return self._weights


def _has_stalled(sizes: list[float], allowed: float) -> bool:
    """Return whether noise keeps the corrections a little over what is allowed."""
    if len(sizes) <= _STALLED or len(sizes) - np.argmin(sizes) <= _STALLED or min(sizes) > 1e4 * allowed:
        return False
    # It may have run away since, and what is allowed may have grown with it.
    return sizes[-1] <= min(1e7 * allowed, max(sizes[0], 3 * min(sizes)))


def _line_search(
    equations: Equations[State], now: State, step: ndarray, first: float, weights: Any
) -> tuple[State, float]:
    """Take the whole step, or so much of it that the residual, or its correction, has next to nothing along it."""

    def along_step(state: State) -> float:
        if equations.fields is None:
            return float(step @ state.residual)
        is_short = np.abs(weights * step).max() < _SHORT_STEP
        return 0.0 if is_short else float(step @ (weights**2 * equations.correction(state, KEEP)))

    low, at_low, high, at_high, length, found = 0.0, first, 1.0, -np.inf, 1.0, None
    for count in range(_MOST_SHORTENINGS):
        try:
            found = equations.at(now.values + length * step), length
            along = float(np.nan_to_num(along_step(found[0]), nan=-np.inf, neginf=-np.inf))
        except InputError:  # a coefficient has no value there
            if found is None and count == _MOST_SHORTENINGS - 1:
                raise
            along = -np.inf
        if (first <= 0 and along > -np.inf) or (abs(along) if count else -along) <= _OVERSHOOT * first:
            break
        if along < 0:
            high, at_high = length, along
        else:
            low, at_low = length, along
        length = low + (high - low) * min(max(at_low / (at_low - at_high), 0.15), 0.85)
    assert found is not None
    return found


def no_solution(found: Iterated, space: Space, base: ndarray | float = 0.0, context: str = "") -> NoSolution:
    """Return the error that says what was seen. The values are counted from `base`."""
    node = (
        np.abs(found.next_step).argmax() if np.isfinite(found.next_step).all() else np.abs(found.state.values).argmax()
    )
    place, sizes = space.mesh.place(space.points[node]), found.sizes
    if sizes == [np.inf]:
        seen = "nothing holds the level of u under these loads"
        cure = "Check their signs, give a wall a `value` or an `h`, or give [solver] a `start`"
    elif not sizes[-1] <= 10 * min(sizes):
        seen = f"u ran away, and passed {(base + found.state.values)[node]:.3g} at {place} after {len(sizes)} steps"
        cure = "The gains outgrow the losses, as in thermal runaway. Lower the source, or add cooling"
        cure += ". If the model is only close to that, a finer mesh may find its solution" * bool(context)
    else:
        seen = f"after {len(sizes)} steps, u still changed by {sizes[-1]:.3g} at {place}"
        cure = "Smooth any step in a coefficient of u, refine the mesh, or give [solver] a `start`"
    return NoSolution(f"No steady solution was found{context}: {seen}. {cure}.")

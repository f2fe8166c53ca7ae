"""One step of Kennedy and Carpenter's L-stable ESDIRK of order 4, and the implicit solves that it is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.parallel.threads import stop_if_unwanted
from pfem.transient.equations import Balance, Equations
from pfem.transient.operators import Solve, Solvers

GAMMA = 1 / 4
# The rows below the diagonal. The last one, with GAMMA, is the weights.
TABLEAU = (
    (1 / 4,),
    (8611 / 62500, -1743 / 31250),
    (5012029 / 34652500, -654441 / 2922500, 174375 / 388108),
    (15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912),
    (82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211),
)
SHARES = np.array([0, 1 / 2, 83 / 250, 31 / 50, 17 / 20, 1])
WEIGHTS = np.array([*TABLEAU[-1], GAMMA])
EMBEDDED = np.array(
    [4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912, -3700637 / 11593932, 61727 / 225920]
)
_MOST_ITERATIONS, _MOST_SHORTENINGS = 60, 25
_SLOW = 0.15  # a correction that is more than this share of the last calls for a new matrix
_OVERSHOOT = 0.3  # of the slope along a correction: if it turns by more, the correction is shortened
# Of an iterative solve. One that only sizes an error needs a digit, and a frozen matrix is worth only two.
_SIZING_RTOL, _FROZEN_RTOL, _EXACT_RTOL = 0.05, 1e-2, 1e-4
_ROUNDING = 1e-12  # of the values


def _guessing(stage: int) -> ndarray:
    """The weights of the earlier stages in a polynomial through the first and the last two, at this one."""
    used, weights = [0, *range(1, stage)[-2:]], np.zeros(stage)
    weights[used] = np.linalg.solve(np.vander(SHARES[used], increasing=True).T, SHARES[stage] ** np.arange(len(used)))
    return weights


_ROWS = [(np.array(row), _guessing(stage), float(SHARES[stage])) for stage, row in enumerate(TABLEAU, 1)]


class Stuck(Exception):
    """An implicit solve that has not converged, perhaps for a reason that the user can mend."""

    def __init__(self, cause: str | None = None) -> None:
        self.cause = cause


@dataclass(frozen=True, eq=False)
class Stage:
    time: float
    balance: Balance
    slope: ndarray  # of the content
    left: ndarray  # the correction that the iteration would have made next


class StageSolver:
    def __init__(self, equations: Equations) -> None:
        self.equations, self.solves, self._rate = equations, 0, -1.0
        self._solvers = Solvers(equations.pattern, equations.system)
        self._solver: Solve = lambda load, _: load

    def _refresh(self, time: float, values: ndarray, rate: float, reach: ndarray | None) -> None:
        self._rate = -1.0
        try:
            self._solver = self._solvers.of(self.equations.matrix(time, values, rate, reach))
        except RuntimeError:  # an exactly singular factor
            raise Stuck from None
        self._rate = rate

    def correction(self, residual: ndarray, rtol: float = _SIZING_RTOL) -> ndarray:
        dofs = self.equations.dofs
        self.solves += 1
        return dofs.expand(self._solver(dofs.fold(-residual).take(dofs.free), rtol))

    def solve(
        self, time: float, guess: ndarray, rate: float, known: ndarray, allowed: Callable[[ndarray], float]
    ) -> Stage:
        """`allowed` gives, for a state, the largest correction that may be left out."""
        stop_if_unwanted()
        try:
            with np.errstate(all="ignore"):  # an iterate may stray far
                return self._iterate(time, guess, rate, known, allowed)
        except InputError as error:
            raise Stuck(str(error)) from None

    def _iterate(
        self, time: float, guess: ndarray, rate: float, known: ndarray, allowed: Callable[[ndarray], float]
    ) -> Stage:
        equations, last, reach = self.equations, np.inf, None
        tightest = _EXACT_RTOL if equations.is_constant else _FROZEN_RTOL
        now = equations.balance(time, equations.constrained(time, guess), rate, known)
        allowance = allowed(now.values)
        is_stale = abs(rate - self._rate) > (1e-9 if equations.is_constant else _SLOW / 2) * rate
        for count in range(_MOST_ITERATIONS):
            if is_stale:
                self._refresh(time, now.values, rate, reach)
            change = self.correction(now.residual, _SIZING_RTOL if last * tightest < allowance else tightest)
            size, floor = np.abs(change).max(), _ROUNDING * np.abs(now.values).max()
            has_stalled = size > last / 2 and size < 1e4 * floor
            if count and (has_stalled or size <= max(allowed(now.values), floor) * (1 if size < last / 2 else 1e-2)):
                if equations.is_conservative and rate:
                    # What the iteration leaves stays in the content, so no heat is lost and the next solve finds it.
                    now = replace(now, content=now.content - equations.dofs.fold(now.residual.copy()) / rate)
                return Stage(time, now, rate * (now.content - known), change)
            now, length = self._along(time, now, change, rate, known)
            reach = length * change
            is_stale, last = not equations.is_constant and (size > _SLOW * last or length < 1), size
        raise Stuck

    def _along(self, time: float, now: Balance, change: ndarray, rate: float, known: ndarray) -> tuple[Balance, float]:
        """The whole correction, or so much of it that the residual has next to nothing along it."""
        first = float(change @ now.residual)
        (low, at_low), (high, at_high), length = (0.0, first), (1.0, np.inf), 1.0
        for count in range(_MOST_SHORTENINGS):
            try:
                trial = self.equations.balance(time, now.values + length * change, rate, known)
                slope = float(change @ trial.residual)
            except InputError:
                if count == _MOST_SHORTENINGS - 1:
                    raise
                trial, slope = now, np.inf
            if self.equations.is_constant or first >= 0 or (slope if count == 0 else abs(slope)) <= -_OVERSHOOT * first:
                break
            if slope > 0:
                high, at_high = length, slope
            else:
                low, at_low = length, slope
            length = low + (high - low) * float(np.clip(at_low / (at_low - at_high), 0.15, 0.85))
        return trial, length

    def euler(self, start: Balance, length: float, end: float, allowed: Callable[[ndarray], float]) -> Stage:
        """A first short step, which needs no slope and takes up any jump in the data."""
        return self.solve(end, start.values, 1 / length, start.content, allowed)

    def step(
        self, start: Stage, drift: ndarray, begin: float, length: float, end: float, allowed: Callable[[ndarray], float]
    ) -> list[Stage]:
        """`drift` is a guess at du/dt. The data of the last stage are those at `end`."""
        stages, first = [start], start.balance
        states, slopes = np.empty((2, len(TABLEAU), len(drift)))
        for count, (row, guessing, share) in enumerate(_ROWS, 1):
            states[count - 1], slopes[count - 1] = stages[-1].balance.values, stages[-1].slope
            known = first.content + (length * row) @ slopes[:count]
            guess = guessing @ states[:count] if count > 1 else first.values + share * length * drift
            stages.append(self.solve(min(begin + share * length, end), guess, 1 / (GAMMA * length), known, allowed))
        return stages

    def error_of(self, stages: list[Stage], length: float) -> ndarray:
        """That of the embedded formula, without the stiff part that the next step would damp."""
        gap = length * (WEIGHTS - EMBEDDED) @ np.array([stage.slope for stage in stages])
        rate, last = 1 / (GAMMA * length), stages[-1]
        if self.equations.is_conservative:
            return self.correction(rate * gap)
        values = last.balance.values
        return self.correction(self.equations.balance(last.time, values, rate, values - gap).storing)

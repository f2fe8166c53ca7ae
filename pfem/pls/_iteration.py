"""The loop: take actions until a stopping rule holds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from pfem.pls._belief import Status
from pfem.pls._checks import as_vector
from pfem.pls._observations import Observations
from pfem.pls._system import Lanczos, PreconditionedSystem

_IDLE_ACTIONS = 20  # in a row that tell nothing new; a policy may repeat itself, but not for ever


@dataclass(frozen=True)
class State:
    """What a policy sees. `iteration` counts its earlier calls, and `downdate` is D, of shape (n, actions kept)."""

    iteration: int
    mean: np.ndarray
    residual: np.ndarray
    downdate: np.ndarray


Policy = Callable[[State], np.ndarray]


class LinearProblem(NamedTuple):
    system: PreconditionedSystem
    b: np.ndarray
    x0: np.ndarray
    rtol: float
    atol: float
    seed: int


class Iteration:
    """The mean, its residual and the history of residual norms. The loops yield after each action."""

    def __init__(self, problem: LinearProblem, start: np.ndarray, history: Iterable[float] = ()) -> None:
        self.problem = problem
        self.mean = start.copy()
        self.residual = problem.b - problem.system.A @ start if start.any() else problem.b.copy()
        self.residuals = [*history, float(np.linalg.norm(self.residual))]
        self.load_norm = float(np.linalg.norm(problem.b))
        self.status: Status = "maxiter"
        self.lanczos: Lanczos | None = None  # only preconditioned steps tell how good the preconditioner is

    def advance(self, step: np.ndarray) -> None:
        """Record a step by which the residual has already been updated."""
        self.mean = self.mean + step
        self.residuals.append(float(np.linalg.norm(self.residual)))

    def has_converged(self, seen: Observations | None = None) -> bool:
        system = self.problem.system
        # With a zero load the solution is zero, and only the start gives the residual a scale.
        target = max(self.problem.atol, self.problem.rtol * (self.load_norm or self.residuals[0]))
        return (
            self.residuals[-1] <= target
            or (seen is not None and seen.count == system.size)
            or system.at_rounding_level(self.residual, self.mean if self.load_norm else self.problem.x0)
        )

    def by_recurrence(self, preconditioned: bool, maxiter: int | None) -> Iterator[None]:
        """Run conjugate gradients, which are the residual policies under the inverse prior, in O(n) memory."""
        system = self.problem.system
        steps = system.conjugate_steps(self.residual, preconditioned)
        lanczos = Lanczos()
        self.lanczos = lanczos if preconditioned and system.is_symmetric else None
        for taken in count():
            if self.has_converged():
                self.status = "converged"
            elif maxiter is None and taken == system.step_limit:
                self.status = "stagnated"
            if taken:
                yield
            if self.status != "maxiter" or taken == maxiter:
                return
            step = next(steps)
            lanczos.record(step)
            self.advance(step.change)

    def by_conditioning(self, policy: Policy, seen: Observations, scale: float, maxiter: int | None) -> Iterator[None]:
        """Run any policy under any prior. An action that tells nothing new spends one of `maxiter` and is not kept."""
        idle = 0
        if self.has_converged(seen):
            self.status = "converged"
        for call in count() if maxiter is None else range(maxiter):
            if self.status != "maxiter":
                return
            downdate = seen.D.T if scale == 1 else scale * seen.D.T
            downdate.flags.writeable = False
            action = policy(State(call, self.mean.copy(), self.residual.copy(), downdate))
            if seen.add(as_vector(action, self.mean.size, "The policy's action")):
                idle = 0
                self.advance(seen.update(self.residual))
                if self.has_converged(seen):
                    self.status = "converged"
                yield
            else:
                idle += 1
                if idle == _IDLE_ACTIONS or call + 1 == maxiter:
                    self.status = "stagnated"

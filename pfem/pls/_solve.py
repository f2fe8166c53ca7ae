"""The entry points: check the options, run the loop, and wrap its state in a belief."""

from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from pfem.base.choices import ERROR_MODELS, POLICIES, RTOL
from pfem.errors import InputError, suggest
from pfem.pls._checks import Matrix, as_vector
from pfem.pls._conditioned import ConditionedBelief
from pfem.pls._iteration import Iteration, LinearProblem, Policy
from pfem.pls._krylov import Preconditioner
from pfem.pls._lookahead import LookaheadBelief
from pfem.pls._observations import Observations
from pfem.pls._policies import RESIDUAL_POLICIES, named_policy
from pfem.pls._priors import InversePrior, prior_for
from pfem.pls._system import PreconditionedSystem

_UNKNOWNS_WITHOUT_MAXITER = 2000  # n kept actions cost O(n³), which takes seconds at this size

Callback = Callable[[int, float], object]
AnyBelief = LookaheadBelief | ConditionedBelief


class Solver:
    """A solver of A x = b for any number of loads, which makes the checks, the preconditioner and the prior once.

    Args:
        A: (n, n), symmetric positive definite: an array, a sparse matrix or a LinearOperator. It may not be copied, so
            it must not change while the solver is in use. An operator may have a method `diagonal`, by which its
            rounding is then judged. With the default policy, prior and error model, it need not
            be symmetric, but its diagonal must be positive.
        policy: one of `POLICIES`, or a function from a `State` to an action (n,).
        prior: one of `PRIORS`, or a covariance matrix or operator (n, n).
        error_model: "lookahead" gives a `LookaheadBelief`, and "conditioned" a `ConditionedBelief`.
        prior_scale: τ, for "conditioned" only. The prior covariance is multiplied by τ².
        maxiter: the most actions to take for one load.
        rtol, atol: stop at a residual norm ≤ max(atol, rtol ‖b‖).
        seed: for random actions, eigenvectors and sampled variances. Each load starts from it afresh.
        preconditioner: a matrix, operator or function r ↦ z, in place of multigrid.
        callback: called after each action with the number of actions and the relative residual.

    >>> solver = Solver([[2, -1], [-1, 2]])
    >>> [solver.solve(load).mean.round(6).tolist() for load in ([3, 3], [0, 3])]
    [[3.0, 3.0], [1.0, 2.0]]
    """

    def __init__(
        self,
        A: Matrix,
        *,
        policy: str | Policy = "pcg",
        prior: str | Matrix = "inverse",
        error_model: str = "lookahead",
        prior_scale: float = 1.0,
        maxiter: int | None = None,
        rtol: float = RTOL,
        atol: float = 0.0,
        seed: int = 0,
        preconditioner: Matrix | Preconditioner | None = None,
        callback: Callback | None = None,
    ) -> None:
        _check_options(policy, error_model, prior_scale, maxiter, rtol, atol, seed)
        self._system = PreconditionedSystem(A, preconditioner)
        if (policy, error_model) != ("pcg", "lookahead") or not (isinstance(prior, str) and prior == "inverse"):
            self._system.require_symmetry("A", "Only the default policy, prior and error model take such a matrix. ")
        self._prior = prior_for(prior, self._system)
        if isinstance(policy, str):
            check_policy(policy, prior, maxiter, self._system.size)
        self._policy, self._error_model, self._prior_scale = policy, error_model, prior_scale
        self._maxiter, self._rtol, self._atol, self._seed, self._callback = maxiter, rtol, atol, seed, callback

    def solve(self, b: ArrayLike, x0: ArrayLike | None = None, *, lazy: bool = False) -> AnyBelief:
        """Return the belief about the solution for the load `b` (n,), from the prior mean `x0` (n,) or from zero.

        A `lazy` look-ahead is taken when the covariance is first read, and the belief holds on to A until then.
        """
        iteration, seen, actions = self._start(b, x0)
        for _ in actions:
            pass
        belief = self._belief(iteration, seen)
        return belief.look_ahead() if isinstance(belief, LookaheadBelief) and not lazy else belief

    def iterate(self, b: ArrayLike, x0: ArrayLike | None = None) -> Iterator[AnyBelief]:
        """Yield the belief after each action of `solve`. Its status is "maxiter" while the solver would go on."""
        iteration, seen, actions = self._start(b, x0)
        return (self._belief(iteration, seen) for _ in actions)

    def _start(self, b: ArrayLike, x0: ArrayLike | None) -> tuple[Iteration, Observations, Iterator[None]]:
        """Return the state of a new solve, and the loop that takes its actions."""
        system, policy, maxiter = self._system, self._policy, self._maxiter
        start = np.zeros(system.size) if x0 is None else as_vector(x0, system.size, "x0").copy()
        load = as_vector(b, system.size, "b").copy()
        iteration = Iteration(LinearProblem(system, load, start, self._rtol, self._atol, self._seed), start)
        seen = Observations(system, self._prior)
        is_cg = policy in RESIDUAL_POLICIES and isinstance(self._prior, InversePrior)
        if is_cg and self._error_model == "lookahead":
            return iteration, seen, self._reported(iteration, iteration.by_recurrence(policy == "pcg", maxiter))
        if isinstance(policy, str):
            most_actions = system.size if maxiter is None else maxiter
            if not is_cg and policy != "pcg":
                seen = seen.with_room(most_actions)
            policy = named_policy(policy, system, most_actions, self._seed)
        actions = iteration.by_conditioning(policy, seen, self._prior_scale, maxiter)
        return iteration, seen, self._reported(iteration, actions)

    def _reported(self, iteration: Iteration, actions: Iterator[None]) -> Iterator[None]:
        residuals = iteration.residuals
        for _ in actions:
            if self._callback is not None:
                self._callback(len(residuals) - 1, residuals[-1] / (iteration.load_norm or residuals[0]))
            yield

    def _belief(self, now: Iteration, seen: Observations) -> AnyBelief:
        if self._error_model == "lookahead":
            return LookaheadBelief(self._system, now.problem.b, now.mean, now.residuals, now.status, now.lanczos)
        return ConditionedBelief(now.problem, seen, self._prior_scale, now.mean, now.residuals, now.status)


@overload
def solve(
    A: Matrix, b: ArrayLike, *, x0: ArrayLike | None = ..., policy: str | Policy = ..., prior: str | Matrix = ...,
    error_model: Literal["lookahead"] = ..., prior_scale: float = ..., maxiter: int | None = ..., rtol: float = ...,
    atol: float = ..., seed: int = ..., preconditioner: Matrix | Preconditioner | None = ...,
    callback: Callback | None = ...,
) -> LookaheadBelief: ...  # fmt: skip
@overload
def solve(
    A: Matrix, b: ArrayLike, *, x0: ArrayLike | None = ..., policy: str | Policy = ..., prior: str | Matrix = ...,
    error_model: Literal["conditioned"], prior_scale: float = ..., maxiter: int | None = ..., rtol: float = ...,
    atol: float = ..., seed: int = ..., preconditioner: Matrix | Preconditioner | None = ...,
    callback: Callback | None = ...,
) -> ConditionedBelief: ...  # fmt: skip
@overload
def solve(
    A: Matrix, b: ArrayLike, *, x0: ArrayLike | None = ..., policy: str | Policy = ..., prior: str | Matrix = ...,
    error_model: str, prior_scale: float = ..., maxiter: int | None = ..., rtol: float = ..., atol: float = ...,
    seed: int = ..., preconditioner: Matrix | Preconditioner | None = ..., callback: Callback | None = ...,
) -> AnyBelief: ...  # fmt: skip
def solve(
    A: Matrix,
    b: ArrayLike,
    *,
    x0: ArrayLike | None = None,
    policy: str | Policy = "pcg",
    prior: str | Matrix = "inverse",
    error_model: str = "lookahead",
    prior_scale: float = 1.0,
    maxiter: int | None = None,
    rtol: float = RTOL,
    atol: float = 0.0,
    seed: int = 0,
    preconditioner: Matrix | Preconditioner | None = None,
    callback: Callback | None = None,
) -> AnyBelief:
    """Return a Gaussian belief about the solution of A x = b.

    Args:
        A: (n, n), an array, a sparse matrix or a LinearOperator, as `Solver` describes it.
        b: (n,), the load.
        x0: (n,), the prior mean, where the solver starts; zero if not given.

    The other arguments are those of `Solver`.

    >>> belief = solve([[2, -1], [-1, 2]], [0, 3])
    >>> belief.status, belief.mean.round(6).tolist(), bool(belief.variance().max() < 1e-20)
    ('converged', [1.0, 2.0], True)
    """
    return Solver(
        A,
        policy=policy,
        prior=prior,
        error_model=error_model,
        prior_scale=prior_scale,
        maxiter=maxiter,
        rtol=rtol,
        atol=atol,
        seed=seed,
        preconditioner=preconditioner,
        callback=callback,
    ).solve(b, x0)


@overload
def iterate(
    A: Matrix, b: ArrayLike, *, x0: ArrayLike | None = ..., policy: str | Policy = ..., prior: str | Matrix = ...,
    error_model: Literal["lookahead"] = ..., prior_scale: float = ..., maxiter: int | None = ..., rtol: float = ...,
    atol: float = ..., seed: int = ..., preconditioner: Matrix | Preconditioner | None = ...,
    callback: Callback | None = ...,
) -> Iterator[LookaheadBelief]: ...  # fmt: skip
@overload
def iterate(
    A: Matrix, b: ArrayLike, *, x0: ArrayLike | None = ..., policy: str | Policy = ..., prior: str | Matrix = ...,
    error_model: Literal["conditioned"], prior_scale: float = ..., maxiter: int | None = ..., rtol: float = ...,
    atol: float = ..., seed: int = ..., preconditioner: Matrix | Preconditioner | None = ...,
    callback: Callback | None = ...,
) -> Iterator[ConditionedBelief]: ...  # fmt: skip
@overload
def iterate(
    A: Matrix, b: ArrayLike, *, x0: ArrayLike | None = ..., policy: str | Policy = ..., prior: str | Matrix = ...,
    error_model: str, prior_scale: float = ..., maxiter: int | None = ..., rtol: float = ..., atol: float = ...,
    seed: int = ..., preconditioner: Matrix | Preconditioner | None = ..., callback: Callback | None = ...,
) -> Iterator[AnyBelief]: ...  # fmt: skip
def iterate(
    A: Matrix,
    b: ArrayLike,
    *,
    x0: ArrayLike | None = None,
    policy: str | Policy = "pcg",
    prior: str | Matrix = "inverse",
    error_model: str = "lookahead",
    prior_scale: float = 1.0,
    maxiter: int | None = None,
    rtol: float = RTOL,
    atol: float = 0.0,
    seed: int = 0,
    preconditioner: Matrix | Preconditioner | None = None,
    callback: Callback | None = None,
) -> Iterator[AnyBelief]:
    """Yield the belief after each action of `solve`, which takes the same arguments.

    >>> for belief in iterate([[2, -1], [-1, 2]], [0, 3], policy="cg"):
    ...     print(belief.status, belief.mean.round(6).tolist())
    maxiter [0.0, 1.5]
    converged [1.0, 2.0]
    """
    return Solver(
        A,
        policy=policy,
        prior=prior,
        error_model=error_model,
        prior_scale=prior_scale,
        maxiter=maxiter,
        rtol=rtol,
        atol=atol,
        seed=seed,
        preconditioner=preconditioner,
        callback=callback,
    ).iterate(b, x0)


def check_policy(policy: str, prior: str | Matrix, maxiter: int | None, size: int) -> None:
    """Raise `InputError` for a policy that would take too long on a system of `size` unknowns.

    The other arguments are those of `Solver`, which makes this check too.

    >>> check_policy("random", "inverse", maxiter=50, size=1_000_000)
    """
    is_quick = policy == "pcg" or (policy == "cg" and isinstance(prior, str) and prior == "inverse")
    if not is_quick and maxiter is None and size > _UNKNOWNS_WITHOUT_MAXITER:
        raise InputError(
            f"Here the policy '{policy}' needs about one action for each of the {size} unknowns "
            f"and keeps them all. Above {_UNKNOWNS_WITHOUT_MAXITER} unknowns, set maxiter or use 'pcg'."
        )


def _check_options(
    policy: str | Policy, error_model: str, prior_scale: float, maxiter: int | None, rtol: float, atol: float, seed: int
) -> None:
    if not callable(policy) and not (isinstance(policy, str) and policy in POLICIES):
        raise InputError(f"There is no policy '{policy}'. {suggest(str(policy), POLICIES)}")
    if error_model not in ERROR_MODELS:
        raise InputError(f"There is no error_model '{error_model}'. {suggest(str(error_model), ERROR_MODELS)}")
    for name, count in (("maxiter", 0 if maxiter is None else maxiter), ("seed", seed)):
        if not (isinstance(count, Integral) and int(count) >= 0):
            raise InputError(f"{name} must be a whole number, 0 or more, not {count!r}.")
    for name, value in (("rtol", rtol), ("atol", atol), ("prior_scale", prior_scale)):
        if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
            raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    if prior_scale == 0:
        raise InputError("prior_scale = 0 would claim that there is no error. Give a positive number.")
    if prior_scale != 1 and error_model != "conditioned":
        raise InputError("prior_scale does not act on the look-ahead. Remove it, or set error_model = 'conditioned'.")

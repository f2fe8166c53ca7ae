"""The entry points: check the options, run the loop, and wrap its state in a belief."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from pfem.errors import InputError, suggest
from pfem.pls._belief import Belief
from pfem.pls._checks import as_vector
from pfem.pls._conditioned import ConditionedBelief
from pfem.pls._iteration import Iteration, LinearProblem, Policy
from pfem.pls._lookahead import LookaheadBelief
from pfem.pls._observations import Observations
from pfem.pls._policies import POLICIES, RESIDUAL_POLICIES, named_policy
from pfem.pls._priors import InversePrior, prior_for
from pfem.pls._system import PreconditionedSystem

ERROR_MODELS = ("lookahead", "conditioned")
_UNKNOWNS_WITHOUT_MAXITER = 2000


def solve(A: Any, b: Any, **options: Any) -> Any:
    """A belief about the solution of A x = b, for a symmetric positive definite array, sparse matrix or LinearOperator.

    The options, with their defaults:

    - `x0=None`: the prior mean, or zero.
    - `policy="pcg"`: one of `POLICIES`, or a function from a `State` to an action.
    - `prior="inverse"`: one of `PRIORS`, or a covariance matrix or operator.
    - `error_model="lookahead"` gives a `LookaheadBelief`, and `"conditioned"` a `ConditionedBelief`.
    - `prior_scale=1`: τ, for `"conditioned"` only. The prior covariance is multiplied by τ².
    - `maxiter=None`, `rtol=1e-10`, `atol=0`: stop at `maxiter` actions, or at a residual ≤ max(atol, rtol ‖b‖).
    - `seed=0`: for random actions, eigenvectors and sampled variances.
    - `preconditioner=None`: a matrix, operator or function r ↦ z in place of multigrid.
    - `callback=None`: called after each action with the number of actions and the relative residual.
    """
    run = _Run(A, b, _Options.named(options))
    for _ in run.actions():
        pass
    belief = run.belief()
    return belief.look_ahead() if isinstance(belief, LookaheadBelief) else belief


def iterate(A: Any, b: Any, **options: Any) -> Iterator[Any]:
    """The belief after each action of `solve`. Its status is "maxiter" for as long as the solver would go on."""
    run = _Run(A, b, _Options.named(options))
    return (run.belief() for _ in run.actions())


@dataclass(frozen=True)
class _Options:
    x0: Any = None
    policy: str | Policy = "pcg"
    prior: Any = "inverse"
    error_model: str = "lookahead"
    prior_scale: float = 1.0
    maxiter: int | None = None
    rtol: float = 1e-10
    atol: float = 0.0
    seed: int = 0
    preconditioner: Any = None
    callback: Callable[[int, float], object] | None = None

    @classmethod
    def named(cls, options: dict[str, Any]) -> "_Options":
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise InputError(f"The solver has no option '{name}'. {suggest(name, known)}")
        return cls(**options)

    def __post_init__(self) -> None:
        if not callable(self.policy) and not (isinstance(self.policy, str) and self.policy in POLICIES):
            raise InputError(f"There is no policy '{self.policy}'. {suggest(str(self.policy), POLICIES)}")
        if self.error_model not in ERROR_MODELS:
            raise InputError(
                f"There is no error_model '{self.error_model}'. {suggest(str(self.error_model), ERROR_MODELS)}"
            )
        value: Any
        for name, value in (("maxiter", 0 if self.maxiter is None else self.maxiter), ("seed", self.seed)):
            if not (isinstance(value, Integral) and int(value) >= 0):
                raise InputError(f"{name} must be a whole number, 0 or more, not {value!r}.")
        for name, value in (("rtol", self.rtol), ("atol", self.atol), ("prior_scale", self.prior_scale)):
            if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
        if self.prior_scale == 0:
            raise InputError("prior_scale = 0 would claim that there is no error. Give a positive number.")
        if self.prior_scale != 1 and self.error_model != "conditioned":
            raise InputError(
                "prior_scale does not act on the look-ahead. Remove it, or set error_model = 'conditioned'."
            )


def check_policy(policy: str, prior: Any, maxiter: int | None, size: int) -> None:
    """Refuse a policy that would take too long on a system of this size."""
    is_quick = policy == "pcg" or (policy == "cg" and isinstance(prior, str) and prior == "inverse")
    if not is_quick and maxiter is None and size > _UNKNOWNS_WITHOUT_MAXITER:
        raise InputError(
            f"Here the policy '{policy}' needs about one action for each of the {size} unknowns "
            f"and keeps them all. Above {_UNKNOWNS_WITHOUT_MAXITER} unknowns, set maxiter or use 'pcg'."
        )


class _Run:
    def __init__(self, A: Any, b: Any, options: _Options) -> None:
        system = PreconditionedSystem(A, options.preconditioner)
        size, policy, maxiter = system.size, options.policy, options.maxiter
        x0 = np.zeros(size) if options.x0 is None else as_vector(options.x0, size, "x0").copy()
        problem = LinearProblem(system, as_vector(b, size, "b").copy(), x0, options.rtol, options.atol, options.seed)
        prior = prior_for(options.prior, system)
        self._options, self._iteration, self._seen = options, Iteration(problem, x0), Observations(system, prior)
        is_cg = policy in RESIDUAL_POLICIES and isinstance(prior, InversePrior)
        if is_cg and options.error_model == "lookahead":
            self._loop = self._iteration.by_recurrence(policy == "pcg", maxiter)
            return
        if isinstance(policy, str):
            if not is_cg and policy != "pcg":
                check_policy(policy, options.prior, maxiter, size)
                self._seen = self._seen.with_room(size if maxiter is None else maxiter)
            policy = named_policy(policy, system, size if maxiter is None else maxiter, options.seed)
        self._loop = self._iteration.by_conditioning(policy, self._seen, options.prior_scale, maxiter)

    def actions(self) -> Iterator[None]:
        residuals = self._iteration.residuals
        for _ in self._loop:
            if self._options.callback is not None:
                self._options.callback(len(residuals) - 1, residuals[-1] / (self._iteration.load_norm or residuals[0]))
            yield

    def belief(self) -> Belief:
        now, problem = self._iteration, self._iteration.problem
        if self._options.error_model == "lookahead":
            return LookaheadBelief(problem.system, problem.b, now.mean, now.residuals, now.status, now.lanczos)
        return ConditionedBelief(problem, self._seen, self._options.prior_scale, now.mean, now.residuals, now.status)

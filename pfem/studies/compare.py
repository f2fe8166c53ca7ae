"""Policies side by side on one linear system, step by step, against its converged solution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy import ndarray

from pfem import pls
from pfem.case.schema import SolverSpec
from pfem.errors import InputError, suggest
from pfem.fem.system import System, count_unknowns
from pfem.field import Z95, ConditionedPart, Field, WeightPart
from pfem.model.model import Model
from pfem.studies.run import solve_model

MOST_UNKNOWNS = 100_000
USUAL_STEPS = 50


@dataclass(frozen=True, eq=False)
class Step:
    """One policy after `number` actions. Arrays hold the free unknowns, and dicts are keyed by error model."""

    policy: str
    number: int
    is_last: bool
    residual: float
    error: ndarray
    rounding: ndarray  # the std of the converged solution itself, which is rounding
    stds: dict[str, ndarray]
    fields: dict[str, Field]

    def row(self) -> dict[str, Any]:
        """Return the step's row, with root mean square errors and the share of the unknowns inside the 95% band."""
        row = {"policy": self.policy, "step": self.number, "residual": self.residual, "true_error": _rms(self.error)}
        row |= {f"{name}_std": _rms(std) for name, std in self.stds.items()}
        for name, std in self.stds.items():
            row[f"{name}_coverage"] = np.mean(np.abs(self.error) <= Z95 * np.hypot(std, self.rounding))
        return row


class Comparison:
    """A comparison on the mesh as given, with uncertain inputs at their means, and the case's prior, seed and rtol.

    A nonlinear model is made linear about its solution, and a run in time is taken as one implicit step.
    """

    def __init__(self, model: Model, policies: Sequence[str], maxiter: int | None = None) -> None:
        for policy in policies:
            if policy not in pls.POLICIES:
                raise InputError(f"There is no policy '{policy}'. {suggest(policy, pls.POLICIES)}")
        unknowns = count_unknowns(model.problem, model.space)
        if unknowns > MOST_UNKNOWNS:
            raise InputError(
                f"policies are compared on up to {MOST_UNKNOWNS:,} unknowns, and this mesh has {unknowns:,}. "
                "Use a coarser one, or a lower mesh.degree."
            )
        if model.problem.is_unsymmetric:
            raise InputError(
                "policies need a symmetric matrix, which advection and further fields do not give. Compare them on "
                "one field at rest."
            )
        problem, plain = model.problem, SolverSpec(start=model.solver.start)
        if model.case.time or problem.is_nonlinear:
            problem = solve_model(replace(model, solver=plain)).mean.linear_problem()
        self.model, self.space, self.system = model, model.space, System(problem, model.space)
        if not self.system.b.any():
            cause = "every unknown is zero, where the solver starts" if unknowns else "every node has a fixed value"
            cure = "Add a source or a boundary value other than zero" if unknowns else "Use more cells"
            raise InputError(f"there is nothing to compare: {cause}. {cure}.")
        self.policies = list(dict.fromkeys(policies or pls.POLICIES))
        self.maxiter = min(maxiter or USUAL_STEPS, unknowns)
        self.cycle = pls.multigrid(self.system.A, self.system.linear_embedding)

    @cached_property
    def _converged(self) -> pls.LookaheadBelief:
        return pls.solve(self.system.A, self.system.b, preconditioner=self.cycle, rtol=0)

    @cached_property
    def truth(self) -> ndarray:
        """The converged solution at all nodes."""
        return self._at_nodes(self._converged.mean + self._converged.correction)

    @cached_property
    def start(self) -> pls.ConditionedBelief:
        return pls.solve(self.system.A, self.system.b, maxiter=0, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        solver = self.model.case.solver
        kept = {key: getattr(solver, key) for key in ("prior", "prior_scale", "rtol", "atol", "seed")}
        return kept | {"error_model": "conditioned", "preconditioner": self.cycle}

    def steps(self, policy: str) -> Iterator[Step]:
        """Yield a policy's steps from step 0, before any action. Both error models describe the same mean."""
        A, b, variance = self.system.A, self.system.b, self.start.variance()
        beliefs = pls.iterate(A, b, policy=policy, maxiter=self.maxiter, **self._options)
        for belief, following in pairwise(chain([self.start], beliefs, [None])):
            assert belief is not None
            if belief.iterations:
                variance = (variance - belief.downdate[:, -1] ** 2).clip(min=0)
            tolerances = {key: self._options[key] for key in ("rtol", "atol")}
            ahead = pls.solve(A, b, x0=belief.mean, maxiter=0, preconditioner=self.cycle, **tolerances)
            mean, expand = self._at_nodes(belief.mean), self.system.dofs.expand
            parts = {
                "lookahead": WeightPart(self.space, expand(ahead.factor), expand(ahead.floor)),
                "conditioned": ConditionedPart(self.space, self.system.dofs.copies, belief),
            }
            yield Step(
                policy,
                belief.iterations,
                following is None,
                float(belief.residuals[-1] / np.linalg.norm(b)),
                (self.truth - mean)[self.system.dofs.free],
                np.sqrt(self._converged.variance()),
                {"lookahead": np.sqrt(ahead.variance()), "conditioned": np.sqrt(variance)},
                {name: Field(self.space, mean, {"solver": part}) for name, part in parts.items()},
            )

    def _at_nodes(self, unknowns: ndarray) -> ndarray:
        return self.system.dofs.complete(unknowns)


def _rms(values: ndarray) -> float:
    return float(np.linalg.norm(values) / len(values) ** 0.5)

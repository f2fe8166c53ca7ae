"""A probabilistic linear solver: a Gaussian belief about the solution of a linear system."""

from pfem.base.choices import ERROR_MODELS, POLICIES, PRIORS
from pfem.pls._belief import Belief
from pfem.pls._conditioned import ConditionedBelief
from pfem.pls._dense import inverse_root
from pfem.pls._iteration import State
from pfem.pls._krylov import conjugate_steps, minimal_steps
from pfem.pls._lookahead import LookaheadBelief
from pfem.pls._multigrid import Multigrid, multigrid
from pfem.pls._reduced import ReducedBasis
from pfem.pls._solve import Solver, check_policy, iterate, solve

__all__ = [
    "ERROR_MODELS",
    "POLICIES",
    "PRIORS",
    "Belief",
    "ConditionedBelief",
    "LookaheadBelief",
    "Multigrid",
    "ReducedBasis",
    "Solver",
    "State",
    "check_policy",
    "conjugate_steps",
    "inverse_root",
    "iterate",
    "minimal_steps",
    "multigrid",
    "solve",
]

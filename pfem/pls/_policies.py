"""Where the solver looks next."""

from functools import cache

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from pfem.pls._iteration import Policy
from pfem.pls._priors import InversePrior
from pfem.pls._system import PreconditionedSystem

# A dense decomposition is quicker than ARPACK up to these sizes, or where over an eighth of the vectors are wanted.
_DENSE_UNKNOWNS = 200
_DENSE_UNKNOWNS_OF_OPERATOR = 2000  # its inverse has no preconditioner
RESIDUAL_POLICIES = ("pcg", "cg")


def named_policy(name: str, system: PreconditionedSystem, actions: int, seed: int) -> Policy:
    """Return the policy of this name, for a run of at most so many actions."""
    size, rng = system.size, np.random.default_rng(seed)
    vectors = cache(lambda: _eigenvectors(system, min(actions, size), name == "eigenvector-asc", rng))
    match name:
        case "pcg":
            return lambda state: system.precondition(state.residual)
        case "cg":
            return lambda state: state.residual
        case "random":
            return lambda state: rng.standard_normal(size)
        case "coordinate":
            return lambda state: np.eye(1, size, state.iteration)[0]
        case _:
            return lambda state: vectors()[:, state.iteration % size]


def _eigenvectors(system: PreconditionedSystem, count: int, ascending: bool, rng: np.random.Generator) -> np.ndarray:
    size = system.size
    if size <= max(8 * count, _DENSE_UNKNOWNS if system.has_entries else _DENSE_UNKNOWNS_OF_OPERATOR):
        values, vectors = np.linalg.eigh(system.A @ np.eye(size))
        return vectors if ascending else vectors[:, ::-1]
    # ARPACK's test has an absolute floor, so the operator is freed of its units.
    unit = system.row_scale.mean()
    inverse = InversePrior(system)

    def apply(vector: np.ndarray) -> np.ndarray:
        return unit * inverse.apply(vector.reshape(size, 1)) if ascending else system.A @ vector / unit

    operator = LinearOperator((size, size), matvec=apply, dtype=float)
    basis = max(2 * count + 1, 40)
    values, vectors = eigsh(operator, count, which="LA", v0=rng.standard_normal(size), ncv=basis, tol=1e-10)
    return vectors[:, np.argsort(-values)]

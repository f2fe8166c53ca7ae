"""Prior covariances Σ₀: their products, entries and draws."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sp

from pfem.base.choices import PRIORS
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError, suggest
from pfem.pls._checks import Matrix, Operator, as_csr, as_operator
from pfem.pls._inverse import Inverse, SampledInverse, inverse_of
from pfem.pls._system import PreconditionedSystem

_PROBED_UNKNOWNS = 20_000  # reading the entries of an operator takes one product for each
_JITTER = 1e-11  # of the diagonal; above the rounding of a factorisation, and too small to show in a draw


class Prior(ABC):
    name: str | None = None  # in PRIORS

    @property
    def is_exact(self) -> bool:
        """Whether `entries` has an answer."""
        return True

    @abstractmethod
    def apply(self, columns: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray | None:
        """Return Σ₀[rows, cols], or None where only draws can tell."""

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw rows from N(0, Σ₀)."""


class DiagonalPrior(Prior):
    def __init__(self, name: str, variances: np.ndarray) -> None:
        self.name, self._variances = name, variances

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return self._variances[:, None] * columns

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return np.where(rows == cols, self._variances[rows], 0.0)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return np.sqrt(self._variances) * rng.standard_normal((size, self._variances.size))


class InversePrior(Prior):
    """A⁻¹. Nothing is factorised until it is needed, and then on the pattern that is asked for."""

    name = "inverse"

    def __init__(self, system: PreconditionedSystem) -> None:
        self._system = system
        self._inverse: Inverse | None = None

    @property
    def is_exact(self) -> bool:
        return not isinstance(self._prepared(), SampledInverse)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        inverse = self._prepared() if self._system.has_entries else SampledInverse(self._system)
        return inverse.solve(columns)

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray | None:
        return self._prepared((rows, cols)).entries(rows, cols)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self._prepared().draw(size, rng)

    def _prepared(self, pairs: tuple[np.ndarray, np.ndarray] | None = None) -> Inverse:
        if self._inverse is None:
            system = (
                self._system if self._system.has_entries else PreconditionedSystem(_with_entries(self._system.A, "A"))
            )
            self._inverse = inverse_of(system, pairs)
        return self._inverse


class GivenPrior(Prior):
    def __init__(self, covariance: Operator) -> None:
        self._covariance = covariance

    @cached_property
    def _matrix(self) -> sp.csr_array:
        return _with_entries(self._covariance, "prior")

    @cached_property
    def _definite(self) -> tuple[sp.csr_array, Inverse]:
        """The matrix, nudged so that one of low rank can be factorised too, and its inverse."""
        matrix = self._matrix + sp.diags_array(_JITTER * self._matrix.diagonal())
        (system := PreconditionedSystem(matrix, name="prior")).require_symmetry("prior")
        return matrix, inverse_of(system)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return self._covariance @ columns

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._matrix[rows, cols]

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        matrix, inverse = self._definite
        return inverse.draw(size, rng) @ matrix


def prior_for(prior: str | Matrix, system: PreconditionedSystem) -> Prior:
    if not isinstance(prior, str):
        covariance = as_operator(prior, "prior", system.size)
        PreconditionedSystem(covariance, name="prior").require_symmetry("prior")
        return GivenPrior(covariance)
    if prior not in PRIORS:
        raise InputError(f"There is no prior '{prior}'. {suggest(prior, PRIORS)}")
    if prior == "inverse":
        return InversePrior(system)
    return DiagonalPrior(
        prior, 1 / _with_entries(system.A, "A").diagonal() if prior == "jacobi" else np.ones(system.size)
    )


def _with_entries(operator: Operator, name: str) -> sp.csr_array:
    """Return the entries of an operator, if need be from its products with the unit vectors."""
    if sp.issparse(operator):
        return operator
    size, width = operator.shape[0], 128
    if size > _PROBED_UNKNOWNS:
        raise InputError(
            f"This needs the entries of {name}, which are read from a LinearOperator only up to "
            f"{_PROBED_UNKNOWNS} unknowns. Give {name} as a sparse matrix."
        )
    units = (np.eye(size, min(width, size - first), -first) for first in range(0, size, width))
    return as_csr(sp.vstack([sp.csr_array((0, size)), *(sp.csr_array((operator @ block).T) for block in units)]))

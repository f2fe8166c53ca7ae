"""What every belief offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.sparse.linalg import LinearOperator

Status = Literal["converged", "maxiter", "stagnated"]


class Belief(ABC):
    """A Gaussian over the solution.

    Attributes:
        mean: (n,).
        residuals: (iterations + 1,), the residual norm before the first action and after each.
        status: why the solver stopped.

    >>> from pfem import pls
    >>> belief = pls.solve(np.diag([1, 2, 3]), [1, 1, 1], policy="cg", maxiter=1)
    >>> belief.variance().shape, belief.covariance.shape, belief.sample(5, rng=0).shape
    ((3,), (3, 3), (5, 3))
    """

    def __init__(self, mean: np.ndarray, residuals: Sequence[float], status: Status) -> None:
        self.mean = mean
        self.residuals = np.array(residuals)
        self.iterations = len(residuals) - 1
        self.status = status

    def __repr__(self) -> str:
        return f"{type(self).__name__}(unknowns={self.mean.size}, iterations={self.iterations}, status={self.status!r})"

    @property
    def covariance(self) -> LinearOperator:
        size, apply = self.mean.size, self._apply_covariance

        def apply_to_vector(vector: np.ndarray) -> np.ndarray:
            return apply(vector.reshape(size, 1))

        return LinearOperator(
            (size, size), matvec=apply_to_vector, rmatvec=apply_to_vector, matmat=apply, rmatmat=apply, dtype=float
        )

    def sample(self, size: int, rng: np.random.Generator | int | None = None) -> np.ndarray:
        """Return draws, as the rows of a (size, n) array."""
        return self.mean + self._draw_errors(size, np.random.default_rng(rng))

    @abstractmethod
    def variance(self) -> np.ndarray:
        """Return the diagonal of the covariance."""

    @abstractmethod
    def _apply_covariance(self, columns: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _draw_errors(self, size: int, rng: np.random.Generator) -> np.ndarray: ...

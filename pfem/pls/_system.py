"""The checked matrix with its preconditioner, and conjugate gradients on it."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigvalsh_tridiagonal
from scipy.sparse.linalg import LinearOperator

from pfem.base.parallel.cached import cached_property
from pfem.base.parallel.sparse import multiplier
from pfem.errors import InputError
from pfem.pls._checks import EPS, Matrix, Operator, as_operator, checked_rows
from pfem.pls._krylov import ConjugateStep, Preconditioner, conjugate_steps, minimal_steps
from pfem.pls._multigrid import Multigrid, multigrid

_ROUNDING_LEVEL = 0.01 * EPS  # well under the error of one product, so that further steps can gain nothing


class Lanczos:
    """The tridiagonal matrix that conjugate gradients build. Its extreme eigenvalues approach those of M A."""

    def __init__(self) -> None:
        self.energies: list[float] = []
        self._lengths: list[float] = []

    def record(self, step: ConjugateStep) -> None:
        self.energies.append(step.energy)
        self._lengths.append(step.length)

    def condition_number(self, steps: int | None = None) -> float:
        """Return a lower bound on that of M A, from the first so many steps or from all."""
        energies, inverse = np.array(self.energies[:steps]), 1 / np.array(self._lengths[:steps])
        if len(energies) < 2:
            return 1.0
        inverse /= inverse.max()
        ratios = energies[1:] / energies[:-1]
        diagonal, beside = inverse + np.append(0, ratios * inverse[:-1]), np.sqrt(ratios) * inverse[:-1]
        low, high = (
            eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(i, i))[0] for i in (0, len(diagonal) - 1)
        )
        return float(high / max(low, EPS * high))


class PreconditionedSystem:
    def __init__(self, A: Matrix, preconditioner: Matrix | Preconditioner | None = None, name: str = "A") -> None:
        self.A = as_operator(A, name)
        self.size: int = self.A.shape[0]
        self.has_entries = sp.issparse(self.A)
        self.row_scale, self.is_symmetric = checked_rows(self.A, name)
        self.is_preconditioned = self.has_entries or preconditioner is not None
        # Rounding delays conjugate gradients well past n steps on an ill-conditioned system.
        self.step_limit = 50 * self.size + 1000
        if preconditioner is not None and (isinstance(preconditioner, LinearOperator) or not callable(preconditioner)):
            checked = as_operator(preconditioner, "preconditioner", self.size)
            preconditioner = preconditioner if isinstance(preconditioner, Multigrid) else checked
        self._preconditioner: Operator | Preconditioner | None = preconditioner

    def require_symmetry(self, name: str, cure: str = "") -> None:
        if not self.is_symmetric:
            raise InputError(f"{name} is not symmetric. {cure}If that is only rounding, pass ({name} + {name}.T) / 2.")

    @cached_property
    def multigrid(self) -> Multigrid:
        return multigrid(self.A)

    @cached_property
    def _apply(self) -> Callable[[np.ndarray], np.ndarray]:
        return multiplier(self.A) if self.has_entries else self.A.__matmul__

    @property
    def is_factorised(self) -> bool:
        """Whether the preconditioner is the inverse of A, to rounding."""
        cycle = self.multigrid if self._preconditioner is None and self.has_entries else self._preconditioner
        return isinstance(cycle, Multigrid) and cycle.is_factorisation

    @cached_property
    def condition_on_smooth_load(self) -> float:
        """A lower bound on the condition number of M A, from two steps on the load that tends to excite slow modes."""
        lanczos = Lanczos()
        for step in islice(self.conjugate_steps(self.row_scale.copy()), 2):
            lanczos.record(step)
        return lanczos.condition_number()

    def precondition(self, residual: np.ndarray) -> np.ndarray:
        given = self._preconditioner
        if given is None:
            return self.multigrid.cycle(residual) if self.has_entries else residual
        result = np.asarray(given(residual) if callable(given) else given @ residual, dtype=float)
        if result.size != self.size:
            raise InputError(f"preconditioner returned shape {result.shape}. It must return {self.size} numbers.")
        return result.reshape(self.size)

    def at_rounding_level(self, residual: np.ndarray, x: np.ndarray) -> bool:
        """Return whether the residual is below its own rounding. Rows are scaled, so stiff ones hide no soft ones."""
        level = _ROUNDING_LEVEL * np.linalg.norm(x)
        is_near = np.linalg.norm(residual) <= level * self._stiffest  # which nearly always saves the division
        return bool(is_near and np.linalg.norm(residual / self.row_scale) <= level)

    @cached_property
    def _stiffest(self) -> float:
        return float(self.row_scale.max(initial=0))

    def conjugate_steps(self, residual: np.ndarray, preconditioned: bool = True) -> Iterator[ConjugateStep]:
        """Yield each step of conjugate gradients, or of conjugate residuals. `residual` is updated in place."""
        precondition = self.precondition if preconditioned else np.asarray
        if not self.is_symmetric:
            return minimal_steps(self._apply, precondition, residual, 1 / self.row_scale if self.has_entries else 1.0)
        subject = "A" if self._preconditioner is None else "A or its preconditioner"
        return conjugate_steps(self._apply, precondition, residual, subject)

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return A⁻¹b, to rounding."""
        x, residual = np.zeros(self.size), np.array(b, dtype=float)
        for count, step in enumerate(self.conjugate_steps(residual)):
            x += step.change
            if self.at_rounding_level(residual, x):
                break
            if count > self.step_limit:
                raise too_ill_conditioned()
        return x


def too_ill_conditioned() -> InputError:
    return InputError(
        "Conjugate gradients do not converge: A is singular or too ill-conditioned. "
        "Check that every part of the system is held by a constraint, or give a better preconditioner."
    )

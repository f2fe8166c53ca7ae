"""The actions taken so far, made orthonormal under the prior."""

import copy

import numpy as np

from pfem.pls._checks import not_positive_definite, require_memory
from pfem.pls._priors import InversePrior, Prior
from pfem.pls._system import PreconditionedSystem

_FIRST_BLOCK = 32
_IN_SPAN = 1e-11  # what is left of an action after orthogonalising, below which it is mostly rounding
_CANCELLED = 1e-3  # the share of its energy below which an updated product has lost too many digits


class Observations:
    """Rows s (as given), u (orthonormalised), w = A u and d = Σ₀ w, so that W Dᵀ = I and Σ = Σ₀ - DᵀD.

    Rows are only ever appended to preallocated blocks, so a shallow copy is a snapshot.
    """

    def __init__(self, system: PreconditionedSystem, prior: Prior) -> None:
        self.system, self.prior, self.count = system, prior, 0
        # Under the inverse prior d is u, which needs neither a solve nor a block of its own.
        self._d_is_u = isinstance(prior, InversePrior)
        self._blocks = [np.empty((0, system.size)) for _ in range(3 if self._d_is_u else 4)]

    @property
    def S(self) -> np.ndarray:
        return self._blocks[0][: self.count]

    @property
    def W(self) -> np.ndarray:
        return self._blocks[1][: self.count]

    @property
    def U(self) -> np.ndarray:
        return self._blocks[2][: self.count]

    @property
    def D(self) -> np.ndarray:
        return self._blocks[-1][: self.count]

    def with_room(self, more: int) -> "Observations":
        """Return a copy with storage of its own for `more` further actions."""
        other = copy.copy(self)
        other._reserve(self.count + more)
        return other

    def add(self, action: np.ndarray) -> bool:
        """Observe sᵀA x, in O(nk). False if the earlier actions already tell it."""
        largest = np.abs(action).max(initial=0)
        if largest == 0 or self.count == self.system.size:
            return False
        A, u = self.system.A, action / largest
        length, w = np.linalg.norm(u), A @ u
        known = self.D @ w
        u, w = u - known @ self.U, w - known @ self.W
        if w @ self._apply_prior(u, w) < _CANCELLED * (known @ known):
            w = A @ u  # the subtraction cancelled too many digits
        again = self.D @ w
        u, w = u - again @ self.U, w - again @ self.W
        if np.linalg.norm(u) <= _IN_SPAN * length:
            return False
        d = self._apply_prior(u, w)
        information = w @ d
        if not self._d_is_u and abs(information) <= _IN_SPAN**2 * (known @ known):
            return False  # a prior of low rank has nothing left to learn
        if not information > 0:
            raise not_positive_definite("A" if self._d_is_u else "prior")
        if not u @ w > 0:
            raise not_positive_definite()
        if self.count == len(self._blocks[0]):
            self._reserve(max(2 * self.count, _FIRST_BLOCK))
        self._blocks[0][self.count] = action
        for block, row in zip(self._blocks[1:], (w, u, d), strict=False):
            block[self.count] = row / np.sqrt(information)
        self.count += 1
        return True

    def update(self, residual: np.ndarray) -> np.ndarray:
        """Return the step that conditions a mean with this residual on all actions. `residual` is updated in place."""
        weights = self.U @ residual
        step = weights @ self.D
        residual -= weights @ self.W if self._d_is_u else self.system.A @ step
        return step

    def _apply_prior(self, u: np.ndarray, w: np.ndarray) -> np.ndarray:
        return u if self._d_is_u else self.prior.apply(w[:, None])[:, 0]

    def _reserve(self, rows: int) -> None:
        size = self.system.size
        rows = min(rows, size)
        cure = "Lower maxiter, or use the policy 'pcg' with the default prior and error model, which keeps none."
        require_memory(len(self._blocks) * rows * size, f"Keeping {rows} actions on {size} unknowns", cure)
        earlier, self._blocks = self._blocks, [np.empty((rows, size)) for _ in self._blocks]
        for block, old in zip(self._blocks, earlier, strict=True):
            block[: self.count] = old[: self.count]

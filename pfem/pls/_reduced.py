"""Starting points for a family of related systems."""

from typing import Any

import numpy as np

from pfem.errors import InputError
from pfem.pls._checks import EPS, as_operator, as_vector

_IN_SPAN = 1e-12  # what is left of a unit vector after orthogonalising, below which it is mostly rounding


class ReducedBasis:
    """An orthonormal basis of at most `limit` vectors. When full, it gives up the direction that mattered least."""

    def __init__(self, size: int, limit: int = 40) -> None:
        if limit < 1:
            raise InputError(f"limit must be at least 1, not {limit}.")
        self._rows = np.empty((limit, size))
        # R with RᵀR = Σ c cᵀ, over the coordinates c of the unit vectors added so far.
        self._usage = np.empty((0, 0))

    def __len__(self) -> int:
        return self._usage.shape[1]

    def add(self, vector: Any) -> bool:
        """Add a vector, such as a solution. False if it already lies in the span."""
        vector = as_vector(vector, self._rows.shape[1], "vector")
        if not vector.any():
            return False
        rest, rows, coordinates = vector / np.linalg.norm(vector), self._rows[: len(self)], np.zeros(len(self))
        for _ in range(2):
            part = rows @ rest
            rest -= part @ rows
            coordinates += part
        length = np.linalg.norm(rest)
        if length <= _IN_SPAN:
            return False
        rest /= length
        usage = np.vstack([np.pad(self._usage, ((0, 0), (0, 1))), [*coordinates, length]])
        if len(self) < len(self._rows):
            self._rows[len(self)] = rest
        else:
            # A reflection turns the least used direction into the last, which is left out. It costs O(nk).
            normal = np.linalg.svd(usage)[2][-1]
            normal[-1] += np.copysign(1, normal[-1])
            normal *= np.sqrt(2) / np.linalg.norm(normal)
            along = normal[:-1] @ rows + normal[-1] * rest
            for row, weight in zip(rows, normal, strict=False):
                row -= weight * along
            usage = np.linalg.qr((usage - np.outer(usage @ normal, normal))[:, :-1]).R
        self._usage = usage
        return True

    def start(self, A: Any, b: Any) -> np.ndarray:
        """The Galerkin solution of A x = b in the span, to pass to `solve` as `x0`."""
        rows, size = self._rows[: len(self)], self._rows.shape[1]
        A, b = as_operator(A, "A", size), as_vector(b, size, "b")
        values, vectors = np.linalg.eigh(rows @ (A @ rows.T))
        kept = values > EPS * values.max(initial=0)
        return (vectors[:, kept] @ (vectors[:, kept].T @ (rows @ b) / values[kept])) @ rows

"""Starting points for a family of related systems."""

import numpy as np
from numpy.typing import ArrayLike

from pfem.errors import InputError
from pfem.pls._checks import EPS, Matrix, as_operator, as_vector

_IN_SPAN = 1e-12  # what is left of a unit vector after orthogonalising, below which it is mostly rounding


class ReducedBasis:
    """An orthonormal basis of at most `limit` vectors. When full, it gives up the direction that mattered least.

    Args:
        size: n, the number of unknowns.
        limit: the most vectors to keep.

    >>> basis = ReducedBasis(2)
    >>> basis.add([1, 1]), basis.add([2, 2])
    (True, False)
    >>> basis.start([[2, -1], [-1, 2]], [3, 3]).round(6).tolist()
    [3.0, 3.0]
    """

    def __init__(self, size: int, limit: int = 40) -> None:
        if limit < 1:
            raise InputError(f"limit must be at least 1, not {limit}.")
        self._rows = np.empty((limit, size))
        # R with RᵀR = Σ c cᵀ, over the coordinates c of the unit vectors added so far.
        self._usage = np.empty((0, 0))

    def __len__(self) -> int:
        return self._usage.shape[1]

    def add(self, vector: ArrayLike) -> bool:
        """Add a vector (n,), such as a solution. False if it already lies in the span."""
        vector = as_vector(vector, self._rows.shape[1], "vector")
        if not vector.any():
            return False
        vector = vector / np.abs(vector).max()  # or its squares may underflow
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

    def start(self, A: Matrix, b: ArrayLike) -> np.ndarray:
        """Return the Galerkin solution (n,) of A x = b in the span, to pass to `solve` as `x0`."""
        rows, size = self._rows[: len(self)], self._rows.shape[1]
        operator, load = as_operator(A, "A", size), as_vector(b, size, "b")
        values, vectors = np.linalg.eigh(rows @ (operator @ rows.T))
        kept = values > EPS * values.max(initial=0)
        return (vectors[:, kept] @ (vectors[:, kept].T @ (rows @ load) / values[kept])) @ rows

"""A polynomial through some solves, with as many terms as leave-one-out error supports."""

import heapq

import numpy as np
from numpy import ndarray
from scipy.linalg import solve_triangular

_MOST_DEGREE = 14  # beyond it, monomials are too ill-conditioned
_MOST_TERMS = 400  # more are too slow
_DECAY = 0.4  # the guessed size of a term next to the one before it, over one standard deviation of the prior


class Surrogate:
    """A polynomial fit, which predicts any output Y (solves, ...) as `features(points) @ basis.T @ Y`."""

    def __init__(self, design: ndarray, outputs: ndarray) -> None:
        """`outputs` (solves, any) choose the terms, and are scaled so that their errors count alike."""
        count, dim = design.shape
        self._middle = design.mean(axis=0)
        _, spreads, turn = np.linalg.svd((design - self._middle) / count**0.5, full_matrices=False)
        spreads = spreads.clip(min=1e-15)
        self._axes = turn.T / spreads
        self._powers = _likeliest_terms(spreads, min(max(3 * count // 4, dim + 1), _MOST_TERMS))
        numbers = {tuple(term): number for number, term in enumerate(self._powers.tolist())}
        # For each term and axis, the earlier term with one power less.
        self._lowered = np.array(
            [
                [numbers.get(tuple(lower), 0) for lower in (term - np.eye(dim, dtype=int)).tolist()]
                for term in self._powers
            ]
        )
        monomials = self.monomials(design)
        basis, triangle = np.linalg.qr(monomials)
        is_lost = np.abs(triangle.diagonal()) < 1e-9 * np.linalg.norm(monomials, axis=0)
        usable = int(np.argmax(is_lost)) if is_lost.any() else len(is_lost)
        # The fits with the first 1, 2, ... terms are nested, so one factorisation gives all of their errors.
        residuals, freedom, errors = outputs.copy(), np.ones(count), []
        for column in basis.T[:usable]:
            residuals -= np.outer(column, column @ residuals)
            freedom -= column**2
            errors.append(np.einsum("ij,ij->i", residuals, residuals) @ freedom.clip(min=1e-12) ** -2.0)
        fewest = min(dim, usable - 1)
        terms = fewest + int(np.argmin(errors[fewest:])) + 1
        self.basis, self._powers = basis[:, :terms], self._powers[:terms]
        self.to_features = solve_triangular(triangle[:terms, :terms], np.eye(terms))
        # Takes outputs to their leave-one-out errors.
        self.misses = np.eye(count) - self.basis @ self.basis.T
        self.misses /= self.misses.diagonal().clip(min=1e-12)[:, None]

    def monomials(self, points: ndarray) -> ndarray:
        """Return the monomials at the points, as (points, terms)."""
        white = np.ascontiguousarray(((points - self._middle) @ self._axes).T)
        values = np.ones((len(self._powers), len(points)))
        for term, axis in enumerate(self._powers.argmax(axis=1).tolist()[1:], 1):
            np.multiply(values[self._lowered[term, axis]], white[axis], out=values[term])
        return values.T

    def derivatives(self, coefficients: ndarray) -> ndarray:
        """Turn coefficients (terms, outputs) of the monomials into those of the slopes, (dim, terms, outputs)."""
        slopes = np.zeros((len(self._axes), *coefficients.shape))
        terms, axes = np.nonzero(self._powers)
        slopes[axes, self._lowered[terms, axes]] = self._powers[terms, axes, None] * coefficients[terms]
        return np.tensordot(self._axes, slopes, 1)

    def features(self, points: ndarray) -> ndarray:
        return self.monomials(points) @ self.to_features


def _likeliest_terms(spreads: ndarray, count: int) -> ndarray:
    """Return the linear terms, then the others by their guessed size, so that the thin side of a ridge takes few."""
    costs, zero = -np.log(_DECAY * spreads.clip(max=1)), (0,) * len(spreads)
    pending, seen = [(0.0, zero)], {zero}
    terms: list[tuple[int, ...]] = []
    while pending and len(terms) < count:
        term = heapq.heappop(pending)[1]
        terms.append(term)
        for axis in range(len(term)):
            later = (*term[:axis], term[axis] + 1, *term[axis + 1 :])
            if later not in seen and sum(later) <= _MOST_DEGREE:
                seen.add(later)
                heapq.heappush(pending, (float(costs @ later) * (sum(later) > 1), later))
    return np.array(terms)

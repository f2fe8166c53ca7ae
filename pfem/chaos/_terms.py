"""Which products of polynomials an expansion has, and their values."""

from collections.abc import Sequence

import numpy as np

from pfem.chaos._variable import MAX_DEGREE, Variable


def terms_up_to(order: float, costs: np.ndarray, limit: int, power: float = 1) -> np.ndarray | None:
    """Return the linear terms and all degrees α with Σ (costᵢ αᵢ)^power ≤ order^power, or None if over the limit.

    A power below 1 leaves out high interactions. The shape is (terms, inputs), by rising total degree.
    """
    terms, spent = np.zeros((1, 0), dtype=np.int16), np.zeros(1)
    for cost in costs:
        total = spent[:, None] + (cost * np.arange(MAX_DEGREE + 1)) ** power
        allowed = total <= order**power + 1e-9
        allowed[0, 1] = order > 0
        allowed[:, 0] = True
        rows, degrees = np.nonzero(allowed)
        if rows.size > limit:
            return None
        terms, spent = np.column_stack([terms[rows], degrees.astype(np.int16)]), total[rows, degrees]
    return terms[np.argsort(terms.sum(axis=1), kind="stable")]


def design_matrix(variables: Sequence[Variable], terms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the terms at points of shape (count, inputs), as a (count, terms) array."""
    products = np.ones((len(terms), len(points)))
    for variable, degrees, values in zip(variables, terms.T, points.T, strict=True):
        used = np.flatnonzero(degrees)
        products[used] *= variable.polynomials(values, degrees.max())[degrees[used]]
    return products.T

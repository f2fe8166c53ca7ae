"""The mesh error's local term, with structure inside each cell.

As the field has it, that term is one number at each vertex. More sensors than vertices would fix them all, and claim
that no mesh error is left, although the reference has an error of its own. So a share of the same variance is given a
correlation that dies out within the cell: a Matérn function of the distance between the normalised rows of the factor.
"""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

_ROUGH_SHARE = 0.1  # the reference is off by about a third, which is a tenth in variance
_DECAY = 5.0  # how fast that share loses its correlation, with the distance between unit rows of the factor
_WAVES = 8  # for each draw; the covariance is right for any number


def row_norms(factor: sp.csr_array) -> ndarray:
    return np.sqrt((factor * factor).sum(axis=1))


def roughened(products: ndarray, left_norms: ndarray, right_norms: ndarray) -> ndarray:
    """Return the covariances of pairs of sites, from the products and the norms of their rows."""
    cosines = products / (left_norms * right_norms).clip(min=1e-300)
    distances = _DECAY * np.sqrt((2 - 2 * cosines).clip(min=0))
    return products * (1 - _ROUGH_SHARE + _ROUGH_SHARE * (1 + distances) * np.exp(-distances))


def rough_draws(factor: sp.csr_array, size: int, rng: np.random.Generator) -> ndarray:
    """Draw (size, sites) with that covariance: draws of the factor, times random waves along its normalised rows."""
    factor = factor[:, np.unique(factor.indices)]
    norms, draws = row_norms(factor).clip(min=1e-300), np.empty((size, factor.shape[0]))
    for draw in draws:
        amplitudes = factor @ rng.standard_normal((factor.shape[1], _WAVES + 1))
        waves = _DECAY * rng.standard_normal((factor.shape[1], _WAVES)) / np.sqrt(rng.chisquare(3, _WAVES))
        phases = factor @ waves / norms[:, None] + rng.uniform(0, 2 * np.pi, _WAVES)
        rough = (amplitudes[:, 1:] * np.cos(phases)).sum(axis=1) * (2 / _WAVES) ** 0.5
        draw[:] = (1 - _ROUGH_SHARE) ** 0.5 * amplitudes[:, 0] + _ROUGH_SHARE**0.5 * rough
    return draws

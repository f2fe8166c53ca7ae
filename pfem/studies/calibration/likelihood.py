"""The Gaussian algebra of the readings: their noise and the local errors as a matrix, the rest as columns."""

import numpy as np
from numpy import ndarray
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dtrtri

from pfem.errors import InputError
from pfem.studies.calibration.errors import Probe

_ROWS_AT_ONCE = 256


def covariance_of_readings(probe: Probe, noise: ndarray) -> ndarray:
    covariance = np.empty((len(noise), len(noise)))
    for first in range(0, len(noise), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        covariance[rows] = probe[rows].local_covariance(probe)
    # A noise below the rounding of the other terms would leave the matrix singular.
    np.fill_diagonal(covariance, covariance.diagonal() * (1 + 1e-14 * (100 + len(noise))) + noise**2)
    return covariance


def inverse_root(covariance: ndarray) -> ndarray:
    """Return the lower triangle W with Wᵀ W = C⁻¹, in the memory of C."""
    if not covariance.size:
        return covariance
    upper, failed = dpotrf(covariance.T, overwrite_a=True)
    if failed:
        raise InputError("measurements: the noise is below the rounding of the model's own errors. Raise it.")
    return dtrtri(upper, overwrite_c=True)[0].T


def triangle(matrix: ndarray) -> ndarray:
    """Return R with Rᵀ R = Aᵀ A, without squaring A's condition number."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


class Likelihood:
    """The likelihood, with a row for each sensor. Whitening gives zeros in the rows of those that are not `used`.

    With one group of all the sensors it is exact. Several groups are taken as independent, which is far cheaper.
    """

    def __init__(self, probe: Probe, noise: ndarray, used: ndarray, groups: list[ndarray]) -> None:
        self.probe, self.noise, self.used, self.groups = probe, noise, used, groups
        self.members = [group[used[group]] for group in groups]
        self.roots = [inverse_root(covariance_of_readings(probe[members], noise[members])) for members in self.members]

    def whiten(self, array: ndarray, transposed: bool = False) -> ndarray:
        columns = array[:, None] if array.ndim == 1 else array
        result = np.zeros(columns.shape)
        for members, root in zip(self.members, self.roots, strict=True):
            if len(members) and columns.size:
                result[members] = dtrmm(1.0, root.T, columns[members], trans_a=not transposed)
        return result.reshape(array.shape)

    def solve(self, array: ndarray) -> ndarray:
        return self.whiten(self.whiten(array), transposed=True)

    def against_the_rest(self, misfit: ndarray, columns: ndarray) -> tuple[ndarray, ndarray]:
        """Return, for each sensor, its misfit less what the other used sensors predict of it, and the std of that.

        The misfit is `columns` times standard normal numbers, plus the local errors and the noise.
        """
        white, shapes = self.whiten(misfit), LowRankGaussian(self.whiten(columns))
        pulled = self.whiten(shapes.basis, transposed=True)
        precision = np.zeros(len(misfit))
        for members, root in zip(self.members, self.roots, strict=True):
            precision[members] = np.einsum("ij,ij->j", root, root)
        precision = (precision - (pulled**2).sum(axis=1)).clip(min=0) + pulled**2 @ shapes.kept**2
        variances = 1 / np.where(self.used, precision, 1)
        gaps = self.whiten(shapes.marginalise(shapes.marginalise(white)), transposed=True) * variances
        coefficients, spread = shapes.estimate(white), shapes.spread()
        for group, members, root in zip(self.groups, self.members, self.roots, strict=True):
            if (left := group[~self.used[group]]).size:
                explained = self.probe[left].local_covariance(self.probe[members]) @ root.T
                gain = explained @ root
                slopes = columns[left] - gain @ columns[members]
                gaps[left] = misfit[left] - gain @ misfit[members] - slopes @ coefficients
                local = sum(self.probe[left].local_variances().values()) - (explained**2).sum(axis=1)
                variances[left] = local.clip(min=0) + self.noise[left] ** 2 + ((slopes @ spread) ** 2).sum(axis=1)
        return gaps, np.sqrt(variances)


class LowRankGaussian:
    """Whitened readings H ξ + ε, with ξ and ε standard normal."""

    def __init__(self, columns: ndarray) -> None:
        self.columns = columns
        self.basis, self.sizes, self.turn = np.linalg.svd(columns, full_matrices=False)
        self.kept = 1 / np.hypot(1, self.sizes)

    def marginalise(self, white: ndarray) -> ndarray:
        """Multiply a vector or columns by (I + H Hᵀ)^(-1/2), which whitens them once ξ is integrated out."""
        along = self.basis.T @ white
        across = white - self.basis @ along
        return across + (self.basis * self.kept) @ along - self.basis @ (self.basis.T @ across)

    def estimate(self, white: ndarray) -> ndarray:
        """Return the posterior mean of ξ."""
        return (self.turn.T * self.sizes * self.kept**2) @ (self.basis.T @ white)

    def spread(self) -> ndarray:
        """Return an upper triangular root of the posterior covariance of ξ."""
        count = self.columns.shape[1]
        return np.linalg.inv(triangle(np.vstack([self.columns, np.eye(count)])))

"""The eigenvalues of a system's matrix, which decide how fast each policy learns."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import lobpcg

from pfem import pls

_DENSE = 2500  # unknowns
_SMALLEST = 12  # eigenvalues that are found one by one
_LANCZOS_STEPS = 300  # for each probe of the density of the rest
_PROBES = 8  # random vectors, over which that density is averaged


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Ascending eigenvalues and their ranks from 1. The first `exact` are computed, and the others estimated."""

    ranks: ndarray
    values: ndarray
    exact: int

    @property
    def condition_text(self) -> str:
        return f"{float(f'{self.values[-1] / self.values[0]:.3g}'):,.7g}"


def spectrum_of(A: sp.csr_array, cycle: pls.Multigrid) -> Spectrum:
    size, rng = A.shape[0], np.random.default_rng(0)
    if size <= _DENSE:
        values = np.linalg.eigvalsh(A.toarray())
        return Spectrum(np.arange(1, size + 1), values.clip(min=np.finfo(float).eps * values[-1]), size)
    # The solvers' tolerances are absolute, so the matrix is freed of its units.
    unit = float(A.diagonal().min())
    with warnings.catch_warnings(action="ignore"):  # of residuals short of the tolerance, which a picture cannot show
        start = rng.standard_normal((size, _SMALLEST + 3))
        found = lobpcg(A / unit, start, M=unit * cycle, largest=False, tol=1e-8, maxiter=25)[0]
    smallest = unit * np.sort(found)[:_SMALLEST]
    nodes, weights = np.hstack([_gauss_rule(A, rng.choice([-1.0, 1.0], size)) for _ in range(_PROBES)])
    order = np.argsort(nodes)
    counts = size * (weights[order].cumsum() - weights[order] / 2) / _PROBES
    ranks = np.unique(np.geomspace(3 * _SMALLEST, size, 200).round())
    rest = np.interp(ranks, counts, nodes[order]).clip(min=smallest[-1])
    rest[-1] = nodes.max()
    return Spectrum(np.r_[1 : _SMALLEST + 1, ranks], np.r_[smallest, rest], _SMALLEST)


def _gauss_rule(A: sp.csr_array, probe: ndarray) -> ndarray:
    """Return nodes and weights for the density of eigenvalues, by Lanczos steps from a random vector."""
    vector, previous = probe / np.linalg.norm(probe), np.zeros_like(probe)
    diagonal, beside = [], [0.0]
    for _ in range(_LANCZOS_STEPS):
        following = A @ vector - beside[-1] * previous
        diagonal.append(vector @ following)
        following -= diagonal[-1] * vector
        beside.append(float(np.linalg.norm(following)))
        if beside[-1] <= 1e-14 * diagonal[-1]:
            break
        vector, previous = following / beside[-1], vector
    nodes, vectors = eigh_tridiagonal(diagonal, beside[1:-1])
    return np.array([nodes, vectors[0] ** 2])

"""Coordinates in which a thin, curved ridge of the posterior is straight."""

import numpy as np
from numpy import ndarray

from pfem.studies.calibration.surrogate import Surrogate

_THIN = 0.1  # a direction's width, next to the posterior's length
_NEWTON_STEPS = 15  # the most that a point may take
_NEWTON_TOLERANCE = 1e-3  # in widths of the ridge


class RidgeReparametrisation:
    """The directions that the readings fix sharply are replaced by the misfits that fix them. The others stay."""

    def __init__(self, surrogate: Surrogate, to_residual: ndarray, points: ndarray) -> None:
        """The whitened misfit is `surrogate.monomials(points) @ to_residual`."""
        self._surrogate = surrogate
        slopes = surrogate.derivatives(to_residual)
        turn, sizes, misfits = np.linalg.svd(surrogate.monomials(points).mean(axis=0) @ slopes)
        count = np.count_nonzero(sizes * _THIN * np.linalg.norm(points.std(axis=0)) > 1)
        self._across, self._along = turn[:, :count], turn[:, count:]
        self._to_misfits = to_residual @ misfits[:count].T
        self._to_slopes = np.einsum("ptm,pa->tma", slopes @ misfits[:count].T, self._across).reshape(
            len(to_residual), -1
        )
        self._middle, self._sizes = points.mean(axis=0), sizes[:count]

    def holds(self, points: ndarray) -> bool:
        """Return whether there is a ridge, and it never turns back on itself as a ring or two separate modes would."""
        if not len(self._sizes):
            return False
        again = self.bend(self.straighten(points))[0]
        return bool(np.mean(np.linalg.norm((again - points) @ self._across * self._sizes, axis=1) < 1) > 0.995)

    def straighten(self, points: ndarray) -> ndarray:
        return np.hstack([points @ self._along, self._surrogate.monomials(points) @ self._to_misfits])

    def bend(self, straight: ndarray) -> tuple[ndarray, ndarray]:
        """Return the points, by Newton's method, and the log of each one's volume: -inf where there is none."""
        count = len(self._sizes)
        along, misfits = np.split(straight, [straight.shape[1] - count], axis=1)
        points = along @ self._along.T + self._middle @ self._across @ self._across.T
        volumes, pending = np.full(len(points), -np.inf), np.arange(len(points))
        for _ in range(_NEWTON_STEPS):
            monomials = self._surrogate.monomials(points[pending])
            gaps = misfits[pending] - monomials @ self._to_misfits
            slopes = (monomials @ self._to_slopes).reshape(len(pending), count, count)
            signs, logs = np.linalg.slogdet(slopes)
            is_done = (np.abs(gaps).max(axis=1) < _NEWTON_TOLERANCE) & (signs > 0)
            volumes[pending[is_done]] = -logs[is_done]
            goes_on = ~is_done & (signs > 0)
            pending = pending[goes_on]
            if not pending.size:
                break
            steps = np.linalg.solve(slopes[goes_on], gaps[goes_on, :, None])[:, :, 0]
            points[pending] += steps / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=1) @ self._across.T
        return points, volumes

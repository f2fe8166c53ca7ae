"""A stationary Gaussian field of unit variance, drawn by FFT on a grid and interpolated. No covariance is stored.

The grid's values have the kernel's covariance, in all their modes. A few scores decide the broad features, which the
solution feels most, so that Sobol points can spread them evenly. The rest is pseudo-random.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy import fft
from scipy.ndimage import map_coordinates

from pfem.base.expressions import Distribution
from pfem.gp import kernel_named

MOST_POINTS = 2**23  # of a grid, whose transform then takes a few hundred megabytes
_NEGLIGIBLE = 1e-3  # of the variance, or as a correlation
_MODES = {0: 1, 1: 32, 2: 6, 3: 3}  # of the broad features along each axis, by the number of axes


@dataclass(frozen=True, eq=False)
class RandomField:
    distribution: Distribution
    box: ndarray  # (dim, 2), around the places where the field is used, with each axis stretched to make it isotropic
    spacing: float

    @classmethod
    def over(cls, distribution: Distribution, box: ndarray, points: int) -> "RandomField":
        """Lay the field on a grid that loses next to nothing, or as near to that as this many points allow."""
        field = cls(distribution, box, 0.0)
        field = cls(distribution, box := box * field.stretches[:, None], field.length / 2)
        while field.lost_variance() > _NEGLIGIBLE or 0 < np.ptp(box, axis=1).max() < 16 * field.spacing:
            finer = replace(field, spacing=field.spacing * 0.9)
            if finer.size > points:
                break
            field = finer
        return field

    @property
    def length(self) -> float:
        return float(np.max(self.distribution.length or 0))

    @property
    def stretches(self) -> ndarray:
        return self.length / np.broadcast_to(self.distribution.length or 0, len(self.box))

    def refined(self) -> "RandomField | None":
        finer = replace(self, spacing=self.spacing / 2)
        return finer if finer.size <= MOST_POINTS else None

    def _correlation(self, distances: ndarray) -> ndarray:
        kernel = kernel_named(str(self.distribution.kernel), self.length)
        return kernel(distances.reshape(-1, 1), np.zeros((1, 1))).reshape(distances.shape)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Odd counts, so that every other point makes a grid of the same box."""
        return tuple(2 * int(np.ceil(extent / (2 * self.spacing))) + 1 for extent in np.ptp(self.box, axis=1))

    @cached_property
    def _padded(self) -> tuple[int, ...]:
        """The FFT makes the field periodic, so the grid goes on until opposite walls no longer feel each other."""
        distances = np.arange(0, 10, 0.1) * self.length
        reach = int(distances[np.argmax(self._correlation(distances) < _NEGLIGIBLE)] / self.spacing) + 1
        wanted = [1 if count == 1 else count + reach for count in self.shape]
        return tuple(fft.next_fast_len(count, real=True) if count <= MOST_POINTS else count for count in wanted)

    @property
    def size(self) -> int:
        return prod(self._padded)

    def lost_variance(self, step: int = 1) -> float:
        """Return the mean share of the variance in a cell that interpolation between every `step` points loses."""
        offsets = np.array(list(product(*[(0, 1) if count > 1 else (0,) for count in self.shape])))
        weights = 0.5 ** offsets.sum(axis=1)
        distances = step * self.spacing * np.linalg.norm(offsets, axis=1)
        return 1 - float(weights @ self._correlation(distances) / weights.sum())

    @cached_property
    def _spectrum(self) -> ndarray:
        lags = [
            [self.spacing * (np.arange(count) - shift) for shift in ((0, count) if count > 1 else (0,))]
            for count in self._padded
        ]
        periodic = sum(
            self._correlation(np.sqrt(reduce(np.add.outer, [lag**2 for lag in image]))) for image in product(*lags)
        )
        return fft.rfftn(periodic).real.clip(min=0)

    def _on_grid(self, spectrum: ndarray) -> ndarray:
        return fft.irfftn(spectrum, self._padded)[tuple(map(slice, self.shape))].copy()

    def covariance(self, weights: ndarray) -> ndarray:
        """Return the covariance of the grid's values with this combination of them. Both are flat."""
        return self._on_grid(self._spectrum * fft.rfftn(weights.reshape(self.shape), self._padded)).ravel()

    @cached_property
    def _cosines(self) -> list[ndarray]:
        """The cosines (modes, points) along each axis."""
        most = _MODES[sum(count > 1 for count in self.shape)]
        return [np.cos(np.pi * np.outer(range(min(most, n)), (np.arange(n) + 0.5) / n)) / n for n in self.shape]

    def _moments(self, values: ndarray) -> ndarray:
        for cosines in self._cosines:
            values = np.tensordot(values, cosines, (0, 1))
        return values.ravel()

    def _weights(self, of_moments: ndarray) -> ndarray:
        """Return a combination of the moments as one of the grid's values."""
        values = of_moments.reshape([len(cosines) for cosines in self._cosines])
        for cosines in self._cosines:
            values = np.tensordot(values, cosines, (0, 0))
        return values.ravel()

    def _response(self, of_moments: ndarray) -> ndarray:
        return self.covariance(self._weights(of_moments)).reshape(self.shape)

    def feature_weights(self) -> ndarray:
        """Return the combinations (scores, grid) of the grid's values that are the scores of its broad features."""
        return np.array(list(map(self._weights, self._features.T)))

    @cached_property
    def _features(self) -> ndarray:
        """Columns that turn the moments into independent standard normal scores, the broadest first."""
        waves = [np.arange(len(cosines)) for cosines in self._cosines]
        extents = np.ptp(self.box, axis=1) + self.spacing
        squares = reduce(
            np.add.outer, [(wave * extents.max() / extent) ** 2 for wave, extent in zip(waves, extents, strict=True)]
        )
        # Solving damps a wave by its number squared.
        damped = np.diag(1 / (1 + squares.ravel()))
        values, vectors = np.linalg.eigh([self._moments(self._response(row)) for row in damped] @ damped)
        kept = np.flatnonzero(values > 1e-9 * values[-1])[::-1]
        return damped @ vectors[:, kept] / np.sqrt(values[kept])

    @property
    def n_scores(self) -> int:
        return self._features.shape[1]

    def rough_values(self, rng: np.random.Generator) -> ndarray:
        """Return a draw of the field's normal scores on the grid."""
        noise = rng.standard_normal((*self._spectrum.shape, 2)).view(complex)[..., 0]
        noise *= np.sqrt(self._spectrum * (self.size / 2))
        # These planes of the half spectrum are their own mirror images, and half of their noise is dropped.
        noise[..., [0, -1] if self._padded[-1] % 2 == 0 else [0]] *= 2**0.5
        return self._on_grid(noise)

    def draw(self, scores: ndarray, rng: np.random.Generator | None, step: int = 1) -> Callable[[ndarray], ndarray]:
        """Return a function of points (dim, ...). It is a draw of the field if the scores are standard normal.

        Without `rng`, it has the broad features alone.
        """
        values = np.zeros(self.shape) if rng is None else self.rough_values(rng)
        values += self._response(self._features @ (scores - self._moments(values) @ self._features))
        return self.interpolated(np.ascontiguousarray(values[(slice(None, None, step),) * values.ndim]), step)

    def places(self, points: ndarray) -> ndarray:
        """Return points (dim, n) in steps of the grid."""
        return np.asarray((points * self.stretches[:, None] - self.box[:, :1]) / self.spacing)

    def interpolation(self, points: ndarray) -> sp.csr_array:
        """Return the matrix (n, grid) that does what `interpolated` does, for points (dim, n)."""
        last = np.array(self.shape)[:, None] - 1
        places, corners = (
            self.places(points).clip(0, last),
            np.array(list(product((0, 1), repeat=len(last))))[..., None],
        )
        low = places.astype(int)
        shares = np.where(corners, places - low, 1 - (places - low)).prod(axis=1)
        columns = np.ravel_multi_index(tuple((low + corners).clip(max=last).swapaxes(0, 1)), self.shape)
        starts = len(corners) * np.arange(points.shape[1] + 1)
        return sp.csr_array((shares.T.ravel(), columns.T.ravel(), starts), (points.shape[1], prod(self.shape)))

    def interpolated(self, values: ndarray, step: int = 1) -> Callable[[ndarray], ndarray]:
        def at(points: ndarray) -> ndarray:
            places = self.places(points.reshape(len(points), -1)) / step
            return map_coordinates(values, places, order=1, mode="nearest").reshape(points.shape[1:])

        return at

"""The solution as a Gaussian process."""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.base.parallel import limited_threads, thread_map
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.fem.space import Space
from pfem.field.parts import Part
from pfem.field.quantity import Z95
from pfem.mesh.locate import LocatedPoints

Outside = Literal["raise", "nan"]
_POINTS_AT_ONCE = 20_000  # their work stays in cache
_CELLS_IN_A_BLOCK = 4096  # and so do the cells' data, with the points sorted by such blocks


class Field:
    """A Gaussian process over a mesh: a finite element function, plus independent errors of mean zero.

    Points are arrays (n, dim), anywhere in the mesh or on its boundary. A point outside raises `InputError`. Each
    method whose name ends in `_at` takes points that are already located.

    Args:
        space: The functions that the mean is one of.
        values: The mean at the nodes, as (nodes,).
        parts: The errors by name, such as "solver" and "mesh".

    Two linear cells miss the parabola 4 x (1 - x) by 0.25 between their nodes, and the field knows it:

    >>> import pfem
    >>> rod = {"mesh": {"box": [[0, 1]], "cells": [2], "degree": 1}, "equation": {"conductivity": 1, "source": 8}}
    >>> field = pfem.solve(rod | {"boundaries": {"rest": {"value": 0}}}).field
    >>> field.mean([[0.25], [0.5]]).round(6).tolist()
    [0.5, 1.0]
    >>> low, high = field.interval([[0.25]])
    >>> bool(low[0] < 0.75 < high[0]), field.sample([[0.25], [0.5]], size=10, rng=0).shape
    (True, (10, 2))
    """

    flux: ndarray | None = None  # the mean flux at the cell centres, where that is not the flux of the mean

    def __init__(self, space: Space, values: ndarray, parts: Mapping[str, Part]) -> None:
        self.space, self.values, self.parts = space, values, dict(parts)

    def __repr__(self) -> str:
        mesh, parts = self.space.mesh, ", ".join(self.parts)
        return f"<Field on {mesh.n_cells:,} {mesh.kind.name} cells, degree {self.space.degree}; errors: {parts}>"

    def mean(self, points: ArrayLike, outside: Outside = "raise") -> ndarray:
        """Return the mean (n,) at `points` (n, dim). With `outside="nan"`, a point outside the mesh gives nan."""
        return self._at(self.mean_at, points, outside)

    def variance(self, points: ArrayLike, outside: Outside = "raise") -> ndarray:
        """Return the variance (n,) at `points` (n, dim), of all parts together."""
        return self._at(self.variance_at, points, outside)

    def std(self, points: ArrayLike, outside: Outside = "raise") -> ndarray:
        """Return the standard deviation (n,) at `points` (n, dim)."""
        return np.sqrt(self.variance(points, outside))

    def gradient(self, points: ArrayLike, outside: Outside = "raise") -> ndarray:
        """Return the gradient (n, dim) of the mean at `points` (n, dim). Between two cells, it is that in one."""
        return self._at(self.gradient_at, points, outside) @ self._axes(points)

    def gradient_std(self, points: ArrayLike, outside: Outside = "raise") -> ndarray:
        """Return the standard deviation (n, dim) of each component of the gradient at `points` (n, dim)."""
        stds = np.sqrt(self._at(self.gradient_variance_at, points, outside))
        return stds @ np.abs(self._axes(points))  # a bound, for a flat mesh that lies at an angle

    def interval(self, points: ArrayLike) -> tuple[ndarray, ndarray]:
        """Return the lower and the upper end, each (n,), of the central 95% at `points` (n, dim)."""
        return self.interval_at(self._sites(points))

    def covariance(self, a: ArrayLike, b: ArrayLike) -> ndarray:
        """Return the covariance (n, m) of the values at the points `a` (n, dim) with those at `b` (m, dim)."""
        return self.covariance_at(self._sites(a), self._sites(b))

    def sample(self, points: ArrayLike, size: int, rng: np.random.Generator | int | None = None) -> ndarray:
        """Return joint draws (size, n) at `points` (n, dim). `rng` is a generator or a seed."""
        return self.sample_at(self._sites(points), size, np.random.default_rng(rng))

    def _sites(self, points: ArrayLike) -> LocatedPoints:
        return self.space.locator.locate(points)

    def _at(self, evaluate: Callable[[LocatedPoints], ndarray], points: ArrayLike, outside: Outside) -> ndarray:
        if outside not in ("raise", "nan"):
            raise InputError(f'outside must be "raise" or "nan", not {outside!r}.')
        sites = self._sites(points) if outside == "raise" else self.space.locator.find(points)
        inside = np.flatnonzero(sites.cells >= 0)
        inside = inside[np.argsort((sites.cells[inside] // _CELLS_IN_A_BLOCK).astype(np.int16), kind="stable")]
        first, *others = np.array_split(inside, len(inside) // _POINTS_AT_ONCE + 1)
        with limited_threads():
            # The first batch runs alone, since it builds what the others share.
            values = np.concatenate([evaluate(sites[first]), *thread_map(lambda batch: evaluate(sites[batch]), others)])
        result = np.full((len(sites), *values.shape[1:]), np.nan)
        result[inside] = values
        return result

    def _axes(self, points: ArrayLike) -> ndarray:
        """Return the mesh's axes, with as many components as the points have."""
        mesh = self.space.mesh
        width = np.shape(points)[-1] if np.ndim(points) > 1 or mesh.dim > 1 else 1
        return np.eye(mesh.dim, width) if mesh.frame is None or width == mesh.dim else mesh.frame.axes

    def gradient_at(self, sites: LocatedPoints) -> ndarray:
        return np.column_stack([rows @ self.values for rows in self.space.derivatives(sites)])

    def gradient_variance_at(self, sites: LocatedPoints) -> ndarray:
        return np.sum([part.gradient_variance(sites) for part in self.parts.values()], axis=0)

    def mean_at(self, sites: LocatedPoints) -> ndarray:
        return self.space.evaluation(sites) @ self.values

    def variance_at(self, sites: LocatedPoints) -> ndarray:
        return np.sum([part.variance(sites) for part in self.parts.values()], axis=0)

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        """Return the ends of the central 95%."""
        mean, half_width = self.mean_at(sites), Z95 * np.sqrt(self.variance_at(sites))
        return mean - half_width, mean + half_width

    def covariance_at(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return np.sum([part.covariance(a, b) for part in self.parts.values()], axis=0)

    def sample_at(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return self.mean_at(sites) + sum(part.sample(sites, size, rng) for part in self.parts.values())

    @cached_property
    def node_variances(self) -> dict[str, ndarray]:
        """Each part's variance at the nodes."""
        return dict(zip(self.parts, thread_map(lambda part: part.node_variance(), self.parts.values()), strict=True))

    @cached_property
    def cell_variances(self) -> dict[str, ndarray]:
        """Each part's variance, averaged over each cell."""
        return {name: part.cell_variance() for name, part in self.parts.items()}

    @property
    def node_variance(self) -> ndarray:
        return np.sum(list(self.node_variances.values()), axis=0)

    @property
    def cell_variance(self) -> ndarray:
        return np.sum(list(self.cell_variances.values()), axis=0)

    def rms_stds(self, of_fields: ndarray | None = None) -> dict[str, float]:
        """Return the root mean square over the mesh of `std`, and of each `std_PART`.

        Among several fields, that is of the main one, or else of them all with these weights.
        """
        fields, measures = self.space.mesh.cell_fields, self.space.measures * ~self.space.mesh.in_shell
        weights = (
            measures / np.bincount(fields, measures)[fields]
            if self.space.mesh.is_stacked
            else measures / measures.sum()
        )
        weights *= fields == 0 if of_fields is None else of_fields[fields]
        variances = {"std": self.cell_variance} | {
            f"std_{name}": variance for name, variance in self.cell_variances.items()
        }
        return {name: float(np.sqrt(weights @ variance)) for name, variance in variances.items()}

    def node_arrays(self) -> dict[str, ndarray]:
        """Return what a result file holds at the nodes."""
        variance = self.node_variance
        parts = {f"std_{name}": np.sqrt(of_part) for name, of_part in self.node_variances.items()}
        return {"mean": self.values, "variance": variance, "std": np.sqrt(variance), **parts}

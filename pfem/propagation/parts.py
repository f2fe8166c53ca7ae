"""A field whose inputs are uncertain."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from pfem.chaos import SobolIndices
from pfem.fem.space import Space
from pfem.field import Field, Part, WeightPart
from pfem.field.parts import Factor
from pfem.mesh.locate import LocatedPoints
from pfem.propagation.statistics import interval


class NodalPart(WeightPart):
    """The leading modes of a covariance. The rest keeps its variance, but is correlated only within a cell."""

    def __init__(self, space: Space, modes: ndarray, variance: ndarray, cell_variance: ndarray | None = None) -> None:
        """`variance` is the whole of it, at the nodes. `cell_variance` is given where the nodes do not show it."""
        super().__init__(space, modes, np.sqrt((variance - np.einsum("ij,ij->i", modes, modes)).clip(min=0)))
        self.given_cell_variance = cell_variance

    def factors(self, sites: LocatedPoints) -> list[Factor]:
        assert self.floor is not None
        rows = self.space.evaluation(sites)
        # Interpolating independent values would let the variance sag between the nodes.
        rough = abs(rows)
        rough.data = (
            np.sqrt(rough.data / np.repeat(rough.sum(axis=1), np.diff(rough.indptr))) * self.floor[rough.indices]
        )
        return [rows @ self.factor, rough]

    def cell_variance(self) -> ndarray:
        return super().cell_variance() if self.given_cell_variance is None else self.given_cell_variance


class RicherPart(NodalPart):
    """Held at a higher degree than the field that it belongs to."""

    def __init__(self, field_space: Space, space: Space, modes: ndarray, variance: ndarray, cells: ndarray) -> None:
        super().__init__(space, modes, variance, cells)
        self.field_space = field_space

    def node_variance(self) -> ndarray:
        return self.variance(self.field_space.node_sites())


def leading_directions(deviations: ndarray, most: int) -> ndarray:
    """Orthonormal columns that combine the rows of `deviations` into its strongest modes."""
    vectors, values, _ = np.linalg.svd(deviations, full_matrices=False)
    return vectors[:, : np.clip(np.count_nonzero(values > 1e-6 * values[0]), 1, most)]


class UncertainField(Field):
    """`sample` draws from the Gaussian with this mean and covariance. The percentiles are those of the true shape."""

    def __init__(
        self,
        space: Space,
        values: ndarray,
        parts: Mapping[str, Part],
        percentiles: ndarray,
        sobol: Mapping[str, SobolIndices],
    ) -> None:
        super().__init__(space, values, parts)
        self.percentiles, self.sobol = percentiles, sobol

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        variances = {name: part.variance(sites) for name, part in self.parts.items()}
        return interval((self.space.evaluation(sites) @ self.percentiles.T).T, self.mean_at(sites), variances)

    def node_arrays(self) -> dict[str, ndarray]:
        arrays = super().node_arrays()
        arrays["interval_low"], arrays["interval_high"] = interval(self.percentiles, self.values, self.node_variances)
        for name, indices in self.sobol.items():
            arrays[f"sobol_first_{name}"], arrays[f"sobol_total_{name}"] = indices
        return arrays

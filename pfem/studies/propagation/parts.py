"""A field whose inputs are uncertain."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from pfem.chaos import SobolIndices
from pfem.fem.space import Space
from pfem.field import Field, Part
from pfem.mesh.locate import LocatedPoints
from pfem.studies.propagation.statistics import interval


def leading_directions(deviations: ndarray, most: int) -> ndarray:
    """Return orthonormal columns that combine the rows of `deviations` into its strongest modes."""
    vectors, values, _ = np.linalg.svd(deviations, full_matrices=False)
    return vectors[:, : np.clip(np.count_nonzero(values > 1e-6 * values[0]), 1, most)]


class UncertainField(Field):
    """A field whose `sample` is Gaussian with this mean and covariance. The percentiles are those of the true shape."""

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

"""A field whose inputs are uncertain."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pfem.chaos import SobolIndices
from pfem.fem.space import Space
from pfem.field import Field, Part
from pfem.field.nodal import NodalPart
from pfem.mesh.locate import LocatedPoints
from pfem.studies.propagation.statistics import interval

# The error of the statistics is no spread of the field, so samples leave it out.
_OF_INPUTS = ("inputs", "propagation")


def leading_directions(deviations: ndarray, most: int) -> ndarray:
    """Return orthonormal columns that combine the rows of `deviations` into its strongest modes."""
    vectors, values, _ = np.linalg.svd(deviations, full_matrices=False)
    return vectors[:, : np.clip(np.count_nonzero(values > 1e-6 * values[0]), 1, most)]


class InputDraws(NamedTuple):
    """What the field is at random inputs."""

    multiples: ndarray  # (draws, modes), of the modes of its part "inputs"
    limits: ndarray  # (2, nodes), which it does not pass, or NaN


class UncertainField(Field):
    """A field whose percentiles and samples have the true shape of its spread over the inputs."""

    def __init__(
        self,
        space: Space,
        values: ndarray,
        parts: Mapping[str, Part],
        percentiles: ndarray,
        sobol: Mapping[str, SobolIndices],
        draws: InputDraws | None = None,
    ) -> None:
        """Without `draws`, which a stored result may lack, samples are Gaussian."""
        super().__init__(space, values, parts)
        self.percentiles, self.sobol, self.draws = percentiles, sobol, draws

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        variances = {name: part.variance(sites) for name, part in self.parts.items()}
        return interval((self.space.evaluation(sites) @ self.percentiles.T).T, self.mean_at(sites), variances)

    def sample_at(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        inputs, rows = self.parts["inputs"], self.space.evaluation(sites)
        if self.draws is None or not isinstance(inputs, NodalPart):
            return super().sample_at(sites, size, rng)
        nodes = np.unique(rows.indices)
        values = self.values[nodes] + rng.choice(self.draws.multiples, size) @ inputs.factor[nodes].T
        assert inputs.floor is not None
        rest = NodalPart(self.space, np.zeros((self.space.size, 1)), inputs.floor**2)  # what the modes leave out
        values = values @ rows[:, nodes].T + rest.sample(sites, size, rng)
        bounds = rows @ self.draws.limits.T
        values = np.fmin(np.fmax(values, bounds[:, 0]), bounds[:, 1])
        return values + sum(
            part.sample(sites, size, rng) for name, part in self.parts.items() if name not in _OF_INPUTS
        )

    def node_arrays(self) -> dict[str, ndarray]:
        arrays = super().node_arrays()
        arrays["interval_low"], arrays["interval_high"] = interval(self.percentiles, self.values, self.node_variances)
        for name, indices in self.sobol.items():
            arrays[f"sobol_first_{name}"], arrays[f"sobol_total_{name}"] = indices
        return arrays

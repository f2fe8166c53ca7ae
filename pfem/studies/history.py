"""What a result in time holds besides its last field."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.field import Field


@dataclass(frozen=True, eq=False)
class History:
    """Each quantity through time, before its `time` or `over_time` is applied, and the fields that were kept."""

    times: ndarray  # (outputs,)
    means: Mapping[str, ndarray]  # nan where there is no finite value
    stds: Mapping[str, ndarray]
    field_times: tuple[float, ...]  # the last is the end
    field_at: Callable[[int], Field]  # by its place among those but the last, which is the result's own

    def only(self, names: Collection[str]) -> "History":
        means, stds = ({name: one[name] for name in names} for one in (self.means, self.stds))
        return replace(self, means=means, stds=stds)

    def over_inputs(self, means: ndarray, variances: ndarray, field_at: Callable[[int], Field]) -> "History":
        """Return it with the statistics (quantities, outputs) and the fields over uncertain inputs."""
        shape = len(self.means), len(self.times)
        rows = list(zip(self.means, means.reshape(shape), variances.reshape(shape), strict=True))
        return replace(
            self,
            means={name: mean + 0 * self.means[name] for name, mean, _ in rows},
            stds={name: np.sqrt(self.stds[name] ** 2 + variance) for name, _, variance in rows},
            field_at=field_at,
        )

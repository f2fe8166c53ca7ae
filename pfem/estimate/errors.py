"""What every estimate of an error offers, whatever its source, and whether the run is steady or in time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Self

import numpy as np
from numpy import ndarray

from pfem.estimate.mesh_part import MeshPart
from pfem.field import Part


@dataclass(frozen=True, eq=False)
class Difference:
    """A signed estimate of an error in the quantities, and the standard deviation of an independent term beside it.

    The readings are those of the probes at each recorded time, of which a steady run has none.
    """

    answers: ndarray  # (quantities,)
    answer_stds: ndarray
    readings: ndarray  # (times, probes)
    reading_stds: ndarray

    @classmethod
    def steady(cls, answers: ndarray) -> "Difference":
        return cls(answers, 0 * answers, *np.empty((2, 0, len(answers))))

    def times(self, factor: float) -> "Difference":
        return Difference(*(factor * array for array in vars(self).values()))

    def widened(self, other: "Difference", share: float) -> "Difference":
        """Add a share of another difference as a further independent term."""
        return replace(
            self,
            answer_stds=np.hypot(self.answer_stds, share * other.answers),
            reading_stds=np.hypot(self.reading_stds, share * other.readings),
        )

    @property
    def stds(self) -> ndarray:
        return np.hypot(self.answers, self.answer_stds)

    @property
    def covariance(self) -> ndarray:
        return np.outer(self.answers, self.answers) + np.diag(self.answer_stds**2)


class ErrorEstimate(ABC):
    """One named part of the numerical error, in the field and in the quantities other than formulas."""

    @abstractmethod
    def part(self, time: float | None = None) -> Part:
        """Return its part of the field's covariance, at a time that is kept or else at the last."""

    @property
    @abstractmethod
    def differences(self) -> Sequence[Difference]:
        """One for each term of the field's part that is shared by the whole mesh, in their order."""

    @property
    def covariance(self) -> ndarray:
        """The covariance of the quantities' errors."""
        return np.sum([difference.covariance for difference in self.differences], axis=0)

    @property
    def infinite(self) -> Mapping[str, str]:
        """The quantities that it shows to have no finite value, each with the cause."""
        return MappingProxyType({})


class MeshEstimate(ErrorEstimate):
    """The error of the mesh, from the same problem on a richer space. It also steers refinement."""

    is_settled: bool  # whether that reference has been checked, so that the estimate can be reported
    last_change: Difference | None = None  # from the reference before, where one run was checked by another

    @abstractmethod
    def part(self, time: float | None = None) -> MeshPart: ...

    @abstractmethod
    def settled(self) -> Self:
        """Return the same error from a reference that has been refined until it can be trusted."""

    @abstractmethod
    def with_leftovers(self, stds: Mapping[str, float], causes: Mapping[str, str]) -> Self:
        """Add errors that were found in some quantities by other means, and causes why some are infinite."""

    @abstractmethod
    def indicators(self, name: str) -> ndarray:
        """Return what each cell adds to the error in a quantity."""

    @abstractmethod
    def field_indicators(self, weights: ndarray) -> ndarray:
        """Return what each cell adds to the squared errors of the fields, each times its weight."""

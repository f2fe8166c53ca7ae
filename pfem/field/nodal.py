"""Parts that are known only by their variance at the nodes and their leading modes."""

import numpy as np
from numpy import ndarray

from pfem.fem.space import Space
from pfem.field.parts import Factor, WeightPart
from pfem.mesh.locate import LocatedPoints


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
    """A part that is held at a higher degree than the field that it belongs to."""

    def __init__(self, field_space: Space, space: Space, modes: ndarray, variance: ndarray, cells: ndarray) -> None:
        super().__init__(space, modes, variance, cells)
        self.field_space = field_space

    def node_variance(self) -> ndarray:
        return self.variance(self.field_space.node_sites())

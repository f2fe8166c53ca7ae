"""One of several fields that were solved together, as a field on its own mesh."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pfem.fem.space import Space
from pfem.field.field import Field
from pfem.field.parts import Part
from pfem.mesh.locate import LocatedPoints


class _Places:
    """Where the cells and the nodes of a space lie in that of all fields."""

    def __init__(self, whole: Space, space: Space, cells: ndarray) -> None:
        self.cells, self.nodes = cells, np.empty(space.size, dtype=int)
        self.nodes[space.cell_dofs] = whole.cell_dofs[cells]

    def __call__(self, sites: LocatedPoints) -> LocatedPoints:
        return LocatedPoints(self.cells[sites.cells], sites.local)


class _PartView(Part):
    def __init__(self, part: Part, space: Space, places: _Places, of_whole: Callable[[str], ndarray]) -> None:
        self.space, self._part, self._places, self._of_whole = space, part, places, of_whole

    def variance(self, sites: LocatedPoints) -> ndarray:
        return self._part.variance(self._places(sites))

    def gradient_variance(self, sites: LocatedPoints) -> ndarray:
        return self._part.gradient_variance(self._places(sites))

    def covariance(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self._part.covariance(self._places(a), self._places(b))

    def sample(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return self._part.sample(self._places(sites), size, rng)

    def node_variance(self) -> ndarray:
        return self._of_whole("node_variances")[self._places.nodes]

    def cell_variance(self) -> ndarray:
        return self._of_whole("cell_variances")[self._places.cells]


class FieldView(Field):
    """The part of `whole` on some of its cells, which `space` has in the same order."""

    def __init__(self, whole: Field, space: Space, cells: ndarray) -> None:
        self.whole, self.places = whole, _Places(whole.space, space, cells)

        def view(name: str, part: Part) -> Part:
            return _PartView(part, space, self.places, lambda kind: getattr(whole, kind)[name])

        super().__init__(
            space, whole.values[self.places.nodes], {name: view(name, one) for name, one in whole.parts.items()}
        )
        self.flux = None if whole.flux is None else whole.flux[cells]

    def mean_at(self, sites: LocatedPoints) -> ndarray:
        return self.whole.mean_at(self.places(sites))

    def variance_at(self, sites: LocatedPoints) -> ndarray:
        return self.whole.variance_at(self.places(sites))

    def gradient_at(self, sites: LocatedPoints) -> ndarray:
        return self.whole.gradient_at(self.places(sites))

    def gradient_variance_at(self, sites: LocatedPoints) -> ndarray:
        return self.whole.gradient_variance_at(self.places(sites))

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        return self.whole.interval_at(self.places(sites))

    def covariance_at(self, a: LocatedPoints, b: LocatedPoints) -> ndarray:
        return self.whole.covariance_at(self.places(a), self.places(b))

    def sample_at(self, sites: LocatedPoints, size: int, rng: np.random.Generator) -> ndarray:
        return self.whole.sample_at(self.places(sites), size, rng)

    @property
    def node_variance(self) -> ndarray:
        return self.whole.node_variance[self.places.nodes]

    @property
    def cell_variance(self) -> ndarray:
        return self.whole.cell_variance[self.places.cells]

    def node_arrays(self) -> dict[str, ndarray]:
        return {name: values[self.places.nodes] for name, values in self.whole.node_arrays().items()}

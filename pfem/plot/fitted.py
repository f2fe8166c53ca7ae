"""A fitted random field at the sites of a picture."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.model.model import Model

if TYPE_CHECKING:
    from pfem.studies.inversion.fitted_field import FittedField


def cells_using(model: Model, name: str) -> ndarray:
    """Return for each cell whether the data in it, or on one of its sides, use an input."""
    mesh, is_used = model.mesh, np.zeros(model.mesh.n_cells, dtype=bool)
    for datum in model.problem.data():
        if name in model.scope.depends_on(datum.expression):
            is_used[datum.cells] = True
            if datum.role == "boundary":  # The cells that touch it only at a corner make the strip whole.
                is_used |= np.isin(mesh.cells, mesh.side_vertices(datum.members)).any(axis=1)
    return is_used


@dataclass(frozen=True, eq=False)
class FittedValues:
    """Its statistics are nan where the model does not use it, since the readings say nothing of it there."""

    model: Model
    name: str
    fitted: "FittedField"

    @cached_property
    def _blanks(self) -> ndarray:
        is_used = cells_using(self.model, self.name)
        return np.where(is_used | ~is_used.any(), 0, np.nan)  # An initial state is none of the data.

    def _points(self, sites: LocatedPoints) -> ndarray:
        return self.model.mesh.to_world(positions(self.model.mesh, sites.cells, sites.local))

    def mean_at(self, sites: LocatedPoints) -> ndarray:
        return self.fitted.mean(self._points(sites)) + self._blanks[sites.cells]

    def variance_at(self, sites: LocatedPoints) -> ndarray:
        return self.fitted.std(self._points(sites)) ** 2 + self._blanks[sites.cells]

    def interval_at(self, sites: LocatedPoints) -> ndarray:
        return np.array(self.fitted.interval(self._points(sites))) + self._blanks[sites.cells]

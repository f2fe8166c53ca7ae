"""Reading a run whose mesh has moved, or was made anew, at the places of the shared mesh."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.fem.space import Space
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints

_JUST_INSIDE = 1e-8  # of the way to its cell's centre, so that a node on an interface is read on its own side


class FixedPoints:
    """Where the shared space's points lie in a run's. One that the run's body does not reach takes the nearest."""

    def __init__(self, shared: Space, own: Space) -> None:
        self._shared, self._own = shared, own
        self._has_moved = own.mesh.placement is not shared.mesh.placement

    def __call__(self, sites: LocatedPoints) -> LocatedPoints:
        if not self._has_moved:
            return sites
        mesh, found = self._shared.mesh, LocatedPoints(sites.cells.copy(), sites.local.copy())
        points = mesh.to_world(
            positions(mesh, sites.cells, sites.local + _JUST_INSIDE * (mesh.kind.centre - sites.local))
        )
        for field in np.unique(fields := mesh.cell_fields[sites.cells]):
            there = self._own.locator_of(field).nearest(points[fields == field])
            found.cells[fields == field], found.local[fields == field] = there.cells, there.local
        return found

    @cached_property
    def _nodes(self) -> LocatedPoints:
        return self(self._shared.node_sites())

    def at_nodes(self, values: ndarray) -> ndarray:
        return self._own.evaluation(self._nodes) @ values if self._has_moved else values

    def in_cells(self, values: ndarray) -> ndarray:
        if not self._has_moved:
            return values
        mesh = self._shared.mesh
        return values[self(LocatedPoints(np.arange(mesh.n_cells), np.tile(mesh.kind.centre, (mesh.n_cells, 1)))).cells]

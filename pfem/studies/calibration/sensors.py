"""The sensors of a case, placed in its mesh."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.expressions.syntax import SOLUTION
from pfem.case.sensor_table import SensorTable, read_sensor_table
from pfem.errors import InputError
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints, Locator
from pfem.model.model import Model


@dataclass(frozen=True, eq=False)
class Sensors:
    table: SensorTable
    sites: LocatedPoints
    points: ndarray  # in the mesh's own axes

    @classmethod
    def of(cls, model: Model) -> "Sensors":
        spec = model.case.measurements
        assert spec is not None
        try:
            table = read_sensor_table(spec, model.mesh.dim, model.case.time.end if model.case.time else None)
            sites = _place(table, model.space.locator_of(model.mesh.fields.index(spec.field or SOLUTION)))
        except InputError as error:
            raise InputError(": ".join(filter(None, [spec.source_key, spec.file_name, str(error)]))) from None
        return cls(table, sites, positions(model.mesh, sites.cells, sites.local))

    def __len__(self) -> int:
        return len(self.sites)


def _place(table: SensorTable, locator: Locator) -> LocatedPoints:
    mesh, points = locator.mesh, table.points
    if points.shape[1] != mesh.dim:
        points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    sites = locator.find(points)
    outside = np.flatnonzero(sites.cells < 0)
    if outside.size:
        place = ", ".join(f"{x:.9g}" for x in table.points[outside[0]])
        others = f" (and {outside.size - 1} more, next in row {table.rows[outside[1]]})" if outside.size > 1 else ""
        corners = mesh.bounds if points.shape[1] == mesh.dim else mesh.world_bounds
        span = " x ".join(f"[{low:.9g}, {high:.9g}]" for low, high in corners)
        spare = f" The mesh is {mesh.dim}D: delete a column that is not its coordinate." * (points.shape[1] > mesh.dim)
        raise InputError(
            f"row {table.rows[outside[0]]}: the sensor at ({place}){others} is outside the mesh, which lies within "
            f"{span}. Move it into a cell or onto the boundary, and check its units.{spare}"
        )
    return sites


def neighbourhoods(points: ndarray, most: int) -> list[ndarray]:
    """Return the points' numbers in compact groups of at most so many, by halving across the longest side."""
    groups, pending = [], [np.arange(len(points))]
    while pending:
        group = pending.pop()
        if len(group) <= most:
            groups.append(group)
        else:
            places = points[group]
            pending += np.array_split(group[np.argsort(places[:, np.ptp(places, axis=0).argmax()], kind="stable")], 2)
    return groups

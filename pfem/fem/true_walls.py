"""A condition that is tested on the smooth wall, where the facets only stand for it."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.operations import Value
from pfem.fem.data import Datum
from pfem.mesh.geometry import side_centres
from pfem.mesh.mesh import Mesh
from pfem.mesh.smooth.shape import CURVED, onto_shape, side_offsets

_MARGIN = 1.25  # of the largest offset among a facet's samples


def on_walls(where: Expression, scope: Scope, mesh: Mesh, sides: ndarray) -> Datum:
    return (Datum if mesh.shape is None else _OnSmoothWalls)(where, scope, mesh, "boundary", sides)


def wall_centres(mesh: Mesh, sides: ndarray) -> ndarray:
    centres = side_centres(mesh, sides)
    if mesh.shape is None or mesh.kind.facet_type is None:
        return centres
    return centres + side_offsets(mesh.shape, mesh, sides, mesh.kind.facet_type.centre[None])[:, 0]


@dataclass(frozen=True, eq=False)
class _OnSmoothWalls(Datum):
    def at(self, points: ndarray) -> ndarray:
        assert self.mesh.shape is not None
        return super().at(onto_shape(self.mesh.shape, points))

    def _boxes(self) -> dict[str, Interval]:
        mesh, boxes = self.mesh, super()._boxes()
        assert mesh.shape is not None and self.shape is not None
        if not np.isin(self.members, mesh.marks[CURVED]).any():
            return boxes
        offsets = side_offsets(mesh.shape, mesh, self.members, self.shape.nodes(3))
        offsets = _MARGIN * (offsets if mesh.frame is None else offsets @ mesh.frame.axes).T
        middles = mesh.to_world(wall_centres(mesh, self.members)).T
        return {
            axis: Interval(
                box.low + along.min(axis=0).clip(max=0), box.high + along.max(axis=0).clip(min=0), Value(middle)
            )
            for (axis, box), along, middle in zip(boxes.items(), offsets, middles, strict=True)
        }

"""An expression over some cells or sides of a mesh: its samples and its bounds on each."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.operations import Value
from pfem.base.parallel import thread_map
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import positions
from pfem.mesh.mesh import Mesh
from pfem.mesh.refinement_map import RefinementMap

Role = Literal["region", "boundary"]
_AT_ONCE = 30_000
_MOST_HALVINGS = 34  # of a box: a feature of 1e-10 of a cell
_BULGE = 0.15  # how far a curved cell may reach past the box of its nodes, as a share of that box


@dataclass(frozen=True, eq=False)
class Datum:
    """A coefficient, a boundary datum or a `where`, with the cells or sides (`members`) that it applies to."""

    expression: Expression
    scope: Scope
    mesh: Mesh
    role: Role
    members: ndarray
    is_divisor: bool = False  # as a conductivity or a resistance is, whose dips count as much as its peaks

    @property
    def cells(self) -> ndarray:
        return self.members if self.role == "region" else self.mesh.split_sides(self.members).cells

    @property
    def shape(self) -> CellType | None:
        """The reference cell of a member, or None for the end of a line."""
        return self.mesh.kind if self.role == "region" else self.mesh.kind.facet_type

    def vertices(self) -> ndarray:
        """Return the coordinates of each member's vertices, as (members, vertices, dim)."""
        mesh = self.mesh
        return mesh.points[mesh.cells[self.members] if self.role == "region" else mesh.side_vertices(self.members)]

    def only(self, chosen: ndarray | slice) -> "Datum":
        return replace(self, members=self.members[chosen])

    def refined(self, step: RefinementMap) -> "Datum":
        passed = step.pass_cells if self.role == "region" else step.pass_sides
        return self if step.fine is self.mesh else replace(self, mesh=step.fine, members=passed(self.members))

    def at(self, points: ndarray) -> ndarray:
        """Return values, which may be nan, at points (..., dim) in the mesh's axes."""
        values = self.scope.evaluate(self.expression, np.moveaxis(self.mesh.to_world(points), -1, 0), finite=False)
        return np.broadcast_to(values, points.shape[:-1])

    def points(self, local: ndarray) -> ndarray:
        """Map points (q, dim of `shape`) of the reference cell onto each member, as (members, q, dim)."""
        kind = self.mesh.kind
        if self.role == "region":
            return kind.shape(self.mesh.geometry_degree, local) @ self.mesh.geometry(self.members)
        cells, facets = self.mesh.split_sides(self.members)
        corners = kind.vertices[np.array(kind.facets)]
        return positions(self.mesh, cells, (self.shape.shape(1, local) @ corners if self.shape else corners)[facets])

    def bounds(self, as_sampled: bool = False) -> Interval:
        """Bound the datum over a box round each member, with arrays (members,)."""

        def piece(start: int) -> tuple[ndarray, ...]:
            boxes = self.only(slice(start, start + _AT_ONCE))._boxes()
            found = self.scope.bounds(self.expression, boxes, as_sampled=as_sampled)
            return np.broadcast_arrays(found.low, found.high, found.jumps, found.steep, boxes["x"].low)[:4]

        low, high, jumps, steep = map(
            np.concatenate, zip(*thread_map(piece, range(0, max(len(self.members), 1), _AT_ONCE)), strict=True)
        )
        return Interval(low, high, jumps=jumps, steep=steep)

    def exceeds(self, signs: ndarray, limits: ndarray, as_sampled: bool = False) -> ndarray:
        """Return for each member whether sign × value is found to pass the limit in its box, and is bounded.

        Bounds alone may be far too wide, so each box is halved towards its highest bound until a sample settles it.
        """
        found, boxes = np.zeros(len(self.members), dtype=bool), self._boxes()
        low, high = np.array([[box.low, box.high] for box in boxes.values()]).swapaxes(0, 1)
        halves, active = np.indices((2,) * len(low)).reshape(len(low), -1, 1), np.arange(len(found))
        for _ in range(_MOST_HALVINGS):
            if not len(active):
                break
            size = (high - low)[:, None] / 2
            low, high = low[:, None] + halves * size, high[:, None] - (1 - halves) * size
            parts = {axis: Interval(low[i], high[i]) for i, axis in enumerate(boxes)}
            bounds = self.scope.bounds(self.expression, parts, as_sampled=as_sampled)
            assert bounds.sample is not None
            tops = np.broadcast_to(np.where(signs[active] > 0, bounds.high, -bounds.low), low.shape[1:])
            samples = np.broadcast_to(np.nan_to_num(signs[active] * bounds.sample.numbers, nan=-np.inf), tops.shape)
            best, each = np.lexsort((samples, tops), axis=0)[-1], np.arange(len(active))
            found[active] = (samples.max(axis=0) > limits[active]) & np.isfinite(tops[best, each])
            is_open = ~found[active] & (tops[best, each] > limits[active])
            low, high, active = low[:, best, each][:, is_open], high[:, best, each][:, is_open], active[is_open]
        return found

    def _boxes(self) -> dict[str, Interval]:
        mesh = self.mesh
        if self.role == "region":
            nodes = mesh.geometry(self.members)
        else:
            cells, facets = mesh.split_sides(self.members)
            places = _facet_nodes(mesh.kind, mesh.geometry_degree)[facets]
            nodes = np.take_along_axis(mesh.geometry(cells), places[..., None], axis=1)
        nodes = np.ascontiguousarray(mesh.to_world(nodes).T)
        low, high, middle = nodes.min(axis=1), nodes.max(axis=1), nodes.mean(axis=1)
        if mesh.curved_nodes is not None:
            margin = _BULGE * (high - low) * ~mesh.affine[self.cells]
            low, high = low - margin, high + margin
            middle = mesh.to_world(self.points((self.shape or mesh.kind).centre[None])[:, 0]).T
        return {axis: Interval(low[i], high[i], Value(middle[i])) for i, axis in enumerate("xyz"[: len(low)])}


_facet_nodes = cache(CellType.facet_nodes)


def whole_box(mesh: Mesh, parts: int = 1) -> dict[str, Interval]:
    """Return the box round the mesh, in this many parts along each axis."""
    lines = [np.linspace(low, high, parts + 1 if high > low else 2) for low, high in mesh.world_bounds]
    lows, highs = (np.ix_(*(line[ends] for line in lines)) for ends in (slice(-1), slice(1, None)))
    return {
        axis: Interval(low, high) if parts > 1 else Interval(low.item(), high.item())
        for axis, low, high in zip("xyz", lows, highs, strict=False)
    }

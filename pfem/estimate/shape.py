"""The error that comes from the shape of the cells: the first-order response of a solution to moves of its walls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel.cached import cached_property
from pfem.estimate.errors import Difference, ErrorEstimate
from pfem.estimate.shape_part import ShapePart
from pfem.fem.quantities import Extreme, Functional, PointValue, QuantityOfInterest
from pfem.fem.system import System
from pfem.field.parts import Factor, gram
from pfem.mesh.geometry import CellPoints, positions
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.smooth.motion import Motion, motions_of
from pfem.mesh.smooth.shape import CURVED


class Response(NamedTuple):
    """The change of a solution for the whole of one motion of the walls, to first order."""

    state: Callable[[float | None], ndarray]  # at a time, and at the nodes as they move
    difference: Difference
    sites: Mapping[int, LocatedPoints] = {}  # of the quantities whose bars are those of the last field at a point


class Solved(Protocol):
    @property
    def system(self) -> System: ...

    @property
    def best(self) -> ndarray: ...

    def state(self, time: float | None) -> ndarray: ...

    def response_to(self, motion: Motion, is_onto: bool) -> Response: ...


@dataclass(frozen=True, eq=False)
class ShapeError(ErrorEstimate):
    """A quantity that has no finite value gets zeros, which are never shown."""

    mean: Solved
    motions: list[Motion]
    responses: list[Response]
    has_sign: bool  # whether the first motion is the one onto the smooth shape
    variances: ndarray | None = None  # of the quantities that were solved for on the smooth shape itself

    @classmethod
    def of(cls, mean: Solved) -> "ShapeError | None":
        """Return None if the cells are known to be the true shape."""
        onto, open_moves = motions_of(mean.system.problem.mesh)
        motions = [motion for motion in (onto, *open_moves) if motion is not None and motion.strain > 0]
        responses = [mean.response_to(motion, motion is onto) for motion in motions]
        return cls(mean, motions, responses, motions[0] is onto) if motions else None

    def part(self, time: float | None = None) -> ShapePart:
        return self.field if time is None else self._part(time, self.mean.state(time))

    @cached_property
    def field(self) -> ShapePart:
        return self._part(None, self.mean.best)

    def _part(self, time: float | None, values: ndarray) -> ShapePart:
        changes = np.column_stack([response.state(time) for response in self.responses])
        return ShapePart.of(self.mean.system, values, self.motions, changes, self.has_sign)

    @property
    def differences(self) -> list[Difference]:
        return [response.difference for response in self.responses]

    @cached_property
    def covariance(self) -> ndarray:
        covariance, sites, space = super().covariance, self.responses[0].sites, self.mean.system.space
        if sites:
            local = [self.field.local_factor(site, space.evaluation(site)) for site in sites.values()]
            factors: list[Factor] = [sp.vstack(local, format="csr")]
            covariance[np.ix_(list(sites), list(sites))] += gram(factors, factors)
        return covariance + (0 if self.variances is None else np.diag(self.variances))


def feels_kinks(quantity: QuantityOfInterest, system: System, values: ndarray) -> bool:
    """Return whether it is a gradient beside flat facets that stand for a curve, where it may well be infinite."""
    mesh = system.problem.mesh
    if (
        mesh.shape is None
        or mesh.shape.is_followed
        or not isinstance(quantity, PointValue | Extreme)
        or not quantity.of
    ):
        return False
    observed = quantity.linearise(system, values).observed
    if observed is None or not observed.uses_gradient:
        return False
    near = mesh.cells[observed.points.cells]
    if isinstance(quantity, Extreme):
        members = quantity.group.members(mesh)
        near = mesh.cells[members] if quantity.group.role == "region" else mesh.side_vertices(members)
    return bool(np.isin(near, mesh.side_vertices(mesh.marks[CURVED])).any())


def kept_in_place(
    quantity: QuantityOfInterest, before: Functional, motion: Motion, step: float, is_onto: bool
) -> QuantityOfInterest:
    """Keep a given point where it is. One between a facet and the smooth wall was read inside, and is reached."""
    if not isinstance(quantity, PointValue) or before.site is None:
        return quantity
    mesh, site = motion.mesh, before.site
    shift = -motion.at(site.cells, site.local)
    if is_onto:
        point = np.array([quantity.point])
        point = (point - mesh.frame.origin) @ mesh.frame.axes.T if mesh.frame and point.size == 3 else point
        shift += point[:, : mesh.dim] - positions(mesh, site.cells, site.local)
    inverse = CellPoints(mesh, site.cells, site.local).inverse[:, :, 0, 0]
    return replace(quantity, known_site=LocatedPoints(site.cells, site.local + step * shift @ inverse.T))

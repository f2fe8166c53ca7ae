"""The times that matter in a run: those that are asked for, and those at which its data break."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from pfem.base import tuning
from pfem.base.expressions import Expression
from pfem.base.expressions.signals import NEAR, Signals, merged, nearest, nodes_of
from pfem.base.expressions.syntax import TIME
from pfem.case.time_schema import TimeSpec
from pfem.errors import InputError
from pfem.fem.constraints import FixedValue
from pfem.fem.data import whole_box
from pfem.fem.derived import Sensitivity
from pfem.fem.extremes import highest_point
from pfem.fem.quantities import Extreme, QuantityOfInterest
from pfem.fem.walls import Wall
from pfem.mesh.geometry import CellPoints, cell_centres, side_centres
from pfem.model.model import Model
from pfem.studies.transient.instants import all_data, expressions_of

_POINTS = 48  # at which data that vary in space and time at once are watched
_ROUGH = 1e-4  # how well polynomials follow the data over the longest step that is allowed
_EXACT = 1e-10  # how well they follow it for integration
_SHORTLY_BEFORE = 0.8  # quantities are also recorded at this share of a stated time's age since a jump
_LONG_BEFORE = 0.25  # the state is also kept at this share of that age
_KEPT_JUMPS = 6  # the first jumps at which the state is kept
_KEPT_EVENLY = 4  # states that are kept among the times of the fields
_LIKE_U = None, "min", "max", "average", "amplitude"  # what `over_time` may be for a number in the unit of u
_HUGE = 1e100
_KEPT_OF_FRONT = 14  # further states, where a front or a source may move
_BREAK_ROUNDING = 2.0**-43  # of the run
_FOR_PEAKS = 1e-3  # of the shortest time; a run that finds a peak before the shortest is repeated
_LEAST_SCALE = 1e-9  # of the run
_MISMATCH = 1e-6  # of the values: a wall that starts this near to the initial state does not jump
_JUST_INSIDE = 1e-9  # of the way to a cell's centre, so that a jump at its facet is read on its own side


@dataclass(frozen=True, eq=False)
class Timeline:
    model: Model
    sensor_times: tuple[float, ...] = ()
    early_times: tuple[float, ...] = ()  # shortly before peaks that an earlier run has found

    @property
    def spec(self) -> TimeSpec:
        assert self.model.case.time is not None
        return self.model.case.time

    @property
    def end(self) -> float:
        return self.spec.end

    @property
    def gap(self) -> float:
        """How far to either side of a jump the data are read."""
        return NEAR * self.end

    @cached_property
    def derivatives(self) -> dict[int, Sensitivity]:
        """The quantities that are derivatives, by their places among the model's."""
        return {index: one for index, one in enumerate(self.model.quantities.values()) if isinstance(one, Sensitivity)}

    @cached_property
    def quantities(self) -> list[QuantityOfInterest]:
        """What a run reads for each of the model's quantities. For a derivative, that is its own quantity."""
        return [one.quantity if isinstance(one, Sensitivity) else one for one in self.model.quantities.values()]

    def for_model(self, model: Model) -> "Timeline":
        """Return the timeline of a model with nearly the same data, which is read at the same times."""
        other = replace(self, model=model)
        vars(other).update({name: getattr(self, name) for name in ("marks", "kept", "is_landed", "shortest")})
        return other

    def signals_of(self, expressions: list[Expression]) -> Signals:
        mesh, rng = self.model.mesh, np.random.default_rng(0)
        cells = cell_centres(mesh)[rng.permutation(mesh.n_cells)[:_POINTS]]
        points = np.vstack([cells, side_centres(mesh, rng.permutation(mesh.outer)[: _POINTS // 2])])
        return Signals(self.model.scope, self.model.problem.changing(expressions), TIME, mesh.to_world(points).T)

    @cached_property
    def signals(self) -> Signals:
        return self.signals_of(all_data(self.model.problem))

    @cached_property
    def breaks(self) -> ndarray:
        """The start, the jumps and kinks of the data and of what quantities are taken of, and the end."""
        return np.concatenate([[0], self._watched.breaks(0, self.end), [self.end]])

    @cached_property
    def _watched(self) -> Signals:
        weights = self.model.problem.changing(one.of for one in self.quantities if one.of)
        return self.signals_of(all_data(self.model.problem) + weights) if weights else self.signals

    @cached_property
    def rough_edges(self) -> ndarray:
        """The times that no step passes."""
        edges = self._watched.pieces(self.breaks, _ROUGH) if self._watched.expressions else self.breaks
        at = nodes_of(edges).ravel()
        for expression in self.signals.expressions:
            if not self.model.scope.varies(expression) and self._is_known(expression):
                values = self.signals.values([expression], at)[0]
                if not np.isfinite(values).all():
                    raise InputError(
                        f"{expression.key}: {expression.quoted} is not a finite number at t = "
                        f"{at[np.isfinite(values).argmin()]:.4g}. Look for a division by zero, or a log or root of a "
                        "negative number."
                    )
        return edges

    def _is_known(self, expression: Expression) -> bool:
        scope = self.model.scope
        return scope.depends_on(expression) <= {*scope.parameters, *scope.values, *"xyz"}

    @cached_property
    def exact_edges(self) -> ndarray:
        return self._watched.pieces(self.rough_edges, _EXACT)

    def _jumps_of(self, signals: Signals) -> ndarray:
        starts = self.breaks[:-1]
        before = np.concatenate([[self.end - self.gap if self.spec.period else 0], starts[1:] - self.gap])
        return starts[signals.differ(before, starts + self.gap, self.rough_edges)]

    @cached_property
    def jumps(self) -> ndarray:
        """The start of a run counts as one."""
        return np.union1d(self._jumps_of(self.signals), [] if self.spec.period else [0.0])

    @property
    def inexactness(self) -> float:
        """The share of the data that polynomials miss, or that the rounding of a short pulse's ends does."""
        return _EXACT + _BREAK_ROUNDING * self.end / float(np.diff(self.jumps).min(initial=self.end))

    def age(self, times: ndarray) -> ndarray:
        """Return the time since the last jump before each."""
        earlier = np.concatenate([self.jumps[-1:] - self.end if len(self.jumps) else [-self.end], self.jumps])
        return np.minimum(times - earlier[np.searchsorted(self.jumps, times - 2 * self.gap)], self.end)

    def time_of(self, name: str) -> float:
        time = self.model.case.quantities[name].time
        return self.end if time is None else min(time, self.end)

    @cached_property
    def over_time(self) -> dict[str, str]:
        specs = self.model.case.quantities
        return {name: kind for name in self.model.quantities if (kind := specs[name].over_time)}

    @cached_property
    def followed(self) -> dict[int, str]:
        """`over_time`, by each quantity's place among the model's."""
        return {index: kind for index, name in enumerate(self.model.quantities) if (kind := self.over_time.get(name))}

    def tolerated(self, scale: float) -> float:
        """Return the error that the tolerances allow in u, over its range. It is 0 where that cannot be told."""
        return min(self._tolerated[0] / (scale or np.inf), self._tolerated[1]) if self._tolerated else 0.0

    @cached_property
    def _tolerated(self) -> tuple[float, float] | None:
        """The least of the tolerances that are numbers, and of those that are shares."""
        case = self.model.case
        asked = [spec for spec in case.quantities.values() if spec.tolerance]
        of_u = [spec for spec in asked if (spec.point or spec.average or spec.min or spec.max) and spec.of is None]
        is_told = all(one.tolerance.relative or (one in of_u and one.over_time in _LIKE_U) for one in asked)  # type: ignore[union-attr]
        # Differences between runs, as over inputs and in derivatives, would magnify what is left.
        if not (case.has_tolerance and is_told) or case.uncertain or case.fields or self.derivatives:
            return None
        tolerances = list(filter(None, [case.accuracy.tolerance, *(spec.tolerance for spec in asked)]))
        numbers, shares = ([one.amount for one in tolerances if one.relative == kind] for kind in (False, True))
        return min(numbers, default=_HUGE), tuning.RELATIVE_TOLERANCE_SHARE * min(shares, default=_HUGE)

    @property
    def _has_peak(self) -> bool:
        return not {"min", "max"}.isdisjoint(self.over_time.values())

    @cached_property
    def _stated(self) -> ndarray:
        return np.array([self.end, *map(self.time_of, self.model.quantities)])

    @cached_property
    def watched_states(self) -> ndarray:
        """The times at which the mesh error is looked at to find its causes."""
        stated = self._stated[self._stated > 0]
        earlier = stated - (1 - _LONG_BEFORE) * self.age(stated)
        even = np.array(self.spec.fields)[:: -(-len(self.spec.fields) // _KEPT_EVENLY)]
        if self.model.problem.is_nonlinear or self.signals.factors is None:  # a front or a source may move
            wanted, landed = (
                self.end * np.linspace(0, 1, _KEPT_OF_FRONT + 1) ** 1.5,
                np.union1d(self.spec.fields, stated),
            )
            # A time at which a step ends anyway serves as well, if it is near.
            near = landed[nearest(landed, wanted[1:])]
            even = np.append(even, np.where(np.abs(near - wanted[1:]) < np.diff(wanted) / 2, near, wanted[1:]))
        times = np.concatenate([stated, earlier, even, self.early_times, self.jumps[: _KEPT_JUMPS + 1]])
        return np.unique(times[times > 0])

    @cached_property
    def marks(self) -> ndarray:
        """The times at which quantities are recorded, from 0. Each stated time has one shortly before it."""
        before = self._stated - (1 - _SHORTLY_BEFORE) * np.minimum(self.age(self._stated), self._widths(self._stated))
        times: list[ArrayLike] = [
            self.spec.outputs,
            self.spec.fields,
            self.sensor_times,
            self._stated,
            before,
            self.watched_states,
        ]
        return merged(np.array([0, self.end]), np.concatenate(times).clip(min=0))

    def mark(self, times: ndarray | float) -> ndarray:
        return nearest(self.marks, times)

    @cached_property
    def kept(self) -> frozenset[int]:
        """The marks at which whole states are needed."""
        return frozenset(self.mark(np.concatenate([[0], self.spec.fields, self._stated, self.watched_states])).tolist())

    def kept_near(self, time: float) -> int:
        """Return the nearest mark at which the state is kept."""
        return min(sorted(self.kept), key=lambda mark: abs(self.marks[mark] - time))

    @cached_property
    def is_landed(self) -> ndarray:
        """For each mark, whether a step must end there. The others are only outputs."""
        is_output = np.isin(np.arange(len(self.marks)), self.mark(np.array(self.spec.outputs)))
        is_output[[*self.kept, *self.mark(np.array(self.sensor_times))]] = False
        return ~is_output

    def is_break(self, time: float) -> bool:
        return bool(abs(self.breaks[nearest(self.breaks, time)] - time) <= self.gap)

    def _widths(self, times: ndarray) -> ndarray:
        edges = self.rough_edges
        return np.diff(edges)[np.searchsorted(edges[1:-1], times - 2 * self.gap)]

    @cached_property
    def _asked(self) -> ndarray:
        times = np.concatenate([self.spec.outputs, self.spec.fields, self.sensor_times, self._stated])
        times = np.concatenate([times, self.rough_edges if self._has_peak else []])
        return times[times > 0]

    @cached_property
    def youngest(self) -> float:
        """The shortest time from a jump to an answer."""
        return max(float(self.age(self._asked).min()), _LEAST_SCALE * self.end)

    @cached_property
    def shortest(self) -> float:
        """The shortest time over which an answer can change."""
        widths = self._widths(self._asked) if self.signals.expressions else np.array([self.end])
        early = self.age(np.array(self.early_times)).min(initial=self.youngest)
        return min(float(early), max(float(widths.min()), _LEAST_SCALE**0.5 * self.end))

    @property
    def earliest(self) -> float:
        """The time after a jump from which states are right. A peak may come at any time, so it needs far more."""
        return max(self.shortest * (_FOR_PEAKS if self._has_peak else 1), _LEAST_SCALE * self.end)

    @property
    def sharpest(self) -> float:
        """The time of the answer that follows a jump most closely, when layers are at their thinnest."""
        times = np.sort(self._asked)[::-1]
        return float(times[self.age(times).argmin()])

    def _initial_of(self, field: int) -> Expression | None:
        return [self.spec.initial, *(one.initial for one in self.model.case.fields.values())][field]

    def _steps_at(self, wall: Wall) -> ndarray:
        """Return by how much a fixed value jumps, at some places on its wall and at each time that it does."""
        assert isinstance(wall.constraint, FixedValue)
        (value,), scope, mesh = expressions_of([wall.constraint]), self.model.scope, self.model.mesh
        sides = wall.sides[:: len(wall.sides) // _POINTS + 1]
        initial = self._initial_of(mesh.cell_fields[mesh.split_sides(sides[0]).cells])
        signals = Signals(scope, [value], TIME, mesh.to_world(side_centres(mesh, sides)).T)
        after = signals.values([value], self.jumps + self.gap)
        before = signals.values([value], np.where(self.jumps > 0, self.jumps - self.gap, self.end - self.gap))
        if not self.spec.period:
            first = scope.evaluate(initial or value, signals.points, finite=False)
            before = np.column_stack(
                [np.broadcast_to(first, len(sides)), np.broadcast_to(before, (len(sides), len(self.jumps)))[:, 1:]]
            )
        sizes = [np.abs(signals.values([value], nodes_of(self.rough_edges)[:, 0])).max(), np.abs(before).max(initial=0)]
        if initial:
            sizes.append(np.abs(scope.evaluate(initial, self.signals.points, finite=False)).max())
        steps = np.nan_to_num(after - before)
        return steps * (np.abs(steps) > _MISMATCH * np.nanmax(sizes))

    @cached_property
    def shocks(self) -> dict[str, ndarray]:
        """For each wall whose value jumps, the steps (places, jumps). The flow there is infinite just after."""
        walls = [wall for wall in self.model.problem.walls if isinstance(wall.constraint, FixedValue)]
        return {wall.name: steps for wall in walls if (steps := self._steps_at(wall)).any()}

    @cached_property
    def starts_with_jump(self) -> bool:
        """Whether the initial state may jump from place to place, which is a shock as that of a wall is."""
        initial, scope, box = self.model.problem.initial, self.model.scope, whole_box(self.model.mesh)
        return initial is not None and any(
            scope.varies(one) and np.any(scope.bounds(one, box).jumps) for one in initial.expressions
        )

    @cached_property
    def at_start(self) -> dict[int, float]:
        """The extremes of u in an initial state that jumps, past which its projection on any mesh swings."""
        mesh, found = self.model.mesh, {}
        for index, one in enumerate(self.quantities if self.starts_with_jump else ()):
            if (initial := self._initial_of(one.field)) and isinstance(one, Extreme) and one.of is None:

                def heights(points: CellPoints, _: object, sign: int = one.sign, of: Expression = initial) -> ndarray:
                    inside = replace(points, local=points.local + _JUST_INSIDE * (mesh.kind.centre - points.local))
                    places = mesh.to_world(inside.coordinates.T).T
                    return sign * self.model.scope.evaluate(of, places) + np.zeros(places.shape[1:])

                top = highest_point(heights, mesh, one.group.role, one.group.members(mesh), self.model.degree)
                found[index] = one.sign * heights(*top).item()
        return found

    def is_resolved(self, times: ndarray) -> ndarray:
        """Return False just after a value has jumped, while its layer is thinner than any mesh has to follow."""
        if not (self.shocks or self.starts_with_jump):
            return np.ones(len(times), dtype=bool)
        at_start = (self.jumps == 0) & self.starts_with_jump
        has_shock = np.any([at_start, *(steps.any(axis=0) for steps in self.shocks.values())], axis=0)
        return ~has_shock[np.searchsorted(self.jumps, times - 2 * self.gap) - 1] | (
            self.age(times) >= self.youngest / 2
        )

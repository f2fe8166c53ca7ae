"""Finding the moments at which u passes a break in a source or a capacity, or in what a quantity is taken of.

A front that crosses a cell is seen by the cell's rule. But a whole cell, or a point, may pass a break between two
stages, so steps and pieces of time are made to end there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.base.expressions.switches import Switch, Switches, U
from pfem.base.expressions.syntax import NORMALS, SOLUTION, TIME
from pfem.base.expressions.variables import variables_in
from pfem.fem.quantities import Extreme, OverGroup, PointValue, QuantityOfInterest
from pfem.fem.system import Discretisation
from pfem.studies.transient.probes import is_of_u_alone, reader_of

NEAREST = 1e-10  # of the range of a value: the shortest step across a break
_SHORT_OF = 0.98  # of the way to a crossing, so that the next step starts just before it
SystemAt = Callable[[float, ndarray], Discretisation]


@dataclass(frozen=True, eq=False)
class _Watched:
    search: Switches
    nodes: ndarray | None  # (cells or sides, nodes of each), or None for a quantity at a point
    quantity: QuantityOfInterest | None = None


class Events:
    """The breaks that one run must land on."""

    def __init__(self, system: Discretisation, system_at: SystemAt, followed: Sequence[QuantityOfInterest]) -> None:
        """`followed` are the quantities that are taken over time."""
        problem, space = system.problem, system.space
        self._system, self._system_at, self._watched = system, system_at, list[_Watched]()
        self._ranges: dict[object, tuple[float, float]] = {}
        for term, search in problem.switches.items():
            if term.gives("source"):
                sides = None if term.boundary is None else problem.mesh.boundaries[term.boundary]
                self._watched.append(_Watched(search, space.cell_dofs if sides is None else space.side_nodes(sides)))
        for term in (term for term in problem.nonlinear_terms if term.gives("stored")):
            # The enthalpy takes a front across the cells, but not a whole body that passes a break at once.
            capacities = [one for datum in term.coefficients for one in datum.expressions]
            if search := Switches(problem.scope, capacities, problem.variables):
                self._watched.append(_Watched(search, np.arange(space.size)[None]))
        for quantity in followed:
            state = variables_in(quantity.of.names if quantity.of else (), problem.scope.parameters)
            if quantity.of and (search := Switches(problem.scope, [quantity.of], state)):
                nodes = None
                if isinstance(quantity, OverGroup):
                    members = quantity.group.members(problem.mesh)
                    nodes = space.cell_dofs[members] if quantity.group.role == "region" else space.side_nodes(members)
                self._watched.append(_Watched(search, nodes, quantity))

    def __bool__(self) -> bool:
        return bool(self._watched)

    def _range_with(self, key: object, values: ndarray) -> tuple[float, float]:
        low, high = self._ranges.get(key, (np.inf, -np.inf))
        self._ranges[key] = found = min(low, float(values.min())), max(high, float(values.max()))
        return found

    def shares(self, times: ndarray, states: ndarray, nearest: float = NEAREST) -> ndarray:
        """Return how much of each interval between states (times, nodes) may be taken at once. That is 1 for most."""
        found, span = np.ones(len(times) - 1), self._range_with(U, states)
        for number, watched in enumerate(self._watched):
            for switch in watched.search.within(*span):
                if (values := self._values(watched, switch, times, states)) is not None:
                    low, high = span if switch.part is U else self._range_with((number, switch.part), values)
                    least = nearest * (high - low) + 1e-14 * max(abs(low), abs(high))
                    found = np.minimum(found, _shares(switch, values.min(axis=2), values.max(axis=2), least))
        return found

    def _values(self, watched: _Watched, switch: Switch, times: ndarray, states: ndarray) -> ndarray | None:
        """Return the switch's part as (times, cells or sides, nodes of each)."""
        space, scope = self._system.space, self._system.problem.scope
        if watched.nodes is None:
            assert isinstance(watched.quantity, PointValue)
            reader = reader_of(replace(watched.quantity, of=switch.part), self._system, self._system_at)
            return reader(times, states)[:, None, None]
        if not is_of_u_alone(switch.part, scope) or not switch.part.names.isdisjoint(NORMALS):
            return None
        scope = scope.with_values({SOLUTION: states, TIME: times[:, None]})
        values = np.nan_to_num(scope.evaluate(switch.part, space.mesh.to_world(space.points).T, finite=False))
        values = values[:, watched.nodes]
        if isinstance(watched.quantity, Extreme):  # which changes as either end of the range passes a break
            return np.stack([values.min(axis=(1, 2)), values.max(axis=(1, 2))], axis=1)[..., None]
        return values


def _shares(switch: Switch, lows: ndarray, highs: ndarray, least: float) -> ndarray:
    """Find how far each interval gets before a range of values (times, ranges) would leap over a level."""
    first, last, middles = switch.pieces(lows), switch.pieces(highs), (lows + highs) / 2
    changes, found = np.diff(middles, axis=0), np.ones(len(lows) - 1)
    rises, falls = first[1:] > last[:-1], last[1:] < first[:-1]
    intervals, ranges = np.nonzero((rises | falls) & (np.abs(changes) > least))
    numbers = np.where(rises, last[:-1], first[:-1] - 1)[intervals, ranges].astype(int)
    levels, change = numbers + 1 if switch.levels is None else switch.levels[numbers], changes[intervals, ranges]
    ways = _SHORT_OF * (levels - middles[intervals, ranges]) / change
    np.minimum.at(found, intervals, np.maximum(ways, _SHORT_OF * least / np.abs(change)).clip(max=_SHORT_OF))
    return found

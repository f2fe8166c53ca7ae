"""The parts of a case's expressions that may hide something from a few runs: conditions, kinks and narrow peaks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Literal

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Distribution, Expression, Scope
from pfem.base.expressions.distributions import REACH
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.joint_law import JointLaw
from pfem.base.expressions.syntax import COORDINATES, Call, Step, arguments_of
from pfem.model.model import Model

_BOUNDED_REACH = 7.0  # a bounded input is valid up to its ends, and is followed to within 1e-12 of them
_PIECES = {1: 16, 2: 4, 3: 3}  # of the place of use along each coordinate: bounds over smaller boxes are tighter
_SUMS, _LOGIC = ("+", "-", "negate"), ("and", "or", "not")

Kind = Literal["jump", "kink", "value"]


def reach_of(distribution: Distribution) -> float:
    """Return the furthest normal score at which features are looked for."""
    return _BOUNDED_REACH if distribution.kind in ("uniform", "triangular") else REACH


@dataclass(frozen=True, eq=False)
class Feature:
    """A part of an expression. A `jump` or a `kink` is a condition, and a `value` is any other number."""

    expression: Expression
    kind: Kind
    scope: Scope
    inputs: Mapping[str, Distribution]  # the independent numbers that it depends on
    joint: JointLaw
    places: Mapping[str, Interval]  # boxes (pieces, 1) that cover the coordinates and random fields that it depends on

    def bounds(self, low: ndarray, high: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Return the least, the most and whether it is rough, over all places and boxes (count, inputs) of scores."""
        ends = self.joint.bounds(*(dict(zip(self.inputs, one.T, strict=True)) for one in (low, high)))
        boxes = {name: Interval(*both) for name, both in ends.items()}
        found = self.scope.bounds(self.expression, {**boxes, **self.places})
        least, most, is_rough, _ = np.broadcast_arrays(found.low, found.high, found.jumps | found.steep, [low[:, 0]])
        return least.min(axis=0), most.max(axis=0), np.asarray(is_rough.any(axis=0))

    def at(self, scores: ndarray) -> ndarray:
        """Return the middle of its range over the places. A condition gives 1/2 where it holds in only some."""
        return np.asarray((self.range_at(scores) / 2).sum(axis=0))

    def range_at(self, scores: ndarray) -> ndarray:
        """Return the least and the most over the places, as (2, count). What is infinite counts as zero."""
        if self.places:
            least, most, _ = self.bounds(scores, scores)
        else:
            values = self.joint.from_normal(dict(zip(self.inputs, scores.T, strict=True)))
            least = most = self.scope.with_values(values).evaluate(self.expression, finite=False)
        return np.nan_to_num(np.array([least, most], dtype=float), posinf=0, neginf=0)


def features_of(model: Model, of_formulas: bool) -> list[Feature]:
    """Return the features of the data and of each `where`, or of the formulas as far as they use inputs alone."""
    case, mesh, found = model.case, model.mesh, dict[tuple, Feature]()
    formulas = {name: spec.formula for name, spec in case.quantities.items() if spec.formula is not None}
    scope, uncertain = Scope({**formulas, **case.parameters}, mesh.extent, model.scope.values), case.uncertain
    solved = case.quantities.keys() - formulas.keys() - case.parameters.keys()
    uses = [(formula, mesh.points) for formula in formulas.values()] if of_formulas else _uses(model)
    for expression, points in uses:
        if scope.depends_on(expression).isdisjoint(uncertain):
            continue
        world = mesh.to_world(points.reshape(-1, mesh.dim))
        box = tuple(zip(world.min(axis=0), world.max(axis=0), strict=True))
        for steps, kind in parts_of(expression, scope):
            part = Expression.of_steps(steps, expression.key)
            names = scope.depends_on(part)
            inputs = {name: law for name, law in case.joint.drivers(names).items() if not law.is_field}
            if inputs and names.isdisjoint(solved):
                places = _places(names, box, uncertain)
                found[steps, kind, box if places else ()] = Feature(part, kind, scope, inputs, case.joint, places)
    return list(found.values())


def conditions_on_fields(model: Model) -> list[str]:
    """Return the keys of the expressions in which a random field can take a comparison either way."""
    fields = {name: law for name, law in model.case.uncertain.items() if law.is_field}
    keys = []
    for expression, _ in _uses(model) if fields else ():
        for switch in model.scope.switches(expression):
            names = model.scope.depends_on(switch)
            places = _places(names, tuple(model.mesh.world_bounds), fields)
            if not names.isdisjoint(fields) and np.any(model.scope.bounds(switch, places).jumps):
                keys.append(expression.key)
    return list(dict.fromkeys(keys))


def _uses(model: Model) -> Iterator[tuple[Expression, ndarray]]:
    """Yield each expression of the model, with the vertices around the places where it counts."""
    mesh, problem = model.mesh, model.problem
    moves = any(selection.where in problem.moving for selection in problem.selections.chosen)
    for datum in problem.data(varying=False):
        yield datum.expression, mesh.points if moves else datum.vertices()
    yield from ((selection.where, mesh.points) for selection in problem.selections.chosen)


def parts_of(expression: Expression, scope: Scope) -> Iterator[tuple[tuple[Step, ...], Kind]]:
    """Yield the steps of each operation in the expression or its parameters, and of the conditions that those imply."""
    definitions = [entry for name in sorted(scope.depends_on(expression)) if (entry := scope.definition(name))]
    for entry in (*definitions, expression):
        for place, step in enumerate(entry.steps):
            if not isinstance(step, Call) or (step.operation in _SUMS and place < len(entry.steps) - 1):
                continue
            arguments = arguments_of(entry.steps[: place + 1])
            is_condition = isinstance(step.operation, tuple) or step.operation in _LOGIC
            yield (*sum(arguments, ()), step), "jump" if is_condition else "value"
            sides: list[tuple] = []
            if step.operation in ("min", "max", "%"):
                sides += combinations(arguments, 2)
            if step.operation in ("abs", "atan2", "%"):
                sides.append((arguments[0], (0.0,)))
            for left, right in sides:
                yield (*left, *right, Call(("<",), 2)), "jump" if step.operation in ("atan2", "%") else "kink"


def _places(names: frozenset[str], box: tuple, uncertain: Mapping[str, Distribution]) -> dict[str, Interval]:
    spans = {axis: span for axis, span in zip(COORDINATES, box, strict=False) if axis in names}
    places = {}
    if spans:
        count = _PIECES[len(spans)]
        pieces = np.array(list(product(range(count), repeat=len(spans))))
        for (axis, (low, high)), numbers in zip(spans.items(), pieces.T, strict=True):
            ends = np.linspace(low, high, count + 1)[:, None]
            places[axis] = Interval(ends[numbers], ends[numbers + 1])
    fields = {name: law for name, law in uncertain.items() if name in names and law.is_field}
    return places | {name: Interval(*law.from_normal([-REACH, REACH])) for name, law in fields.items()}

"""Numbers that come from the adjoints of other quantities: the entries of matrices, and derivatives by parameters."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression
from pfem.base.expressions.scope import STEP, step_for
from pfem.base.parallel.cached import cached_property
from pfem.errors import InputError
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import FixedValue
from pfem.fem.inflows import Inflow
from pfem.fem.jumps import ValueJumps, find_jumps
from pfem.fem.matrix_free import MatrixFreeOperator
from pfem.fem.moving import moved, strain_rate
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, OverGroup, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import Discretisation

_ONE_SIDED = 3  # steps: the share of a slope that a difference to one side may miss
_AT_A_FRONT = 300  # times the usual third derivative, since a step moves a front across a share of one cell
_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Adjoint:
    """The z with A z = w at every unknown. It is minus the functional's lift where the constraints hold it."""

    system: Discretisation
    quantity: QuantityOfInterest  # as it is on this system's mesh
    functional: Functional
    values: ndarray
    energy_left: float = 0.0  # about that of its error, from the solver
    correction: ndarray | None = None  # in a reference, what it adds to the adjoint on the mean's mesh

    @cached_property
    def load(self) -> ndarray:
        """w: the functional's weights, without the part that its lift stands for."""
        lift = self.functional.lift
        return self.functional.weights - (0 if lift is None else self.system.apply(lift))

    @cached_property
    def residual(self) -> ndarray:
        return self.load - self.system.apply(self.values)

    @cached_property
    def size(self) -> float:
        """The size of the terms that cancel in z·A z."""
        return float(self.system.diagonal @ self.values**2)

    @property
    def test_function(self) -> ndarray:
        return self.values if self.functional.lift is None else self.values + self.functional.lift


class Evaluated(NamedTuple):
    value: float
    error: float  # that rounding, the solves and the step of a difference leave in it


class AtParameter(NamedTuple):
    """The solution under another value of one parameter."""

    parameter: float
    system: Discretisation
    values: ndarray  # with their new fixed values
    residual: ndarray


class Adjoints:
    """A solution on one space, with the means to find the adjoint of any quantity there."""

    def __init__(
        self,
        system: Discretisation,
        values: ndarray,
        adjoint_of: Callable[[QuantityOfInterest], Adjoint],
        correction: ndarray | None = None,
        softening: Callable[[Discretisation], MatrixFreeOperator] | None = None,
    ) -> None:
        """In a reference, the `correction` was solved with a `softening` taken off the matrix."""
        self.system, self.values, self.of, self._correction, self._softening = (
            system,
            values,
            adjoint_of,
            correction,
            softening,
        )
        self._values: dict[Derived, Evaluated] = {}
        self._shifted: dict[tuple[str, float], AtParameter] = {}
        self._systems: dict[tuple[str, float], Discretisation] = {}  # at other values of a parameter

    def at(self, values: ndarray) -> "Adjoints":
        """Return the same adjoints with a nearby solution."""
        other = Adjoints(self.system, values, self.of)
        other._systems = self._systems
        return other

    def value_of(self, quantity: "Derived") -> Evaluated:
        if quantity not in self._values:
            self._values[quantity] = quantity.evaluate(self)
        return self._values[quantity]

    def softened(self, system: Discretisation, a: ndarray | None, b: ndarray | None = None) -> float:
        """Return what softening takes from the energy product of two corrections. The second defaults to u's."""
        if self._softening is None or self._correction is None or a is None:
            return 0.0
        return float(a @ self._softening(system).apply(self._correction if b is None else b))

    def at_parameter(self, parameter: str, value: float) -> AtParameter:
        if (key := (parameter, value)) not in self._shifted:
            if key not in self._systems:
                problem, space = moved(self.system.problem, {parameter: value}), self.system.space
                self._systems[key] = type(self.system)(problem, space.following(problem.mesh))
            system, problem = self._systems[key], self._systems[key].problem
            values = self.values + (system.dofs.offsets - self.system.dofs.offsets)
            if problem.is_nonlinear:
                system = type(system)(problem.about(system.space, values), system.space)
            self._shifted[key] = AtParameter(value, system, values, system.load - system.apply(values))
        return self._shifted[key]


@dataclass(frozen=True)
class Derived(QuantityOfInterest):
    """A quantity that is made of the adjoints of others, and has no functional of its own."""

    @property
    def uses_equations(self) -> bool:
        return True

    @property
    @abstractmethod
    def bases(self) -> tuple[QuantityOfInterest, ...]:
        """The quantities whose adjoints it needs."""

    @abstractmethod
    def evaluate(self, adjoints: Adjoints) -> Evaluated:
        """Return its value, and the error that rounding and the solves of the adjoints leave in that."""

    def linearise(self, system: Discretisation, values: ndarray) -> Functional:
        raise TypeError(f"{self.key} comes from adjoints")

    def check(self, problem: Problem, space: Space) -> None:
        for base in self.bases:
            base.check(problem, space)


@dataclass(frozen=True)
class MatrixEntry(Derived):
    """The inflow through one terminal when another is at 1, or the average over one region for unit power in another.

    The solution for either unit datum is the adjoint of that same quantity, but for its sign. So the entry is
    ±(w_a·z_b + w_b·z_a - z_a·A z_b), whose error is the product of those in the two adjoints.
    """

    row: OverGroup
    column: OverGroup

    @property
    def bases(self) -> tuple[QuantityOfInterest, ...]:
        return self.row, self.column

    @property
    def sign(self) -> int:
        return -1 if isinstance(self.row, Inflow) else 1

    def evaluate(self, adjoints: Adjoints) -> Evaluated:
        a, b = map(adjoints.of, self.bases)
        value = (
            a.load @ b.values + b.residual @ a.values + adjoints.softened(adjoints.system, a.correction, b.correction)
        )
        if self.sign < 0 and self.row == self.column:
            value += a.load.sum()  # less what a film would supply from its ambient of 1
        error = 2 * _EPS * (a.size * b.size) ** 0.5 + (a.energy_left * b.energy_left) ** 0.5
        return Evaluated(self.sign * float(value), error)

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        if self.sign > 0:
            return None
        mesh = problem.mesh
        column = self.column.group.members(mesh)
        others = np.setdiff1d(problem.fixed_sides, column, assume_unique=True)
        classes = mesh.joined_vertices(mesh.links)
        if not np.isin(*(classes[mesh.side_vertices(sides)] for sides in (column, others))).any():
            return None

        def at_unit(fixed: FixedValue) -> FixedValue:
            return replace(fixed, value=Coefficient(Expression(str(int(fixed.boundary in self.column.group.names)))))

        constraints = tuple(at_unit(one) if isinstance(one, FixedValue) else one for one in problem.constraints)
        unit = replace(problem, constraints=constraints)
        return self.row.divergence(unit, find_jumps(unit))


@dataclass(frozen=True)
class Sensitivity(Derived):
    """The derivative of a quantity Q by a parameter. It is that of Q(u) + z·(b - A u), with u and z held."""

    quantity: QuantityOfInterest
    parameter: str
    is_of_a_load: ClassVar[bool] = False  # whether a linear model is known to be linear in the parameter

    @property
    def bases(self) -> tuple[QuantityOfInterest, ...]:
        return (self.quantity,)

    @property
    def as_judged(self) -> QuantityOfInterest:
        return self.quantity

    def value_and_step(self, system: Discretisation, values: ndarray) -> tuple[float, float]:
        """Return the parameter's value, and the step for a difference."""
        value = float(system.problem.scope.evaluate(Expression.of_steps((self.parameter,), self.key)))
        rate = strain_rate(system.problem, self.parameter, value)
        return value, min(step_for(value) if value else np.inf, STEP / rate) if rate else step_for(value)

    def ends(self, adjoints: Adjoints) -> tuple[AtParameter, AtParameter]:
        """Return the solution a step below the parameter's value and a step above, or at it if that is not valid."""
        value, step = self.value_and_step(adjoints.system, adjoints.values)

        def at(change: float) -> AtParameter:
            try:
                return adjoints.at_parameter(self.parameter, value + change)
            except InputError:  # as below a reaction of zero
                return adjoints.at_parameter(self.parameter, value)

        return at(-step), at(step)

    def evaluate(self, adjoints: Adjoints) -> Evaluated:
        adjoint, (below, above) = adjoints.of(self.quantity), self.ends(adjoints)
        test, (value, step) = adjoint.test_function, self.value_and_step(adjoints.system, adjoints.values)
        system = adjoints.system

        def level(at: AtParameter) -> float:
            quantity, is_moved = (
                adjoint.quantity.nudged(system.space, at.system.problem),
                at.system.space is not system.space,
            )
            is_new = at.system is not system and (
                quantity.uses_equations or is_moved or quantity is not adjoint.quantity
            )
            own = quantity.value(at.system, at.values) if is_new else adjoint.functional(at.values)
            return own + test @ at.residual + adjoints.softened(at.system, adjoint.correction)

        low, high, width = level(below), level(above), above.parameter - below.parameter
        middle = AtParameter(value, system, adjoints.values, system.load - system.apply(adjoints.values))
        sizes = np.abs(adjoint.functional.weights) + system.diagonal * np.abs(test)
        rounding = 4 * _EPS * float(sizes @ np.abs(adjoints.values) + abs(low))
        truncation = truncation_error(low, level(middle) if width > 1.5 * step else None, high)
        truncation += _AT_A_FRONT * STEP**2 * abs(high - low) * bool(system.problem.switches)
        return Evaluated(float(high - low) / width, float(rounding + truncation) / width)


def truncation_error(low: Any, middle: Any, high: Any) -> Any:
    """Estimate the error in high - low as a multiple of the slope, from the value in the middle if there is one.

    The third derivative is taken to be as much larger than the second as that is than the first.
    """
    rise = np.abs(high - low)
    if middle is None:
        return _ONE_SIDED * STEP * rise
    bend = np.abs(high + low - 2 * middle)
    return STEP**2 * rise + bend * np.minimum(2 * bend / np.maximum(rise, 1e-300), 1)


@dataclass(frozen=True)
class StepResponse(Sensitivity):
    """An entry of a matrix, for a model that is nonlinear or in time. Its parameter is a step in the column's datum."""

    entry: MatrixEntry
    is_of_a_load = True

    @property
    def as_judged(self) -> QuantityOfInterest:
        return self.entry

    def check(self, problem: Problem, space: Space) -> None:
        self.entry.check(problem, space)

    def value_and_step(self, system: Discretisation, values: ndarray) -> tuple[float, float]:
        change = STEP * float(np.ptp(values) + 0.01 * np.abs(values).max() or 1)
        return 0.0, change * (1 if self.entry.sign < 0 else float(np.median(system.diagonal)))

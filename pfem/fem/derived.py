"""Numbers that come from the adjoints of other quantities: the entries of matrices, and derivatives by parameters."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.errors import InputError
from pfem.expressions import Expression
from pfem.expressions.scope import STEP, step_for
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import FixedValue
from pfem.fem.jumps import ValueJumps, find_jumps
from pfem.fem.problem import Problem
from pfem.fem.quantities import Functional, Inflow, OverGroup, QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.system import Discretisation
from pfem.parallel.cached import cached_property

_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Adjoint:
    """z, such that A z = w at every unknown. It is minus the functional's lift where the constraints hold it."""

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
        """That of the terms which cancel in z·A z."""
        return float(self.system.diagonal @ self.values**2)

    @property
    def test_function(self) -> ndarray:
        return self.values if self.functional.lift is None else self.values + self.functional.lift


class Adjoints:
    """A solution on one space, with the means to find the adjoint of any quantity there."""

    def __init__(
        self,
        system: Discretisation,
        values: ndarray,
        adjoint_of: Callable[[QuantityOfInterest], Adjoint],
        correction: ndarray | None = None,
        softening: Callable[[Discretisation], sp.csr_array] | None = None,
    ) -> None:
        """In a reference, the `correction` was solved with a `softening` taken off the matrix."""
        self.system, self.values, self.of, self._correction, self._softening = (
            system,
            values,
            adjoint_of,
            correction,
            softening,
        )
        self._values: dict[Derived, tuple[float, float]] = {}
        self._shifted: dict[str, list[tuple[float, Discretisation, ndarray, ndarray]]] = {}
        self._systems: dict[tuple[str, float], Discretisation] = {}  # at other values of a parameter

    def at(self, values: ndarray) -> "Adjoints":
        """The same adjoints with a nearby solution."""
        other = Adjoints(self.system, values, self.of)
        other._systems = self._systems
        return other

    def value_of(self, quantity: "Derived") -> tuple[float, float]:
        if quantity not in self._values:
            self._values[quantity] = quantity.evaluate(self)
        return self._values[quantity]

    def softened(self, system: Discretisation, a: ndarray | None, b: ndarray | None = None) -> float:
        """What the softening takes from the energy product of two corrections. The second is by default that of u."""
        if self._softening is None or a is None:
            return 0.0
        return float(a @ (self._softening(system) @ (self._correction if b is None else b)))

    def shifted(self, parameter: str) -> list[tuple[float, Discretisation, ndarray, ndarray]]:
        """A little below a parameter's value and above: the value, the system, u with its new fixed values, b - A u."""
        if parameter not in self._shifted:
            problem, found = self.system.problem, []
            value = float(problem.scope.evaluate(Expression(parameter)))
            for sign in -1, 1:
                try:
                    found.append(self._at(parameter, value + sign * step_for(value)))
                except InputError:  # as below a reaction of zero
                    found.append(self._at(parameter, value))
            self._shifted[parameter] = found
        return self._shifted[parameter]

    def _at(self, parameter: str, value: float) -> tuple[float, Discretisation, ndarray, ndarray]:
        problem = replace(self.system.problem, scope=self.system.problem.scope.with_values({parameter: value}))
        system = self._systems.setdefault((parameter, value), type(self.system)(problem, self.system.space))
        values = self.values + (system.dofs.offsets - self.system.dofs.offsets)
        if problem.is_nonlinear:
            system = type(system)(problem.about(system.space, values), system.space)
        return value, system, values, system.load - system.apply(values)


@dataclass(frozen=True)
class Derived(QuantityOfInterest):
    """It has no functional of its own."""

    @property
    def uses_equations(self) -> bool:
        return True

    @property
    @abstractmethod
    def bases(self) -> tuple[QuantityOfInterest, ...]:
        """The quantities whose adjoints it needs."""

    @abstractmethod
    def evaluate(self, adjoints: Adjoints) -> tuple[float, float]:
        """Its value, and the error that rounding and the solves of the adjoints leave in that."""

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

    def evaluate(self, adjoints: Adjoints) -> tuple[float, float]:
        a, b = map(adjoints.of, self.bases)
        value = (
            a.load @ b.values + b.residual @ a.values + adjoints.softened(adjoints.system, a.correction, b.correction)
        )
        if self.sign < 0 and self.row == self.column:
            value += a.load.sum()  # less what a film would supply from its ambient of 1
        return self.sign * float(value), 2 * _EPS * (a.size * b.size) ** 0.5 + (a.energy_left * b.energy_left) ** 0.5

    def divergence(self, problem: Problem, jumps: ValueJumps) -> str | None:
        if self.sign > 0:
            return None
        mesh = problem.mesh
        column = self.column.group.members(mesh)
        others = np.setdiff1d(problem.fixed_sides, column, assume_unique=True)
        if not np.isin(*(mesh.vertex_classes[mesh.side_vertices(sides)] for sides in (column, others))).any():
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

    @property
    def bases(self) -> tuple[QuantityOfInterest, ...]:
        return (self.quantity,)

    def evaluate(self, adjoints: Adjoints) -> tuple[float, float]:
        adjoint, ends = adjoints.of(self.quantity), adjoints.shifted(self.parameter)
        test, levels = adjoint.test_function, []
        for _, system, values, residual in ends:
            functional = (
                adjoint.quantity.linearise(system, values) if self.quantity.uses_equations else adjoint.functional
            )
            levels.append(functional(values) + test @ residual + adjoints.softened(system, adjoint.correction))
        width = ends[1][0] - ends[0][0]
        slope, is_central = float(levels[1] - levels[0]) / width, width > 1.5 * step_for(ends[0][0])
        sizes = np.abs(adjoint.functional.weights) + adjoints.system.diagonal * np.abs(test)
        rounding = 4 * _EPS * float(sizes @ np.abs(adjoints.values) + abs(levels[0])) / width
        return slope, rounding + abs(slope) * STEP ** (1 + is_central)

"""The coefficients on some cells or sides, for states and times that change thousands of times over."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.expressions import Expression, Scope
from pfem.expressions.operations import Value, apply
from pfem.expressions.syntax import SOLUTION, TIME, Step, arguments_of, run_steps
from pfem.fem.coefficients import Coefficient, expressions_in
from pfem.fem.integrate import Quadrature
from pfem.fem.space import Space
from pfem.fem.terms import DENSITIES, Term

_STEP = 1e-6  # of u, for the slope of a source or a film


@dataclass(frozen=True)
class WrongSign:
    """A coefficient that is negative at some values of u. Its size stands in there, as beside a wall that jumps."""

    key: str
    demand: str
    values: ndarray
    u: ndarray


def uses_state(scope: Scope, expressions: list[Expression]) -> bool:
    return SOLUTION not in scope.parameters and any(SOLUTION in scope.depends_on(one) for one in expressions)


class Prepared:
    """An expression at some places (dim, ...), with all that depends on neither t nor u worked out already.

    >>> Prepared(Scope({}, 1), Expression("u * x^2 + t"), np.array([[1.0, 2.0]]))(10, np.array([1.0, 3.0])).tolist()
    [11.0, 22.0]
    """

    def __init__(self, scope: Scope, expression: Expression, places: ndarray) -> None:
        self._known: dict[float | str, Value] = {}
        variables = {TIME, SOLUTION} - ({SOLUTION} & scope.parameters.keys())
        self._steps: list[Step] = []
        pending: list[tuple[tuple[Step, ...], bool]] = [(expression.steps, False)]
        while pending:
            steps, is_opened = pending.pop()
            part = Expression(expression.text, expression.key, steps) if not is_opened else expression
            if is_opened or steps[-1] in variables:
                self._steps.append(steps[-1])
            elif variables.isdisjoint(scope.depends_on(part)):
                self._steps.append(name := f"#{len(self._known)}")
                self._known[name] = Value(scope.evaluate(part, places, finite=False))
            elif isinstance(steps[-1], str) and (definition := scope.definition(steps[-1])):
                pending.append((definition.steps, False))
            else:
                pending += [(steps, True), *((one, False) for one in reversed(arguments_of(steps)))]

    def __call__(self, time: float, u: ndarray) -> ndarray:
        known = self._known | {TIME: Value(np.float64(time)), SOLUTION: Value(u)}
        with np.errstate(all="ignore"):
            return np.asarray(run_steps(self._steps, known.__getitem__, apply).numbers, dtype=float)


class Patch:
    """Cells or sides of one material. It gives the terms their coefficients at its `time` and its `u` (q, cells)."""

    def __init__(self, chunk: Quadrature, space: Space, terms: tuple[Term, ...], across: ndarray | None = None) -> None:
        """`across` are the nodes beyond a contact, where `u` is then the jump."""
        self.chunk, self.across, self._problem, self._space = chunk, across, chunk.problem, space
        self.dofs, self.shapes = chunk.dofs(space).T.astype(np.intp, order="C"), chunk.shapes(space)
        self.measures = chunk.measures
        self._adding = {name: [getattr(term, name) for term in terms if name in term.densities] for name in DENSITIES}
        self.has_uptake = bool(self._adding["mass"] or self._adding["load"])
        self._known: dict[int, tuple[float | None, ndarray]] = {}
        self._uses: dict[int, tuple[bool, bool, Prepared | None]] = {}
        self.time, self.u = 0.0, np.zeros(self.measures.shape)
        self.faults: tuple[WrongSign, ...] = ()

    @cached_property
    def gradients(self) -> ndarray:
        """(dim, q, nodes), on the reference cell."""
        return np.ascontiguousarray(self._space.mesh.kind.shape_gradients(self._space.degree, self.chunk.points.local))

    @cached_property
    def places(self) -> ndarray:
        return self.chunk.points.mesh.to_world(self.chunk.points.coordinates.T).T

    def uses(self, coefficient: Coefficient) -> tuple[bool, bool, Prepared | None]:
        """Whether it depends on the time and on u here, and the quick way to it if it does and is a scalar."""
        if id(coefficient) not in self._uses:
            on_mesh, scope = self._problem.values_of(coefficient), self._problem.scope
            formula = on_mesh.formulas[on_mesh.choices[self.chunk.points.cells[0]]]
            used = list(expressions_in(formula))
            is_timed, is_of_state = any(TIME in scope.depends_on(one) for one in used), uses_state(scope, used)
            is_plain = isinstance(formula, Expression) and (is_of_state or formula not in (on_mesh.curved or ()))
            prepared = Prepared(scope, used[0], self.places) if is_plain and (is_timed or is_of_state) else None
            self._uses[id(coefficient)] = is_timed, is_of_state, prepared
        return self._uses[id(coefficient)]

    def __call__(self, coefficient: Coefficient) -> ndarray:
        (is_timed, is_of_state, prepared), key = self.uses(coefficient), id(coefficient)
        stamp, sign = self.time if is_timed else None, coefficient.sign
        if not is_of_state and key in self._known and self._known[key][0] == stamp:
            return self._known[key][1]
        values = np.atleast_2d(prepared(self.time, self.u)) if prepared else None
        least = np.nan if values is None or not np.isfinite(values.sum()) else values.min()
        if values is None or not (least > 0 or (np.isfinite(least) and (is_of_state or not sign))):
            values = self._checked(coefficient, is_of_state)
        if not is_of_state:
            self._known[key] = stamp, values
        elif sign and least < 0:
            values, name = (
                np.broadcast_to(values, self.u.shape),
                self._problem.values_of(coefficient).expressions[0].key,
            )
            self.faults += (WrongSign(name, sign.demand, values[values < 0], self.u[values < 0]),)
            return np.abs(values)
        return values

    def _checked(self, coefficient: Coefficient, is_of_state: bool) -> ndarray:
        """The slow way, which serves tensors too, and says what is wrong with a value."""
        on_mesh, u = copy(self._problem.values_of(coefficient)), self.u
        on_mesh.scope = on_mesh.scope.with_values({TIME: self.time})
        if is_of_state:
            on_mesh.scope = on_mesh.scope.with_values({SOLUTION: lambda _: u})
            on_mesh.varies, on_mesh.curved = True, frozenset()
        return on_mesh.at(self.chunk.points)

    def spread(self, total: Coefficient) -> ndarray:
        choices = self._problem.values_of(total).choices[self.chunk.points.cells]
        return self(total) / self._problem.measures_for(total)[choices]

    def move_to(self, time: float, values: ndarray) -> ndarray:
        """Gives the values (nodes, cells)."""
        nodal, self.faults = values.take(self.dofs), ()
        self.time, self.u = time, self.shapes @ (nodal if self.across is None else nodal - values.take(self.across))
        return nodal

    def density(self, name: str) -> ndarray:
        parts = [density(self) for density in self._adding[name]]  # type: ignore[index]
        return sum(parts[1:], parts[0]) if parts else np.zeros((1, 1))

    def uptake(self) -> ndarray:
        return self.density("mass") * self.u - self.density("load")

    def slope(self, is_linear: bool) -> ndarray:
        """That of the uptake, or zero where it is negative."""
        if is_linear or not self.has_uptake:
            return self.density("mass")
        u, here = self.u, self.uptake()
        step = _STEP * (np.abs(u) + max(np.abs(u).max(), 1e-60))
        self.u = u + step
        try:
            return ((self.uptake() - here) / step).clip(min=0)
        finally:
            self.u = u

    def summed(self, of_cells: ndarray) -> ndarray:
        return np.bincount(self.dofs.ravel(), of_cells.ravel(), self._space.size)

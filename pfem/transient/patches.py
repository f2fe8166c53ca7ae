"""The coefficients on some cells or sides, for states and times that change thousands of times over."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from operator import add

import numpy as np
from numpy import ndarray

from pfem.expressions import Expression, Scope
from pfem.expressions.operations import Value, apply
from pfem.expressions.syntax import SOLUTION, TIME, Step, arguments_of, run_steps
from pfem.fem.coefficients import Coefficient, expressions_in
from pfem.fem.integrate import Quadrature
from pfem.fem.space import Space
from pfem.fem.terms import DENSITIES, Density, Term
from pfem.mesh.cells import CellType

_ZERO = np.zeros((1, 1))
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

    def __init__(
        self, chunks: list[Quadrature], space: Space, terms: tuple[Term, ...], across: ndarray | None = None
    ) -> None:
        """The chunks have the same shape functions. `across` are the nodes beyond a contact, where `u` is the jump."""
        self._chunks, self.across, self._problem, self._space = chunks, across, chunks[0].problem, space
        self.cells = np.concatenate([chunk.points.cells for chunk in chunks])
        self.dofs = np.vstack([chunk.dofs(space) for chunk in chunks]).T.astype(np.intp, order="C")
        self.shapes, self.measures = chunks[0].shapes(space), np.hstack([chunk.measures for chunk in chunks])
        self._known: dict[int, tuple[float | None, ndarray]] = {}
        self._uses: dict[int, tuple[bool, bool, Prepared | None]] = {}
        self._adding = {name: [term for term in terms if name in term.densities] for name in DENSITIES}
        self.has_uptake = bool(self._adding["mass"] or self._adding["load"])
        self._parts: dict[Density, tuple[float | None, ndarray | None]] = {}
        self.time, self.u = 0.0, np.zeros(self.measures.shape)
        self.faults: tuple[WrongSign, ...] = ()

    @cached_property
    def places(self) -> ndarray:
        coordinates = np.concatenate([chunk.points.coordinates for chunk in self._chunks], axis=-1)
        return self._space.mesh.to_world(coordinates.T).T

    def uses(self, coefficient: Coefficient) -> tuple[bool, bool, Prepared | None]:
        """Whether it depends on the time and on u here, and the quick way to it if it does and is a scalar."""
        if id(coefficient) not in self._uses:
            on_mesh, scope = self._problem.values_of(coefficient), self._problem.scope
            formula = on_mesh.formulas[on_mesh.choices[self.cells[0]]]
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
        on_mesh, found, first = copy(self._problem.values_of(coefficient)), [], 0
        on_mesh.scope = on_mesh.scope.with_values({TIME: self.time})
        for chunk in self._chunks:
            u, first = self.u[:, first : first + len(chunk.points.cells)], first + len(chunk.points.cells)
            if is_of_state:
                on_mesh.scope = on_mesh.scope.with_values({SOLUTION: lambda _, u=u: u})  # type: ignore[misc]
                on_mesh.varies, on_mesh.curved = True, frozenset()
            found.append(on_mesh.at(chunk.points))
        return np.concatenate(found, axis=-1)

    def spread(self, total: Coefficient) -> ndarray:
        choices = self._problem.values_of(total).choices[self.cells]
        return self(total) / self._problem.measures_for(total)[choices]

    def move_to(self, time: float, values: ndarray) -> ndarray:
        """Gives the values (nodes, cells)."""
        nodal, self.faults = values.take(self.dofs), ()
        self.time, self.u = time, self.shapes @ (nodal if self.across is None else nodal - values.take(self.across))
        return nodal

    @cached_property
    def _plans(self) -> dict[Density, tuple[list[Callable], list[Callable], bool]]:
        """For each density, the methods of the terms that use u, those of the rest, and whether the rest use t."""
        found = {}
        for name, terms in self._adding.items():
            of_state = [term for term in terms if any(self.uses(one)[1] for one in term.coefficients)]
            rest = [term for term in terms if not any(term is one for one in of_state)]
            is_timed = any(self.uses(one)[0] for term in rest for one in term.coefficients)
            found[name] = [getattr(one, name) for one in of_state], [getattr(one, name) for one in rest], is_timed
        return found

    def density(self, name: Density) -> ndarray:
        of_state, rest, is_timed = self._plans[name]
        stamp = self.time if is_timed else None
        if name not in self._parts or self._parts[name][0] != stamp:
            self._parts[name] = stamp, reduce(add, [part(self) for part in rest]) if rest else None
        total = self._parts[name][1]
        for part in of_state:
            total = part(self) if total is None else total + part(self)
        return _ZERO if total is None else total

    def uptake(self) -> ndarray:
        return self.density("mass") * self.u - self.density("load")

    @cached_property
    def _products(self) -> ndarray:
        return (self.shapes[:, :, None] * self.shapes[:, None]).reshape(len(self.shapes), -1).T

    def masses(self, density: ndarray) -> ndarray:
        """(nodes², cells): ∫ density φᵢ φⱼ"""
        return self._products @ (density * self.measures)

    def slope(self) -> ndarray:
        """That of the uptake, or zero where it is negative."""
        if not (self._plans["mass"][0] or self._plans["load"][0]):
            return self.density("mass")
        u, here = self.u, self.uptake()
        step = _STEP * (np.abs(u) + max(np.abs(u).max(), 1e-60))
        self.u = u + step
        try:
            return ((self.uptake() - here) / step).clip(min=0)
        finally:
            self.u = u


class CellPatch(Patch):
    """Cells, which also conduct."""

    def __init__(self, chunk: Quadrature, space: Space, terms: tuple[Term, ...]) -> None:
        super().__init__([chunk], space, terms)
        self._inverse = chunk.points.inverse
        self._table = space.mesh.kind.shape_gradients(space.degree, chunk.points.local).reshape(-1, len(self.dofs))
        self._plain_metric = np.einsum("ai...,bi...->ab...", self._inverse, self._inverse)
        self._form: tuple[ndarray, ndarray, ndarray] | None = None

    def _metric_and_scale(self) -> tuple[ndarray, ndarray]:
        """The diffusion in reference coordinates, as (dim, dim, q, cells) times (q, cells)."""
        diffusion = self.density("diffusion")
        if self._form is None or self._form[0] is not diffusion:
            if diffusion.ndim == 4:
                metric = np.einsum("ai...,ij...,bj...->ab...", self._inverse, diffusion, self._inverse)
                self._form = diffusion, metric, self.measures
            else:
                self._form = diffusion, self._plain_metric, diffusion * self.measures
        return self._form[1:]

    def outflows(self, nodal: ndarray) -> ndarray:
        """(nodes, cells): ∫ k ∇u·∇φ. It is taken from differences, so that the level of u adds no rounding."""
        metric, scale = self._metric_and_scale()
        slopes = (self._table @ (nodal - nodal[0])).reshape(len(metric), *scale.shape)
        flux = np.einsum("ab...,b...->a...", metric, slopes)
        flux *= scale
        return self._table.T @ flux.reshape(len(self._table), -1)

    def stiffnesses(self) -> ndarray:
        """(nodes², cells)"""
        metric, scale = self._metric_and_scale()
        pairs = _pairs(self._space.mesh.kind, self._space.degree, self._chunks[0].points.local.tobytes())
        return pairs @ (metric * scale).reshape(pairs.shape[1], -1)


@lru_cache(maxsize=4)
def _pairs(kind: CellType, degree: int, local: bytes) -> ndarray:
    """(nodes², dim² × q): the products of the shape functions' gradients. All patches of a run share them."""
    gradients = kind.shape_gradients(degree, np.frombuffer(local).reshape(-1, kind.dim))
    return np.einsum("aqi,bqj->ijabq", gradients, gradients).reshape(gradients.shape[2] ** 2, -1)

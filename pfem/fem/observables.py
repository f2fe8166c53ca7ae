"""What a quantity is taken `of`: an expression over u, its gradient and its flux."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.derivatives import derivative
from pfem.base.expressions.switches import Switch, Switches
from pfem.base.expressions.syntax import FIELD_NAMES, NORMALS, Step, arguments_of
from pfem.base.parallel.cached import cached_property
from pfem.fem.dual import conduct
from pfem.fem.integrand import Integrand
from pfem.fem.mesh_arrays import in_cells
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.geometry import CellPoints

# A parameter may take any of `FIELD_NAMES`, so this has a name that none can have.
_ENERGY = "energy density"
ENERGY = Expression.of_steps((_ENERGY,), "energy")
_OF_FLUX = ("flux", "qx", "qy", "qz", _ENERGY)
_JUST_INSIDE = 1e-9  # of the way to the centre, so that a conductivity that jumps at a facet is read on this side
_ROUNDING = 1e-9  # of a gradient: a component this small is zero, as along a wall that has a value


@dataclass(frozen=True, eq=False)
class Observed:
    """An expression at some points (q, cells), which may lie on one facet of each cell."""

    expression: Expression
    problem: Problem
    space: Space
    nodal: ndarray  # the solution
    points: CellPoints
    facet: int | None = None

    @cached_property
    def _names(self) -> frozenset[str]:
        return self.expression.names.intersection((*FIELD_NAMES, _ENERGY)).difference(self.problem.scope.parameters)

    @cached_property
    def u(self) -> ndarray:
        return self.points.interpolate(self.space.degree, self.nodal[self.space.cell_dofs[self.points.cells].T])

    @cached_property
    def gradient(self) -> ndarray:
        return self.space.gradients(self.nodal, self.points)

    @cached_property
    def _integrand(self) -> Integrand:
        points, centre = self.points, self.points.mesh.kind.centre
        inside = CellPoints(points.mesh, points.cells, points.local + _JUST_INSIDE * (centre - points.local))
        return self.problem.integrand(inside)

    def _conductivity(self, u: ndarray) -> ndarray:
        if self.problem.state is None:
            return self._integrand.diffusion
        return self._integrand.at_u(u[:1] if u.shape != self.u.shape else u).diffusion

    @cached_property
    def _places(self) -> ndarray:
        return self.points.mesh.to_world(self.points.coordinates.T).T

    def _components(self, prefix: str, vectors: ndarray) -> dict[str, ndarray | float]:
        frame = self.points.mesh.frame
        in_world = vectors if frame is None else np.tensordot(frame.axes, vectors, (0, 0))
        return {prefix + axis: in_world[i] if i < len(in_world) else 0.0 for i, axis in enumerate("xyz")}

    def _scope_at(self, u: ndarray, gradient: ndarray) -> Scope:
        known = {"u": u, "gradient": np.linalg.norm(gradient, axis=0), **self._components("u", gradient)}
        if not self._names.isdisjoint(_OF_FLUX):
            flux = -conduct(self._conductivity(u), gradient)
            known |= {"flux": np.linalg.norm(flux, axis=0), **self._components("q", flux)}
            known[_ENERGY] = -(flux * gradient).sum(axis=0) / 2
        if self.facet is not None:
            normals = self.points.area_vectors(self.facet)
            known |= self._components("n", normals / np.linalg.norm(normals, axis=0))
        return in_cells(self.problem.scope, self.points).with_values({name: known[name] for name in self._names})

    def at(self, u: ndarray, gradient: ndarray, finite: bool = True) -> ndarray:
        """Return the values that it would have for another u and gradient."""
        return np.broadcast_to(
            self._scope_at(u, gradient).evaluate(self.expression, self._places, finite=finite), u.shape
        )

    @cached_property
    def values(self) -> ndarray:
        return self.at(self.u, self.gradient)

    @property
    def uses_gradient(self) -> bool:
        return not self._names <= {"u", "nx", "ny", "nz"}

    def slopes(self) -> tuple[ndarray, ndarray]:
        """Return its derivatives by u (q, cells) and by the gradient (dim, q, cells). A jump adds nothing to them."""
        scope, gradient, frame = self._scope_at(self.u, self.gradient), self.gradient, self.points.mesh.frame

        def by(name: str) -> ndarray:
            slope = derivative(scope, self.expression, name) if name in self._names else None
            found = scope.evaluate(slope, self._places, finite=False) if slope else 0.0
            return np.nan_to_num(found, posinf=0, neginf=0) + np.zeros(self.u.shape)

        def by_vector(prefix: str, size: str, vector: ndarray) -> ndarray:
            in_world, length = np.array([by(prefix + axis) for axis in "xyz"]), np.linalg.norm(vector, axis=0)
            in_mesh = in_world[: len(vector)] if frame is None else np.tensordot(frame.axes, in_world, 1)
            return in_mesh + by(size) * vector / np.where(length > 0, length, 1)

        by_u, by_gradient = by("u"), by_vector("u", "gradient", gradient) if self.uses_gradient else 0 * gradient
        if not self._names.isdisjoint(_OF_FLUX):
            conductivity, drift = self._conductivity(self.u), self._integrand.drift if self.problem.state else None
            flux = -conduct(conductivity, gradient)
            by_flux = by_vector("q", "flux", flux) - by(_ENERGY) * gradient / 2
            by_gradient = by_gradient - conduct(conductivity, by_flux) - by(_ENERGY) * flux / 2
            by_u = by_u if drift is None else by_u - (by_flux * drift).sum(axis=0)
        return by_u, by_gradient

    def weights(self, measures: ndarray | float) -> ndarray:
        """Return the derivative (cells, nodes) of Σ measures × values by the value at each node of each cell."""
        (by_u, by_gradient), (shapes, slopes) = self.slopes(), self.points.by_cell(self.space.degree)
        densities, tables = [measures * by_u], [shapes]
        if self.uses_gradient:
            densities += [*(measures * np.einsum("ai...,i...->a...", self.points.inverse, by_gradient))]
            tables += [*slopes]
        if len(shapes) == 1:
            return np.concatenate(densities).T @ np.concatenate(tables, axis=1)[0]
        return np.einsum("qn,nqb->nb", np.concatenate(densities), np.concatenate(tables, axis=1))

    def growth(self, with_u: float = 0.0, directions: ndarray | None = None) -> tuple[ndarray, ndarray]:
        """Return the power of the gradient's size that it goes as when that is very large, and its sign then.

        With `with_u`, u grows instead, with that sign. With a projection on some `directions`, only those grow.
        """
        size = np.linalg.norm(self.gradient, axis=0)
        gradient = self.gradient if directions is None else np.tensordot(directions, self.gradient, 1)
        gradient = np.where(np.abs(gradient) > _ROUNDING * size, gradient, 0)
        span = with_u * (np.abs(self.u).max() or 1)
        near, far = (
            self.at(self.u + factor * span, gradient * (1 if with_u else factor), finite=False)
            for factor in (1e8, 1e16)
        )
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.log10(np.abs(far / near)) / 8), np.sign(np.nan_to_num(far))


def switches_of(expression: Expression, problem: Problem, values: ndarray) -> list[Switch]:
    """Return the places where an expression of a solution is not smooth, with those of a flux that it uses."""
    state = set(FIELD_NAMES).difference(NORMALS, problem.scope.parameters) | {_ENERGY}
    searches = [Switches(problem.scope, [expression], state)]
    if not state.intersection(_OF_FLUX).isdisjoint(expression.names):
        searches += [search for term, search in problem.switches.items() if hasattr(term, "flux")]
    return [switch for search in searches if search for switch in search.within(values.min(), values.max())]


def spatial_parts(scope: Scope, expression: Expression) -> Iterator[Expression]:
    """Yield the largest parts of an expression that vary in space, and do not depend on the solution.

    >>> [part.text for part in spatial_parts(Scope({}, 1), Expression("2 * u * exp(-x)"))]
    ['exp((-x))']
    """
    pending: list[tuple[Step, ...]] = [expression.steps]
    while pending:
        part = Expression.of_steps(pending.pop(), expression.key)
        if part.names.intersection(FIELD_NAMES).difference(scope.parameters):
            pending += arguments_of(part.steps)
        elif scope.varies(part):
            yield part

"""A case bound to a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

from numpy import ndarray

from pfem.base.expressions import Scope
from pfem.base.expressions.dimensions import dimensions_at
from pfem.base.expressions.distributions import REACH
from pfem.base.expressions.scope import Given
from pfem.base.expressions.syntax import SOLUTION
from pfem.case import Case, load_case
from pfem.case.entry import join_key
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.conforming import conforming, is_fitted
from pfem.fem.integrand import Integrand
from pfem.fem.mesh_arrays import arrays_in, with_only_arrays
from pfem.fem.moving import Tangled, moved
from pfem.fem.problem import Problem
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.space import Space
from pfem.fem.terms import Limit, Term
from pfem.mesh.geometry import CellPoints
from pfem.mesh.mesh import Mesh
from pfem.mesh.smooth.bend import bent
from pfem.mesh.stack import unstacked
from pfem.model.bind import pose, with_case_groups
from pfem.model.dimensions import drawn_dimensions
from pfem.model.fields import with_field_cells
from pfem.model.groups import blaming_field, lookup
from pfem.model.imprints import imprinted
from pfem.model.meshing import build_mesh, degree_for
from pfem.model.quantities import quantities_of
from pfem.model.surfaces import with_convex_mark, with_gas_walls, with_open_space
from pfem.model.typical import at_u, middle_level, with_typical_u

_SHAPE_SHARE = 0.02  # of the tightest tolerance
_UNKNOWN_SHARE = 1e-4  # what a tolerance that is given as a number is taken for


@dataclass(frozen=True, eq=False)
class Model:
    """The problem that a case poses, the space that it is solved on, and the quantities other than formulas."""

    case: Case
    problem: Problem
    space: Space
    quantities: Mapping[str, QuantityOfInterest]
    solver: SolverSpec  # the case's, unless a tolerance needs more of it

    @classmethod
    def of(cls, case: Case, mesh: Mesh | None = None) -> "Model":
        """Bind a case to the mesh that `build_mesh` gave for the same `[mesh]` table."""
        mesh = imprinted(case, build_mesh(case) if mesh is None else mesh)
        if case.uncertain:
            try:
                return cls._bound(case, mesh)._checked_for_moves()
            except InputError:  # the second try says what is wrong, unless that was only the move
                case = replace(case, is_point_by_point=True)
        return cls._bound(case, mesh)

    def _checked_for_moves(self) -> "Model":
        """Raise `Tangled` unless the mesh can follow each uncertain `where` over its range."""
        for name in sorted(self.problem.dimensions.intersection(self.case.uncertain) - drawn_dimensions(self.case)):
            for value in self.case.uncertain[name].from_normal([-REACH, REACH]).tolist():
                self.with_inputs({name: value})
        return self

    @classmethod
    def _bound(cls, case: Case, given: Mesh) -> "Model":
        given = with_only_arrays(given, arrays_in(Scope(case.parameters, 0), case.expressions))
        if case.mesh.axisymmetric:
            _check_axisymmetric(given)
        if case.has_tolerance:
            given = bent(given, _shape_accuracy(case, given.dim))
        problem = conforming(pose(case, with_case_groups(case, given)))
        problem = with_gas_walls(case, problem)
        grown = with_convex_mark(problem)
        if any(wall.open for wall in case.boundaries.values()):
            grown = with_open_space(case, grown, _with_typical_values(case, problem).conductivities)
        problem = problem if grown is problem.mesh else replace(pose(case, grown), curved=problem.curved)
        if case.fields:
            problem = conforming(replace(pose(case, with_field_cells(case, problem)), curved=problem.curved))
        problem = _with_typical_values(case, problem)
        if problem.mesh.kind != given.kind:
            note = f"The {given.kind.name} cells were split into simplices, so that they could be cut or extended."
            problem = problem.on(replace(problem.mesh, notes=(*problem.mesh.notes, note)))
        space = Space(problem.mesh, degree_for(case, given.order))
        return cls(case, problem, space, quantities_of(case, problem.mesh), case.solver)

    def with_case(self, case: Case) -> "Model":
        """Return the model of another case whose mesh and groups are the same."""
        problem = replace(pose(case, self.mesh), curved=self.problem.curved)
        problem = _with_typical_values(case, problem)
        return Model(case, problem, self.space, quantities_of(case, self.mesh), case.solver)

    @cached_property
    def fields(self) -> dict[str, "Model"]:
        """The model of each field by itself, on a plain mesh of its own cells. That is for checks and for pictures."""
        if self.mesh.is_plain:
            return {SOLUTION: self}
        parts = {name: _of_field(self.case, self.problem, number) for number, name in enumerate(self.mesh.fields)}
        return {
            name: Model(own, one, Space(one.mesh, self.degree), {}, own.solver) for name, (own, one) in parts.items()
        }

    @property
    def main(self) -> "Model":
        return self.fields[SOLUTION]

    @property
    def mesh(self) -> Mesh:
        return self.problem.mesh

    @property
    def scope(self) -> Scope:
        return self.problem.scope

    @property
    def degree(self) -> int:
        return self.space.degree

    @property
    def axisymmetric(self) -> bool:
        return self.problem.axisymmetric

    def on(self, mesh: Mesh) -> "Model":
        """Return the model on a refined mesh. On its own mesh, it is a copy without all that has been computed."""
        return replace(self, problem=replace(self.problem, mesh=mesh, state=None), space=Space(mesh, self.degree))

    def with_inputs(self, values: Mapping[str, Given]) -> "Model":
        """Return the model at other values of some inputs. Its mesh moves with them, or else `Tangled` is raised."""
        problem = moved(self.problem, values)
        space = self.space.following(problem.mesh)
        if space is not self.space and not is_fitted(problem):
            raise Tangled("a jump in the data would enter cells that were not cut along it")
        quantities = {name: dimensions_at(one, problem.scope) for name, one in self.quantities.items()}
        return replace(self, problem=problem.with_values(values), space=space, quantities=quantities)

    def remeshed(self, values: Mapping[str, Given]) -> "Model":
        """Return the model at other values of some inputs, on a mesh that is made anew for them."""
        values = {**{name: one for name, one in self.scope.values.items() if name in self.case.uncertain}, **values}
        fixed = {join_key("parameters", name): one for name, one in values.items() if name in self.problem.dimensions}
        model = Model.of(load_case(self.case, fixed | {"correlations": None}))
        problem = replace(model.problem, dimensions=frozenset()).with_values(values)
        return replace(model, case=self.case, problem=replace(problem, dimensions=self.problem.dimensions))


@dataclass(frozen=True, eq=False)
class _FieldProblem(Problem):
    """One of several fields. Once they are solved, its cell terms are those of the whole, where it sees the others."""

    whole: Problem | None = None
    cells: ndarray | None = None

    def integrand(self, points: CellPoints, terms: tuple[Term, ...] | None = None) -> Integrand:
        if terms is not None or self.whole is None or self.whole.state is None or self.cells is None:
            return super().integrand(points, terms)
        return self.whole.integrand(replace(points, mesh=self.whole.mesh, cells=self.cells[points.cells]))


def _of_field(case: Case, whole: Problem, number: int) -> tuple[Case, Problem]:
    own, (mesh, cells) = case.of_field(whole.mesh.fields[number]), unstacked(whole.mesh, number)
    linked = {link.name for link in mesh.links}
    own = replace(
        own, interfaces={word: one for word, one in own.interfaces.items() if lookup(mesh, word, "boundary") in linked}
    )
    plain = pose(replace(own, quantities={}), mesh)
    scope = whole.scope.with_values({SOLUTION: whole.typical_values[number]})
    given = {member.name: getattr(plain, member.name) for member in fields(plain)}
    return own, replace(_FieldProblem(**given), scope=scope, curved=whole.curved, whole=whole, cells=cells)


def _with_typical_values(case: Case, problem: Problem) -> Problem:
    if not problem.mesh.is_stacked:
        if not (problem.variables or any(isinstance(term, Limit) for term in problem.terms)):
            return problem
        typical = with_typical_u(*((case, problem) if problem.mesh.is_plain else _of_field(case, problem, 0)))
        return at_u(problem, typical.typical_values[0])

    def with_value(number: int, value: float) -> Problem:
        names = [f"{problem.mesh.fields[number]}.{SOLUTION}", *[SOLUTION] * (not number)]
        return replace(problem, scope=problem.scope.with_values(dict.fromkeys(names, value)))

    # The data of each field are tried with the others at the middle of their levels.
    for number, name in enumerate(problem.mesh.fields):
        problem = with_value(number, middle_level(case.of_field(name), problem))
    for number, name in enumerate(problem.mesh.fields):
        with blaming_field(name):
            problem = with_value(number, with_typical_u(*_of_field(case, problem, number)).typical_values[0])
    return problem


def _shape_accuracy(case: Case, dim: int) -> float:
    """Return how closely the cells must follow a curved wall, as a share of their width. Only in 3D is that costly."""
    if dim < 3:
        return 1e-10
    tolerances = [case.accuracy.tolerance, *(quantity.tolerance for quantity in case.quantities.values())]
    return _SHAPE_SHARE * min(one.amount if one.relative else _UNKNOWN_SHARE for one in tolerances if one)


def _check_axisymmetric(mesh: Mesh) -> None:
    if mesh.dim == 3:
        raise InputError(
            "mesh.axisymmetric: the mesh is 3D. Give the 2D section, with x as the radius, or set it false."
        )
    if mesh.points[:, 0].min() < -mesh.precision * mesh.extent:
        raise InputError(
            f"mesh.axisymmetric: x is the radius, but the mesh reaches x = {mesh.bounds[0, 0]:g}. "
            "Mesh only the half with x >= 0."
        )

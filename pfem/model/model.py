"""A case bound to a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pfem.base.expressions import Scope
from pfem.base.expressions.scope import Given
from pfem.case import Case
from pfem.case.schema import SolverSpec
from pfem.errors import InputError
from pfem.fem.conforming import conforming
from pfem.fem.mesh_arrays import arrays_in, with_only_arrays
from pfem.fem.problem import Problem
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.space import Space
from pfem.mesh.mesh import Mesh
from pfem.mesh.smooth.bend import bent
from pfem.model.bind import pose, with_case_groups
from pfem.model.meshing import build_mesh, degree_for
from pfem.model.quantities import quantities_of
from pfem.model.typical import with_typical_u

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
        given = build_mesh(case) if mesh is None else mesh
        given = with_only_arrays(given, arrays_in(Scope(case.parameters, 0), case.expressions))
        if case.mesh.axisymmetric:
            _check_axisymmetric(given)
        if case.has_tolerance:
            given = bent(given, _shape_accuracy(case, given.dim))
        problem = conforming(pose(case, with_case_groups(case, given)))
        problem = with_typical_u(case, problem) if problem.is_nonlinear else problem
        if problem.mesh.kind != given.kind:
            note = f"The {given.kind.name} cells were split into simplices, so that they could be cut."
            problem = problem.on(replace(problem.mesh, notes=(*problem.mesh.notes, note)))
        space = Space(problem.mesh, degree_for(case, given.order))
        return cls(case, problem, space, quantities_of(case, problem.mesh), case.solver)

    def with_case(self, case: Case) -> "Model":
        """Return the model of another case whose mesh and groups are the same."""
        problem = replace(pose(case, self.mesh), curved=self.problem.curved)
        problem = with_typical_u(case, problem) if problem.is_nonlinear else problem
        return Model(case, problem, self.space, quantities_of(case, self.mesh), case.solver)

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
        return replace(self, problem=self.problem.with_values(values))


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

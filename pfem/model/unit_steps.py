"""The steps in the data whose responses are the entries of a matrix, where the model is nonlinear or in time."""

from collections.abc import Iterator
from dataclasses import replace

from pfem.base.expressions import Expression
from pfem.base.expressions.syntax import TIME, Call, Step
from pfem.case import Case
from pfem.case.schema import Boundary
from pfem.fem.coefficients import Coefficient
from pfem.fem.terms import Source
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find, lookup


def step_parameters(case: Case) -> dict[tuple[str, str], str]:
    """Name the size of the step for each matrix and column, in a way that no case can. It is zero in the solution."""
    matrices = case.matrices if case.time or case.is_nonlinear or case.is_one_of_several else {}
    return {(name, word): f"step in {name}.{word}" for name, matrix in matrices.items() for word in matrix.names}


def with_steps(case: Case, mesh: Mesh, word: str, boundary: Boundary) -> Boundary:
    """Add the steps of a terminal to its value or its ambient."""
    key, name = "value" if boundary.value else "ambient", lookup(mesh, word, "boundary")
    for (matrix, terminal), parameter in step_parameters(case).items():
        datum = getattr(boundary, key)
        if datum and case.matrices[matrix].terminals and lookup(mesh, terminal, "boundary") == name:
            stepped = Expression.of_steps((*datum.steps, *_step(case, parameter), Call("+", 2)), datum.key)
            boundary = replace(boundary, **{key: stepped})  # type: ignore[arg-type]
    return boundary


def step_sources(case: Case, mesh: Mesh, field: int) -> Iterator[Source]:
    """Yield the step in the power of each heated region."""
    for (matrix, word), parameter in step_parameters(case).items():
        if case.matrices[matrix].sources:
            power = Expression.of_steps(_step(case, parameter), key := f"matrices.{matrix}.sources")
            region = (
                find(mesh, word, "region", key, field) if word != "all" else mesh.is_stacked and mesh.domain_name(field)
            )
            yield Source(Coefficient(None, ((region, power),)) if region else Coefficient(power), is_total=True)


def _step(case: Case, parameter: str) -> tuple[Step, ...]:
    """Return the expression of a unit step. A steady start is the state before it."""
    is_delayed = case.time is not None and case.time.initial is None
    return (parameter, TIME, 0.0, Call((">",), 2), Call("*", 2)) if is_delayed else (parameter,)

"""What the mesh of a case with `[time]` must know of its data."""

from collections.abc import Iterator

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import TIME, Step, arguments_of, expressions_in
from pfem.case import Case
from pfem.fem.selections import Group
from pfem.mesh.mesh import Mesh
from pfem.model.groups import find


def uses_time(case: Case, scope: Scope, expression: Expression) -> bool:
    return case.time is not None and TIME in scope.depends_on(expression)


def fixed_shapes(case: Case, mesh: Mesh, scope: Scope, field: int) -> Iterator[tuple[Expression, Group]]:
    """Yield what a mesh must follow: the initial state, and shapes in changing data that may not show at t = 0."""
    if case.time is None:
        return
    if case.time.initial and scope.varies(case.time.initial):
        yield case.time.initial, Group("region", (), field)
    tables: list[tuple[object, Group]] = [(case.equation, Group("region", (), field))]
    for word, region in case.regions.items():
        tables.append((region, Group("region", (find(mesh, word, "region", f"regions.{word}", field),))))
    for word, wall in case.boundaries.items():
        tables.append((wall, Group("boundary", (find(mesh, word, "boundary", f"boundaries.{word}", field),))))
    for table, group in tables:
        for datum in expressions_in(value for value in vars(table).values() if isinstance(value, Expression | tuple)):
            pending: list[tuple[Step, ...]] = [datum.steps] * uses_time(case, scope, datum)
            while pending:
                steps = pending.pop()
                part = Expression.of_steps(steps, datum.key)
                if not scope.varies(part):
                    continue
                if scope.depends_on(part) <= {*scope.parameters, *"xyz"} - {TIME}:
                    yield part, group
                elif isinstance(steps[-1], str) and (definition := scope.definition(steps[-1])):
                    pending.append(definition.steps)
                else:
                    pending += arguments_of(steps)

"""From the tables of a case to a problem."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.syntax import expressions_in
from pfem.base.expressions.variables import variables_in
from pfem.case import Case
from pfem.case.schema import Boundary, InterfaceSpec, expressions_under
from pfem.errors import InputError
from pfem.fem.coefficients import Coefficient
from pfem.fem.constraints import Constraint
from pfem.fem.mesh_arrays import arrays_in, with_arrays
from pfem.fem.observables import spatial_parts
from pfem.fem.point_state import GRADIENT_AT_REST
from pfem.fem.problem import Problem
from pfem.fem.selections import REST, Interface, Selection, Selections, with_axis
from pfem.fem.terms import (
    PointSource,
    Term,
)
from pfem.mesh.mesh import Mesh
from pfem.model.conditions import interface_conditions, not_below_elevation, skins, wall_conditions
from pfem.model.contact_losses import contact_losses
from pfem.model.dimensions import drawn_dimensions, placing_names, primitives_of
from pfem.model.groups import blaming_field, find, lookup
from pfem.model.materials import Materials, on_fields
from pfem.model.quantities import weights_of
from pfem.model.timing import fixed_shapes
from pfem.model.unit_steps import step_parameters, step_sources


def pose(case: Case, mesh: Mesh) -> Problem:
    """Return the problem of the fields that the mesh has cells for. It has the groups that `with_case_groups` gives."""
    scope = with_arrays(Scope(case.parameters, mesh.extent, dimension=mesh.dim), mesh, case.expressions)
    scope = scope.with_values(dict.fromkeys(step_parameters(case).values(), 0.0))
    moving, dimensions = _what_moves(case, scope, mesh)
    cases = [case.of_field(name) for name in mesh.fields]
    interfaces = tuple(_interface(word, spec, mesh) for word, spec in case.interfaces.items())
    materials = Materials(cases, mesh, scope, moving)
    terms, constraints = list(materials.terms()), list[Constraint]()
    claimed, sources, weights = list[str](), list[PointSource](), list(weights_of(case, mesh, scope))
    for field, (name, own) in enumerate(zip(mesh.fields, cases, strict=True)):
        with blaming_field(name):
            on_walls, across = (
                list(wall_conditions(own, mesh, field, terms[0])),
                interface_conditions(own, mesh, scope, field),
            )
            for condition in (*step_sources(own, mesh, field), *on_walls, *across, *skins(own, mesh, field)):
                (terms if isinstance(condition, Term) else constraints).append(condition)  # type: ignore[arg-type]
            terms += contact_losses(case, mesh, scope, field, materials.in_field(field, "source"))
            weights += fixed_shapes(own, mesh, scope, field)
        claimed += [wall for one in on_walls for wall in (one.boundary, getattr(one, "other", None)) if wall]
        prefix = f"fields.{name}." * bool(field)
        sources += [
            PointSource(one.point, one.rate, f"{prefix}sources.{word}", field) for word, one in own.sources.items()
        ]
    symmetric = tuple(
        find(mesh, word, "boundary", f"boundaries.{word}") for word, one in case.boundaries.items() if one.symmetry
    )
    claimed += symmetric
    rests = [mesh.group_name(REST, field) for field, own in enumerate(cases) if REST in own.boundaries]
    variables = variables_in(
        {name for term in terms for one in term.coefficients for name in one.names}, case.parameters
    )
    at_rest = {name: GRADIENT_AT_REST * (kind == "gradient") for name, (_, kind) in variables.items()}
    initial = on_fields(
        mesh, [Coefficient(not_below_elevation(own, own.time.initial if own.time else None)) for own in cases]
    )
    return Problem(
        mesh,
        tuple(terms),
        tuple(constraints),
        scope.with_values(at_rest),
        case.mesh.axisymmetric,
        Selections(
            tuple(_selections(case)), tuple(one for one in claimed if one not in rests) if rests else None, interfaces
        ),
        moving=moving,
        dimensions=dimensions,
        primitives=partial(primitives_of, case.mesh, tuple(source.point for source in sources)),
        has_moving_fronts=bool(case.time) and not any(one.derivative or one.entry for one in case.quantities.values()),
        sources=tuple(sources),
        symmetric=symmetric,
        initial=initial if initial.expressions else None,
        average=case.equation.average,
        probes=tuple(one.point for one in case.quantities.values() if one.point),
        weights=tuple(weights),
    )


def has_condition(boundary: Boundary) -> bool:
    return any(value for key, value in vars(boundary).items() if key not in ("where", "sheet"))


def _interface(word: str, spec: InterfaceSpec, mesh: Mesh) -> Interface:
    key = f"interfaces.{word}"
    between = tuple(find(mesh, region, "region", f"{key}.between") for region in spec.between or ())
    if not (between or spec.where or lookup(mesh, word, "boundary")):
        raise InputError(f"{key}: the mesh has no inner group '{word}'. Say where it lies, with `between` or `where`.")
    return Interface(find(mesh, word, "boundary", key), key, between, spec.where, spec.towards)


def _selections(case: Case) -> Iterator[Selection]:
    yield from (Selection(name, "region", table.where) for name, table in case.regions.items() if table.where)
    for name, table in case.boundaries.items():
        if table.where:
            yield Selection(name, "boundary", table.where, any(name in one.boundaries for one in case.fields.values()))


def with_case_groups(case: Case, mesh: Mesh) -> Mesh:
    """Add an empty group for each selection and for `rest`, so that their names can be looked up already."""
    boundaries = {f"boundary:{REST}" if name == REST else name: sides for name, sides in mesh.boundaries.items()}
    groups = {"region": dict(mesh.regions), "boundary": boundaries}
    for selection in _selections(case):
        if selection.name in groups[selection.role]:
            raise InputError(
                f"{selection.where.key}: the mesh already has a group '{selection.name}'. "
                "Remove `where`, or choose a new name."
            )
        groups[selection.role][selection.name] = mesh.outer[:0]
    for word, interface in case.interfaces.items():
        if interface.between or interface.where:
            if word in (*boundaries, *case.boundaries, "all"):
                raise InputError(
                    f"interfaces.{word}: a boundary has this name already. Choose a new name, or remove `between` and "
                    "`where` if you mean that group of the mesh."
                )
            boundaries[word] = mesh.outer[:0]
    has_rest = any(REST in own.boundaries for own in case.field_tables)
    mesh = mesh.with_groups(groups["region"], boundaries | ({REST: mesh.outer[:0]} if has_rest else {}))
    return with_axis(mesh) if case.mesh.axisymmetric else mesh


def case_data(case: Case) -> Iterator[Expression]:
    """Yield every coefficient, boundary datum and `where` of a case."""
    for own in case.field_tables:
        yield from expressions_under([own.equation, own.regions, own.boundaries, own.interfaces])
    yield from expressions_in([case.time and case.time.initial, *(field.initial for field in case.fields.values())])
    scope = Scope(case.parameters, 0)
    yield from (part for spec in case.quantities.values() if spec.of for part in spatial_parts(scope, spec.of))


def deciding_parts(case: Case, scope: Scope, expression: Expression) -> list[Expression]:
    """Return the parts of an expression that decide where it jumps. A `where` is such a part as a whole."""
    parts = [replace(expression, steps=steps) for _, arguments in scope.calls(expression) for steps in arguments]
    return parts + [expression] * (expression in case.selections)


def _what_moves(case: Case, scope: Scope, mesh: Mesh) -> tuple[frozenset[Expression], frozenset[str]]:
    """Return the data whose uncertain jumps are read point by point, and the parameters that the mesh moves with."""
    moving, dimensions = set[Expression](), set(drawn_dimensions(case) if case.varied else ())
    can_follow = not case.is_point_by_point and not arrays_in(scope, case.expressions) if case.varied else False
    for datum in case_data(case) if case.varied else ():
        used = {name for part in deciding_parts(case, scope, datum) for name in scope.depends_on(part)}
        if used.isdisjoint(case.varied):
            continue
        if can_follow and (placing := placing_names(scope, datum, mesh)) is not None:
            dimensions |= placing
            if placing and used.intersection(case.uncertain) <= placing:
                continue
        moving |= {datum} if used.intersection(case.uncertain) else set()
    return frozenset(moving), case.varied.intersection(dimensions)

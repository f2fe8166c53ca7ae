"""`[fields]`: further scalar fields, which share the groups of the main one."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pfem.base.expressions.syntax import FIELD_NAMES, FLUX_NAMES, NAME, RESERVED, SOLUTION, TIME, expressions_in
from pfem.base.expressions.variables import variables_in
from pfem.case.entry import Table
from pfem.case.read_physics import read_boundaries, read_interface, read_regions
from pfem.case.schema import Case, FieldSpec
from pfem.case.time_schema import check_still
from pfem.errors import InputError

MAX_FIELDS = 20
# The keys that say where a group lies.
_PLACES = {"regions": ("where",), "boundaries": ("where",), "interfaces": ("between", "where", "towards")}


def declare_fields(root: Table) -> None:
    """Let expressions use the names of the fields."""
    tables, parameters = root.section("fields"), root.section("parameters")
    if len(tables.value) > MAX_FIELDS:
        tables.fail(f"has {len(tables.value)} fields, and the limit is {MAX_FIELDS}. Solve fewer at once.")
    for name, table in tables.named_tables():
        if not NAME.fullmatch(name):
            table.fail("cannot be used in an expression. Use letters, digits and _, starting with a letter.")
        if name in (*RESERVED, *FIELD_NAMES) or (name == TIME and "time" in root):
            table.fail(f"'{name}' already has a meaning in expressions. Choose another name.")
        if taken := [one for one in (name, SOLUTION) if one in parameters]:
            parameters[taken[0]].fail("is also the name of a field. Rename the parameter.")
    root.context.fields = tuple(tables.value)


def read_fields(root: Table) -> dict[str, FieldSpec]:
    return {name: _read_field(table, root) for name, table in root.section("fields").named_tables()}


def _read_field(table: Table, root: Table) -> FieldSpec:
    for equation in (root.section("equation"), table.section("equation")):
        equation.refuse("average", because="with further fields, a value, an `h` or a reaction must fix each level")
    field = table.read(
        FieldSpec,
        regions=read_regions(table.section("regions"), table.section("equation")),
        boundaries=read_boundaries(table.section("boundaries"), table.section("equation")),
        interfaces={
            name: read_interface(one, table.section("equation"))
            for name, one in table.section("interfaces").named_tables()
        },
    )
    materials = (field.equation, *field.regions.values())
    if all(one.conductivity is None for one in materials):
        table.fail(f"has no conductivity, so it lives on no cell. Give one in [{table.key}.equation], or in a region.")
    if "time" not in root:
        table.refuse("initial", because="needs a [time] table, and this case is steady")
    elif all(one.capacity is None for one in materials):
        table.refuse("initial", because="the field has no capacity, so it follows the others at once")
    elif str(root.section("time").value.get("initial", "steady")).strip().lower() != "steady":
        table.require("initial")
    elif field.initial is not None:
        table["initial"].fail("cannot be given unless [time] gives the main field an initial value. Remove it.")
    if "time" in root:
        check_still(table)
    return field


def with_shared_groups(case: Case) -> Case:
    """Give the main field the place of every group, and each further field every interface."""
    shared: dict[str, dict[str, Any]] = {kind: dict(getattr(case, kind)) for kind in _PLACES}
    for name, field in case.fields.items():
        for kind, keys in _PLACES.items():
            for word, table in getattr(field, kind).items():
                place = {key: value for key in keys if (value := getattr(table, key)) is not None}
                known = shared[kind].get(word, type(table)())
                if twice := [key for key, value in place.items() if getattr(known, key) not in (None, value)]:
                    raise InputError(
                        f"fields.{name}.{kind}.{word}.{twice[0]}: the group '{word}' has one already, and all fields "
                        "share their groups. Give it once, or choose another name."
                    )
                if place or kind == "interfaces":
                    shared[kind][word] = replace(known, **place)
    return replace(case, **shared)  # type: ignore[arg-type]


def check_fluxes(case: Case) -> None:
    """Refuse a flux that is defined by itself."""
    uses: dict[str, Mapping[str, str]] = {}
    for name in case.field_names:
        own = case.of_field(name)
        data = [(one.conductivity, one.imposed_flux) for one in (own.equation, *own.regions.values())]
        uses[name] = {
            field or name: expression.key
            for expression in expressions_in(data)
            for field, kind in variables_in(expression.names, case.parameters).values()
            if kind in FLUX_NAMES
        }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        used, user = error.args[1][:2]
        way = "its own flux or loss" if used == user else f"the flux or loss of {used}, which depends on this field's"
        raise InputError(f"{uses[user][used]}: cannot use {way}. Write the law in terms of the gradient.") from None

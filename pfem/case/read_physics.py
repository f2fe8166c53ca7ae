"""`[regions]`, `[boundaries]` and `[interfaces]`."""

from pfem.base.expressions.variables import variables_in
from pfem.case.entry import Table
from pfem.case.read_mesh import RESERVED_GROUPS
from pfem.case.schema import Boundary, Case, InterfaceSpec, Region
from pfem.case.signs import check_exchange
from pfem.errors import InputError

_LIMITS = ("at_most", "at_least")


def read_regions(regions: Table, equation: Table) -> dict[str, Region]:
    for name in RESERVED_GROUPS:
        if name in regions:
            regions[name].fail(
                f"'{name}' is reserved. Use [equation] for every cell, "
                f'or [regions."region:{name}"] for a group of the mesh with that name.'
            )
    for _, table in regions.named_tables():
        _check_emissivity(table, equation)
        if table.parts[0] == "fields":
            table.refuse("emissivity", because="only the main field radiates across a gas")
    return {name: table.read(Region) for name, table in regions.named_tables()}


def _check_emissivity(table: Table, equation: Table) -> None:
    if "emissivity" not in table:
        return
    if "absolute_zero" not in equation:
        table["emissivity"].fail(
            "needs to know the scale of u. Add `absolute_zero = 0` to [equation] for kelvin, or -273.15 for °C."
        )
    if "u" in table.scope.parameters:
        table["emissivity"].fail("radiation is a function of u, but a parameter has that name. Rename it.")
    emissivity = table["emissivity"].wall_datum()
    if table.is_one_number(emissivity) and not 0 <= table.scope.evaluate(emissivity) <= 1:
        table["emissivity"].expected("from 0 to 1")


def read_boundaries(boundaries: Table, equation: Table) -> dict[str, Boundary]:
    for _, table in boundaries.named_tables():
        _check_emissivity(table, equation)
    if "all" in boundaries:
        boundaries["all"].fail(
            "'all' is reserved. Use [boundaries.rest] for every outer facet without another condition, "
            'or [boundaries."boundary:all"] for a group of the mesh with that name.'
        )
    return {name: _read_boundary(name, table) for name, table in boundaries.named_tables()}


def _read_boundary(name: str, table: Table) -> Boundary:
    if name == "rest":
        table.refuse("where", because="'rest' is every outer facet that no other condition claims")
    is_floating = "floating" in table and table["floating"].boolean()
    if is_floating:
        because = "a floating boundary takes one unknown value, and may have only a net `inflow`"
        table.refuse("value", "influx", "h", "resistance", "emissivity", "periodic", *_LIMITS, because=because)
    is_open = "open" in table and table["open"].boolean()
    for alone in ("open", "symmetry"):
        if alone in table and table[alone].boolean():
            others = table.value.keys() - {alone, "where", "ambient" if is_open else ""}
            table.refuse(*sorted(others), because=f"cannot stand beside `{alone}`")
    if "emissivity" not in table:
        table.refuse("view_factors", because="needs `emissivity` beside it")
    for alone in ("value", "periodic"):
        for other in ("value", "influx", "inflow", "h", "resistance", "emissivity", *_LIMITS):
            table.at_most_one(*dict.fromkeys((alone, other)))
    if "periodic" not in table:
        table.refuse("offset", because="needs `periodic` beside it")
    table.at_most_one("influx", "inflow")
    condition = table.at_most_one("h", "resistance")
    exchanges = condition or ("emissivity" if "emissivity" in table else None)
    sees_others = table.parts[0] != "fields" and ("view_factors" not in table or table["view_factors"].boolean())
    if exchanges and "ambient" not in table and (condition or not sees_others):
        table.fail(f"has {exchanges} but no ambient. Add ambient, the value of the surroundings.")
    if not exchanges and not is_open and "ambient" in table:
        table["ambient"].fail("needs h, resistance or emissivity beside it. Add one, or use value to fix the boundary.")
    boundary = table.read(Boundary)
    if condition:
        check_exchange(getattr(boundary, condition), table[condition], may_be_zero=condition == "h")
    if is_open and boundary.ambient:
        table["ambient"].uniform_expression()
    return boundary


def read_interface(table: Table, equation: Table) -> InterfaceSpec:
    _check_emissivity(table, equation)
    table.at_most_one("between", "where")
    table.at_most_one("between", "towards")
    film, interface = table.at_most_one("resistance", "conductance"), table.read(InterfaceSpec)
    if interface.between is not None and len(interface.between) != 2:
        table["between"].expected('two regions, such as ["die", "sink"]')
    if interface.towards is not None and not any(interface.towards):
        table["towards"].expected("a direction, such as [1, 0]")
    if film:
        check_exchange(getattr(interface, film), table[film], may_be_zero=True)
    return interface


def check_water_table(case: Case) -> None:
    if not any(own.equation.water_table for own in case.field_tables):
        for expression in case.expressions:
            if any(kind == "wet" for _, kind in variables_in(expression.names, case.parameters).values()):
                raise InputError(
                    f"{expression.key}: `wet` needs a `water_table` in the equation. For the part of a wall that is at "
                    'its limit, use a condition such as "u > limit - 1e-3".'
                )
    for own in case.field_tables:
        yields = [one.specific_yield for one in (own.equation, *own.regions.values()) if one.specific_yield]
        if yields and not own.equation.water_table:
            raise InputError(f"{yields[0].key}: needs a `water_table` in the equation. Add one, or use `capacity`.")
        if case.time and own.equation.water_table and not yields:
            raise InputError(
                f"{own.equation.water_table.key}: in time, needs `specific_yield` beside it: the water that drains "
                "from each volume of ground as the table falls. That is about 0.2 for sand."
            )

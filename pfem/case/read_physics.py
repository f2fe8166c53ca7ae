"""`[regions]` and `[boundaries]`."""

from pfem.case.entry import Table
from pfem.case.read_mesh import RESERVED_GROUPS
from pfem.case.schema import Boundary, Region
from pfem.case.signs import check_exchange


def read_regions(regions: Table) -> dict[str, Region]:
    for name in RESERVED_GROUPS:
        if name in regions:
            regions[name].fail(
                f"'{name}' is reserved. Use [equation] for every cell, "
                f'or [regions."region:{name}"] for a group of the mesh with that name.'
            )
    return {name: table.read(Region) for name, table in regions.named_tables()}


def read_boundaries(boundaries: Table) -> dict[str, Boundary]:
    if "all" in boundaries:
        boundaries["all"].fail(
            "'all' is reserved. Use [boundaries.rest] for every outer facet without another condition, "
            'or [boundaries."boundary:all"] for a group of the mesh with that name.'
        )
    return {name: _read_boundary(name, table) for name, table in boundaries.named_tables()}


def _read_boundary(name: str, table: Table) -> Boundary:
    if name == "rest":
        table.refuse("where", because="'rest' is every outer facet that no other condition claims")
    condition = table.at_most_one("value", "influx", "h", "resistance")
    exchanges = condition in ("h", "resistance")
    if exchanges and "ambient" not in table:
        table.fail(f"has {condition} but no ambient. Add ambient, the value of the surroundings.")
    if not exchanges and "ambient" in table:
        table["ambient"].fail("needs h or resistance beside it. Add one, or use value to fix the boundary.")
    boundary = table.read(Boundary)
    if condition and exchanges:
        check_exchange(getattr(boundary, condition), table[condition], may_be_zero=condition == "h")
    return boundary

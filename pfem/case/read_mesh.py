"""`[mesh]`: a file, a box or blocks."""

from dataclasses import replace

from pfem.case.entry import Box, Entry, Table
from pfem.case.mesh_schema import CELL_TYPES, MeshSpec

RESERVED_GROUPS = ("all", "rest")


def read_mesh(table: Table) -> MeshSpec:
    source = table.exactly_one("file", "box", "blocks")
    for owner, name in (("file", "scale"), ("box", "cells"), ("blocks", "size")):
        if owner != source:
            table.refuse(name, because=f"goes with mesh.{owner}, not with mesh.{source}")
    if source == "file":
        table.refuse("cell_type", because="a mesh file brings its own cells")
        return table.read(MeshSpec)
    solids = [_solid(table["box"])] if source == "box" else _solid_blocks(table["blocks"])
    table.context.dimension = dimension = len(solids[0])
    table.require("cells" if source == "box" else "size")
    mesh, fitting = table.read(MeshSpec), CELL_TYPES[dimension]
    if mesh.axisymmetric and (dimension == 3 or min(box[0][0] for box in solids) < 0):
        table["axisymmetric"].fail("x is the radius and y the axis. Use a flat mesh with no negative x.")
    if mesh.cell_type not in (None, *fitting):
        table["cell_type"].expected(f"{' or '.join(fitting)} in {dimension}D")
    return replace(mesh, cell_type=mesh.cell_type or fitting[0])


def _solid(entry: Entry) -> Box:
    box = entry.box()
    for axis, (low, high) in zip(entry.axes(), box, strict=True):
        if low == high:
            axis.expected("[low, high] with low below high, for a solid")
    return box


def _solid_blocks(entry: Entry) -> list[Box]:
    boxes, solids = [], []
    for table in entry.tables():
        role = table.exactly_one("region", "boundary")
        if table[role].name() in RESERVED_GROUPS:
            table[role].fail(f"'{table[role].name()}' is reserved. Choose another name.")
        boxes.append(_solid(table["box"]) if role == "region" else table["box"].box())
        solids += boxes[-1:] * (role == "region")
        if len(boxes[-1]) != len(boxes[0]):
            table["box"].expected(f"a box with {len(boxes[0])} axes, like the first block")
    if not solids:
        entry.fail('has nothing solid. Add a block with region = "NAME".')
    return solids

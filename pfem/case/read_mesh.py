"""`[mesh]`: a file, an object, a box or blocks."""

from dataclasses import replace

from pfem.case.entry import Box, Entry, Table
from pfem.case.mesh_schema import CELL_TYPES, Block, MeshSpec
from pfem.mesh.cad.job import geometry_format

RESERVED_GROUPS = ("all", "rest")
_SHAPES = ("box", "polygon", "circle", "line", "sphere", "cylinder")
_SOURCES_OF_KEYS = {
    "scale": ("a mesh file", "a CAD file", "a DXF file", "mesh.object"),
    "shape": ("a mesh file", "mesh.object"),
    "holes": ("a DXF file",),
    "ignore": ("a DXF file",),
    "join": ("mesh.blocks", "a CAD file", "a DXF file"),
    "blocks": ("mesh.blocks", "a CAD file", "a DXF file"),
    "cells": ("mesh.box",),
    "size": ("mesh.blocks", "a CAD file", "a DXF file"),
    "cell_type": ("mesh.box", "mesh.blocks"),
}


def read_mesh(table: Table) -> MeshSpec:
    source = table.exactly_one("file", "box", *["blocks"] * ("file" not in table), "object")
    kind = f"mesh.{source}"
    if source == "file":
        kind = {None: "a mesh file", "dxf": "a DXF file"}.get(geometry_format(table["file"].file()), "a CAD file")
    for name, kinds in _SOURCES_OF_KEYS.items():
        if kind not in kinds:
            others = [other for other in kinds if other != f"mesh.{name}"]
            table.refuse(name, because=f"goes with {' or '.join(others)}, not with {kind}")
    if source == "file" and "blocks" in table:
        _check_blocks(table["blocks"], needs_solid=False)
    if source in ("file", "object"):
        return table.read(MeshSpec)
    if source == "box":
        table.context.dimension = dimension = len(_solid(table["box"]))
        table.require("cells")
    else:
        dimension = _check_blocks(table["blocks"])
    mesh, fitting = table.read(MeshSpec), CELL_TYPES[dimension]
    if mesh.axisymmetric and (dimension == 3 or _least_x(mesh) < 0):
        table["axisymmetric"].fail("x is the radius and y the axis. Use a flat mesh with no negative x.")
    if mesh.cell_type not in (None, *fitting):
        table["cell_type"].expected(f"{' or '.join(fitting)} in {dimension}D")
    if mesh.cell_type not in (None, fitting[0]) and any(block.box is None for block in mesh.blocks):
        table["cell_type"].expected(f"{fitting[0]}, unless every block is a box")
    if mesh.join and (dimension != 2 or mesh.cell_type == "quad"):
        table["join"].fail("joins blocks only in 2D, and for triangles. Remove it, and make the blocks meet.")
    return replace(mesh, cell_type=mesh.cell_type or fitting[0])


def _least_x(mesh: MeshSpec) -> float:
    """Return the least x of the solids other than circles, which are cut off at the axis."""
    solids = [block for block in mesh.blocks if block.region is not None]
    rows = [box[0] for box in (mesh.box, *(block.box for block in solids)) if box]
    return min((row[0] for row in rows + [point for block in solids for point in block.polygon or ()]), default=0)


def _solid(entry: Entry) -> Box:
    box = entry.box()
    for axis, (low, high) in zip(entry.axes(), box, strict=True):
        if low == high:
            axis.expected("[low, high] with low below high, for a solid")
    return box


def _check_blocks(entry: Entry, needs_solid: bool = True) -> int:
    """Check the blocks, and return their dimension."""
    tables, first = entry.tables(), None
    for table in tables:
        role, shape = table.exactly_one("region", "boundary"), table.exactly_one(*_SHAPES)
        if table[role].name() in RESERVED_GROUPS:
            table[role].fail(f"'{table[role].name()}' is reserved. Choose another name.")
        if shape != "polygon":
            table.refuse("z", because=f"goes with a polygon, not with a {shape}")
        in_space = shape in ("sphere", "cylinder") or "z" in table
        dimension = len(table["box"].box()) if shape == "box" else 2 + in_space
        entry.context.dimension = first = first or dimension
        if dimension != first:
            cure = "Give it `z = [low, high]`." if (shape, first) == ("polygon", 3) else "Make them alike."
            table[shape].fail(f"is {dimension}D, and the first block is {first}D. {cure}")
        _check_shape(table, shape, table.read(Block))
    if needs_solid and not any("region" in table for table in tables):
        entry.fail('has nothing solid. Add a block with region = "NAME".')
    return dimension


def _check_shape(table: Table, shape: str, block: Block) -> None:
    entry = table[shape]
    if block.region is not None:
        if shape == "line":
            entry.fail('has no area, so it cannot be a region. Use a polygon, or boundary = "NAME".')
        for name in {"box", "z"}.intersection(table.value):
            _solid(table[name])
    if shape in ("circle", "sphere"):
        entry.table().exactly_one("centre", "center")
    if block.cylinder and block.cylinder.start == block.cylinder.end:
        entry.fail("has no length. Give `from` and `to` as the centres of its two ends.")
    if (points := block.polygon or block.line) and len(set(points)) < (least := 2 + (shape == "polygon")):
        entry.expected(f"at least {least} different points")

"""The blocks of a case as shapes for the mesher."""

import numpy as np

from pfem.case.mesh_schema import Block, MeshSpec
from pfem.geometry.curves import straight_through
from pfem.geometry.shapes import Ball, Brick, Cylinder, LaidShape, Outline, Polyline, Primitive, Prism, solid_bounds


def laid_shapes(spec: MeshSpec) -> list[LaidShape]:
    shapes = [
        LaidShape(_shape(block), f"block {number} ('{block.region or block.boundary}')", block.region, block.boundary)
        for number, block in enumerate(spec.blocks)
    ]
    if spec.axisymmetric and solid_bounds(shapes)[0, 0] < 0:
        shapes.append(LaidShape(Brick(((-np.inf, 0), (-np.inf, np.inf))), "the space beyond the axis"))
    return shapes


def _shape(block: Block) -> Primitive:
    if block.polygon:
        outline = Outline(straight_through([*block.polygon, block.polygon[0]]))
        return Prism(outline, block.z) if block.z else outline
    if block.line:
        return Polyline(straight_through(block.line))
    if block.cylinder:
        return Cylinder(block.cylinder.start, block.cylinder.end, block.cylinder.radius)
    if ball := block.circle or block.sphere:
        return Ball(ball.centre or ball.center or (), ball.radius)
    assert block.box is not None
    return Brick(block.box)

"""The blocks of a case as shapes for the mesher."""

import numpy as np
from numpy import ndarray

from pfem.case.mesh_schema import Block, MeshSpec
from pfem.errors import InputError
from pfem.mesh.cad.curves import straight_through
from pfem.mesh.cad.shapes import Ball, Brick, Cylinder, LaidShape, Outline, Polyline, Primitive, Prism, solid_bounds
from pfem.mesh.geometry import side_centres
from pfem.mesh.mesh import Mesh

_SLACK = 1e-5  # of the extent: more than the mesher moves a corner by


def laid_shapes(spec: MeshSpec) -> list[LaidShape]:
    shapes = [
        LaidShape(_shape(block), f"block {number} ('{block.region or block.boundary}')", block.region, block.boundary)
        for number, block in enumerate(spec.blocks)
    ]
    if spec.axisymmetric and any(laid.region for laid in shapes) and solid_bounds(shapes)[0, 0] < 0:
        shapes.append(LaidShape(Brick(((-np.inf, 0), (-np.inf, np.inf))), "the space beyond the axis"))
    return shapes


def check_uncovered(spec: MeshSpec, mesh: Mesh) -> None:
    """Refuse a hole or a slit that a later solid has filled, since the model would silently lack it."""
    if not any(block.region for block in spec.blocks):
        return
    shapes, slack = laid_shapes(spec)[: len(spec.blocks)], _SLACK * mesh.extent
    bounds = np.array([laid.shape.bounds for laid in shapes])
    low, high = bounds[:, :, 0], bounds[:, :, 1]
    is_solid, centres = np.array([laid.region is not None for laid in shapes]), dict[str, ndarray]()
    is_within = ((low >= low[is_solid].min(axis=0) - slack) & (high <= high[is_solid].max(axis=0) + slack)).all(axis=1)
    for number, laid in enumerate(shapes):
        if laid.boundary is None or not is_within[number] or np.count_nonzero(high[number] - low[number] <= slack) > 1:
            continue
        is_over = ((low < high[number] - slack) & (high > low[number] + slack)).all(axis=1) & is_solid
        if not is_over[number:].any():
            continue
        if laid.boundary not in centres:
            centres[laid.boundary] = side_centres(mesh, mesh.boundaries.get(laid.boundary, mesh.outer[:0]))
        near = centres[laid.boundary]
        if not ((near >= low[number] - slack) & (near <= high[number] + slack)).all(axis=1).any():
            cover = shapes[number + int(is_over[number:].argmax())]
            raise InputError(
                f"{laid.label} cuts nothing and names no face, because {cover.label} is laid over it. "
                "List a hole or a slit after the solid that it cuts, or remove it."
            )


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

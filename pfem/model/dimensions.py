"""The parameters that move a case's shape, and that shape at other values of them."""

from collections.abc import Iterator

import numpy as np

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.dimensions import dimensions_at, dimensions_in
from pfem.base.expressions.level_sets import equations_of
from pfem.case import Case
from pfem.case.mesh_schema import Block, MeshSpec
from pfem.fem.data import whole_box
from pfem.mesh.mesh import Mesh
from pfem.mesh.primitives import Primitive, Round, faces_of_box, faces_of_chain, faces_of_cylinder


def drawn_dimensions(case: Case) -> frozenset[str]:
    """Return the names that the box, the blocks and the places of sources depend on."""
    scope, sources = Scope(case.parameters, 0), [one for own in case.field_tables for one in own.sources.values()]
    used = dimensions_in([case.mesh.box, case.mesh.blocks, [source.point for source in sources]])
    return frozenset(name for expression in used for name in scope.depends_on(expression))


def placing_names(scope: Scope, expression: Expression, mesh: Mesh) -> frozenset[str] | None:
    """Return the names that place the jumps of an expression, or None if an uncertain input switches it everywhere.

    So does a random field, whose jumps no mesh can follow.
    """
    found = set[str]()
    for left, right in equations_of(scope, expression, whole_box(mesh), with_equalities=True):
        names = scope.depends_on(side := Expression("sides", steps=(*left, *right)))
        laws = [law for name in names if hasattr(law := scope.parameters.get(name), "is_field")]
        if any(law.is_field or not scope.follows_coordinates(side.steps) for law in laws):  # type: ignore[union-attr]
            return None
        found |= names if scope.follows_coordinates(side.steps) else set()
    return frozenset(found)


def primitives_of(spec: MeshSpec, points: tuple[tuple[float, ...], ...], scope: Scope) -> list[Primitive]:
    """Return all that a mesh was drawn with, and the `points` that must stay vertices. The order is always the same."""
    blocks = dimensions_at((*spec.blocks, *([Block(spec.box)] if spec.box else [])), scope)
    pins = (faces_of_box(np.column_stack([point, point])) for point in dimensions_at(points, scope))
    return [one for faces in (*map(_faces, blocks), *pins) for one in faces]


def _faces(block: Block) -> Iterator[Primitive]:
    if block.box:
        yield from faces_of_box(block.box)
    elif ball := block.circle or block.sphere:
        yield Round(np.array(ball.centre or ball.center, dtype=float), ball.radius)
    elif block.cylinder:
        yield from faces_of_cylinder(block.cylinder.start, block.cylinder.end, block.cylinder.radius)
    else:
        yield from faces_of_chain((*block.polygon, block.polygon[0]) if block.polygon else block.line or (), block.z)

"""The groups that a case makes itself: those chosen by `where`, and `rest`."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.case import Case
from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.fem.data import Datum
from pfem.fem.groups import AXIS, REST, find, has_condition, off_axis
from pfem.mesh.faces import connected_sides, smooth_faces
from pfem.mesh.geometry import cell_centres, side_centres
from pfem.mesh.mesh import Mesh


def mark_sides(case: Case, mesh: Mesh, scope: Scope) -> Mesh:
    """Note what must be decided once, on the mesh as given: the sides on the axis, and those closed to each `where`."""
    marks, boundaries = {}, {f"boundary:{REST}" if name == REST else name: s for name, s in mesh.boundaries.items()}
    if case.mesh.axisymmetric:
        radii = mesh.points[mesh.side_vertices(mesh.outer), 0]
        marks[AXIS] = mesh.outer[radii.max(axis=1) <= mesh.precision * mesh.bounds[0, 1]]
    for tables, taken in ((case.regions, mesh.regions), (case.boundaries, boundaries)):
        for name, table in tables.items():
            if table.where is not None and name in taken:
                raise InputError(
                    f"{table.where.key}: the mesh already has a group '{name}'. Remove `where`, or choose a new name."
                )
    for name, boundary in case.boundaries.items():
        if boundary.where is not None:
            marks[_closed_to(name)] = _spill(Datum(boundary.where, scope, mesh, "boundary", mesh.outer))
    return mesh.with_groups(mesh.regions, boundaries, marks)


def _closed_to(name: str) -> str:
    return f"closed to {name}"


def _spill(where: Datum) -> ndarray:
    """The sides that a selection reaches only round a sharp corner, on a face where it holds no facet's centre."""
    mesh, sides = where.mesh, where.members
    is_held = _holds(where.scope, where.expression, mesh, side_centres(mesh, sides))
    is_reached = where.bounds().jumps & ~is_held
    if mesh.dim == 1 or not is_reached.any() or not is_held.any():
        return sides[:0]
    faces = smooth_faces(mesh)
    is_reached &= ~np.isin(faces, faces[is_held])
    pieces = connected_sides(mesh, sides[is_reached | is_held])
    return sides[is_reached][np.isin(pieces[is_reached[is_reached | is_held]], pieces[is_held[is_reached | is_held]])]


def selections(case: Case, mesh: Mesh, scope: Scope) -> Iterator[tuple[str, Datum]]:
    """Each `where` by the name of its group, over the cells or sides that it chooses from."""
    for name, region in case.regions.items():
        if region.where is not None:
            yield name, Datum(region.where, scope, mesh, "region", np.arange(mesh.n_cells))
    for name, boundary in case.boundaries.items():
        if boundary.where is not None:
            sides = np.setdiff1d(mesh.outer, mesh.marks[_closed_to(name)], assume_unique=True)
            yield name, Datum(boundary.where, scope, mesh, "boundary", sides)


def name_groups(case: Case, mesh: Mesh, scope: Scope, only: Collection[Expression] | None = None) -> Mesh:
    """The mesh with the selections, or `only` these, and `rest` among its groups, so that they survive refinement.

    A cell or facet belongs to a selection if its centre does. That is the set as written once the mesh is cut along it.
    """
    groups = {"region": dict(mesh.regions), "boundary": dict(mesh.boundaries)}
    chosen = [
        (name, datum) for name, datum in selections(case, mesh, scope) if only is None or datum.expression in only
    ]
    if only is not None and not chosen:
        return mesh
    centres = cell_centres(mesh) if any(datum.role == "region" for _, datum in chosen) else mesh.points
    for name, datum in chosen:
        places = centres if datum.role == "region" else side_centres(mesh, datum.members)
        groups[datum.role][name] = datum.members[_holds(scope, datum.expression, mesh, places)]
        is_between_centres = datum.role == "region" and is_moving(case, scope, datum.expression)
        if not len(groups[datum.role][name]) and not (is_between_centres and datum.bounds().jumps.any()):
            raise _empty(datum)
    mesh = mesh.with_groups(groups["region"], groups["boundary"])
    if REST not in case.boundaries:
        return mesh
    rest = off_axis(mesh, mesh.outer)
    for word, boundary in case.boundaries.items():
        if word != REST and has_condition(boundary):
            rest = np.setdiff1d(rest, mesh.boundaries[find(mesh, word, "boundary", f"boundaries.{word}")])
    if not len(rest):
        raise InputError("boundaries.rest: the other conditions claim every outer facet. Remove this table.")
    return mesh.with_groups(mesh.regions, {**mesh.boundaries, REST: rest})


def is_moving(case: Case, scope: Scope, expression: Expression) -> bool:
    """Whether an uncertain input decides where the expression jumps. No one mesh can then be cut along it."""
    parts = [replace(expression, steps=steps) for _, arguments in scope.calls(expression) for steps in arguments]
    parts += [expression] * (expression in case.selections)
    return any(not scope.depends_on(part).isdisjoint(case.uncertain) for part in parts)


def _holds(scope: Scope, where: Expression, mesh: Mesh, points: ndarray) -> ndarray:
    return np.broadcast_to(scope.evaluate(where, mesh.to_world(points).T) != 0, len(points))


def _empty(where: Datum) -> InputError:
    span = " to ".join(where.mesh.place(corner) for corner in where.mesh.bounds.T)
    what = "no cell" if where.role == "region" else "no outer facet"
    return InputError(
        f"{where.expression.key}: '{where.expression.text}' holds on {what}. The mesh runs from {span}; "
        "check the condition and its units."
    )

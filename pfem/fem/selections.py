"""The groups that a problem makes itself: those chosen by a condition, and the rest of the surface."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.errors import InputError
from pfem.fem.data import Datum, Role
from pfem.fem.true_walls import on_walls, wall_centres
from pfem.mesh.faces import connected_sides, smooth_faces
from pfem.mesh.geometry import cell_centres
from pfem.mesh.mesh import Mesh

REST, _AXIS = "rest", "axis"


@dataclass(frozen=True)
class Group:
    """Regions or boundaries of a mesh, by its own names. With no name, it is all that a field has of either."""

    role: Role
    names: tuple[str, ...] = ()
    field: int = 0
    runs_on: bool = False  # whether it includes what lies beyond an open boundary

    def members(self, mesh: Mesh) -> ndarray:
        members = self._all_members(mesh)
        return members if self.runs_on or mesh.shell is None else members[~_in_shell(mesh, self.role, members)]

    def _all_members(self, mesh: Mesh) -> ndarray:
        if not self.names and self.role == "region":
            return np.flatnonzero(mesh.cell_fields == self.field) if mesh.is_stacked else np.arange(mesh.n_cells)
        if not self.names:
            return mesh.sides_of(self.field, mesh.exterior)
        groups = [(mesh.regions if self.role == "region" else mesh.boundaries)[name] for name in self.names]
        return groups[0] if len(groups) == 1 else np.unique(np.concatenate(groups))

    def __str__(self) -> str:
        return "' and '".join(self.names) or "all"


@dataclass(frozen=True)
class Selection:
    name: str
    role: Role
    where: Expression
    is_pending: bool = False  # it may hold only on the rim of a further field, which is judged by itself

    @property
    def mark(self) -> str:
        """The name of the sides that a boundary may not spill onto."""
        return f"closed to {self.name}"


@dataclass(frozen=True)
class Interface:
    """An inner surface: between two regions, where a condition holds, or else the mesh's group of that name."""

    name: str
    key: str
    between: tuple[str, ...] = ()
    where: Expression | None = None
    towards: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Selections:
    chosen: tuple[Selection, ...] = ()
    claimed: tuple[str, ...] | None = None  # the boundaries that are no part of the one called `rest`, if there is one
    interfaces: tuple[Interface, ...] = ()

    def marked(self, mesh: Mesh, scope: Scope) -> Mesh:
        """Mark what must be decided once, on the mesh as given: the sides that are closed to each boundary."""
        for selection in self.chosen:
            if scope.has_fine_detail(selection.where):
                raise InputError(
                    f"{selection.where.key}: the mesh cannot be cut along a Python function, a fine raster or an "
                    "array at points. Write an expression of the coordinates, or put the condition in the coefficient."
                )
        marks = {
            selection.mark: _spill(on_walls(selection.where, scope, mesh, mesh.outer))
            for selection in self.chosen
            if selection.role == "boundary"
        }
        return mesh.with_groups(mesh.regions, mesh.boundaries, marks)

    def data(self, mesh: Mesh, scope: Scope) -> Iterator[Datum]:
        """Yield each condition, over the cells or sides that it chooses from."""
        for selection in self.chosen:
            if selection.role == "region":
                yield Datum(selection.where, scope, mesh, "region", np.flatnonzero(~mesh.in_shell))
            else:
                members = np.setdiff1d(mesh.exterior, mesh.marks[selection.mark], assume_unique=True)
                yield on_walls(selection.where, scope, mesh, members[~_in_shell(mesh, "boundary", members)])

    def applied(
        self, mesh: Mesh, scope: Scope, moving: Collection[Expression], only: Collection[Expression] | None = None
    ) -> Mesh:
        """Return the mesh with these groups, or with `only` some of them chosen anew. They then survive refinement.

        A cell or facet belongs to a selection if its centre does, which is the set as written once the mesh is cut
        along it. A `moving` region is not cut along, and may lie between the centres or, when chosen anew, be empty.
        """
        if only is not None and not any(selection.where in only for selection in self.chosen):
            return mesh
        groups = {"region": dict(mesh.regions), "boundary": dict(mesh.boundaries)}
        centres = cell_centres(mesh) if any(selection.role == "region" for selection in self.chosen) else mesh.points
        for selection, datum in zip(self.chosen, self.data(mesh, scope), strict=True):
            if only is None or selection.where in only:
                places = centres[datum.members] if datum.role == "region" else wall_centres(mesh, datum.members)
                members = _with_shell(mesh, selection.name, datum.role, datum.members[_holds(datum, places)])
                groups[datum.role] |= _by_field(mesh, selection.name, datum.role, members)
                may_lie_between = datum.role == "region" and selection.where in moving
                if len(members) or selection.is_pending:
                    continue
                if not (may_lie_between and (only is not None or datum.bounds().jumps.any())):
                    raise _empty(datum)
        if self.claimed is not None:
            claimed = np.concatenate([mesh.outer[:0], *(groups["boundary"][name] for name in self.claimed)])
            rest = np.setdiff1d(off_axis(mesh, mesh.exterior), claimed)
            groups["boundary"] |= _by_field(mesh, REST, "boundary", rest)
            if not len(rest):
                raise InputError("boundaries.rest: the other conditions claim every outer facet. Remove this table.")
        return mesh.with_groups(groups["region"], groups["boundary"])


def _in_shell(mesh: Mesh, role: Role, members: ndarray) -> ndarray:
    return mesh.in_shell[members if role == "region" else mesh.split_sides(members).cells]


def _with_shell(mesh: Mesh, name: str, role: Role, members: ndarray) -> ndarray:
    """Add what a group has beyond an open boundary, which no condition chooses."""
    if mesh.shell is None:
        return members
    names = tuple(mesh.group_name(name, field) for field in range(len(mesh.fields)))
    before = Group(role, names, runs_on=True).members(mesh)
    return np.union1d(members, before[_in_shell(mesh, role, before)])


def _by_field(mesh: Mesh, name: str, role: Role, members: ndarray) -> dict[str, ndarray]:
    fields = mesh.cell_fields[members if role == "region" else mesh.split_sides(members).cells]
    return {mesh.group_name(name, number): members[fields == number] for number in range(len(mesh.fields))}


def with_axis(mesh: Mesh) -> Mesh:
    """Mark the sides on x = 0. Refinement would otherwise bring a wall's facets within rounding of it."""
    radii = mesh.points[mesh.side_vertices(mesh.outer), 0].max(axis=1)
    on_axis = mesh.outer[radii <= mesh.precision * mesh.bounds[0, 1]]
    return mesh.with_groups(mesh.regions, mesh.boundaries, {_AXIS: on_axis})


def off_axis(mesh: Mesh, sides: ndarray) -> ndarray:
    """Return the sides that have an area. Those on the axis of an axisymmetric model have none."""
    return np.setdiff1d(sides, mesh.marks[_AXIS], assume_unique=True) if _AXIS in mesh.marks else sides


def _spill(where: Datum) -> ndarray:
    """Return the sides that a selection reaches only round a sharp corner, on a face where it holds no centre."""
    mesh, sides = where.mesh, where.members
    is_held = _holds(where, wall_centres(mesh, sides))
    is_reached = where.bounds().jumps & ~is_held
    if mesh.dim == 1 or not is_reached.any() or not is_held.any():
        return sides[:0]
    faces = smooth_faces(mesh)
    is_reached &= ~np.isin(faces, faces[is_held])
    pieces = np.full(len(sides), -1)
    pieces[is_reached | is_held] = connected_sides(mesh, sides[is_reached | is_held])
    return sides[is_reached & np.isin(pieces, pieces[is_held])]


def _holds(where: Datum, points: ndarray) -> ndarray:
    return np.broadcast_to(where.scope.evaluate(where.expression, where.mesh.to_world(points).T) != 0, len(points))


def _empty(where: Datum) -> InputError:
    span = " to ".join(where.mesh.place(corner) for corner in where.mesh.bounds.T)
    what = "no cell" if where.role == "region" else "no outer facet"
    return InputError(
        f"{where.expression.key}: '{where.expression.text}' holds on {what}. The mesh runs from {span}; "
        "check the condition and its units."
    )

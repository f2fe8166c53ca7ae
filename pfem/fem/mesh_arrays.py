"""The arrays of a mesh, as values for the names that stand for them in expressions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.python_values import ArrayValue
from pfem.base.expressions.scope import Given
from pfem.base.expressions.syntax import ARRAY, CELL_NUMBER, NORMALS
from pfem.errors import InputError, suggest
from pfem.mesh.geometry import CellPoints
from pfem.mesh.locate import Locator
from pfem.mesh.mesh import Mesh
from pfem.mesh.stack import unstacked


@dataclass(frozen=True, eq=False)
class MeshArray:
    """An array of the mesh, as a function of points (axes, ...) in the file's axes. `in_cells` needs no search."""

    locator: Locator
    name: str

    @property
    def is_per_cell(self) -> bool:
        return self.name in self.locator.mesh.cell_arrays

    def __call__(self, points: ndarray) -> ndarray:
        mesh, flat = self.locator.mesh, np.zeros((3, points[0].size))
        flat[: len(points)] = points.reshape(len(points), -1)
        sites = self.locator.nearest(flat.T)
        if self.is_per_cell:
            return mesh.cell_arrays[self.name][sites.cells].reshape(points.shape[1:])
        at_vertices = mesh.point_arrays[self.name][mesh.cells[sites.cells]]
        return np.vecdot(mesh.kind.shape(1, sites.local), at_vertices).reshape(points.shape[1:])

    def in_cells(self, points: CellPoints) -> ndarray:
        """Return its values (q or 1, cells), on this mesh or any refinement of it."""
        mesh = points.mesh
        if self.is_per_cell:
            return mesh.cell_arrays[self.name][points.cells][None]
        return points.interpolate(1, mesh.point_arrays[self.name][mesh.cells[points.cells].T])


def no_normal(points: ndarray) -> ndarray:
    """Stand for a component of the normal, which makes it vary in space, until `in_cells` gives that of a wall."""
    return np.zeros(points.shape[1:])


def in_cells(scope: Scope, points: CellPoints, places: ndarray | slice = slice(None)) -> Scope:
    """Return the scope for evaluating at these points, as (q, cells), with the arrays and normals of their cells."""
    arrays = {name: value for name, value in scope.values.items() if isinstance(value, MeshArray)}
    found: dict[str, Given] = {name: array.in_cells(points.only(places)) for name, array in arrays.items()}
    if points.facet is not None and (wanted := [name for name in NORMALS if scope.values.get(name) is no_normal]):
        normals = points.only(places).area_vectors(points.facet)
        normals, frame = normals / np.linalg.norm(normals, axis=0), points.mesh.frame
        in_world = np.tensordot(np.eye(len(normals), 3) if frame is None else frame.axes, normals, (0, 0))
        found |= {name: in_world[NORMALS.index(name)] for name in wanted}
    return scope.with_values(found) if found else scope


def arrays_in(scope: Scope, expressions: Iterable[Expression]) -> dict[str, Expression]:
    """Return the name of each array that they use, with one expression that does."""
    return {
        name: expression
        for expression in expressions
        for name in scope.depends_on(expression)
        if name.startswith(ARRAY)
    }


def with_only_arrays(mesh: Mesh, names: Iterable[str]) -> Mesh:
    """Drop the user's other arrays, which would be carried through every refinement for nothing."""
    present = {*mesh.cell_arrays, *mesh.point_arrays}
    wanted = set(names) | {name for name in present if not name.startswith(ARRAY)}
    if not wanted < present:
        return mesh
    return replace(
        mesh,
        cell_arrays={name: values for name, values in mesh.cell_arrays.items() if name in wanted},
        point_arrays={name: values for name, values in mesh.point_arrays.items() if name in wanted},
    )


def with_arrays(scope: Scope, mesh: Mesh, expressions: Iterable[Expression]) -> Scope:
    """Return the scope with values for the arrays that the expressions use, which must fit the mesh."""
    expressions, values = list(expressions), dict[str, Given]()
    used = {name for expression in expressions for name in expression.names}
    values |= dict.fromkeys(used.intersection(NORMALS).difference(scope.parameters), no_normal)
    for name, user in arrays_in(scope, expressions).items():
        if name != CELL_NUMBER and name not in (*mesh.cell_arrays, *mesh.point_arrays):
            known = [
                other[1:] for other in (*mesh.cell_arrays, *mesh.point_arrays) if other.startswith(ARRAY) and other[1:]
            ]
            cure = (
                suggest(name[1:], known) if known else "Arrays are read from VTU, VTK and XDMF files, and from meshio."
            )
            raise InputError(
                f"{user.key}: the mesh has no array '{name[1:]}' with a number for each cell or point. {cure}"
            )
        values[name] = MeshArray(Locator(unstacked(mesh, 0).mesh), name)
    for expression in expressions if CELL_NUMBER in values else ():
        for array in scope.functions(expression):
            if isinstance(array, ArrayValue):
                _check_length(array, mesh, expression.key)
    return scope.with_values(values) if values else scope


def _check_length(array: ArrayValue, mesh: Mesh, key: str) -> None:
    if CELL_NUMBER not in mesh.cell_arrays:
        raise InputError(
            f"{key}: an array follows the cells of mesh.object or mesh.file, and pfem makes this mesh itself. "
            "Give a function of the coordinates, or a grid under [tables]."
        )
    if len(array.values) != (count := int(mesh.cell_arrays[CELL_NUMBER].max()) + 1):
        raise InputError(
            f"{key}: has {len(array.values):,} numbers, but the mesh as given has {count:,} {mesh.dim}D cells. "
            'Give one for each. Values at points go into the point data of a meshio mesh, for { array = "NAME" }.'
        )

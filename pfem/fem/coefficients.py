"""Conductivity, reaction and source, cell by cell."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from pfem.case import Case
from pfem.case.schema import Conductivity
from pfem.errors import InputError
from pfem.expressions import Expression, Scope
from pfem.expressions.syntax import Call
from pfem.fem.groups import find, not_empty
from pfem.fem.selections import is_moving
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.mesh import Mesh


def evaluate(
    scope: Scope, expression: Expression, cell_points: CellPoints, own: ndarray | slice = slice(None)
) -> ndarray:
    """An expression at a chart's points (q, cells), or as (1, 1) where it is constant."""
    if not scope.varies(expression):
        return scope.evaluate(expression).reshape(1, 1)
    return scope.evaluate(expression, cell_points.mesh.to_world(cell_points.coordinates[..., own].T).T)


def expressions_in(entry: Any) -> Iterator[Expression]:
    if isinstance(entry, Expression):
        yield entry
    elif entry is not None:
        for part in entry:
            yield from expressions_in(part)


def require(
    holds: ndarray, values: ndarray, cell_points: CellPoints, own: ndarray | slice, key: str, demand: str
) -> None:
    """Refuse the first value (q, cells) at which `holds` is false."""
    if not holds.all():
        q, cell = np.argwhere(~holds)[0]
        place = f" at {cell_points.mesh.place(cell_points.coordinates[..., own][:, q, cell])}" if holds.size > 1 else ""
        raise InputError(f"{key}: is {values[q, cell]:.4g}{place}, but must be {demand}. Check its sign and formula.")


def _overlaid(where: Expression, over: Any, under: Any) -> Any:
    """One entry that is `over` where the condition holds. A region that moves is thus evaluated inside cells."""
    under = Expression("0") if under is None else under
    if isinstance(over, Expression) and isinstance(under, Expression):
        return Expression.of_steps((*where.steps, *over.steps, *under.steps, Call("where", 3)), over.key)
    size = max(len(entry) for entry in (over, under) if isinstance(entry, tuple))

    def item(entry: Any, i: int, j: int) -> Expression:
        if np.ndim(entry) == 2:
            return entry[i][j]
        diagonal = entry[i] if isinstance(entry, tuple) else entry
        return diagonal if i == j else Expression("0", diagonal.key)

    return tuple(tuple(_overlaid(where, item(over, i, j), item(under, i, j)) for j in range(size)) for i in range(size))


class Coefficient:
    """One key of `[equation]` and `[regions]`: its different entries, and which of them each cell has."""

    def __init__(self, case: Case, mesh: Mesh, scope: Scope, key: str, curved: frozenset[Expression]) -> None:
        """The mesh is cut along the jumps of the `curved` expressions, but only roughly."""
        self.scope, self.key, self.curved = scope, key, curved
        self.entries: list[Any] = [getattr(case.equation, key)]
        self.owner = np.zeros(mesh.n_cells, dtype=np.int32)
        claims: list[tuple[str, Any]] = [("", None)]
        claimant = np.zeros(mesh.n_cells, dtype=np.int32)
        moving: list[tuple[Any, Any]] = []
        for word, region in case.regions.items():
            cells, entry = mesh.regions[find(mesh, word, "region", f"regions.{word}")], getattr(region, key)
            moves = region.where is not None and is_moving(case, scope, region.where)
            if not moves:
                not_empty(cells, f"regions.{word}")
            if entry is None:
                continue
            for earlier, given in (claims[number] for number in np.flatnonzero(np.bincount(claimant[cells]))):
                if earlier and not self._same(given, entry):
                    raise InputError(
                        f"regions.{word}.{key}: region '{earlier}' shares cells with '{word}' and gives them "
                        f"another {key}. Put the general value in [equation], or make the regions distinct."
                    )
            claimant[cells] = len(claims)
            claims.append((word, entry))
            if moves:
                moving.append((region.where, entry))
            else:
                self.owner[cells] = len(self.entries)
                self.entries.append(entry)
        for where, entry in moving:
            self.entries = [_overlaid(where, entry, under) for under in self.entries]
        self.used = np.flatnonzero(np.bincount(self.owner)).tolist()
        self.expressions = list(expressions_in([self.entries[index] for index in self.used]))
        self.varies = any(map(scope.varies, self.expressions))
        self.is_zero = not self.varies and not any(scope.evaluate(entry) for entry in self.expressions)

    def _same(self, a: Any, b: Any) -> bool:
        def meaning(entry: Any) -> list[Any]:
            fixed = self.scope.depends_on
            return [part if fixed(part) else float(self.scope.evaluate(part)) for part in expressions_in(entry)]

        return meaning(a) == meaning(b)

    def _pieces(self, cell_points: CellPoints) -> Iterator[tuple[Any, ndarray | slice]]:
        owners = self.owner[cell_points.cells]
        present = np.flatnonzero(np.bincount(owners))
        for index in present:
            if self.entries[index] is not None:
                yield self.entries[index], slice(None) if len(present) == 1 else np.flatnonzero(owners == index)

    def _evaluate(self, expression: Expression, cell_points: CellPoints, own: ndarray | slice) -> ndarray:
        """Each cell lies wholly on its centre's side of a curved jump, as it does of a region's edge."""
        if expression not in self.curved:
            return evaluate(self.scope, expression, cell_points, own)
        with_centre = CellPoints(
            cell_points.mesh,
            cell_points.cells[own],
            np.concatenate([cell_points.mesh.kind.centre[None], cell_points.local]),
        )
        values = self.scope.evaluate(
            expression, cell_points.mesh.to_world(with_centre.coordinates.T).T, finite=False, as_first=True
        )
        return values[1:] if np.isfinite(values).all() else evaluate(self.scope, expression, cell_points, own)

    def _blank(self, cell_points: CellPoints, *leading: int) -> ndarray:
        return np.zeros((*leading, len(cell_points.local) if self.varies else 1, len(cell_points.cells)))

    def at(self, cell_points: CellPoints) -> ndarray:
        """Values (q, cells), with q = 1 unless they vary inside cells."""
        result = self._blank(cell_points)
        for entry, own in self._pieces(cell_points):
            result[:, own] = values = self._evaluate(entry, cell_points, own)
            if self.key == "reaction":
                require(values >= 0, values, cell_points, own, entry.key, "zero or positive")
        return result


class ConductivityField(Coefficient):
    def __init__(self, case: Case, mesh: Mesh, scope: Scope, curved: frozenset[Expression]) -> None:
        super().__init__(case, mesh, scope, "conductivity", curved)
        self.mesh = mesh
        if self.entries[0] is None and 0 in self.used:
            bare = [name for name, cells in mesh.regions.items() if not self.owner[cells].all()]
            which = f" (in region {', '.join(map(repr, bare[:5]))})" if bare else ""
            raise InputError(
                f"equation.conductivity: {np.count_nonzero(self.owner == 0):,} cells{which} have no conductivity, and "
                "it has no default. Give one in [equation], or in [regions.NAME]."
            )
        self.is_tensor = any(not isinstance(self.entries[index], Expression) for index in self.used)

    def at(self, cell_points: CellPoints) -> ndarray:
        """Scalars (q, cells), or tensors (dim, dim, q, cells) in the mesh's axes if any cell has one."""
        dim = cell_points.mesh.dim
        result = self._blank(cell_points, *(dim, dim) * self.is_tensor)
        for entry, own in self._pieces(cell_points):
            if isinstance(entry, Expression):
                values = self._evaluate(entry, cell_points, own)
                require(values > 0, values, cell_points, own, entry.key, "positive")
                result[..., own] = np.multiply.outer(np.eye(dim), values) if self.is_tensor else values
            else:
                result[..., own] = self._tensor(entry, cell_points, own)
        return result

    @cached_property
    def sizes(self) -> ndarray:
        """For each cell, the conductivity at its centre, or the trace of a tensor."""
        sizes = np.empty(self.mesh.n_cells)
        for cells in chunks(self.mesh, 8):
            values = self.at(CellPoints(self.mesh, cells, self.mesh.kind.centre[None]))
            sizes[cells] = (np.trace(values) if self.is_tensor else values)[0]
        return sizes

    def _tensor(self, entry: Conductivity, cell_points: CellPoints, own: ndarray | slice) -> ndarray:
        mesh, parts = cell_points.mesh, list(expressions_in(entry))
        key = parts[0].key.partition("conductivity")[0] + "conductivity"
        size = len(entry)  # type: ignore[arg-type]
        if size != mesh.dim and not (size == 3 and mesh.frame):
            raise InputError(f"{key}: has {size} rows, but the mesh is {mesh.dim}D. Give it {mesh.dim}, or one number.")
        values = np.array(np.broadcast_arrays(*(self._evaluate(part, cell_points, own) for part in parts)))
        if len(parts) == size:
            tensor = np.eye(size)[:, :, None, None] * values
        else:
            tensor = values.reshape(size, size, *values.shape[1:])
        if not np.allclose(tensor, tensor.swapaxes(0, 1), rtol=0, atol=1e-9 * np.abs(tensor).max()):
            raise InputError(f"{key}: is not symmetric. Give row i, column j the same value as row j, column i.")
        if mesh.frame and size != mesh.dim:
            tensor = np.einsum("ai,ij...,bj->ab...", mesh.frame.axes, tensor, mesh.frame.axes)
        least = np.linalg.eigvalsh(tensor.T)[..., 0].T
        require(least > 0, least, cell_points, own, f"{key} (its least eigenvalue)", "positive")
        return tensor


def conduct(conductivity: ndarray, vectors: ndarray) -> ndarray:
    """k times vectors (dim, q, cells)."""
    is_scalar = conductivity.ndim < vectors.ndim
    return conductivity * vectors if is_scalar else np.einsum("ij...,j...->i...", conductivity, vectors)

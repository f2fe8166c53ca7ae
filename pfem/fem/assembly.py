"""The cell matrices of the weak form, by scikit-fem. Nothing here knows a term.

The form is first pulled back to the reference cell, where it is ∫ metric ∇̂u·∇̂v + mass u v. scikit-fem integrates that
on stand-in cells, so its mesh classes never see the real mesh, whose groups they would lose.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import skfem
from numpy import ndarray

from pfem.base.parallel.sparse import by_rows
from pfem.fem.integrate import Quadrature, map_chunks, over_cells
from pfem.fem.problem import Problem
from pfem.fem.row_sums import summed_rows, summing
from pfem.fem.space import Space
from pfem.mesh.cells import CellType
from pfem.mesh.geometry import CellPoints
from pfem.mesh.quadrature import cell_rule
from pfem.mesh.topology import number_keys

_LARGEST_TABLE = 4_000_000  # numbers; hexes of degree 4 and more pass it, and are integrated cell by cell
_CANCELLED = 8 * np.finfo(float).eps  # an entry this small beside its terms is a zero, as between perpendicular edges


@dataclass(frozen=True, eq=False)
class CellForm:
    """The weak form on some cells, in reference coordinates. An axis q or cells has length 1 where nothing varies."""

    cells: ndarray
    order: int  # of the quadrature rule
    metric: ndarray  # (dim, dim, q, cells)
    scale: ndarray  # (q, cells), a factor of the metric
    mass: ndarray | None  # (q, cells)

    @classmethod
    def of(
        cls, points: CellPoints, order: int, diffusion: ndarray, mass: ndarray | None, revolution: ndarray
    ) -> "CellForm":
        volume, inverse, scale = np.abs(points.determinant), points.inverse, revolution
        if diffusion.ndim == 4:
            metric = np.einsum("ai...,ij...,bj...->ab...", inverse, diffusion, inverse) * volume
        elif len(diffusion) > 1:
            metric, scale = np.einsum("ai...,bi...->ab...", inverse, inverse) * volume, revolution * diffusion
        else:
            metric = np.einsum("ai...,bi...->ab...", inverse, inverse) * (volume * diffusion)
        return cls(points.cells, order, metric, scale, None if mass is None else mass * volume * revolution)

    @property
    def is_uniform(self) -> bool:
        """Whether it is constant inside each cell."""
        return self.metric.shape[2] == 1 and self.scale.size == 1 and (self.mass is None or len(self.mass) == 1)

    def averaged(self, weights: ndarray) -> "CellForm":
        """Return the form with the mean of the metric over each cell, by the weights of its rule."""
        shares = self.scale * (weights / weights.sum())[:, None]
        metric = (
            self.metric * shares.sum(axis=0)
            if self.metric.shape[2] == 1
            else (self.metric * shares).sum(axis=2, keepdims=True)
        )
        return CellForm(self.cells, self.order, metric, np.ones((1, 1)), None)

    def parted(self) -> list["CellForm"]:
        """Return it as two forms, if it is constant inside some of its cells. Those are quicker to work with."""
        is_even = np.ones(len(self.cells), dtype=bool)
        for array in (one for one in (self.metric, self.scale, self.mass) if one is not None):
            is_even &= (array == array[..., :1, :]).reshape(-1, array.shape[-1]).all(axis=0)
        if self.is_uniform or not is_even.any():
            return [self]

        def part(kept: ndarray, points: slice) -> CellForm:
            def of(array: ndarray) -> ndarray:
                return np.broadcast_to(array, (*array.shape[:-1], len(kept)))[..., points, :].compress(kept, axis=-1)

            mass = None if self.mass is None else of(self.mass)
            return CellForm(self.cells[kept], self.order, of(self.metric), of(self.scale), mass)

        even = part(is_even, slice(1))
        even = replace(even, metric=even.metric * even.scale, scale=np.ones((1, 1)))
        return [even] if is_even.all() else [even, part(~is_even, slice(None))]

    def scaled(self, factors: ndarray) -> "CellForm":
        """Multiply each cell's form by its factor, and leave out those whose factor is zero."""
        kept = np.flatnonzero(factors)
        scale = self.scale if self.scale.shape[1] == 1 else self.scale.take(kept, axis=1)
        mass = None if self.mass is None else self.mass.take(kept, axis=1) * factors[kept]
        return CellForm(self.cells[kept], self.order, self.metric.take(kept, axis=-1) * factors[kept], scale, mass)


def cell_form(chunk: Quadrature, degree: int) -> CellForm:
    problem, points = chunk.problem, chunk.points
    integrand, order = (
        problem.integrand(points),
        problem.matrix_order(degree, bool(problem.mesh.affine[points.cells[0]])),
    )
    mass = integrand.mass if problem.has("mass") else None
    return CellForm.of(points, order, integrand.diffusion, mass, problem.revolution(points))


def matrix_chunks(problem: Problem, space: Space, width: int, cells: ndarray | None = None) -> list[Quadrature]:
    return over_cells(problem, lambda affine: problem.matrix_order(space.degree, affine), width, cells)


def assemble_matrix(problem: Problem, space: Space, cells: ndarray | None = None) -> sp.csr_array:
    """Assemble the matrix of the cell terms, over all cells or some."""
    chunks = matrix_chunks(problem, space, assembly_width(space), cells)
    return summed(space, map_chunks(lambda chunk: partial_matrix(cell_form(chunk, space.degree), space), chunks))


def assembly_width(space: Space) -> int:
    return space.dofs_per_cell**2 // 2 + 12


class PartialMatrix(NamedTuple):
    """The sum of some cells' matrices, in compressed rows: one for each of their nodes."""

    nodes: ndarray  # ascending
    starts: ndarray  # of the rows, and the end of the last
    columns: ndarray
    values: ndarray

    def between(self, low: int, high: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
        """Return the nodes in this range, the counts of their entries, and those columns and values."""
        first, last = self.nodes.searchsorted(np.array([low, high], self.nodes.dtype))
        starts = self.starts[first : last + 1]
        entries = slice(starts[0], starts[-1])
        return self.nodes[first:last], starts[1:] - starts[:-1], self.columns[entries], self.values[entries]


def partial_matrix(form: CellForm, space: Space) -> PartialMatrix:
    """Assemble one form. Both of a pair of entries are summed in the order of the cells, which keeps it symmetric."""
    dofs = space.cell_dofs.take(form.cells, axis=0)
    return partial_rows(dofs, dofs, cell_entries(form, space))


def partial_rows(tests: ndarray, trials: ndarray, entries: ndarray) -> PartialMatrix:
    """Add up cell matrices, whose rows and columns have these nodes (cells, nodes)."""
    rows, width = number_keys(tests), tests.shape[1]
    columns = rows if trials is tests else number_keys(trials)
    places = np.repeat(columns.ids, width, axis=0)
    part = summed_rows(rows.ids.ravel(), places, entries.reshape(len(places), -1), (rows.count, columns.count))
    return PartialMatrix(tests.take(rows.first), part.indptr, trials.take(columns.first).take(part.indices), part.data)


def summed(space: Space, parts: list[PartialMatrix]) -> sp.csr_array:
    """Add the parts up into the whole matrix."""

    def some_rows(wanted: slice) -> sp.csr_array:
        pieces = [part.between(wanted.start, wanted.stop) for part in parts]
        nodes, counts, columns, values = map(np.concatenate, zip(*pieces, strict=True))
        starts = np.zeros(len(nodes) + 1, sp.get_index_dtype(maxval=len(values)))
        np.cumsum(counts, out=starts[1:])
        rows = sp.csr_array((values, columns, starts), (len(nodes), space.size))
        block = summing(nodes - wanted.start, wanted.stop - wanted.start) @ rows
        block.sort_indices()
        return block

    if not parts:
        return sp.csr_array((space.size, space.size))
    return by_rows(some_rows, space.size, sum(len(part.values) for part in parts))


def cell_entries(form: CellForm, space: Space) -> ndarray:
    """Return the matrix of each cell, as (cells, nodes²)."""
    kind, width = space.mesh.kind, space.dofs_per_cell
    if space.degree == 1 and kind.is_simplex and form.mass is None and not form.is_uniform:
        form = form.averaged(cell_rule(kind, form.order).weights)  # the gradients are constant
    metric, is_uniform = (form.metric * form.scale)[_upper_half(kind.dim)], form.is_uniform
    count = 1 if is_uniform else len(cell_rule(kind, form.order).weights)
    if len(_upper_half(width)[0]) * (len(metric) + 1) * count > _LARGEST_TABLE:
        upper = _cell_matrices(kind, space.degree, form).T
    else:
        # The form is linear in its metric and its mass at each point, so a few matrices serve every cell.
        parts = np.empty((len(metric) + (form.mass is not None), count, len(form.cells)))
        parts[: len(metric)] = metric
        if form.mass is not None:
            parts[-1] = form.mass
        weights = parts.reshape(-1, len(form.cells))
        units = _unit_matrices(kind, space.degree, form.order, is_uniform)[: len(weights)]
        upper = weights.T @ units
        if is_uniform:
            upper *= np.abs(upper) > np.abs(weights).T @ (_CANCELLED * np.abs(units))
    return upper.take(_mirrored(width), axis=1)


def side_entries(shapes: ndarray, masses: ndarray) -> ndarray:
    """Return the matrix (sides, nodes²) of each side, from its shapes (q, nodes) and weighted masses (q, sides)."""
    return masses.T @ _unit_masses(shapes.tobytes(), len(shapes))


@cache
def _unit_masses(shapes: bytes, count: int) -> ndarray:
    values = np.frombuffer(shapes).reshape(1, count, -1).transpose(2, 0, 1)
    upper = _integrated(values, 0 * values[:, None], np.zeros((1, 1, 1, count)), np.ones((1, count)))
    return upper.T.take(_mirrored(len(values)), axis=1)


_upper_half = cache(np.triu_indices)


@cache
def _mirrored(width: int) -> ndarray:
    """Return, for each entry of a symmetric matrix, its place in the upper half."""
    (rows, columns), places = _upper_half(width), np.empty((width, width), dtype=int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places.ravel()


@cache
def _unit_matrices(kind: CellType, degree: int, order: int, is_uniform: bool) -> ndarray:
    """Return a row for a 1 in each entry of the metric's upper half in turn, and then for a mass of 1.

    The 1 holds all over the cell if `is_uniform`. Otherwise each of the rule's points has its own row.
    """
    rows, columns = np.triu_indices(kind.dim)
    units, metric = np.eye(len(rows) + 1), np.zeros((kind.dim, kind.dim, 1, len(rows) + 1))
    metric[rows, columns, 0] = metric[columns, rows, 0] = units[:-1]
    if is_uniform:
        matrices = _cell_matrices(kind, degree, CellForm(units[0], order, metric, np.ones((1, 1)), units[-1:])).T
        return matrices * (np.abs(matrices) > 100 * _CANCELLED * np.abs(matrices).max(axis=1, keepdims=True))
    local, weights = cell_rule(kind, order)
    shares = np.kron(units, weights)  # each copy of the reference cell has one unit at one point
    points = np.tile(local, (len(units), 1))[None]
    return _integrated(*_tables(kind, degree, points), np.tensordot(metric, shares, 1), shares[-1:]).T.copy()


def _cell_matrices(kind: CellType, degree: int, form: CellForm) -> ndarray:
    local, weights = cell_rule(kind, form.order)
    mass = None if form.mass is None else form.mass * weights[:, None]
    return _integrated(*_tables(kind, degree, local[:, None]), form.metric * (form.scale * weights[:, None]), mass)


def _tables(kind: CellType, degree: int, local: ndarray) -> tuple[ndarray, ndarray]:
    """Return the shape functions (nodes, q, cells) and their gradients, at points (q, cells, dim)."""
    return np.moveaxis(kind.shape(degree, local), -1, 0), np.moveaxis(kind.shape_gradients(degree, local), -1, 0)


def _integrated(shapes: ndarray, gradients: ndarray, metric: ndarray, mass: ndarray | None) -> ndarray:
    """Return the upper halves (pairs, cells) of cell matrices, from the weighted form at the points of the tables.

    scikit-fem loops over the pairs of functions. Where the cells share their tables, each trial function is given a
    copy of the cell to itself, which shortens that loop.
    """
    (width, points, _), count = shapes.shape, metric.shape[-1]
    fluxes = np.einsum("ab...,kb...->ka...", metric, gradients)
    stored = np.broadcast_to(shapes * (0 if mass is None else mass), (width, points, count))
    each = width if shapes.shape[-1] == 1 else 1
    # A copy is a unit line, since the tables and the weights hold all that the real cell would give.
    copies = skfem.MeshLine1(np.array([[0.0, 1.0]]), np.repeat([[0], [1]], each * count, axis=1), validate=False)
    if each > 1:
        stored, fluxes = (np.moveaxis(one, 0, -2).reshape(1, *one.shape[1:-1], -1) for one in (stored, fluxes))
    trials, tests = _Tabulated(stored, fluxes, each * count), _Tabulated(shapes, gradients, each * count)
    rule = np.zeros((1, points)), np.ones(points)
    bases = [skfem.CellBasis(copies, element, quadrature=rule, disable_doflocs=True) for element in (trials, tests)]
    bases[0].dx = np.asfortranarray(bases[0].dx)

    def integrand(u: Any, v: Any, _: Any) -> ndarray:
        diffusion = np.einsum("a...,a...->...", u.grad, v.grad)
        return diffusion if mass is None else diffusion + np.asarray(u) * np.asarray(v)

    entries = skfem.BilinearForm(integrand).elemental(*bases).data
    return entries.reshape(width, width, count)[_upper_half(width)]


class _Tabulated(skfem.Element):
    """Functions given by their values (nodes, q, cells) and gradients (nodes, dim, q, cells) in each cell."""

    refdom = skfem.MeshLine1.elem.refdom

    def __init__(self, values: ndarray, gradients: ndarray, count: int) -> None:
        self.interior_dofs = len(values)
        # scikit-fem wants q last. The memory keeps cells innermost, which makes its loops long.
        self._tables = [
            np.broadcast_to(table, (*table.shape[:-1], count)).swapaxes(-1, -2) for table in (values, gradients)
        ]

    def gbasis(self, mapping: Any, X: ndarray, i: int, tind: None = None) -> tuple[skfem.DiscreteField]:
        return (skfem.DiscreteField(self._tables[0][i], self._tables[1][i]),)

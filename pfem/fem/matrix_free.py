"""The cell terms applied without a matrix, for spaces that are too rich to assemble."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.linalg import eigh

from pfem.base.parallel import thread_map, thread_sum
from pfem.base.parallel.cached import cached_property
from pfem.fem.assembly import CellForm, cell_form, matrix_chunks, partial_matrix, summed
from pfem.fem.integrate import Quadrature, map_chunks
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.mesh.cells import LINE, CellType
from pfem.mesh.geometry import adjugate
from pfem.mesh.planes import has_planes
from pfem.mesh.quadrature import cell_rule

_SKEW = 1e-14  # a cosine between the axes of a cell that comes from rounding


@dataclass(frozen=True, eq=False)
class _Tables:
    """The shape functions at a rule's points, as trial functions and, times the weights, as test functions."""

    shapes: ndarray  # (q, nodes)
    gradients: ndarray  # (dim, q, nodes)
    weighted_shapes: ndarray
    weighted_gradients: ndarray


@cache
def _tables(kind: CellType, degree: int, order: int) -> _Tables:
    local, weights = cell_rule(kind, order)
    shapes, gradients = kind.shape(degree, local), np.ascontiguousarray(kind.shape_gradients(degree, local))
    return _Tables(shapes, gradients, shapes * weights[:, None], gradients * weights[:, None])


@cache
def _modal_tables(kind: CellType, degree: int, order: int) -> _Tables:
    """Tabulate a form that is constant in each cell by orthogonal polynomials, which are fewer than the points."""
    local, weights = cell_rule(kind, order)
    roots, tables = np.sqrt(weights)[:, None], _tables(kind, degree, order)

    def in_modes(table: ndarray, spanning_degree: int) -> ndarray:
        return np.linalg.qr(roots * kind.shape(spanning_degree, local)).Q.T @ (roots * table)

    shapes, gradients = in_modes(tables.shapes, degree), in_modes(tables.gradients, degree - 1)
    return _Tables(shapes, gradients, shapes, gradients)


class _BoxModes(NamedTuple):
    """Functions on a quad or a hex in which its mass matrix, and that of conduction along each axis, are diagonal."""

    moments: ndarray  # (nodes, modes): from values at the nodes to the multiples of the modes
    stiffnesses: ndarray  # (dim, modes)


@cache
def _box_modes(kind: CellType, degree: int) -> _BoxModes:
    local, weights = cell_rule(LINE, 2 * degree)
    shapes, slopes = LINE.shape(degree, local), LINE.shape_gradients(degree, local)[0]
    mass = shapes.T * weights @ shapes
    values, vectors = eigh(slopes.T * weights @ slopes, mass)
    values[0] = 0  # that of a constant, which rounding would leave a little off
    along = np.abs(kind.nodes(degree).T[..., None] - LINE.nodes(degree)[:, 0]).argmin(axis=2)
    return _BoxModes((mass @ vectors)[along[:, :, None], along[:, None]].prod(axis=0), values[along])


@dataclass(frozen=True, eq=False)
class _Chunk:
    form: CellForm
    dofs: ndarray  # (cells, nodes)
    tables: _Tables

    def multiply(self, values: ndarray) -> ndarray:
        """Multiply values (cells, nodes) by the cell matrices."""
        form, tables = self.form, self.tables
        dim, q, width = tables.gradients.shape
        slopes = (tables.gradients.reshape(-1, width) @ values.T).reshape(dim, q, -1)
        fluxes = np.einsum("ab...,b...->a...", form.metric, slopes)
        if form.scale.size > 1 or form.scale[0, 0] != 1:
            fluxes *= form.scale
        result = fluxes.reshape(dim * q, -1).T @ tables.weighted_gradients.reshape(-1, width)
        if form.mass is not None:
            result += (form.mass * (tables.shapes @ values.T)).T @ tables.weighted_shapes
        return result

    def diagonal(self) -> ndarray:
        form, tables = self.form, self.tables
        pairs, metric = tables.weighted_gradients[:, None] * tables.gradients, form.metric * form.scale
        pairs = pairs if metric.shape[2] > 1 else pairs.sum(axis=2, keepdims=True)
        result = np.tensordot(metric, pairs, ((0, 1, 2), (0, 1, 2)))
        if form.mass is None:
            return result
        squares = tables.weighted_shapes * tables.shapes
        return result + form.mass.T @ (squares if len(form.mass) > 1 else squares.sum(axis=0, keepdims=True))


@dataclass(frozen=True, eq=False)
class _BoxChunk(_Chunk):
    """Boxes that conduct along their own axes. Their modes take a quarter of the arithmetic of a rule's points."""

    modes: _BoxModes

    def multiply(self, values: ndarray) -> ndarray:
        form, (moments, stiffnesses) = self.form, self.modes
        factors = form.scale[0, 0] * np.diagonal(form.metric[:, :, 0]) @ stiffnesses
        multiples = values @ moments
        multiples *= factors if form.mass is None else factors + form.mass.T
        return np.asarray(multiples @ moments.T)


def _is_along_axes(metric: ndarray) -> bool:
    diagonal = np.sqrt(np.diagonal(metric)).T[:, None]
    off = metric * (1 - np.eye(len(metric)))[..., None]
    return bool((np.abs(off) <= _SKEW * diagonal * diagonal.swapaxes(0, 1)).all())


class MatrixFreeOperator:
    def __init__(self, problem: Problem, space: Space, cells: ndarray | None = None) -> None:
        """The operator acts over all cells, or over the given ones."""
        self.space, self._n_cells = space, problem.mesh.n_cells
        chunks = matrix_chunks(problem, space, 2 * space.dofs_per_cell, cells)
        self._chunks = list(chain.from_iterable(map_chunks(self._prepare, chunks)))

    def _prepare(self, chunk: Quadrature) -> list[_Chunk]:
        form, mesh = cell_form(chunk, self.space.degree), self.space.mesh
        return list(map(self._tabulated, form.parted() if has_planes(mesh) and mesh.affine[form.cells[0]] else [form]))

    def _tabulated(self, form: CellForm) -> _Chunk:
        space = self.space
        is_run = (np.diff(form.cells) == 1).all()  # as nearly all are, and a view of those takes no memory
        dofs = space.cell_dofs[slice(form.cells[0], form.cells[-1] + 1) if is_run else form.cells]
        is_modal = form.is_uniform and space.mesh.kind.is_simplex and space.degree > 2
        tables = (_modal_tables if is_modal else _tables)(space.mesh.kind, space.degree, form.order)
        if form.is_uniform and not space.mesh.kind.is_simplex and _is_along_axes(form.metric[:, :, 0]):
            return _BoxChunk(form, dofs, tables, _box_modes(space.mesh.kind, space.degree))
        return _Chunk(form, dofs, tables)

    @property
    def forms(self) -> list[CellForm]:
        return [chunk.form for chunk in self._chunks]

    def scaled(self, factors: ndarray) -> "MatrixFreeOperator":
        """Return the operator with each cell's terms times its factor. It costs nothing where that is zero."""
        other = copy(self)
        vars(other).pop("diagonal", None)
        other._chunks = [
            replace(chunk, form=chunk.form.scaled(own), dofs=chunk.dofs[own != 0])
            for chunk in self._chunks
            if (own := factors[chunk.form.cells]).any()
        ]
        return other

    def apply(self, values: ndarray) -> ndarray:
        def terms(chunk: _Chunk) -> tuple[ndarray, ndarray]:
            dofs = chunk.dofs.astype(np.intp)
            return dofs, chunk.multiply(values.take(dofs))

        return thread_sum(self.space.size, terms, self._chunks)

    def cell_products(self, u: ndarray, others: list[ndarray]) -> ndarray:
        """Return the energy product of a function with each of some others, as (others, cells)."""
        products = np.empty((len(others), self._n_cells))

        def fill(chunk: _Chunk) -> None:
            nodal = u.take(chunk.dofs)
            image = chunk.multiply(nodal)
            for row, v in zip(products, others, strict=True):
                row[chunk.form.cells] = np.einsum("nb,nb->n", image, nodal if v is u else v.take(chunk.dofs))

        thread_map(fill, self._chunks)
        return products

    def top_energies(self, u: ndarray) -> ndarray:
        """Return, for each cell, the energy of what interpolation at one degree less would lose there."""
        kind, degree, energies = self.space.mesh.kind, self.space.degree, np.empty(self._n_cells)
        kept = kind.shape(degree - 1, kind.nodes(degree)) @ kind.shape(degree, kind.nodes(degree - 1))
        lost = np.eye(len(kept)) - kept

        def fill(chunk: _Chunk) -> None:
            top = u.take(chunk.dofs) @ lost.T
            energies[chunk.form.cells] = np.einsum("nb,nb->n", chunk.multiply(top), top)

        thread_map(fill, self._chunks)
        return energies

    @cached_property
    def diagonal(self) -> ndarray:
        return thread_sum(self.space.size, lambda chunk: (chunk.dofs, chunk.diagonal()), self._chunks)

    def stretches(self) -> ndarray:
        """Return, for each cell, about half its length over its thickness, once the material is made isotropic."""
        ratios = np.empty(self._n_cells)

        def fill(chunk: _Chunk) -> None:
            metric = chunk.form.metric[:, :, 0] / np.trace(chunk.form.metric[:, :, 0])
            scaled, determinant = adjugate(metric)
            ratios[chunk.form.cells] = np.sqrt(np.trace(scaled).clip(min=1e-16) / determinant.clip(min=1e-300)) / len(
                metric
            )

        thread_map(fill, self._chunks)
        return ratios

    def matrix(self, space: Space, factors: ndarray) -> sp.csr_array:
        """Assemble the cell terms, each times its factor, on this space or one of lower degree on the same mesh."""
        forms = (form for form in self.forms if factors[form.cells].any())
        return summed(space, thread_map(lambda form: partial_matrix(form.scaled(factors[form.cells]), space), forms))

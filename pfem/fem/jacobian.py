"""What the Jacobian has besides its symmetric matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.parallel import thread_map, thread_sum
from pfem.fem.assembly import matrix_chunks, partial_rows, summed
from pfem.fem.dual import MEAN
from pfem.fem.fronts import Front
from pfem.fem.integrand import Slopes
from pfem.fem.integrate import Quadrature, map_chunks, over_sides, side_order
from pfem.fem.problem import Problem
from pfem.fem.radiosity import IrradiationSlopes
from pfem.fem.slopes import SlopeForm
from pfem.fem.space import Space
from pfem.fem.stabilisation import Stabilisation
from pfem.fem.terms import Term


class CellMatrices(Protocol):
    def product(self, nodal: ndarray, is_transposed: bool) -> ndarray:
        """Multiply values (cells, nodes) by the matrices, or by their transposes."""

    def matrices(self) -> ndarray:
        """Return them, as (cells, tests, trials)."""


@dataclass(frozen=True, eq=False)
class _Entries:
    entries: ndarray

    def product(self, nodal: ndarray, is_transposed: bool) -> ndarray:
        return np.einsum("nij,ni->nj" if is_transposed else "nij,nj->ni", self.entries, nodal)

    def matrices(self) -> ndarray:
        return self.entries


@dataclass(frozen=True, eq=False)
class Piece:
    """Cell matrices with the nodes (cells, nodes) of their rows and of their columns."""

    form: CellMatrices
    tests: ndarray
    trials: ndarray
    cells: ndarray
    sides: ndarray | None = None  # if they come from the terms on a wall
    is_strong: bool = False

    def product(self, values: ndarray, is_transposed: bool = False) -> tuple[ndarray, ndarray]:
        """Return the nodes of each cell, and what the cell adds to each."""
        given, found = (self.tests, self.trials) if is_transposed else (self.trials, self.tests)
        return found, self.form.product(values.take(given), is_transposed)


def stabilising_pieces(problem: Problem, space: Space) -> list[Piece]:
    def piece(chunk: Quadrature) -> Piece | None:
        if (form := Stabilisation.of(chunk, problem.integrand(chunk.points), space)) is None:
            return None
        dofs = space.cell_dofs[cells := chunk.points.cells[form.places]]
        return Piece(form, dofs, dofs, cells, is_strong=True)

    chunks = matrix_chunks(problem, space, 4 * space.dofs_per_cell) if problem.has_advection else []
    return [one for one in map_chunks(piece, chunks) if one is not None]


class JacobianRest:
    """E = J - A. Its strong part, which no iteration could make up for, is what carries u along and what one field
    gives to or takes from another. The slopes of conduction and of a gain that grows with u are left to it.
    """

    def __init__(self, problem: Problem, space: Space, fronts: list[Front], stabilising: list[Piece]) -> None:
        self._space, self._problem, self.feeds_back = space, problem, problem.mesh.is_stacked
        pieces, on = [*stabilising], {term.boundary for term in problem.nonlinear_terms}
        if None in on:
            chunks = matrix_chunks(problem, space, 4 * space.dofs_per_cell)
            pieces += chain(*map_chunks(lambda chunk: list(self._pieces_of(chunk, problem.cell_terms)), chunks))
        for wall in (wall for wall in (*problem.walls, *problem.skins) if wall.terms and wall.name in on):
            for chunk in over_sides(problem, wall.sides, side_order(space)):
                pieces += self._pieces_of(
                    chunk, wall.terms, None if wall.terms[0].is_skin else wall.sides[chunk.places]
                )
        self._radiating = list[tuple[IrradiationSlopes, Piece]]()
        assert problem.state is not None
        for enclosure, now in zip(problem.enclosures(), problem.irradiations(problem.state), strict=True):
            form, sides = enclosure.slopes(problem.state, space, now), enclosure.factors.sides
            dofs = space.cell_dofs[cells := space.mesh.split_sides(sides).cells]
            pieces.append(Piece(form, dofs, dofs, cells, None if enclosure.is_gas else sides))
            self._radiating.append((form, pieces[-1]))
        for front, matrices in zip(fronts, thread_map(lambda one: one.matrices(space), fronts), strict=True):
            # Only where some gain may grow with u can there be several solutions, or none.
            self.feeds_back |= front.term.gives("source")
            for field, entries in matrices.items():
                dofs = space.cell_dofs[front.cells], space.twin_dofs(front.cells, field)
                pieces.append(Piece(_Entries(entries), *dofs, front.cells, front.sides))
        self._pieces = pieces

    def _pieces_of(self, rule: Quadrature, terms: tuple[Term, ...], sides: ndarray | None = None) -> Iterator[Piece]:
        space, cells = self._space, rule.points.cells
        for field, slopes in self._problem.integrand(rule.points, terms).rest.items():
            if field == MEAN.field:
                assert slopes.loss_by_value is not None
                form = SlopeForm.of(rule, Slopes(loss_by_value=slopes.loss_by_value / 2), space.degree)
                faces = (
                    space.cell_dofs[cells],
                    space.dofs_across(self._problem.link(str(terms[0].boundary)), rule.points),
                )
                yield from (Piece(form, faces[0], trials, cells, sides) for trials in faces)
                continue
            is_strong = (self._problem.has_driven_flux, self._problem.has_driven_flux, bool(field), True)
            strong, weak = (
                Slopes(*(one if flag == wanted else None for one, flag in zip(slopes, is_strong, strict=True)))
                for wanted in (True, False)
            )
            if weak.loss_by_value is not None:
                self.feeds_back = True
            for part in filter(None, (strong, weak)):
                form, dofs = SlopeForm.of(rule, part, space.degree), space.cell_dofs[cells]
                yield Piece(form, dofs, space.twin_dofs(cells, field) if field else dofs, cells, sides, part is strong)

    def __bool__(self) -> bool:
        return bool(self._pieces)

    @property
    def has_weak_part(self) -> bool:
        return not self._problem.is_unsymmetric or not all(piece.is_strong for piece in self._pieces)

    def apply(self, values: ndarray, is_transposed: bool = False, only_strong: bool = False) -> ndarray:
        """Multiply values at all nodes by E, or by its transpose."""
        pieces = [piece for piece in self._pieces if piece.is_strong or not only_strong]
        return thread_sum(self._space.size, lambda piece: piece.product(values, is_transposed), pieces)

    def strong_matrix(self) -> sp.csr_array:
        strong = [piece for piece in self._pieces if piece.is_strong]
        return summed(
            self._space, thread_map(lambda one: partial_rows(one.tests, one.trials, one.form.matrices()), strong)
        )

    def ray_errors(self, adjoint: ndarray, sides: ndarray, factors: ndarray) -> ndarray:
        """Return a draw of what each cell's rays miss of a quantity, which may also count the inflows of some sides."""
        errors = np.zeros(self._space.mesh.n_cells)
        for form, piece in self._radiating:
            direct = 0.0 if piece.sides is None else _on(piece.sides, sides, factors)
            np.add.at(errors, piece.cells, form.ray_errors(adjoint[piece.tests] + direct))
        return errors

    def inflow_weights(self, sides: ndarray, factors: ndarray) -> ndarray:
        """Return what the slopes that A leaves out add to the weights of these sides' inflows, times their factors."""
        total = np.zeros(self._space.size)
        for piece in self._pieces:
            if piece.sides is not None:
                tests = _on(piece.sides, sides, factors) + np.zeros(piece.tests.shape)
                np.add.at(total, piece.trials, -piece.form.product(tests, True))
        return total


def _on(wanted: ndarray, sides: ndarray, factors: ndarray) -> ndarray:
    """Return the factor of each of the wanted sides, or zero, as a column."""
    _, here, listed = np.intersect1d(wanted, sides, return_indices=True)
    return np.bincount(here, factors[listed], len(wanted))[:, None]

"""The reference solution, and from it the error in any functional, by the dual-weighted residual method."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from weakref import proxy

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.base.parallel.cached import cached_property
from pfem.estimate.coarse import CoarseSolution
from pfem.estimate.detail import log_variances, subcell_variances
from pfem.estimate.layers import has_steep_layers
from pfem.estimate.mesh_part import Floors, MeshPart
from pfem.estimate.nonlinear import balanced_reference, true_correction
from pfem.estimate.reference import CoarseLevel, Grading, Reference
from pfem.estimate.saturation import RemainingError, remaining_error
from pfem.estimate.superposition import Superposition
from pfem.fem.conforming import for_one_draw
from pfem.fem.features import cells_with_poles
from pfem.fem.fine_detail import sampling_error
from pfem.fem.kirchhoff import through_kirchhoff
from pfem.fem.quantities import Functional
from pfem.fem.stabilisation import cell_peclet
from pfem.mesh.geometry import CellPoints, chunks
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.planes import has_planes
from pfem.mesh.refinement_map import RefinementMap
from pfem.pls.corrections import Correction

_SAME_SLOPES = 1e-4  # of the range of each field: a reference this near the mean keeps its slopes for the adjoints
_KEPT_UNKNOWNS = 10_000_000  # in the adjoints that are kept to start the next run of a sweep


@dataclass(frozen=True, eq=False)
class FunctionalError:
    difference: float  # the reference's value less the best one on the mean's mesh
    contributions: ndarray  # η_K = a_K(d, z_ref - z) on the mean's cells, which add up to about the difference
    indicators: ndarray  # |d|_K |z_ref - z|_K and the errors in the cell's data, which cannot cancel
    remaining: Callable[[], ndarray] | None = None  # on the reference's cells, the most that its own error there adds
    site: LocatedPoints | None = None  # on the reference's mesh, if the quantity is the value of u at a point
    unexplained: ndarray | float = 0.0  # what the indicators miss; it marks cells, but does not judge the reference


class AdjointCorrection(NamedTuple):
    values: ndarray  # z_ref - z
    load: ndarray  # that it answers
    multiple: float | None = None  # of d, if it is one


class ReferenceSolution:
    """The reference's `values`, and their `difference` d from the coarse solution."""

    def __init__(
        self,
        coarse: CoarseSolution,
        base: RefinementMap,
        near: "ReferenceSolution | None" = None,
        ready: Reference | None = None,
    ) -> None:
        """`near` was solved on the same base for nearly the same matrix, and lends its mesh, multigrid and solution.

        `ready` is the reference on this base, if that was made beforehand.
        """
        system, problem = coarse.system, for_one_draw(coarse.system.problem)
        corners = near.grading.corners_of(problem) if near else None
        near = near if corners else None
        self.coarse, self.base = coarse, base
        lender = near or ready
        self.grading: Grading = lender.grading if lender else Grading.of(problem, system.space, base)
        self.space, self._lifted = self.grading.space, self.grading.transfer @ coarse.values
        self.reference: Reference = ready or Reference(
            problem.on(self.space.mesh).about(self.space, self._lifted), self.grading, corners or self.grading.corners
        )
        if near:
            self.reference.borrow_from(near.reference)
        elif coarse.cycle and not coarse.cycle.is_factorisation and self.space.mesh is problem.mesh:
            self.reference.cycle = coarse.cycle.coarse
        if problem.is_unsymmetric:
            self.reference.mean_solver = CoarseLevel(self.grading.transfer, system.dofs, coarse.solver)
        self._at_mean = at_mean = self.reference.system
        residual, held = at_mean.load - at_mean.apply(self._lifted), at_mean.dofs.offsets - self._lifted
        self._solved = self._first_difference(residual, held, near)
        if problem.is_affine:
            self.reference = self.reference.about(self._lifted + self._solved.values)
        elif problem.is_nonlinear:
            self.reference, self._solved = balanced_reference(self.reference, self._lifted, self._solved, coarse.slack)
        self.system = self.reference.system
        if problem.mesh.is_stacked and coarse.slack >= 1 and not problem.switches:
            changes = self.space.by_field(np.abs(self._solved.values), np.max)
            if (changes <= _SAME_SLOPES * at_mean.field_units()).all():
                self.system.jacobian_rest = at_mean.jacobian_rest
        self.difference = self._solved.values
        self.values = self._lifted + self.difference
        self._known = Superposition(at_mean)
        if not problem.is_nonlinear:
            self._known.add(self._known.scaled(residual, held), self.difference)
        self._residual = residual if problem.has_advection else None
        # What the mean's quadrature misses of the load.
        self._missed_load = at_mean.source_load @ self.grading.transfer - system.source_load
        if problem.is_nonlinear:
            # The load of a nonlinear wall holds its slope times u, which for a limit grows as the cells shrink.
            self._missed_load -= (at_mean.boundary.matrix @ self._lifted) @ self.grading.transfer
            self._missed_load += system.boundary.matrix @ coarse.values
        self._corrections: dict[Hashable, Correction] = dict(near._corrections) if near else {}  # z_ref - z
        self.quantity_errors: dict[str, FunctionalError] = {}  # those found so far
        self.log_variances = log_variances(self.system.problem)
        self.part = MeshPart(
            system.space,
            system.problem.conductivities,
            self.grading.refinement,
            self.space,
            self.difference,
            self.system.problem.fixed_sides,
            subcell_variances(self.log_variances, self.space, self.values, self.grading.refinement),
            Floors.of(bool(problem.switches or has_steep_layers(problem)), self.reference.corners.exponents),
        )

    def _first_difference(self, residual: ndarray, held: ndarray, near: "ReferenceSolution | None") -> Correction:
        """Solve with the frozen matrix, unless a steep conductivity would send that step far past the solution."""
        system, dofs = self.coarse.system, self.reference.system.dofs
        guess = through_kirchhoff(system.problem, system.space, self.coarse.values, self.grading.transfer.dot)
        if guess is None:
            return self.reference.solve(residual, held, near._solved if near else None, self.coarse.slack)
        return Correction(dofs.complete(dofs.unknowns_of(guess)) - self._lifted, residual)

    @cached_property
    def _energies(self) -> ndarray:
        return self.system.operator.cell_products(self.difference, [self.difference])[0].clip(min=0)

    @property
    def cell_energies(self) -> ndarray:
        """The energy of d in each of the mean's cells."""
        return self.grading.refinement.sum_in_parents(self._energies)

    @cached_property
    def _rough_energies(self) -> ndarray:
        """The energies of d less what the mean's space could hold, which comes from afar and is not cured here."""
        injection = self.coarse.system.space.injection(self.space, self.grading.refinement)
        rough = self.difference - self.grading.transfer @ (injection @ self.difference)
        return self.system.operator.cell_products(rough, [rough])[0]

    @cached_property
    def _wall_cells(self) -> ndarray | None:
        """For each fixed node, a cell of the mean's mesh. None if the mean has every fixed value exactly."""
        fixed = self.system.dofs.fixed
        if (np.abs(self.difference[fixed]) <= 1e-14 * np.abs(self.values[fixed])).all():
            return None
        return self.grading.refinement.parents[self.space.node_sites(fixed).cells]

    @cached_property
    def _remaining(self) -> RemainingError:
        """For each cell, the energy of the reference's own error and the integral of its square."""
        space, is_known = self.space, self._energies > 0
        noise = space.by_field(self.values, lambda values: 1e-9 * np.ptp(values) + 1e-12 * np.abs(values).max())
        energy, squares = remaining_error(self.system, self.values)
        is_noise = np.maximum(self._squares, self._in_field(squares)) <= noise[
            space.mesh.cell_fields
        ] ** 2 * self._in_field(space.measures)
        # On a stretched cell the residual cannot tell which way the error varies, but the difference can.
        scaled = energy * space.mean_squares(self.difference) * space.measures
        squares[is_known] = np.minimum(squares[is_known], scaled[is_known] / self._energies[is_known])
        is_counted = ~self._softened & ~self.system.problem.is_averaged & ~is_noise
        return RemainingError(energy * is_counted, squares * is_counted)

    def _in_field(self, of_cells: ndarray) -> ndarray:
        """Return, for each of the reference's cells, the sum over its field."""
        fields = self.space.mesh.cell_fields
        return np.bincount(fields, of_cells)[fields] if self.space.mesh.is_stacked else of_cells.sum(keepdims=True)

    @cached_property
    def _squares(self) -> ndarray:
        """∫ d² over the field of each cell."""
        mesh = self.space.mesh
        totals = np.bincount(self.coarse.system.space.mesh.cell_fields, self.part.cell_squares)
        return totals[mesh.cell_fields] if mesh.is_stacked else totals

    @property
    def _softened(self) -> ndarray:
        """The cells whose residuals come from the softening, and so say nothing of the reference's own error."""
        mesh, is_core = self.space.mesh, self.reference.is_core
        if not has_planes(mesh):
            return is_core
        # A grid's reference is not graded beforehand, so it closes in on its edges for as long as that is cheap.
        if self.space.size < tuning.PLANE_CHECKED_NODES:
            return np.zeros(mesh.n_cells, dtype=bool)
        return np.asarray(np.isin(mesh.facets.ids, mesh.facets.ids[is_core]).any(axis=1))

    @cached_property
    def saturations(self) -> RemainingError:
        """For each cell, the square of the reference's own error there, relative to the whole difference."""
        totals, damping = (self._in_field(self._energies), self._squares), 1 + self._peclet**2
        parts = (
            part / damping / np.where(total > 0, total, 1) for part, total in zip(self._remaining, totals, strict=True)
        )
        return RemainingError(*parts)

    @property
    def saturation(self) -> ndarray:
        """The larger of those two measures."""
        return max(self.saturations, key=np.sum)

    @property
    def own_variances(self) -> ndarray:
        """At each of the reference's vertices, the largest mean square of its own error in the cells around."""
        mesh, found = self.space.mesh, np.zeros(len(self.space.mesh.points))
        np.maximum.at(found, mesh.cells, (self.saturations.squares * self._squares / self.space.measures)[:, None])
        return found

    @cached_property
    def _peclet(self) -> ndarray | float:
        """For each cell, by how much advection outweighs conduction in carrying a residual off."""
        problem, mesh = self.system.problem, self.space.mesh
        if not problem.has_advection:
            return 0.0
        found = np.empty(mesh.n_cells)
        for cells in chunks(mesh, 8):
            centres = CellPoints(mesh, cells, mesh.kind.centre[None])
            found[cells] = cell_peclet(centres, problem.integrand(centres))[0] / (2 * self.space.degree + 1)
        return found

    @cached_property
    def _poles(self) -> ndarray:
        return cells_with_poles(self.system.problem.data())

    def remaining_in(self, adjoint: ndarray) -> ndarray:
        """Return, for each cell, about the most that the reference's own error there adds to a quantity."""
        remaining = np.sqrt(self._remaining.energies * self.system.operator.top_energies(adjoint).clip(min=0))
        nodes = self.space.cell_dofs[self._poles]
        remaining[self._poles] += tuning.POLE_LOAD_ERROR * np.abs(self.system.load[nodes] * adjoint[nodes]).sum(axis=1)
        return remaining

    def adjoint_correction(self, key: Hashable, lifted: ndarray, fine: Functional, slack: float) -> AdjointCorrection:
        """Return the reference's correction to the adjoint z that is `lifted` from the mean's space."""
        # A flow's weights hold A times the lift, which the adjoint's fixed values stand for here.
        test = lifted if fine.lift is None else lifted + fine.lift
        load = fine.weights - self.system.apply(test)
        if self.system.problem.is_nonlinear:
            return AdjointCorrection(*true_correction(self.reference, load, lifted, -test, slack))
        scaled = self._known.scaled(load, -test)
        if (weights := self._known.weights(scaled)) is not None:
            is_multiple = len(weights) == 1 and self.difference.any()
            return AdjointCorrection(self._known.solution(weights), load, weights[0] if is_multiple else None)
        solved = self.reference.solve(load, -test, self._corrections.get(key), slack)
        if slack <= self.coarse.slack:
            self._known.add(scaled, solved.values)
        if key in self._corrections or len(self._corrections) * len(load) < _KEPT_UNKNOWNS:
            self._corrections[key] = solved
        return AdjointCorrection(solved.values, load)

    def sizes_of(self, first: ndarray, second: ndarray) -> ndarray:
        """Return for each of the mean's cells the product of two functions' energy norms, from their energies here."""
        summed, first, second = self.grading.refinement.sum_in_parents, first.clip(min=0), second.clip(min=0)
        sizes = np.sqrt(summed(first) * summed(second))
        if (problem := self.coarse.system.problem).sources:
            # The energy is infinite at a point source, but lies where the other function has next to none.
            at_source = np.isin(problem.mesh.cells, problem.source_vertices).any(axis=1)
            sizes[at_source] = summed(np.sqrt(first * second))[at_source]
        return sizes

    def error_in(
        self, key: Hashable, coarse: Functional, fine: Functional, moved: ndarray | float = 0.0
    ) -> FunctionalError:
        """Return the error in a quantity, given as a functional on the mean's space and on the reference's.

        `moved` is what each of the mean's cells adds through the quantity's own quadrature, and the edge of its group.
        """
        system, reference = self.system, self.reference
        adjoint = self.coarse.adjoint(key, coarse)
        lifted = self.grading.transfer @ adjoint
        lift = np.zeros(len(lifted)) if fine.lift is None else fine.lift
        correction, load, multiple = self.adjoint_correction(key, lifted, fine, tuning.ADJOINT_SLACK)
        # The adjoint times the residual makes up for the looseness of the solve.
        value = (
            fine(self.values)
            - lift @ reference.softening.apply(self.difference)
            + (lifted + correction + lift) @ self._solved.residual
        )
        if multiple is None:
            energies, products = system.operator.cell_products(correction, [correction, self.difference])
        else:
            energies, products = multiple**2 * self._energies, multiple * self._energies
        from_data = self._data_errors(adjoint, lifted, moved)
        # The adjoint of a gradient at a point is so large there that it would draw all refinement to itself.
        sizes = self.sizes_of(self._energies if fine.observed is None else self._rough_energies, energies) + np.abs(
            from_data
        )
        contributions = self.grading.refinement.sum_in_parents(products * reference.stiffness_factors)
        if self._residual is not None:
            contributions = self._weighted_residuals(lifted + correction) + self._damping_errors(adjoint)
            sizes = sizes + np.abs(contributions)
        if (rest := self.coarse.system.jacobian_rest) and system.problem.enclosures():
            of_rays = rest.ray_errors(adjoint, *coarse.inflows)
            contributions, sizes = np.copysign(np.hypot(contributions, of_rays), contributions), sizes + np.abs(of_rays)
        if self._wall_cells is not None:
            # The error of the interpolated wall values, weighted by the adjoint's flow there.
            terms = ((load - system.apply(correction)) * self.difference)[system.dofs.fixed]
            from_walls = np.bincount(self._wall_cells, terms, len(sizes))
            contributions, sizes = contributions + from_walls, sizes + np.abs(from_walls)
        data_error = (np.abs(from_data) if system.problem.curved else from_data).sum()
        # Simplices hold a function of quads or hexes only roughly, which the adjoint of a gradient would magnify.
        is_magnified = fine.observed is not None and self.space.mesh.kind is not self.coarse.system.space.mesh.kind
        left = 0.0 if is_magnified else tuning.DATA_ERROR_LEFT[self.space.mesh.dim] * data_error
        if system.problem.has_fine_detail:
            left = np.hypot(left, sampling_error(from_data, self.space.mesh.dim))
        if self.log_variances is not None:
            # The truth lies between the two means of the detail, whose gap may cancel other errors in the difference.
            shares = system.operator.cell_products(self.values, [lifted + correction])[0]
            left = np.hypot(left, tuning.MEANS_GAP_DOUBT * shares @ -np.expm1(-self.log_variances[1]))
        difference = float(value) - coarse(self.coarse.values)
        remaining = partial(ReferenceSolution.remaining_in, proxy(self), lifted + correction)
        return FunctionalError(difference, np.append(contributions, left), sizes, remaining)

    def _weighted_residuals(self, adjoint: ndarray) -> ndarray:
        """Return the mean's residual times what its space lacks of an adjoint, in each of its cells.

        Under advection, errors travel far from where they are made, so their energies would not show those places.
        """
        space, refinement = self.space, self.grading.refinement
        rough = adjoint - self.grading.transfer @ (self.coarse.system.space.injection(space, refinement) @ adjoint)
        shares = self._residual * rough * ~self.system.dofs.is_fixed / np.bincount(space.cell_dofs.ravel())
        return refinement.sum_in_parents(shares[space.cell_dofs].sum(axis=1))

    def _damping_errors(self, adjoint: ndarray) -> ndarray:
        """Return what the stabilisation of each of the mean's cells takes from a quantity."""
        errors = np.zeros(self.coarse.system.space.mesh.n_cells)
        for piece in self.coarse.system.stabilisation:
            errors[piece.cells] += np.vecdot(piece.product(self.coarse.values)[1], adjoint[piece.tests])
        return errors

    def _data_errors(self, adjoint: ndarray, lifted: ndarray, moved: ndarray | float) -> ndarray:
        """Return, for each of the mean's cells, what a quantity owes to its quadrature and to the cut along a curve."""
        space = self.coarse.system.space
        errors = np.bincount(space.node_sites().cells, adjoint * self._missed_load, space.mesh.n_cells) + moved
        if self.system.problem.has("imposed"):
            errors += self.grading.refinement.sum_in_parents(self._at_mean.imposed_products(lifted))
            errors -= self.coarse.system.imposed_products(adjoint)
        if self.coarse.operator is not None:
            errors += self.coarse.operator.cell_products(self.coarse.values, [adjoint])[0]
            errors -= self.grading.refinement.sum_in_parents(
                self._at_mean.operator.cell_products(self._lifted, [lifted])[0]
            )
        return errors

    def field_indicators(self, of_fields: ndarray) -> ndarray:
        """Return what each cell adds to ∫ d², wherever that error shows: the error in the functional ∫ d u.

        Each field counts with its weight.
        """
        weights = self.space.moments(self.difference) * self.space.at_nodes(of_fields)
        error = self.error_in("", Functional(weights @ self.grading.transfer), Functional(weights))
        subcell = 0 if self.part.subcell_variances is None else self.part.subcell_variances[0]
        return error.indicators + (self.part.cell_squares + subcell) * of_fields[self.part.space.mesh.cell_fields]

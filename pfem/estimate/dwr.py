"""The mesh error of one solution: of its field, and of any functional of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.sparse.linalg import SuperLU, cg

from pfem import pls
from pfem.estimate.loose_solve import LooseSolution
from pfem.estimate.marking import dorfler_mark
from pfem.estimate.mesh_part import MeshPart
from pfem.estimate.reference import DIRECT, Grading, Reference, factorise
from pfem.estimate.saturation import remaining_error
from pfem.fem.features import cells_with_poles, resolve_features
from pfem.fem.operator import Kernel
from pfem.fem.quantities import Functional
from pfem.fem.system import System
from pfem.mesh.refine import refine_cells, refine_uniformly
from pfem.mesh.refinement_map import RefinementMap
from pfem.mesh.simplices import as_simplices

SATURATED = 0.35  # the most that the reference's own error may be, next to its distance from the mean
_FEWEST_CELLS = 64  # with fewer, quadrature may miss the data, and there are too few facets to show it
_KEPT_UNKNOWNS = 10_000_000  # in the adjoints that are kept to start the next run of a sweep
_CLOSER = {1: 1, 2: 12, 3: 2.5}  # how many times nearer to a curved edge the reference is cut
_MARKED_SHARE = 0.7
_AT_POLE = 2  # quadrature may miss this many times the load that it finds in a cell where a source is infinite
# The share of the error from cut edges and quadrature that the reference may have left. It is a term of its own, in
# case that error cancels the rest.
_DATA_LEFT = {1: 0.1, 2: 0.1, 3: 0.3}


@dataclass(frozen=True, eq=False)
class FunctionalError:
    difference: float  # the reference's value less the best one on the mean's mesh
    contributions: ndarray  # η_K = a_K(d, z_ref - z) on the mean's cells, which add up to about the difference
    indicators: ndarray  # |d|_K |z_ref - z|_K and the errors in the cell's data, which cannot cancel
    adjoint: ndarray | None = None  # z_ref


class Round:
    """One reference, solved."""

    def __init__(
        self,
        system: System,
        best: ndarray,
        base: RefinementMap,
        cycle: pls.Multigrid | None,
        near: "Round | None" = None,
    ) -> None:
        """`near` was solved on the same base for nearly the same matrix, and lends its mesh, multigrid and solution."""
        model = system.model.with_moving_jumps_cut()
        found = near.grading.singularities_of(model) if near else None
        near = near if found else None
        self.base = base
        self.grading: Grading = near.grading if near else Grading.of(model, system.space, base)
        found = found or self.grading.found
        linear_cycle = cycle.coarse if cycle and self.grading.space.mesh is model.mesh else None
        self.reference: Reference = Reference(
            model, self.grading, found, near.reference.cycle if near else linear_cycle
        )
        kernel = self.reference.kernel
        self.lifted = lifted = self.grading.transfer @ best
        load, held = kernel.load - kernel.apply(lifted), kernel.surface.values - lifted
        self.solved: LooseSolution = self.reference.solve(load, held, near.solved if near else None)
        self.difference = self.solved.values
        self.values = lifted + self.difference
        self.missed_load = kernel.load @ self.grading.transfer - system.load  # by the mean's quadrature
        self.gains: dict[str, LooseSolution] = dict(near.gains) if near else {}  # z_ref - z, for each quantity
        fixed = kernel.model.sides_with("value")
        self.part = MeshPart(
            system.space,
            system.model.conductivity.sizes,
            self.grading.refinement,
            self.grading.space,
            self.difference,
            fixed,
        )

    @cached_property
    def energies(self) -> ndarray:
        return self.reference.kernel.cell_products(self.difference, [self.difference])[0].clip(min=0)

    @cached_property
    def wall_cells(self) -> ndarray | None:
        """For each fixed node, a cell of the mean's mesh. None if the mean has every fixed value exactly."""
        fixed = self.reference.fixed
        if (np.abs(self.difference[fixed]) <= 1e-14 * np.abs(self.values[fixed])).all():
            return None
        return self.grading.refinement.parents[self.reference.space.node_sites(fixed).cells]

    @cached_property
    def _remaining(self) -> tuple[ndarray, ndarray]:
        """For each cell, the energy of the reference's own error and the integral of its square."""
        reference = self.reference
        noise = 1e-9 * np.ptp(self.values) + 1e-12 * np.abs(self.values).max()
        energy, squares = remaining_error(reference.kernel.model, reference.space, self.values)
        is_noise = max(self.part.cell_squares.sum(), squares.sum()) <= noise**2 * reference.space.measures.sum()
        # On a stretched cell the residual cannot tell which way the error varies, but the difference can.
        is_known = self.energies > 0
        own = reference.space.mean_squares(self.difference) * reference.space.measures
        squares[is_known] = np.minimum(squares[is_known], (energy * own)[is_known] / self.energies[is_known])
        is_counted = ~reference.is_core & (not is_noise)
        return energy * is_counted, squares * is_counted

    @cached_property
    def doubts(self) -> ndarray:
        """For each cell, the square of the reference's own error there, relative to the whole difference."""
        totals = self.energies.sum(), self.part.cell_squares.sum()
        return max((part / (total or 1) for part, total in zip(self._remaining, totals, strict=True)), key=np.sum)

    def remaining_in(self, adjoint: ndarray) -> ndarray:
        """For each cell, about the most that the reference's own error there adds to a quantity."""
        kernel = self.reference.kernel
        remaining, nodes = (
            np.sqrt(self._remaining[0] * kernel.top_energies(adjoint).clip(min=0)),
            kernel.space.cell_dofs[self._poles],
        )
        remaining[self._poles] += _AT_POLE * np.abs(kernel.load[nodes] * adjoint[nodes]).sum(axis=1)
        return remaining

    @cached_property
    def _poles(self) -> ndarray:
        return cells_with_poles(self.reference.kernel.model.data())


class MeshError:
    def __init__(
        self, system: System, best: ndarray, cycle: pls.Multigrid | None, near: "MeshError | None" = None
    ) -> None:
        """`best` is the best solution known on the mean's mesh, and `cycle` the system's multigrid.

        `near` is the mesh error of a model on the same space with nearly the same matrix.
        """
        self.system, self.best, self.cycle = system, best, cycle
        model, base = system.model.with_moving_jumps_cut(), RefinementMap.unchanged(system.model.mesh)
        while base.fine.n_cells < _FEWEST_CELLS:
            base = base.then(refine_uniformly(base.fine))
        step, self.unresolved = resolve_features(base.fine, model.on(base.fine).data())
        self._follows_inputs = step.fine is not base.fine or model.has_moving_jumps
        if near and (near._follows_inputs or self._follows_inputs):
            near = None
        base = near.round.base if near else model.follow_jumps(base.then(step), _CLOSER[model.mesh.dim])
        self.round: Round = Round(system, best, base, cycle, near.round if near else None)
        self._adjoints: dict[str, ndarray] = dict(near._adjoints) if near else {}
        # A reference that had settled at once, with room to spare, needs no check for nearly the same model.
        self.is_ample: bool = near is not None and near.is_ample and _differ_in_constants_only(near.system, system)

    @property
    def part(self) -> MeshPart:
        return self.round.part

    def refine(self, indicators: Iterable[ndarray], passes: int) -> bool:
        """Move to a reference that is finer where each of these, on its cells, is large. False if there is none."""
        base, cells = self.round.base, self.round.grading.base_cells
        shares = [np.bincount(cells, own / own.sum()) for own in indicators if own.any()]
        step = as_simplices(base.fine)
        predicted = (np.array(shares) / np.bincount(step.parents))[:, step.parents]
        for _ in range(passes):
            marked = np.unique(np.concatenate([dorfler_mark(own, _MARKED_SHARE) for own in predicted]))
            finer = refine_cells(step.fine, marked)
            step, predicted = step.then(finer), (predicted / np.bincount(finer.parents) ** 1.5)[:, finer.parents]
        if step.fine.n_cells == base.fine.n_cells:
            return False
        base = self.system.model.with_moving_jumps_cut().follow_jumps(base.then(step))
        del self.round
        self.round = Round(self.system, self.best, base, self.cycle)
        return True

    @cached_property
    def _coarse_kernel(self) -> Kernel | None:
        """The mean's own cell terms, if they are not those of the reference."""
        model = self.system.model
        is_inexact = model.curved or model.conductivity.varies or model.reaction.varies
        return Kernel(model, self.system.space) if is_inexact else None

    @cached_property
    def _factor(self) -> SuperLU:
        return factorise(self.system.A)

    def _coarse_adjoint(self, name: str, functional: Functional) -> ndarray:
        system = self.system
        load = functional.weights[system.free]
        if not load.any():
            unknowns = load
        elif len(load) <= DIRECT[system.space.mesh.dim]:
            unknowns = self._factor.solve(load)
        else:
            unknowns = cg(system.A, load, self._adjoints.get(name), rtol=1e-5, M=self.cycle, maxiter=500)[0]
        self._adjoints[name] = unknowns
        return system.expand(unknowns) - (0 if functional.lift is None else functional.lift)

    def of(self, name: str, coarse: Functional, fine: Functional) -> FunctionalError:
        """The error in a quantity, given as a functional on the mean's space and on the reference's."""
        own, reference, kernel = self.round, self.round.reference, self.round.reference.kernel
        adjoint = self._coarse_adjoint(name, coarse)
        lifted = own.grading.transfer @ adjoint
        # A flow's weights hold A times the lift, which the adjoint's fixed values stand for here.
        lift = np.zeros(len(lifted)) if fine.lift is None else fine.lift
        load = fine.weights - kernel.apply(lifted + lift)
        solved = reference.solve(load, -lift - lifted, own.gains.get(name), slack=3)
        if name in own.gains or len(own.gains) * len(load) < _KEPT_UNKNOWNS:
            own.gains[name] = solved
        gain, parents = solved.values, own.grading.refinement.parents
        # The adjoint times the residual makes up for the looseness of the solve.
        value = fine(own.values) - lift @ (reference.relief @ own.difference) + (lifted + gain) @ own.solved.residual
        energies, products = kernel.cell_products(gain, [gain, own.difference])
        sizes = np.sqrt(np.bincount(parents, own.energies) * np.bincount(parents, energies.clip(min=0)))
        from_data = np.bincount(self.system.space.node_sites().cells, adjoint * own.missed_load, len(sizes))
        if self._coarse_kernel is not None:
            from_data += self._coarse_kernel.cell_products(self.best, [adjoint])[0]
            from_data -= np.bincount(parents, kernel.cell_products(own.lifted, [lifted])[0])
        if kernel.model.curved:
            # The group that the quantity is taken over may differ too.
            moved = fine.weights @ own.grading.transfer - coarse.weights if fine.is_integral else 0
            offset = coarse(self.best) if fine.is_integral and np.isclose(coarse.weights.sum(), 1) else 0
            from_data += np.bincount(self.system.space.node_sites().cells, moved * (self.best - offset), len(sizes))
        sizes += np.abs(from_data)
        contributions = np.bincount(parents, products * reference.softening)
        if own.wall_cells is not None:
            # The error of the interpolated wall values, weighted by the adjoint's flow there.
            terms = ((load - kernel.apply(gain)) * own.difference)[reference.fixed]
            from_walls = np.bincount(own.wall_cells, terms, len(sizes))
            contributions, sizes = contributions + from_walls, sizes + np.abs(from_walls)
        contributions = np.append(
            contributions,
            _DATA_LEFT[kernel.model.mesh.dim] * (np.abs(from_data) if kernel.model.curved else from_data).sum(),
        )
        return FunctionalError(float(value) - coarse(self.best), contributions, sizes, lifted + gain)

    def field_indicators(self) -> ndarray:
        """What each cell adds to ∫ d², wherever that error shows: the error in the functional ∫ d u."""
        weights = self.round.reference.space.moments(self.round.difference)
        error = self.of("", Functional(weights @ self.round.grading.transfer), Functional(weights))
        return error.indicators + self.part.cell_squares


def _differ_in_constants_only(a: System, b: System) -> bool:
    """Whether the loads are the same and no coefficient varies inside cells, so that no new feature can appear."""
    varies = any(own.model.conductivity.varies or own.model.reaction.varies for own in (a, b))
    return not varies and np.array_equal(a.load, b.load) and np.array_equal(a.surface.values, b.surface.values)

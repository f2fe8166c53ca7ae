"""One solve of one model on one mesh, with its error bars."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.errors import InputError
from pfem.estimate.dwr import MeshError
from pfem.fem.jumps import find_jumps
from pfem.fem.quantities import Functional, cell_integral, flow_sides, functional_for, has_flow
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.field import ConditionedPart, Field, Part, Quantity, QuantityBelief, WeightPart
from pfem.field.parts import gram
from pfem.model.model import Model
from pfem.study.mesh_bars import MeshBars
from pfem.study.result import Flows, Progress, Result, SolverRecord, silent


class Run:
    def __init__(
        self,
        system: System,
        start: ndarray | None = None,
        progress: Progress = silent,
        cycle: pls.Multigrid | None = None,
        near: MeshError | None = None,
        **options: Any,
    ) -> None:
        """`start`, `cycle` and `near` come from an earlier run. `options` override the case's `[solver]`."""
        self._near = near
        self.system, self.model, self.space, self.progress = system, system.model, system.space, progress
        self.cycle = cycle or (pls.multigrid(system.A, system.linear_embedding()) if len(system.free) else None)

        def report(iteration: int, residual: float) -> None:
            progress(f"solving {len(system.free):,} unknowns: step {iteration}, residual {residual:.1e}")

        options = asdict(self.model.case.solver) | options
        try:
            self.belief = pls.solve(system.A, system.b, x0=start, preconditioner=self.cycle, callback=report, **options)
        except InputError as error:
            raise InputError(f"solver: {error}") from None
        self.mean = system.surface.values + system.expand(self.belief.mean)
        self.best = self.mean
        self.solver_part: WeightPart | ConditionedPart
        if isinstance(self.belief, pls.LookaheadBelief):
            # A fixed value is rounded too.
            floor = system.expand(self.belief.floor) + np.finfo(float).eps * np.abs(system.surface.values)
            self.solver_part = WeightPart(self.space, system.expand(self.belief.factor), floor)
            self.best = self.mean + self.solver_part.factor[:, 0]
        else:
            self.solver_part = ConditionedPart(self.space, system.free, self.belief)
        self.names = [name for name, spec in self.model.case.quantities.items() if spec.formula is None]

    @classmethod
    def of(cls, model: Model, space: Space | None = None, progress: Progress = silent) -> "Run":
        progress(f"assembling {model.mesh.n_cells:,} cells")
        return cls(System(model, space or Space(model.mesh, model.degree)), progress=progress)

    @cached_property
    def mesh_bars(self) -> MeshBars | None:
        if not self.model.case.accuracy.mesh_error:
            return None
        self.progress("measuring the mesh error")
        names = [name for name in self.names if name not in self._infinite]
        error, self._near = MeshError(self.system, self.best, self.cycle, self._near), None
        return MeshBars(error, names, self.progress)

    @property
    def latest_mesh_error(self) -> MeshError | None:
        """This run's, if it has been measured, and otherwise the one that it was given."""
        return self.mesh_bars.error if vars(self).get("mesh_bars") and self.mesh_bars else self._near

    @cached_property
    def _infinite(self) -> dict[str, str]:
        jumps, specs = find_jumps(self.model), self.model.case.quantities
        flows = {
            name: flow_sides(self.model, str(spec.group), name) for name, spec in specs.items() if spec.kind == "inflow"
        }
        return {name: cause for name, sides in flows.items() if (cause := jumps.cause(sides))}

    def functional(self, name: str) -> Functional:
        return functional_for(self.system, name, self.mean)

    @cached_property
    def functionals(self) -> tuple[sp.csr_array, ndarray]:
        """The quantities in `names`, linearised at the mean, as `rows @ u + constants`."""
        rows, constants = [sp.csr_array((0, self.space.size))], []
        for name in self.names:
            functional = self.functional(name)
            rows.append(sp.csr_array(functional.weights[None]))
            constants.append(functional.constant)
        return sp.vstack(rows, format="csr"), np.array(constants)

    @cached_property
    def means(self) -> ndarray:
        rows, constants = self.functionals
        return rows @ self.mean + constants

    @cached_property
    def _solver_covariance(self) -> ndarray:
        rows, constants = self.functionals
        if isinstance(self.solver_part, ConditionedPart):
            return self.solver_part.covariance_of(rows, rows)
        smooth, rough = self.solver_part.factors_of(rows)
        for index, name in enumerate(self.names):
            if self.model.case.quantities[name].kind in ("min", "max"):
                # The look-ahead may move an extreme to another place.
                smooth[index, 0] = functional_for(self.system, name, self.best)(self.best) - self.means[index]
        rounding = 2 * np.finfo(float).eps * (abs(rows) @ np.abs(self.mean) + np.abs(constants))
        return gram([smooth, rough], [smooth, rough]) + np.diag(rounding**2)

    def field(self) -> Field:
        parts: dict[str, Part] = {"solver": self.solver_part}
        if self.mesh_bars:
            parts["mesh"] = self.mesh_bars.error.part
        return Field(self.space, self.mean, parts)

    def quantity_belief(self) -> QuantityBelief:
        covariances, diverging = {"solver": self._solver_covariance}, self._infinite
        if self.mesh_bars:
            covariances["mesh"] = self.mesh_bars.covariance(self.names)
            diverging = diverging | self.mesh_bars.diverging
        return QuantityBelief(self.names, self.means, covariances, diverging)

    def quantities(self) -> dict[str, Quantity]:
        return self.quantity_belief().quantities(self.model.case, self.model.scope)

    def result(self) -> Result:
        if self.mesh_bars:
            self.mesh_bars.settle()
        belief = self.belief
        record = SolverRecord(
            belief.iterations, belief.status, belief.residuals, getattr(belief, "sampling_error", None)
        )
        flows = flows_of(self.system, self.mean)
        unmet = (self.mesh_bars.error.unresolved,) if self.mesh_bars and self.mesh_bars.error.unresolved else ()
        return Result(self.model, self.field(), self.quantities(), len(self.system.free), record, flows, unmet=unmet)


def flows_of(system: System, values: ndarray) -> Flows:
    model, jumps = system.model, find_jumps(system.model)
    residual = system.apply(values) - system.load

    def through(sides: ndarray) -> float:
        lift, weights, constant = system.surface.flow_terms(sides)
        return float(lift @ residual + Functional(weights, constant)(values))

    groups = {name: sides for name, sides in model.mesh.boundaries.items() if has_flow(model, sides).all()}
    reaction = 0.0
    if not model.reaction.is_zero:
        reaction = -float(cell_integral(model, system.space, np.arange(model.mesh.n_cells), model.reaction) @ values)
    return Flows(
        {name: through(sides) for name, sides in groups.items()},
        through(model.sides_with("value", "influx", "exchange")),
        float(system.source_load.sum()),
        reaction,
        {name: cause for name, sides in groups.items() if (cause := jumps.cause(sides))},
    )

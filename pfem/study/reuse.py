"""Runs on one space, each of which starts from what the earlier ones found."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.case import Case
from pfem.case.schema import QuantitySpec
from pfem.fem.assembly import assemble_load, assemble_matrix
from pfem.fem.quantities import Functional
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.fem.triplets import Triplets
from pfem.model.model import Model
from pfem.study.run import Run

_SMALL = 5000  # nodes; below this a fresh start costs next to nothing, and gives the numbers of a single solve
_NEAR = 2.0  # how far the matrix may drift from that of the preconditioner, beyond a common factor
_BASIS_NUMBERS = 30_000_000
_MOST_REGIONS = 50


def can_share(case: Case, space: Space) -> bool:
    """Whether a run starts from earlier ones. It does not where the solver's own path is what the case asks about."""
    solver = case.solver
    is_plain = (solver.policy, solver.prior, solver.error_model) == ("pcg", "inverse", "lookahead")
    return is_plain and solver.maxiter is None and space.size >= _SMALL


def region_conductivities(model: Model) -> ndarray | None:
    """One for each entry in use, if each is a single positive number."""
    conductivity = model.conductivity
    if conductivity.varies or conductivity.is_tensor:
        return None
    values = np.array([float(model.scope.evaluate(entry)) for entry in conductivity.expressions])
    return values if (values > 0).all() else None


class FamilyRun(Run):
    known: dict[QuantitySpec, Functional]  # the family's functionals that depend on the space alone

    def functional(self, name: str) -> Functional:
        spec = self.model.case.quantities[name]
        if spec.kind not in ("point", "average", "integral"):
            return super().functional(name)
        if spec not in self.known:
            self.known[spec] = super().functional(name)
        return self.known[spec]


class Family:
    """The solutions so far make a reduced basis. It only starts the solver, whose belief reports what is left."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._regions: tuple[ndarray, sp.csr_array, sp.csr_array] | None = None
        self._source: tuple[object, ndarray, ndarray] | None = None
        self._functionals: dict[QuantitySpec, Functional] = {}
        self.forget()

    def forget(self) -> None:
        """Keep only what is the same whichever run computed it."""
        self._last: Run | None = None
        self._basis = pls.ReducedBasis(0)
        self._anchor = np.empty(0)  # the diagonal of the matrix that the preconditioner was built for

    def run(self, model: Model, kind: type[FamilyRun] = FamilyRun) -> FamilyRun:
        """A run of a model on this space. Its mesh error is measured only if it is asked for."""
        system = System(model, self.space, self._cell_matrix(model), self._source_load(model))
        run = self._continued(system, kind) if can_share(model.case, self.space) and len(system.free) else kind(system)
        specs = model.case.quantities.values()
        run.known = self._functionals = {spec: own for spec, own in self._functionals.items() if spec in specs}
        return run

    def _continued(self, system: System, kind: type[FamilyRun]) -> FamilyRun:
        last, self._last, diagonal = self._last, None, system.A.diagonal()
        if last is None or not np.array_equal(last.system.free, system.free):
            last, self._basis = None, pls.ReducedBasis(len(diagonal), min(max(_BASIS_NUMBERS // len(diagonal), 4), 40))
        start = self._basis.start(system.A, system.b) if len(self._basis) else None
        if last is not None and np.ptp(np.log(diagonal / self._anchor)) <= np.log(_NEAR):
            run = kind(system, start, cycle=last.cycle, near=last.latest_mesh_error)
        else:
            del last
            run, self._anchor = kind(system, start), diagonal
        if run.belief.iterations:
            self._basis.add(run.best[system.free])
        self._last = run
        return run

    def _source_load(self, model: Model) -> ndarray:
        source, scope = model.source, model.scope
        names = sorted({name for entry in source.expressions for name in scope.depends_on(entry)})
        key = source.entries, [scope.values.get(name, scope.parameters.get(name)) for name in names]
        if self._source is None or self._source[0] != key or not np.array_equal(self._source[1], source.owner):
            self._source = key, source.owner, assemble_load(model, self.space)
        return self._source[2]

    def _cell_matrix(self, model: Model) -> sp.csr_array | None:
        """The sum of the regions' own matrices, where each region's conductivity is one number."""
        values, owner = region_conductivities(model), model.conductivity.owner
        if values is None or not model.reaction.is_zero or len(values) > _MOST_REGIONS:
            return None
        if self._regions is None or not np.array_equal(self._regions[0], owner):
            self._regions = owner, *self._unit_matrices(model)
        _, pattern, weights = self._regions
        return sp.csr_array((values @ weights, pattern.indices, pattern.indptr), shape=pattern.shape)

    def _unit_matrices(self, model: Model) -> tuple[sp.csr_array, sp.csr_array]:
        """The pattern of the whole matrix, and each region's entries in it for a conductivity of 1."""
        owner, size = model.conductivity.owner, self.space.size
        unit = model.with_unit_conductivity()
        parts = [
            assemble_matrix(unit, self.space, np.flatnonzero(owner == own)).tocoo() for own in model.conductivity.used
        ]
        keys = [part.row.astype(np.int64) * size + part.col for part in parts]
        everywhere = np.unique(np.concatenate(keys))
        pattern, weights = Triplets(), Triplets()
        pattern.add(*np.divmod(everywhere, size), np.ones(1))
        for index, (part, own) in enumerate(zip(parts, keys, strict=True)):
            weights.add(np.array(index), np.searchsorted(everywhere, own), part.data)
        return pattern.summed(size, size), weights.summed(len(parts), len(everywhere))

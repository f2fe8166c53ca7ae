"""Solvers for a series of matrices of one pattern, as those of the steps or the shifts of a run in time."""

from copy import copy

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.base.parallel.cached import cached_property
from pfem.fem.low_order import LowOrderCycle
from pfem.fem.system import System
from pfem.mesh.planes import has_planes
from pfem.pls.factor import Factoriser
from pfem.solvers.linear import MANY_LOADS, LinearSolver, UnsymmetricSolver

_ADDITIVE_STEPS_A_DIGIT = 80  # beyond these, the full cycle makes up for its tenfold cost


class LinearSolvers:
    """A source of solvers for many matrices that have one pattern, whose ordering for a factor is found once."""

    def __init__(self, system: System, pattern: sp.csr_array, loads: int = MANY_LOADS) -> None:
        self.system, self._pattern, self.loads = system, pattern, loads

    @cached_property
    def is_additive(self) -> bool:
        """Whether its solvers still try the additive cycle, which the first one that finds it slow turns off."""
        return bool(self.loads) and not has_planes(self.system.space.mesh) and self.system.linear_embedding is not None

    @cached_property
    def factoriser(self) -> Factoriser:
        return Factoriser(self._pattern)

    def of(self, entries: ndarray, linearised: System | None = None) -> LinearSolver:
        """Return the solver for these entries, plus the strong part of a system's Jacobian if one is given."""
        matrix = copy(self._pattern)
        matrix.data = entries
        return (
            _SolverInSeries(self, matrix) if linearised is None else UnsymmetricSolver(linearised, self.loads, matrix)
        )


class GridSolvers:
    """The same for systems on a grid that are not assembled. They share the coarse spaces of their multigrid."""

    def __init__(self) -> None:
        self._last: LowOrderCycle | None = None

    def of(self, system: System) -> LinearSolver:
        system.is_assembled, self._last = False, LowOrderCycle(system, near=self._last)
        return LinearSolver(system, 0, pls.Multigrid.given(system.product, self._last))


class _SolverInSeries(LinearSolver):
    """It tries Jacobi plus multigrid for degree 1, which is quick to make and uses all cores, until that is slow."""

    def __init__(self, series: LinearSolvers, matrix: sp.csr_array) -> None:
        super().__init__(series.system, series.loads, None, matrix, lambda: series.factoriser.inverse(matrix.data))
        self._series = series

    @cached_property
    def _additive(self) -> pls.Multigrid:
        assert self._system.linear_embedding is not None
        return pls.Multigrid.additive(self.A, self._system.linear_embedding)

    def solve(self, load: ndarray, rtol: float, start: ndarray | None = None) -> ndarray:
        if not self._is_direct and self._series.is_additive:
            found = self._iterated(self._additive, load, start, rtol, int(-_ADDITIVE_STEPS_A_DIGIT * np.log10(rtol)))
            if found.is_converged:
                return found.values
            self._series.is_additive, start = False, found.values
        return super().solve(load, rtol, start)

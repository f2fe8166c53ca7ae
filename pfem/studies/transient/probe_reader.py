"""Reading the probes at each stage of a stepped run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.fem.boundary import BoundaryTerms
from pfem.fem.inflows import SumOfInflows
from pfem.fem.quantities import QuantityOfInterest
from pfem.fem.system import System
from pfem.studies.transient.equations import TimedEquations
from pfem.studies.transient.probes import is_affine, reader_of
from pfem.studies.transient.stages import Stage


class _FlowWeights(NamedTuple):
    of_residual: ndarray
    of_values: ndarray
    of_walls: ndarray  # of the influxes through the walls' terms
    constant: float


class ProbeReader:
    """The probes, read from the balance at a stage."""

    def __init__(self, equations: TimedEquations, probes: Sequence[QuantityOfInterest], values: ndarray) -> None:
        self._equations, self.probes, problem = equations, probes, equations.problem
        conductivities = [one for found in problem.coefficients_in("diffusion", "imposed") for one in found.expressions]
        self._is_moving = bool(problem.changing(conductivities)) or any(
            one.gives("flux") for one in problem.nonlinear_terms
        )
        system, rows = self._system_at(0, values), [sp.csr_array((0, len(values)))]
        self._constants, self.gains = np.zeros(len(probes)), np.ones(len(probes))
        self._flows: dict[int, _FlowWeights] = {}
        self._readers = {}
        for index, probe in enumerate(probes):
            weights = np.zeros(len(values))
            if isinstance(probe, SumOfInflows):
                self._flows[index] = self._flow_terms(probe, system)
                self.gains[index] = np.abs(probe.linearise(system, values).weights).sum()
            elif is_affine(probe, system) and not (
                self._is_moving and probe.of and probe.of.names & {"qx", "qy", "qz"}
            ):
                functional = probe.linearise(system, values)
                weights, self._constants[index] = functional.weights, functional.constant
                self.gains[index] = np.abs(weights).sum()
            else:
                self._readers[index] = reader_of(probe, system, self._system_at)
            rows.append(sp.csr_array(weights[None]))
        self._rows = sp.vstack(rows, format="csr")

    def _system_at(self, time: float, values: ndarray) -> System:
        return self._equations.operator.linearised(values, time)

    def _flow_terms(self, flow: SumOfInflows, system: System) -> _FlowWeights:
        problem = system.problem
        sides, factors = flow.sides_and_factors(problem.mesh)
        held = replace(problem, terms=tuple(term for term in problem.terms if term.boundary is None))
        lift, weights, constant = BoundaryTerms(held, system.space).flow_terms(sides, factors)
        walls = self._equations.problem.wall_sides
        of_walls, is_wall = np.zeros(len(walls)), np.isin(sides, walls)
        of_walls[np.searchsorted(walls, sides[is_wall])] = factors[is_wall]
        return _FlowWeights(lift, weights, of_walls, constant)

    def __call__(self, stages: Sequence[Stage], followed: Sequence[int]) -> ndarray:
        """Read (stages, probes). The last stage has every probe, and the others only those that are followed."""
        times, states = np.array([one.time for one in stages]), np.array([one.balance.values for one in stages])
        found = (self._rows @ states.T).T + self._constants
        for index, reader in self._readers.items():
            wanted = slice(0 if index in followed else -1, None)
            found[wanted, index] = reader(times[wanted], states[wanted])
        for index in self._flows:
            wanted = slice(0 if index in followed else -1, None)
            found[wanted, index] = [self._flow(index, stage) for stage in stages[wanted]]
        return found

    def _flow(self, index: int, stage: Stage) -> float:
        (lift, weights, of_walls, constant), flow, balance = self._flows[index], self.probes[index], stage.balance
        if self._is_moving and weights.any() and isinstance(flow, SumOfInflows):
            _, weights, _, constant = self._flow_terms(flow, self._system_at(stage.time, balance.values))
        return float(weights @ balance.values + of_walls @ balance.influxes - lift @ balance.residual + constant)

"""The equations of a run by steps on one space: its operator, and its constraints as they change."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem.base.expressions.signals import Channels
from pfem.base.expressions.syntax import SOLUTION
from pfem.base.expressions.variables import variables_in
from pfem.fem.constraints import DofMap
from pfem.fem.dofs import dof_map, with_facet_means
from pfem.fem.enthalpy import Enthalpy
from pfem.fem.operator import Enthalpies, Operator
from pfem.fem.problem import Problem
from pfem.fem.space import Space
from pfem.fem.system import System
from pfem.studies.transient.instants import expressions_of, has_constant_matrices
from pfem.studies.transient.timeline import Timeline


def enthalpies_of(timeline: Timeline) -> Enthalpies:
    """Tabulate the integral of each capacity that uses u. The tables serve every mesh."""
    model, spec, problem = timeline.model, timeline.spec, timeline.model.problem.at_time(0)
    capacities = expressions_of(term for term in problem.nonlinear_terms if term.gives("stored"))
    if not capacities or problem.changing(capacities):
        return {}
    dofs = dof_map(problem.at_time(spec.end), model.space)
    values = [dofs.offsets[dofs.fixed], problem.typical_values]
    for initial in problem.initial.expressions if problem.initial else ():
        values.append(model.scope.evaluate(initial, timeline.signals.points, finite=False).ravel())
    low, high = np.nanmin(np.concatenate(values)), np.nanmax(np.concatenate(values))
    return {
        one: Enthalpy(problem.scope, one, low, high)
        for one in capacities
        if variables_in(one.names, model.scope.parameters).keys() == {SOLUTION}
    }


class TimedEquations:
    def __init__(
        self, timeline: Timeline, problem: Problem, space: Space, enthalpies: Enthalpies, is_reference: bool = False
    ) -> None:
        self._is_reference, self.has_enthalpy = is_reference, bool(enthalpies)
        self._timeline, self.problem, self.space = timeline, problem.at_time(0), space
        self.is_constant = has_constant_matrices(self.problem)
        self._moving_values = timeline.signals_of(expressions_of(problem.constraints))
        self.system = System(self.problem, space)
        self.dofs = self.system.dofs = self._dofs_at(0)
        self.operator = Operator(self.problem, space, self.dofs, enthalpies)

    def _dofs_at(self, time: float) -> DofMap:
        problem = self.problem.at_time(time)
        vars(problem)["walls"] = self.problem.walls
        dofs = dof_map(problem, self.space)
        return with_facet_means(dofs, problem, self.space) if self._is_reference else dofs

    @cached_property
    def _channels(self) -> Channels | None:
        """The channels of the constraints, or None unless those are shapes in space times functions of time."""
        return Channels(self._moving_values, self._timeline.rough_edges) if self._moving_values.factors else None

    @cached_property
    def _lifts(self) -> tuple[ndarray, sp.csc_array]:
        """The offsets at the first place of the channels, and the steps (nodes, channels - 1) to the others."""
        assert self._channels is not None
        first, *others = (self._dofs_at(place).offsets for place in self._channels.places)
        return first, sp.csc_array(np.reshape(others, (-1, len(first))).T - first[:, None])

    def constrained(self, time: float, values: ndarray) -> ndarray:
        """Return the same values at the unknowns, and elsewhere those that the constraints demand at that time."""
        if not self._moving_values.expressions:
            offsets = self.dofs.offsets
        elif self._channels is None:
            offsets = self._dofs_at(time).offsets
        else:
            constant, per_channel = self._lifts
            offsets = constant + per_channel @ self._channels.multiples(np.array([time]))[:, 0]
        return offsets + self.dofs.expand(self.dofs.unknowns_of(values - offsets))

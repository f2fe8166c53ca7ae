"""Solves at trial designs, on one mesh that moves with them for as long as its cells stay well shaped."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import ndtri

from pfem.case import Case, load_case
from pfem.case.derivatives import derivative_name
from pfem.case.entry import Tolerance, join_key
from pfem.errors import InputError
from pfem.fem.conforming import is_fitted
from pfem.fem.moving import Tangled, least_volume, moved
from pfem.field import Z95, Quantity
from pfem.model.checks import check_model
from pfem.model.model import Model
from pfem.studies.design.program import LEAST_CHANCE, DesignProblem, LocalModel
from pfem.studies.result import Progress, Result
from pfem.studies.run import solve_model

DIFFERENCE_STEP = 0.02  # of a range, for the slopes that no adjoint gives
_CERTAIN = 7.5  # the normal score of a probability that is 0 or 1 for all that the runs show
_FEW_INPUTS = 6  # uncertain numbers, whose expansion is good enough to steer the search by after a few runs
_RUNS_AN_INPUT = 14  # of those, which stay too few to start a search for rare events
_WELL_SHAPED = 0.3  # the least share of its volume that a cell may keep, before the mesh is made anew


class Trial(NamedTuple):
    local: LocalModel
    stds: dict[str, ndarray]  # for each part of the error, those of the values and the slopes, as (names, 1 + varied)
    result: Result | None


class Trials:
    def __init__(self, case: Case, solve: Callable[[Model], Result], progress: Progress) -> None:
        self.case, self.program, self.count = case, DesignProblem(case), 0
        self._solve, self._progress, self._bases = solve, progress, dict[bool, Model]()
        self.has_adjoint = ~self.program.is_chance
        try:
            self._model_at(self.program.start, None)
        except InputError:  # some derivative is refused, or else the next try says what is wrong
            self.has_adjoint[:] = False
            self._model_at(self.program.start, None)

    def _case_at(self, place: ndarray, tolerances: Mapping[str, float] | None) -> Case:
        """Return the case with the derivatives that are needed. Without `tolerances`, it is coarse and has no bars."""
        program, case = self.program, self.case
        changes: dict[str, Any] = {join_key("parameters", name): one for name, one in program.parameters(place).items()}
        for name in np.array(program.names)[self.has_adjoint]:
            asked = [*case.quantities[name].sensitivity, *program.varied]
            changes[join_key("quantities", str(name), "sensitivity")] = list(dict.fromkeys(asked))
        if not case.mesh.degree and (case.has_tolerance or program.spec.tolerance):
            changes["mesh.degree"] = 2 if tolerances is None else None
        case = load_case(case, changes)
        if tolerances is None:
            quantities = {name: replace(spec, tolerance=None) for name, spec in case.quantities.items()}
            accuracy = replace(case.accuracy, tolerance=None, mesh_error=False)
            plan, laws = case.propagation, case.uncertain.values()
            if len(laws) <= _FEW_INPUTS and not any(law.is_field for law in laws) and plan.order is None:
                plan = replace(plan, max_runs=min(plan.max_runs, _RUNS_AN_INPUT * (len(laws) + 1)))
            return replace(case, quantities=quantities, accuracy=accuracy, propagation=plan)
        tighter = {name: replace(case.quantities[name], tolerance=Tolerance(one)) for name, one in tolerances.items()}
        return replace(case, quantities={**case.quantities, **tighter})

    def _model_at(self, place: ndarray, tolerances: Mapping[str, float] | None) -> Model:
        case, base = self._case_at(place, tolerances), self._bases.get(tolerances is None)
        if base is not None and self.has_adjoint.any():
            with suppress(Tangled):
                problem = moved(base.problem, self.program.parameters(place))
                if least_volume(base.mesh, problem.mesh) >= _WELL_SHAPED and is_fitted(problem):
                    return replace(base, problem=problem, space=base.space.following(problem.mesh)).with_case(case)
        self._bases[tolerances is None] = model = Model.of(case)
        check_model(model)
        return model

    def _quantities(
        self, place: ndarray, tolerances: Mapping[str, float] | None
    ) -> tuple[Mapping[str, Quantity], Result | None]:
        shown, self.count = (
            ", ".join(f"{name} = {one:.6g}" for name, one in self.program.parameters(place).items()),
            self.count + 1,
        )
        self._progress(f"trying design {self.count}: {shown}")
        try:
            model = self._model_at(place, tolerances)
            result = self._solve(model) if tolerances is not None or self.case.uncertain else None
            quantities = result.quantities if result else solve_model(model).quantities
            for name in self.program.names:
                if quantities[name].mean is None:
                    raise InputError(f"'{name}' has no value, since {quantities[name].cause}.")
        except InputError as error:
            cause = str(error).removeprefix(f"{self.case.path.name}: " if self.case.path else "")
            raise type(error)(f"design: with {shown}: {cause} If the design cannot be so, narrow `vary`.") from None
        if result and tolerances is not None:
            self._bases[False] = replace(model, problem=result.model.problem, space=result.model.space)
        return quantities, result

    def _values(self, quantities: Mapping[str, Quantity]) -> ndarray:
        means = np.array([quantities[name].mean for name in self.program.names], dtype=float)
        return np.where(self.program.is_chance, ndtri(means.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)), means)

    def at(self, place: ndarray, tolerances: Mapping[str, float] | None = None, near: Trial | None = None) -> Trial:
        """Solve a design. A trial that is `near` lends its curvatures, and the slopes that no adjoint gives."""
        program, (quantities, result) = self.program, self._quantities(place, tolerances)
        values, spans, count = self._values(quantities), program.spans(place), len(place)
        slopes, stds = np.zeros((len(values), count)), dict[str, ndarray]()
        for row, name in enumerate(program.names):
            derivatives = [quantities[derivative_name(name, one)] for one in program.varied if self.has_adjoint[row]]
            slopes[row, : len(derivatives)] = [
                (one.mean or 0.0) * span for one, span in zip(derivatives, spans, strict=False)
            ]
            for column, (one, scale) in enumerate(zip([quantities[name], *derivatives], [1, *spans], strict=False)):
                scale = _score_over_chance(one) if program.is_chance[row] else scale
                for part in one.parts.keys() - {"inputs"}:
                    stds.setdefault(part, np.zeros((len(values), 1 + count)))[row, column] = scale * one.parts[part]
        if not self.has_adjoint.all():
            # Where no curvature was needed, the slopes only steer the last steps.
            is_close = (
                near and not near.local.curvatures.any() and np.abs(near.local.place - place).max() < DIFFERENCE_STEP
            )
            noise = np.linalg.norm([0 * values, *(one[:, 0] for one in stds.values())], axis=0)
            rough = (
                _by_secant(near.local, place, values, noise)
                if near and is_close
                else self._differences(place, tolerances, values)
            )
            slopes = np.where(self.has_adjoint[:, None], slopes, rough)
            for of_part in stds.values():
                of_part[~self.has_adjoint, 1:] = of_part[~self.has_adjoint, :1] / DIFFERENCE_STEP
        curvatures = near.local.curvatures if near else np.zeros((len(values), count, count))
        return Trial(LocalModel(program, place, values, slopes, curvatures), stds, result)

    def _differences(self, place: ndarray, tolerances: Mapping[str, float] | None, values: ndarray) -> ndarray:
        """Return slopes (names, varied): to one side during the search, and to both where they are to have bars."""
        columns = []
        for step in DIFFERENCE_STEP * np.eye(len(place)):
            ends = [(place - step).clip(0, 1), (place + step).clip(0, 1)]
            sides, is_clear = list[ndarray](), list[ndarray]()
            for end in ends[:: 1 if place @ step > DIFFERENCE_STEP / 2 else -1]:
                if (end != place).any() and not (tolerances is None and np.all(is_clear or False)):
                    found = self._values(self._quantities(end, tolerances)[0])
                    sides.append((found - values) / (end - place).sum())
                    # A probability that has reached 0 or 1 says nothing of its slope.
                    is_clear.append(~self.program.is_chance | (np.abs(found) < _CERTAIN) | (np.abs(values) > _CERTAIN))
            columns.append(np.average(sides, axis=0, weights=np.array(is_clear) + 1e-12))
        return np.column_stack(columns)


def _by_secant(near: LocalModel, place: ndarray, values: ndarray, noise: ndarray) -> ndarray:
    """Return the slopes of a nearby design, mended by Broyden's rule where they miss by more than the noise."""
    move = place - near.place
    misses = values - near.values - near.slopes @ move
    is_telling = (np.abs(misses) > Z95 * noise) & (np.abs(values - near.values) > Z95 * noise)
    is_telling &= (values - near.values) * (near.slopes @ move) > 0
    return np.asarray(near.slopes + np.outer(misses * is_telling, move) / (move @ move or 1))


def _score_over_chance(chance: Quantity) -> float:
    """Return the width of a probability's bar in normal scores, over its own."""
    ends = ndtri(np.clip(chance.interval or (0, 1), LEAST_CHANCE, 1 - LEAST_CHANCE))
    return float(np.ptp(ends) / (2 * Z95 * (chance.std or 1)))

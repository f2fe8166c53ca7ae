"""From the best coarse design to one with bars, on a mesh that is as fine as its tolerances need."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.case import Case, load_case
from pfem.case.derivatives import derivative_name
from pfem.case.entry import join_key
from pfem.field import Z95, Quantity
from pfem.model.formulas import inputs_of
from pfem.model.model import Model
from pfem.studies.design.program import BINDING, MET, LocalModel
from pfem.studies.design.search import FIRST_REACH, SAME_DESIGN, Descent, descents, merit, with_curvatures
from pfem.studies.design.trials import DIFFERENCE_STEP, Trial, Trials
from pfem.studies.records import DesignRecord, RequirementRecord, TrialRecord
from pfem.studies.result import Progress, Result

_MOST_ROUNDS = 16
_MOST_HALVINGS = 3  # of the cells, in search of a design that meets the requirements
_MOST_RETRIED_UNKNOWNS = 20_000
_STEADY_SLOPE = 1.3  # a step is not believed while the slope of a requirement changes by a larger factor
_MESH_SHARE = 0.85  # of a design's tolerance
_STEP_SHARE = 0.3  # of its bar or its tolerance: a further step that is shorter is counted in the bar, and not taken
_TEACHING = 1e-4  # of a range: the slopes at the ends of a shorter step may differ only by noise
_SHOWING = 1e-4  # of a range: errors are enlarged until they would move a design so far, which rounding cannot hide


def find_design(case: Case, solve: Callable[[Model], Result], progress: Progress) -> Result:
    """Return the result at the best design. `solve` gives that of any one design."""
    for halvings in range(_MOST_HALVINGS + 1):
        finer = load_case(case, {"mesh.refine": case.mesh.refine + halvings}) if halvings else case
        result, last = _search(Trials(finer, solve, progress))
        if not _may_fail_by_mesh(last) or result.unknowns * 2**result.model.mesh.dim > _MOST_RETRIED_UNKNOWNS:
            break
    note = f"The cells could not tell whether any design meets the requirements, so mesh.refine rose by {halvings}."
    return replace(result, notes=(*result.notes, *[note] * bool(halvings)))


def _may_fail_by_mesh(trial: Trial) -> bool:
    """Return whether the design fails its requirements, but by no more than the mesh's bars allow."""
    local, bars = trial.local, Z95 * trial.stds.get("mesh", 0 * trial.local.values[:, None])[:, 0]
    place = local.best(FIRST_REACH)
    shortfalls = local.standing(local, place).shortfalls
    moved = (replace(local, values=local.values + sign * shift) for shift in np.diag(bars) for sign in (-1, 1))
    gains = sum((shortfalls - local.standing(one, place).shortfalls).clip(min=0) for one in moved)
    return bool((shortfalls > BINDING).any() and (shortfalls <= gains + BINDING).all())


def _search(trials: Trials) -> tuple[Result, Trial]:
    found, program = descents(trials), trials.program
    ends = [one.last for one in found if not one.has_joined]
    now = with_curvatures(trials, min(ends, key=lambda one: merit(ends[0].local, one.local)))
    place = now.local.best(FIRST_REACH)
    for number in range(_MOST_ROUNDS):
        asked, values, spans = program.spec.tolerance or {}, program.parameters(place), program.spans(place)
        allowed = (
            np.array([asked[name].absolute(one) if name in asked else np.inf for name, one in values.items()]) / spans
        )
        before, now = now, trials.at(place, _tolerances(trials, now, allowed), now)
        if number and now.local.curvatures.any() and np.abs(place - before.local.place).max() > _TEACHING:
            now = now._replace(local=now.local.taught_by(before.local))
        place, responses = now.local.best(FIRST_REACH), _responses(now)
        parts = {part: np.tensordot(stds, responses, 2).clip(max=1 / Z95) for part, stds in now.stds.items()}
        bars, step = Z95 * np.linalg.norm(list(parts.values()) or [0 * place], axis=0), np.abs(place - now.local.place)
        is_short = (step <= np.maximum(_STEP_SHARE * np.where(allowed < np.inf, allowed / Z95, bars), 10 * MET)).all()
        if is_short and now.local.steepening(before.local) < _STEADY_SLOPE:
            break
    parts["design"] = np.where(now.local.idle(), np.abs(now.local.place - 0.5) + 0.5, Z95 * (step + MET)) / Z95
    design = {
        name: Quantity(value, {part: float(stds[index] * spans[index]) for part, stds in parts.items()})
        for index, (name, value) in enumerate(program.parameters(now.local.place).items())
    }
    return _reported(trials, found, now, design, allowed * spans), now


def _responses(trial: Trial) -> ndarray:
    """Return how far the best place moves for each unit of each value and slope, as (names, 1 + varied, varied).

    Each is moved both ways by its bar, so a requirement or an end of a range that may bind is felt.
    """
    local, best = trial.local, trial.local.best(FIRST_REACH)
    known, errors = np.column_stack([local.values, local.slopes]), np.zeros((len(local.values), 1 + len(best)))
    errors = Z95 * np.linalg.norm([errors, *trial.stds.values()], axis=0)
    sizes = np.linalg.norm(local.slopes, axis=1) + np.linalg.norm(local.curvatures, axis=(1, 2))
    responses = np.zeros((*known.shape, len(best)))
    for row, column in np.ndindex(known.shape):
        change = max(errors[row, column], _SHOWING * sizes[row])
        for sign in (-1, 1) if change else ():
            moved = known.copy()
            moved[row, column] += sign * change
            shift = np.abs(replace(local, values=moved[:, 0], slopes=moved[:, 1:]).best(1, best) - best)
            responses[row, column] = np.maximum(responses[row, column], shift * (shift > MET) / change)
    return responses


def _tolerances(trials: Trials, near: Trial, allowed: ndarray) -> dict[str, float]:
    """Share the design's tolerances out among the quantities and the derivatives that decide it."""
    program, case, found = trials.program, trials.case, dict[str, float]()
    if np.isinf(allowed).all():
        return found
    responses = _responses(near)
    responses[program.is_chance | [not inputs_of(case, name) for name in program.names]] = 0
    responses[~trials.has_adjoint, 0] += responses[~trials.has_adjoint, 1:].sum(axis=1) / DIFFERENCE_STEP
    responses[~trials.has_adjoint, 1:] = 0
    # The slope of a requirement that binds only acts through the last step, which vanishes.
    sizes = np.linalg.norm(near.local.slopes, axis=1) + np.linalg.norm(near.local.curvatures, axis=(1, 2))
    responses *= (effects := responses * sizes[:, None, None]) > 0.03 * effects.max(axis=(0, 1), initial=0)
    shares = (responses * np.count_nonzero(responses, axis=(0, 1)) / (_MESH_SHARE * allowed)).max(axis=2)
    for row, column in np.argwhere(shares):
        name, span = program.names[row], np.append(1, program.spans(near.local.place))[column]
        name = derivative_name(name, program.varied[column - 1]) if column else name
        own = case.quantities[name].tolerance if name in case.quantities else None
        size = np.append(near.local.values[row], near.local.slopes[row])[column] / span
        found[name] = float(min(1 / (shares[row, column] * span), own.absolute(size) if own else np.inf))
    return found


def _reported(
    trials: Trials, found: list[Descent], last: Trial, design: dict[str, Quantity], allowed: ndarray
) -> Result:
    """Return the last result without the derivatives that only the search asked for, and with the design."""
    result, local, program = last.result, last.local, trials.program
    assert result is not None
    case = load_case(trials.case, {join_key("parameters", name): one.mean for name, one in design.items()})
    quantities = design | {
        name: replace(one, sensitivity={by: one.sensitivity[by] for by in case.quantities[name].sensitivity})
        for name, one in result.quantities.items()
        if name in case.quantities
    }
    # The best value of the objective is known only as well as the design that gives it.
    required = {name for one in program.spec.require for name in (*one.below.names, *one.above.names)}
    stds = np.array([one.std for one in design.values()]) / program.spans(local.place)
    for row, name in enumerate(program.names):
        if name not in required and not program.is_chance[row] and (moved := np.abs(local.slopes[row]) @ stds):
            quantities[name] = replace(quantities[name], parts={**quantities[name].parts, "design": float(moved)})
    hidden = [name for name in result.quantities if name not in case.quantities or not case.quantities[name].tolerance]
    unmet = [
        line for line in result.unmet if not line.startswith(tuple(f"The tolerance on {one} is" for one in hidden))
    ]
    for (name, one), most in zip(design.items(), allowed, strict=True):
        if (bar := Z95 * (one.std or 0)) > most:
            cause = f"its largest part is from the {max(one.parts, key=one.parts.__getitem__)}"
            unmet.append(f"The tolerance on {name} is {most:.3g}, but its bar is ± {bar:.3g}: {cause}.")
    requirements, ends = _requirements(local), [one.last.local for one in found if not one.has_joined]
    if failed := [f"'{one['text']}'" for one in requirements if not one["is_met"]]:
        unmet.append(
            f"No design in the ranges meets {' and '.join(dict.fromkeys(failed))}, so the nearest is given. Widen "
            "`vary`, or ease the requirements."
        )
    others = [_trial(one) for one in ends if np.abs(one.place - local.place).max() > 2 * SAME_DESIGN]
    notes = _notes(local, [one for one in others if one["is_feasible"] or failed][: len(ends) - 1])
    record = DesignRecord(
        objective=program.spec.objective.text if program.spec.objective else None,
        aim=("minimise" if program.spec.sign > 0 else "maximise") if program.spec.objective else None,
        ranges=dict(program.spec.vary),
        found=_trial(local),
        requirements=requirements,
        searches=[list(map(_trial, one.path)) for one in found],
        runs=trials.count,
    )
    return replace(
        result,
        model=replace(result.model, case=case.with_varied_quantities()),
        quantities=quantities,
        levels=tuple(
            replace(one, quantities={name: q for name, q in one.quantities.items() if name in quantities})
            for one in result.levels
        ),
        history=result.history and result.history.only(case.quantities),
        notes=(*result.notes, *notes),
        unmet=tuple(unmet),
        design=record,
    )


def _notes(local: LocalModel, others: list[TrialRecord]) -> list[str]:
    """Say why the design may not be the only one."""
    program = local.program
    places = [", ".join(f"{name} = {value:.4g}" for name, value in one["parameters"].items()) for one in others]
    notes = [
        f"The starts of the search disagree: another ended at {place}. The best was kept, and a better may exist."
        for place in places
    ]
    notes += [
        f"Near this design, {name} changes neither the objective nor a requirement that binds, so its bar spans its "
        "range."
        for name in np.array(program.varied)[local.idle()]
    ]
    if not program.spec.objective and np.count_nonzero(program.is_equality) < len(program.varied):
        notes.append(
            "Many designs meet the requirements, so the nearest to the case's own parameters is given. Add "
            "`minimise` or `maximise` to choose among them."
        )
    return notes


def _requirements(local: LocalModel) -> list[RequirementRecord]:
    """Judge each at the best place, which the design's own lies within its bar of."""
    scope, margins = local.program.scope(local.place, local.values), local.margins(local.best(FIRST_REACH))
    return [
        RequirementRecord(
            text=one.text,
            lower=float(scope.evaluate(one.below)),
            upper=float(scope.evaluate(one.above)),
            binds=bool(margin < BINDING or one.is_equality),
            is_met=bool((abs(margin) if one.is_equality else -margin) < BINDING),
        )
        for one, margin in zip(local.program.spec.require, margins, strict=True)
    ]


def _trial(local: LocalModel) -> TrialRecord:
    program, goal = local.program, local.program.spec.objective
    objective = float(program.scope(local.place, local.values).evaluate(goal)) if goal else None
    is_feasible = bool((local.standing(local).shortfalls < SAME_DESIGN / 10).all())
    return TrialRecord(parameters=program.parameters(local.place), objective=objective, is_feasible=is_feasible)

"""The steps of a propagation, in order."""

from dataclasses import replace

import numpy as np

from pfem.base.parallel.pool import WorkerPool
from pfem.chaos import Expansion
from pfem.field import Field, Quantity
from pfem.model.model import Model
from pfem.studies.propagation.checks import is_sampled
from pfem.studies.propagation.expanding import Expanded, expand, validation_error
from pfem.studies.propagation.features import conditions_on_fields, features_of
from pfem.studies.propagation.formulas import kinked_formulas
from pfem.studies.propagation.gather import confirmation_of, field_of, flows_of_mean, history_of, quantities_of
from pfem.studies.propagation.inputs import Draw
from pfem.studies.propagation.rare import RareEvents
from pfem.studies.propagation.record import Record
from pfem.studies.propagation.sampling import sample
from pfem.studies.propagation.shared_mesh import SharedMesh, choose_mesh, goals_over_inputs
from pfem.studies.propagation.statistics import Estimator
from pfem.studies.propagation.strata import Strata, notable, strata_of
from pfem.studies.records import InputRecord, PropagationRecord
from pfem.studies.result import Progress, Result
from pfem.studies.run import Run, confirm, result_of

_ACCEPTABLE = 0.05  # of the spread; a larger propagation error is remarked on
_VALIDATED = 0.01  # of the spread, the most that an expansion may miss at the draws that check it
_KINKED = 0.1  # of its spread, the most that the fit of a field with moving walls may miss
_RUNS_FOR_KINKS = 100  # after which that fit is left as it is, since a jump that moves would take them all
_NOISE = 3  # standard deviations of the solver's error, within which runs may differ for no other reason


def propagate(run: Run, nominal: Result, workers: WorkerPool, progress: Progress) -> tuple[Run, Result]:
    """Return the run at the nominal inputs on the shared mesh, and the result over all inputs."""
    model, case = run.model, run.model.case
    progress("looking for the branches of conditions on the inputs")
    strata, sampled = _branches(model)
    refined = choose_mesh(run, strata, workers, progress)
    shared, levels = refined.last, (*nominal.levels, *refined.levels[1:])
    if shared.run.model.space is not model.space:
        run = confirm(shared.run, progress)
        nominal = replace(result_of(run), notes=nominal.notes)
    with Record(
        shared.ensemble, {name: shared.error.quantity(name) for name in case.quantities}, nominal.flows
    ) as record:
        estimator = _estimator(shared, record, sampled)
        confirmation = confirmation_of(shared, record, estimator)
        quantities = quantities_of(shared, record, estimator, confirmation)
        rare = RareEvents(record)
        quantities = {name: rare.improved(name, quantity) for name, quantity in quantities.items()}
        if not case.measurements:
            workers.release()
        field, of_field = field_of(shared, record, estimator)
        flows = flows_of_mean(record, estimator, nominal.flows)
        history = nominal.history and history_of(record, estimator, nominal.history)
    goals = goals_over_inputs(case, field, quantities, field.rms_stds()["std_inputs"])
    unmet = [goal.shortfall(refined.obstacle) for goal in goals if not goal.is_met]
    unseen = dict(zip(quantities, confirmation.unseen.tolist(), strict=True)) if confirmation else {}
    unmet += _unsettled(shared, field, quantities, unseen) + _unreached(model, field)
    summary = PropagationRecord(
        **estimator.method,
        check_runs=shared.check_runs + rare.runs + (confirmation.runs if confirmation else 0),
        inputs=_inputs(shared),
        field=of_field,
    )
    if strata:
        summary["strata"] = strata.count
    return run, replace(
        nominal,
        field=field,
        quantities=quantities,
        solver=replace(nominal.solver, status="stagnated") if record.has_stagnated else nominal.solver,
        flows=flows,
        history=history,
        levels=levels,
        notes=(*nominal.notes, *_notes(shared)),
        unmet=tuple(unmet),
        propagation=summary,
    )


def _branches(model: Model) -> tuple[Strata | None, bool]:
    """Return the strata that the runs must visit, and whether the method is sampling."""
    case, features = model.case, notable(features_of(model, of_formulas=False))
    strata, is_free = strata_of(model, features), case.propagation.method == "auto" and case.propagation.order is None
    if not (is_sampled(case) or (is_free and strata and strata.is_abrupt)):
        return strata, False
    # With no expansion to draw from, the runs themselves must visit the branches of the formulas.
    of_formulas = notable(features_of(model, of_formulas=True))
    return strata_of(model, features + of_formulas) if of_formulas else strata, True


def _estimator(shared: SharedMesh, record: Record, sampled: bool) -> Estimator:
    model, error = shared.run.model, shared.error
    composed, watched = [] if sampled else kinked_formulas(model.case), []
    for index, name in enumerate(model.case.quantities):
        rough = error.quantity(name)
        # What varies by no more than the solver's noise would never settle.
        if (
            rough.mean is not None
            and name not in composed
            and not 0 < rough.parts["inputs"] < _NOISE * rough.parts["solver"]
        ):
            watched.append(index)
    if sampled:
        return sample(record, [*watched, record.sketch])

    # At a fixed point, a field has a kink in each dimension that moves a wall past it, and would never settle.
    has_kinks = not model.problem.dimensions.isdisjoint(model.case.uncertain) and bool(watched)

    def is_validated(expansion: Expansion) -> bool:
        missed = validation_error(expansion, error)
        error_size, spread = (np.linalg.norm(one[record.sketch]) for one in (expansion.error, expansion.std))
        is_near = error_size <= _KINKED * spread or expansion.runs >= _RUNS_FOR_KINKS
        return (is_near or not has_kinks) and all(missed[one] <= _VALIDATED * expansion.std[one] for one in watched)

    def evaluate(batch: list[dict[str, float]]) -> list[np.ndarray]:
        return record.add(list(map(Draw, batch)))

    expansion = expand(model.case, evaluate, [*watched, *[record.sketch] * (not has_kinks)], is_validated)
    return Expanded(expansion, list(map(model.case.joint.owner, model.case.uncertain)))


def _unsettled(
    shared: SharedMesh, field: Field, quantities: dict[str, Quantity], unseen: dict[str, float]
) -> list[str]:
    """Say where more runs would help. They do not help with the `unseen` errors, which lie in rare corners."""
    stds = {name.removeprefix("std_"): std for name, std in field.rms_stds().items()}
    subjects = {"the field": Quantity(float(np.abs(field.values).max()), stds)} | quantities
    cure = "Raise propagation.max_runs"
    plan, strata = shared.run.model.case.propagation, shared.ensemble.inputs.strata
    if plan.order is not None:
        cure = "Raise propagation.order, or remove it"
    if strata and strata.is_abrupt and (plan.order is not None or plan.method in ("quadrature", "regression")):
        cure = "No polynomial follows a jump or a narrow peak, so remove propagation.method and propagation.order"
    shares = []
    for name, quantity in subjects.items():
        if quantity.mean is None:
            continue
        error, spread = quantity.parts["propagation"], quantity.parts["inputs"]
        error = max(error**2 - unseen.get(name, 0) ** 2, 0) ** 0.5
        if quantity.is_probability:
            spread = max(quantity.mean * (1 - quantity.mean), 0) ** 0.5
        if spread and error > max(_ACCEPTABLE * spread, _NOISE * quantity.parts["solver"], 1e-9 * abs(quantity.mean)):
            shares.append(f"{error / spread:.1%} for {name}")
    if not shares:
        return []
    return [f"The propagation error is over {_ACCEPTABLE:.0%} of the spread: {', '.join(shares)}. {cure}."]


def _unreached(model: Model, field: Field) -> list[str]:
    """Warn if the inputs changed nothing, since a rare condition on a random field can escape all the runs."""
    stds = field.rms_stds()
    if stds["std_inputs"] > _NOISE * stds["std_solver"]:
        return []
    return [
        f"{key} has a condition on a random field that may switch, but did so in no run, so its effect is in no bar. "
        "Raise propagation.max_runs."
        for key in conditions_on_fields(model)
    ]


def _inputs(shared: SharedMesh) -> dict[str, InputRecord]:
    fields, entries = shared.ensemble.inputs.fields, dict[str, InputRecord]()
    for name, law in shared.run.model.case.uncertain.items():
        entries[name] = {"distribution": law.kind, "mean": law.nominal, "std": float(law.frozen().std())}
        if name in fields:
            entries[name].update(
                {
                    "kernel": law.kernel,
                    "length": law.length,
                    "grid_spacing": fields[name].spacing / (fields[name].stretches if np.ndim(law.length or 0) else 1),
                    "lost_variance": fields[name].lost_variance(),
                }
            )
    return entries


def _notes(shared: SharedMesh) -> list[str]:
    model = shared.run.model
    size = float(np.median(shared.run.model.space.measures)) ** (1 / model.mesh.dim)
    return [
        f"The length of the random field {name} is below the size of most cells, about {size:.2g}. The mesh cannot "
        "follow it, and may overstate its effect. Refine the mesh."
        for name, law in model.case.uncertain.items()
        if law.length is not None and np.min(law.length) < size
    ]

"""What is done to a model before it is solved in time, and which of its answers are known to be infinite."""

from dataclasses import replace

import numpy as np

from pfem.base import tuning
from pfem.base.memory import available_memory, fits_in_memory
from pfem.errors import InputError
from pfem.estimate.divergence import Divergences
from pfem.estimate.layers import find_layers, grade_layers
from pfem.fem.conforming import follow_jumps
from pfem.fem.inflows import Inflow
from pfem.fem.integrate import map_chunks, over_cells
from pfem.fem.observables import ENERGY
from pfem.fem.quantities import Extreme, Integral, PointValue
from pfem.fem.system import System
from pfem.mesh.planes import has_planes
from pfem.model.limits import bytes_needed
from pfem.model.model import Model
from pfem.studies.transient.instants import capacity_of, projected, storing_fields, with_initial_load
from pfem.studies.transient.integration import TimeIntegration
from pfem.studies.transient.timeline import Timeline

_VECTORS = 50  # in a basis, about


def check_in_time(model: Model) -> None:
    """Refuse what can be refused before any solve."""
    problem = model.problem
    capacity = problem.values_of(capacity_of(problem))
    map_chunks(lambda chunk: capacity.at(chunk.points).size, over_cells(problem, lambda _: 2 * capacity.varies, 8))
    _check_memory(model)


def _check_memory(model: Model) -> None:
    spec, space = model.case.time, model.space
    assert spec is not None
    nodes = space.size * (1 + model.case.accuracy.mesh_error * (1 + 1 / space.degree) ** model.mesh.dim)
    of_fields = 8 * nodes * (_VECTORS + 2 * len(spec.fields))
    of_outputs = 8 * len(spec.outputs) * (100 + 60 * len(model.quantities))
    needed = bytes_needed(model.case, model.mesh, model.degree) + of_fields + of_outputs
    if not fits_in_memory(needed):
        raise InputError(
            f"time: {len(spec.fields):,} fields of {space.size:,} nodes and {len(spec.outputs):,} outputs need about "
            f"{needed / 1e9:.1f} GB of memory, and {available_memory() / 1e9:.1f} GB are free. Ask for fewer `fields` "
            "or `outputs`, or start from fewer cells."
        )


def with_wall_layers(model: Model) -> tuple[Model, str | None]:
    """Grade the walls to follow a sudden change there up to the first answer. Return a note too if that took cells.

    Its problem is left with the rate of that layer, which lets a tolerance refine across it.
    """
    timeline = Timeline(model)
    kinds = timeline.over_time
    has_shock = timeline.shocks or timeline.starts_with_jump
    has_peak = has_shock and any(
        kinds.get(name) in ("min", "max") and isinstance(one, PointValue) for name, one in model.quantities.items()
    )
    age = timeline.youngest * (tuning.PEAK_LAYER_AGE if has_peak else 1)
    problem = model.problem.at_time(0, tuning.WALL_LAYER_RATE / age)
    model = replace(model, problem=problem)
    if not (has_shock or (len(timeline.jumps) and any(wall.terms for wall in problem.walls))):
        return model, None
    values = projected(problem, model.space) if problem.initial else np.ones(model.space.size)
    released = with_initial_load(problem, problem.rate) if timeline.starts_with_jump else problem
    layers, steady = (find_layers(one.about(model.space, values)) for one in (released, problem.at_time(0)))
    if layers is None or (steady is not None and (layers.depths <= steady.depths).all()):
        return model, None
    if has_planes(model.mesh) and not timeline.starts_with_jump:  # a plane costs a slab of cells, so only walls get one
        layers = replace(layers, faces=layers.faces.only(np.isin(layers.faces.sides, problem.wall_sides)))
    mesh = follow_jumps(problem, grade_layers(model.mesh, layers)).fine
    return model.on(mesh), (
        f"The cells at the walls were made thinner, to follow a sudden change there from {age:.3g} "
        f"{model.case.output.time_unit or 'units of time'} after it. The mesh then had {mesh.n_cells:,} cells."
    )


def infinite_answers(run: TimeIntegration) -> dict[str, str]:
    """Return the quantities that have no finite value, each with the cause."""
    timeline, found, judges = run.timeline, {}, dict[int, Divergences]()
    model, mean = timeline.model, run.method.mean
    if model.problem.variables:
        judges[run.last] = Divergences(System(run.problem_at(run.last), model.space), mean.state(run.last))
        judges[run.last].check_sources()
    for name, quantity in model.quantities.items():
        for mark in _marks_to_judge(timeline, name):
            if mark not in judges:
                judges[mark] = Divergences(System(run.problem_at(mark), model.space), mean.state(mark))
            if cause := judges[mark].cause(quantity.as_judged) or _at_a_shock(timeline, name):
                found[name] = cause
                break
    return found


def _marks_to_judge(timeline: Timeline, name: str) -> list[int]:
    """Return its own mark, and for an extreme over the run also earlier ones, when a point source may have been on."""
    model, kind, times = timeline.model, timeline.over_time.get(name), [timeline.time_of(name)]
    quantity = model.quantities[name]
    if kind and model.problem.sources and isinstance(quantity, Extreme) and kind != ("min", "max")[quantity.sign < 0]:
        times += timeline.watched_states.tolist()
    return timeline.mark(np.array(times)).tolist()


def _at_a_shock(timeline: Timeline, name: str) -> str | None:
    model, kind = timeline.model, timeline.over_time.get(name)
    quantity, is_at_start = model.quantities[name], timeline.time_of(name) == 0 and not timeline.spec.period
    if not isinstance(quantity, Inflow | Extreme | Integral) or not (kind in ("min", "max") or is_at_start):
        return None
    members = quantity.group.members(model.mesh)
    if not len(members) or not storing_fields(model.problem)[quantity.field]:
        return None
    for wall, steps in timeline.shocks.items():
        sides, times = model.mesh.boundaries[wall], timeline.jumps
        touched = model.mesh.split_sides(sides).cells if quantity.group.role == "region" else sides
        if isinstance(quantity, Inflow):
            is_infinite = (steps != 0 if is_at_start else steps * (1 if kind == "max" else -1) > 0).any(axis=0)
        else:
            is_size = quantity.of is not None and bool(quantity.of.names & {"gradient", "flux"})
            grows = is_size and quantity.sign > 0 if isinstance(quantity, Extreme) else quantity.of == ENERGY
            is_infinite = steps.any(axis=0) & (grows and kind == "max")
        is_infinite &= (times == 0) | (not is_at_start)
        if is_infinite.any() and np.isin(touched, members).any():
            return (
                f"the value on '{wall}' jumps at t = {times[is_infinite.argmax()]:g}, so the flux there is infinite "
                "just after. Ask for it at a later time or for its integral, or give the wall a film or a ramp"
            )
    return None

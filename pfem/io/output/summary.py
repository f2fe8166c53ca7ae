"""The dict that `summary.json` holds."""

from typing import Any

import numpy as np

from pfem.base.expressions.syntax import SOLUTION
from pfem.fem.problem import Problem
from pfem.fem.selections import off_axis
from pfem.fem.terms import GapRadiation, Radiation
from pfem.fem.walls import Wall
from pfem.field import Quantity
from pfem.io.output.tables import plain
from pfem.mesh.geometry import cell_measures, side_measures
from pfem.model.model import Model
from pfem.studies.result import Result
from pfem.version import __version__

FORMAT = 1


def region_numbers(model: Model) -> dict[str, int]:
    return {name: number for number, name in enumerate(model.mesh.regions, 1)}


def cell_regions(model: Model) -> np.ndarray:
    """Return each cell's region number, or 0. A cell in several shows the smallest, so that none hides another."""
    regions, numbers = model.mesh.regions, region_numbers(model)
    found = np.zeros(model.mesh.n_cells, dtype=np.int32)
    for name in sorted(numbers, key=lambda name: -len(regions[name])):
        found[regions[name]] = numbers[name]
    return found


def describe_model(model: Model, measures: np.ndarray | None = None) -> dict[str, Any]:
    """Return the model as it was read. `measures` are the cells', where they are already known."""
    if model.mesh.is_stacked:
        main, *further = map(describe_model, model.fields.values())
        return main | {
            "fields": {name: _own_part(one) for name, one in zip(model.mesh.fields[1:], further, strict=True)}
        }
    if not model.mesh.is_plain:
        return describe_model(model.main)
    mesh, revolved = model.mesh, model.axisymmetric
    if measures is None or revolved:
        measures = cell_measures(mesh, revolved)

    def area(sides: np.ndarray) -> float:
        return float(side_measures(mesh, sides, revolved).sum())

    def conditions(name: str) -> dict[str, Any]:
        first, *others = kinds.get(name, [None])
        return {"condition": first} | ({"also": others} if others else {})

    kinds = _kinds(model.problem)
    return {
        "title": model.case.title,
        "mesh": {
            "dimension": mesh.dim,
            "axisymmetric": revolved,
            "cell_type": mesh.kind.name,
            "cells": mesh.n_cells,
            "degree": model.degree,
            "bounds": mesh.world_bounds.tolist(),
            "measure": float(measures.sum()),
            "surface": area(mesh.exterior),
            "insulated": area(off_axis(mesh, np.setdiff1d(model.problem.insulated, model.problem.symmetric_sides))),
        },
        "regions": {
            name: {"measure": float(measures[mesh.regions[name]].sum()), "number": number}
            for name, number in region_numbers(model).items()
        },
        "boundaries": {name: {"measure": area(sides), **conditions(name)} for name, sides in mesh.boundaries.items()},
    }


def wall_sees_faces(wall: Wall) -> bool:
    return any(isinstance(term, Radiation) and term.sees_others for term in wall.terms)


def _kinds(problem: Problem) -> dict[str, list[str]]:
    """Return all that holds on each boundary, with its leading condition first."""
    found = {name: ["symmetry"] for name in problem.symmetric}
    for wall in problem.walls:
        found[wall.name] = [wall.kind, *(term.name for term in wall.terms), *["view_factors"] * wall_sees_faces(wall)]
        found[wall.name] += ["radiation" for term in wall.terms if isinstance(term, GapRadiation)]
    for skin in problem.skins:  # The walls of a gas are no boundary, and are never looked up.
        found.setdefault(skin.name, []).append("sheet")
    return {name: list(dict.fromkeys(kinds)) for name, kinds in found.items()}


def _own_part(summary: dict[str, Any]) -> dict[str, Any]:
    """Return what a further field has of its own, without the shared groups that lie outside it."""
    groups = {
        kind: {name: one for name, one in summary[kind].items() if one["measure"] or one.get("condition")}
        for kind in ("regions", "boundaries")
    }
    return {key: summary[key] for key in ("mesh", "balance") if key in summary} | groups


def summarise(result: Result) -> dict[str, Any]:
    case, solver = result.case, result.solver
    summary: dict[str, Any] = {"format": FORMAT, "version": __version__, "status": "unmet" if result.unmet else "ok"}
    summary |= _of_field(result.of_field(SOLUTION))
    for name in result.model.mesh.fields[1:]:
        own = _of_field(result.of_field(name))
        summary.setdefault("fields", {})[name] = own["field"] | _own_part(own)
    summary["unknowns"] = result.unknowns
    summary["solver"] = {
        **{key: getattr(case.solver, key) if solver.has_policy else None for key in ("policy", "prior", "error_model")},
        "iterations": solver.iterations,
        "status": solver.status,
        "residual": solver.residuals[-1] if len(solver.residuals) else None,
    }
    if case.time:
        summary["time"] = {"period" if case.time.period else "end": case.time.end, "method": solver.time_method}
        summary["time"] |= {"outputs": len(case.time.outputs), "fields": case.time.fields}
    if solver.sampling_error is not None:
        summary["solver"]["sampling_error"] = solver.sampling_error
    if solver.nonlinear_steps is not None:
        summary["solver"]["nonlinear_steps"] = solver.nonlinear_steps
    summary["quantities"] = {
        name: _entry(quantity) | ({"unit": unit} if (unit := case.quantities[name].unit) else {})
        for name, quantity in result.quantities.items()
    }
    if case.matrices:
        summary["matrices"] = {name: {"names": matrix.names} for name, matrix in case.matrices.items()}
    if result.levels:
        summary["goals"] = [name for name, spec in case.quantities.items() if spec.tolerance]
        summary["refinement"] = [
            {
                "unknowns": level.unknowns,
                "cells": level.cells,
                "degree": level.degree,
                "field": {"std": level.field_std},
                "quantities": {
                    name: {"mean": quantity.mean, "std": quantity.std} for name, quantity in level.quantities.items()
                },
            }
            for level in result.levels
        ]
    summary |= {"propagation": result.propagation} if result.propagation else {}
    summary |= {"design": result.design} if result.design else {}
    if result.placement and case.placement:
        summary |= {"placement": result.placement, "placement_target": case.placement.target}
        summary["placement_is_share"] = not case.placement.target and any(
            one.is_field for one in case.uncertain.values()
        )
    summary |= {"fitted_fields": list(result.inputs)} if result.inputs else {}
    return plain(summary | dict(result.calibration or {}) | {"notes": result.notes, "unmet": result.unmet})


def _of_field(result: Result) -> dict[str, Any]:
    summary, flows = describe_model(result.model, result.field.space.measures), result.flows
    for name, inflow in flows.boundaries.items():
        summary["boundaries"][name]["inflow"] = inflow
        if name in flows.infinite:
            summary["boundaries"][name]["status"] = "diverges"
    summary["balance"] = {
        "boundaries": flows.surface,
        **flows.terms,
        "imbalance": flows.imbalance,
    }
    summary["field"] = {"min": result.field.values.min(), "max": result.field.values.max()}
    summary["field"] |= result.field.rms_stds()
    return summary


def summarise_failure(model: Model, cause: str) -> dict[str, Any]:
    """Summarise a problem whose solution was not found, with no number but those of the model."""
    entry = {"mean": None, "std": None, "interval": None, "status": "unsolved", "cause": cause}
    summary = {"format": FORMAT, "version": __version__, "status": "unsolved", **describe_model(model)}
    return plain(summary | {"quantities": dict.fromkeys(model.case.quantities, entry), "notes": [], "unmet": [cause]})


def _entry(quantity: Quantity) -> dict[str, Any]:
    entry = {"mean": quantity.mean, "std": quantity.std}
    entry |= {f"std_{part}": std for part, std in quantity.parts.items()}
    optional: dict[str, Any] = {
        "cause": quantity.cause,
        "location": quantity.location,
        "sensitivity": {parameter: _entry(one) for parameter, one in quantity.sensitivity.items()} or None,
        "sobol": quantity.sobol,
        "sobol_unexplained": quantity.sobol_unexplained,
    }
    optional |= {"probability": quantity.is_probability or None, "cure": quantity.cure}
    optional["failures"] = quantity.failures or None
    prior = {"prior_mean": quantity.prior.mean, "prior_std": quantity.prior.std} if quantity.prior else {}
    given = {key: value for key, value in optional.items() if value is not None}
    return {**entry, "interval": quantity.interval, "status": quantity.status, **given, **prior}

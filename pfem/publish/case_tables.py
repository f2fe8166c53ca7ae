"""A case in words and tables, for a report. The first row of a table is its heading."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from itertools import compress
from pathlib import Path
from typing import Any

from pfem.base.expressions.distributions import Distribution
from pfem.base.expressions.syntax import SOLUTION, TIME
from pfem.case import Case
from pfem.case.schema import Material, QuantitySpec, Tolerance
from pfem.field import Z95
from pfem.io.output.digits import span
from pfem.io.output.summary import cell_regions
from pfem.io.output.tables import plain
from pfem.io.output.terminal import measure_words
from pfem.model.groups import find
from pfem.model.model import Model
from pfem.plot.conditions import datum_text
from pfem.plot.units import model_length_unit, parameter_unit, unit_of

Rows = list[list[str]]


def settings_of(table: Distribution) -> str:
    given = ((field.name, getattr(table, field.name)) for field in fields(table) if field.name not in ("kind", "given"))
    return ", ".join(f"{key} = {_as_typed(value)}" for key, value in given if value is not None)


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_as_typed, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def parameter_rows(model: Model) -> Rows:
    rows = [["parameter", "value", "given as"]]
    for name, parameter in model.case.parameters.items():
        label = heading(name, parameter_unit(model, name))
        if isinstance(parameter, Distribution):
            law = f"{parameter.kind}: {settings_of(parameter)}".removesuffix(": ")
            rows.append([label, f"{prior_interval(parameter)} (95%)", law])
        elif not (model.case.time and name == TIME):
            value = datum_text(model, parameter)
            rows.append([label, value, parameter.text * bool(parameter.names and value != parameter.text)])
    rows += [[f"{a} with {b}", f"{value:g}", "correlation of normal scores"] for a, b, value in model.case.correlations]
    return _without_empty_columns(rows)


def prior_interval(distribution: Distribution) -> str:
    return span(*distribution.from_normal([-Z95, Z95]))


def material_rows(model: Model, summary: dict[str, Any]) -> Rows:
    """List each region with the data that hold in it, whether its own or those of `[equation]`."""
    case = model.case
    given = {find(model.mesh, word, "region", word): region for word, region in case.regions.items()}
    keys = [field.name for field in fields(Material) if field.name != "capacity" or case.time] + ["emissivity"]

    def row(name: str, measure: float | None) -> list[str]:
        data = (getattr(given.get(name), key, None) or getattr(case.equation, key, None) for key in keys)
        texts = [datum_text(model, datum) if datum else "" for datum in data]
        if case.equation.power and not getattr(given.get(name), "power", None):
            texts[keys.index("power")] += " in all" * bool(summary["regions"])
        return [name, "" if measure is None else f"{measure:.6g}", *texts]

    rows = [row(name, region["measure"]) for name, region in summary["regions"].items() if region["measure"]]
    if not cell_regions(model).all():
        rows.append(row("(elsewhere)", None) if rows else row("(the body)", summary["mesh"]["measure"]))
    headings = [heading(key, unit_of(model, key)) for key in keys]
    return _without_empty_columns([["region", measure_heading(case, summary, 0), *headings], *rows])


def heading(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def constants_of(model: Model) -> str:
    """Write the keys of `[equation]` that are no material's."""
    keys = [field.name for field in fields(model.case.equation)][len(fields(Material)) :]
    given = {key: getattr(model.case.equation, key) for key in keys}
    return ", ".join(f"{key} = {datum_text(model, value)}" for key, value in given.items() if value)


def measure_heading(case: Case, summary: dict[str, Any], codimension: int) -> str:
    word, unit = measure_words(summary)[codimension], model_length_unit(case.output)
    power = {"length": "", "area": "²", "volume": "³"}.get(word)
    return f"{word} ({unit}{power})" if unit and power is not None else word


def _without_empty_columns(rows: Rows) -> Rows:
    kept = [any(column[1:]) for column in zip(*rows, strict=True)]
    return [list(compress(row, kept)) for row in rows]


def time_sentence(case: Case) -> str:
    if case.time is None:
        return ""
    start = f"u = {case.time.initial.text}" if case.time.initial else "the steady state"
    end = f"{case.time.end:g} {case.output.time_unit}".strip()
    run = f"The state repeats after {end}" if case.time.period else f"It runs from {start} to t = {end}"
    return f"{run}. The field and the balance are those at the end."


def equation_text(case: Case, u: str) -> str:
    """Write the equation of one field, with the terms that it has."""
    tables = (case.equation, *case.regions.values())
    flux = f"k grad {u}" + " − p" * any(table.imposed_flux for table in tables)
    stored = [f"capacity d{u}/dt"] * bool(case.time and any(table.capacity for table in tables))
    carried = " + ".join(stored + [f"b · grad {u}"] * case.has_advection)
    return f"{carried and f'{carried} '}−{' ' * bool(carried)}div({flux}) + c {u} = f"


def definition(spec: QuantitySpec, case: Case) -> str:
    output = case.of_field(spec.field or SOLUTION).output
    when = f"; its {spec.over_time} over time" if spec.over_time else ""
    when = when if spec.time is None else f", at t = {spec.time:g} {output.time_unit}".strip()
    is_unnamed = spec.field and spec.kind in ("inflow", "flow", "energy")
    return _subject(spec, output.name) + f", for {output.name}" * bool(is_unnamed) + when


def _subject(spec: QuantitySpec, field_name: str) -> str:
    of, groups = (
        spec.of.text if spec.of else field_name,
        " and ".join(spec.groups).replace("all", "the body", "all" in spec.groups),
    )
    if spec.entry:
        return "row {1}, column {2} of the matrix {0}".format(*spec.entry)
    if spec.derivative:
        return "derivative of {} by {}".format(*spec.derivative)
    if spec.point is not None:
        return f"{of} at ({', '.join(map(_as_typed, spec.point))})"
    if spec.formula is not None:
        return spec.formula.text
    phrases = {"inflow": "inflow through", "flow": "flow across", "energy": "energy in"}
    return f"{phrases.get(spec.kind, f'{spec.kind} of {of} over')} {groups}"


def tolerance_text(tolerance: Tolerance | None, unit: str) -> str:
    if tolerance is None:
        return ""
    return f"± {100 * tolerance.amount:g}%" if tolerance.relative else f"± {tolerance.amount:g} {unit}".strip()


def source_of(case: Case) -> dict[str, Any]:
    """Return the case's text, what this run changed in it, and its files' names. No path is given away."""
    used = dict(_dotted(case.written))
    typed = dict(_dotted(tomllib.loads(case.text))) if case.text else {}
    for key in ("mesh.file", "measurements.file", *(key for key in used if re.fullmatch(r"tables\..*\.file", key))):
        if key in used:
            is_as_typed = case.path and (case.path.parent / str(typed.get(key))).resolve() == Path(used[key]).resolve()
            used[key] = typed[key] if is_as_typed else Path(used[key]).name
    changes = [
        f"{key} = {json.dumps(plain(value), ensure_ascii=False)}"
        for key, value in used.items()
        if plain(value) != plain(typed.get(key))
    ]
    changes += [f"# {key} was removed" for key in typed if key not in used]
    return {"text": case.text, "changes": "\n".join(changes), "files": [file.name for file in case.input_files]}


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + (name if name.isascii() and name.isidentifier() else json.dumps(name, ensure_ascii=False))
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{key}.")
        else:
            yield key, value


def omissions(case: Case) -> list[str]:
    """List what the bars leave out."""
    found = []
    if case.solver.error_model == "conditioned":
        found.append(
            "The size of the error. These bars are the solver's conditioned prior: they show what it has explored, "
            "and do not say how far the answers are from the truth."
        )
    if not case.accuracy.mesh_error:
        found.append(
            "The error of the mesh and its facets, which was not measured, and is usually far above the solver's."
        )
    if case.uncertain:
        found.append(f"Doubt in any input other than {', '.join(case.uncertain)}, and in the distributions themselves.")
    else:
        found.append("Doubt in the inputs. Every coefficient and boundary value is taken as exact.")
    if case.design:
        found.append("The bars of the design, in answers other than the objective. Those are for the design given.")
        found.append("A better design that no start of the search led to.")
    if case.measurements and case.measurements.discrepancy and not case.needs_inversion:
        found.append("Physics that the model lacks, beyond what the sensors reveal.")
    else:
        found.append("Physics that the model lacks. The bars are about the equation as it is given.")
    if case.measurements:
        found.append(
            "Errors that the sensors share, and errors in their positions. Their noise is taken as independent."
        )
    return [
        *found,
        "Details of the real shape that were not drawn or meshed, and curves with too few facets to tell from corners.",
        "Certainty. A bar is an estimate that is meant to hold the true value 19 times in 20, and is not a bound.",
    ]

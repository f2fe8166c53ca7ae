"""What `--report` adds to the results of one solve."""

from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from functools import partial
from html import escape
from itertools import accumulate, chain, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

from pfem import plot
from pfem.base.expressions.syntax import SOLUTION
from pfem.case import Case
from pfem.errors import InputError
from pfem.field import Z95
from pfem.io.output import design, sensors, terminal
from pfem.io.output.digits import bar, with_bar
from pfem.io.output.folder import view_file
from pfem.io.output.inputs import failure_rows, method_sentence
from pfem.io.output.matrices import printed_rows
from pfem.io.output.wording import quantity_text
from pfem.model.groups import find
from pfem.model.model import Model
from pfem.plot.answers import is_skewed
from pfem.plot.bars import MOST_ROWS, sobol_indices
from pfem.plot.conditions import condition_text, datum_text, setting_text, wall_texts
from pfem.plot.fitted import cells_using
from pfem.plot.layout import Band, bands_of, in_pairs, stack
from pfem.plot.sheets import Sheets, sheets_by_field
from pfem.plot.steps import are_narrow, step_figures
from pfem.plot.style import SolutionLike, SummarisedResult, end_phrase, house_style, png, rendered, sensed
from pfem.plot.units import model_length_unit, parameter_unit, unit_of
from pfem.publish import case_tables
from pfem.publish.case_tables import Rows, heading, prior_interval
from pfem.publish.pages import data_url, embedded, write_page, write_view_script
from pfem.studies.result import Result

_MOST_CHARTS = 12  # A page draws this many of one kind.


def write_report(stage: Callable[[str], Path], result: Result, summary: dict[str, Any]) -> None:
    case, by_field = result.case, sheets_by_field(SummarisedResult(result, summary))
    for sheets in by_field.values():
        sheets.prepare()
    with house_style():
        physics = [sheets.physics() for sheets in by_field.values()]
        bands = [*chain(*physics), *by_field[SOLUTION].outcome()]
        overview = rendered(stack(bands, case.title))
        stage("overview.png").write_bytes(png(overview))
        spans = pairwise(accumulate(map(len, physics), initial=0))
        fields = [
            _field(name, sheets) | {"picture": data_url(png(bands_of(overview, bands, stop, start)))}
            for (name, sheets), (start, stop) in zip(by_field.items(), spans, strict=True)
        ]
        pictures = _pictures(by_field[SOLUTION])
        fitted = {name: embedded(stack(_user_of(name, by_field).fitted(name))) for name in result.inputs}
        views = {name: png(rendered(by_field[one.field or SOLUTION].view(one))) for name, one in case.views.items()}
    for name, picture in views.items():
        stage(view_file(name)).write_bytes(picture)
    write_view_script(stage("view.py"), "solution.pvd" if case.time else "solution.vtu", case)
    write_page(
        stage("report.html"),
        "report.html",
        title=case.title,
        summary=summary,
        pictures=pictures,
        views=[(_view_caption(name, case), data_url(picture)) for name, picture in views.items()],
        length_unit=model_length_unit(case.output),
        fields=fields,
        output=case.output,
        matrices=[printed_rows(summary, name) for name in case.matrices],
        most_charts=_MOST_CHARTS,
        answers=[
            _answer(name, entry, case)
            for name, entry in summary["quantities"].items()
            if not case.quantities[name].entry
        ],
        has_checks=case.has_tolerance or case.design or any(spec.expect for spec in case.quantities.values()),
        time=case_tables.time_sentence(case),
        parameters=case_tables.parameter_rows(result.model),
        budget=terminal.quantity_rows(summary),
        advice=terminal.budget_lines(summary),
        inferred=_inferred_rows(result.model, summary),
        sensors=_sensor_rows(summary, sensed(result.model).case.output.unit),
        readings=sensors.readings_phrase(summary) if "sensors" in summary else "",
        read_quantities=sensors.read_quantity_rows(summary),
        placement=sensors.placement_rows(summary),
        fitted=fitted,
        failures=failure_rows(summary),
        design=result.design
        and {
            "sentence": design.design_sentence(summary),
            "tables": [design.varied_rows(summary), design.requirement_rows(summary)],
        },
        propagation=method_sentence(summary) if "propagation" in summary else "",
        solver=terminal.solver_sentence(summary),
        refinement=terminal.refinement_rows(summary) if "refinement" in summary else [],
        omissions=case_tables.omissions(case),
        source=case_tables.source_of(case),
    )


def _user_of(name: str, by_field: dict[str, Sheets]) -> Sheets:
    """Return the first field whose data use an input, or else the main one."""
    return max(by_field.values(), key=lambda sheets: cells_using(sheets.result.model, name).any())


def _field(name: str, sheets: Sheets) -> dict[str, Any]:
    """Return what the page says and shows of one field."""
    model, summary, case, drawn = sheets.result.model, sheets.summary, sheets.result.case, sheets.model()
    tolerance = case.accuracy.tolerance
    is_held = tolerance and (tolerance.relative or name == SOLUTION)
    return {
        "output": case.output,
        "of": f" of {case.output.name}" * case.is_one_of_several,
        "range": f"{summary['field']['min']:.6g} to {summary['field']['max']:.6g} {case.output.unit}".strip(),
        "when": f", {end_phrase(model)}" * bool(case.time),
        "has_water_table": model.problem.has_water_table,
        "bar": bar(Z95 * summary["field"]["std"]),
        "tolerance": case_tables.tolerance_text(tolerance if is_held else None, case.output.unit),
        "steps": [(f"{time:.6g}", embedded(figure)) for time, figure in step_figures(sheets)],
        "are_steps_narrow": are_narrow(sheets),
        "error": embedded(stack(sheets.errors())),
        "model": drawn and embedded(drawn),
        "equation": case_tables.equation_text(case, name),
        "initial": f"{name} = {case.time.initial.text}" if case.time and case.time.initial else "",
        "constants": case_tables.constants_of(model),
        "mesh": terminal.mesh_sentence(summary),
        "insulation": f"{terminal.boundaries_to_list(summary)[1]} {terminal.insulation_sentence(summary)}".strip(),
        "materials": case_tables.material_rows(model, summary),
        "boundaries": _boundary_rows(model, summary),
        "flows": [["through", heading("inflow", unit_of(model, "flow"))], *terminal.flow_rows(summary)],
    }


def picture_tag(solution: SolutionLike) -> str:
    """Return each field with its conditions as an HTML image, for a notebook."""
    try:
        with house_style():
            bands = [band for sheets in sheets_by_field(solution).values() for band in sheets.physics()]
            url = data_url(png(rendered(stack(bands))))
    except InputError:  # An old stored result may lack what the picture needs, and its table is still wanted.
        return ""
    return f'<img src="{url}" alt="{escape(solution.result.case.output.name)}" width="800">'


def _pictures(sheets: Sheets) -> dict[str, str]:
    solution = sheets.solution
    indices = dict(list(sobol_indices(solution.summary).items())[:_MOST_CHARTS])
    inputs = min(max(map(len, indices.values()), default=0), MOST_ROWS)

    def plain_and_centred(draw: Callable[..., object], *names: str) -> Band:
        return Band([partial(draw, solution, *names, centred=centred) for centred in (False, True)])

    bands = {
        "lines": [plain_and_centred(plot.line, name) for name in list(solution.result.case.lines)[:_MOST_CHARTS]],
        "histories": sheets.histories(_MOST_CHARTS),
        "budget": sheets.budget(),
        "sobol": in_pairs([partial(plot.sobol, solution, name) for name in indices if inputs > 1], 1.2 + 0.25 * inputs),
        "sensors": [plain_and_centred(plot.sensors)] * bool(solution.summary.get("sensors")),
        "search": sheets.search(),
        "convergence": sheets.convergence(),
    }
    return {name: embedded(stack(rows)) for name, rows in bands.items() if rows}


def _view_caption(name: str, case: Case) -> str:
    spec = case.views[name]
    subject = " = ".join(word for word in (spec.name, spec.of.text if spec.of else None) if word)
    return f"View: {name}" + f". {subject}" * bool(subject)


def _answer(name: str, entry: dict[str, Any], case: Case) -> dict[str, Any]:
    spec = case.quantities[name]
    interval, expect, is_varied = entry["interval"], spec.expect, case.design and name in case.design.vary
    tolerance = (case.design.tolerance or {}).get(name) if case.design and is_varied else spec.tolerance
    return {
        "name": name,
        "definition": "found by the design" if is_varied else case_tables.definition(spec, case),
        "value": quantity_text(entry),
        "unit": spec.unit if interval else "",
        "interval": _interval_text(*interval) if interval else "",
        "is_skewed": is_skewed(entry),
        "cause": entry.get("cause"),
        "tolerance": case_tables.tolerance_text(tolerance, spec.unit),
        "expect": f"{expect[0]:.10g} to {expect[1]:.10g}" if expect else "",
        "is_met": bool(interval and expect and expect[0] <= interval[0] <= interval[1] <= expect[1]),
    }


def _interval_text(low: float, high: float) -> str:
    """Round an interval outwards, at its half-width's second digit. An end near zero keeps two digits."""
    place = Decimal(max((high - low) / 2, 1e-9 * abs(high))).adjusted()

    def rounded(end: Decimal, way: str) -> Decimal:
        return end.quantize(Decimal(1).scaleb(min(end.adjusted() if low * high > 0 else place, place) - 1), way)

    ends = rounded(Decimal(low), ROUND_FLOOR), rounded(Decimal(high), ROUND_CEILING)
    least = -3 if place < -4 else -5  # A small value with a small bar has an exponent, as in `with_bar`.
    return " to ".join(f"{end:f}" if least < end.adjusted() < 7 else f"{end:e}" if end else "0" for end in ends)


def _boundary_rows(model: Model, summary: dict[str, Any]) -> Rows:
    case, given = model.case, {}
    for word, table in (*case.boundaries.items(), *case.interfaces.items()):
        text = condition_text(model, table)
        text = f"an interface, with {text or 'no resistance'}" if word in case.interfaces else text
        given[find(model.mesh, word, "boundary", word)] = text
    walls = wall_texts(model)
    walls |= {name: text for name, text in given.items() if text and not walls.get(name, "").startswith(text)}
    listed = terminal.boundaries_to_list(summary)[0].keys() | given.keys()
    for name, wall in product(listed - walls.keys(), model.problem.walls):
        if len(sides := model.mesh.boundaries.get(name, ())) and np.isin(sides, wall.sides).all():
            walls[name] = f"that of {wall.name}"
    rows = [
        [name, f"{one['measure']:.6g}", walls.get(name, "none")]
        for name, one in summary["boundaries"].items()
        if name in listed
    ]
    for name, source in case.sources.items():
        rows.append([name, f"at {datum_text(model, source.point)}", setting_text(model, "rate", source.rate)])
    return [["boundary", case_tables.measure_heading(case, summary, 1), "condition"], *rows]


def _inferred_rows(model: Model, summary: dict[str, Any]) -> Rows:
    rows = [
        [
            heading(name, parameter_unit(model, name)),
            prior_interval(model.case.uncertain[name]),
            with_bar(parameter["mean"], Z95 * parameter["std"]),
            _interval_text(*parameter["interval"]),
        ]
        for name, parameter in summary.get("parameters", {}).items()
    ]
    return [["parameter", "95% interval before the readings", "after them", "95% interval after them"], *rows]


def _sensor_rows(summary: dict[str, Any], unit: str) -> Rows:
    """List the sensors, with those that disagree most first."""
    rows = [
        [
            sensor["name"] or f"row {sensor['row']}",
            ", ".join(f"{x:g}" for x in sensor["point"]) + (f"; t = {sensor['time']:g}" if "time" in sensor else ""),
            with_bar(sensor["reading"], Z95 * sensor["noise"]),
            with_bar(sensor["prediction"], Z95 * sensor["prediction_std"]),
            with_bar(sensor["expected"], Z95 * sensor["expected_std"]),
            f"{sensor['z']:+.1f}",
            sensors.verdict(sensor),
        ]
        for sensor in sorted(summary.get("sensors", []), key=lambda sensor: -abs(sensor["z"]))
    ]
    values = [heading(name, unit) for name in ("reading", "prediction", "the others expect")]
    return [["sensor", "at", *values, "z", ""], *rows]

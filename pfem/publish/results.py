"""The folder of results of one solve."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pfem.base.parallel import limited_threads, meanwhile
from pfem.case import Case
from pfem.io.output.folder import ResultFolder, file_name, view_file
from pfem.io.output.history import history_names, write_curves, write_series
from pfem.io.output.matrices import saved_rows
from pfem.io.output.tables import write_csv, write_json
from pfem.io.output.vtu import write_field
from pfem.io.store.results import ARCHIVE, write_result
from pfem.studies.profiles import profile
from pfem.studies.result import Result

REPORT_FILES = ["overview.png", "report.html", "view.py"]


def result_names(case: Case, report: bool = False) -> list[str]:
    optional = ["sensors.vtu"] * bool(case.measurements) + [*REPORT_FILES, *map(view_file, case.views)] * report
    tables = [*map(_line_file, case.lines), *map(_matrix_file, case.matrices), *history_names(case)]
    return ["solution.vtu", ARCHIVE, "summary.json", *tables, *optional]


def _line_file(name: str) -> str:
    return f"lines/{file_name(name)}.csv"


def _matrix_file(name: str) -> str:
    return f"matrices/{file_name(name)}.csv"


def save_solve(
    folder: Path, result: Result, summary: dict[str, Any], report: bool, say: Callable[[str], object]
) -> None:
    with ResultFolder(folder, "solve", result.case.input_files, say) as results, limited_threads():
        write_results(results.stage, result, summary, report=report)


def save_failure(folder: Path, case: Case, summary: dict[str, Any], say: Callable[[str], object]) -> None:
    """Write a failure in place of the last run, whose numbers would otherwise pass for this case's."""
    with ResultFolder(folder, "solve", case.input_files, say) as results:
        write_json(results.stage("summary.json"), summary)


def write_results(
    stage: Callable[[str], Path], result: Result, summary: dict[str, Any], fields: bool = True, report: bool = False
) -> None:
    """Write the files of a result, each to the path that `stage` gives for its name."""
    if result.history:
        write_curves(stage, result.history)
    if fields:
        with meanwhile(partial(write_result, stage(ARCHIVE), result)) as stored:
            write_field(stage("solution.vtu"), result.model, result.field, inputs=result.inputs)
            if result.history:
                write_series(stage, result.model, result.history)
        stored()
        if result.case.measurements:
            from pfem.io.output.sensors import write_sensors

            write_sensors(stage("sensors.vtu"), summary)
    if report:
        from pfem.publish.report import write_report  # imports matplotlib

        write_report(stage, result, summary)
    for name, line in result.case.lines.items():
        columns = profile(result, line)
        write_csv(
            stage(_line_file(name)),
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        )
    for name in result.case.matrices:
        write_csv(stage(_matrix_file(name)), saved_rows(summary, name))
    write_json(stage("summary.json"), summary)

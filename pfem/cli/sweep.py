"""`pfem sweep`"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pfem.cli import common
from pfem.errors import InputError

if TYPE_CHECKING:
    from pfem.case import Case

_INTERRUPTED = 130  # as shells report Ctrl-C
_MOST_ROWS = 30  # of the table, which fit on a screen
_MOST_QUANTITIES = 4  # in its columns
_MOST_MESSAGES = 10  # under it


@click.command()
@common.case_argument
@click.option(
    "--vary",
    "variations",
    multiple=True,
    metavar="KEY=V1,V2,...",
    help="Values for a key, as in parameters.k=1,2,4. Replaces the case's [sweep].",
)
@click.option("--scenario", "scenarios", multiple=True, metavar="NAME", help="Run only this scenario.  [default: all]")
@common.out_option
@common.set_option
@common.jobs_option
@common.scheduler_option
@common.report_option
@click.option("--no-fields", is_flag=True, help="Write no VTU files.")
@click.option("--prune", is_flag=True, help="Remove the runs in the folder that are not part of this sweep.")
def sweep(
    case_file: Path,
    variations: tuple[str, ...],
    scenarios: tuple[str, ...],
    out: Path | None,
    settings: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    report: bool,
    no_fields: bool,
    prune: bool,
) -> None:
    """Solve a case for each scenario and combination of keys, and write sweep.csv. Finished runs are not redone."""
    case, folder = (
        _varied(common.read_case(case_file, settings), variations, settings, scenarios),
        common.results_folder(case_file, out),
    )

    from pfem.publish.sweeping import Sweep, SweepOptions
    from pfem.studies.result import Execution

    try:
        with common.ProgressLine() as progress:
            options = SweepOptions(folder, Execution(jobs, scheduler), not no_fields, report, prune)
            study = Sweep(case, options, progress, progress.say)
            rows = study.run()
    except KeyboardInterrupt:
        click.echo(f"Stopped. The finished runs are kept in {folder}, and the same command does the rest.", err=True)
        raise SystemExit(_INTERRUPTED) from None
    counts = Counter(row["status"] for row in rows)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    reused = f" ({study.reused:,} from an earlier sweep)" * bool(study.reused)
    common.say([*_lines(case, study.keys, rows), "", f"{len(rows):,} runs: {tally}{reused}"])
    if study.other_runs:
        fate = "removed" if prune else "kept, and left out of the table. --prune removes them"
        common.say([f"Runs of other sweeps: {study.other_runs:,} {fate}."])
    common.say([f"Results: {folder / 'sweep.csv'}"])
    if counts["ok"] < len(rows):
        raise SystemExit(common.UNMET)


def _varied(case: "Case", variations: tuple[str, ...], settings: tuple[str, ...], chosen: tuple[str, ...]) -> "Case":
    """Make `--vary` the case's sweep. `--set` fixes a key of the scenarios, and of the case's own `[sweep]`."""
    from pfem.case import load_case, parse_setting, parse_variation
    from pfem.case.entry import join_key
    from pfem.case.keys import split_key

    fixed = {join_key(*split_key(parse_setting(setting)[0])) for setting in settings}
    if names := chosen or case.scenarios:
        kept = {name: {key: value for key, value in case.scenario(name).items() if key not in fixed} for name in names}
        case = load_case(case, {"scenarios": kept})
    if not variations:
        return load_case(case, {"sweep": {key: values for key, values in case.sweep.items() if key not in fixed}})
    pairs = list(map(parse_variation, variations))
    varied = load_case(case, {"sweep": dict(pairs)})
    for key, count in Counter([*(key for key, _ in pairs), *fixed.intersection(varied.sweep)]).items():
        if count > 1 or key in fixed:
            raise InputError(f"{key}: is given twice. Give all its values in one --vary, and no --set.")
    return varied


def _lines(case: "Case", keys: list[str], rows: list[dict[str, Any]]) -> list[str]:
    from pfem.io.output.digits import table
    from pfem.io.output.wording import quantity_text
    from pfem.studies.sweeps import Point, value_text

    names = list(case.with_varied_quantities().quantities)[:_MOST_QUANTITIES]
    shown = [[*keys, "status", *(f"{name} ± 95%" for name in names)]]
    for row in rows[:_MOST_ROWS]:
        entries = [{"mean": row[f"{name}.mean"], "std": row[f"{name}.std"]} for name in names]
        answers = ["" if row["status"] == "failed" else quantity_text(entry) for entry in entries]
        shown.append([*(value_text(row[key])[:40] for key in keys), row["status"], *answers])
    lines = [case.title, "", *table(shown), *[f"  and {len(rows) - _MOST_ROWS:,} more"] * (len(rows) > _MOST_ROWS)]
    remarks = [f"With {Point({key: row[key] for key in keys}, '')}: {row['message']}" for row in rows if row["message"]]
    return [*lines, *[""] * bool(remarks), *remarks[:_MOST_MESSAGES]]

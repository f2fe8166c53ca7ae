"""`pfem solve`"""

from pathlib import Path

import click

from pfem.cli import common
from pfem.errors import NoSolution


@click.command()
@common.case_argument
@common.out_option
@common.set_option
@click.option("--scenario", metavar="NAME", help="Solve the case as one of its [scenarios] changes it.")
@common.json_option
@common.report_option
@common.jobs_option
@common.scheduler_option
def solve(
    case_file: Path,
    out: Path | None,
    settings: tuple[str, ...],
    scenario: str | None,
    as_json: bool,
    report: bool,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    """Solve a case, and write solution.vtu and summary.json."""
    case, folder = common.read_case(case_file, settings, scenario), common.results_folder(case_file, out)

    from pfem.api import Solution
    from pfem.io.output.folder import ResultFolder
    from pfem.io.output.history import check_disk
    from pfem.io.output.lock import locked
    from pfem.io.output.summary import describe_model, summarise_failure
    from pfem.io.output.tables import to_json
    from pfem.io.output.terminal import model_lines, result_lines
    from pfem.model.prepare import prepare
    from pfem.publish.results import result_names, save_failure, save_solve
    from pfem.studies.result import Execution
    from pfem.studies.solve import solve_prepared

    model = prepare(case)
    with common.ProgressLine() as progress, locked(folder, progress.say):
        ResultFolder(folder, "solve", case.input_files).check(result_names(case, report))
        check_disk(folder, model)
        if case.sweep:
            click.echo("Note: [sweep] is ignored here. Run it with `pfem sweep`.", err=as_json)
        if case.scenarios and scenario is None:
            click.echo(
                "Note: no scenario is applied. Choose one with --scenario, or run all with `pfem sweep`.", err=as_json
            )
        if not as_json:
            common.say(model_lines(describe_model(model, model.space.measures)))
        try:
            solution = Solution(solve_prepared(model, progress, Execution(jobs, scheduler)))
        except NoSolution as error:
            summary = summarise_failure(model, str(error))
            save_failure(folder, case, summary, progress.say)
            progress.say(str(error))
            common.say([to_json(summary)] * as_json)
            raise SystemExit(common.UNMET) from None
        progress("writing the results")
        save_solve(folder, solution.result, solution.summary, report, progress.say)
    common.say([to_json(solution.summary)] if as_json else [*result_lines(solution.summary), "", f"Results: {folder}"])
    if solution.result.unmet:
        raise SystemExit(common.UNMET)

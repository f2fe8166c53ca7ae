"""`pfem compare`"""

from pathlib import Path

import click

from pfem.cli import common


@click.command()
@common.case_argument
@click.option("--policies", default="", metavar="A,B", help="The policies to run, as in cg,random.  [default: all]")
@click.option("--maxiter", type=click.IntRange(min=1), metavar="N", help="The most steps of each.  [default: 50]")
@common.out_option
@common.set_option
def compare(case_file: Path, policies: str, maxiter: int | None, out: Path | None, settings: tuple[str, ...]) -> None:
    """Run the solver's policies side by side, and write compare.html."""
    case, folder = common.read_case(case_file, settings), common.results_folder(case_file, out)

    from pfem.base.parallel import limited_threads
    from pfem.io.output.folder import ResultFolder
    from pfem.model.prepare import blaming, prepare
    from pfem.publish.compare import comparison_names, write_comparison
    from pfem.studies.compare import Comparison

    model = prepare(case)
    with blaming(case), limited_threads():
        comparison = Comparison(model, policies.replace(",", " ").split(), maxiter)
    progress = common.ProgressLine()
    results = ResultFolder(folder, "compare", case.input_files, progress.say)
    results.check(comparison_names(comparison))
    with progress, results, limited_threads():
        lines = write_comparison(results.stage, comparison, progress)
    common.say([*[case.title] * bool(case.title), *lines, "", f"Results: {folder}. Open compare.html there."])

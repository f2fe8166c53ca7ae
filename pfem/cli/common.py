"""What the commands share: options, progress and exit statuses."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pfem.errors import InputError
from pfem.io.output.progress import ProgressLine as ProgressLine

if TYPE_CHECKING:
    from pfem.case import Case

BAD_INPUT, UNMET = 2, 3

case_argument = click.argument("case_file", metavar="CASE", type=click.Path(path_type=Path))
out_option = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Where results go.  [default: CASE.results]"
)
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change a key of the case, as in mesh.degree=2."
)
report_option = click.option("--report", is_flag=True, help="Also write pictures, report.html and ParaView's view.py.")
jobs_option = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes for the runs of a study.  [default: all cores]"
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Do the runs on this Dask cluster.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")


class Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # A console that lacks a sign or an accent must not cost the run.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except InputError as error:
            message = str(error)
        except MemoryError:
            message = "the machine ran out of memory. Use fewer cells, a lower degree or a lower accuracy.max_unknowns."
        click.echo(f"Error: {message}", err=True)
        ctx.exit(BAD_INPUT)


def read_case(path: Path, settings: Iterable[str], scenario: str | None = None) -> "Case":
    from pfem.case import load_case, parse_setting

    overrides = dict(map(parse_setting, settings))
    if scenario is None:
        return load_case(path, overrides)
    case = load_case(path)
    return load_case(load_case(case, {"title": f"{case.title}: {scenario}", **case.scenario(scenario)}), overrides)


def results_folder(case_file: Path, out: Path | None) -> Path:
    from pfem.io.output.folder import folder_beside

    return out or folder_beside(case_file)


def say(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))

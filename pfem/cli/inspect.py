"""`pfem check` and `pfem mesh`: looking at inputs without solving."""

from pathlib import Path

import click

from pfem.cli import common


@click.command()
@common.case_argument
@common.set_option
def check(case_file: Path, settings: tuple[str, ...]) -> None:
    """Check a case and describe its model, without solving."""
    case = common.read_case(case_file, settings)

    from pfem.analysis.remarks import model_notes
    from pfem.analysis.solve import check_study
    from pfem.fem.system import count_unknowns
    from pfem.model.prepare import prepare
    from pfem.output.summary import describe_model
    from pfem.output.terminal import model_lines

    model = prepare(case)
    check_study(model)
    notes = [f"Note: {note}" for note in model_notes(model)]
    verdict = f"The case is valid, with {count_unknowns(model.problem, model.space):,} unknowns."
    common.say([*model_lines(describe_model(model)), *notes, "", verdict])


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@common.json_option
def mesh(file: Path, as_json: bool) -> None:
    """Describe a mesh file: its extent, cells, quality and groups."""
    from pfem.mesh.describe import describe, describe_lines
    from pfem.mesh.read import read_mesh
    from pfem.output.tables import to_json

    description = describe(read_mesh(file))
    common.say([to_json(description)] if as_json else describe_lines(description))

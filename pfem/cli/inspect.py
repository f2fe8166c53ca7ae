"""`pfem check` and `pfem mesh`: looking at inputs without solving."""

from pathlib import Path

import click

from pfem.cli import common
from pfem.errors import InputError


@click.command()
@common.case_argument
@common.set_option
@click.option("--report", is_flag=True, help="Also draw the model with its names, in CASE.model.html.")
def check(case_file: Path, settings: tuple[str, ...], report: bool) -> None:
    """Check a case and describe its model, without solving."""
    case = common.read_case(case_file, settings)

    from pfem.fem.system import count_unknowns
    from pfem.io.output.summary import describe_model
    from pfem.io.output.terminal import model_lines
    from pfem.mesh.mesh import Mesh
    from pfem.model.meshing import build_mesh, survey_of_drawing
    from pfem.model.prepare import blaming, prepare
    from pfem.studies.remarks import model_notes
    from pfem.studies.solve import check_study

    def draw(mesh: Mesh | None) -> None:
        from pfem.publish.model_page import write_model_page

        survey = survey_of_drawing(case.mesh)
        if mesh is not None or (survey is not None and survey.lines):
            common.say([f"Drawing: {write_model_page(case_file.with_suffix('.model.html'), case, mesh, survey)}", ""])

    with blaming(case):
        try:
            given = build_mesh(case)
        except InputError:
            if report:
                draw(None)
            raise
        if report:
            # Before the checks, since the names are what a user needs in order to pass them.
            draw(given)
    model = prepare(case, given)
    check_study(model)
    notes = [f"Note: {note}" for note in model_notes(model)]
    verdict = f"The case is valid, with {count_unknowns(model.problem, model.space):,} unknowns."
    common.say([*model_lines(describe_model(model)), *notes, "", verdict])


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--hole", "holes", multiple=True, metavar="LAYER", help="A layer of a DXF file that is empty space.")
@click.option("--ignore", multiple=True, metavar="LAYER", help="A layer of a DXF file that is no part of the model.")
@click.option(
    "--join", type=click.FloatRange(0, min_open=True), metavar="SIZE", help="Close gaps up to this size in a CAD file."
)
@common.json_option
def mesh(file: Path, holes: tuple[str, ...], ignore: tuple[str, ...], join: float | None, as_json: bool) -> None:
    """Describe a mesh, STEP, BREP or DXF file: its extent, cells, quality and groups."""
    from pfem.io.output.tables import to_json
    from pfem.mesh.cad.job import GeometryFile, geometry_format
    from pfem.mesh.cad.mesher import mesh_geometry
    from pfem.mesh.describe import describe, describe_lines
    from pfem.mesh.read import read_mesh

    kind = geometry_format(file)
    if (holes or ignore) and kind != "dxf":
        raise InputError("--hole and --ignore name layers of a DXF file. Leave them out.")
    if join and not kind:
        raise InputError("--join closes gaps in a STEP, BREP or DXF file. Leave it out.")
    description = describe(mesh_geometry(GeometryFile(file, 1, holes, ignore), join=join) if kind else read_mesh(file))
    common.say([to_json(description)] if as_json else describe_lines(description, with_centres=bool(kind)))

"""The page of `pfem check --report`: the model drawn with its names."""

import os
import tempfile
from pathlib import Path

from pfem.case import Case, load_case
from pfem.errors import InputError
from pfem.mesh.cad.survey import Survey
from pfem.mesh.describe import describe, describe_lines
from pfem.mesh.mesh import Mesh
from pfem.model.model import Model
from pfem.plot.given import BARE_CASE
from pfem.plot.names import named_figures
from pfem.plot.style import house_style
from pfem.plot.survey import survey_figure
from pfem.publish.pages import embedded, write_page

_SIGNATURE = b'<div id="pfem-model">'


def _model(case: Case, mesh: Mesh) -> Model:
    """Bind the case to its mesh. If it does not fit yet, the mesh is drawn with its own names alone."""
    try:
        return Model.of(case, mesh).main
    except InputError:
        return Model.of(load_case(BARE_CASE), mesh)


def write_model_page(path: Path, case: Case, mesh: Mesh | None, survey: Survey | None) -> Path:
    """Write the page, and return its path. A drawing that is refused has a survey, and no mesh."""
    model = None if mesh is None else _model(case, mesh)
    remarks = [] if survey is None else survey.remarks
    with house_style():
        pictures = [embedded(figure) for figure in named_figures(model)] if model else []
        marked = embedded(survey_figure(survey)) if survey and (remarks or not model) else None
    facts = "\n".join(describe_lines(describe(model.mesh), with_centres=True)) if model else ""
    contents = {"pictures": pictures, "facts": facts, "marked": marked, "remarks": remarks}
    try:
        if path.exists() and _SIGNATURE not in path.read_bytes():
            raise InputError(f"{path} is not a page that pfem wrote, so it is not overwritten. Rename it.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pfem-") as folder:
            write_page(Path(folder, path.name), "model.html", title=case.title, **contents)
            os.replace(Path(folder, path.name), path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Copy the case to another folder.") from None
    return path

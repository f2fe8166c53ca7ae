"""The page of `pfem check --report`: the model drawn with its names."""

import os
import tempfile
from pathlib import Path

from pfem.case import Case, load_case
from pfem.errors import InputError
from pfem.mesh.describe import describe, describe_lines
from pfem.mesh.mesh import Mesh
from pfem.model.model import Model
from pfem.model.prepare import blaming
from pfem.plot.names import named_figures
from pfem.plot.style import house_style
from pfem.publish.pages import embedded, write_page

# A case that any mesh fits. Its own box is never meshed.
_BARE = {"mesh": {"box": [[0, 1]], "cells": 1}, "equation": {"conductivity": 1}}
_SIGNATURE = b'<div id="pfem-model">'


def write_model_page(path: Path, case: Case, mesh: Mesh) -> Path:
    """If the case does not fit its mesh yet, the mesh is drawn with its own names alone."""
    with blaming(case):
        try:
            model = Model.of(case, mesh)
        except InputError:
            model = Model.of(load_case(_BARE), mesh)
    with house_style():
        pictures = [embedded(figure) for figure in named_figures(model)]
    facts = "\n".join(describe_lines(describe(model.mesh), with_centres=True))
    try:
        if path.exists() and _SIGNATURE not in path.read_bytes():
            raise InputError(f"{path} is not a page that pfem wrote, so it is not overwritten. Rename it.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pfem-") as folder:
            write_page(Path(folder, path.name), "model.html", title=case.title, pictures=pictures, facts=facts)
            os.replace(Path(folder, path.name), path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Copy the case to another folder.") from None
    return path

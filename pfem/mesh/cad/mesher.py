"""Meshing geometry in a process of its own, since the mesher prints freely and may crash."""

import errno
import os
import pickle
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from pfem.base.memory import available_memory
from pfem.base.temporary import TemporaryFolderError, temporary_folder, using_temporary_files
from pfem.errors import InputError
from pfem.mesh.cad.job import CANNOT_WRITE, SLIT_MARK, GeometryFile, MeshingJob
from pfem.mesh.cad.shapes import LaidShape
from pfem.mesh.cad.survey import Survey
from pfem.mesh.mesh import MAX_CELLS, Mesh
from pfem.mesh.slits import open_slit

# With -P, a file in the working folder cannot stand in for a module.
_COMMAND = [sys.executable, "-P", "-m", "pfem.mesh.cad.worker"]
_BYTES_PER_CELL = 4000  # while it is meshed and curved
_SLIVERS = "Look for a sliver, or for faces that barely touch, and make them overlap or stand clear."
_FAILURES = {
    "starting": ("the mesher could not be started", "Install pfem again."),
    "reading": ("it cannot be read", "It is damaged, cut short or of another format. Export it again."),
    "joining": ("the shapes could not be joined", _SLIVERS),
    "meshing": ("the mesher failed", f"{_SLIVERS} Another mesh.size may also help."),
}


def mesh_geometry(
    source: list[LaidShape] | GeometryFile,
    size: float | None = None,
    is_periodic: bool = False,
    join: float | None = None,
) -> Mesh:
    """Mesh a geometry with triangles or tets, curved to a high degree where the shape is.

    Args:
        source: shapes in the order in which they are laid, or a STEP, BREP or DXF file.
        size: the longest cell side, after any scaling.
        is_periodic: whether equal faces on opposite sides of a 3D model get the same facets.
        join: the widest gap that is closed, after any scaling.

    >>> from pfem.mesh.cad.shapes import Ball
    >>> disc = mesh_geometry([LaidShape(Ball((0, 0), 1), "the disc", region="steel")])
    >>> disc.geometry_degree, list(disc.regions)
    (8, ['steel'])
    """
    most_cells = min(MAX_CELLS, int(available_memory() / _BYTES_PER_CELL))
    mesh = _done(MeshingJob(source, size, most_cells, is_periodic, join))
    slit = mesh.marks.get(SLIT_MARK)
    return mesh if slit is None else open_slit(replace(mesh, marks={}), slit)


def survey_drawing(file: GeometryFile, join: float | None) -> Survey:
    """Return the lines of a DXF file and the places that need a look, even if it cannot be meshed."""
    return _done(MeshingJob(file, None, 0, join=join, is_survey=True))


def _done(job: MeshingJob) -> Any:
    if not isinstance(source := job.source, GeometryFile):
        return _run(job)
    try:
        if not source.path.is_file():
            raise InputError(f"there is no such file in {source.path.absolute().parent}. Check its name and folder.")
        if not os.access(source.path, os.R_OK):
            raise InputError("it may not be read. Check its permissions, and close programs that hold it.")
        return _run(replace(job, source=replace(source, path=source.path.absolute())))
    except TemporaryFolderError:
        raise
    except InputError as error:
        raise type(error)(f"{source.path.name}: {error}") from None


def _run(job: MeshingJob) -> Any:
    paths = [str(Path(__file__).parents[3]), *map(os.path.abspath, filter(None, sys.path))]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
    with using_temporary_files(), temporary_folder("pfem-mesher-") as folder:
        quiet = subprocess.DEVNULL
        (folder / "job").write_bytes(pickle.dumps(job))
        (folder / "stage").write_text("starting", encoding="utf-8")
        with subprocess.Popen(
            _COMMAND, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
        ) as process:
            try:
                status = process.wait()
            finally:
                process.kill()
        if status == CANNOT_WRITE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        stage = (folder / "stage").read_text(encoding="utf-8")
        crash = RuntimeError(f"its process ended with status {status}")
        outcome = crash if status else pickle.loads((folder / "outcome").read_bytes())
    if not isinstance(outcome, Exception):
        return outcome
    if isinstance(outcome, ImportError):
        raise InputError(_missing(outcome))
    if isinstance(outcome, RuntimeError):
        cause, cure = _FAILURES[stage or "starting"]
        raise InputError(f"{cause} ({outcome}). {cure}")
    raise outcome


def _missing(error: ImportError) -> str:
    if sys.platform == "linux" and platform.machine() == "aarch64":
        return (
            "this shape needs the mesher Netgen, which has no package for Linux on Arm. "
            "Use boxes alone, or give mesh.file a mesh that was made elsewhere."
        )
    return f"the mesher cannot be loaded ({error}). Run `pip install netgen-mesher ezdxf shapely`."

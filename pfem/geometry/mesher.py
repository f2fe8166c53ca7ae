"""Meshing geometry in a process of its own, since the mesher prints freely and may crash."""

import os
import pickle
import platform
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from pfem.errors import InputError
from pfem.geometry.job import SLIT_MARK, GeometryFile, MeshingJob
from pfem.geometry.shapes import LaidShape
from pfem.memory import available_memory
from pfem.mesh.mesh import MAX_CELLS, Mesh
from pfem.mesh.slits import open_slit
from pfem.temporary import using_temporary_files

# With -P, a file in the working folder cannot stand in for a module.
_COMMAND = [sys.executable, "-P", "-m", "pfem.geometry.worker"]
_BYTES_PER_CELL = 4000  # while it is meshed and curved
_SLIVERS = "Look for a sliver, or for faces that barely touch, and make them overlap or stand clear."
_FAILURES = {
    "starting": ("the mesher could not be started", "Install pfem again."),
    "reading": ("it cannot be read", "It is damaged, cut short or of another format. Export it again."),
    "joining": ("the shapes could not be joined", _SLIVERS),
    "meshing": ("the mesher failed", f"{_SLIVERS} Another mesh.size may also help."),
}


def mesh_geometry(source: list[LaidShape] | GeometryFile, size: float | None = None, is_periodic: bool = False) -> Mesh:
    """Triangles or tets, curved to a high degree where the shape is.

    Args:
        source: shapes in the order in which they are laid, or a STEP, BREP or DXF file.
        size: the longest cell side, after any scaling.
        is_periodic: whether equal faces on opposite sides of a 3D model get the same facets.

    >>> from pfem.geometry.shapes import Ball
    >>> disc = mesh_geometry([LaidShape(Ball((0, 0), 1), "the disc", region="steel")])
    >>> disc.geometry_degree, list(disc.regions)
    (8, ['steel'])
    """
    if not isinstance(source, GeometryFile):
        return _run(source, size, is_periodic)
    try:
        if not source.path.is_file():
            raise InputError(f"there is no such file in {source.path.absolute().parent}. Check its name and folder.")
        if not os.access(source.path, os.R_OK):
            raise InputError("it may not be read. Check its permissions, and close programs that hold it.")
        return _run(replace(source, path=source.path.absolute()), size, is_periodic)
    except InputError as error:
        raise type(error)(f"{source.path.name}: {error}") from None


def _run(source: list[LaidShape] | GeometryFile, size: float | None, is_periodic: bool) -> Mesh:
    job = MeshingJob(source, size, min(MAX_CELLS, int(available_memory() / _BYTES_PER_CELL)), is_periodic)
    paths = [str(Path(__file__).parents[2]), *map(os.path.abspath, filter(None, sys.path))]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
    with using_temporary_files(), tempfile.TemporaryDirectory(prefix="pfem-mesher-") as name:
        folder, quiet = Path(name), subprocess.DEVNULL
        (folder / "job").write_bytes(pickle.dumps(job))
        (folder / "stage").write_text("starting", encoding="utf-8")
        with subprocess.Popen(
            _COMMAND, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
        ) as process:
            try:
                status = process.wait()
            finally:
                process.kill()
        stage = (folder / "stage").read_text(encoding="utf-8")
        crash = RuntimeError(f"its process ended with status {status}")
        outcome = crash if status else pickle.loads((folder / "outcome").read_bytes())
    if isinstance(outcome, Mesh):
        slit = outcome.marks.get(SLIT_MARK)
        return outcome if slit is None else open_slit(replace(outcome, marks={}), slit)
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
    return f"the mesher cannot be loaded ({error}). Run `pip install netgen-mesher ezdxf`."

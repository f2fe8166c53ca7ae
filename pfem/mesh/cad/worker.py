"""The mesher's process. It reads `job` in its working folder, and writes `outcome`: a mesh, or a message."""

import errno
import os
import pickle
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pfem.errors import InputError
from pfem.mesh.cad.job import CANNOT_WRITE, GeometryFile, MeshingJob, geometry_format
from pfem.mesh.cad.survey import Survey
from pfem.mesh.mesh import Mesh

if TYPE_CHECKING:
    from pfem.mesh.cad.kernel import Assembly

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _survey(job: MeshingJob) -> Survey:
    from pfem.mesh.cad.drawing import survey_of

    assert isinstance(job.source, GeometryFile)
    _record("reading")
    return survey_of(job.source, job.join)


def _mesh(job: MeshingJob) -> Mesh:
    from pfem.mesh.cad.cells import fill
    from pfem.mesh.cad.kernel import pair_opposite_faces
    from pfem.mesh.cad.naming import named_mesh

    assembly = _assembly(job)
    _record("meshing")
    if job.is_periodic and assembly.placing.dim == 3:
        pair_opposite_faces(assembly.bodies)
    size = job.size and job.size * assembly.placing.factor
    mesh = named_mesh(assembly, fill(assembly, size, job.most_cells))
    return replace(mesh, topology=None, placement=None)  # type: ignore[arg-type]


def _assembly(job: MeshingJob) -> "Assembly":
    from pfem.mesh.cad.laying import lay

    if not isinstance(job.source, GeometryFile):
        _record("joining")
        return lay(job.source, job.join)
    _record("reading")
    if geometry_format(job.source.path) == "dxf":
        from pfem.mesh.cad.drawing import shapes_in_drawing

        job.source.check_blocks(2)
        shapes, join, notes = shapes_in_drawing(job.source, job.join)
        _record("joining")
        assembly = lay([*shapes, *job.source.blocks], join)
        return replace(assembly, notes=notes + assembly.notes)
    from pfem.mesh.cad.gluing import glue_solids
    from pfem.mesh.cad.solids import read_solids

    solids = read_solids(job.source)
    _record("joining")
    return glue_solids(solids, job.source.blocks, job.join)


def _record(stage: str) -> None:
    """Record the stage, so that a crash can be told of."""
    Path("stage").write_text(stage, encoding="utf-8")


def _end_with_parent(folder: Path) -> None:
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _outcome(job: MeshingJob) -> Mesh | Survey | Exception:
    try:
        return _survey(job) if job.is_survey else _mesh(job)
    except (InputError, ImportError, MemoryError) as error:
        return error
    except Exception as error:  # the kernel and the readers raise anything at all, in types of their own
        if isinstance(error, OSError) and error.errno in _NO_SPACE:
            raise
        return RuntimeError(" ".join(f"{type(error).__name__} {error}".split())[:200])


def main() -> None:
    job = pickle.loads(Path("job").read_bytes())
    # Only a folder that holds a job is the mesher's own, and may be removed.
    threading.Thread(target=_end_with_parent, args=[Path.cwd()], daemon=True).start()
    try:
        Path("outcome").write_bytes(pickle.dumps(_outcome(job)))
    except OSError:
        os._exit(CANNOT_WRITE)
    os._exit(0)  # the kernel is slow to take down


if __name__ == "__main__":
    main()

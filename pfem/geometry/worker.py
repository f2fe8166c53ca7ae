"""The mesher's process. It reads `job` in its working folder, and writes `outcome`: a mesh, or a message."""

import os
import pickle
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pfem.errors import InputError
from pfem.geometry.job import GeometryFile, MeshingJob, geometry_format
from pfem.mesh.mesh import Mesh

if TYPE_CHECKING:
    from pfem.geometry.kernel import Assembly


def _mesh(job: MeshingJob) -> Mesh:
    from pfem.geometry.cells import fill
    from pfem.geometry.kernel import pair_opposite_faces
    from pfem.geometry.naming import named_mesh

    assembly = _assembly(job)
    _record("meshing")
    if job.is_periodic and assembly.placing.dim == 3:
        pair_opposite_faces(assembly.bodies)
    size = job.size and job.size * assembly.placing.factor
    mesh = named_mesh(assembly, fill(assembly, size, job.most_cells))
    return replace(mesh, topology=None, placement=None)  # type: ignore[arg-type]


def _assembly(job: MeshingJob) -> "Assembly":
    from pfem.geometry.laying import lay

    if not isinstance(job.source, GeometryFile):
        _record("joining")
        return lay(job.source)
    _record("reading")
    if geometry_format(job.source.path) == "dxf":
        from pfem.geometry.drawing import ROUNDING, shapes_in_drawing

        shapes, notes = shapes_in_drawing(job.source)
        _record("joining")
        assembly = lay(shapes, ROUNDING)
        return replace(assembly, notes=notes + assembly.notes)
    from pfem.geometry.solids import glue_solids, read_solids

    solids = read_solids(job.source)
    _record("joining")
    return glue_solids(solids)


def _record(stage: str) -> None:
    """So that a crash can be told of."""
    Path("stage").write_text(stage, encoding="utf-8")


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: Mesh | Exception
    try:
        outcome = _mesh(pickle.loads(Path("job").read_bytes()))
    except (InputError, ImportError, MemoryError) as error:
        outcome = error
    except Exception as error:  # the kernel and the readers raise anything at all, in types of their own
        outcome = RuntimeError(" ".join(f"{type(error).__name__} {error}".split())[:200])
    Path("outcome").write_bytes(pickle.dumps(outcome))
    os._exit(0)  # the kernel is slow to take down


if __name__ == "__main__":
    main()

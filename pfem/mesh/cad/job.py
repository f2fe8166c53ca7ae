"""What the mesher's process is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from pfem.errors import InputError
from pfem.mesh.cad.shapes import LaidShape

SLIT_MARK = "to open"  # the sides of the slits, which the mesh comes back with still closed
CANNOT_WRITE = 74  # the status of a mesher whose temporary folder is full
CELLS_ACROSS = {1: 16, 2: 8, 3: 4}  # the longest side of the model, unless a size is given
_FORMATS = {".step": "step", ".stp": "step", ".brep": "brep", ".brp": "brep", ".dxf": "dxf"}


def geometry_format(path: Path) -> str | None:
    """Return the format of a geometry file, or None for a file that is no geometry.

    >>> geometry_format(Path("PART.STP"))
    'step'
    """
    return _FORMATS.get(path.suffix.lower())


@dataclass(frozen=True)
class GeometryFile:
    path: Path
    scale: float = 1.0
    holes: tuple[str, ...] = ()  # names or patterns of the layers of a drawing that are empty space
    ignore: tuple[str, ...] = ()  # and of those that are no part of the model
    blocks: tuple[LaidShape, ...] = ()  # laid over the file

    def check_blocks(self, dim: int) -> None:
        if self.blocks and (found := len(self.blocks[0].bounds)) != dim:
            raise InputError(f"it is {dim}D, and mesh.blocks are {found}D. Give the blocks {dim} axes.")


@dataclass(frozen=True)
class MeshingJob:
    source: list[LaidShape] | GeometryFile
    size: float | None
    most_cells: int
    is_periodic: bool = False
    join: float | None = None  # gaps up to this size are closed
    is_survey: bool = False  # a drawing is only read and checked, for a picture of it

"""The keys of `[mesh]`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfem.case.entry import Box, Entry, choice, given, integer, key, tables_in_order

CELL_TYPES = {1: ("line",), 2: ("triangle", "quad"), 3: ("tet", "hex")}
Points = tuple[tuple[float, ...], ...]


def _table_of(schema: type) -> Any:
    return key(lambda entry: entry.table().read(schema), holds=schema)


def _points(least: int) -> Any:
    def read(entry: Entry) -> Points:
        corners = entry.items(f"a list of at least {least} points, such as [[0, 0], [1, 0], [0, 1]]", least)
        return tuple(
            tuple(axis.number() for axis in corner.items("[x, y], with decimal points", 2, 2)) for corner in corners
        )

    return key(read)


def _names(entry: Entry) -> tuple[str, ...]:
    return tuple(item.name() for item in entry.items("names", 0)) if isinstance(entry.value, list) else (entry.name(),)


@dataclass(frozen=True, kw_only=True)
class BallSpec:
    centre: tuple[float, ...] | None = key(Entry.point)
    center: tuple[float, ...] | None = key(Entry.point)
    radius: float = key(Entry.positive, given)


@dataclass(frozen=True)
class CylinderSpec:
    start: tuple[float, ...] = key(Entry.point, given, "from")
    end: tuple[float, ...] = key(Entry.point, given, "to")
    radius: float = key(Entry.positive, given)


@dataclass(frozen=True)
class Block:
    box: Box | None = key(Entry.box)
    polygon: Points | None = _points(3)
    z: tuple[float, float] | None = key(Entry.interval)
    line: Points | None = _points(2)
    circle: BallSpec | None = _table_of(BallSpec)
    sphere: BallSpec | None = _table_of(BallSpec)
    cylinder: CylinderSpec | None = _table_of(CylinderSpec)
    region: str | None = key(Entry.name)
    boundary: str | None = key(Entry.name)


@dataclass(frozen=True)
class MeshSpec:
    file: Path | None = key(Entry.file)
    object: Any = key(lambda entry: entry.value)
    scale: float = key(Entry.positive, 1.0)
    shape: str = key(choice(["smooth", "faceted"]), "smooth")
    holes: tuple[str, ...] = key(_names, ())
    ignore: tuple[str, ...] = key(_names, ())
    join: float | None = key(Entry.positive)
    box: Box | None = key(Entry.box)
    cells: tuple[int, ...] | None = key(Entry.counts)
    blocks: tuple[Block, ...] = tables_in_order(Block)
    size: float | None = key(Entry.positive)
    cell_type: str | None = key(choice([name for names in CELL_TYPES.values() for name in names]))  # None for a file
    refine: int = key(integer(0), 0)
    degree: int | None = key(integer(1, 4))
    axisymmetric: bool = key(Entry.boolean, False)
    is_periodic: bool = False  # some boundary is, so the mesher gives opposite faces the same facets

    @property
    def reading(self) -> tuple[Any, ...]:
        """All that decides the mesh that a file gives."""
        geometry = self.size, self.holes, self.ignore, self.join, self.blocks, self.axisymmetric, self.is_periodic
        return (self.file, self.scale, self.shape, *geometry) if self.file else ()

"""The keys of `[mesh]`."""

from dataclasses import dataclass
from pathlib import Path

from pfem.case.entry import Box, Entry, choice, given, integer, key, tables_in_order

CELL_TYPES = {1: ("line",), 2: ("triangle", "quad"), 3: ("tet", "hex")}


@dataclass(frozen=True)
class Block:
    box: Box = key(Entry.box, given)
    region: str | None = key(Entry.name)
    boundary: str | None = key(Entry.name)


@dataclass(frozen=True)
class MeshSpec:
    file: Path | None = key(Entry.file)
    scale: float = key(Entry.positive, 1.0)
    box: Box | None = key(Entry.box)
    cells: tuple[int, ...] | None = key(Entry.counts)
    blocks: tuple[Block, ...] = tables_in_order(Block)
    size: float | None = key(Entry.positive)
    cell_type: str | None = key(choice([name for names in CELL_TYPES.values() for name in names]))  # None for a file
    refine: int = key(integer(0), 0)
    degree: int | None = key(integer(1, 2))
    axisymmetric: bool = key(Entry.boolean, False)

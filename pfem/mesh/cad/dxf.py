"""What a CAD program shows of the model space of a DXF file."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ezdxf import bbox, recover, xclip
from ezdxf.audit import AuditError
from ezdxf.document import Drawing
from ezdxf.filemanagement import readfile
from ezdxf.lldxf.const import DXFError
from ezdxf.lldxf.types import DXFTag
from ezdxf.lldxf.validator import is_binary_dxf_file
from ezdxf.math import BoundingBox2d
from ezdxf.units import unit_name
from numpy import ndarray

from pfem.errors import InputError, suggest
from pfem.mesh.cad.curves import Curve, Curves, straight_through
from pfem.mesh.cad.dxf_curves import Stroke, figures_of, own_axes, placed
from pfem.mesh.cad.job import GeometryFile
from pfem.mesh.cad.shapes import PlacedError, Trim, place
from pfem.mesh.cad.survey import Survey

_LABELS = (
    "TEXT MTEXT ATTDEF ATTRIB DIMENSION ARC_DIMENSION LARGE_RADIAL_DIMENSION LEADER MLEADER MULTILEADER TOLERANCE "
    "POINT XLINE RAY VIEWPORT IMAGE WIPEOUT ACAD_TABLE"
)
_MOST_ENTITIES = 100_000  # blocks within blocks can make a small file stand for any number
_TILT = 1e-6  # of a curve's size


class Drawn(NamedTuple):
    """A `Figure2D` in the units of the case."""

    layer: str
    chains: tuple[Curves, ...]
    is_filled: bool
    island_style: int
    trim: Trim  # by the references that hold it
    is_hole: bool


class _Member(NamedTuple):
    """An entity of a block, with the layer that it is drawn on."""

    entity: Any
    layer: str
    is_hidden: bool
    contents: "_Contents | None"  # of the block that it refers to


class _Contents(NamedTuple):
    members: list[_Member]
    total: int  # of entities, with every reference and array expanded


def read_drawn(file: GeometryFile, survey: Survey) -> list[Drawn]:
    document = _document(file.path)
    # ezdxf fills in a header with metres where the file has none.
    has_unit = b"$INSUNITS" in file.path.read_bytes() and document.units
    unit = f"the unit '{unit_name(document.units).lower()}'" if has_unit else "no unit"
    survey.facts.append(f"The file declares {unit}. Its numbers are taken as they stand, times mesh.scale.")
    reader = _Reader(document, file, survey)
    contents = reader.contents(document.modelspace(), "0", ())
    if contents.total > _MOST_ENTITIES:
        largest = max(contents.members, key=_count)
        raise InputError(
            f"it draws {contents.total:,} entities, and the limit is {_MOST_ENTITIES:,}. One on layer "
            f"'{largest.layer}' makes {_count(largest):,} of them. Export the section alone, or use mesh.ignore."
        )
    drawn = list(reader.drawn(contents, np.diag([file.scale] * 3 + [1.0]), Trim()))
    _matching(file.holes, {each.layer for each in drawn}, "mesh.holes names '{}', and no such layer has a curve.")
    return drawn


def _document(path: Path) -> Any:
    """Read the file and repair its structure. It is not audited, since that deletes periodic splines."""
    if is_binary_dxf_file(str(path)):
        return readfile(path)
    text = b"\n".join(line.rstrip() for line in path.read_bytes().splitlines())
    if not re.search(rb"\n *0\nEOF\b", text):
        raise InputError("it is cut short, or is no DXF file: it lacks the last line of one. Export it again.")
    repaired = recover.Recover.run(io.BytesIO(text))
    for code, message in repaired.fixes:
        # Code 0 starts an entity, which would be lost outside a section.
        if code == AuditError.FOUND_TAG_OUTSIDE_SECTION and "(0, " in message:
            raise InputError("it is damaged: some of its entities lie outside its sections. Export it again.")
    tags: list[DXFTag] = []
    for section in repaired.section_dict.values():
        tags += [*(tag for entity in section for tag in entity), DXFTag(0, "ENDSEC")]  # type: ignore[attr-defined]
    return Drawing.from_tags([*tags, DXFTag(0, "EOF")])


def _matching(patterns: Iterable[str], layers: Iterable[str], complaint: str = "") -> set[str]:
    """Return the layers that the names or patterns select. With a complaint, one that selects none is refused."""
    selected = set()
    for pattern in patterns:
        wanted = pattern.casefold()
        found = {layer for layer in layers if layer.casefold() == wanted or fnmatchcase(layer.casefold(), wanted)}
        if complaint and not found:
            raise InputError(f"{complaint.format(pattern)} {suggest(pattern, sorted(layers))}")
        selected |= found
    return selected


def _own_layer(entity: Any) -> str:
    return entity.dxf.layer if entity.dxf.is_supported("layer") else "0"


def _count(member: _Member) -> int:
    return 1 if member.contents is None else member.entity.mcount * max(member.contents.total, 1)


class _Reader:
    def __init__(self, document: Any, file: GeometryFile, survey: Survey) -> None:
        self._survey = survey
        self._contents: dict[tuple[str, str], _Contents] = {}
        # Layer names do not differ by their case alone.
        self._names = {layer.dxf.name.casefold(): layer.dxf.name for layer in document.layers}
        for name in (_own_layer(entity) for block in document.blocks for entity in block):
            self._names.setdefault(name.casefold(), name)
        layers = self._names.values()
        self._ignored = _matching(file.ignore, layers, "mesh.ignore names '{}', which is no layer.")
        self._ignored |= _matching(["defpoints"], layers)
        self._holes = _matching(file.holes, layers)
        named = {name.casefold() for name in file.holes}
        others = [layer for layer in document.layers if layer.dxf.name.casefold() not in named]
        self._off = {layer.dxf.name for layer in others if layer.is_off()}
        self._frozen = {layer.dxf.name for layer in others if layer.is_frozen()}

    def contents(self, block: Any, outer_layer: str, within: tuple[str, ...]) -> _Contents:
        """Return a block's contents. Layer 0 takes the reference's layer, and only a frozen one hides the others."""
        if block.name in within:
            raise InputError(f"the block '{block.name}' holds a reference to itself. Remove that, and export it again.")
        if (known := self._contents.get((block.name, outer_layer))) is not None:
            return known
        members = []
        for entity in block:
            own, kind = _own_layer(entity), entity.dxftype()
            layer = outer_layer if own == "0" else self._names[own.casefold()]
            is_invisible = entity.dxf.is_supported("invisible") and entity.dxf.invisible
            if kind in _LABELS.split() or layer in self._ignored or is_invisible:
                continue
            is_hidden, inner = layer in self._frozen or (layer in self._off and kind != "INSERT"), None
            if kind == "INSERT" and not is_hidden:
                if entity.block() is None or entity.is_xref():
                    raise InputError(
                        f"the block '{entity.dxf.name}' on layer '{layer}' is not in the file. Bind or remove it."
                    )
                inner = self.contents(entity.block(), layer, (*within, block.name))
            members.append(_Member(entity, layer, is_hidden, inner))
        return self._contents.setdefault((block.name, outer_layer), _Contents(members, sum(map(_count, members))))

    def drawn(self, contents: _Contents, matrix: ndarray, trim: Trim) -> Iterator[Drawn]:
        """Yield what is drawn. The matrix takes a row (x, y, z, 1) of the block to the case."""
        for entity, layer, is_hidden, inner in contents.members:
            if is_hidden:
                self._survey.remark(f"Layer '{layer}' is off or frozen, and was left out.", _where(entity, matrix))
            elif inner is None:
                yield from self._figures(entity, layer, matrix, trim)
            else:
                clip = _clip_of(entity)
                for copy in _copies(entity):
                    moved = np.array(list(copy.matrix44().rows())) @ matrix
                    yield from self.drawn(inner, moved, trim if clip is None else clip.added_to(trim, moved))

    def _figures(self, entity: Any, layer: str, matrix: ndarray, trim: Trim) -> Iterator[Drawn]:
        try:
            figures = figures_of(entity)
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise InputError(
                f"a {entity.dxftype()} on layer '{layer}' is damaged ({error}). Draw it again, or use mesh.ignore."
            ) from None
        if figures is None:
            text = f"Layer '{layer}' has an entity of type {entity.dxftype()}, which was left out."
            self._survey.remark(text, _where(entity, matrix))
        for figure in figures or ():
            to_case = own_axes(entity) @ matrix
            if chains := tuple(_in_plane(chain, to_case, layer) for chain in figure.chains if chain):
                yield Drawn(layer, chains, figure.is_filled, figure.island_style, trim, layer in self._holes)


def _copies(reference: Any) -> Iterable[Any]:
    dxf = reference.dxf
    # ezdxf would step through every row of an array whose rows all lie in one place.
    dxf.row_count = dxf.row_count if dxf.row_spacing else 1
    dxf.column_count = dxf.column_count if dxf.column_spacing else 1
    return reference.multi_insert() if reference.mcount > 1 else [reference]


class _Clip(NamedTuple):
    corners: ndarray  # (n, 2), in the block
    is_inverted: bool

    def added_to(self, trim: Trim, matrix: ndarray) -> Trim:
        corners = (self.corners @ matrix[:2, :2] + matrix[3, :2]).tolist()
        loop = straight_through([*corners, corners[0]])
        if self.is_inverted:
            return Trim(trim.windows, (*trim.cutouts, loop))
        return Trim((*trim.windows, loop), trim.cutouts)


def _clip_of(reference: Any) -> _Clip | None:
    clip = xclip.XClip(reference)
    if (given := clip.get_spatial_filter()) is None or not clip.is_clipping_enabled:
        return None
    if len(given.boundary_vertices) == 2:
        # The rectangle lies along the axes of the clip, and ezdxf would lay it along those of the block.
        given.set_boundary_vertices(BoundingBox2d(given.boundary_vertices).rect_vertices())
    path = clip.get_block_clipping_path()
    return _Clip(np.array([(corner.x, corner.y) for corner in path.inner_polygon()]), path.is_inverted_clip)


def _where(entity: Any, matrix: ndarray) -> ndarray:
    """Return the middle of an entity, or the origin of its block if it has no known extent."""
    point = (0, 0, 0)
    if entity.dxftype() == "INSERT":
        point = entity.ocs().to_wcs(entity.dxf.insert).xyz
    else:
        with suppress(ValueError, DXFError):  # what is left out need not be sound
            if (box := bbox.extents([entity], fast=True)).has_data:
                point = box.center.xyz
    return (np.append(point, 1) @ matrix)[:2]


def _in_plane(chain: list[Stroke], matrix: ndarray, layer: str) -> Curves:
    strokes = [piece for stroke in chain for piece in placed(stroke, matrix)]
    points = np.concatenate([stroke.points for stroke in strokes])
    if not np.isfinite(points).all():
        raise InputError(f"a curve on layer '{layer}' has coordinates that are not numbers. Export the file again.")
    if np.ptp(points[:, 2]) > _TILT * np.ptp(points, axis=0).max():
        raise PlacedError(
            f"a curve on layer '{layer}' at {place(points[0])} does not lie flat in x and y. "
            "Flatten the drawing, or export solids as STEP.",
            points[0, :2],
        )
    return tuple(Curve.through(stroke.points[:, :2], stroke.is_arc) for stroke in strokes)

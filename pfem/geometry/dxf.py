"""The curves of a DXF file, by layer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from ezdxf.filemanagement import readfile
from ezdxf.units import unit_name
from numpy import ndarray

from pfem.errors import InputError, suggest
from pfem.geometry.curves import Curve, Curves, bernstein
from pfem.geometry.job import GeometryFile
from pfem.geometry.shapes import place

_LABELS = (
    "TEXT MTEXT ATTDEF ATTRIB DIMENSION ARC_DIMENSION LARGE_RADIAL_DIMENSION LEADER MLEADER MULTILEADER TOLERANCE "
    "POINT XLINE RAY VIEWPORT IMAGE WIPEOUT ACAD_TABLE"
)
_MOST_ENTITIES = 100_000  # blocks within blocks can make a small file stand for any number
_FIT_DEGREE, _FIT = 9, 1e-11  # Bézier curves of this degree follow a rational curve to this share of their length
_TILT = 1e-6  # of a curve's size


@dataclass
class Layers2D:
    """Each entity is one chain of curves."""

    chains: dict[str, list[Curves]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)


def read_layers(file: GeometryFile) -> Layers2D:
    document, drawing = readfile(file.path), Layers2D()
    # Layer names do not differ by their case alone.
    names = {layer.dxf.name.casefold(): layer.dxf.name for layer in document.layers}
    hidden = {layer.dxf.name.casefold() for layer in document.layers if layer.is_off() or layer.is_frozen()}
    hidden -= {name.casefold() for name in file.holes}
    ignored, left_out = {name.casefold() for name in (*file.ignore, "defpoints")}, Counter[str]()
    for number, (entity, layers) in enumerate(_entities(document.modelspace(), (), left_out)):
        if number > _MOST_ENTITIES:
            raise InputError(f"it draws more than {_MOST_ENTITIES:,} entities. Export the section alone.")
        keys = {names.setdefault(layer.casefold(), layer).casefold() for layer in layers}
        layer, kind = names[layers[-1].casefold()], entity.dxftype()
        if kind in _LABELS.split() or kind == "INSERT" or keys & ignored or entity.dxf.get("invisible"):
            continue
        if keys & hidden:
            left_out[f"on the hidden layer '{names[min(keys & hidden)]}'"] += 1
        elif (spatial := list(_curves(entity))) and all(len(points) for points, _ in spatial):
            drawing.chains[layer].append(_in_plane(spatial, layer, file.scale))
        elif spatial:
            left_out[f"of type {kind}"] += 1
    for name in file.ignore:
        if name.casefold() not in names:
            raise InputError(f"mesh.ignore names '{name}', which is no layer. {suggest(name, names.values())}")
    unit = f"the unit '{unit_name(document.units).lower()}'" if document.units else "no unit"
    drawing.notes.append(f"The file declares {unit}. Its numbers are taken as they stand, times mesh.scale.")
    if left_out:
        drawing.notes.append(f"Entities were left out: {', '.join(f'{n} {why}' for why, n in left_out.items())}.")
    return drawing


def _entities(
    entities: Iterable[Any], outer: tuple[str, ...], left_out: Counter[str]
) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """With the layers of the references that hold each, and its own last. Layer 0 in a block takes the reference's."""
    for entity in entities:
        layer = entity.dxf.layer if entity.dxf.is_supported("layer") else "0"
        layers = outer if layer == "0" and outer else (*outer, layer)
        yield entity, layers
        if entity.dxftype() != "INSERT":
            continue
        if entity.block() is None or entity.is_xref():
            raise InputError(f"the block '{entity.dxf.name}' on layer '{layer}' is not in the file. Bind or remove it.")
        for copy in entity.multi_insert() if entity.mcount > 1 else [entity]:
            inner = copy.virtual_entities(
                skipped_entity_callback=lambda lost, _: left_out.update([f"of type {lost.dxftype()}"])
            )
            yield from _entities(inner, layers, left_out)


def _curves(entity: Any) -> Iterator[tuple[ndarray, bool]]:
    """The points (n, 3) of each curve, and whether it is an arc. An entity that is no curve gives one without any."""
    kind = entity.dxftype()
    if kind == "LINE":
        yield np.array([entity.dxf.start.xyz, entity.dxf.end.xyz]), False
    elif kind in ("ARC", "CIRCLE"):
        start, end = (entity.dxf.start_angle, entity.dxf.end_angle) if kind == "ARC" else (0, 360)
        sweep = (end - start) % 360 or 360 * (end != start)
        for low, high in pairwise(np.linspace(start, start + sweep, 3 if sweep > 270 else 2)):
            yield _array(entity.vertices([low, (low + high) / 2, high])), True
    elif kind == "ELLIPSE":
        start, sweep = entity.dxf.start_param, (entity.dxf.end_param - entity.dxf.start_param) % (2 * np.pi)
        sweep = sweep if sweep > 1e-6 else 2 * np.pi
        for low, high in pairwise(np.linspace(start, start + sweep, int(sweep / 1.6) + 2)):
            yield from _fitted(entity.vertices, low, high, _FIT_DEGREE)
    elif kind == "SPLINE":
        spline = entity.construction_tool()
        degree = _FIT_DEGREE if spline.is_rational else min(spline.degree, _FIT_DEGREE)
        for low, high in pairwise(np.unique(spline.knots()[spline.degree : spline.count + 1])):
            yield from _fitted(spline.points, low, high, degree)
    elif kind == "LWPOLYLINE" or (kind == "POLYLINE" and (entity.is_2d_polyline or entity.is_3d_polyline)):
        if kind == "POLYLINE":
            entity.vertices[:] = [v for v in entity.vertices if not v.dxf.flags & v.SPLINE_FRAME_CONTROL_POINT]
        for piece in entity.virtual_entities():
            yield from _curves(piece)
    else:
        yield np.empty((0, 3)), False


def _array(points: Iterable[Any]) -> ndarray:
    return np.array([point.xyz for point in points])


def _fitted(
    at: Callable[[Any], Iterable[Any]], low: float, high: float, degree: int, halvings: int = 5
) -> Iterator[tuple[ndarray, bool]]:
    shares = (1 - np.cos(np.linspace(0, np.pi, 2 * degree + 1))) / 2
    points, basis = _array(at((low + (high - low) * shares).clip(low, high).tolist())), bernstein(degree, shares)
    offsets = points - points[0]
    controls = np.linalg.solve(basis[::2], offsets[::2])
    allowed = _FIT * np.abs(offsets).max() + 1e-14 * np.abs(points).max()
    if halvings and np.abs(basis @ controls - offsets).max() > allowed:
        for ends in pairwise((low, (low + high) / 2, high)):
            yield from _fitted(at, *ends, degree, halvings - 1)
    else:
        yield controls + points[0], False


def _in_plane(curves: list[tuple[ndarray, bool]], layer: str, scale: float) -> Curves:
    points = np.concatenate([points for points, _ in curves])
    if not np.isfinite(points).all():
        raise InputError(f"a curve on layer '{layer}' has coordinates that are not numbers. Export the file again.")
    if np.ptp(points[:, 2]) > _TILT * np.ptp(points, axis=0).max():
        raise InputError(
            f"a curve on layer '{layer}' at {place(points[0] * scale)} does not lie flat in x and y. "
            "Flatten the drawing, or export solids as STEP."
        )
    return tuple(Curve.through(points[:, :2] * scale, is_arc) for points, is_arc in curves)

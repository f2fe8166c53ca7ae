"""Rasters in ESRI's ASCII format and in GeoTIFF. Each value lies at the centre of its cell."""

import io
import logging
import re
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from pfem.base.expressions.tables import Span
from pfem.case.grids import TableGrid
from pfem.case.no_data import is_among
from pfem.case.written_numbers import LARGEST
from pfem.errors import InputError

_MOST_CELLS = 50_000_000
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ESRI_LINE = re.compile(
    r"\s*(ncols|nrows|[xy]ll(?:corner|center|centre)|cellsize|d[xy]|nodata_value)[ \t]+(\S+)", re.IGNORECASE
)
_ESRI_NO_DATA = -9999.0  # the format's default
_PIXEL_IS_POINT = 2  # of GTRasterTypeGeoKey
_LERC = 34887  # of the Compression tag
_SKEW = 1e-3  # of a cell, over the whole raster: less is rounding
_HARMLESS = re.compile("GDAL_NODATA|ASCII")  # warnings about a tag that is read here, and about labels
_WARP = "Warp it to a grid along the axes, as gdalwarp does."


class Raster(NamedTuple):
    grid: TableGrid  # over x and y
    spans: tuple[Span, ...]  # to the outer edges of its cells
    no_data: float | None  # the value that the file declares for its gaps


def is_esri_ascii(text: str) -> bool:
    return bool(_ESRI_LINE.match(text)) and bool(re.search(r"\s[xy]llc", text[:1000], re.IGNORECASE))


def read_esri_ascii(text: str) -> Raster:
    header, position = {}, 0
    while line := _ESRI_LINE.match(text, position):
        name = line[1].lower().replace("centre", "center")
        if name in header:
            raise InputError(f"its header gives {name} twice. Keep one.")
        header[name], position = _esri_numbers([line[2].replace(",", ".")]).item(), line.end()

    def entry(*names: str) -> float:
        if (value := next((header[name] for name in names if name in header), None)) is None or not np.isfinite(value):
            raise InputError(f"its header has no number for {' or '.join(names)}. Export it again as ESRI ASCII.")
        return value

    columns, rows, width, height = entry("ncols"), entry("nrows"), entry("cellsize", "dx"), entry("cellsize", "dy")
    if min(columns, rows, width, height) <= 0 or columns % 1 or rows % 1:
        raise InputError("its header needs whole numbers for ncols and nrows, and a positive cellsize. Correct them.")
    _check_size(columns * rows)
    body = text[position:]
    if "," in body and ("." in body or not re.search(r"\b0,|,(\d\d?|\d{4,})\b", body)):
        raise InputError("has commas that may not be decimal commas. Save it with decimal points and no other marks.")
    lines = [_esri_numbers(words) for line in body.replace(",", ".").splitlines() if (words := line.split())]
    if (count := sum(map(len, lines))) != columns * rows:
        raise InputError(f"has {count:,} values, but its header says {rows:g} rows of {columns:g}. Export it again.")
    if len(lines) == columns != rows and all(len(line) == rows for line in lines):
        raise InputError(f"has {columns:g} rows of {rows:g} values, but its header says the reverse. Correct it.")
    left = entry("xllcorner", "xllcenter") - ("xllcorner" not in header) * width / 2
    bottom = entry("yllcorner", "yllcenter") - ("yllcorner" not in header) * height / 2
    values = np.concatenate(lines).reshape(int(rows), int(columns))[::-1]
    return _raster(values, (left, bottom), (width, height), header.get("nodata_value", _ESRI_NO_DATA))


def _esri_numbers(words: list[str]) -> ndarray:
    try:
        return np.array(words, dtype=float)
    except ValueError as error:
        raise InputError(f"is no valid ESRI ASCII grid: {str(error)[:80]}. Export it again.") from None


def read_geotiff(data: bytes) -> Raster:
    import tifffile  # slow to import

    # The library logs most kinds of damage and reads on, which would leave zeros for values.
    def note_damage(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or not _HARMLESS.search(record.getMessage()):
            complaints.append(record.getMessage())
        return False

    complaints: list[str] = []
    tifffile.logger().addFilter(note_damage)
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            pages = list(file.pages)
            raster = None if complaints else _read_first_image(pages)
        if complaints or raster is None:
            raise ValueError(complaints[0])
        return raster
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each codec has errors of its own
        detail = " ".join(str(error).split())[:120]
        raise InputError(f"is a damaged TIFF file ({detail}). Export or copy it again.") from error
    finally:
        tifffile.logger().removeFilter(note_damage)


def _read_first_image(pages: list[Any]) -> Raster:
    page, *others = [page for page in pages if not page.is_reduced and not page.is_mask]
    if others or len(page.shape) != 2 or page.dtype.kind not in "fiub":
        raise InputError("has several bands, or colours. Export the band of values alone, as gdal_translate -b does.")
    _check_size(page.size)
    corner, steps = _placement(page)
    if page.compression == _LERC:
        raise InputError("is compressed with LERC, whose gaps would be read as zeros. Export it with Deflate or LZW.")
    declared = page.tags.valueof("GDAL_NODATA")
    no_data = None if declared is None else float(declared.replace(",", "."))
    if no_data is not None and page.dtype.kind == "f":
        # The library fills the tiles that a file leaves out with zeros if the tag is near the end of its type's range.
        page.nodata = np.nan
    values = page.asarray().astype(float)
    for mask in (other for other in pages if other.is_mask and other.shape == page.shape):
        values[mask.asarray() == 0] = np.nan
    metadata = page.tags.valueof("GDAL_METADATA", "")
    packing = dict(re.findall(r'role="(scale|offset)"[^>]*>([^<]*)<', metadata))
    raster = _raster(values, corner, steps, no_data)
    raster.grid.values[...] = raster.grid.values * float(packing.get("scale", 1)) + float(packing.get("offset", 0))
    return raster


def _placement(page: Any) -> tuple[ndarray, ndarray]:
    """Return the outer corner of the first cell, and the steps in x from column to column and in y from row to row."""
    scale, ties, matrix = (
        page.tags.valueof(f"Model{name}Tag") for name in ("PixelScale", "Tiepoint", "Transformation")
    )
    if scale and ties:
        steps = np.array([scale[0], -scale[1]])
        corner = np.array(ties[3:5]) - steps * ties[:2]
    elif matrix:
        rows = np.reshape(matrix, (4, 4))
        corner, steps = rows[:2, 3], rows.diagonal()[:2]
        if (np.abs([rows[0, 1], rows[1, 0]]) * page.shape > _SKEW * np.abs(steps)).any():
            raise InputError(f"is turned or sheared. {_WARP}")
    elif ties:
        raise InputError(f"is placed by control points. {_WARP}")
    else:
        raise InputError("is a TIFF file without coordinates of its own. Export it as GeoTIFF, with no world file.")
    is_point = (page.geotiff_tags or {}).get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT
    return corner - is_point * steps / 2, steps


def _check_size(count: float) -> None:
    if count > _MOST_CELLS:
        raise InputError(f"has {count:,.0f} cells, and the limit is {_MOST_CELLS:,}. Clip it to the model.")


def _raster(rows: ndarray, corner: Any, steps: Any, no_data: float | None) -> Raster:
    """Return the raster whose first row and cell start at `corner`, from which `steps` lead away in x and y."""
    values, axes, spans = rows.T, [], []
    is_gap = ~(np.abs(values) <= LARGEST)
    values[is_gap] = np.nan
    values[is_among(values, () if no_data is None else (no_data,))] = np.nan
    for index, (start, step, count) in enumerate(zip(corner, steps, values.shape, strict=True)):
        if not (abs(start) < LARGEST and np.spacing(abs(start)) < abs(step) < LARGEST):
            raise InputError(f"has cells of size {step:g} from {start:g}, which cannot be. Export it again.")
        axes.append(np.sort(start + step * (np.arange(count) + 0.5)))
        spans.append(Span(*sorted([float(start), float(start + step * count)])))
        values = np.flip(values, index) if step < 0 else values
    return Raster(TableGrid(axes, values), tuple(spans), no_data)

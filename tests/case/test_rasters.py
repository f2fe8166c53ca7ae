"""Rasters in ESRI ASCII and GeoTIFF."""

import numpy as np
import pytest
import tifffile

import pfem
from pfem.errors import InputError

ROWS = np.array([[1, 2, 3], [4, 5, 6]])  # north first, over x from 100 to 130 and y from 200 to 220
CORNERS = "ncols 3\nnrows 2\nxllcorner 100\nyllcorner 200\ncellsize 10\n"
VALUES = "1 2 3\n4 5 6\n"
SCALE, TIES = (33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 100, 220, 0))
POINTS = (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2))


def matrix(*rows):
    return 34264, "d", 16, np.r_[np.ravel(rows), np.zeros(7), 1]


def esri(folder, text):
    (folder / "k.asc").write_text(text)
    return folder / "k.asc"


def geotiff(folder, values=ROWS, tags=(SCALE, TIES), **options):
    tifffile.imwrite(folder / "k.tif", values, extratags=tags, metadata=None, **options)
    return folder / "k.tif"


def strip(path, box=((100, 130), (200, 210)), conductivity="k(x, y)", **keys):
    return {
        "tables": {"k": {"file": path, **keys}},
        "mesh": {"box": box, "cells": 2},
        "equation": {"conductivity": conductivity},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
        "quantities": {"q": {"inflow": "xmax"}},
    }


def table(path, **keys):
    return pfem.load_case(strip(path, **keys)).tables["k"].function


def assert_is_the_map(function):
    assert [axis.tolist() for axis in function.axes] == [[105, 115, 125], [205, 215]]
    assert function.given.tolist() == [[4, 1], [5, 2], [6, 3]]


@pytest.mark.parametrize(
    "text",
    [
        CORNERS + VALUES,
        "NCOLS\t3\r\nNROWS\t2\r\nXLLCENTER 105\r\nYLLCENTER 205\r\nCELLSIZE 10\r\nNODATA_VALUE nan\r\n 1 2 3 4\r\n5 6",
        CORNERS.replace("cellsize 10", "dx 10,0\ndy 10,0") + VALUES.replace(" ", ",0 "),
    ],
)
def test_spellings_of_an_esri_grid(tmp_path, text):
    assert_is_the_map(table(esri(tmp_path, text), columns=["a", "b"]))


@pytest.mark.parametrize(
    "options",
    [
        {"values": ROWS.astype("int16"), "compression": "lzw", "predictor": True, "byteorder": ">"},
        {"values": ROWS.astype("float32"), "compression": "zlib", "predictor": True, "tile": (16, 16)},
        {"values": ROWS.astype(float), "compression": "zstd", "bigtiff": True},
        {"tags": [SCALE, (33922, "d", 6, (0, 0, 0, 105, 215, 0)), POINTS]},
        {"tags": [SCALE, (33922, "d", 6, (1, 2, 0, 110, 200, 0))]},
        {"values": ROWS[::-1], "tags": [matrix([10, 0, 0, 100], [0, 10, 0, 200])]},
        {
            "values": 2 * ROWS - 2,
            "tags": [SCALE, TIES, (42112, "s", 0, '<Item role="offset">1</Item><Item role="scale">0.5</Item>')],
        },
    ],
)
def test_spellings_of_a_geotiff(tmp_path, options):
    assert_is_the_map(table(geotiff(tmp_path, **options)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CORNERS + "1 2 3\n4 5\n", "has 5 values"),
        (CORNERS + "1 2\n3 4\n5 6\n", "the reverse"),
        (CORNERS + "1 2 3\n4 x 6\n", "'x'"),
        (CORNERS + "1 2 3\n4 5,000 6\n", "commas"),
        (CORNERS.replace("cellsize 10\n", "") + VALUES, "cellsize"),
        (CORNERS + "NODATA_value -1\n1 2 3\n4 -9999 6\n", "missing = -9999"),
        ("x,y,K\n0,0,1\n", "Add `columns"),
    ],
)
def test_faults_of_an_esri_grid(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(esri(tmp_path, text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": ROWS.astype("float32"), "compression": "lerc"}, "LERC"),
        ({"tags": []}, "without coordinates"),
        ({"tags": [matrix([8, 6, 0, 100], [6, -8, 0, 200])]}, "turned"),
        ({"values": np.ones((2, 3, 3), "uint8"), "photometric": "rgb"}, "several bands"),
    ],
)
def test_faults_of_a_geotiff(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        table(geotiff(tmp_path, **options))


def with_gap(folder, kind):
    """The middle cell of the northern row has no data."""
    if kind == "esri":
        return esri(folder, CORNERS + VALUES.replace("2", "-9999"))
    marker = {"nan": np.nan, "tag": -3.4028235e38}[kind]
    tags = [SCALE, TIES, *[(42113, "s", 0, "-3.40282e+38")] * (kind == "tag")]
    return geotiff(folder, np.where(ROWS == 2, marker, ROWS).astype("float32"), tags)


@pytest.mark.parametrize("kind", ["esri", "nan", "tag"])
def test_a_gap_is_refused_only_where_the_model_needs_it(tmp_path, kind):
    path, whole = with_gap(tmp_path, kind), ((100, 130), (200, 220))
    south = pfem.solve(strip(path, interpolation="nearest")).quantities["q"]
    assert south.mean == pytest.approx(1 / (1 / 4 + 1 / 5 + 1 / 6))
    assert 1.2 < pfem.solve(strip(path)).quantities["q"].mean < 1.7
    assert pfem.solve(strip(path, whole, "where(y < 210, k(x, y), 1)")).quantities["q"].mean > 1
    for interpolation in ("linear", "nearest"):
        with pytest.raises(InputError, match=r"at \(11.*, 21.*'k' has gaps"):
            pfem.solve(strip(path, whole, interpolation=interpolation))


def test_tiles_that_a_geotiff_leaves_out_are_gaps(tmp_path):
    tiles, tags = iter([np.ones((16, 16), "float32"), None]), [SCALE, TIES, (42113, "s", 0, "-3.4028234663852886e+38")]
    function = table(geotiff(tmp_path, tiles, tags, shape=(16, 32), dtype="float32", tile=(16, 16)))
    assert (function.given[:16] == 1).all() and np.isnan(function.given[16:]).all()


def test_a_small_gap_in_an_even_map_is_found(tmp_path):
    values = np.ones((40, 60))
    values[31, 17] = 0
    path = geotiff(tmp_path, values, [(33550, "d", 3, (0.5, 0.5, 0)), TIES])
    with pytest.raises(InputError, match="has gaps"):
        pfem.solve(strip(path, missing=0))


def test_a_map_in_other_coordinates_is_refused(tmp_path):
    path, box = esri(tmp_path, CORNERS + VALUES), ((10, 40), (0, 10))
    with pytest.raises(InputError, match="covers 100 to 130 by 200 to 220"):
        pfem.solve(strip(path, box))
    tiled = pfem.solve(strip(path, box, interpolation="nearest", beyond="repeat")).quantities["q"]
    assert tiled.mean == pytest.approx(1 / (1 / 4 + 1 / 5 + 1 / 6))


def test_a_map_need_only_cover_the_region_that_uses_it(tmp_path):
    case = strip(esri(tmp_path, CORNERS + VALUES), ((0, 130), (200, 210)), interpolation="nearest")
    found = pfem.solve(case | {"regions": {"fill": {"where": "x < 100", "conductivity": 10}}}).quantities["q"]
    assert found.mean == pytest.approx(1 / (1 + 1 / 4 + 1 / 5 + 1 / 6))


@pytest.mark.parametrize("kind", ["esri", "geotiff"])
def test_a_damaged_raster_is_read_or_refused(tmp_path, kind):
    path = esri(tmp_path, CORNERS + VALUES) if kind == "esri" else geotiff(tmp_path, compression="lzw")
    rng, data, refused = np.random.default_rng(0), path.read_bytes(), 0
    for trial in range(400):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256) if kind == "geotiff" else rng.choice(list(b"09 .,-e\nx"))
        path.write_bytes(damaged if trial % 10 else data[: rng.integers(len(data) - 2)])
        try:
            assert np.isfinite(table(path).values).all() and trial % 10
        except InputError:
            refused += 1
    assert 40 <= refused < 400

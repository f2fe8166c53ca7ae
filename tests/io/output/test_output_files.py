"""VTU, PVD, CSV and JSON, read back by other programs' readers."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

from pfem.io.output.tables import to_json, write_csv, write_json
from pfem.io.output.vtk_xml import write_pvd, write_vtu

ODD = 'Béton & <acier> "λ"'


def strip_of_triangles(count):
    points = np.random.default_rng(0).random((3, count + 2)).T
    return points, (np.arange(3)[:, None] + np.arange(count)).astype(np.int32).T


def read_with_vtk(path):
    reader = vtkXMLUnstructuredGridReader()
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutput()


@pytest.mark.parametrize("count", [1, 70_000])
def test_vtk_reads_everything_back(count, tmp_path):
    points, cells = strip_of_triangles(count)
    point_data = {ODD: points[:, 1].astype(">f4"), "mean": points[:, 0]}
    cell_data = {"region": np.arange(count), "flux": points[2:], "odd": np.arange(count) % 2 == 1}
    write_vtu(tmp_path / "a.vtu", points, cells, 5, point_data, cell_data, {ODD: 7})
    grid = read_with_vtk(tmp_path / "a.vtu")
    np.testing.assert_array_equal(vtk_to_numpy(grid.GetPoints().GetData()), points)
    np.testing.assert_array_equal(vtk_to_numpy(grid.GetCells().GetConnectivityArray()), cells.ravel())
    assert (grid.GetNumberOfCells(), grid.GetCellType(count - 1), grid.GetCellSize(count - 1)) == (count, 5, 3)
    for found, data in ((grid.GetPointData(), point_data), (grid.GetCellData(), cell_data)):
        for name, values in data.items():
            np.testing.assert_array_equal(vtk_to_numpy(found.GetArray(name)), values)
    assert grid.GetPointData().GetScalars().GetName() == "mean"
    assert grid.GetFieldData().GetArray(ODD).GetValue(0) == 7


@pytest.mark.parametrize("count", range(1, 13))
def test_meshio_reads_the_file(count, tmp_path):
    points, cells = strip_of_triangles(count)
    data = {f"sample_{i}": points[:, 0] + i for i in range(12)}
    write_vtu(tmp_path / "a.vtu", points, cells, 5, data, {"region": np.arange(count)}, field_numbers={ODD: 7})
    mesh = meshio.read(tmp_path / "a.vtu")
    np.testing.assert_array_equal(mesh.points, points)
    np.testing.assert_array_equal(mesh.cells_dict["triangle"], cells)
    np.testing.assert_equal(mesh.point_data, data)
    assert mesh.field_data[ODD] == [7]


def test_data_of_the_wrong_length_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="mean"):
        write_vtu(tmp_path / "a.vtu", *strip_of_triangles(2), 5, {"mean": np.zeros(3)}, {})


def test_a_series(tmp_path):
    write_pvd(tmp_path / "a.pvd", [(np.int64(0), f"runs/{ODD}.vtu"), (2.5, Path("runs") / "b.vtu")])
    found = [
        (float(step.get("timestep")), step.get("file"))
        for step in ElementTree.parse(tmp_path / "a.pvd").iter("DataSet")
    ]
    assert found == [(0, f"runs/{ODD}.vtu"), (2.5, "runs/b.vtu")]


def test_csv_keeps_text_as_text_and_numbers_exact(tmp_path):
    rows = [{"=name": "-x + 1", "value": np.float64(-0.1) - 0.2}, {"=name": ODD, "value": None, "cells": (4, 8)}]
    write_csv(tmp_path / "a.csv", rows)
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as file:
        found = list(csv.reader(file))
    assert found == [["'=name", "value", "cells"], ["'-x + 1", "-0.30000000000000004", ""], [ODD, "", "[4, 8]"]]


def test_json_is_strict(tmp_path):
    data = {ODD: np.array([1.5, np.nan]), np.int64(3): (np.float32(0.5), -np.inf, np.True_), "file": Path("a")}
    write_json(tmp_path / "a.json", data)
    expected = {ODD: [1.5, None], "3": [0.5, None, True], "file": "a"}
    assert json.loads((tmp_path / "a.json").read_text()) == json.loads(to_json(data)) == expected

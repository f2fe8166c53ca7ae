"""The sensor table, as people and programs save it."""

import numpy as np
import pytest

import pfem
from pfem import InputError
from pfem.case.csv_table import CsvTable
from pfem.case.schema import Measurements
from pfem.case.sensor_table import read_sensor_table

SAME_TABLE = {
    "commented out": "x,y,value\n0.25,0.5,1234.5\n#0,1,7\n#####\n1,0,-3\n",
    "plain": "x,y,value\n0.25,0.5,1234.5\n1,0,-3\n",
    "semicolons": "\ufeffLogger 7;;\r\n;;\r\nX; Y; Value\r\n0,25;0,5;1234,5\r\n;;\r\n1;0;-3\r\n",
    "tabs": "VALUE\tnote\tY\tX\n1234,5\tok, dry\t0,5\t0,25\n\n-3\t\t0\t1",
    "quoted": '"x","y","value"\r"0,25","0,5","1.234,5"\r"1","0","−3"\r',
    "thousands": 'x,y,value\n.25,5e-1,"1,234.5"\n+1,0.,-3.000\n',
    "blanks": "# x value y, roughly\n# x  y  value [K]\n  0.25  0.5  1234.5\n  1     0    -3\n",
    "units": "x (m),y [m],Value / °C,\nm,m,°C,\n0.25,0.5,1234.5,\n1,0,-3,\nEnd of log\n",
    "totals": "sep=;\nid;x;y;value\nA;0.25;0.5;1 234.5\nid;x;y;value\n# moved\nB;1;0;-3\nAverage;0.625;0.25;615.75\n",
}


def read(folder, text, noise=0.1):
    path = folder / "sensors.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_sensor_table(Measurements(file=path, noise=noise), 2)


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_spellings_of_one_table(tmp_path, text):
    table = read(tmp_path, text)
    assert (table.points.tolist(), table.readings.tolist()) == ([[0.25, 0.5], [1, 0]], [1234.5, -3])


def test_names_rows_and_noise(tmp_path):
    table = read(tmp_path, "Run 3\n\nSensor,x,y,value,Std,°C\nTC1,0,0,1,0.5,\n\n,1,1,2,,\n".encode("cp1252"))
    assert (table.names, table.rows, table.noise.tolist()) == (["TC1", "row 6"], [4, 6], [0.5, 0.1])
    assert table.unused == ["°C"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_names_are_not_garbled(tmp_path, encoding):
    table = read(tmp_path, "name;x;y;value\nSüd – Tür;0;0;1\nCœur €;1;1;2\n".encode(encoding))
    assert table.names == ["Süd – Tür", "Cœur €"]
    assert ["Windows-1252" in note for note in table.notes] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize("name", ["#1", "#1a", "#2 north", "Mean 2", "Summit", "####"])
def test_a_name_that_is_no_comment_and_no_total(tmp_path, name):
    table = read(tmp_path, f"name,x,y,value\n{name},0,0,1\n\nname,x,y,value\nB,1,1,2\n")
    assert (table.names, table.notes) == ([name, "B"], [])


@pytest.mark.parametrize("row", ["Mean,0,0,1", "#TC1,0,0,1", "//A,0,0,1", "A,,,", "A", "A,?,?,broken", "A;0;0;1"])
def test_a_skipped_row_is_named(tmp_path, row):
    table = read(tmp_path, "name,x,y,value\n" + "# a remark\n" * 20 * ("0,0" in row) + f"{row}\nB,1,1,2\n")
    assert table.names == ["B"] and f"'{row.split(',')[0]}" in table.notes[0]


def test_readings_above_the_headings_are_named(tmp_path):
    table = read(tmp_path, "x,y,value\n0,0,1\nx,y,value,std\n1,1,2,0.1\n")
    assert table.rows == [4] and "2 (above the headings" in table.notes[0]


def test_any_headings_can_be_asked_for():
    text = "# T [K]  k\n 300  1,5\n# 350  9\n 400  2,25\n"
    table = CsvTable(text, ["T", "k"], (), None, max_rows=9)
    table.add_rows(text)
    assert [[table.number(row, name) for name in "Tk"] for row in table.rows] == [[300, 1.5], [400, 2.25]]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x;y;value\n1;2;1,234\n", 1.234),
        ("x;y;value\n0,5;0,5;1.234\n", 1234),
        ("x\ty\tvalue\n0,5\t2\t1,234\n", 1.234),
        ("x;y;value\n0,5;2;1.234\n1;1;1.234,5\n", 1234),
    ],
)
def test_other_numbers_settle_an_ambiguous_one(tmp_path, text, value):
    assert read(tmp_path, text).readings[0] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,value\n0,0,1\n\n1,1,\n", "row 4: value is missing"),
        ("x,y,value\n0,0,1\n1,1\n", "row 3: value is missing"),
        ("x,y,value\n0,0,NaN\n", "row 2: value is missing.*NaN"),
        ("x,y,value\n0,0,1\n#N/A,#N/A,#N/A\n", "row 3: x is missing"),
        ("name,x,y,value\nMean,0,0,1\n", "no readings.*Mean"),
        ("", "no column 'value'"),
        ("name,x,y,value\n#1,0,0,1\n#2,0,0,\n", "row 3: value is missing"),
        ("x,y,value\n####,0,1\n", "row 2: x is missing"),
        ("x,y,value\n0,0,12 V\n", "row 2: value is '12 V'"),
        ("x,y,value\n0,0,1e999\n", "row 2: value is '1e999'"),
        ("x,y,value,std\n0,0,1,-0.5\n", "row 2: std is -0.5"),
        ("x,y,value,std\n0,0,1,0\n", "row 2: std is 0"),
        ("x,y,value\n0,5,0,5,1,2\n", "row 2: .*decimal commas"),
        ("x;y;value\n0,5;0.5;1.234\n", "row 2: .*1.234 or 1234"),
        ("x\ty\tvalue\n1\t2\t1,234\n", "row 2: .*1.234 or 1234"),
        ('x,y,value,note\n0,0,1,"open\n1,1,2,\n', "row 2: .*quotation mark"),
        ("x,value\n0,1\n", "no column 'y'"),
        ("x,y,T\n0,0,1\n", r"row 1 \(x, y, T\) has no column 'value'"),
        ("x,y,VALUE,Value\n0,0,1,2\n", "2 columns 'value'"),
        ("x,y,value\n", "no readings"),
        (b"PK\x03\x04\x14\x00\x06\x00", "workbook"),
        pytest.param("x,y,value\n" + "0,0,1\n" * 10_001, "10,000", id="too many"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_the_noise_must_be_given(tmp_path):
    with pytest.raises(InputError, match=r"measurements\.noise"):
        read(tmp_path, SAME_TABLE["plain"], noise=None)


def square(folder, text):
    (folder / "sensors.csv").write_text(text)
    return {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": [2, 2]},
        "equation": {"conductivity": 1},
        "boundaries": {"xmin": {"value": 0}},
        "measurements": {"file": str(folder / "sensors.csv"), "noise": 0.1},
    }


@pytest.mark.parametrize(("row", "place"), [("40,0.5,0,1", "40, 0.5, 0"), ("0.5,0.5,0.2,1", "0.5, 0.5, 0.2")])
def test_a_sensor_outside_the_mesh(tmp_path, row, place):
    with pytest.raises(InputError, match=rf"sensors\.csv: row 3: the sensor at \({place}\) is outside"):
        pfem.solve(square(tmp_path, f"x,y,z,value\n1,1,0,0\n{row}\n"))


@pytest.mark.parametrize("is_fitted", [False, True])
def test_no_data_is_never_fitted(tmp_path, is_fitted):
    case = square(tmp_path, "x,y,value\n1,0,0.5\n1,0.5,-9999\n1,1,0.5\n")
    prior = {"distribution": "lognormal", "mean": 1, "std": 0.5} if is_fitted else 1
    with pytest.raises(InputError, match="row 3: value is -9999, which usually stands for no data"):
        pfem.solve(case | {"parameters": {"k": prior}, "equation": {"conductivity": "k", "source": 1}}, jobs=1)


def test_a_skipped_row_reaches_the_summary(tmp_path):
    summary = pfem.solve(square(tmp_path, "name,x,y,value\nA,1,1,0\nMean,1,0,0\n")).summary
    assert any("row 3" in note and "Mean" in note for note in summary["notes"])


def test_a_column_of_zeros_for_z_changes_nothing(tmp_path):
    flat = pfem.solve(square(tmp_path, "x,y,value\n1,1,0.3\n")).field.values
    np.testing.assert_array_equal(pfem.solve(square(tmp_path, "x,y,z,value\n1,1,0,0.3\n")).field.values, flat)

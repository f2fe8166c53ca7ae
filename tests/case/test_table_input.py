"""`[tables]` as users give them."""

import numpy as np
import pytest

import pfem
from pfem.base.expressions import Scope
from pfem.errors import InputError

ROD = {
    "mesh": {"box": [[0, 1]], "cells": 3},
    "equation": {"conductivity": "k(x)"},
    "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}},
    "quantities": {"q": {"inflow": "xmax"}},
}


def table_of(**keys):
    return pfem.load_case(ROD | {"equation": {"conductivity": 1}, "tables": {"k": keys}}).tables["k"].function


def test_points_use_parameters_and_parameters_use_tables():
    tables = {"k": {"points": [[0, "a"], [2, "3 * a"]]}}
    case = pfem.load_case(ROD | {"parameters": {"b": "k(1)", "a": 2}, "tables": tables})
    assert Scope(case.parameters, 1).evaluate(case.parameters["b"]) == 4


def test_an_argument_given_twice_is_a_step():
    table = table_of(points=[[0, 0], [1, 1], [1, 5], [2, 5]])
    assert table(np.array([0.5, 1 - 1e-9, 1, 3])) == pytest.approx([0.5, 1, 5, 5])
    assert table.jumps[0].tolist() == [1] and table.breaks[0].tolist() == [0, 1]


def test_a_grid_whose_axis_falls():
    assert table_of(axes=[[0, 1], [5, 4, 3]], values=[[1, 2, 3], [4, 5, 6]])(1, 3.5) == 5.5


@pytest.mark.parametrize("count", [3, 120])
@pytest.mark.parametrize(
    ("delimiter", "mark", "end"), [(",", ".", ""), (";", ",", ""), ("\t", ".", "# end"), (" ", ".", "")]
)
def test_a_file_in_any_order_and_dialect(tmp_path, count, delimiter, mark, end):
    rng, axis = np.random.default_rng(0), np.arange(count) / 8
    values = rng.random((count, count))
    rows = rng.permutation(np.c_[values.ravel(), np.repeat(axis, count), np.tile(axis, count)]).tolist()
    lines = ["Survey", delimiter.join(["K", "X", "Y"]), *(delimiter.join(map(repr, row)) for row in rows), end]
    (tmp_path / "k.csv").write_bytes("\r\n".join(lines).replace(".", mark).encode("utf-8-sig"))
    np.testing.assert_array_equal(table_of(file=tmp_path / "k.csv", columns=["x", "y", "K"]).values, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,K\n0,0,1\n0,1,1\n1,0,1\n", "no value at 1, 1"),
        ("x,y,K\n0,0,1\n0,0,2\n", "rows 2 and 3 give different values at 0, 0"),
        ("x,y,K\n0,0,1\n1,1,1\n2,2,1\n", "do not fill a grid"),
        ("x,y,K\n0,0,\n", "row 2: K is missing"),
        ("x,K\n0,1\n", "no column 'y'"),
        ("x,y,K\n", "no numbers"),
    ],
)
def test_faults_in_a_file(tmp_path, text, message):
    (tmp_path / "k.csv").write_text(text)
    with pytest.raises(InputError, match=f"tables.k.file: k.csv: .*{message}"):
        table_of(file=tmp_path / "k.csv", columns=["x", "y", "K"])


@pytest.mark.parametrize(("text", "message"), [("k", "is a table"), ("k(x, 1)", "takes 1"), ("kk(x)", "'k'")])
def test_faults_in_a_call(text, message):
    with pytest.raises(InputError, match=message):
        pfem.load_case(ROD | {"equation": {"conductivity": text}, "tables": {"k": {"points": [[0, 1]]}}})


@pytest.mark.parametrize("dim", [1, 2])
def test_the_mesh_is_cut_along_a_thin_layer(dim):
    tables = {"k": {"points": [[0, 1], [0.4, 1e-4], [0.4001, 1]], "interpolation": "previous"}}
    found = pfem.solve(ROD | {"tables": tables, "mesh": {"box": [[0, 1]] * dim, "cells": 3}}).quantities["q"]
    assert found.mean == pytest.approx(1 / 1.9999)

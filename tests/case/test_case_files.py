"""Loading cases: as people save them, with overrides, and with mistakes."""

import copy
import dataclasses
import pickle
import random
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from pfem.case import load_case, parse_setting, parse_variation
from pfem.case.keys import INDEXED, LAYOUT, NAMED
from pfem.case.schema import Discrepancy, Line, Tolerance
from pfem.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

REFERENCE = Path(__file__).parents[2] / "docs" / "case-reference.md"
PLATE = """title = "Wärme"
[parameters]
L = 2
k = 1.5
[mesh]
box = [[0, "L"], [0, 1]]
cells = [8, 8]
cell_type = "quad"
[equation]
conductivity = "k"
source = 1
[boundaries.xmin]
value = 0
[quantities.middle]
point = ["L / 2", 0.5]
"""
BLOCKS = {"size": 0.1, "blocks": [{"region": "a", "box": [[0, 1], [0, 1]]}, {"boundary": "b", "box": [[0, 0], [0, 1]]}]}


def load(folder, text, encoding="utf-8"):
    (folder / "case.toml").write_bytes(text.encode(encoding))
    return load_case(folder / "case.toml")


def plate(overrides):
    return load_case(tomllib.loads(PLATE), overrides)


def normal(mean, std, **more):
    return {"distribution": "normal", "mean": mean, "std": std, **more}


def test_every_table_is_read(tmp_path):
    (tmp_path / "readings.csv").touch()
    more = """
        tolerance = "0.1 %"
        expect = [0, "k"]
        [quantities]
        k.inflow = 3
        late.formula = "early * L"
        early.formula = "middle / 2"
        [measurements]
        file = "readings.csv"
        discrepancy = { length = "L / 4" }
        [lines.across]
        from = [0, 0.5]
        to = ["L", 0.5, 0]
        [sweep]
        "parameters.k" = [1, 2]
        parameters.L = [3]
        boundaries."hot side".Value = [4]
        [propagation]
        max_runs = 1e2
        [output]
        samples = "3"
    """
    case = load(tmp_path, PLATE + more)
    assert (case.mesh.box, case.quantities["middle"].point) == (((0, 2), (0, 1)), (1, 0.5))
    assert (case.quantities["middle"].tolerance, case.quantities["middle"].expect) == (Tolerance(0.001, True), (0, 1.5))
    assert list(case.quantities) == ["middle", "k", "late", "early"] and case.quantities["k"].groups == ("3",)
    assert case.measurements.discrepancy == Discrepancy(length=0.5)
    assert case.lines == {"across": Line((0, 0.5), (2, 0.5), 200)}
    assert case.sweep == {"parameters.k": (1, 2), "parameters.L": (3,), 'boundaries."hot side".value': (4,)}
    assert (case.propagation.max_runs, case.output.samples) == (100, 3)
    assert pickle.loads(pickle.dumps(case)) == load_case(case) == case
    assert load_case(case.written).measurements.file == tmp_path / "readings.csv"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("title", "\ufefftitle"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("1.5", '" 1.50"'),
        ("[8, 8]", '["8", 8.0]'),
        ("[8, 8]", "8"),
        ("[mesh]", "[MESH]"),
        ('cell_type = "quad"', 'Cell-Type = "Quad "'),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_case(old, new, tmp_path):
    clean, saved = load(tmp_path, PLATE), load(tmp_path, PLATE.replace(old, new))
    assert dataclasses.replace(saved, written=clean.written, text=clean.text) == clean


@pytest.mark.parametrize(
    "typed", [r'"meshes\bar.msh"', r'"meshes\tee.msh"', r'"meshes\net.msh"', r"'meshes\bar.msh'", r'"meshes\\bar.msh"']
)
def test_backslashes_in_a_path(typed, tmp_path):
    mesh = tmp_path / "meshes" / typed[-8:-1]
    mesh.parent.mkdir()
    mesh.touch()
    assert load(tmp_path, f"mesh.file = {typed}").mesh.file == mesh


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("source = 1,5", "line 11 .*decimal point"),
        ("source = “x”", "line 11 .*curly"),
        ("source =\u00a01", "line 11 .*no-break"),
        ("source = .5", "line 11 .*0.5"),
        ("source = 2*x", "line 11 .*double quotes"),
        ("source = True", "line 11 .*lower case"),
        (r'source = "meshes\plate.msh"', "line 11 .*backslash"),
        ("[regions.Béton]", "line 11 .*Quote a name"),
        ("[mesh]", "line 11 .*once"),
        ("source = 1\nSource = 2", "equation.source: is given twice"),
        ("source = nan", "equation.source: .*finite"),
        ('source = "inf"', "equation.source: .*finite"),
        ("source = true", "equation.source: must be a number"),
        ('source = "1,5"', "equation.source: .*decimal point"),
        ("sorce = 1", "equation.sorce: .*'source'"),
        ("degree = 2", r"equation.degree: .*belongs in \[mesh\]"),
        pytest.param("source = " + "[" * 5000, ".*nested", id="deep"),
        pytest.param("source = " + "9" * 400, "equation.source: .*finite", id="large"),
    ],
)
def test_a_typing_mistake_is_named(line, message, tmp_path):
    with pytest.raises(InputError, match=f"^case.toml: {message}"):
        load(tmp_path, PLATE.replace("source = 1", line))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named(encoding, tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        load(tmp_path, PLATE, encoding)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"^none.toml: cannot be read"):
        load_case(tmp_path / "none.toml")
    (tmp_path / "Plate.msh").touch()
    with pytest.raises(InputError, match=r"mesh.file: .*'Plate.msh'"):
        load(tmp_path, 'mesh.file = "plat.msh"')


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"parameters.K": 2}, "parameters.K: .*'k'"),
        ({"k": 2}, "k: .*'parameters.k'"),
        ({"parameters.k.low": 2}, "parameters.k.low: .*single value"),
        ({"parameters.k": "L", "parameters.L": "k"}, "parameters.[kL]: .*cycle"),
        ({"parameters.L": normal(2, 0.1), "mesh.cells": "L"}, "mesh.cells: .*uncertain"),
        ({"parameters.L": "x"}, "mesh.box.0.1: .*varies"),
        ({"parameters.k": normal(1, 0)}, "parameters.k.std: "),
        ({"parameters.k": normal(1, 0.1, low=2, high=1)}, "parameters.k.high: "),
        ({"parameters.k": normal(1, 0.1, low=20)}, "parameters.k: .*almost none"),
        ({"parameters.k": normal(1, 0.1, kernel="gaussian")}, "parameters.k.length: is missing"),
        ({"parameters.k": normal(4.7, 1)}, "equation.conductivity: .*1e-6"),
        ({"parameters.k": 0}, "equation.conductivity: .*greater than 0"),
        ({"equation.conductivity": [[1, 2], [2, 1]]}, "equation.conductivity: .*positive definite"),
        ({"equation.conductivity": [[2, 1], [0, 2]]}, "equation.conductivity: .*symmetric"),
        ({"equation.conductivity": [1, 2, 3]}, "equation.conductivity: .*each axis"),
        ({"equation.source": "q * 2"}, "equation.source: .*'q'"),
        ({"equation.source": "1 / 0"}, "equation.source: .*finite"),
        ({"mesh": None}, "mesh: needs one of"),
        ({"mesh.file": "a.msh"}, "mesh: has both"),
        ({"mesh.scale": 2}, "mesh.scale: "),
        ({"mesh.cells": [8]}, "mesh.cells: "),
        ({"mesh.cells.2": 8}, "mesh.cells.2: .*list of 2"),
        ({"mesh.cells.0": 2.5}, "mesh.cells.0: .*whole"),
        ({"mesh.degree": 5}, "mesh.degree: "),
        ({"mesh.box.1": [1, 1]}, "mesh.box.1: "),
        ({"mesh.cell_type": "hex"}, "mesh.cell_type: .*2D"),
        ({"mesh.axisymmetric": True, "mesh.box.0.0": -1}, "mesh.axisymmetric: "),
        ({"mesh": BLOCKS, "mesh.blocks.1.box": [[0, 1]]}, "mesh.blocks.1.box: "),
        ({"mesh": BLOCKS, "mesh.blocks.1.region": "c"}, "mesh.blocks.1: has both"),
        ({"regions.all.source": 1}, "regions.all: .*reserved"),
        ({"boundaries.xmin.influx": 1}, "boundaries.xmin: has both value and influx"),
        ({"boundaries.xmin.ambient": 1}, "boundaries.xmin.ambient: "),
        ({"boundaries.xmax.h": 1}, "boundaries.xmax: .*ambient"),
        ({"boundaries.xmax": {"h": -1, "ambient": 0}}, "boundaries.xmax.h: .*negative"),
        ({"boundaries.xmax": {"resistance": 0, "ambient": 0}}, "boundaries.xmax.resistance: "),
        ({"boundaries.value": 0}, "boundaries.value: .*NAME"),
        ({"solver.policy": "cgg"}, "solver.policy: .*'cg'"),
        ({"solver.prior_scale": 2}, "solver.prior_scale: "),
        ({"solver.error_model": "conditioned", "accuracy.mesh_error": True}, "accuracy.mesh_error: "),
        ({"solver.error_model": "conditioned", "accuracy.tolerance": 1}, "accuracy.tolerance: "),
        ({"accuracy.mesh_error": False, "quantities.middle.tolerance": 1}, "quantities.middle.tolerance: "),
        ({"quantities.middle.point": [1, 0, 5]}, "quantities.middle.point: .*2D"),
        ({"quantities.a.formula": "midle"}, "quantities.a.formula: .*'middle'"),
        ({"quantities.a.formula": "a + 1"}, "quantities.a.formula: .*cycle"),
        ({"quantities.a.formula": "x"}, "quantities.a.formula: .*varies"),
        ({"quantities.a.formula": "k", "quantities.k.max": "all"}, "quantities.a.formula: .*both"),
        ({"lines.a": {"from": [0, 0], "to": [1, 1], "points": 10**7}}, "lines.a.points: "),
        ({"output.samples": 10**6}, "output.samples: "),
        ({"sweep": {"parameters.q": [1]}}, "sweep: parameters.q: "),
        ({"sweep": {"mesh.degree": 2}}, "sweep: mesh.degree: .*list"),
    ],
)
def test_a_bad_case_is_refused_by_its_key(overrides, message):
    with pytest.raises(InputError, match=f"^{message}"):
        plate(overrides)


def test_the_chance_of_a_negative_conductivity():
    assert plate({"parameters.k": normal(4.8, 1)}).uncertain["k"].nominal == 4.8
    assert plate({"parameters.k": normal(1, 1, low=0)}).uncertain["k"].nominal > 1
    tables = tomllib.loads(PLATE)
    tables["parameters"] |= {"a": normal(0, 3), "b": normal(0, 4)}
    assert list(load_case(tables, {"equation.conductivity": "24 + a - b"}).uncertain) == ["a", "b"]
    with pytest.raises(InputError, match="1e-6"):
        load_case(tables, {"equation.conductivity": "23.5 + a - b"})


def test_overrides_change_a_copy_and_take_numpy_values():
    tables = tomllib.loads(PLATE) | {"mesh": BLOCKS}
    before = copy.deepcopy(tables)
    overrides = {
        "mesh.blocks.0.box": (np.array([0, 3]), (0, "L")),
        "Parameters.L": np.float32(4),
        'boundaries."a.b".influx': np.int64(1),
        "solver.error_model": "Conditioned",
        "equation.source": None,
    }
    case = load_case(tables, overrides)
    assert case.mesh.blocks[0].box == ((0, 3), (0, 4)) and case.boundaries["a.b"].influx.text == "1"
    assert case.equation.source is None and case.accuracy.mesh_error is False
    assert load_case(case, {"parameters.L": 5}).quantities["middle"].point == (2.5, 0.5)
    assert tables == before and case.written["parameters"]["L"] == 4


def test_settings_and_variations():
    for text, value in [
        ("2", 2),
        ("cg", "cg"),
        ("[4, 8]", [4, 8]),
        ("x == 0", "x == 0"),
        ("1,5", "1,5"),
        ("1 #2", "1 #2"),
    ]:
        assert parse_setting(f"a.b = {text}") == ("a.b", value)
    assert parse_setting('regions."a=b".source=1') == ('regions."a=b".source', 1)
    assert parse_variation('k=1,[2,3], max(x,y),"a,b",{a=1,b=2}') == (
        "k",
        [1, [2, 3], "max(x,y)", "a,b", {"a": 1, "b": 2}],
    )
    for bad in ("k", "k=", "=1", "k=1,,2", "k=[1,2"):
        with pytest.raises(InputError):
            parse_variation(bad)


def dotted_keys(layout, prefix=()):
    for name, inner in (layout or {}).items():
        key = (*prefix, {NAMED: "k", INDEXED: "0"}.get(name, name))
        yield key
        yield from dotted_keys(inner, key)


def test_any_value_at_any_key_loads_or_is_refused():
    odd = [True, -1, 0, 1e300, 10**400, "", "x", "1%", "\0", [], [[]], [1, [2]], [None], {}, {"a": 1}, [{}], object()]
    rng, keys, outcomes = random.Random(0), list(dotted_keys(LAYOUT)), set()
    for key in keys:
        for value in rng.sample(odd, 9):
            try:
                plate(rng.choice([{}, {"mesh": BLOCKS}, {"mesh": {}}]) | {".".join(key): value})
                outcomes.add("loaded")
            except InputError:
                outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}


def test_the_reference_names_every_key_and_its_example_loads(tmp_path):
    page = REFERENCE.read_text(encoding="utf-8")
    names = {key[-1] for key in dotted_keys(LAYOUT)} - {"k", "0"}
    assert [name for name in names if not re.search(rf"`\[?{name}(`|\]|\.NAME| =)", page)] == []
    assert load(tmp_path, re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]).has_tolerance

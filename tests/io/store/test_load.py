"""Solutions come back from their folders as they were written."""

import json
import shutil
import zipfile
from pathlib import Path

import meshio
import numpy as np
import pytest
import skfem
from matplotlib.figure import Figure

import pfem
from pfem.errors import InputError
from pfem.field import FactorPart, Field
from pfem.field.parts import SumPart
from pfem.io.store import ArchiveReader, ArchiveWriter, read_field, write_field

RELEASED = Path(__file__).parent / "released" / "0.1.0" / "plate"
POINTS = np.random.default_rng(0).random((40, 3))
PLATE = {
    "parameters": {"k": 2.0},
    "tables": {"f": {"points": [[0, 1], [0.3, 4], [1, 0]]}},
    "mesh": {"box": [[0, 1], [0, 1]], "cells": 6},
    "equation": {"conductivity": "k", "source": "f(y)"},
    "regions": {"core": {"where": "x > 0.45 and y > 0.5", "conductivity": 20}},
    "boundaries": {"xmin": {"value": 0}, "xmax": {"h": 3, "ambient": 0}},
    "quantities": {"T": {"point": [1, 0.5], "unit": "K"}, "q": {"inflow": "xmin"}},
    "lines": {"across": {"from": [0, 0.5], "to": [1, 0.5]}},
}
UNCERTAIN = {"distribution": "lognormal", "mean": 2, "std": 0.2}
VARIANTS = {
    "plain": {},
    "large": {"mesh.cells": 90},
    "refined": {"quantities.T.tolerance": "0.1%"},
    "quads": {"mesh.cell_type": "quad", "mesh.degree": 2, "regions": None, "equation.source": 1},
    "hexes": {"mesh": {"box": [[0, 1]] * 3, "cells": 3, "cell_type": "hex"}, "quantities": None, "lines": None},
    "function": {"equation.source": lambda x, y: x * y},
    "length": {"parameters": {"k": lambda: 2}, "quantities.twice.formula": lambda q: 2 * q},
    "contact": {
        "interfaces.joint": {"where": "x == 0.5", "towards": [1, 0], "resistance": 0.1},
        "boundaries.ymax": {"periodic": "ymin"},
        "quantities.T.sensitivity": ["k"],
        "quantities.peak.max": "all",
        "regions": None,
        "equation.source": "x",
    },
    "conditioned": {"solver": {"error_model": "conditioned", "policy": "cg", "maxiter": 5, "prior_scale": 2}},
    "jacobi": {"solver": {"error_model": "conditioned", "prior": "jacobi", "policy": "random", "maxiter": 9}},
    "uncertain": {"parameters.k": UNCERTAIN},
    "measured": {"measurements": {"file": "readings.csv", "noise": 0.002}},
    "calibrated": {"measurements": {"file": "readings.csv", "noise": 0.002}, "parameters.k": UNCERTAIN},
}


def assert_same_field(again, field):
    points = POINTS[:, : field.space.mesh.dim]
    for method in ("mean", "std", "interval", "gradient", "gradient_std"):
        expected = np.array(getattr(field, method)(points))
        np.testing.assert_allclose(getattr(again, method)(points), expected, atol=1e-5 * np.abs(expected).max())
    expected = field.covariance(points, points[::2])
    np.testing.assert_allclose(again.covariance(points, points[::2]), expected, atol=1e-6 * expected.max())


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_comes_back_from_a_moved_folder(variant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = np.random.default_rng(1).random((25, 2))
    readings = pfem.solve(PLATE).field.mean(places) + 0.01 * np.sin(3 * places[:, 0]) + (np.arange(25) == 3)
    np.savetxt("readings.csv", np.c_[places, readings], delimiter=",", header="x,y,value", comments="")
    solution = pfem.solve(pfem.load_case(PLATE, VARIANTS[variant]), jobs=1)
    solution.write("here")
    Path("readings.csv").unlink()
    again = pfem.load(shutil.move("here", "there"))
    assert again.summary == solution.summary and again.quantities == solution.quantities
    assert_same_field(again.field, solution.field)
    grid, written = again.to_meshio(), meshio.read("there/solution.vtu")
    np.testing.assert_array_equal(grid.cells[0].data, written.cells[0].data)
    for name, values in (written.point_data | written.cell_data).items():
        found = (grid.point_data | grid.cell_data)[name]
        np.testing.assert_allclose(found, values, atol=1e-5 * np.abs(values).max(), err_msg=name)
    with zipfile.ZipFile("there/solution.npz") as archive:
        assert str(tmp_path).encode() not in archive.read("index.json")


def test_a_faceted_disc_keeps_its_true_wall_and_the_error_of_its_shape(tmp_path):
    case = {"mesh": {"object": skfem.MeshTri.init_circle(3)}, "equation": {"conductivity": 1, "source": 4}}
    solution = pfem.solve(case | {"boundaries": {"rest": {"value": 0}}})
    solution.write(tmp_path)
    field, again = solution.field, pfem.load(tmp_path).field
    points = np.c_[np.cos(9 * POINTS[:, 0]), np.sin(9 * POINTS[:, 0])] * np.minimum(1.3 * POINTS[:, 1:2], 1)
    assert "shape" in again.parts
    np.testing.assert_allclose(again.mean(points), field.mean(points), atol=1e-12)
    np.testing.assert_allclose(again.std(points), field.std(points), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(again.covariance(points, points), field.covariance(points, points), atol=1e-14)
    np.testing.assert_allclose(again.gradient_std(points), field.gradient_std(points), rtol=1e-6)


def test_pictures_are_the_same(tmp_path):
    solution = pfem.solve(pfem.load_case(PLATE, VARIANTS["function"]))
    solution.write(tmp_path / "first")
    again = pfem.load(tmp_path / "first")
    for draw in (pfem.plot.mean, pfem.plot.std, pfem.plot.model):
        images = [draw(one, Figure().add_subplot()).images[0].get_array() for one in (solution, again)]
        np.testing.assert_array_equal(*images)
    again.write(tmp_path / "second")
    assert_same_field(pfem.load(tmp_path / "second").field, solution.field)


def test_a_run_of_a_sweep(tmp_path):
    case = pfem.load_case(PLATE, {"mesh.cells": 72, "equation.source": 1, "lines": None})
    rows = pfem.sweep(case, {"parameters.k": np.linspace(2, 2.2, 8)}, jobs=1, out=tmp_path, progress=False)
    run = pfem.load(folder := tmp_path / rows[-1]["folder"])
    written = meshio.read(folder / "solution.vtu")
    np.testing.assert_allclose(run.field.std(written.points), written.point_data["std"], rtol=1e-4, atol=1e-10)
    with pytest.raises(InputError, match="is a sweep"):
        pfem.load(tmp_path)


def test_a_mesh_error_that_an_earlier_release_interpolated_between_two_runs(tmp_path):
    fields = [pfem.solve(pfem.load_case(PLATE, {"parameters.k": k})).field for k in (2, 3)]
    between = SumPart([(weight, field.parts["mesh"]) for weight, field in zip((0.25, 0.75), fields, strict=True)])
    with ArchiveWriter(tmp_path / "a.npz") as archive:
        write_field(archive, "u", Field(fields[0].space, fields[0].values, {"mesh": between}))
    found = read_field(ArchiveReader(tmp_path / "a.npz"), "u").variance(POINTS[:, :2])
    variances = [field.variance(POINTS[:, :2]) for field in fields]
    np.testing.assert_allclose(found, 0.25 * variances[0] + 0.75 * variances[1], rtol=1e-4, atol=1e-20)


def test_fields_share_their_mesh_and_a_new_kind_of_part_keeps_its_variance(tmp_path):
    class Bump(FactorPart):
        def factors(self, sites):
            return [(self.space.evaluation(sites) @ self.space.points[:, :1]) ** 2]

    field, bump = pfem.solve(PLATE).field, Bump()
    bump.space = field.space
    fields = {"first": field, "second": Field(field.space, -field.values, {"bump": bump})}
    with ArchiveWriter(tmp_path / "a.npz") as archive:
        for name, one in fields.items():
            write_field(archive, name, one)
    reader = ArchiveReader(tmp_path / "a.npz")
    first, second = (read_field(reader, name) for name in fields)
    assert first.space is second.space
    np.testing.assert_allclose(
        second.covariance(POINTS[:, :2], POINTS[:, :2]), np.outer(*[POINTS[:, 0] ** 2] * 2), atol=1e-12
    )


@pytest.mark.parametrize("name", ["solution.npz", "summary.json"])
def test_damage_gets_one_message(name, tmp_path):
    solution = pfem.solve(PLATE)
    solution.write(tmp_path)
    whole, rng = (tmp_path / name).read_bytes(), np.random.default_rng(0)
    for cut in (0, len(whole) // 2):
        (tmp_path / name).write_bytes(whole[:cut])
        with pytest.raises(InputError, match=f"{name}: is damaged"):
            pfem.load(tmp_path)
    for place in rng.integers(len(whole), size=40 * name.endswith("npz")):
        (tmp_path / name).write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            again = pfem.load(tmp_path)
        except InputError:
            continue
        np.testing.assert_array_equal(again.field.std(POINTS[:, :2]), solution.field.std(POINTS[:, :2]))
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"{name}: is missing"):
        pfem.load(tmp_path)


def test_what_is_no_solution(tmp_path):
    with pytest.raises(InputError, match="no folder of results"):
        pfem.load(tmp_path / "nothing")
    (row,) = pfem.sweep(PLATE, {"parameters.k": [1]}, jobs=1, out=tmp_path, fields=False, progress=False)
    with pytest.raises(InputError, match="without its field"):
        pfem.load(tmp_path / row["folder"])


@pytest.mark.parametrize("folder", [RELEASED, *sorted(RELEASED.glob("runs/*"))], ids=lambda folder: folder.name)
def test_results_of_the_first_release(folder):
    old, written = pfem.load(folder), meshio.read(folder / "solution.vtu")
    assert old.summary == json.loads((folder / "summary.json").read_bytes())
    for name, entry in old.summary["quantities"].items():
        found = old.quantities[name]
        assert [found.mean, found.std, *found.interval] == pytest.approx(
            [entry["mean"], entry["std"], *entry["interval"]]
        )
    np.testing.assert_allclose(old.field.mean(written.points), written.point_data["mean"], rtol=1e-12)
    np.testing.assert_allclose(old.field.std(written.points), written.point_data["std"], atol=1e-7)
    inside = np.random.default_rng(2).random((2000, 2)) * [0.4, 0.2]
    assert np.sqrt(old.field.variance(inside).mean()) == pytest.approx(old.summary["field"]["std"], rel=0.2)
    assert set(old.to_meshio().point_data) == set(written.point_data)
    np.testing.assert_array_equal(old.to_meshio().cell_data["flux"], written.cell_data["flux"])
    assert pfem.plot.std(old, Figure().add_subplot()).images and pfem.plot.budget(old, Figure().add_subplot())
    with pytest.raises(InputError, match="Solve the case again"):
        old.field.covariance(inside[:2], inside[:2])


def test_a_result_that_keeps_its_shape_error_at_nodes_and_no_degrees(tmp_path):
    folder = RELEASED.parents[1] / "0.2.0" / "disc"
    old, written = pfem.load(folder), meshio.read(folder / "solution.vtu")
    assert old.summary == json.loads((folder / "summary.json").read_bytes())
    np.testing.assert_allclose(old.field.std(written.points), written.point_data["std"], rtol=1e-4, atol=1e-9)
    old.write(tmp_path, report=True)
    assert pfem.load(tmp_path).quantities == old.quantities

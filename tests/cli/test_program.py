"""`pfem solve`, `check` and `mesh`, as users run them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from mesh_writing import write_gmsh
from published import CASES
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkFiltersParallel import vtkIntegrateAttributes
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

from pfem.cli import main
from pfem.io.output.digits import with_bar

SLAB = """
mesh = { box = [[0, 2], [0, 1]], cells = [4, 3] }
equation = { conductivity = 2, source = 3 }
boundaries.xmin.value = 1
quantities.far = { point = [2, 0.5], unit = "K" }
"""


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def slab(tmp_path):
    (tmp_path / "slab.toml").write_text(SLAB)
    return tmp_path / "slab.toml"


def settings(*texts):
    return [word for text in texts for word in ("--set", text)]


def results_of(case):
    return {path: path.read_bytes() for path in case.with_suffix(".results").iterdir()}


def read_grid(path):
    reader = vtkXMLUnstructuredGridReader()
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutput()


def test_the_terminal_shows_the_model_the_bars_and_the_balance(slab):
    done = run("solve", slab)
    assert done.exit_code == 0
    for words in ("[0, 2] x [0, 1], area 2", "83.3% of the surface", "far", "from mesh", "(source)", "(imbalance)"):
        assert words in done.stdout
    summary = json.loads((slab.with_suffix(".results") / "summary.json").read_text())
    low, high = summary["quantities"]["far"]["interval"]
    assert low < 4 < high and summary["boundaries"]["xmin"]["inflow"] == pytest.approx(-6)
    assert json.loads(run("solve", slab, "--json").stdout) == summary


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(("cell_type", "dim"), [("line", 1), ("triangle", 2), ("quad", 2), ("tet", 3), ("hex", 3)])
def test_vtk_reads_interpolates_and_integrates_the_field(cell_type, dim, degree, tmp_path):
    (tmp_path / "c.toml").write_text(f"""
        mesh = {{ box = {[[0, 2]] * dim}, cells = 2, refine = 1, cell_type = "{cell_type}", degree = {degree} }}
        equation.conductivity = 2
        boundaries.rest.value = "1 + 3*x"
        output.samples = 2
        """)
    assert run("solve", tmp_path / "c.toml").exit_code == 0
    grid, integral = read_grid(tmp_path / "c.results" / "solution.vtu"), vtkIntegrateAttributes()
    cell, place = grid.GetCell(1), [0.0] * 3
    weights = [0.0] * cell.GetNumberOfPoints()
    cell.EvaluateLocation(reference(0), [0.1, 0.2, 0.3], place, weights)
    nodes = [cell.GetPointId(index) for index in range(len(weights))]
    for name in ("mean", "sample_001"):
        assert vtk_to_numpy(grid.GetPointData().GetArray(name))[nodes] @ weights == pytest.approx(1 + 3 * place[0])
    if (cell_type, degree) != ("line", 2):  # VTK's integration skips quadratic lines
        integral.SetInputData(grid)
        integral.Update()
        assert integral.GetOutput().GetPointData().GetArray("mean").GetValue(0) == pytest.approx(4 * 2**dim)
    flux = vtk_to_numpy(grid.GetCellData().GetArray("flux"))
    np.testing.assert_allclose(flux, np.tile([-6, 0, 0], (len(flux), 1)), atol=1e-6)


def test_a_part_that_was_not_computed_is_left_out(slab):
    summary = json.loads(run("solve", slab, "--json", *settings("accuracy.mesh_error=false")).stdout)
    data = read_grid(slab.with_suffix(".results") / "solution.vtu").GetPointData()
    assert data.HasArray("std_solver") and not data.HasArray("std_mesh")
    assert "std_mesh" not in summary["quantities"]["far"] and "leave out the mesh error" in summary["notes"][0]


@pytest.mark.parametrize(
    ("setting", "status"),
    [("solver.maxiter=1", 0), ("quantities.far.expect=[3, 5]", 0), ("quantities.far.expect=[5, 6]", 3)],
)
def test_exit_statuses(slab, setting, status):
    assert run("solve", slab, *settings(setting)).exit_code == status
    assert (slab.with_suffix(".results") / "solution.vtu").is_file()


@pytest.mark.parametrize("command", ["solve", "check"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (["equation.conductivity=x - 1"], "equation.conductivity"),
        (["equation.conductivity=[[1, 2], [2, 1]]"], "positive definite"),
        (["equation.source=log(x - 3)"], "equation.source"),
        (["boundaries.xmin={ influx = 1 }"], "nothing fixes the level"),
        (["boundaries.xmx.value=0"], "Did you mean 'xmax'"),
        (["boundaries.edge.where=x == 0", "boundaries.edge.influx=1"], "one condition"),
        (["boundaries.edge.where=x > 5", "boundaries.edge.influx=1"], "boundaries.edge"),
        (["regions.a={where='x<1', source=1}", "regions.b={where='x<2', source=2}"], "source"),
        (["quantities.far.point=[3, 0]"], "quantities.far.point"),
        (["lines.cut={ from = [5, 5], to = [6, 6] }"], "lines.cut"),
        (["mesh.cells=[100000, 100000]"], "limit"),
        (["mesh.refine=40"], "mesh.refine"),
        (["mesh.cells=[100, 100]", "solver.policy=random"], "maxiter"),
    ],
)
def test_bad_input_is_named_and_earlier_results_stay(slab, command, changes, words):
    run("solve", slab)
    earlier = results_of(slab)
    done = run(command, slab, *settings(*changes))
    assert done.exit_code == 2 and done.stderr.startswith("Error: slab.toml: ") and words in done.stderr
    assert results_of(slab) == earlier


def test_a_run_that_cannot_fit_is_refused(slab, monkeypatch):
    monkeypatch.setattr("pfem.base.memory.cgroup_limits", lambda: [10**9])
    done = run("solve", slab, *settings("mesh.cells=[2000, 2000]"))
    assert done.exit_code == 2 and "GB of memory" in done.stderr


def test_check_and_mesh_write_nothing(slab):
    assert "The case is valid" in run("check", slab).stdout and list(slab.parent.iterdir()) == [slab]
    found = json.loads(run("mesh", CASES.parent / "meshes" / "iso10211_case2.msh", "--json").stdout)
    assert found["measure"] == pytest.approx(0.5 * 0.0475) and found["boundaries"]["interior"] == pytest.approx(0.5)


def test_flat_facets_on_a_round_wall_get_a_note(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    fan = [[24, corner, (corner + 1) % 24] for corner in range(24)]
    write_gmsh(tmp_path, [*zip(np.cos(angles), np.sin(angles), strict=True), (0, 0)], ("disc", "triangle", fan))
    (tmp_path / "c.toml").write_text('mesh.file = "part.msh"\nequation.conductivity = 1\nboundaries.rest.value = 0')
    assert 'mesh.shape = "faceted"' in run("solve", tmp_path / "c.toml").stdout


def test_help_loads_no_numerics():
    command = [sys.executable, "-X", "importtime", "-m", "pfem", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "solve" in done.stdout and "click" in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize(
    ("value", "half_width", "text"),
    [
        (17.48517, 1.567, "17.5 ± 1.6"),
        (18.253756, 0.000791, "18.25376 ± 0.00080"),
        (11120.4, 1632, "11100 ± 1700"),
        (-1e-6, 0.5, "0.00 ± 0.50"),
        (-0.00110417, 3.6e-7, "(-1.10417 ± 0.00036)e-3"),
        (0.14057682, 3.8e-7, "0.14057682 ± 3.8e-07"),
        (3.14159e-9, 2.01e-12, "(3.1416 ± 0.0021)e-9"),
    ],
)
def test_a_bar_is_rounded_up_and_the_value_to_match(value, half_width, text):
    assert with_bar(value, half_width) == text


def test_a_disk_that_fills_leaves_the_earlier_results(slab):
    resource = pytest.importorskip("resource")
    run("solve", slab)
    earlier = results_of(slab)
    done = subprocess.run(
        [sys.executable, "-m", "pfem", "solve", slab, *settings("mesh.refine=4")],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr and results_of(slab) == earlier


@pytest.mark.filterwarnings("error")
def test_a_formula_that_divides_by_zero_diverges_without_a_warning(slab):
    done = run("solve", slab, *settings('quantities.ratio.formula="far / (far - far)"'))
    assert done.exit_code == 0 and "ratio diverges" in done.stdout

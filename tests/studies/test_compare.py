"""`pfem compare`, against dense algebra, in Chromium and in ParaView."""

import csv
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from viewers import chromium, open_page, pixels, pvpython

from pfem import pls
from pfem.cli import main
from pfem.studies.spectrum import spectrum_of

CASES = Path(__file__).parents[2] / "cases"
IN_PARAVIEW = """
import json, sys
from paraview import simple
reader, found = simple.OpenDataFile(sys.argv[1]), {}
for time in reader.TimestepValues:
    reader.UpdatePipeline(time)
    found[int(time)] = {name: reader.PointData[name].GetRange()[1] for name in reader.PointData.keys()}
print(json.dumps(found))
"""


def compare(case, out, *words):
    return CliRunner().invoke(main, ["compare", str(CASES / case), "--out", str(out), *words])


@pytest.fixture(scope="module")
def classroom(tmp_path_factory):
    out = tmp_path_factory.mktemp("classroom")
    assert compare("classroom.toml", out, "--policies", "cg, coordinate").exit_code == 0
    return out


def test_the_table_is_that_of_conditioning_on_the_actions(classroom):
    A, b = 3 * (2 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1)), np.full(5, 2 / 3)
    krylov = np.column_stack([b, A @ b, A @ A @ b])
    with open(classroom / "compare.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["policy"], int(row["step"])) for row in rows] == [
        *(("cg", step) for step in range(4)),
        *(("coordinate", step) for step in range(6)),
    ]
    for row in rows:
        S = (krylov if row["policy"] == "cg" else np.eye(5))[:, : int(row["step"])]
        covariance = np.linalg.inv(A) - S @ np.linalg.solve(S.T @ A @ S, S.T)
        error = np.linalg.norm(covariance @ b) / 5**0.5
        assert float(row["true_error"]) == pytest.approx(error, abs=1e-12)
        assert float(row["conditioned_std"]) ** 2 == pytest.approx(covariance.trace() / 5, abs=1e-12)
        assert 0.9 * error - 1e-12 < float(row["lookahead_std"]) < 1.5 * error + 1e-12
        assert float(row["lookahead_coverage"]) == 1
    assert all(pixels((classroom / name).read_bytes()).std() > 5 for name in ("convergence.png", "spectrum.png"))


def test_the_spectrum_of_a_large_matrix_in_any_units():
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(60, 60))
    A, modes = sp.csr_array(1e-12 * sp.kronsum(line, line)), 2 - 2 * np.cos(np.arange(1, 61) * np.pi / 61)
    exact = 1e-12 * np.sort(np.add.outer(modes, modes).ravel())
    found = spectrum_of(A, pls.multigrid(A))
    ratios = found.values / exact[found.ranks.astype(int) - 1]
    assert 0 < found.exact < len(ratios)
    assert ratios[[*range(found.exact), -1]] == pytest.approx(1, rel=1e-3)
    assert ratios == pytest.approx(1, rel=0.25)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--policies", "cg,rnadom"], "Did you mean 'random'"),
        (["--set", "mesh.cells=[100002]"], "up to 100,000 unknowns"),
        (["--set", "mesh.cells=[1]"], "every node has a fixed value"),
        (["--set", "equation.source=0"], "every unknown is zero"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, words, cause):
    done = compare("classroom.toml", tmp_path / "out", *words)
    assert done.exit_code == 2 and cause in done.stderr and not (tmp_path / "out").exists()


def test_the_steps_play_in_paraview(classroom, tmp_path):
    (tmp_path / "read.py").write_text(IN_PARAVIEW)
    steps = pvpython(tmp_path / "read.py", classroom / "coordinate.pvd")
    assert list(steps) == list("012345")
    assert [steps["0"][name] for name in ("mean", "error", "std")] == pytest.approx([0, 1, 0.5**0.5])
    assert [steps["5"][name] for name in ("mean", "error", "std", "lookahead_std")] == pytest.approx(
        [1, 0, 0, 0], abs=1e-7
    )


def test_the_band_closes_and_the_map_fades_as_the_slider_moves(classroom, tmp_path):
    def choose(value):
        browser.find_element("css selector", f"input[value={value}]").click()

    def slide(key):
        browser.find_element("id", "step").send_keys(getattr(keys.Keys, key))
        return browser.find_element("id", "readout").text

    def look(name):
        return pixels(browser.find_element("id", name).screenshot_as_png)

    def band_share():
        return (np.abs(look("curves") - [204, 227, 240]).max(axis=2) < 4).mean()

    keys = pytest.importorskip("selenium.webdriver.common.keys")
    with chromium() as browser:
        open_page(browser, classroom / "compare.html")
        choose("coordinate")
        shares = [band_share()]
        for step in range(1, 6):
            assert slide("RIGHT").startswith(f"Step {step}")
            shares.append(band_share())
        assert shares[0] > 0.4 and (np.diff(shares) < 0).all() and shares[-1] < 0.005
        choose("cg")
        assert slide("END").startswith("Step 3, its last") and band_share() > 0.1
        choose("lookahead")
        assert band_share() < 0.005

        assert compare("plate.toml", tmp_path, "--policies", "pcg", "--maxiter", "6").exit_code == 0
        open_page(browser, tmp_path / "compare.html")
        start, before = look("std").mean(), look("other")
        assert slide("END").startswith("Step 6, its last")
        assert start < 60 and look("std").mean() > 200 and np.abs(look("other") - before).mean() > 30
        choose("error")
        assert look("other").mean() > 200

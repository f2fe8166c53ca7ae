"""The field given readings, against dense Gaussian algebra and known truths."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from experiments import block, hot_spot, lognormal, measured, noisy, normal, parabola, rod, scatter, score, sine
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import pfem
from pfem.studies.calibration import discrepancy, posterior

CASES = Path(__file__).parents[3] / "cases"
FIXED = {"kernel": "matern52", "std": 0.2, "length": 0.3}


def test_a_linear_model_gives_gaussian_process_regression(tmp_path):
    """With no `value` boundary, u = a + the discrepancy."""
    points, grid, noise = scatter(9, 1), np.linspace(0, 1, 401)[:, None], np.linspace(0.03, 0.08, 9)
    readings = noisy(2 + 0.2 * np.sin(7 * points[:, 0]), noise)
    case = rod({"a": normal(1, 2)}, 1, 0) | {"boundaries": {"rest": {"h": 1, "ambient": "a"}}}
    quantities = {"at": {"point": [0.5]}, "mean": {"average": "all"}, "gap": {"formula": "at - mean"}}
    quantities |= {"top": {"max": "all"}}
    solution = measured(tmp_path, case, points, readings, noise, FIXED, quantities=quantities)

    def kernel(a, b):
        s = 5**0.5 * np.abs(a - b.T) / 0.3
        return 4 + 0.04 * (1 + s + s**2 / 3) * np.exp(-s)

    inverse = np.linalg.inv(kernel(points, points) + noise**2 * np.eye(9))
    mean = 1 + kernel(grid, points) @ inverse @ (readings - 1)
    covariance = kernel(grid, grid) - kernel(grid, points) @ inverse @ kernel(points, grid)
    field, found = solution.field, solution.quantities
    np.testing.assert_allclose(field.mean(grid), mean, atol=0.002)
    np.testing.assert_allclose(field.covariance(grid, grid[::9]), covariance[:, ::9], atol=0.02 * covariance.max())
    np.testing.assert_allclose(field.variance(grid), covariance.diagonal(), rtol=0.02)
    draws = field.sample(grid[::20], 4000, 0)
    np.testing.assert_allclose(np.cov(draws.T), covariance[::20, ::20], atol=0.08 * covariance.max())
    at, average = np.eye(401)[200], np.trapezoid(np.eye(401), dx=1 / 400)
    for name, weights in {"at": at, "mean": average, "gap": at - average}.items():
        std = np.sqrt(weights @ covariance @ weights)
        assert found[name].mean == pytest.approx(weights @ mean, abs=0.03 * std)
        assert found[name].std == pytest.approx(std, rel=0.02)
    tops = np.random.default_rng(0).multivariate_normal(mean, covariance, 4000, method="eigh").max(axis=1)
    assert (found["top"].mean, found["top"].std) == pytest.approx((tops.mean(), tops.std()), abs=0.08 * tops.std())
    z = inverse @ (readings - 1) / np.sqrt(inverse.diagonal())
    np.testing.assert_allclose([sensor["z"] for sensor in solution.summary["sensors"]], z, atol=1e-4)


@pytest.mark.parametrize("error_model", ["lookahead", "conditioned"])
def test_readings_condition_the_belief_of_a_stopped_solver(tmp_path, error_model):
    case = block(2, 5) | {"solver": {"policy": "cg", "maxiter": 2, "error_model": error_model}}
    case |= {"accuracy": {"mesh_error": False}, "quantities": {"at": {"point": [0.3, 0.4]}, "sum": {"integral": "all"}}}
    points, grid = scatter(6, 2), np.vstack([[0.3, 0.4], scatter(20, 2, seed=1)])
    before, after = pfem.solve(case), measured(tmp_path, case, points, sine(points), 0.1)
    prior = before.field
    gain = prior.covariance(grid, points) @ np.linalg.inv(prior.covariance(points, points) + 0.01 * np.eye(6))
    mean = prior.mean(grid) + gain @ (sine(points) - prior.mean(points))
    variance = prior.variance(grid) - (gain * prior.covariance(grid, points)).sum(axis=1)
    np.testing.assert_allclose([after.field.mean(grid), after.field.variance(grid)], [mean, variance], rtol=1e-6)
    assert (after.quantities["at"].mean, after.quantities["at"].std ** 2) == pytest.approx((mean[0], variance[0]))
    assert abs(after.quantities["sum"].mean - 4 / np.pi**2) < 2 * after.quantities["sum"].std
    assert after.quantities["sum"].std < before.quantities["sum"].std


def test_readings_that_tell_nothing_change_nothing(tmp_path):
    quantities = {"at": {"point": [0.3, 0.4]}, "sum": {"integral": "all"}, "out": {"inflow": "xmin"}}
    case, grid = block(2, 4, 1) | {"quantities": quantities}, scatter(20, 2)
    before, after = pfem.solve(case), measured(tmp_path, case, grid[:3], np.zeros(3), 1e5)
    np.testing.assert_allclose(after.field.std(grid), before.field.std(grid), rtol=1e-6)
    for name, quantity in before.quantities.items():
        assert (after.quantities[name].mean, after.quantities[name].std) == pytest.approx(
            (quantity.mean, quantity.std), rel=1e-5
        )
    close = np.vstack([grid[:4], grid[:4] + 0.03]).clip(0, 1)
    covariance = after.field.covariance(close, close)
    np.testing.assert_allclose(np.cov(after.field.sample(close, 3000, 0).T), covariance, atol=0.1 * covariance.max())


@pytest.mark.parametrize(
    ("dim", "cells", "count", "k"), [(1, 8, 25, lognormal(2, 1)), (2, 8, 80, 2.5), (3, 4, 200, 2.5)]
)
def test_missing_physics_is_corrected_with_honest_bars(tmp_path, dim, cells, count, k):
    points = scatter(count, dim)
    solution = measured(tmp_path, block(dim, cells, k=k), points, noisy(hot_spot(points), 0.01), 0.01, True)
    coverage, width = score(solution.field, hot_spot, dim)
    assert coverage >= 0.85 and width <= 3
    assert all(sensor["used"] for sensor in solution.summary["sensors"])
    assert solution.field.std([[0, 0.37, 0.61][:dim]]) < 1e-12


def test_a_wrong_model_without_the_discrepancy_is_pointed_out(tmp_path):
    points = scatter(25, 1)
    summary = measured(tmp_path, block(1, 8), points, noisy(hot_spot(points), 0.01), 0.01).summary
    assert any("bars are too narrow" in note for note in summary["notes"])
    assert all(sensor["used"] for sensor in summary["sensors"]) and any(
        sensor["disagrees"] for sensor in summary["sensors"]
    )


def test_the_bars_allow_that_a_sensor_left_out_was_right(tmp_path):
    points = np.linspace(0.05, 0.95, 13)[:, None]
    readings = noisy(4 * parabola(points), 0.005) + 0.3 * (np.arange(13) == 4)
    solution = measured(
        tmp_path, rod({"k": 2.5}), points, readings, 0.005, True, quantities={"sum": {"integral": "all"}}
    )
    low, high = solution.field.interval(points)
    assert not solution.summary["sensors"][4]["used"]
    assert low[4] < readings[4] - 0.3 < readings[4] < high[4] and np.delete(high - low, 4).max() < 0.02
    assert solution.quantities["sum"].std > 0.005


def test_the_shortcuts_for_many_sensors_and_nodes(tmp_path, monkeypatch):
    points, grid = scatter(1000, 2), scatter(300, 2, seed=1)
    field = measured(tmp_path, block(2, 8), points, noisy(hot_spot(points), 0.01), 0.01, True).field
    coverage, width = score(field, hot_spot, 2)
    assert coverage >= 0.85 and width <= 3
    exact = field.std(grid)
    monkeypatch.setattr(posterior, "_EXACT_WORK", 0)
    monkeypatch.setattr(discrepancy, "_EXACT_DRAWS", 0)
    ratios = field.std(grid[:30]) / exact[:30]
    assert 1 - 1e-9 < ratios.min() < ratios.max() < 1.02
    assert np.linalg.norm(field.sample(grid, 100, 0).std(axis=0)) == pytest.approx(np.linalg.norm(exact), rel=0.1)


def point_arrays(path):
    reader = vtkXMLUnstructuredGridReader()
    reader.SetFileName(str(path))
    reader.Update()
    data, points = reader.GetOutput().GetPointData(), vtk_to_numpy(reader.GetOutput().GetPoints().GetData())
    return points, {data.GetArrayName(i): vtk_to_numpy(data.GetArray(i)) for i in range(data.GetNumberOfArrays())}


def test_the_shipped_case_and_its_files(tmp_path):
    runpy.run_path(CASES / "make_readings.py")["write_readings"]("plate_sensors", tmp_path)
    shipped = (CASES / "plate_sensors.csv").read_text()
    assert (tmp_path / "plate_sensors.csv").read_text() == shipped and "SYNTHETIC" in shipped
    solution = pfem.solve(pfem.load_case(CASES / "plate_sensors.toml", {"propagation.order": 2}), jobs=1)
    for name, truth in {"k": 45, "h": 25}.items():
        low, high = solution.summary["parameters"][name]["interval"]
        assert low < truth < high < 1.2 * low
    solution.write(tmp_path / "out")
    points, arrays = point_arrays(tmp_path / "out" / "solution.vtu")
    np.testing.assert_allclose(arrays["mean"], solution.field.mean(points))
    np.testing.assert_allclose(arrays["std"], solution.field.std(points), atol=1e-9)
    parts = [arrays[f"std_{part}"] for part in ("solver", "mesh", "inputs", "propagation", "discrepancy")]
    np.testing.assert_allclose(np.linalg.norm(parts, axis=0), arrays["prior_std"])
    assert np.abs(arrays["prior_mean"] - arrays["mean"]).max() > 1
    points, arrays = point_arrays(tmp_path / "out" / "sensors.vtu")
    np.testing.assert_allclose(arrays["prediction"], solution.field.mean(points))
    assert (
        arrays["reading"][16] == 45.23 and np.flatnonzero(arrays["disagrees"]).tolist() == [16] and arrays["z"][16] > 10
    )

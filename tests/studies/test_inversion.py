"""Random fields that are fitted to readings, against the dense algebra of a Gaussian process and real solves."""

from types import SimpleNamespace

import meshio
import numpy as np
import pytest

import pfem
from pfem.base.parallel.pool import WorkerPool
from pfem.case import load_case
from pfem.model.prepare import prepare
from pfem.studies.inversion.linear import Solves
from pfem.studies.inversion.unknowns import Unknowns
from pfem.studies.result import Execution

LENGTH, NOISE = 0.3, 2e-3
SITES = np.array([0.15, 0.3, 0.45, 0.6, 0.72, 0.85])
FINE = (np.arange(400) + 0.5) / 400
FIELD = {"distribution": "normal", "mean": 1, "std": 1, "kernel": "matern32", "length": LENGTH}
TRUTH = 1 + np.sin(5 * FINE)


def matern(points, others):
    distances = 3**0.5 * np.abs(points[:, None] - others) / LENGTH
    return (1 + distances) * np.exp(-distances)


def green(points):
    """Return the weights of a source in the temperatures of a rod whose ends are held at zero."""
    return np.minimum(points[:, None], FINE) * (1 - np.maximum(points[:, None], FINE)) / len(FINE)


def green_in_time(points, times):
    waves = np.pi * np.arange(1, 200)
    growth = -np.expm1(-(waves**2) * times[:, None]) / waves**2
    return 2 * (np.sin(waves * points[:, None]) * growth) @ np.sin(waves[:, None] * FINE) / len(FINE)


FLOW = -(1 - FINE)[None] / len(FINE)  # the inflow at x = 0


def conditioned(rows, readings, noise):
    """Return the mean and the covariance of the source, given readings with these weights."""
    prior = matern(FINE, FINE)
    gain = np.linalg.solve(rows @ prior @ rows.T + np.diag(np.ones(len(rows)) * noise**2), rows @ prior).T
    return 1 + gain @ (readings - rows.sum(axis=1)), prior - gain @ rows @ prior


def rod(readings=None, **tables):
    case = {
        "parameters": {"s": FIELD},
        "mesh": {"box": [[0, 1]], "cells": 32, "degree": 2},
        "equation": {"conductivity": 1, "source": "s"},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 0}},
        "quantities": {"q": {"inflow": "xmin"}},
    }
    if readings is not None:
        case["measurements"] = {"data": {"x": SITES, "value": readings}, "noise": NOISE}
    return case | tables


def assert_matches(quantity, row, mean, covariance):
    std = float(np.sqrt(row @ covariance @ row.T).item())
    assert quantity.mean == pytest.approx((row @ mean).item(), abs=0.15 * std)
    assert quantity.std == pytest.approx(std, rel=0.12)


@pytest.fixture(scope="module")
def fitted():
    readings = green(SITES) @ TRUTH
    mean, covariance = conditioned(green(SITES), readings, NOISE)
    case = rod(readings)
    case["quantities"]["is_large"] = {"formula": f"q < {(FLOW @ mean - np.sqrt(FLOW @ covariance @ FLOW.T)).item()}"}
    return SimpleNamespace(solution=pfem.solve(case, jobs=1), mean=mean, covariance=covariance)


def test_a_source_has_the_posterior_of_a_gaussian_process(fitted):
    field, stds = fitted.solution.inputs["s"], np.sqrt(fitted.covariance.diagonal())
    assert np.abs((field.mean(FINE[:, None]) - fitted.mean) / stds).max() < 0.15
    assert field.std(FINE[:, None]) == pytest.approx(stds, rel=0.12)
    assert_matches(fitted.solution.quantities["q"], FLOW, fitted.mean, fitted.covariance)


def test_the_solution_and_a_probability_follow_from_the_fitted_field(fitted):
    points = np.array([0.07, 0.38, 0.93])
    stds = np.sqrt((green(points) @ fitted.covariance @ green(points).T).diagonal())
    assert np.abs((fitted.solution.field.mean(points[:, None]) - green(points) @ fitted.mean) / stds).max() < 0.2
    assert fitted.solution.field.std(points[:, None]) == pytest.approx(stds, rel=0.2)
    assert fitted.solution.quantities["is_large"].mean == pytest.approx(0.1587, abs=0.04)


def test_samples_have_the_covariance_of_the_posterior(fitted):
    rows = [20, 40, 200]
    samples = fitted.solution.inputs["s"].sample(FINE[rows, None], 2000, rng=1)
    right = fitted.covariance[np.ix_(rows, rows)]
    assert np.cov(samples.T) == pytest.approx(right, abs=0.15 * right.max())


def test_a_fitted_field_is_written_and_loaded(fitted, tmp_path):
    fitted.solution.write(tmp_path / "out")
    field, loaded = fitted.solution.inputs["s"], pfem.load(tmp_path / "out").inputs["s"]
    assert loaded.interval(FINE[:, None])[1] == pytest.approx(field.interval(FINE[:, None])[1], rel=1e-5)
    grid = meshio.read(tmp_path / "out" / "solution.vtu")
    assert grid.point_data["s.std"].ravel() == pytest.approx(field.std(grid.points[:, :1]), rel=1e-4)


def test_a_reading_of_a_flow_counts_beside_the_sensors():
    rows = np.vstack([green(SITES), FLOW])
    case = rod(green(SITES) @ TRUTH)
    case["measurements"]["quantities"] = {"q": {"value": (FLOW @ TRUTH).item(), "std": NOISE}}
    case["quantities"]["other"] = {"inflow": "xmax"}
    found, posterior = pfem.solve(case, jobs=1).quantities, conditioned(rows, rows @ TRUTH, NOISE)
    assert_matches(found["q"], FLOW, *posterior)
    assert_matches(found["other"], FLOW[:, ::-1], *posterior)


def test_a_faulty_sensor_is_named_and_left_out():
    readings = green(SITES) @ TRUTH + 0.3 * (np.arange(6) == 2)
    solution, sound = pfem.solve(rod(readings), jobs=1), np.arange(6) != 2
    assert [one["used"] for one in solution.summary["sensors"]] == sound.tolist()
    assert_matches(solution.quantities["q"], FLOW, *conditioned(green(SITES[sound]), readings[sound], NOISE))


def test_noise_that_is_understated_is_widened_and_no_sensor_is_blamed():
    sites, noise = np.linspace(0.03, 0.97, 30), 10 * NOISE
    readings = green(sites) @ TRUTH + noise * np.random.default_rng(0).standard_normal(30)
    solution = pfem.solve(rod(measurements={"data": {"x": sites, "value": readings}, "noise": NOISE}), jobs=1)
    right = np.sqrt(FLOW @ conditioned(green(sites), readings, noise)[1] @ FLOW.T).item()
    assert all(one["used"] for one in solution.summary["sensors"])
    assert solution.quantities["q"].std == pytest.approx(right, rel=0.3)


PLACES = {
    "conductivity": {"equation.conductivity": "f"},
    "tensor": {"equation.conductivity": ["f", 2]},
    "nonlinear": {"equation.conductivity": "f + u**2"},
    "reaction": {"equation.reaction": "f"},
    "advection": {"equation.advection": ["f", 0]},
    "value": {"boundaries.xmin.value": "f"},
    "influx": {"boundaries.ymax.influx": "f"},
    "film": {"boundaries.xmax.h": "f", "boundaries.xmax.ambient": "f"},
    "sheet": {"boundaries.ymax.sheet": {"conductivity": "f", "thickness": 0.3}},
    "joint": {"regions.a": {"where": "x < 0.5"}, "regions.b": {"where": "x > 0.5"}}
    | {"interfaces.joint": {"between": ["a", "b"], "conductance": "f"}},
}


@pytest.mark.parametrize("place", PLACES)
def test_the_slopes_from_adjoints_are_those_of_real_solves(place):
    case = {
        "parameters": {"f": FIELD | {"distribution": "lognormal", "length": 0.6}},
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 6, "degree": 2},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"xmin": {"value": 0}, "xmax": {"h": 2, "ambient": 1}},
        "quantities": {"held": {"inflow": "xmin"}, "film": {"inflow": "xmax"}, "ratio": {"formula": "held / film"}},
        "measurements": {"data": {"x": [0.3, 0.8], "y": [0.9, 0.4], "value": 1}, "noise": 1},
    }
    model = prepare(load_case(case, PLACES[place]))
    unknowns = Unknowns(model)
    scores, change = unknowns.sample(2, np.random.default_rng(0))
    with WorkerPool(Execution(1)) as workers:
        solves = Solves(model, unknowns, workers, lambda _: None)
        linear, (below, above) = (
            solves.linearised(scores),
            solves.attempts(scores + 1e-4 * np.outer([-1, 1], change), ""),
        )
    for slopes, rise in zip(
        (linear.rows @ change, linear.response(change[None])[0]), map(np.subtract, above, below), strict=True
    ):
        assert slopes == pytest.approx(rise / 2e-4, abs=0.02 * np.abs(rise / 2e-4).max())


def test_a_source_is_fitted_to_readings_in_time():
    points, times = np.tile(SITES[::2], 2), np.repeat([0.02, 0.1], 3)
    rows = green_in_time(points, times)
    case = rod(time={"end": 0.1, "initial": 0}, quantities={"T": {"point": [0.9]}})
    case["equation"]["capacity"] = 1
    case["measurements"] = {"data": {"x": points, "time": times, "value": rows @ TRUTH}, "noise": NOISE}
    found = pfem.solve(case, jobs=1).quantities["T"]
    assert_matches(found, green_in_time(np.array([0.9]), np.array([0.1])), *conditioned(rows, rows @ TRUTH, NOISE))


def test_a_conductivity_is_fitted_beside_a_number_in_a_nonlinear_model():
    """With k = K(x) (1 + u), the potential u + u²/2 grows with the resistance from the held end."""
    resistances = np.exp(-0.6 * np.sin(5 * FINE))
    potentials = 1.3 * np.interp(SITES, np.linspace(0, 1, 401), np.append(0, resistances.cumsum() / 400))
    case = rod(np.sqrt(1 + 2 * potentials) - 1, quantities={"T": {"point": [1]}})
    case["parameters"] = {
        "K": FIELD | {"distribution": "lognormal", "std": 0.6},
        "g": {"distribution": "normal", "mean": 1.2, "std": 0.1},
    }
    case["equation"], case["boundaries"]["xmax"] = {"conductivity": "K * (1 + u)"}, {"influx": "g"}
    solution = pfem.solve(case, jobs=1)
    (low, high), (least, most) = solution.inputs["K"].interval(FINE[:, None]), solution.quantities["T"].interval
    assert np.mean((low < 1 / resistances) & (1 / resistances < high)) > 0.95
    assert np.median(high / low) < 1.8  # the prior's is 8.8
    assert least < np.sqrt(1 + 2.6 * resistances.mean()) - 1 < most < least + 0.25  # no sensor sees the last seventh
    assert np.percentile(solution.draws["g"], 2.5) < 1.3 < np.percentile(solution.draws["g"], 97.5)


def test_the_next_sensor_is_the_one_that_narrows_the_target_most():
    readings = green(SITES) @ TRUTH
    (placed,) = pfem.solve(rod(readings, placement={"count": 1, "target": "q", "noise": NOISE})).summary["placement"]

    def std_with(place):
        rows = green(np.append(SITES, place))
        return np.sqrt(FLOW @ conditioned(rows, rows @ TRUTH, NOISE)[1] @ FLOW.T).item()

    assert std_with(placed["point"][0]) < 1.01 * min(map(std_with, np.linspace(0.02, 0.98, 25)))
    assert placed["std"] == pytest.approx(std_with(placed["point"][0]), rel=0.1)


class Frame:
    """What the data frames of pandas and polars have in common."""

    def __init__(self, **columns):
        self.columns, self._values = list(columns), columns

    def __getitem__(self, name):
        return self._values[name]


@pytest.mark.parametrize("form", ["frame", "records"])
def test_readings_in_memory_give_what_their_file_gives(form, tmp_path):
    readings, number = 1.5 * SITES * (1 - SITES), {"s": {"distribution": "normal", "mean": 2, "std": 1}}
    np.savetxt(tmp_path / "a.csv", np.column_stack([SITES, readings]), delimiter=",", header="x,T", comments="")
    data = Frame(x=SITES, T=readings) if form == "frame" else np.rec.fromarrays([SITES, readings], names="x,T")
    spec = {"noise": NOISE, "columns": {"value": "T"}, "discrepancy": False}
    stored, given = (
        pfem.solve(rod(parameters=number, measurements=spec | source), jobs=1)
        for source in ({"file": tmp_path / "a.csv"}, {"data": data})
    )
    given.write(tmp_path / "out")
    assert pfem.load(tmp_path / "out").draws["s"] == pytest.approx(stored.draws["s"])
    assert given.draws["s"].mean() == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    ("measurements", "message"),
    [
        ({"data": {"x": [0.1, 0.2], "value": [1]}}, "measurements.data: needs flat columns of one length"),
        ({"data": "heads.csv"}, "measurements.data: must be a data frame"),
        ({"data": {"x": [3.0], "value": [1]}}, "measurements.data: row 2: .* outside the mesh"),
        ({"data": {"x": [0.5], "value": [1]}, "file": "a.csv"}, "has both file and data"),
        ({"data": {"x": [0.5], "value": [1]}, "discrepancy": True}, "cannot be told apart from a random field"),
        ({"data": {"x": [0.5], "value": [1]}, "quantities": {"Q": {"value": 1, "std": 1}}}, "no quantity 'Q'"),
    ],
)
def test_bad_readings_are_refused_with_their_cause(measurements, message):
    with pytest.raises(pfem.InputError, match=message):
        pfem.solve(rod(measurements={"noise": NOISE} | measurements))

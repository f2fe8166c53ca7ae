"""Models whose mean and reference could share an error: breaks in u, corners, fine detail and rare inputs."""

import numpy as np
import pytest
from bars import assert_covers
from engineering_models import engineering_model
from experiments import lognormal, measured
from judging import judge_field, trials
from problems import ell
from scipy.special import erfc

import pfem
from pfem.base.expressions import Scope
from pfem.base.expressions.python_values import FunctionValue
from pfem.fem.coefficients import CONDUCTING, Coefficient
from pfem.fem.problem import Problem
from pfem.fem.terms import Diffusion
from pfem.mesh.cells import TET, TRIANGLE
from pfem.mesh.geometry import CellPoints
from pfem.mesh.grids import box_mesh

ROD = {"mesh": {"box": [[0, 1]], "cells": 3}, "boundaries": {"xmin": {"value": 0}, "xmax": {"value": 1}}}


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        ("bump_in_k_of_u", 5000),
        ("hot_area", 1),
        ("hot_area", 40340),  # the level nearly follows the lines of the rule
        ("hot_area", 70152),  # the kinks of a steep ramp are no jumps
        ("hot_area", 110191),  # a thin band turns inside a cell, and its derivative is the difference of its two halves
        pytest.param("hot_area", 80099, marks=pytest.mark.slow),  # the same in 3D
        ("heated_patch", 100060),  # cells that are 400 times longer than they are high pass under a small heater
        ("probe_near_an_electrode", 100194),  # grading would keep the angle of a sliver
        ("point_wells", 110488),  # the same at a source
        pytest.param("stopped_well", 100351, marks=pytest.mark.slow),  # the source swamps the energy of the reference
        ("lagged_vessel", 110322),  # a point on the wall of a cell that is bent by more than it is thick
        ("bump_in_a_film", 1),
        ("steep_film", 1),
        pytest.param("quench", 60239, marks=pytest.mark.slow),  # its peak lies in a step between two breaks
        pytest.param("quench", 61109, marks=pytest.mark.slow),  # the whole body passes a kink in its capacity
        ("thawed_core", 61134),  # the mean and the reference misplace the front alike
        ("time_to_reach", 1),
        ("dose_in_a_window", 1),
        ("dose_in_a_window", 50004),  # most pieces of time are those that land on the window
        ("dose_in_a_window", 60067),  # two runs read the same wrong peak between their samples
        pytest.param("hot_insert", 50035, marks=pytest.mark.slow),  # the insert is one cell thick
        pytest.param("hot_insert", 90160, marks=pytest.mark.slow),  # both runs swing below the initial state
        ("formula_in_kelvin", 1),
        pytest.param("hottest_wall_changes", 306, marks=pytest.mark.slow),  # in a corner of uniform inputs
        pytest.param("hottest_wall_changes", 5091, marks=pytest.mark.slow),  # far in a normal tail
        pytest.param("rare_exit_gradient", 70020, marks=pytest.mark.slow),  # eight replicates agree by luck
        ("rare_overheating", 1),
        pytest.param("rare_overheating", 40093, marks=pytest.mark.slow),  # the mesh error grows with the load
        ("gradient_in_layers", 278),  # plain layers, with no infinite gradient
        ("gradient_in_layers", 60018),  # the steepest gradient lies in a rare layer
        ("gradient_in_ripples", 221),  # a wave that four even points miss
        ("gradient_in_ripples", 356),  # the reference's maximum falls from round to round
        ("blunt_wedge", 136),  # three degrees from flat, and infinite
        ("blunt_wedge", 5095),  # two degrees the other way, and zero
        ("force_on_an_edge", 1),
        ("force_on_an_edge", 80351),  # finite, by a power of r of 0.005
        ("probe_near_a_corner", 1),
        ("probe_near_a_corner", 90263),  # the corner is two degrees from flat
        ("vertex_of_a_notch", 1),
        ("radiating_fin", 1052),  # coarse cells take it below absolute zero
        ("steep_conductivity", 1),
        ("steep_conductivity", 60145),  # a quadratic on the given cells would swing past a pole
        ("steep_conductivity", 60232),  # so would the reference
        ("probe_near_an_electrode", 60372),  # its value is small beside the error elsewhere
        ("strata_in_parallel", 60398),  # the harmonic mean cancels the error of the quadrature
        pytest.param("manufactured", 60324, marks=pytest.mark.slow),  # an average over time, where the error is zero
        pytest.param("radius_of_lagging", 60355, marks=pytest.mark.slow),  # no design holds on the given cells
        ("lagged_pipe", 70387),  # a loose response to the shape is far off in the flow through the steel
        pytest.param("bump_in_space", 90003, marks=pytest.mark.slow),  # a sheet that stays thinner than the reference
        pytest.param("manufactured", 90078, marks=pytest.mark.slow),  # the cells' errors cancel in an average in time
        pytest.param("manufactured", 140308, marks=pytest.mark.slow),  # the error of a flow passes through zero
        pytest.param("hottest_wall_changes", 140116, marks=pytest.mark.slow),  # the miss starts far from the corner
        pytest.param("bump_in_k_of_u", 140100, marks=pytest.mark.slow),  # the mean's adjoint is exact
        pytest.param(
            "bump_in_k_of_u", 150360, marks=pytest.mark.slow
        ),  # a window in kelvin, whose edges are rounded by more than a share of the range
        ("quench", 150426),  # the highest sample lies just beside a narrow peak
        ("dose_in_a_window", 200198),  # the peak lies midway between two samples that are about as high
        ("small_changes", 200083),  # u is exact but at its front, and its response is not
        ("bump_in_space", 170403),  # a weight is thinner than the reference's cells, which all lie alike across it
        pytest.param(
            "hottest_wall_changes", 170206, marks=pytest.mark.slow
        ),  # the expansion is worse at the limit than beyond it
        pytest.param("hottest_wall_changes", 170356, marks=pytest.mark.slow),  # so is its correction
        pytest.param("thawed_core", 110012, marks=pytest.mark.slow),  # a derivative through a kink
        ("thawed_core", 150272),  # the first reference finds a fiftieth of the error in a derivative
        pytest.param("thermostat", 180268, marks=pytest.mark.slow),  # the same at a switched source
        ("daily_wave", 91078),  # its lag lies at the end of the period
        ("iron_ring", 30048),  # some chunks of cells have no iron
        pytest.param("layered_ground", 30057, marks=pytest.mark.slow),  # the top layer carries far beyond the box
        pytest.param("related_inputs", 30080, marks=pytest.mark.slow),  # the regression is filtered
    ],
)
def test_every_number_lies_inside_its_bar(family, seed):
    found = trials(seed, family)
    assert found and not [str(one) for one in found if one.error_in_stds > 1.96 or one.is_met_falsely]


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        ("plies", 107),  # they differ only off the diagonal
        pytest.param("plies", 111, marks=pytest.mark.slow),
        ("plies", 80175),  # a laminate is neither of the two means
        ("plies", 80465),  # the averages of its entries make no valid tensor
        ("plies", 6),  # an angle turns them
        ("wave_over_layers", 1),  # layers make a scalar conductivity anisotropic
        ("steep_conductivity", 80242),  # the mean and the reference are both flat over half of the wall
        ("thermostat", 60376),  # the mean is exact but for the place of the front
    ],
)
def test_the_band_covers_the_field(family, seed):
    _, case, right = engineering_model(seed, family)
    assert judge_field(pfem.solve(case), right).is_sound


def _layered(**tables):
    """A square of 400 layers across x, in which K is 10 and 1 in turn."""
    points = np.c_[np.arange(400) / 400, np.where(np.arange(400) % 2, 1, 10)].tolist()
    case = {"mesh": {"box": [[0, 1], [0, 1]], "cells": 12}, "quantities": {"flow": {"inflow": "xmin"}}}
    return pfem.solve(case | {"tables": {"K": {"points": points, "interpolation": "previous"}}} | tables)


def test_layers_store_by_their_arithmetic_mean_and_conduct_across_by_their_harmonic_one():
    time, walls = {"end": 0.05, "initial": 0}, {"xmin": {"value": 1}}
    equation, probe = {"conductivity": "K(x)", "capacity": "K(x)"}, {"probe": {"point": [0.2, 0.5]}}
    found = _layered(equation=equation, boundaries=walls, time=time, quantities=probe).quantities["probe"]
    assert_covers(found, erfc(0.1 / (0.05 / 0.55 / 5.5) ** 0.5), 2.5)


def test_a_flux_that_layers_drive_passes_through_them_in_series():
    walls = {"xmin": {"value": 0}, "xmax": {"value": 0}}
    found = _layered(equation={"conductivity": "K(x)", "imposed_flux": ["K(x)", 0]}, boundaries=walls)
    assert_covers(found.quantities["flow"], 1 / 0.55, 4.5)


@pytest.mark.slow
def test_layers_whose_conductivity_grows_in_time_are_averaged_too():
    equation, time = {"conductivity": "K(x) * (1 + t)", "capacity": 1e-6}, {"end": 1, "initial": 0}
    mesh = {"box": [[0, 1]] * 3, "cells": 3}
    found = _layered(mesh=mesh, equation=equation, boundaries=ROD["boundaries"], time=time)
    assert_covers(found.quantities["flow"], -2 / 0.55, 4.5)


def test_the_mean_square_gradient_in_layers_of_a_high_contrast_has_a_bar_of_its_own_size():
    """The gradient in each layer is the harmonic mean over its conductivity."""
    layers, quantities = np.where(np.arange(300) % 2, 1, 100), {"square": {"average": "all", "of": "gradient^2"}}
    table = {"points": np.c_[np.arange(300) / 300, layers].tolist(), "interpolation": "previous"}
    case = {"mesh": {"box": [[0, 1], [0, 1]], "cells": 20}, "tables": {"K": table}, "quantities": quantities}
    found = pfem.solve(ROD | case | {"equation": {"conductivity": "K(x)"}}).quantities["square"]
    assert_covers(found, np.mean(1 / layers**2) / np.mean(1 / layers) ** 2, 5)


@pytest.mark.slow
def test_a_source_that_no_sample_can_find_is_refused():
    equation = {"conductivity": 1, "source": "1e9 * exp(-((x + 0.3 * y - 0.5137) / 1e-9)^2)"}
    with pytest.raises(pfem.InputError, match=r"equation\.source may have a feature near .* too thin to resolve"):
        pfem.solve(ROD | {"mesh": {"box": [[0, 1]] * 3, "cells": 3}, "equation": equation})


@pytest.mark.slow
def test_the_rule_for_a_thin_shell_has_an_error_though_the_field_is_exact():
    found = trials(130081, "hot_area", degrees=(0, 0))
    assert found and not [str(one) for one in found if one.error_in_stds > 1.96 or one.is_met_falsely]


def test_one_thin_barrier_is_not_taken_for_a_laminate():
    equation = {"conductivity": lambda x: np.where(abs(x - 0.43) < 1e-3, 1e-3, 1.0)}
    found = _layered(mesh={"box": [[0, 1], [0, 1]], "cells": 11}, equation=equation, boundaries=ROD["boundaries"])
    flow = found.quantities["flow"]
    assert abs(flow.mean + 1 / 2.998) == pytest.approx(flow.std, rel=0.05)


def test_stripes_in_a_sheet_conduct_in_series():
    walls = ROD["boundaries"] | {"ymin": {"sheet": {"conductivity": "K(x)", "thickness": 1}}}
    found = _layered(mesh={"box": [[0, 1]] * 3, "cells": 2}, equation={"conductivity": 1e-6}, boundaries=walls)
    assert_covers(found.quantities["flow"], -1 / 0.55, 4.5)


@pytest.mark.parametrize("normal", [(0.6, 0.8), (0.48, 0.64, -0.6)])
def test_the_reference_finds_the_tensor_of_slanting_layers(normal):
    """A laminate conducts by the harmonic mean across its layers, and by the arithmetic one along them."""
    dim, poor, good = len(normal), 1.0, 9.0

    def layers(x, y, z=0.0):
        return np.where((normal[0] * x + normal[1] * y + normal[-1] * z) * 301 % 1 < 0.5, poor, good)

    problem = Problem(
        box_mesh([[0, 1]] * dim, [3] * dim, (TRIANGLE, TET)[dim - 2]),
        (Diffusion(Coefficient(FunctionValue(layers).expression("k", "xyz"[:dim]), sign=CONDUCTING)),),
        scope=Scope({}, dim),
        is_reference=True,
    )
    across = np.outer(normal, normal)
    laminate = 2 / (1 / poor + 1 / good) * across + (poor + good) / 2 * (np.eye(dim) - across)
    cells = np.arange(problem.mesh.n_cells)
    found = problem.integrand(CellPoints(problem.mesh, cells, problem.mesh.kind.centre[None])).diffusion
    assert found.mean(axis=(2, 3)) == pytest.approx(laminate, abs=0.05)


def test_a_radiating_fin_whose_layer_is_far_thinner_than_its_cells_is_solved():
    """The flow into a long fin is the root of 2 k times the integral of the loss over u."""
    case = {
        "mesh": {"box": [[0, 10], [0, 10]], "cells": [2, 40], "degree": 1},
        "equation": {"conductivity": 3, "source": "-1e-5 * (u^4 - 50^4)"},
        "boundaries": {"xmin": {"value": 1200}},
        "quantities": {"flow": {"inflow": "xmin"}},
    }
    solution = pfem.solve(case)
    assert "thinner at the walls" in " ".join(solution.summary["notes"])
    assert_covers(solution.quantities["flow"], 10 * (6e-5 * ((1200**5 - 50**5) / 5 - 50**4 * 1150)) ** 0.5, 0.1)


@pytest.mark.parametrize("sensors", [0, 200])
def test_the_band_covers_the_field_right_up_to_a_corner(tmp_path, sensors):
    def truth(points):
        x, y = points.T
        return np.hypot(x, y) ** (2 / 3) * np.cos(2 / 3 * np.arctan2(-x - y, y - x))

    def around(radii):
        angles = rng.uniform(0, 1.5 * np.pi, len(radii))
        return radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]

    rng, walls = np.random.default_rng(0), {"rest": {"value": "hypot(x, y)^(2/3) * cos(2/3 * atan2(-x - y, y - x))"}}
    case = {"mesh": ell(0.2), "equation": {"conductivity": 1}, "boundaries": walls}
    places, points = around(np.sqrt(rng.random(sensors))), around(np.geomspace(1e-5, 1e-2, 500))
    field = (measured(tmp_path, case, places, truth(places), 1e-7) if sensors else pfem.solve(case)).field
    assert np.mean(np.abs(field.mean(points) - truth(points)) <= 1.96 * field.std(points)) >= 0.9


def test_sharp_readings_leave_the_error_of_the_reference_round_a_corner(tmp_path):
    def truth(points):
        x, y = points.T
        return np.hypot(x, y) ** (2 / 3) * np.cos(2 / 3 * np.arctan2(-x - y, y - x))

    points = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    points, walls = (
        points[(points[:, 0] < 0) | (points[:, 1] > 0)],
        "hypot(x, y)^(2/3) * cos(2/3 * atan2(-x - y, y - x))",
    )
    case = {"mesh": ell(0.5), "equation": {"conductivity": 1}, "boundaries": {"rest": {"value": walls}}}
    field = measured(tmp_path, case, points[:30], truth(points[:30]), 1e-7).field
    scores = np.abs(field.mean(points) - truth(points)) / field.std(points)
    assert np.mean(scores <= 1.96) >= 0.95 and 2 < scores.max() < 7


def test_the_steepest_gradient_in_ripples_has_a_bar_of_its_own_size():
    """The flux is 1, so the gradient is 1 / k. That is at most 1.9, though k rises to 10."""
    case = ROD | {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 8},
        "quantities": {"most": {"max": "all", "of": "gradient"}},
    }
    found = pfem.solve(case | {"equation": {"conductivity": "1 / (1 + 0.9 * sin(1500 * x))"}}).quantities["most"]
    assert_covers(found, 1.9, 2)


def test_the_length_above_a_temperature_is_exact():
    quantities = {"hot": {"integral": "all", "of": "where(u > 0.41, 1, 0)"}}
    found = pfem.solve(ROD | {"equation": {"conductivity": 1}, "quantities": quantities}).quantities["hot"]
    assert_covers(found, 0.59, 1e-10)


def test_a_derivative_follows_a_front():
    """The flow is the integral of k over u, so its derivative by a wall's value is the conductivity there."""
    case = ROD | {"parameters": {"cold": -0.7}, "equation": {"conductivity": "where(u < 0, 3, 1)"}}
    case["boundaries"] = {"xmin": {"value": "cold"}, "xmax": {"value": 1}}
    found = pfem.solve(case | {"quantities": {"q": {"inflow": "xmax", "sensitivity": ["cold"]}}}).quantities
    assert_covers(found["q"], 3.1, 1e-4)
    assert_covers(found["dq/dcold"], -3, 1e-4)


def test_a_front_in_a_tiny_cell_still_moves():
    """With k = 1 below u = at and 1/2 above, the flow through a unit rod from 0 to 100 is (100 + at) / 2."""
    at = 58.045530292456123
    front = at / ((100 + at) / 2)
    ends = [0, 0.3, front - 1e-7, front + 1e-7, 1]
    case = {
        "parameters": {"at": at},
        "mesh": {"blocks": [{"region": f"part{n}", "box": [ends[n : n + 2]]} for n in range(4)], "size": 1},
        "equation": {"conductivity": "where(u > at, 0.5, 1)"},
        "boundaries": {"cold": {"where": "x == 0", "value": 0}, "hot": {"where": "x == 1", "value": 100}},
        "quantities": {"flow": {"inflow": "hot", "sensitivity": ["at"]}},
    }
    assert pfem.solve(case).quantities["dflow/dat"].mean == pytest.approx(0.5, rel=1e-2)


def test_samples_of_a_head_stay_between_the_walls(tmp_path):
    case = ROD | {"parameters": {"k": lognormal(1, 3)}, "equation": {"conductivity": "where(x < 0.5, k, 1)"}}
    solution, points = pfem.solve(case, jobs=1), np.linspace(0, 1, 9)
    solution.write(tmp_path)
    for field in solution.field, pfem.load(tmp_path).field:
        samples = field.sample(points, 2000, 0)
        assert samples.min() > -1e-6 and samples.max() < 1 + 1e-6
        assert samples.std(axis=0)[1:-1] == pytest.approx(field.std(points)[1:-1], rel=0.1)


@pytest.mark.parametrize(("dim", "degree", "sensors"), [(1, 1, 60), (2, 2, 100)])
def test_sharp_readings_narrow_the_mesh_error(tmp_path, dim, degree, sensors):
    rng, wave = np.random.default_rng(1), "*".join(f"sin(pi * {axis})" for axis in "xy"[:dim])
    case = {
        "parameters": {"k": lognormal(1.1, 0.3)},
        "mesh": {"box": [[0, 1]] * dim, "cells": 5, "degree": degree},
        "equation": {"conductivity": "k", "source": f"{dim} * pi^2 * {wave}"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"fitted": {"formula": "k"}},
    }
    places, points = rng.uniform(0.02, 0.98, (sensors, dim)), rng.random((500, dim))
    readings = np.sin(np.pi * places).prod(axis=1) + 1e-5 * rng.normal(size=sensors)
    solution = measured(tmp_path, case, places, readings, 1e-5, True)
    error, std = solution.field.mean(points) - np.sin(np.pi * points).prod(axis=1), solution.field.std(points)
    assert np.mean(np.abs(error) <= 1.96 * std) >= 0.9 and np.linalg.norm(std) <= 3 * np.linalg.norm(error)
    assert_covers(solution.quantities["fitted"], 1, 0.01)
    solution.write(tmp_path / "out")
    assert pfem.load(tmp_path / "out").field.std(points) == pytest.approx(std, rel=1e-3)

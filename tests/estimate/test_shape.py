"""The shape's part of the bar, and tolerances on meshes whose facets follow curved walls."""

from math import log, pi

import numpy as np
import pytest
from engineering_models import Dice, engineering_model
from faceted_models import FAMILIES, oval, ring, write_mapped
from mesh_writing import MESHES

import pfem

FLOW = 2 * pi / log(2)


def coax(folder, kind="triangle", counts=(3, 16), order=1, **quantities):
    return {
        "mesh": {"file": str(write_mapped(folder, kind, counts, ring(1, 2), order)), "degree": 2},
        "parameters": {"k": 1},
        "equation": {"conductivity": "k"},
        "boundaries": {"inner": {"value": 1}, "outer": {"influx": -1 / (2 * log(2))}},
        "quantities": {"flow": {"inflow": "inner"}, **quantities},
    }


def assert_true_and_tight(quantity, right):
    assert 0.4 * quantity.std < abs(quantity.mean - right) < 1.96 * quantity.std


@pytest.mark.parametrize(
    ("kind", "order", "degree", "refine"),
    [("triangle", 1, 1, 0), ("quad", 1, 2, 0), ("quad", 1, 2, 2), ("quad", 2, 2, 2)],
)
def test_the_field_bar_covers_the_smooth_solution(kind, order, degree, refine, tmp_path):
    case = coax(tmp_path, kind, order=order)
    case["mesh"] |= {"degree": degree, "refine": refine}
    case["boundaries"]["outer"] = {"value": 0}
    solution, rng = pfem.solve(case), np.random.default_rng(0)
    radius, angle = rng.uniform(1, 2, 2000), rng.uniform(0, 2 * pi, 2000)
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    error, std = solution.field.mean(points) - np.log2(2 / radius), solution.field.std(points)
    assert np.mean(np.abs(error) <= 1.96 * std) >= 0.9 and 0.7 <= np.linalg.norm(std) / np.linalg.norm(error) <= 2
    # The two walls' errors nearly cancel in this flow.
    assert abs(solution.quantities["flow"].mean - FLOW) < 1.96 * solution.quantities["flow"].std
    part, space = solution.field.parts["shape"], solution.field.space
    assert part.node_variance() == pytest.approx(part.variance(space.node_sites()), rel=1e-6, abs=1e-20)


def test_errors_of_opposite_signs_do_not_widen_the_field_bar():
    shell = {"file": str(MESHES / "curved" / "shell_order1.msh"), "degree": 1}
    case = {"mesh": shell, "equation": {"conductivity": 1}, "boundaries": {"in": {"value": 1}, "out": {"value": 0}}}
    field, rng = pfem.solve(case).field, np.random.default_rng(0)
    points, radii = rng.normal(size=(2000, 3)), rng.uniform(1, 2, 2000)
    points *= (radii / np.linalg.norm(points, axis=1))[:, None]
    error, std = field.mean(points) - (2 / radii - 1), field.std(points)
    assert np.mean(np.abs(error) <= 1.96 * std) >= 0.9 and np.linalg.norm(std) < 1.4 * np.linalg.norm(error)


def test_the_area_that_flat_facets_lack_is_counted(tmp_path):
    solution = pfem.solve(coax(tmp_path))
    assert solution.quantities["flow"].mean == pytest.approx(FLOW * np.sinc(1 / 16))
    assert solution.quantities["flow"].parts["shape"] == pytest.approx(FLOW * (1 - np.sinc(1 / 16)), rel=0.1)
    assert any("Taken as curved: 2 circles" in note for note in solution.summary["notes"])


@pytest.mark.parametrize(("kind", "counts", "tolerance"), [("quad", (2, 12), 1e-5), ("tet", (1, 12, 1), 2e-3)])
def test_a_tolerance_refines_onto_the_shape(kind, counts, tolerance, tmp_path):
    case = coax(tmp_path, kind, counts, rim={"average": "outer", "tolerance": tolerance})
    solution = pfem.solve(case)
    assert not solution.summary["unmet"]
    assert abs(solution.quantities["rim"].mean) <= 1.96 * solution.quantities["rim"].std <= tolerance


def test_a_tolerance_beyond_what_the_mesh_tells_is_not_met(tmp_path):
    case = coax(tmp_path, flow={"inflow": "inner", "tolerance": 1e-7})
    case["mesh"]["file"] = str(write_mapped(tmp_path, "quad", [3, 30], oval(1.5, 3)))
    case["boundaries"]["outer"] = {"value": 0}
    solution = pfem.solve(case)
    flow = solution.quantities["flow"]
    assert abs(flow.mean - 2 * FLOW) < 1.96 * flow.std < 0.01 * FLOW and solution.field.space.size < 5000
    assert "more facets" in solution.summary["unmet"][0]


@pytest.mark.parametrize("tolerance", [None, 1e-4])
def test_a_where_and_a_point_are_on_the_true_wall(tolerance, tmp_path):
    case = coax(tmp_path, rim={"point": [2 * np.cos(0.2), 2 * np.sin(0.2)]}, size={"integral": "arc"})
    case["boundaries"]["outer"] = {"value": 1}
    case["boundaries"]["arc"] = {"where": "abs(x^2 + y^2 - 4) < 1e-5 and y > 1"}
    case["quantities"]["size"] |= {"tolerance": tolerance} if tolerance else {}
    found = pfem.solve(case).quantities
    assert found["rim"].mean == pytest.approx(1)
    assert abs(found["size"].mean - 4 * pi / 3) <= 1.96 * found["size"].std < 0.1


def test_flat_walls_have_no_shape_part(tmp_path):
    case = coax(tmp_path)
    case["mesh"]["file"] = str(write_mapped(tmp_path, "quad", [3, 3], lambda s, t: (s + 0.2 * t, t)))
    assert set(pfem.solve(case).quantities["flow"].parts) == {"solver", "mesh"}


def test_with_an_uncertain_input_and_in_a_sweep(tmp_path):
    case = coax(tmp_path, counts=(12, 120), rim={"average": "outer"})
    alone = pfem.solve(case).quantities["flow"].parts["shape"]
    rows = pfem.sweep(case, {"parameters.k": [1, 1.1, 1.2]}, jobs=1, out=False)
    assert [row["flow.std"] for row in rows] == pytest.approx([alone] * 3, rel=0.05)
    case = coax(tmp_path) | {"parameters": {"k": {"distribution": "uniform", "low": 1, "high": 2}}}
    solution = pfem.solve(case, jobs=1)
    assert_true_and_tight(solution.quantities["flow"], FLOW)
    assert solution.field.rms_stds()["std_shape"] > 0


@pytest.mark.parametrize("is_uncertain", [False, True])
def test_with_measurements(is_uncertain, tmp_path):
    radii = np.array([1.2, 1.5, 1.8])
    rows = "".join(f"{0.8 * r},{0.6 * r},{np.log2(2 / r)}\n" for r in radii)
    (tmp_path / "sensors.csv").write_text("x,y,value\n" + rows, encoding="utf-8")
    case = coax(tmp_path, rim={"average": "outer"}, middle={"point": [0, 1.4]})
    case["measurements"] = {"file": str(tmp_path / "sensors.csv"), "noise": 1e-4}
    if is_uncertain:
        case["parameters"]["k"] = {"distribution": "uniform", "low": 0.5, "high": 2}
    found = pfem.solve(case, jobs=1).quantities
    for name, right in (("flow", FLOW), ("rim", 0), ("middle", np.log2(2 / 1.4))):
        assert abs(found[name].mean - right) <= 1.96 * found[name].std


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES)
def test_faceted_models_have_true_bars(family, seed):
    case, right = family(Dice(seed))
    for name, found in pfem.solve(case).quantities.items():
        assert abs(found.mean - right[name]) <= 1.96 * found.std + 1e-10 * abs(right[name])


@pytest.mark.parametrize("seed", [52, 164, 40369])
def test_a_point_where_the_doubts_about_a_free_form_wall_nearly_vanish(seed):
    """At degree 4 the mesh's part hides nothing. The two fits cross near this point, or two responses do."""
    _, case, right = engineering_model(seed, "oval_line", degrees=(4, 4))
    found = pfem.solve(case).quantities["probe"]
    assert abs(found.mean - right["probe"]) <= 1.96 * found.std


def test_with_a_contact_a_total_power_and_numbers_from_adjoints(tmp_path):
    file = write_mapped(tmp_path, "quad", [8, 16], ring(1, 4), layers=("core", "sleeve"))
    case = {
        "mesh": {"file": str(file), "degree": 2},
        "parameters": {"R": 3},
        "equation": {"conductivity": 1},
        "interfaces": {"joint": {"between": ["core", "sleeve"], "resistance": "R"}},
        "boundaries": {"inner": {"value": 1}, "outer": {"value": 0}},
        "quantities": {"flow": {"flow": "joint", "sensitivity": ["R"]}},
        "matrices": {"C": {"terminals": ["inner", "outer"]}},
    }
    found, flow = pfem.solve(case).quantities, 2 * pi / (log(4) + 3 / 2)
    for name in ("flow", "C_inner_inner"):
        assert_true_and_tight(found[name], flow)
    slope = found["flow"].sensitivity["R"]
    assert abs(slope.mean + flow**2 / (4 * pi)) < 1.96 * slope.std < 0.03 * abs(slope.mean)
    case = {key: case[key] for key in ("mesh", "equation")} | {"boundaries": {"rest": {"value": 0}}}
    case |= {"regions": {"core": {"power": 5}}, "quantities": {"flow": {"inflow": "rest"}}}
    assert pfem.solve(case).quantities["flow"].parts["shape"] < 1e-4


@pytest.mark.parametrize("tolerance", [None, "1%"])
def test_the_peak_flux_on_a_round_conductor_is_finite(tolerance, tmp_path):
    peak = {"max": "inner", "of": "flux"} | ({"tolerance": tolerance} if tolerance else {})
    solution = pfem.solve(coax(tmp_path, "quad", (4, 40), peak=peak, at={"point": [1, 0], "of": "flux"}))
    for name in ("peak", "at"):
        found = solution.quantities[name]
        assert abs(found.mean - 1 / log(2)) < 1.96 * found.std < 0.2


def test_with_a_conductivity_that_depends_on_u(tmp_path):
    """With k = exp(2 u), exp(2 u) / 2 solves the linear problem."""
    case = coax(tmp_path, "quad", (8, 14), rim={"average": "outer"})
    case["equation"]["conductivity"], case["mesh"]["refine"] = "exp(2 * u)", 1
    case["boundaries"]["outer"]["influx"] = -(np.e**2 - 1) / (4 * log(2))
    found = pfem.solve(case).quantities
    assert_true_and_tight(found["rim"], 0)
    assert_true_and_tight(found["flow"], FLOW * (np.e**2 - 1) / 2)


def test_facets_that_are_meant_stay(tmp_path):
    case = coax(tmp_path, flow={"inflow": "inner", "tolerance": "1%"})
    case["mesh"]["shape"] = "faceted"
    flow = pfem.solve(case).quantities["flow"]
    assert flow.mean == pytest.approx(FLOW * np.sinc(1 / 16)) and "shape" not in flow.parts

"""Refinement until a tolerance is met in truth."""

from dataclasses import replace

import edge_models
import numpy as np
import pytest
from engineering_models import Dice
from mesh_writing import grid, write_gmsh
from problems import PROBLEMS, errors_and_stds, rms, score
from published import BENCHMARKS, CASES, without_goals

import pfem
from pfem.mesh.geometry import cell_measures


@pytest.mark.parametrize(
    ("name", "tolerance", "most_unknowns"),
    [
        ("smooth, lines", 1e-8, 2_000),
        ("insulated corner", 1e-4, 5_000),
        ("crack, curved quads", 1e-4, 5_000),
        ("boundary layer", 1e-3, 15_000),
        ("crack front, hexes", 5e-3, 20_000),
    ],
)
def test_a_tolerance_on_the_field(name, tolerance, most_unknowns):
    result = PROBLEMS[name].solve(accuracy__tolerance=tolerance)
    errors, stds = errors_and_stds(result, 50_000)  # so that some hundreds lie in the boundary layer
    assert rms(errors) <= tolerance and 1.96 * rms(stds) <= 1.1 * tolerance and score(result)[0] >= 0.9
    assert len(result.levels) > 1 and result.unknowns <= most_unknowns and not result.unmet


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_published_cases_meet_their_tolerances_in_truth(name):
    solution = pfem.solve(CASES / f"{name}.toml")
    assert solution.summary["status"] == "ok"
    for key, (truth, doubt, _) in BENCHMARKS[name].items():
        found, tolerance = solution.quantities[key], solution.case.quantities[key].tolerance
        assert abs(found.mean - truth) - doubt <= 1.96 * found.std <= tolerance.absolute(found.mean), key


def test_cells_are_marked_for_the_quantity():
    for_point = pfem.solve(without_goals("nafems_t4", quantities__T_E__tolerance=1e-4))
    assert for_point.summary["unknowns"] < 8_000
    assert for_point.quantities["T_E"].mean == pytest.approx(18.2537565, abs=1e-4)


def test_cells_are_marked_where_quadrature_misses_a_source():
    total = {"total": {"inflow": "all", "tolerance": "0.1%"}}
    result = replace(PROBLEMS["source in a small spot"], quantities=total).solve()
    assert result.quantities["total"].mean == pytest.approx(-4 * np.pi, rel=1e-3) and result.unknowns < 10_000


def test_a_point_on_metal_is_not_blamed_for_the_insulation_beside_it():
    """T_G lies at a corner of the aluminium."""
    solution = pfem.solve(without_goals("iso10211_case2", quantities__T_G__tolerance=1e-4))
    found = solution.quantities["T_G"]
    assert 0.1 < abs(found.mean - 16.333557) / found.std < 1.96 and solution.summary["unknowns"] < 8_000


def test_groups_and_curves_survive():
    problem = PROBLEMS["crack, curved quads"]
    coarse, fine = problem.solve().model.mesh, problem.solve(accuracy__tolerance=1e-4).model.mesh
    assert fine.kind.name == "triangle" and set(fine.boundaries) == set(coarse.boundaries)
    assert cell_measures(fine).sum() == pytest.approx(cell_measures(coarse).sum(), rel=1e-6)


def test_a_mixed_mesh_in_a_tilted_plane(tmp_path):
    points, quads = grid("quad", [[0, 1], [0, 1]], [4, 4])
    triangles = np.concatenate([quads[:8, :3], quads[:8, [0, 2, 3]]])
    tilted = points @ [[0.6, 0, 0.8], [0, 1, 0]]
    case = {
        "mesh": {"file": write_gmsh(tmp_path, tilted, ("a", "quad", quads[8:]), ("b", "triangle", triangles))},
        "equation": {"conductivity": 1, "source": 1},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"centre": {"point": [0.3, 0.5, 0.4], "tolerance": 1e-7}},
    }
    assert pfem.solve(case).quantities["centre"].mean == pytest.approx(0.0736713532815, abs=1e-7)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"accuracy__max_unknowns": 1500}, "max_unknowns"),
        ({"solver__maxiter": 2, "solver__policy": "cg"}, "stopped early"),
    ],
)
def test_a_tolerance_out_of_reach_leaves_a_true_bar(overrides, reason):
    solution = pfem.solve(without_goals("sheet_pile", quantities__q__tolerance=1e-9, **overrides))
    low, high = solution.quantities["q"].interval
    assert low < 0.5 < high and reason in solution.summary["unmet"][0] and solution.summary["unknowns"] <= 1500


def test_a_share_of_a_value_that_is_zero():
    """By symmetry the mean of u is zero, unless the walls are offset."""
    case = {
        "parameters": {"offset": 0},
        "mesh": {"box": [[-1, 1], [-1, 1]], "cells": 5},
        "equation": {"conductivity": 1, "source": "sin(3*x)"},
        "boundaries": {"rest": {"value": "offset"}},
        "quantities": {"middle": {"point": [0, 0.3], "tolerance": "0.1%"}},
        "accuracy": {"max_unknowns": 5000},
    }
    assert "may be zero" in pfem.solve(case).summary["unmet"][0]
    uncertain = pfem.solve(case | {"parameters": {"offset": {"distribution": "normal", "mean": 0, "std": 1}}}, jobs=1)
    assert not uncertain.summary["unmet"] and uncertain.summary["unknowns"] < 1000


def test_rounding_ends_the_refinement():
    result = PROBLEMS["smooth, lines"].solve(accuracy__tolerance=1e-18)
    assert "rounding" in result.unmet[0] and score(result)[0] >= 0.9


@pytest.mark.parametrize(
    ("family", "seed"),
    [(edge_models.knife_edge, 0), (edge_models.disc_electrode, 16), (edge_models.wall_across_a_channel, 17)],
)
def test_a_sharp_edge_is_graded_so_that_few_unknowns_meet_the_tolerance(family, seed):
    case, right = family(Dice(seed))
    solution = pfem.solve(case | {"accuracy": {"max_unknowns": 15_000}})
    assert solution.summary["status"] == "ok"
    errors = [abs(found.mean - right[name]) / found.std for name, found in solution.quantities.items()]
    assert 0.6 < max(errors) < 1.5


def test_the_last_level_lands_near_the_tolerance():
    shares = []
    for tolerance in np.geomspace(2e-3, 2e-4, 5):
        flow = {"Q": {"inflow": "interior", "tolerance": tolerance}}
        solution = pfem.solve(pfem.load_case(CASES / "iso10211_case2.toml", {"quantities": flow, "mesh.degree": 2}))
        shares.append(1.96 * solution.quantities["Q"].std / tolerance)
    assert 0.4 < min(shares) <= max(shares) <= 1

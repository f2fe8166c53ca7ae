"""Interfaces, floating and periodic walls, totals, turned materials and point sources, against closed forms."""

import json

import meshio
import numpy as np
import pytest
from bars import assert_covers

import pfem
from pfem.fem.system import System
from pfem.mesh.grading import grade
from pfem.mesh.refine import refine_cells
from pfem.mesh.simplices import as_simplices
from pfem.model.prepare import prepare

KINDS = {"line": 1, "triangle": 2, "quad": 2, "tet": 3, "hex": 3}


def two_layers(cell_type="triangle", **interface):
    return {
        "mesh": {"box": [[0, 2], [0, 1], [0, 1]][: KINDS[cell_type]], "cells": 4, "cell_type": cell_type},
        "regions": {"a": {"where": "x < 1", "conductivity": 2}, "b": {"where": "x > 1", "conductivity": 4}},
        "interfaces": {"joint": {"between": ["a", "b"], **interface}},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
        "quantities": {"across": {"flow": "joint"}, "entering": {"inflow": "xmin"}},
    }


def square(**tables):
    return {"mesh": {"box": [[0, 1], [0, 1]], "cells": 6}, "equation": {"conductivity": 1}} | tables


@pytest.mark.parametrize("cell_type", KINDS)
@pytest.mark.parametrize(("interface", "resistance"), [({}, 0), ({"resistance": 0}, 0), ({"conductance": 4}, 0.25)])
def test_resistances_in_series(cell_type, interface, resistance):
    for quantity in pfem.solve(two_layers(cell_type, **interface)).quantities.values():
        assert_covers(quantity, 1 / (0.75 + resistance), 1e-6)


def test_the_field_jumps_in_the_file_and_the_source_is_in_the_balance(tmp_path):
    solution = pfem.solve(two_layers(resistance=0.25, source=3))
    # Half of the source enters each face: q + 1.5 crosses the resistance, and q + 3 the second layer.
    q = (1 - 1.5 * 0.25 - 3 * 0.25) / 1.0
    assert_covers(solution.quantities["entering"], q, 1e-6)
    assert_covers(solution.quantities["across"], q + 1.5, 1e-6)
    assert solution.summary["balance"] == pytest.approx(
        {"boundaries": -3, "source": 3, "reaction": 0, "imbalance": 0}, abs=1e-7
    )
    assert solution.summary["mesh"]["surface"] == pytest.approx(6)
    solution.write(tmp_path)
    written = meshio.read(tmp_path / "solution.vtu")
    on_joint = written.point_data["mean"][written.points[:, 0] == 1]
    assert np.ptp(on_joint) == pytest.approx(0.25 * (q + 1.5))


@pytest.mark.parametrize("cell_type", ["triangle", "quad", "hex"])
def test_the_flow_across_part_of_a_section(cell_type):
    dim = KINDS[cell_type]
    case = {
        "mesh": {"box": [[0, 1]] * dim, "cells": 3, "cell_type": cell_type, "degree": 2},
        "equation": {"conductivity": 2},
        "boundaries": {"rest": {"value": "x * y"}},
        "interfaces": {"gate": {"where": "x == 0.45 and 0.2 < y < 0.7", "towards": [-1, 0, 0][:dim]}},
        "quantities": {"q": {"flow": "gate"}, "all": {"inflow": "all"}},
    }
    found = pfem.solve(case).quantities
    assert_covers(found["q"], 0.7**2 - 0.2**2, 1e-5)
    assert abs(found["all"].mean) < 1e-7


@pytest.mark.parametrize("policy", ["pcg", "cg", "random"])
def test_a_floating_wall_with_a_charge(policy):
    walls = {"xmin": {"value": "y"}, "xmax": {"floating": True, "inflow": 3}}
    quantities = {"level": {"average": "xmax"}, "low": {"min": "xmax"}, "charge": {"inflow": "xmax"}}
    found = pfem.solve(square(boundaries=walls, quantities=quantities, solver={"policy": policy})).quantities
    assert [found[name].mean for name in quantities] == pytest.approx([3.5, 3.5, 3], rel=1e-5)


@pytest.mark.parametrize("cell_type", ["quad", "tet", "hex"])
def test_periodic_walls_stay_matched(cell_type):
    dim = KINDS[cell_type]
    walls = {f"{axis}max": {"periodic": f"{axis}min"} for axis in "xyz"[:dim]}
    case = {
        "mesh": {"box": [[0, 1]] * dim, "cells": 3, "cell_type": cell_type},
        "equation": {"conductivity": "where(x + y < 0.55, 5, 1)", "average": 0},
        "boundaries": walls,
    }
    model = prepare(pfem.load_case(case))
    mesh, rng = as_simplices(model.mesh).fine, np.random.default_rng(0)
    for _ in range(2):
        mesh = refine_cells(mesh, rng.choice(mesh.n_cells, 5)).fine
    mesh = grade(mesh, 2 * (rng.random(len(mesh.points)) < 0.05), np.empty((0, 2), int), 1 / 3).fine
    finer = model.on(mesh)
    for link in mesh.links:
        before, beyond = finer.space.points[finer.space.twin_nodes(link)]
        np.testing.assert_allclose(before + link.shift, beyond, atol=1e-12)
        assert len(set(mesh.twin_sides[link.name][1])) == len(mesh.marks[link.marks[1]])
    if dim == 2:
        matrix = System(finer.problem, finer.space).A.toarray()
        assert np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 1e-6


def test_a_checkerboard_has_the_geometric_mean():
    case = square(
        equation={"conductivity": "where((0.1 < x < 0.6) == (0.175 < y < 0.675), 10, 1)", "average": 0},
        boundaries={"xmax": {"periodic": "xmin", "offset": 1}, "ymax": {"periodic": "ymin"}},
        quantities={"effective": {"inflow": "xmax", "tolerance": "0.5%"}, "back": {"inflow": "xmin"}},
    )
    found = pfem.solve(case).quantities
    assert_covers(found["effective"], 10**0.5, 0.005)
    assert found["back"].mean == pytest.approx(-found["effective"].mean)


def test_periodic_walls_of_a_file_need_not_match_in_2d(tmp_path):
    points = [[0, 0], [1, 0], [1, 0.3], [1, 1], [0, 1], [0, 0.6], [0.5, 0.5]]
    meshio.write_points_cells(
        tmp_path / "cell.vtu", np.pad(points, ((0, 0), (0, 1))), [("triangle", [[i, (i + 1) % 6, 6] for i in range(6)])]
    )
    case = {
        "mesh": {"file": str(tmp_path / "cell.vtu"), "degree": 2},
        "equation": {"conductivity": 1, "source": "sin(2 * pi * x + 1)", "average": 2},
        "boundaries": {"left": {"where": "x == 0"}, "right": {"where": "x == 1", "periodic": "left"}},
        "quantities": {"edge": {"point": [0, 0.45]}},
    }
    assert_covers(pfem.solve(case).quantities["edge"], 2 + np.sin(1) / (2 * np.pi) ** 2, 1e-3)


def test_a_lattice_of_spheres():
    blocks = [
        {"region": "matrix", "box": [[0, 1]] * 3},
        {"region": "ball", "sphere": {"centre": [0.5, 0.42, 0.55], "radius": 0.25}},
    ]
    walls = {f"{axis}0": {"where": f"{axis} == 0"} for axis in "xyz"}
    walls |= {
        f"{axis}1": {"where": f"{axis} == 1", "periodic": f"{axis}0", "offset": int(axis == "x")} for axis in "xyz"
    }
    case = {
        "mesh": {"blocks": blocks, "degree": 2},
        "equation": {"conductivity": 1, "average": 0},
        "regions": {"ball": {"conductivity": 4}},
        "boundaries": walls,
        "quantities": {"effective": {"inflow": "x1"}},
    }
    share = np.pi / 48  # Rayleigh's formula
    assert_covers(pfem.solve(case).quantities["effective"], 1 + 3 * share / (2 - share - 0.738 * share ** (10 / 3)))


@pytest.mark.parametrize("resistance", [1e-2, 1e-7])
def test_a_good_contact_in_a_mesh_too_large_to_factorise(resistance):
    case = {
        "mesh": {"box": [[0, 2], [0, 1], [0, 1]], "cells": [12, 6, 6], "degree": 2},
        "equation": {"conductivity": 1},
        "interfaces": {"joint": {"where": "x == 1", "towards": [1, 0, 0], "resistance": resistance}},
        "boundaries": {"xmin": {"value": "cos(pi * y / 2)"}, "xmax": {"value": 0}, "ymax": {"value": 0}},
        "quantities": {"q": {"flow": "joint"}},
    }
    found, cosh = pfem.solve(case).quantities["q"], np.cosh(np.pi / 2)
    assert abs(found.mean - cosh / (np.sinh(np.pi) + resistance * np.pi / 2 * cosh**2)) <= 1.3 * found.std <= 1e-4


def test_totals_are_spread_and_add_to_a_film():
    case = {
        "mesh": {"box": [[0, 2], [0, 3]], "cells": 4, "degree": 2, "axisymmetric": True},
        "equation": {"conductivity": 1, "power": 5},
        "regions": {"core": {"where": "x < 0.7", "power": 2}},
        "boundaries": {"xmax": {"inflow": 30, "h": 10, "ambient": 5}},
        "quantities": {"skin": {"average": "xmax"}, "out": {"inflow": "xmax"}},
    }
    found = pfem.solve(case).quantities
    assert_covers(found["skin"], 5 + 37 / (10 * 12 * np.pi), 1e-6)
    assert_covers(found["out"], -7, 1e-6)


def test_a_turned_material():
    case = square(
        equation={"conductivity": [5, 1], "angle": 20},
        boundaries={"rest": {"value": "x"}},
        quantities={axis: {"average": "all", "of": f"q{axis}"} for axis in "xy"},
    )
    found, angle = pfem.solve(case).quantities, np.radians(20)
    assert_covers(found["x"], -1 - 4 * np.cos(angle) ** 2, 1e-6)
    assert_covers(found["y"], -2 * np.sin(2 * angle), 1e-6)


def test_a_point_source_on_the_axis_and_in_a_rod():
    case = {
        "mesh": {"box": [[0, 1], [-1, 1]], "cells": 5, "axisymmetric": True, "degree": 2},
        "equation": {"conductivity": 1},
        "sources": {"charge": {"point": [0, 0.13], "rate": "4 * pi"}},
        "boundaries": {"rest": {"value": "1 / hypot(x, y - 0.13)"}},
        "quantities": {
            "near": {"point": [0.03, 0.17], "tolerance": "1%"},
            "top": {"max": "all"},
            "low": {"min": "all"},
        },
    }
    found = pfem.solve(case).quantities
    assert_covers(found["near"], 20)
    assert_covers(found["low"], 1 / np.hypot(1, 1.13))
    assert found["top"].status == "diverges" and "1/r" in found["top"].cause
    rod = {"mesh": {"box": [[0, 1]], "cells": 3}, "sources": {"s": {"point": [0.4], "rate": 1}}}
    rod |= {"boundaries": {"rest": {"value": 0}}, "quantities": {"top": {"max": "all"}}}
    top = pfem.solve(square(**rod)).quantities["top"]
    assert_covers(top, 0.24, 1e-6)
    assert top.location == pytest.approx((0.4,))


HELD = {"xmin": {"value": 0}}


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"boundaries": {"xmin": {"floating": True, "value": 1}}}, "floating boundary takes one unknown"),
        ({"boundaries": HELD | {"ymin": {"floating": True}}}, "touches a boundary that has a value"),
        ({"boundaries": HELD | {"ymin": {"periodic": "xmax"}}}, "different shapes or directions"),
        ({"boundaries": HELD | {"xmax": {"periodic": "xmin"}}}, "a facet takes one condition"),
        ({"boundaries": HELD | {"ymin": {"periodic": "ymax", "offset": 1}}}, "must differ by the offset"),
        ({"boundaries": HELD | {"xmax": {"offset": 1}}}, "needs `periodic`"),
        ({"boundaries": HELD | {"xmax": {"inflow": "y"}}}, "varies in space"),
        ({"boundaries": HELD | {"xmax": {"flux": 1}}}, "'influx' or 'inflow'"),
        ({"boundaries": HELD, "points": {"well": {}}}, "'sources'"),
        ({"boundaries": HELD, "sources": {"well": {"point": [2, 0], "rate": 1}}}, "sources.well.point: .* outside"),
        ({"boundaries": HELD, "equation": {"conductivity": 1, "average": 0}}, "fixes the level already"),
        ({"equation": {"conductivity": 1, "average": 0, "source": "x - 0.499"}}, "do not balance"),
        (
            {"equation": {"conductivity": 1, "average": 0, "source": "exp(-1e8 * ((x - 0.41)^2 + (y - 0.3)^2))"}},
            "balance",
        ),
        ({"boundaries": HELD, "interfaces": {"gate": {}}}, "Say where it lies"),
        ({"boundaries": HELD, "interfaces": {"gate": {"where": "x == 3"}}}, "no surface inside"),
        ({"boundaries": HELD, "interfaces": {"gate": {"where": "hypot(x, y) == 0.5"}}}, "curved"),
        ({"boundaries": HELD, "interfaces": {"gate": {"where": "x == 0.5", "towards": [0, 1]}}}, "does not cross"),
        (
            {"boundaries": HELD, "interfaces": {"g": {"where": "x == 0.5"}}, "quantities": {"q": {"flow": "g"}}},
            "no direction",
        ),
        ({"boundaries": HELD, "quantities": {"q": {"flow": "xmin"}}}, "use `inflow`"),
        (
            {"boundaries": HELD, "regions": {"a": {"where": "x < 0.2"}, "b": {"where": "x > 0.6"}}}
            | {"interfaces": {"joint": {"between": ["a", "b"]}}},
            "do not touch",
        ),
        (two_layers(resistance=1) | {"quantities": {"u": {"point": [1, 0.3]}}}, "two values"),
    ],
)
def test_contradictions_are_refused_with_a_cure(tables, words):
    with pytest.raises(pfem.InputError, match=words):
        pfem.solve(square(**tables))


def test_a_contact_in_a_sweep_and_as_an_uncertain_input():
    case = two_layers(resistance="R") | {"parameters": {"R": 1}}
    rows = pfem.sweep(case, {"parameters.R": [0, 0.25, 1.25]}, jobs=1, out=False)
    assert [row["across.mean"] for row in rows] == pytest.approx([4 / 3, 1, 0.5])
    case["parameters"]["R"] = {"distribution": "uniform", "low": 0.25, "high": 1.25}
    solution = pfem.solve(case, jobs=1)
    assert solution.quantities["across"].mean == pytest.approx(np.log(2), rel=1e-4)
    json.dumps(solution.summary, allow_nan=False)


def test_a_contact_is_found_from_readings(tmp_path):
    # With a resistance of 0.25 the flow is 1.
    readings = [(x, 1 - x / 2 if x < 1 else (2 - x) / 4) for x in np.linspace(0.2, 1.8, 8)]
    (tmp_path / "u.csv").write_text("x,y,value\n" + "".join(f"{x},0.5,{u}\n" for x, u in readings))
    case = two_layers(resistance="R") | {
        "parameters": {"R": {"distribution": "lognormal", "mean": 0.5, "std": 0.4}},
        "measurements": {"file": str(tmp_path / "u.csv"), "noise": 0.002},
        "matrices": {"G": {"terminals": ["xmin", "xmax"]}},
    }
    case["quantities"] |= {"flux": {"point": [0.4, 0.4], "of": "qx", "sensitivity": "R"}, "stored": {"energy": "b"}}
    found = pfem.solve(case, jobs=1).quantities
    for name, truth in {"across": 1, "flux": 1, "G_xmin_xmax": -1, "dflux/dR": -1, "stored": 1 / 8}.items():
        assert_covers(found[name], truth, 0.25)

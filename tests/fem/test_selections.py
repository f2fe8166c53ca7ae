"""A `where`, or a comparison in a datum, means the set as written. A flat boundary in a solid is a slit."""

import math
from dataclasses import replace

import numpy as np
import pytest

import pfem
from pfem.base.expressions import Expression, Scope
from pfem.base.expressions.intervals import Interval
from pfem.base.expressions.level_sets import level_sets
from pfem.fem.conforming import follow_jumps
from pfem.mesh.geometry import cell_measures, side_measures
from pfem.mesh.refinement_map import RefinementMap
from pfem.model.meshing import build_mesh
from pfem.model.model import Model

KINDS = {"line": 1, "triangle": 2, "quad": 2, "tet": 3, "hex": 3}
ENDS = {"xmin": {"value": 1}, "xmax": {"value": 0}}


def unit_box(kind="triangle", cells=5, **tables):
    mesh = {"box": [[0, 1]] * KINDS[kind], "cells": cells, "cell_type": kind}
    return {"mesh": mesh, "equation": {"conductivity": 1}, "boundaries": ENDS, **tables}


def selected(where, kind="triangle", role="regions", cells=5):
    return Model.of(pfem.load_case(unit_box(kind, cells, **{role: {"chosen": {"where": where}}})))


def measure(mesh):
    if "chosen" in mesh.regions:
        return cell_measures(mesh)[mesh.regions["chosen"]].sum()
    return side_measures(mesh, mesh.boundaries["chosen"]).sum()


def assert_covers(found, right, widest=np.inf):
    assert abs(found.mean - right) <= 1.96 * found.std + 1e-10 * abs(right) and found.std <= widest


@pytest.mark.parametrize(
    ("text", "zeros"),
    [
        ("abs(x - 0.4) < 0.1", [0.3, 0.5]),
        ("(2*x - 1)^2 <= 0.04", [0.4, 0.6]),
        ("x % 0.5 < 0.1", [0, 0.1, 0.5, 0.6, 1]),
        ("sin(2*pi*x) > 0.5", [1 / 12, 5 / 12]),
        ("exp(-x / 2) > 0.8", [-2 * math.log(0.8)]),
        ("max(x, 1 - x) > 0.7", [0.3, 0.7]),
        ("x == 0.5", []),
    ],
)
def test_a_comparison_becomes_planes(text, zeros):
    scope = Scope({}, 1)
    levels = level_sets(scope, Expression(text), {"x": Interval(0, 1)})
    assert sorted(-float(scope.evaluate(level, [0.0])) for level in levels) == pytest.approx(zeros)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("where", "size"), [("x < 0.37", 0.37), ("abs(x - 0.4) < 1e-7", 2e-7), ("x % 0.3 < 0.01", 0.04)]
)
def test_a_layer_has_its_own_measure(kind, where, size):
    model = selected(where, kind, cells=3)
    assert measure(model.mesh) == pytest.approx(size, rel=1e-7) and not model.problem.curved
    np.testing.assert_array_equal(model.mesh.outer, replace(model.mesh, topology=None).outer)


@pytest.mark.parametrize(
    ("where", "kind", "size"),
    [
        ("abs(x - 0.5) + abs(y - 0.47) < 0.01", "quad", 2e-4),
        ("0.31 < x < 0.32 and 0.55 < y < 0.58", "triangle", 3e-4),
        ("x + y + z < 0.5", "hex", 0.5**3 / 6),
        ("max(abs(x - 0.5), abs(y - 0.5), abs(z - 0.5)) < 0.01", "tet", 8e-6),
        ("atan2(y, x) < 0.3", "triangle", math.tan(0.3) / 2),
    ],
)
def test_a_polytope_has_its_own_measure(where, kind, size):
    assert measure(selected(where, kind).mesh) == pytest.approx(size, rel=1e-9)


@pytest.mark.parametrize("kind", ["quad", "hex"])
def test_a_mesh_that_follows_the_edge_is_left_alone(kind):
    assert selected("x < 0.1 + 0.1 + 0.4", kind).mesh.kind.name == kind


def test_a_file_in_single_precision_follows_the_edge_but_hides_no_foil():
    for where, kind, size in ("x < 0.6", "quad", 0.6), ("abs(x - 0.6) < 1e-7", "triangle", 2e-7):
        case = pfem.load_case(unit_box("quad", regions={"chosen": {"where": where}}))
        mesh = build_mesh(case)
        model = Model.of(case, replace(mesh, points=mesh.points.astype(np.float32).astype(float), precision=1e-6))
        assert model.mesh.kind.name == kind and measure(model.mesh) == pytest.approx(size, rel=1e-6)


@pytest.mark.parametrize("radius", [0.3, 0.02, 1e-5])
def test_the_reference_is_cut_much_nearer_to_a_circle(radius):
    model = selected(f"hypot(x - 0.47, y - 0.52) < {radius}")
    finer = follow_jumps(model.problem, RefinementMap.unchanged(model.mesh), 12).fine
    missed = [abs(measure(mesh) / (math.pi * radius**2) - 1) for mesh in (model.mesh, finer)]
    assert model.problem.curved and missed[0] < 0.05 and missed[1] < missed[0] / 5


@pytest.mark.parametrize(
    ("where", "kind", "size"),
    [
        ("y == 1 and x < 0.37", "quad", 0.37),
        ("x < 0.01", "triangle", 1),
        ("x < 0.01", "hex", 1),
        ("x < 0.15", "triangle", 1.3),
        ("y == 0 or (y == 1 and 0.41 < x < 0.42)", "triangle", 1.01),
        ("z == 1 and 0.41 < x < 0.42 and y < 0.5", "tet", 0.005),
    ],
)
def test_a_boundary_is_cut_and_does_not_spill_round_a_corner(where, kind, size):
    assert measure(selected(where, kind, "boundaries").mesh) == pytest.approx(size)


def test_a_selection_that_holds_nowhere_is_refused():
    with pytest.raises(pfem.InputError, match="holds on no cell"):
        selected("hypot(x - 2, y) < 0.5")


@pytest.mark.parametrize("kind", KINDS)
def test_the_flow_through_a_foil(kind):
    foil = {"conductivity": "where(abs(x - 0.437) < 0.0005, 0.001, 1)"}
    found = pfem.solve(unit_box(kind, 3, equation=foil, quantities={"Q": {"inflow": "xmin"}})).quantities["Q"]
    assert_covers(found, 1 / 1.999, 1e-8)


@pytest.mark.parametrize("tolerance", [None, "0.1%"])
@pytest.mark.parametrize("as_region", [True, False])
def test_a_small_round_source(as_region, tolerance):
    disc, case = "hypot(x - 0.43, y - 0.52) < 1.5e-4", unit_box(boundaries={"rest": {"value": 0}})
    case |= {"regions": {"well": {"where": disc, "source": 1}}} if as_region else {}
    case["equation"]["source"] = 0 if as_region else f"where({disc}, 1, 0)"
    solution = pfem.solve(case | {"quantities": {"Q": {"inflow": "rest", "tolerance": tolerance}}})
    right = -math.pi * 1.5e-4**2
    assert_covers(solution.quantities["Q"], right, -right * (5.2e-4 if tolerance else 0.05))


def test_a_round_patch_on_a_face():
    walls = {"zmin": {"value": 0}, "spot": {"where": "z == 1 and hypot(x - 0.4, y - 0.5) < 0.1", "influx": 1}}
    found = pfem.solve(unit_box("hex", 2, boundaries=walls, quantities={"Q": {"inflow": "zmin"}})).quantities["Q"]
    assert_covers(found, -math.pi * 0.01, 0.003)


def test_a_layer_that_moves_with_an_input():
    """Its thickness is fixed, so every position gives the same flow."""
    case = unit_box("line", 10, quantities={"Q": {"inflow": "xmin"}})
    case["parameters"] = {"at": {"distribution": "uniform", "low": 0.3, "high": 0.6}}
    case["regions"] = {"foil": {"where": "at < x < at + 0.004", "conductivity": 0.004}}
    assert_covers(pfem.solve(case | {"propagation": {"max_runs": 32}}, jobs=1).quantities["Q"], 1 / 1.996)


def test_a_sweep_cuts_the_mesh_anew_where_an_edge_moves():
    case = unit_box(parameters={"at": 0.5}, quantities={"Q": {"inflow": "xmin"}})
    case["equation"]["conductivity"] = "where(x < at, 0.5, 1)"
    rows = pfem.sweep(case, {"parameters.at": [0.33, 0.71]}, jobs=1, progress=False)
    assert [row["Q.mean"] for row in rows] == pytest.approx([1 / 1.33, 1 / 1.71])


def sheet_pile(kind, size, order=slice(None)):
    depth = [[0, 1]] * (KINDS[kind] - 2)
    blocks = [
        {"region": "soil", "box": [[-80, 80], [-10, 0], *depth]},
        {"boundary": "pile", "box": [[0, 0], [-8, 0], *depth]},
    ][order]
    blocks += [
        {"boundary": name, "box": [side, [0, 0], *depth]} for name, side in (("up", [-80, 0]), ("down", [0, 80]))
    ]
    return {
        "mesh": {"blocks": blocks, "size": size, "cell_type": kind, "degree": 2},
        "equation": {"conductivity": 1},
        "boundaries": {"up": {"value": 1}, "down": {"value": 0}},
        "quantities": {"q": {"inflow": "up"}},
    }


@pytest.mark.parametrize("kind", ["triangle", "quad", "tet", "hex"])
def test_a_flat_boundary_in_a_solid_is_a_barrier(kind):
    solution = pfem.solve(sheet_pile(kind, 20))
    assert_covers(solution.quantities["q"], 0.30972419648, 0.15)  # Pavlovsky's formula
    assert any("'pile'" in note and "slit" in note for note in solution.summary["notes"])


def test_a_slit_that_a_later_solid_covers_is_refused():
    with pytest.raises(pfem.InputError, match=r"block 0 \('pile'\) cuts nothing.*block 1 \('soil'\)"):
        pfem.solve(sheet_pile("triangle", 20, slice(None, None, -1)))


@pytest.mark.parametrize("kind", ["triangle", "quad", "tet", "hex"])
def test_a_slit_of_one_facet_opens_on_both_faces(kind):
    dim = KINDS[kind]
    blocks = [
        {"region": "body", "box": [[0, 1]] * dim},
        {"boundary": "chosen", "box": [[0.5, 0.5]] + [[0.4, 0.6]] * (dim - 1)},
    ]
    mesh = build_mesh(pfem.load_case({"mesh": {"blocks": blocks, "size": 1, "cell_type": kind}}))
    assert measure(mesh) == pytest.approx(2 * 0.2 ** (dim - 1)) and cell_measures(mesh).sum() == pytest.approx(1)
    assert side_measures(mesh, mesh.outer).sum() == pytest.approx(2 * dim + measure(mesh))

"""Thin blocks that are prisms along one axis, which are meshed as a plan times layers."""

import math

import numpy as np
import pytest
from bars import assert_covers
from scipy.special import j1

import pfem
from pfem.case import load_case
from pfem.mesh.geometry import cell_measures, side_measures
from pfem.mesh.planes import Planes, cut_by_planes
from pfem.model.meshing import build_mesh
from pfem.model.prepare import prepare

FOIL = 0.005
TRIANGLE = [[-0.9, -0.9], [-0.5, -0.9], [-0.9, -0.5]]


def cylinder(low, high, radius, **name):
    return name | {"cylinder": {"from": [0, 0, low], "to": [0, 0, high], "radius": radius}}


def board(*more):
    blocks = [
        {"region": "board", "box": [[-1, 1], [-1, 1], [0, 0.2]]},
        {"region": "foil", "polygon": TRIANGLE, "z": [0.2, 0.2 + FOIL]},
        cylinder(0.1, 0.3, 0.5, region="pin"),
        cylinder(-1, 1, 0.25, boundary="bore"),
        {"boundary": "patch", "box": [[0.6, 1], [0, 1], [0, 0]]},
    ]
    return build_mesh(load_case({"mesh": {"blocks": [*blocks, *more], "size": 1}, "equation": {"conductivity": 1}}))


def assert_is_the_board(mesh):
    ring, volumes = math.pi * (0.5**2 - 0.25**2), cell_measures(mesh, False)
    right = {"board": 0.2 * (4 - math.pi / 16) - 0.1 * ring, "foil": 0.08 * FOIL, "pin": 0.2 * ring}
    assert {name: volumes[cells].sum() for name, cells in mesh.regions.items()} == pytest.approx(right, rel=1e-5)
    areas = {name: side_measures(mesh, sides, False).sum() for name, sides in mesh.boundaries.items()}
    assert areas == pytest.approx({"bore": 0.15 * math.pi, "patch": 0.4}, rel=1e-5)
    # A facet that one cell alone has would be a crack, unless it lies on the surface.
    lone = np.flatnonzero(np.bincount(mesh.facets.ids.ravel())[mesh.facets.ids.ravel()] == 1)
    surface = 2 * (4 - math.pi / 16) + 1.6 + 0.15 * math.pi + 0.1 * math.pi + (0.8 + 0.4 * 2**0.5) * FOIL
    assert side_measures(mesh, lone, False).sum() == pytest.approx(surface, rel=1e-5)


def test_layers_have_the_shape_of_their_blocks_however_they_are_cut():
    mesh, rng = board(), np.random.default_rng(0)
    assert mesh.kind.name == "hex"
    for _ in range(2):
        assert_is_the_board(mesh)
        planes = Planes.of(mesh)
        added = [rng.uniform(one[0], one[-1], count) for one, count in zip(planes.places, (20, 20, 1), strict=True)]
        coarse, mesh = mesh, cut_by_planes(mesh, planes, added).fine
        assert mesh.n_cells > coarse.n_cells
    assert_is_the_board(mesh)


@pytest.mark.slow
def test_a_bolt_through_a_skin_is_the_same_along_any_axis():
    def solved(along):
        def turned(values):
            return np.roll(values, along + 1, axis=0).tolist()

        name = "xyz"[along]
        blocks = [
            {"region": "wool", "box": turned([[0, 1], [0, 0.8], [0, 0.2]])},
            {"region": "steel", "box": turned([[0, 1], [0, 0.8], [0, FOIL]])},
            {
                "region": "steel",
                "cylinder": {"from": turned([0.4, 0.3, 0]), "to": turned([0.4, 0.3, 0.2]), "radius": 0.1},
            },
        ]
        case = {
            "mesh": {"blocks": blocks, "size": 1},
            "regions": {"wool": {"conductivity": f"where({name} > 0.07, 1, 2)"}, "steel": {"conductivity": 50}},
            "boundaries": {"hot": {"where": f"{name} == 0", "value": 1}, "rest": {"h": 5, "ambient": 0}},
            "quantities": {"T": {"average": "wool", "tolerance": 2e-5}},
        }
        solution = pfem.solve(case)
        assert solution.summary["mesh"]["cell_type"] == "hex" and len(solution.result.levels) > 1
        return solution.quantities["T"]

    *lying, upright = map(solved, range(3))
    for found in lying:
        assert (found.mean, found.std) == pytest.approx((upright.mean, upright.std), abs=upright.std / 10)


def coated(**tables):
    blocks = [
        {"region": "plate", "box": [[0, 2], [0, 1], [0, 0.1]]},
        {"region": "coat", "box": [[0, 2], [0, 1], [0.1, 0.1 + FOIL]]},
    ]
    regions = {"plate": {"conductivity": 10}, "coat": {"conductivity": 1}}
    case = {"mesh": {"blocks": blocks}, "regions": regions, "boundaries": {"base": {"where": "z == 0", "value": 0}}}
    return load_case(case | {"parameters": {"r": 0.1}}, tables)


def under_a_spot(x, y, radius):
    """The integral over the top of that plate of u times the influx, which is 1 on a disc, by a Fourier series."""
    kx, ky = np.ix_(np.pi / 2 * np.arange(2000), np.pi * np.arange(1000))
    k = np.hypot(kx, ky).clip(min=1e-9)
    loads = 2 * np.pi * radius * j1(k * radius) / k * np.cos(kx * x) * np.cos(ky * y)
    below, across = np.tanh(0.1 * k) / 10, np.tanh(FOIL * k)
    return np.sum(loads**2 * (below + across) / (1 + below * across) / k * (2 - (kx == 0)) * (2 - (ky == 0)) / 2)


DISC, TOP = "hypot(x - 0.7, y - 0.4) < 0.15", "z == 0.105"


@pytest.mark.parametrize(
    ("spot", "weight"),
    [
        ({"where": f"{TOP} and (x - 0.7)^2 + (y - 0.4)^2 < 0.0225", "influx": 1}, "u"),
        ({"where": TOP, "influx": f"where({DISC}, 1, 0)"}, f"where({DISC}, u, 0)"),
    ],
)
def test_a_round_spot_is_drawn_in_the_plan(spot, weight):
    work = {"integral": "spot", "of": weight, "tolerance": "2%"}
    solution = pfem.solve(coated(**{"boundaries.spot": spot, "quantities.work": work}))
    assert solution.summary["mesh"]["cell_type"] == "hex"
    assert_covers(solution.quantities["work"], under_a_spot(0.7, 0.4, 0.15), 0.02)


@pytest.mark.parametrize(
    ("where", "volume", "kind"),
    [
        ("x + 2 * y < 1 and z < 0.05", 0.25 * 0.05, "hex"),
        ("hypot(x, y) < 0.8 and x > 0.4", 0.105 * 0.64 * (math.pi / 6 - 3**0.5 / 8), "hex"),
        ("x + z < 1", 0.105 * (1 - 0.105 / 2), "tet"),
    ],
)
def test_a_region_keeps_its_shape_whether_or_not_the_plan_can_hold_it(where, volume, kind):
    mesh = prepare(coated(**{"regions.heater": {"where": where, "source": 1}})).mesh
    assert mesh.kind.name == kind
    assert cell_measures(mesh, False)[mesh.regions["heater"]].sum() == pytest.approx(volume, rel=1e-5)


def test_a_prepared_model_draws_its_spot_anew():
    spot = {"where": f"{TOP} and hypot(x - 0.7, y - 0.4) < r", "influx": 1}
    model = pfem.prepare(coated(**{"boundaries.spot": spot, "quantities.Q.inflow": "base"}))
    for radius in 0.1, 0.2:
        assert model(r=radius).quantities["Q"].mean == pytest.approx(-math.pi * radius**2, rel=1e-5)


@pytest.mark.parametrize("radius", [0.05, 0.35])
def test_what_the_cells_miss_of_a_circle_is_in_the_bar(radius):
    spot = {"where": f"{TOP} and hypot(x - 0.7, y - 0.4) < {radius}", "influx": 1}
    flow = pfem.solve(coated(**{"boundaries.spot": spot, "quantities.Q.inflow": "base"})).quantities["Q"]
    assert abs(flow.mean + math.pi * radius**2) < flow.std < 1e-5 * abs(flow.mean)


@pytest.mark.slow
def test_a_slit_is_left_to_the_mesher():
    mesh = board({"boundary": "slit", "box": [[0.6, 0.9], [-0.9, -0.6], [0.1, 0.1]]})
    assert mesh.kind.name == "tet"
    assert side_measures(mesh, mesh.boundaries["slit"], False).sum() == pytest.approx(0.18)


def test_a_plated_washer_is_refined_until_it_conducts_as_the_closed_form():
    layers = [cylinder(0, 0.1, 1, region="core"), cylinder(0.1, 0.1 + FOIL, 1, region="foil")]
    faces = [{"boundary": "faces", "box": [[-1, 1], [-1, 1], [height, height]]} for height in (0, 0.1 + FOIL)]
    case = {
        "mesh": {"blocks": [*faces, *layers, cylinder(0, 1, 0.2, boundary="bore")]},
        "regions": {"core": {"conductivity": 1}, "foil": {"conductivity": 400}},
        "boundaries": {"bore": {"value": 1}, "faces": {"influx": 0}, "rest": {"value": 0}},
        "quantities": {"flow": {"inflow": "bore", "tolerance": "0.001%"}},
    }
    solution = pfem.solve(case)
    assert solution.summary["mesh"]["cell_type"] == "hex" and len(solution.summary["refinement"]) > 1
    assert_covers(solution.quantities["flow"], 2 * math.pi * (0.1 + 400 * FOIL) / math.log(5), 1e-5)

"""Boxes that stay hexes under a tolerance, and are refined by planes."""

import pickle

import numpy as np
import pytest
from bars import assert_covers
from scipy.linalg import eigvals

import pfem
from pfem.fem.low_order import LowOrderCycle
from pfem.fem.space import Space
from pfem.fem.system import MatrixFreeSystem, System
from pfem.mesh.cells import HEX
from pfem.mesh.grids import block_mesh
from pfem.mesh.planes import Planes, cut_by_planes, has_planes
from pfem.model.prepare import prepare

CUBE = [[0, 1]] * 3
# ISO 10211 case 4, an iron bar through insulation. Adaptive NGSolve gives its flow as 0.539984.
BAR = {
    "mesh": {
        "blocks": [
            {"boundary": "outside", "box": [[-1, 2], [-1, 0], [-1, 2]]},
            {"boundary": "inside", "box": [[0, 1], [0.2, 1], [0, 1]]},
            {"region": "wool", "box": [[0, 1], [0, 0.2], [0, 1]]},
            {"region": "iron", "box": [[0.45, 0.55], [0, 0.6], [0.475, 0.525]]},
        ]
    },
    "regions": {"wool": {"conductivity": 0.1}, "iron": {"conductivity": 50}},
    "boundaries": {"inside": {"resistance": 0.1, "ambient": 1}, "outside": {"resistance": 0.1, "ambient": 0}},
}


def foil(**tables):
    """A good conductor, ten thousand times wider than thick, on a cube that is held at 0 below."""
    blocks = [{"region": "cube", "box": CUBE}, {"region": "foil", "box": [[0, 1], [0, 1], [1, 1.0001]]}]
    return {
        "mesh": {"blocks": blocks},
        "regions": {"cube": {"conductivity": 1}, "foil": {"conductivity": 400, "power": 3}},
        "boundaries": {"base": {"where": "z == 0", "value": 0}},
        "quantities": {"T": {"average": "foil", "tolerance": "1%"}},
    } | tables


def test_planes_keep_a_slit_open_and_the_mesh_conforming():
    blocks = [(CUBE, "solid", None), ([[0, 0.5], [0, 1], [0.5, 0.5]], None, "slit")]
    mesh = block_mesh(blocks, 0.5, HEX, keeps_planes=True)
    cut = cut_by_planes(mesh, Planes.of(mesh), [np.array([0.1, 0.2]), np.array([0.7]), np.array([0.45, 0.9])])
    counts = [len(places) - 1 for places in Planes.of(cut.fine).places]
    assert cut.fine.n_cells == np.prod(counts) and Space(cut.fine, 1).measures.sum() == pytest.approx(1)
    is_single = np.bincount(cut.fine.facets.ids.ravel())[cut.fine.facets.ids.ravel()] == 1
    assert np.array_equal(np.flatnonzero(is_single), cut.fine.outer)
    coarse, fine = Space(mesh, 2), Space(cut.fine, 2)
    assert fine.interpolation(coarse, cut) @ coarse.points**2 == pytest.approx(fine.points**2)


@pytest.mark.parametrize("degree", [2, 4])
def test_thin_cells_do_not_hurt_the_preconditioner(degree):
    case = foil()
    case["mesh"] |= {"size": 1, "degree": degree}
    model = prepare(pfem.load_case(case))
    system = System(model.problem, model.space)
    cycle = LowOrderCycle(system)
    spectrum = eigvals(np.array([cycle(column) for column in system.A.toarray()])).real
    assert spectrum.min() > 0 and spectrum.max() < 25 * spectrum.min()


def timed_system(rate, conductivity=1):
    case = foil(time={"end": 1, "initial": 0})
    case["mesh"] |= {"size": 0.5, "degree": 2}
    case["regions"]["cube"] = {"conductivity": conductivity, "capacity": 1}
    case["regions"]["foil"]["capacity"] = 3
    model = prepare(pfem.load_case(case))
    return System(model.problem.at_time(0, rate), model.space)


@pytest.mark.parametrize(("rate", "conductivity"), [(1e-3, 1), (30, 1.5), (1e7, 1), (1, 1000)])
def test_a_preconditioner_may_borrow_its_coarse_spaces(rate, conductivity):
    system = timed_system(rate, conductivity)
    cycle = LowOrderCycle(system, near=LowOrderCycle(timed_system(10)))
    spectrum = eigvals(np.array([cycle(column) for column in system.A.toarray()])).real
    assert spectrum.min() > 0 and spectrum.max() < 40 * spectrum.min()


def test_a_large_grid_is_applied_as_its_matrix_would_be():
    changes = {"mesh.size": 0.25, "mesh.degree": 4, "regions.cube.conductivity": "where(z < 0.5, 2, 1 + x * y)"}
    changes |= {"boundaries.base.value": "1 + x", "boundaries.top": {"where": "z > 1", "h": 3, "ambient": 2}}
    model = prepare(pfem.load_case(foil(), changes))
    system = System(model.problem, model.space)
    product, load, unknowns = system.product, system.b, np.random.default_rng(0).random(system.dofs.count)
    assert "matrix" not in vars(system)
    np.testing.assert_allclose(product @ unknowns, system.A @ unknowns, atol=1e-12 * system.A.max())
    np.testing.assert_allclose(product.diagonal(), system.A.diagonal())
    assembled = system.dofs.restrict(system.load - system.matrix @ system.dofs.offsets)
    np.testing.assert_allclose(load, assembled, atol=1e-12)


def test_nonlinear_steps_on_a_grid_against_the_half_space():
    """With k = c = 1 + u, the potential u + u² / 2 follows the linear equation."""
    case = foil(time={"end": 0.02, "initial": 0, "outputs": 1})
    case["regions"]["cube"] = {"conductivity": "1 + u", "capacity": "1 + u"}
    case["regions"]["foil"]["capacity"] = 1e-9
    solution = pfem.solve(case)
    assert solution.summary["mesh"]["cell_type"] == "hex"
    assert_covers(solution.quantities["T"], np.sqrt(1 + 12 * np.sqrt(0.02 / np.pi)) - 1, 0.01)


@pytest.mark.parametrize("tolerance", [0.2, 0.003])
def test_the_bar_of_a_thermal_bridge(tolerance):
    solution = pfem.solve(BAR | {"quantities": {"Q": {"inflow": "inside", "tolerance": tolerance}}})
    flow = solution.quantities["Q"]
    assert solution.summary["mesh"]["cell_type"] == "hex" and not solution.summary["unmet"]
    assert flow.std / 2 < abs(flow.mean - 0.539984) < 1.96 * flow.std


def test_a_layer_in_time_against_the_half_space():
    case = foil(time={"end": 1e-3, "initial": 0, "outputs": 1})
    case["regions"]["cube"]["capacity"], case["regions"]["foil"]["capacity"] = 1, 1e-9
    assert_covers(pfem.solve(case).quantities["T"], 6 * np.sqrt(1e-3 / np.pi), 0.01)


@pytest.mark.parametrize("size", [0.5, 0.125], ids=["by a factor", "with no matrix"])
def test_a_contact_resistance_under_a_foil(size):
    joint = {"joint": {"between": ["foil", "cube"], "resistance": 0.25}}
    case = pfem.load_case(foil(interfaces=joint), {"mesh.size": size})
    assert_covers(pfem.solve(case).quantities["T"], 3 * (1.25 + 1e-4 / 1200), 1e-6)


def test_a_large_grid_whose_level_only_an_average_fixes():
    changes = {"boundaries.base": {"where": "z == 0", "influx": -3}, "equation.average": 1.5, "mesh.size": 0.11}
    rise = 3 + 3e-4 / 1200
    right = rise + 1.5 - (1.5 + 1e-4 * rise) / 1.0001
    assert_covers(pfem.solve(pfem.load_case(foil(), changes)).quantities["T"], right, 1e-6)


IN_FOIL = 3e-4 / 1200  # the mean rise across it
RADIATING = {
    "equation": {"absolute_zero": 0, "stefan_boltzmann": 1 / 8},
    "boundaries.top": {"where": "z == 1.0001", "emissivity": 0.5, "ambient": 0},
}
CURRENT = {
    "boundaries.top.where": "z == 1.0001",
    "fields.V": {"equation": {"conductivity": 1}, "boundaries": {"base": {"value": 0}, "top": {"value": 2.0002}}},
    "regions.cube.source": "V.loss",
}


@pytest.mark.parametrize(
    ("changes", "right"),
    [
        ({"regions.cube.conductivity": "1 + u"}, 7**0.5 - 1),
        ({"regions.cube.conductivity": "where(u > 1, 4, 1)"}, 1.5),
        ({"regions.cube.conductivity": "1 / (1 + z)"}, 4.5),
        ({"mesh.refine": 1}, 3),
        (RADIATING, 2),
        (CURRENT, 5),
    ],
    ids=["k(u)", "a front", "k(z)", "refine", "radiation", "a further field"],
)
def test_a_foil_keeps_its_hexes_under_other_physics(changes, right):
    solution = pfem.solve(pfem.load_case(foil(), changes))
    found = solution.quantities["T"]
    assert solution.summary["mesh"]["cell_type"] == "hex" and not solution.summary["unmet"]
    assert abs(found.mean - right) < 1.96 * found.std + 2 * IN_FOIL


def test_a_foil_keeps_its_hexes_in_the_runs_over_uncertain_inputs():
    case = foil(parameters={"k": {"distribution": "uniform", "low": 1, "high": 2}})
    case["regions"]["cube"]["conductivity"] = "k"
    assert has_planes(pickle.loads(pickle.dumps(prepare(pfem.load_case(case)).mesh)))
    assert pfem.solve(case, jobs=1).quantities["T"].mean == pytest.approx(3 * np.log(2), rel=1e-4)


def test_a_foil_radiates_across_a_gap():
    case = foil(equation={"absolute_zero": 0, "stefan_boltzmann": 1})
    case["mesh"]["blocks"][1]["box"][2] = [1.2, 1.2001]
    case["boundaries"] |= {
        "gap": {"where": "z == 1 or z == 1.2", "emissivity": 0.5},
        "sides": {"where": "x == 0 or x == 1 or y == 0 or y == 1", "symmetry": True},
    }
    solution = pfem.solve(case)
    assert solution.summary["mesh"]["cell_type"] == "hex"
    assert solution.quantities["T"].mean == pytest.approx((3**4 + 3 * 3) ** 0.25, rel=1e-5)


def test_the_reference_of_a_grid_finds_a_small_spot():
    spot = "1e6 * exp(-((x - 0.37)^2 + (y - 0.56)^2 + (z - 0.61)^2) / 0.01^2)"
    solution = pfem.solve(pfem.load_case(foil(), {"regions.cube.source": spot, "quantities.T.tolerance": None}))
    assert solution.summary["mesh"]["cell_type"] == "hex"
    assert_covers(solution.quantities["T"], 3 + 0.61 * np.pi**1.5, 10)


def test_an_operator_with_scaled_cells_is_their_scaled_matrix():
    model, rng = prepare(pfem.load_case(foil())), np.random.default_rng(0)
    operator, values = MatrixFreeSystem(model.problem, model.space).operator, rng.random(model.space.size)
    factors = rng.uniform(-1, 1, model.mesh.n_cells).clip(min=0)
    matrix, scaled = operator.matrix(model.space, factors), operator.scaled(factors)
    assert scaled.apply(values) == pytest.approx(matrix @ values) and scaled.diagonal == pytest.approx(
        matrix.diagonal()
    )


def test_tets_may_still_be_asked_for():
    case = foil()
    case["mesh"]["cell_type"] = "tet"
    assert pfem.solve(case).summary["mesh"]["cell_type"] == "tet"


def test_a_block_that_is_symmetric_within_one_cell_is_cut_across():
    blocks = [
        {"region": "plate", "box": [[0, 5], [0, 3], [0, 0.4]]},
        {"region": "die", "box": [[1, 2], [1, 2], [0.4, 0.6]]},
    ]
    case = {
        "mesh": {"blocks": blocks, "size": 1},
        "regions": {"plate": {"conductivity": 2}, "die": {"conductivity": 1.5, "power": 40}},
        "boundaries": {"fins": {"where": "z == 0", "h": 0.2, "ambient": 0}},
        "quantities": {"T": {"max": "die", "tolerance": 0.05}},
        "accuracy": {"max_unknowns": 30_000},
    }
    assert not pfem.solve(case).summary["unmet"]

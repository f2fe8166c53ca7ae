"""The bar counts detail that is finer than the mesh, from tables and from Python functions."""

from itertools import product

import numpy as np
import pytest
from data_models import FAMILIES, WALLS
from engineering_models import Dice

import pfem
from pfem.field import Z95

COUNT = 400
CENTRES = (np.arange(COUNT) + 0.5) / COUNT


def flow_through(values, cells):
    table = {"axes": [CENTRES, CENTRES], "values": values, "interpolation": "nearest"}
    case = {"mesh": {"box": [[0, 1], [0, 1]], "cells": cells}, "tables": {"k": table}, "boundaries": WALLS}
    solution = pfem.solve(case | {"equation": {"conductivity": "k(x, y)"}, "quantities": {"q": {"inflow": "xmax"}}})
    assert solution.summary["mesh"]["cells"] == 2 * cells**2
    return solution.quantities["q"]


def test_bars_cover_closed_forms():
    errors = []
    for family, seed in product(FAMILIES, range(4)):
        case, right = family(Dice(seed))
        found = pfem.solve(case).quantities
        errors += [abs(found[name].mean - right[name]) / (found[name].std + 1e-9) for name in right]
    assert np.mean(np.array(errors) <= Z95) >= 0.95 and max(errors) < 3


@pytest.mark.parametrize("cells", [5, 40])
def test_a_checkerboard_of_single_pixels(cells):
    """By Keller's duality, it conducts as the geometric mean."""
    found = flow_through(np.where(np.indices((COUNT, COUNT)).sum(axis=0) % 2, 4, 1), cells)
    assert 0.3 * found.std < abs(found.mean - 2) < found.std


@pytest.mark.parametrize("cells", [5, 40])
@pytest.mark.parametrize("is_barrier", [True, False])
def test_a_line_of_one_pixel_in_a_rough_raster(cells, is_barrier):
    k = np.random.default_rng(0).uniform(1, 1.01, COUNT)
    k[149] = 1e-3 if is_barrier else 1e3
    rows = np.tile(k, (COUNT, 1))
    found = flow_through(rows.T if is_barrier else rows, cells)
    assert abs(found.mean - (1 / np.mean(1 / k) if is_barrier else k.mean())) < Z95 * found.std


@pytest.mark.parametrize(
    ("dim", "tables"), [(2, {}), (3, {}), (2, {"time": {"end": 50, "initial": "x", "outputs": 1}})], ids=str
)
def test_weak_layers_move_u_and_its_gradient_inside_the_cells(dim, tables, tmp_path):
    """That is of first order in their contrast, and the gap between the two means is only of second."""
    rng = np.random.default_rng(0)
    k, points = rng.lognormal(0, 0.08, COUNT), rng.uniform(0.03, 0.97, (300, dim))
    flow, layers = 1 / np.mean(1 / k), (points[:, 0] * COUNT).astype(int)
    right = np.interp(points[:, 0], np.linspace(0, 1, COUNT + 1), np.append(0, np.cumsum(flow / k / COUNT)))
    case = {"mesh": {"box": [[0, 1]] * dim, "cells": 3}, "boundaries": WALLS}
    case |= {"tables": {"k": {"axes": [CENTRES], "values": k, "interpolation": "nearest"}}}
    case |= {"equation": {"conductivity": "k(x)", "capacity": 1}}
    quantities = {f"u{number}": {"point": point} for number, point in enumerate(points[:20])}
    solution = pfem.solve(case | tables | {"quantities": quantities | {"slope": {"point": points[0], "of": "ux"}}})
    means, stds = np.transpose([(solution.quantities[name].mean, solution.quantities[name].std) for name in quantities])
    solution.write(tmp_path)
    field = pfem.load(tmp_path).field
    for errors, sizes in (
        (means - right[:20], stds),
        (field.mean(points) - right, field.std(points)),
        (field.gradient(points)[:, 0] - flow / k[layers], field.gradient_std(points)[:, 0]),
    ):
        assert np.mean(np.abs(errors) <= Z95 * sizes) >= 0.9 and np.linalg.norm(sizes) < 2.5 * np.linalg.norm(errors)
    assert solution.quantities["slope"].std == pytest.approx(0.08, rel=0.5)


@pytest.mark.parametrize("form", ["table", "function"])
def test_a_conductivity_that_also_follows_u(form):
    """With Kirchhoff's transform u + u²/2, the flow is 3/2 of the linear one."""
    k = np.random.default_rng(0).lognormal(0, 0.5, COUNT)
    tables = {"k": {"axes": [CENTRES], "values": k, "interpolation": "nearest"}}
    given = (
        "k(x) * (1 + u)" if form == "table" else lambda x, u: k[(x * COUNT).astype(int).clip(0, COUNT - 1)] * (1 + u)
    )
    case = {"mesh": {"box": [[0, 1], [0, 1]], "cells": 6}, "tables": tables, "boundaries": WALLS}
    found = pfem.solve(
        case | {"equation": {"conductivity": given}, "quantities": {"q": {"inflow": "xmax"}}}
    ).quantities["q"]
    assert 0.5 * found.std < abs(found.mean - 1.5 / np.mean(1 / k)) < Z95 * found.std

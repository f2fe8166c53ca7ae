"""Pictures of water tables, sheets, open space and fitted fields."""

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import pfem
from pfem import plot
from pfem.plot.groups import REGION_COLOURS
from pfem.plot.maps import Maps
from pfem.plot.sheets import Sheets
from pfem.plot.steps import step_figures

SQUARE = {"box": [[0, 1], [0, 1]], "cells": 4, "degree": 2}


def colour_value(ax, x, y):
    """Return the value that the map shows at a point of the unit square, or nan where it is blank."""
    image = np.ma.filled(ax.images[0].get_array(), np.nan)
    return image[int(y * image.shape[0]), int(x * image.shape[1])]


def test_still_water_has_its_table_drawn_and_dry_ground_blank():
    solution = pfem.solve(
        {
            "mesh": SQUARE | {"cells": [2, 24]},
            "equation": {"conductivity": 1, "water_table": "y"},
            "boundaries": {"ymin": {"value": 0.6}},
            "accuracy": {"mesh_error": False},
            "output": {"flow_lines": 0},
            "views": {"height": {"of": "y"}},
        }
    )
    ax = plot.mean(solution, Figure().subplots())
    assert colour_value(ax, 0.5, 0.5) == pytest.approx(0.6, abs=0.01) and np.isnan(colour_value(ax, 0.5, 0.7))
    assert ax.images[0].get_clim()[1] < 0.7
    (table,) = (line for line in ax.lines if line.get_linewidth() == 1.8)
    assert table.get_ydata() == pytest.approx(0.6, abs=0.04)
    assert np.isfinite(colour_value(plot.named_view(solution, "height", Figure().subplots()), 0.5, 0.9))


def test_flow_lines_beside_a_sheet_stay_straight():
    walls = {"xmin": {"value": 1}, "xmax": {"value": 0}, "ymax": {"sheet": {"conductivity": 100, "thickness": 0.1}}}
    net = Maps(pfem.solve({"mesh": SQUARE, "equation": {"conductivity": 1}, "boundaries": walls})).net
    assert net.step == pytest.approx(1 / (len(net.lines) + 1), rel=1e-3)
    assert max(np.ptp(line[:, 1]) for line in net.lines) < 1e-3


def test_a_fitted_field_is_drawn_where_it_is_used_with_the_next_sensors():
    solution = pfem.solve(
        {
            "parameters": {
                "k": {"distribution": "lognormal", "mean": 1, "std": 0.5, "kernel": "matern32", "length": 2}
            },
            "mesh": SQUARE,
            "equation": {"conductivity": 1},
            "regions": {"left": {"where": "x < 0.5", "conductivity": "k"}},
            "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
            "measurements": {"data": {"x": [0.5], "y": [0.5], "value": [2 / 3]}, "noise": 0.005},
            "placement": {"count": 2, "noise": 0.01},
            "views": {"k": {"of": "k"}},
        },
        jobs=1,
    )
    ax = plot.named_view(solution, "k", Figure().subplots())
    assert colour_value(ax, 0.25, 0.5) == pytest.approx(2, rel=0.1) and np.isnan(colour_value(ax, 0.75, 0.5))
    numbered = {text.get_text(): list(text.xy) for text in ax.texts if hasattr(text, "xy")}
    assert numbered == {str(number): one["point"] for number, one in enumerate(solution.summary["placement"], 1)}


@pytest.mark.parametrize("rain", [0, 0.01])
@pytest.mark.slow
def test_flow_lines_run_to_a_well_without_eddies(rain):
    walls = {
        "screen": {"where": "x == 0.2 and y <= 12", "value": 12},
        "face": {"where": "x == 0.2 and y > 12", "at_most": "y"},
        "far": {"where": "x == 150 and y <= 20", "value": 20},
        "top": {"where": "y == 22", "influx": rain},
    }
    solution = pfem.solve(
        {
            "mesh": {"blocks": [{"region": "sand", "box": [[0.2, 150], [0, 22]]}], "axisymmetric": True},
            "equation": {"conductivity": 15, "water_table": "y"},
            "boundaries": walls,
            "quantities": {"Q": {"inflow": ["far", "top"], "tolerance": "1%"}},
        }
    )
    net = Maps(solution).net
    assert net.step * (len(net.lines) + 1) == pytest.approx(solution.summary["quantities"]["Q"]["mean"], rel=0.01)
    assert max(np.nanmax(np.diff(line[:, 0])) for line in net.lines) < 0.1


def test_pictures_end_at_an_open_boundary():
    walls = {"ymin": {"value": "x"}, "xmin": {"value": 0}, "ymax": {"open": True}}
    solution = pfem.solve({"mesh": SQUARE, "equation": {"conductivity": 1}, "boundaries": walls})
    for given in (plot.mean, plot.std, plot.flux, plot.model):
        assert given(solution, Figure().subplots()).get_ylim() == pytest.approx((0, 1))


def test_a_wall_all_round_does_not_hide_the_regions():
    blocks = [{"region": name, "box": [[x, x + 1], [0, 1], [0, 1]]} for x, name in enumerate("ab")]
    case = {"mesh": {"blocks": blocks}, "equation": {"conductivity": 1}, "boundaries": {"rest": {"value": 0}}}
    image = plot.model(pfem.solve(case), Figure().subplots()).images[0].get_array()
    assert {to_hex(colour / 255) for colour in np.unique(image.reshape(-1, 4), axis=0)} >= set(REGION_COLOURS[:2])


def test_the_frames_of_a_run_include_its_peak():
    case = {
        "mesh": {"box": [[0, 1]], "cells": 4},
        "equation": {"conductivity": 1, "capacity": 1, "source": "t < 0.5"},
        "boundaries": {"xmin": {"value": 0}},
        "time": {"end": 2, "initial": 0},
        "quantities": {"peak": {"point": [1], "over_time": "max"}},
    }
    times = [time for time, _ in step_figures(Sheets(pfem.solve(case)))]
    assert pytest.approx(0.5) in times and times[-1] == 2

"""Pictures at any scale: close-ups, hidden regions, labels, noise, and frames in time."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import pfem
from pfem import plot
from pfem.plot.sheets import Sheets
from pfem.plot.steps import step_figures
from pfem.plot.style import house_style
from pfem.plot.units import unit_of


def potted(size=1.0, origin=0.0, dim=3, **tables):
    """Solve for a hot die inside a mould, with probes that crowd each other."""
    blocks = [
        {"region": "mould", "box": (origin + size * np.array([[0, 3], [0, 2], [0, 1]][:dim])).tolist()},
        {"region": "die", "box": (origin + size * np.array([[1, 2], [0.5, 1.5], [0.25, 0.5]][:dim])).tolist()},
    ]
    case = {
        "mesh": {"blocks": blocks, "size": size},
        "equation": {"conductivity": 1},
        "regions": {"die": {"source": 1e-5 / size**2}},
        "boundaries": {"rest": {"h": 1 / size, "ambient": 0}},
        "quantities": {f"T{i}": {"point": [origin + size * x for x in (i / 20, 0, 0.4)[:dim]]} for i in range(5)},
    }
    return pfem.solve(case | tables)


def overlaps(figure, monkeypatch):
    """Return the pairs of texts whose boxes meet, of all that the renderer is asked to draw."""
    drawn, draw = [], Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            drawn.append((text.get_text(), Text.get_window_extent(text, renderer)))
        draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    assert len(drawn) > 5
    return [(a, b) for (a, first), (b, second) in combinations(drawn, 2) if first.fully_overlaps(second)]


@pytest.mark.parametrize(("size", "origin", "dim"), [(1.5e-5, 0, 3), (1e-3, 0, 2), (700, 4.1e6, 2), (700, 4.1e6, 3)])
def test_no_label_overlaps_another(size, origin, dim, monkeypatch):
    solution = potted(size, origin, dim)
    with house_style():
        assert overlaps(plot.overview(solution), monkeypatch) == []
        ax = plot.mean(solution, Figure((8, 6)).subplots())
        ax.figure.set_size_inches(3, 2.5)
        assert overlaps(ax.figure, monkeypatch) == []


def test_a_view_from_above_without_the_mould_shows_the_top_of_the_die():
    output = {"length_scale": 1000, "length_unit": "mm", "flow_unit": "W", "unit": "K"}
    views = {"top": {"of": "x + 10 * y + 100 * z", "from": [0, 0, 1], "hide": ["mould"]}}
    solution = potted(0.01, views=views | {"cut": {"plane": "z = 0.004", "hide": "die"}}, output=output)
    top, cut = (plot.named_view(solution, name, Figure().subplots()) for name in ("top", "cut"))
    image = top.images[0].get_array()
    assert [image[0, 0], image[0, -1], image[-1, 0]] == pytest.approx([0.56, 0.57, 0.66], abs=1e-3)
    assert np.ma.getmaskarray(cut.images[0].get_array()).mean() == pytest.approx(1 / 6, abs=0.005)
    assert "z = 4 mm" in cut.get_title("left") and unit_of(solution.result.model, "conductivity") == "W/(m K)"
    ticks = cut.get_xticklabels()
    assert [float(tick.get_text()) for tick in ticks] == pytest.approx([1000 * one.get_position()[0] for one in ticks])
    with pytest.raises(pfem.InputError, match="hides the whole mesh"):
        potted(views={"none": {"hide": ["die", "mould"]}})


def test_the_overview_closes_in_on_a_strip_in_a_large_box_and_not_on_an_even_slope():
    blocks = [{"region": "air", "box": [[-25, 25], [0, 30]]}, {"boundary": "strip", "box": [[2.8, 3.2], [0.2, 0.25]]}]
    case = {"mesh": {"blocks": blocks, "size": 5}, "equation": {"conductivity": 1}}
    walls = {"strip": {"value": 1}, "rest": {"value": 0}}
    near = plot.overview(pfem.solve(case | {"boundaries": walls, "accuracy": {"tolerance": 1e-3}})).axes[1]
    (left, right), (bottom, top) = near.get_xlim(), near.get_ylim()
    assert 0 < left < 2.8 and 3.2 < right < 6 and bottom == 0 and 0.25 < top < 3
    even = pfem.solve(case | {"boundaries": {"rest": {"value": "x"}}})
    assert not any("close-up" in ax.get_title("left") for ax in plot.overview(even).axes)


def test_a_corner_of_two_walls_is_shown_whole_since_the_field_changes_all_along_them():
    blocks = [{"region": "wall", "box": [[0, 2], [0, 2]]}, {"boundary": "room", "box": [[0.1, 2], [0.1, 2]]}]
    walls = {"room": {"value": 1}, "outside": {"where": "x == 0 or y == 0", "value": 0}}
    solution = pfem.solve(
        {"mesh": {"blocks": blocks, "size": 0.1}, "equation": {"conductivity": 1}, "boundaries": walls}
    )
    assert not any("close-up" in ax.get_title("left") for ax in plot.overview(solution).axes)


def test_a_contour_is_not_drawn_across_a_plateau_at_its_own_level():
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 16},
        "equation": {"conductivity": 1, "reaction": 3000},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"value": -1}},
        "output": {"contours": [-0.3, 0, 0.3]},
    }
    solution = pfem.solve(case)
    assert np.ptp(np.sign(solution.field.mean(np.linspace([0.05, 0.45], [0.45, 0.45])))) == 2
    points = np.vstack(plot.mean(solution, Figure().subplots()).collections[0].get_segments())
    assert np.abs(solution.field.mean(points)) == pytest.approx(0.3, abs=0.03)


def test_frames_over_decades_follow_the_front_and_have_no_contours_ahead_of_it():
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": [40, 4]},
        "equation": {"conductivity": 1, "capacity": 1},
        "boundaries": {"xmin": {"influx": 1}},
        "time": {"end": 0.1, "initial": 0, "outputs": {"from": 1e-4, "per_decade": 1}},
    }
    frames = dict(step_figures(Sheets(pfem.solve(case))))
    assert list(frames) == [1e-4, 1e-3, 1e-2, 0.1]
    for time, figure in frames.items():
        (ax,), at_the_wall = figure.axes, 2 * np.sqrt(time / np.pi)
        reach = max(line[:, 0].max() for line in ax.collections[0].get_segments())
        assert 0.05 * ax.get_xlim()[1] < reach < 5 * np.sqrt(time)
        assert at_the_wall > 0.19 * ax.images[0].get_clim()[1]


def test_times_by_decades():
    def time(**keys):
        case = {"mesh": {"box": [[0, 1]], "cells": 1}, "time": {"end": 2e5, "initial": 0, **keys}}
        return pfem.load_case(case).time

    assert time(outputs={"from": 1e4, "per_decade": 2}).outputs == (1e4, 31620, 1e5, 2e5)
    fields = time(outputs={"from": 0.1}).fields
    assert len(fields) <= 20 and set(np.floor(np.log10(fields))) == set(range(-1, 6))
    for outputs, cause in (({"from": 0}, "greater than 0"), ({"from": 3e5}, "to the end"), ({"to": 1}, "neither")):
        with pytest.raises(pfem.InputError, match=cause):
            time(outputs=outputs)

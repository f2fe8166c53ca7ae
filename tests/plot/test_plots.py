"""What is drawn is checked against exact solutions, through matplotlib's own objects."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.path import Path as Polygon

import pfem
from pfem import plot
from pfem.plot.camera import camera
from pfem.plot.raster import nearest_triangles

MESHES = Path(__file__).parents[1] / "meshes"
SLOPES = np.array([1.0, 2.0, 3.0])


def axes():
    return Figure().subplots()


def linear(mesh, dim):
    """u = x + 2y + 3z, which every mesh holds exactly."""
    value = " + ".join(["x", "2*y", "3*z"][:dim])
    tables = {"equation": {"conductivity": 1}, "boundaries": {"rest": {"value": value}}}
    return pfem.solve({"mesh": mesh, "accuracy": {"mesh_error": False}, **tables})


def shown(ax):
    """The places of the coloured pixels, their values, and the area that they cover."""
    image = ax.images[0].get_array()
    left, right, bottom, top = ax.images[0].get_extent()
    rows, columns = np.nonzero(~np.ma.getmaskarray(image))
    width, height = (right - left) / image.shape[1], (top - bottom) / image.shape[0]
    places = np.column_stack([left + (columns + 0.5) * width, bottom + (rows + 0.5) * height])
    return places, image.compressed(), len(rows) * width * height


@pytest.fixture(scope="module")
def wire():
    """-u'' = 2 with u = 0 at ±1, so u = 1 - x²."""
    return pfem.solve(
        {
            "mesh": {"box": [[-1, 1]], "cells": [4], "degree": 1},
            "equation": {"conductivity": 1, "source": 2},
            "boundaries": {"rest": {"value": 0}},
            "quantities": {"_$a$<&": {"integral": "all", "tolerance": 0.01, "unit": "$/m"}},
            "lines": {r"$\bad$": {"from": [-2], "to": [0.5]}},
        }
    )


def test_each_pixel_sees_the_nearest_triangle_that_holds_it():
    corners = np.random.default_rng(0).uniform(-5, 45, (30, 3, 3))
    points = np.indices((30, 40))[::-1].reshape(2, -1).T
    heights = [
        np.c_[points, np.ones(1200)] @ np.linalg.solve(np.c_[triangle[:, :2], [1] * 3], triangle[:, 2])
        for triangle in corners
    ]
    heights = np.where([Polygon(triangle[:, :2]).contains_points(points) for triangle in corners], heights, -np.inf)
    expected = np.where(heights.max(axis=0) > -np.inf, heights.argmax(axis=0), -1)
    assert np.array_equal(nearest_triangles(corners, (30, 40))[0].ravel(), expected)


@pytest.mark.parametrize(
    "mesh",
    [
        {"box": [[0, 2], [0, 1]], "cells": [3, 2], "cell_type": "quad", "degree": 2},
        {"box": [[0, 1], [0, 1]], "cells": [100, 100]},
        {"file": MESHES / "disc_mixed.vol"},
        {"size": 1, "blocks": [{"region": "a", "box": [[0, 3], [0, 1]]}, {"region": "b", "box": [[0, 1], [0, 2]]}]},
    ],
)
def test_a_map_shows_each_value_at_its_place_and_covers_the_mesh(mesh):
    solution = linear(mesh, 2)
    ax = plot.mean(solution, axes())
    places, values, area = shown(ax)
    assert np.abs(values - places @ SLOPES[:2]).max() < 0.003 * np.ptp(values)
    assert area == pytest.approx(solution.summary["mesh"]["measure"], rel=0.003)
    assert (ax.get_aspect(), ax.get_xlabel(), ax.get_ylabel()) == (1, "x", "y")


@pytest.mark.parametrize(
    ("mesh", "at", "area"),
    [
        ({"box": [[0, 2], [0, 1], [0, 1]], "cells": [2, 2, 2]}, 0.5, 2),  # along facets
        ({"box": [[0, 2], [0, 1], [0, 1]], "cells": [2, 2, 2], "cell_type": "hex"}, 1, 2),  # on the body's top
        ({"file": MESHES / "cylinder_tet10.vol.gz"}, 0.3, np.pi),
    ],
)
def test_a_slice_shows_the_values_in_its_plane(mesh, at, area):
    places, values, covered = shown(plot.mean(linear(mesh, 3), axes(), plane=("z", at)))
    assert np.abs(values - places @ SLOPES[:2] - 3 * at).max() < 0.01 * np.ptp(values)
    assert covered == pytest.approx(area, rel=0.01)


def test_the_surface_shows_the_faces_nearest_to_the_eye():
    solution = linear({"box": [[0, 1]] * 3, "cells": [2, 2, 2]}, 3)
    places, values, _ = shown(plot.mean(solution, axes(), angles=(30, 40)))
    *screen, eye = camera(30, 40)
    assert eye == pytest.approx([0.663, 0.383, 0.643], abs=1e-3)
    behind = places @ screen
    hits = behind + ((1 - behind) / eye).min(axis=1, keepdims=True) * eye
    assert np.abs(values - hits @ SLOPES).max() < 0.005 * np.ptp(values)


def test_a_std_map_of_a_window_is_the_fields_std():
    solution = pfem.solve(Path(__file__).parents[2] / "cases/plate.toml")
    ax = plot.std(solution, axes(), window=[[0.2, 0.3], [0.05, 0.1]])
    places, values, _ = shown(ax)
    assert ax.get_xlim() == (0.2, 0.3)
    assert values[::997] == pytest.approx(solution.field.std(places[::997]), abs=0.03 * values.max())


def test_only_a_hairline_is_stretched_and_it_says_so():
    ax = plot.mean(linear({"box": [[0, 1000], [0, 1]], "cells": [5, 1]}, 2), axes())
    assert ax.get_aspect() == 100 and "stretched × 100" in ax.get_ylabel()


def test_the_band_holds_the_exact_solution_between_the_nodes(wire):
    ax = plot.mean(wire, axes())
    x = np.linspace(-0.99, 0.99, 150)
    band = ax.collections[0].get_paths()[0]
    assert band.contains_points(np.c_[x, 1 - x**2]).all()
    assert not band.contains_points(np.c_[x, 1.05 - x**2]).any()
    assert [text.get_text() for text in ax.get_legend().texts][:3] == ["mean", "95% band", "samples"]


def test_a_profile_has_a_gap_outside_the_mesh(wire):
    distance, mean = plot.line(wire, r"$\bad$", axes()).lines[0].get_data()
    assert np.isnan(mean[distance < 0.99]).all()
    assert mean[distance > 1] == pytest.approx(1 - (distance[distance > 1] - 2) ** 2, abs=0.01)


def test_the_budget_and_the_refinement_end_inside_the_tolerance(wire):
    quantity = wire.quantities["_$a$<&"]
    marks = {line.get_label(): line.get_xdata()[0] for line in plot.budget(wire, axes()).lines}
    assert marks["mesh"] * quantity.mean == pytest.approx(1.96 * quantity.parts["mesh"])
    assert marks["solver"] < marks["mesh"] < marks["tolerance"] == pytest.approx(0.01 / quantity.mean)
    unknowns, ratios = plot.refinement(wire, axes()).lines[0].get_data()
    assert (unknowns[0], unknowns[-1]) == (3, wire.summary["unknowns"]) and ratios[0] > 1 > ratios[-1]


def test_names_stay_text(wire):
    figure, file = Figure(), io.StringIO()
    left, middle, right = figure.subplots(1, 3)
    plot.budget(wire, left), plot.refinement(wire, middle), plot.line(wire, r"$\bad$", right)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    assert all(text in file.getvalue() for text in ("_$a$&lt;&amp; = 1.3", "_$a$&lt;&amp;</text>", r">$\bad$<", "$/m"))


def test_a_sweep_has_a_sorted_curve_for_each_other_setting_with_its_own_intervals():
    rows = [
        {"kind": kind, "k": k, "status": "ok", "Q.mean": k * scale, "Q.low": k * scale - 1, "Q.high": k * scale + 2}
        for kind, scale in (("_a", 1), ("b", 3))
        for k in (100, 1, 10)
    ]
    rows.append({"kind": "b", "k": 5, "status": "failed", "Q.mean": None, "Q.low": None, "Q.high": None})
    ax = plot.sweep(rows, ax=axes())
    curve, _, (bars,) = ax.containers[0]
    assert curve.get_xydata().tolist() == [[1, 1], [10, 10], [100, 100]]
    assert bars.get_segments()[1].tolist() == [[10, 9], [10, 12]]
    assert {text.get_text().strip("\u200b") for text in ax.get_legend().texts} == {"_a", "b", "no value"}
    assert (ax.get_xlabel(), ax.get_xscale()) == ("k", "log")
    assert [label.get_text()[-1] for label in plot.sweep(rows, "Q", axes(), key="kind").get_xticklabels()] == ["a", "b"]


def test_sobol_indices_and_sensors(tmp_path):
    (tmp_path / "readings.csv").write_text("x,value\n0.5,0.9\n" + "".join(f"{x / 15},0.5\n" for x in range(16)))
    uniform = {"distribution": "uniform", "low": 0, "high": 1}
    case = {
        "parameters": {"a": uniform, "b": uniform},
        "mesh": {"box": [[0, 1]], "cells": [4]},
        "equation": {"conductivity": 1},
        "boundaries": {"xmin": {"value": "a"}, "xmax": {"value": "b"}},
        "quantities": {"T": {"point": [0.75]}},
        "measurements": {"file": tmp_path / "readings.csv", "noise": 0.01, "discrepancy": False},
    }
    solution = pfem.solve(case, jobs=1)
    ax = plot.sobol(solution, "T", axes())  # T = a/4 + 3b/4
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.9, 0.1] * 2)
    points = {bars.get_label(): bars[0].get_xydata() for bars in plot.sensors(solution, axes()).containers}
    assert points["disagrees"] == pytest.approx(np.array([[0.5, 0.9]]), abs=0.01) and len(points["agrees"]) == 16
    solution.write(tmp_path / "out", report=True)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (
        "1 of them disagrees" in page
        and "uniform: low = 0, high = 1" in page
        and "0.025 to 0.975" in page
        and "Sensors</h2>" in page
    )


def test_inside_a_shield_two_slices_take_the_place_of_the_surface():
    blocks = [{"region": "air", "box": [[0, 3]] * 3}, {"boundary": "core", "box": [[1, 2]] * 3}]
    walls = {"core": {"value": 1}, "rest": {"value": 0}}
    solution = pfem.solve({"mesh": {"blocks": blocks, "size": 1}, "equation": {"conductivity": 1}, "boundaries": walls})
    maps = [ax for ax in plot.overview(solution).axes if ax.get_title("left").startswith("u ")]
    assert len(maps) == 2 and all(np.ptp(shown(ax)[1]) > 0.9 for ax in maps)


def test_a_pixel_beside_a_sliver_shows_the_neighbour_that_holds_it():
    wide, sliver = [[1, -1], [1, 9], [-5, 4]], [[1 + 2e-7, -1], [1 + 5e-7, -1], [1 + 2e-7, 9]]
    seen, _ = nearest_triangles(np.pad([wide, sliver], ((0, 0), (0, 0), (0, 1))), (8, 2))
    assert seen[:, 1].tolist() == [0] * 8


def test_readings_in_time_are_drawn_though_no_quantity_is_at_their_place(tmp_path):
    rows = [(x, t, 2 * t) for x in (0.2, 0.7) for t in (1, 2, 3)]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="x,time,value", comments="")
    case = {
        "parameters": {"f": {"distribution": "normal", "mean": 1.5, "std": 1}},
        "mesh": {"box": [[0, 1]], "cells": 2},
        "equation": {"conductivity": 1, "capacity": 1, "source": "f"},
        "time": {"end": 3, "initial": 0, "outputs": 3},
        "measurements": {"file": tmp_path / "log.csv", "noise": 0.01},
    }
    (ax,) = (ax for ax in plot.overview(pfem.solve(case, jobs=1)).axes if "Readings" in ax.get_title("left"))
    assert np.array([line.get_ydata() for line in ax.lines]) == pytest.approx(np.tile([2, 4, 6], (4, 1)), abs=0.01)


def test_with_a_skewed_input_the_charts_hold_to_the_answer():
    case = {
        "parameters": {"f": {"distribution": "lognormal", "mean": 1, "std": 2}},
        "mesh": {"box": [[0, 1]], "cells": 2, "degree": 1},
        "equation": {"conductivity": 1, "source": "f"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"I": {"integral": "all", "tolerance": "1%", "unit": "m"}},
    }
    solution = pfem.solve(case, jobs=1)
    # I = f / 12, and a percentage is one of the spread where that is larger than the mean.
    stds = np.array([level["quantities"]["I"]["std"] for level in solution.summary["refinement"]])
    ratios = plot.refinement(solution, axes()).lines[0].get_ydata()
    assert ratios == pytest.approx(1.96 * stds / (0.01 * 2 / 12), rel=0.03) and ratios[0] > 1 > ratios[-1]
    (text,) = [text.get_text() for ax in plot.overview(solution).axes for text in ax.texts if "from" in text.get_text()]
    sigma = np.log(5) ** 0.5
    exact = np.exp([0, -(sigma**2) / 2 - 1.96 * sigma, -(sigma**2) / 2 + 1.96 * sigma]) / 12
    assert list(map(float, re.fullmatch(r"(\S+) m, from (\S+) to (\S+)", text).groups())) == pytest.approx(
        exact, rel=0.1
    )


def test_the_refinement_says_where_the_degree_changes(wire):
    case = {
        "mesh": {"box": [[0, 1], [0, 1]], "cells": 2},
        "equation": {"conductivity": 1, "source": "exp(x + y)"},
        "boundaries": {"rest": {"value": 0}},
        "quantities": {"T": {"point": [0.3, 0.4], "tolerance": 1e-7}},
    }
    solution = pfem.solve(case)
    marks = [(text.get_text(), text.xy[0]) for text in plot.refinement(solution, axes()).texts]
    assert marks[0] == ("degree 2", 9) and marks[-1][0] == f"degree {solution.summary['mesh']['degree']}" != "degree 2"
    assert not plot.refinement(wire, axes()).texts


def test_what_cannot_be_drawn_is_refused_with_the_cause(wire):
    cube = linear({"box": [[0, 1]] * 3, "cells": [1, 1, 1]}, 3)
    for draw, cause in (
        (lambda: plot.mean(cube, axes(), plane=("z", 2)), "misses the mesh"),
        (lambda: plot.mean(cube, axes(), plane="w"), "is not known"),
        (lambda: plot.mean(cube, axes(), plane="z", window=[[5, 6], [0, 1]]), "holds none"),
        (lambda: plot.mean(wire, Figure().subplots(1, 2)), "one ordinary"),
        (lambda: plot.budget(cube), r"no \[quantities"),
        (lambda: plot.refinement(cube), "no tolerance"),
        (lambda: plot.line(wire, "edge"), r"no \[lines.edge"),
        (lambda: plot.sobol(wire), "uncertain inputs"),
        (lambda: plot.sensors(wire), "measurements"),
        (lambda: plot.sweep([], "Q"), "No run"),
    ):
        with pytest.raises(pfem.InputError, match=cause):
            draw()

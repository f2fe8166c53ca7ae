"""Flow lines against exact stream functions, and the rest of what is drawn over a field."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import pfem
from pfem import plot
from pfem.plot.flow_net import flow_net
from pfem.plot.maps import Maps
from pfem.plot.overlays import key_entries

SQUARE = {"box": [[0, 1], [0, 1]], "cells": [6, 6], "degree": 2}
FALLING = {"xmin": {"value": 1}, "xmax": {"value": 0}}


def solve(mesh=SQUARE, boundaries=FALLING, conductivity=1, **tables):
    case = {"mesh": mesh, "boundaries": boundaries, "equation": {"conductivity": conductivity}}
    return pfem.solve(case | {"accuracy": {"mesh_error": False}} | tables)


def net_of(count, *arguments, **tables):
    result = solve(*arguments, **tables).result
    return flow_net(result.model.problem, result.field, result.flows, count)


def levels(net, stream_function, within):
    """The stream function on each line, along which it must be constant."""
    values = [stream_function(*line.T) for line in net.lines]
    assert max(map(np.ptp, values)) < within
    return np.sort([line.mean() for line in values])


@pytest.mark.parametrize("cell_type", ["triangle", "quad"])
def test_lines_share_the_flow_equally_among_layers_and_cross_a_joint(cell_type):
    joint = {"joint": {"where": "x == 0.5", "towards": [1, 0], "resistance": "where(y < 0.5, 1, 1/3)"}}
    net = net_of(7, SQUARE | {"cell_type": cell_type}, FALLING, "where(y < 0.5, 1, 3)", interfaces=joint)
    assert net.step == pytest.approx(1 / 8)
    passed = levels(net, lambda x, y: np.interp(y, [0, 0.5, 1], [0, 0.25, 1]), 1e-6)
    assert passed == pytest.approx(np.arange(1, 8) / 8)
    assert np.array([line[[0, -1], 0] for line in net.lines]) == pytest.approx(np.tile([0, 1], (7, 1)))


def test_lines_are_hyperbolas_in_a_corner_with_a_tensor():
    net = net_of(5, SQUARE, {"xmax": {"value": "1 - 4*y^2"}, "ymax": {"value": "x^2 - 4"}}, [4, 1])
    assert levels(net, lambda x, y: x * y, 2e-3) == pytest.approx(np.arange(1, 6) / 6, abs=2e-3)


def test_a_body_of_revolution_counts_the_whole_ring():
    net = net_of(3, SQUARE | {"axisymmetric": True}, {"ymin": {"value": 1}, "ymax": {"value": 0}})
    assert net.step == pytest.approx(np.pi / 4, rel=1e-3)
    assert levels(net, lambda r, z: r**2, 5e-3) == pytest.approx([0.25, 0.5, 0.75], abs=5e-3)


def test_lines_end_evenly_around_a_well():
    walls, well = {"rest": {"value": "log(x^2 + y^2) / (4 * pi)"}}, {"well": {"point": [0, 0], "rate": -1}}
    net = net_of(8, {"box": [[-1, 1], [-1, 1]], "cells": [12, 12], "degree": 2}, walls, sources=well)
    angles = np.sort([np.arctan2(*line[0, ::-1]) for line in net.lines])
    assert np.diff(angles) == pytest.approx(np.pi / 4, abs=0.02) and net.step == pytest.approx(1 / 8, rel=0.02)
    assert max(np.linalg.norm(line[-1]) for line in net.lines) < 0.05


def test_lines_in_a_fin_end_where_its_reaction_has_taken_their_flow():
    fin, root = {"box": [[0, 20], [0, 1]], "cells": [40, 2], "degree": 2}, {"xmin": {"value": 1}}
    solution = solve(fin, root, equation={"conductivity": 1, "reaction": 1})
    assert [line[-1, 0] for line in Maps(solution).net.lines] == pytest.approx([np.log(1000)] * 9, abs=0.1)
    for drawn, ending in (solution, "neighbours at the boundary"), (solve(), "neighbours"):
        assert key_entries(drawn.result.model, Maps(drawn).net, [])[-1].get_label().endswith(ending)


PATCHES = {"in": {"where": "y == 1 and x <= 0.5", "value": 1}, "out": {"where": "y == 0 and x >= 0.5", "value": 0}}


@pytest.mark.parametrize(
    "tables",
    [
        {"conductivity": "exp(5 * u)"},
        {"conductivity": [1000, 1], "boundaries": PATCHES},
        {"mesh": {"box": [[0.01, 1], [0, 1]], "cells": 8, "axisymmetric": True}},
        {"equation": {"conductivity": "exp(5 * u)", "source": -5}},
        {
            "parameters": {"k": {"distribution": "lognormal", "mean": 1, "std": 1}},
            "conductivity": "k",
            "boundaries": {"xmin": {"influx": 1}, "xmax": {"value": 0}},
        },
    ],
)
def test_the_channels_of_the_key_add_up_to_the_solved_inflow(tables):
    solution = solve(**tables)
    key = key_entries(solution.result.model, Maps(solution).net, [])[-1].get_label()
    inflow = max(solution.result.flows.boundaries.values())
    step = Maps(solution).net.step
    assert 10 * step == pytest.approx(inflow, rel=0.01)
    assert float(key.split("flow of ")[1].split()[0]) == float(f"{step:.3g}")


def test_lines_leave_both_faces_of_a_strip_evenly():
    blocks = [{"region": "air", "box": [[-2, 2], [-1, 1]]}, {"boundary": "strip", "box": [[-0.5, 0.5], [0, 0]]}]
    solution = solve({"blocks": blocks, "size": 0.25}, {"strip": {"value": 1}, "rest": {"value": 0}})
    net = flow_net(solution.result.model.problem, solution.field, solution.result.flows, 8)
    assert 8 * net.step == pytest.approx(solution.result.flows.boundaries["strip"], rel=0.01)
    assert sum(line[-1, 1] > 0 for line in net.lines) == 4


def test_a_uniform_field_has_no_lines():
    assert net_of(5, SQUARE, {"xmin": {"value": 3}}).lines == []


def test_a_map_has_its_units_contours_probes_and_extremes():
    output = {"name": "Head", "unit": "m", "length_unit": "km", "contours": 0.25}
    walls = {"xmin": {"value": 1}, "xmax": {"influx": -1}}
    ax = plot.mean(solve(SQUARE, walls, output=output, quantities={"P": {"point": [0.1, 0.9]}}), Figure().subplots())
    assert (ax.get_title("left"), ax.get_xlabel()) == ("Head (m)", "x (km)")
    texts = {text.get_text(): text for text in ax.texts}
    assert texts["P = 0.9"].xy == (0.1, 0.9)
    assert [text.xy[0] for words, text in texts.items() if words.startswith(("min", "max"))] == [1]
    for level in (0.25, 0.5, 0.75):
        assert texts[str(level)].get_position()[0] == pytest.approx(1 - level, abs=0.005)


def test_the_flux_map_uses_a_conductivity_that_depends_on_u():
    solution = solve(SQUARE | {"cells": [20, 2]}, FALLING, "1 + u")
    assert plot.flux(solution, Figure().subplots()).images[0].get_array().compressed() == pytest.approx(1.5, rel=2e-3)


def test_a_solid_is_seen_from_the_side_of_its_quantities():
    walls = {"xmin": {"value": 1}, "xmax": {"value": 0}}
    quantities = {"under": {"average": "zmin"}, "behind": {"average": "ymax"}}
    eye = Maps(solve({"box": [[0, 1]] * 3, "cells": 2}, walls, quantities=quantities)).view().camera[2]
    assert eye[1] > 0 > eye[2]


@pytest.mark.parametrize("plane", ["z = 0.5", "Z==1/2", ["z", "1 / 2"], {"z": 0.5}])
def test_the_spellings_of_a_plane(plane):
    case = {"mesh": {"box": [[0, 1]] * 3, "cells": 1}, "views": {"cut": {"plane": plane}}}
    assert pfem.load_case(case).views["cut"].plane == ("z", 0.5)


@pytest.mark.parametrize(
    ("dim", "view", "cause"),
    [
        (2, {"plane": "z"}, "cuts a 3D mesh"),
        (2, {"window": [[5, 6], [0, 1]]}, "outside the mesh"),
        (2, {"window": [0, 1]}, "2 axes"),
        (2, {"window": [[0, 0], [0, 1]]}, "some width"),
        (3, {"plane": "z = 2"}, "misses the mesh"),
        (3, {"plane": 0.5}, "an axis with its value"),
        (3, {"window": [[0, 1], [0, 1]]}, "part of a slice"),
    ],
)
def test_a_view_that_cannot_be_drawn_is_refused_before_the_solve(dim, view, cause):
    with pytest.raises(pfem.InputError, match=f"views.a.*{cause}"):
        solve({"box": [[0, 1]] * dim, "cells": 1}, views={"a": view})


def test_a_stored_solution_is_drawn_without_the_functions_that_it_lacks(tmp_path):
    solve(SQUARE, FALLING, lambda y: 1 + y).write(tmp_path)
    ax = plot.overview(pfem.load(tmp_path)).axes[0]
    assert ax.images[0].get_array().mean() == pytest.approx(0.5, abs=0.01)

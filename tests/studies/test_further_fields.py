"""Further fields against closed forms, with each thing that a case may ask for."""

import math
from contextlib import suppress

import numpy as np
import pytest
from bars import assert_covers
from jacobians import assert_jacobian_is_the_slope
from scipy.linalg import expm

import pfem

SQUARE = [[0, 1], [0, 1]]
HALVES = [{"region": "a", "box": [[0, 0.5], [0, 1]]}, {"region": "b", "box": [[0.5, 1], [0, 1]]}]


def solve(case):
    return pfem.solve(case, jobs=1)


def ends(low, high):
    return {"xmin": {"value": low}, "xmax": {"value": high}}


def field(conductivity, boundaries, **equation):
    return {"equation": {"conductivity": conductivity, **equation}, "boundaries": boundaries}


def bar(conductivity="s", **changes):
    """With a constant conductivity, V = volts x and u = s volts² x (1 - x) / 2."""
    return {
        "parameters": {"volts": 2, "s": 3},
        "mesh": {"box": [[0, 1]], "cells": 8, "degree": 2},
        **field(1, ends(0, 0), source="V.loss"),
        "fields": {"V": field(conductivity, ends(0, "volts"))},
        "quantities": {"middle": {"point": [0.5]}, "current": {"field": "V", "inflow": "xmax"}},
    } | changes


def half_live(**changes):
    """V = 4 x lives in the left half, and heats it by 16."""
    terminals = {"left": {"value": 0}, "rim": {"where": "x == 0.5", "value": 2}}
    return {
        "mesh": {"blocks": HALVES, "size": 0.25, "degree": 2},
        "regions": {"a": {"conductivity": 1, "source": "V.loss"}, "b": {"conductivity": 1}},
        "boundaries": {"left": {"where": "x == 0"}, "right": {"where": "x == 1", "value": 0}},
        "fields": {"V": {"regions": {"a": {"conductivity": 1}}, "boundaries": terminals}},
        "quantities": {"hot": {"average": "left"}, "current": {"field": "V", "inflow": "rim"}},
    } | changes


def assert_all(solution, widest=0.02, **right):
    for name, value in right.items():
        assert_covers(solution.quantities[name], value, widest)


@pytest.mark.parametrize("cell_type", ["triangle", "quad"])
def test_the_jacobian_holds_every_coupling(cell_type):
    walls = {"xmin": {"h": "1 + V^2", "ambient": "V"}, "xmax": {"influx": "V.qx * u"}}
    case = {
        "mesh": {"box": SQUARE, "cells": 2, "cell_type": cell_type},
        **field("1 + V^2 + V.gradient", walls, source="V.loss", reaction="V", imposed_flux=["V.uy", "V * u"]),
        "fields": {"V": field("2 + sin(u)", {"ymin": {"h": "1 + u", "ambient": 1}}, source="qx + flux")},
    }
    assert_jacobian_is_the_slope(case)


def test_the_jacobian_of_a_field_on_part_of_the_mesh():
    assert_jacobian_is_the_slope(half_live())


@pytest.mark.parametrize("cell_type", ["line", "triangle", "quad", "tet", "hex"])
def test_heating_both_ways_obeys_kohlrausch_and_each_field_balances(cell_type):
    dim = {"line": 1, "triangle": 2, "quad": 2}.get(cell_type, 3)
    case = bar("1 / (1 + u)", mesh={"box": [[0, 1]] * dim, "cells": [6, 1, 1][:dim], "cell_type": cell_type})
    case["mesh"]["degree"] = 2
    case["quantities"]["middle"] = {"point": [0.5] * dim, "sensitivity": "volts"}
    solution = solve(case)
    assert_all(solution, middle=2**0.5 - 1, current=math.pi / 2, **{"dmiddle/dvolts": 8**-0.5})
    for part in solution.summary, solution.summary["fields"]["V"]:
        assert abs(part["balance"]["imbalance"]) < 1e-7
    assert solution.summary["balance"]["source"] == pytest.approx(2 * solution.quantities["current"].mean)


@pytest.mark.parametrize(("size", "conductivity"), [(1e12, 1), (1e-12, 1), (1, 1e12), (1, 1e-12)])
def test_the_units_of_a_field_change_nothing(size, conductivity):
    case, plain = bar(f"{conductivity} / (1 + u)"), solve(bar("1 / (1 + u)")).quantities["middle"]
    case["parameters"]["volts"], case["equation"]["source"] = 2 * size, f"V.loss / {conductivity * size**2}"
    solution = solve(case)
    assert_all(solution, 1e-3, middle=2**0.5 - 1, current=math.pi / 2 * size * conductivity)
    assert solution.quantities["middle"].std == pytest.approx(plain.std, rel=0.2)


def test_a_field_on_part_of_the_mesh_has_a_terminal_on_its_rim():
    assert_all(solve(half_live()), 1e-6, hot=6, current=4)


@pytest.mark.parametrize(("of_u", "of_v"), [(1, None), (None, 3), (1, 3)])
def test_an_interface_resists_only_in_the_field_that_gives_it(of_u, of_v):
    walls = {"left": {"where": "x == 0", "value": 0}, "right": {"where": "x == 1", "value": 1}}
    case = {"mesh": {"blocks": HALVES, "size": 0.5}, **field(1, walls)}
    case["fields"] = {"V": field(1, {"left": {"value": 0}, "right": {"value": 1}})}
    case["quantities"] = {"heat": {"inflow": "right"}, "current": {"field": "V", "inflow": "right"}}
    place = {"between": ["a", "b"]}
    for table, resistance in (case, of_u), (case["fields"]["V"], of_v):
        if resistance:
            table["interfaces"], place = {"joint": {"resistance": resistance, **place}}, {}
    assert_all(solve(case), 1e-6, heat=1 / (1 + (of_u or 0)), current=1 / (1 + (of_v or 0)))


@pytest.mark.parametrize("contact", [{"resistance": 0.5}, {"conductance": 2}])
def test_the_loss_in_a_contact_heats_it(contact):
    """One volt drives a current of 2/3. The cells lose 4/9 and the joint 2/9, and the source takes three times each."""
    volts = field(1, ends(0, 1)) | {"interfaces": {"joint": contact}}
    case = {
        "mesh": {"box": SQUARE, "cells": 4, "degree": 2},
        "equation": {"conductivity": 1, "source": "3 * V.loss"},
        "boundaries": ends(0, 0),
        "interfaces": {"joint": {"where": "x == 0.5"}},
        "fields": {"V": volts},
        "quantities": {"shed": {"inflow": ["xmin", "xmax"]}, "middle": {"point": [0.4, 0.5]}},
    }
    assert_all(solve(case), shed=-2, middle=0.4 - 2 / 3 * 0.4**2)


def test_a_point_source_feeds_its_own_field():
    case = bar()
    case["fields"]["V"] = field(1, ends(0, 0)) | {"sources": {"tap": {"point": [0.3], "rate": 1}}}
    assert_all(solve(case), 1e-6, current=-0.3, middle=0.49 * 0.3**2 / 4 + 0.09 * (0.125 - 0.3**2 / 4))


def test_a_wall_floats_in_one_field_alone():
    walls = {"xmin": {"value": 0}, "xmax": {"floating": True, "inflow": 3}}
    case = {"mesh": {"box": SQUARE, "cells": 4, "degree": 2}, **field(1, {"ymin": {"value": 0}}, source="V.ux")}
    case["fields"] = {"V": field("1 + y", walls)}
    case["quantities"] = {"level": {"field": "V", "point": [1, 0.1]}, "top": {"point": [1, 1]}}
    assert_all(solve(case), 1e-6, level=2, top=1)


@pytest.mark.parametrize("periodic", ["u", "V", "uV"])
def test_walls_are_periodic_in_the_fields_that_say_so(periodic):
    case, right = {"mesh": {"box": SQUARE, "cells": 6}, "fields": {"V": {}}, "quantities": {}}, {}
    for name, table in ("u", case), ("V", case["fields"]["V"]):
        walls, shape = {"ymin": {"value": 0}, "ymax": {"value": 0}}, "cos(pi * x) * 2"
        right[name + "_wall"] = 1
        if name in periodic:
            walls["xmax"], shape = {"periodic": "xmin"}, "sin(2 * pi * x + 1) * 5"
            right[name + "_wall"] = math.sin(1)
        table |= field(1, walls, source=f"{shape} * pi^2 * sin(pi * y)")
        case["quantities"][name + "_wall"] = {"point": [0, 0.5], "tolerance": "0.1%"}
    case["quantities"]["V_wall"]["field"] = "V"
    assert_all(solve(case), 1e-3, **right)


@pytest.mark.parametrize("is_axisymmetric", [True, False])
def test_a_current_through_a_tube_heats_it(is_axisymmetric):
    """V = log2 r, and u = V (1 - V) / 2. In the plane, the walls are curved."""
    mesh, inner, outer = {"box": [[1, 2], [0, 1]], "cells": 4, "axisymmetric": True}, "xmin", "xmax"
    if not is_axisymmetric:
        circles = [{"circle": {"centre": [0, 0], "radius": radius}} for radius in (2, 1)]
        mesh, inner, outer = (
            {"blocks": [circles[0] | {"region": "a"}, circles[1] | {"boundary": "bore"}]},
            "bore",
            "rest",
        )
    case = {"mesh": mesh, **field(1, {inner: {"value": 0}, outer: {"value": 0}}, source="V.loss")}
    case["fields"] = {"V": field(1, {inner: {"value": 0}, outer: {"value": 1}})}
    case["quantities"] = {"hot": {"point": [1.5, 0]}, "current": {"field": "V", "inflow": outer}}
    assert_all(solve(case), 0.3, hot=math.log2(1.5) * (1 - math.log2(1.5)) / 2, current=2 * math.pi / math.log(2))


def test_two_fields_store_and_trade_heat():
    case = bar(time={"end": 0.2, "initial": "sin(pi * x)"}, **field(1, ends(0, 0), capacity=1, source="5 * (V - u)"))
    case["fields"]["V"] = field(0.1, ends(0, 0), capacity=4, source="5 * (u - V)") | {"initial": 0}
    u, v = expm(0.2 * np.array([[-(np.pi**2) - 5, 5], [5 / 4, -(0.1 * np.pi**2 + 5) / 4]]))[:, 0]
    assert_all(solve(case), 0.05, middle=u, current=-0.1 * np.pi * v)


def test_a_field_with_no_capacity_follows_at_once():
    case = bar(time={"end": 0.5, "initial": 0}, **field(1, {}, capacity=2, source="V.loss"))
    case["fields"]["V"] = field("1 / (1 + u)", ends(0, "volts"))
    assert_all(solve(case), middle=3**0.5 - 1, current=2 / 3**0.5)


def test_a_steady_start_holds_for_every_field():
    case = bar(time={"end": 0.1, "initial": "steady"}, **field(1, ends(0, 0), capacity=1, source="V"))
    case["fields"]["V"] = field(1, ends(0, 0), source="where(t > 0, 0, pi^4 * sin(pi * x))", capacity=1)
    case["fields"]["V"]["initial"], decay = "steady", math.exp(-0.1 * math.pi**2)
    assert_all(solve(case), middle=(1 + 0.1 * math.pi**2) * decay, current=-(math.pi**3) * decay)


@pytest.mark.parametrize("capacity", [{}, {"capacity": 1}])
@pytest.mark.slow
def test_a_period_passes_from_field_to_field(capacity):
    case = bar(
        mesh={"box": [[0, 1]], "cells": 4, "degree": 2},
        time={"period": 1},
        **field(1, ends(0, 0), capacity=1, source="V"),
    )
    case["fields"]["V"] = field(1, ends(0, 0), source="sin(pi * x) * cos(2 * pi * t)", **capacity)
    case["quantities"] = {"swing": {"point": [0.5], "over_time": "amplitude"}}
    gain = abs(math.pi**2 + 2j * math.pi)
    assert_all(solve(case), swing=1 / gain / (gain if capacity else math.pi**2))


def test_a_matrix_is_that_of_its_field():
    case = bar(matrices={"G": {"field": "V", "terminals": ["xmin", "xmax"]}})
    assert_all(solve(case), 1e-6, G_xmin_xmin=3, G_xmin_xmax=-3)


def test_a_matrix_feels_the_other_field_respond():
    """The current is 2 atan(volts / 2)."""
    case = bar("1 / (1 + u)", matrices={"G": {"field": "V", "terminals": ["xmin", "xmax"]}})
    assert_all(solve(case), G_xmax_xmax=0.5, G_xmin_xmax=-0.5)


def test_an_uncertain_input_of_one_field_spreads_to_the_other():
    found = solve(bar(parameters={"s": 3, "volts": {"distribution": "uniform", "low": 1, "high": 3}})).quantities
    assert (found["current"].mean, found["current"].std) == pytest.approx((6, 3**0.5), rel=1e-4)
    assert found["middle"].mean == pytest.approx(13 / 8, rel=1e-4)
    assert found["middle"].std == pytest.approx(3 / 8 * math.sqrt(24.2 - (13 / 3) ** 2), rel=1e-3)


def test_sensors_read_the_field_that_they_name(tmp_path):
    (tmp_path / "volts.csv").write_text("x,value\n0.5,1.1\n")
    case = bar(parameters={"s": 3, "volts": {"distribution": "normal", "mean": 2, "std": 0.2}})
    case["measurements"] = {"file": str(tmp_path / "volts.csv"), "field": "V", "noise": 0.1, "discrepancy": False}
    found = solve(case).quantities
    assert found["current"].mean == pytest.approx(6.3, abs=0.02)
    assert found["current"].std == pytest.approx(3 * 0.02**0.5, rel=0.05)
    assert found["middle"].mean == pytest.approx(3 / 8 * (2.1**2 + 0.02), abs=0.01)


def test_a_sweep_varies_a_key_of_a_field():
    rows = pfem.sweep(bar(), {"fields.V.equation.conductivity": [1, 4]}, jobs=1, out=False, progress=False)
    assert [row["middle.mean"] for row in rows] == pytest.approx([0.5, 2])


def test_stored_results_keep_every_field(tmp_path):
    solution, points = solve(half_live()), np.array([[0.1, 0.3], [0.4, 0.9]])
    solution.write(tmp_path / "results")
    loaded = pfem.load(tmp_path / "results")
    np.testing.assert_allclose(loaded.fields["V"].mean(points), [0.4, 1.6])
    np.testing.assert_allclose(loaded.field.mean(points), 6 - 8 * points[:, 0] ** 2)
    assert loaded.quantities["current"].mean == solution.quantities["current"].mean


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (bar(fields={"V": field(1, {"xmax": {"inflow": 1}})}), r"fields\.V"),
        (half_live(equation={"reaction": "V"}), "V, which does not live.*'b'"),
        (half_live(quantities={"q": {"average": "all", "of": "V.ux"}}), "V, which does not live"),
        (half_live(quantities={"q": {"field": "V", "point": [0.8, 0.5]}}), r"quantities\.q"),
        (bar("1 + V.flux"), r"fields\.V\.equation\.conductivity.*flux"),
        (bar(equation={"conductivity": "1 + qx^2"}), r"equation\.conductivity.*flux"),
        (half_live(fields={"V": field(1, {"left": {"where": "y == 0", "value": 0}})}), "left.*where"),
    ],
)
def test_bad_input_is_refused_with_its_key(case, message):
    with pytest.raises(pfem.InputError, match=message):
        solve(case)


def test_the_gradient_of_one_field_imposes_a_flux_on_another():
    case = bar(**field(1, ends(0, 0.5)), quantities={"seebeck": {"field": "V", "point": [1]}})
    case["fields"]["V"] = field(2, {"xmin": {"value": 0}}, imposed_flux=["-6 * ux"])
    assert_all(solve(case), 1e-6, seebeck=-1.5)


@pytest.mark.slow
def test_a_step_drives_a_finite_flow_through_a_field_with_no_capacity():
    case = bar(time={"end": 1, "initial": 0}, **field(1, {}, capacity=1, source="V.loss"))
    case["fields"]["V"] = field(1, ends(0, "where(t > 0.4, 1, 0)"))
    case["quantities"] = {"peak": {"field": "V", "inflow": "xmax", "over_time": "max"}}
    assert solve(case).quantities["peak"].mean == pytest.approx(1)


def test_the_heat_of_terminals_that_touch_is_infinite():
    case = bar(mesh={"box": SQUARE, "cells": 4}, **field(1, {"xmax": {"value": 0}}, source="V.loss"))
    case["fields"]["V"] = field(1, {"xmin": {"value": 0}, "ymin": {"value": 1}})
    case["quantities"] = {"probe": {"point": [0.3, 0.6]}}
    with suppress(pfem.InputError):
        assert solve(case).quantities["probe"].mean is None


def test_the_loss_of_a_further_field_is_infinite_at_an_inner_corner():
    blocks = [{"region": "bar", "box": box} for box in ([[0, 2], [0, 1]], [[0, 1], [0, 2]])]
    walls = {"a": {"where": "x == 2", "value": 0}, "b": {"where": "y == 2", "value": 0}}
    case = bar(mesh={"blocks": blocks}, boundaries=walls, quantities={"peak": {"max": "all", "of": "V.loss"}})
    case["fields"]["V"] = field(1, {"a": {"value": 0}, "b": {"value": 1}})
    assert solve(case).quantities["peak"].mean is None

"""Units that follow from those of a case, against the ones that each trade uses."""

import pytest

import pfem
from pfem.model.prepare import prepare
from pfem.plot.units import parameter_unit, unit_of

HEAT = {"unit": "°C", "length_unit": "m", "time_unit": "s"}


def model(dim, output, axisymmetric=False, **tables):
    case = {
        "parameters": {"k": 2, "half": 1},
        "mesh": {"box": [[1, 2]] * dim, "cells": 1, "axisymmetric": axisymmetric},
        "equation": {"conductivity": "k", "source": "2 * half"},
        "boundaries": {"xmin": {"value": 1}, "xmax": {"value": 0}},
    }
    return prepare(pfem.load_case(case | {"output": output} | tables))


def inflow(unit):
    return {"inflow": "xmin", "unit": unit}


@pytest.mark.parametrize(
    ("dim", "axisymmetric", "unit"),
    [
        *((1, False, unit) for unit in ("W/m²", "W/m2", "W m^-2", "W·m⁻²", "W/m/m")),
        *((1, True, "W/m"), (2, False, "W/m"), (2, True, "W"), (3, False, "W")),
    ],
)
def test_the_units_of_heat(dim, axisymmetric, unit):
    found = model(dim, HEAT, axisymmetric, quantities={"Q": inflow(unit)})
    keys = ("flow", "flux", "conductivity", "h", "resistance", "source", "capacity")
    expected = [unit, "W/m²", "W/(m K)", "W/(m² K)", "m² K/W", "W/m³", "J/(m³ K)"]
    assert [unit_of(found, key) for key in keys] == expected
    assert (parameter_unit(found, "k"), parameter_unit(found, "half")) == ("W/(m K)", "")


def test_the_units_of_seepage_from_the_key_or_from_a_flux():
    output = {"unit": "m", "length_unit": "m", "time_unit": "d"}
    for found in (
        model(2, output | {"flow_unit": "m²/d"}, quantities={"Q": inflow("l/s")}),
        model(2, output, quantities={"v": {"max": "all", "of": "flux", "unit": "m/d"}}),
    ):
        assert [unit_of(found, key) for key in ("flow", "conductivity", "capacity")] == ["m²/d", "m/d", "1/m"]


def test_the_units_of_a_capacitance_matrix():
    matrices = {"C": {"terminals": ["xmin", "xmax"], "unit": "pF/m"}}
    found = model(2, {"unit": "V", "length_unit": "m"}, matrices=matrices)
    assert [unit_of(found, key) for key in ("flow", "flux")] == ["pC/m", "pC/m²"]
    assert unit_of(found, "conductivity") == "pF/m"


@pytest.mark.parametrize(
    ("output", "quantities", "flow"),
    [
        (HEAT, {}, ""),
        (HEAT, {"a": inflow("W/m"), "b": inflow("kW/m")}, ""),
        (HEAT, {"a": inflow("$ (10%)")}, "$ (10%)"),
        ({"unit": "°C"}, {"a": inflow("W/m")}, "W/m"),
    ],
)
def test_no_unit_is_guessed(output, quantities, flow):
    found = model(2, output, quantities=quantities)
    assert [unit_of(found, key) for key in ("flow", "flux", "conductivity")] == [flow, "", ""]

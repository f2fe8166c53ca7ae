"""The units of flows, fluxes and data, which follow from those that a case gives. Nothing is converted."""

import re
from collections import Counter
from math import isclose

from pfem.base.expressions import Expression
from pfem.case.output_schema import Output
from pfem.case.schema import QuantitySpec
from pfem.model.model import Model
from pfem.plot.ticks import raised

Powers = Counter[str]

_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789", "^")
_FACTOR = re.compile(r"((?:[^\W\d_]|°)+)(-?\d)?")
_DIFFERENCES = {"°C": "K", "degC": "K"}  # inside another unit, a temperature is a difference
_PRODUCTS = {("W", "s", 1): "J", ("F", "V", 1): "C", ("C", "V", -1): "F"}  # two units, and the power of the second
_PRODUCTS |= {("A", "V", 1): "W", ("A", "V", -1): "S"}
_METRES = {"nm": 1e-9, "µm": 1e-6, "μm": 1e-6, "um": 1e-6, "mm": 1e-3, "cm": 0.01, "m": 1, "km": 1e3}
_METRES |= {"mil": 2.54e-5, "in": 0.0254, "ft": 0.3048}
# The powers of the flux, the field, the length and the time in each datum.
_DATA = {
    "thickness": (0, 0, 1, 0),
    "flux": (1, 0, 0, 0),
    "influx": (1, 0, 0, 0),
    "conductivity": (1, -1, 1, 0),
    "h": (1, -1, 0, 0),
    "conductance": (1, -1, 0, 0),
    "resistance": (-1, 1, 0, 0),
    "imposed_flux": (1, 0, 0, 0),
    "advection": (1, -1, 0, 0),
    "loss": (1, 1, -1, 0),
    "source": (1, 0, -1, 0),
    "reaction": (1, -1, -1, 0),
    "capacity": (1, -1, -1, 1),
}


def model_length_unit(output: Output) -> str:
    """Return the unit of the model's own lengths, which `length_scale` turns into those shown. It may be empty."""
    if output.length_scale == 1:
        return output.length_unit
    metres = _METRES.get(output.length_unit.strip(), 0) * output.length_scale
    return next((unit for unit, size in _METRES.items() if isclose(size, metres, rel_tol=1e-3)), "")


def unit_of(model: Model, key: str) -> str:
    """Return the unit of "flow", "flux" or a key of a material, a boundary or a source, or "" if it is unknown."""
    output = model.case.output
    if key in ("value", "ambient", "offset", "at_most", "at_least"):
        return output.unit
    if key in ("flow", "inflow", "power", "rate"):
        return _flow_unit(model)
    if key not in _DATA:
        return "°" * (key == "angle")
    flux, field, length, time = _DATA[key]
    flux_unit, length_unit = _flux_unit(model), model_length_unit(output)
    return _product((flux_unit, flux), (output.unit, field), (length_unit, length), (output.time_unit, time))


def parameter_unit(model: Model, name: str) -> str:
    """Return the unit of the data that are just this parameter."""
    found = {
        unit_of(own, key)
        for own in model.fields.values()
        for case in [own.case]
        for table in (case.equation, *case.regions.values(), *case.boundaries.values(), *case.sources.values())
        for key, datum in vars(table).items()
        if isinstance(datum, Expression) and datum.text.strip() == name
    }
    return found.pop() if len(found) == 1 else ""


def _area_power(model: Model) -> int:
    return model.mesh.dim - 1 + model.axisymmetric


def _flux_unit(model: Model) -> str:
    return _product((_flow_unit(model), 1), (model_length_unit(model.case.output), -_area_power(model)))


def _flow_unit(model: Model) -> str:
    """Return the unit of a flow as given, or else the one that the quantities and the matrices agree on."""
    case, output = model.case, model.case.output
    if output.flow_unit:
        return output.flow_unit
    found = [_flow_unit_from(spec, model) for spec in case.quantities.values()]
    for matrix in case.matrices.values():
        found.append(_product((matrix.unit, 1 if matrix.terminals else -1), (output.unit, 1)))
    found = list(filter(None, found))
    return found[0] if len({_product((unit, 1)) or unit for unit in found}) == 1 else ""


def _flow_unit_from(spec: QuantitySpec, model: Model) -> str:
    if spec.over_time in ("integral", "lag"):
        return ""
    if spec.kind in ("inflow", "flow"):
        return spec.unit
    if spec.kind in ("point", "average", "min", "max") and spec.of and spec.of.text in ("flux", "qx", "qy", "qz"):
        return _product((spec.unit, 1), (model_length_unit(model.case.output), _area_power(model)))
    return ""


def _product(*factors: tuple[str, int]) -> str:
    """Multiply units, each to a power. The product is empty if one is missing or is not understood."""
    total: Powers = Counter()
    for unit, power in factors:
        if power:
            if (powers := _powers(unit)) is None:
                return ""
            total.update({symbol: power * one for symbol, one in powers.items()})
    for (first, second, power), product in _PRODUCTS.items():
        for symbol in [one for one in total if re.fullmatch(f"[fpnµμumkM]?{first}", one)]:
            if (total[symbol], total[second]) == (1, power):
                total.update({symbol: -1, second: -power, symbol[:-1] + product: 1})
    above, below = (
        [symbol + raised(abs(power)) * (abs(power) > 1) for symbol, power in total.items() if sign * power > 0]
        for sign in (1, -1)
    )
    if not below:
        return " ".join(above)
    return f"{' '.join(above) or 1}/" + (below[0] if len(below) == 1 else f"({' '.join(below)})")


def _powers(unit: str) -> Powers | None:
    """Read "W/(m² K)", "W/m^2/K", "W m-2 K-1" and the like. All that follows a slash divides."""
    if not unit.strip():
        return None
    powers: Powers = Counter()
    for place, part in enumerate(unit.translate(_LOWERED).replace("**", "").split("/")):
        for word in re.findall(r"[^\s·⋅*.()\d]+\d*|\d+", part):
            if match := _FACTOR.fullmatch(word):
                powers[_DIFFERENCES.get(match[1], match[1])] += int(match[2] or 1) * (-1 if place else 1)
            elif word != "1":
                return None
    return powers

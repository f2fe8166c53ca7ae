"""The sensors and what they tell of the parameters, as a VTK file and as lines for the terminal."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from pfem.field import Z95
from pfem.io.output.digits import span, table, with_bar
from pfem.io.output.vtk_xml import write_vtu
from pfem.io.output.vtu import in_three_dimensions

_VTK_VERTEX = 1
_ARRAYS = (
    "reading",
    "noise",
    "prediction",
    "prediction_std",
    "expected",
    "expected_std",
    "z",
    "disagrees",
    "used",
    "row",
)
_MOST_NAMED = 20  # the summary has the rest
_NOTABLE_CORRELATION = 0.5  # knowing one of the two then removes a quarter of the variance of the other


def write_sensors(path: Path, summary: dict[str, Any]) -> None:
    sensors = summary["sensors"]
    points = in_three_dimensions(np.array([sensor["point"] for sensor in sensors]))
    arrays = {key: np.array([sensor[key] for sensor in sensors]) for key in _ARRAYS}
    write_vtu(path, points, np.arange(len(sensors))[:, None], _VTK_VERTEX, arrays, {})


def sensor_lines(summary: dict[str, Any]) -> list[str]:
    about, count = summary["measurements"], len(summary["sensors"])
    lines = ["", f"Measurements: {count:,} reading{'s' * (count != 1)} from {about['file']}"]
    if about["unused_columns"]:
        lines.append(
            f"  Columns that were not read: {', '.join(map(_printable, about['unused_columns'][:_MOST_NAMED]))}"
        )
    if discrepancy := about["discrepancy"]:
        half_width, length = Z95 * discrepancy["std"], discrepancy["length"]
        lines.append(f"  What the model may miss: ± {half_width:.2g} (95%), over lengths of {length:.2g}")
    return lines + _parameter_lines(summary["parameters"], about) + _disagreement_lines(summary["sensors"], about)


def _parameter_lines(parameters: dict[str, Any], about: dict[str, Any]) -> list[str]:
    if not parameters:
        return []
    rows = [["parameter", "value ± 95%", "95% interval", "before the readings"]]
    for name, entry in parameters.items():
        digits = int(np.clip(3 + np.log10(np.abs(entry["interval"]).max() / entry["std"]), 3, 12))
        interval = " to ".join(f"{end:.{digits}g}" for end in entry["interval"])
        before = span(*entry["prior_interval"])
        rows.append([name, with_bar(entry["mean"], Z95 * entry["std"]), interval, before])
    lines = ["", *table(rows)]
    pairs = [(parameters[a]["correlations"][b], a, b) for a, b in combinations(parameters, 2)]
    pairs = sorted((pair for pair in pairs if abs(pair[0]) > _NOTABLE_CORRELATION), key=lambda pair: -abs(pair[0]))
    if pairs:
        lines.append(f"  Correlations: {'; '.join(f'{a} with {b} {value:+.2f}' for value, a, b in pairs[:6])}")
    for names in about["indistinguishable"]:
        lines.append(f"  The readings cannot tell {_listed(names)} apart: they fix only a combination of them.")
    if about["undetermined"]:
        lines.append(f"  The readings say little about {_listed(about['undetermined'])}.")
    return lines


def _disagreement_lines(sensors: list[dict[str, Any]], about: dict[str, Any]) -> list[str]:
    odd = sorted((sensor for sensor in sensors if sensor["disagrees"]), key=lambda sensor: -abs(sensor["z"]))
    if not odd:
        return [
            "",
            f"  No sensor disagrees with the rest (largest |z| {max(abs(sensor['z']) for sensor in sensors):.1f}).",
        ]
    rows = [["sensor", "row", "at", "reading", "the rest expect", "z", ""]]
    for sensor in odd[:_MOST_NAMED]:
        place = f"({', '.join(f'{x:.6g}' for x in sensor['point'])})"
        expected = with_bar(sensor["expected"], Z95 * sensor["expected_std"])
        fate = "" if sensor["used"] else "left out"
        rows.append(
            [
                _printable(sensor["name"]),
                str(sensor["row"]),
                place,
                f"{sensor['reading']:.8g}",
                expected,
                f"{sensor['z']:+.3g}",
                fate,
            ]
        )
    head = "  1 sensor disagrees" if len(odd) == 1 else f"  {len(odd):,} sensors disagree"
    more = [f"  and {len(odd) - _MOST_NAMED:,} more, listed in the summary"] * (len(odd) > _MOST_NAMED)
    if not all(sensor["used"] for sensor in odd):
        more += ["  A sensor is left out when it is far off and no neighbour confirms it. Check it, or delete its row."]
        more += ["  Until then, the bars around it allow for a small feature that it alone has seen."] * about[
            "in_doubt"
        ]
    return ["", f"{head} with the rest:", *table(rows), *more]


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:40])

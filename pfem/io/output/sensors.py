"""The sensors and what they tell of the parameters, as a VTK file and as lines for the terminal."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from pfem.field import Z95
from pfem.io.output.digits import span, table, with_bar
from pfem.io.output.vtk_xml import write_vtu
from pfem.io.output.vtu import in_three_dimensions
from pfem.io.output.wording import point_text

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


def readings_phrase(summary: dict[str, Any]) -> str:
    about, count = summary["measurements"], len(summary["sensors"])
    phrases = [f"{count:,} reading{'s' * (count != 1)} from {about['file'] or 'the data given'}"] * bool(count)
    if read := list(about.get("quantities", ())):
        phrases.append(f"{'readings' if read[1:] else 'a reading'} of {_listed(read)}")
    return ", and ".join(phrases)


def verdict(reading: dict[str, Any]) -> str:
    return "disagrees" * reading["disagrees"] + ", and was left out" * (not reading["used"])


def read_quantity_rows(summary: dict[str, Any]) -> list[list[str]]:
    rows = [["quantity", "reading", "the rest expect", "z", ""]]
    for name, one in summary.get("measurements", {}).get("quantities", {}).items():
        values = (
            with_bar(one[key], Z95 * one[std]) for key, std in (("reading", "noise"), ("expected", "expected_std"))
        )
        rows.append([name, *values, f"{one['z']:+.1f}", verdict(one)])
    return rows


def placement_rows(summary: dict[str, Any]) -> list[list[str]]:
    """Return a row for each next sensor. For a whole field, the spread is a root mean square."""
    target = summary.get("placement_target")
    unit = summary["quantities"][target].get("unit", "") if target else ""
    is_share = summary.get("placement_is_share")  # The stds are then those of normal scores, which start from 1.
    left = (
        "share of the random field's first spread that is left" if is_share else f"95% bar of {target or 'the field'}"
    )
    rows = [["next sensor", "at", left]]
    for number, one in enumerate(summary.get("placement", ()), 1):
        spread = f"{one['std']:.1%}" if is_share else f"± {Z95 * one['std']:.3g} {unit}".strip()
        rows.append([str(number), point_text(one["point"]), spread])
    return rows


def placement_lines(summary: dict[str, Any]) -> list[str]:
    heading = "Placement: where to measure next, and what to expect once each sensor and those above it are read"
    return ["", heading, *table(placement_rows(summary))] if "placement" in summary else []


def sensor_lines(summary: dict[str, Any]) -> list[str]:
    if "measurements" not in summary:
        return []
    about, read = summary["measurements"], read_quantity_rows(summary)
    lines = ["", f"Measurements: {readings_phrase(summary)}"]
    lines += [
        f"  The field {name} was fitted. solution.vtu has {name}.mean and {name}.std, and --report draws it."
        for name in summary.get("fitted_fields", ())
    ]
    if about["unused_columns"]:
        lines.append(
            f"  Columns that were not read: {', '.join(map(_printable, about['unused_columns'][:_MOST_NAMED]))}"
        )
    if discrepancy := about["discrepancy"]:
        half_width, length = Z95 * discrepancy["std"], discrepancy["length"]
        lines.append(f"  What the model may miss: ± {half_width:.2g} (95%), over lengths of {length:.2g}")
    lines += _parameter_lines(summary["parameters"], about) + ["", *table(read)] * (len(read) > 1)
    return lines + (_disagreement_lines(summary["sensors"], about) if summary["sensors"] else [])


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
    for names in about.get("indistinguishable", ()):
        lines.append(f"  The readings cannot tell {_listed(names)} apart: they fix only a combination of them.")
    if about.get("undetermined"):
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
        expected = with_bar(sensor["expected"], Z95 * sensor["expected_std"])
        fate = "" if sensor["used"] else "left out"
        rows.append(
            [
                _printable(sensor["name"]),
                str(sensor["row"]),
                point_text(sensor["point"]),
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

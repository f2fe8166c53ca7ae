"""The bars and the times of random stacks of boxes in 3D, against a far finer solve of each.

`--features` adds each of the named features in turn.
"""

import argparse
import time

import numpy as np

import pfem

FINEST = {"tolerance": "0.0005%", "max_unknowns": 60_000}
TOLERANCES = "30%", "0.5%"


def stack(seed):
    """Return a plate with a thin sheet in it and one or two heated blocks, and points all over the plate."""
    rng = np.random.default_rng(seed)

    def decades(low, high):
        return 10 ** rng.uniform(low, high)

    length = decades(-2, 1)
    width, height = 0.8 * length, length * decades(-1.5, 0)
    level, reach = rng.uniform(0, 0.9) * height, rng.choice([1, 0.7]) * length
    boxes = {
        "plate": [[0, length], [0, width], [0, height]],
        "sheet": [[0, reach], [0, width], [level, level + height * decades(-2, -1)]],
    }
    regions = {"plate": {"conductivity": 1}, "sheet": {"conductivity": decades(-2, 3)}}
    for name in ("first", "second")[-rng.integers(1, 3) :]:
        side, x, y = length * decades(-1.7, -0.5), *rng.uniform(0.05, [0.6, 0.4]) * length
        heights = rng.choice([[0, 1], [0.3, 1.3], [1, 1.05], [1, 1.5]]) * height
        boxes[name] = [[x, x + side], [y, y + side * rng.uniform(0.3, 1.2)], heights.tolist()]
        regions[name] = {"conductivity": decades(-1, 2.5), "power": rng.uniform(0, 1) * length}
    base = {"value": 0} if rng.random() < 0.5 else {"h": decades(-1, 2) / length, "ambient": 0}
    points = rng.random((600, 3)) * [length, width, height]
    return {
        "mesh": {"blocks": [{"region": name, "box": box} for name, box in boxes.items()]},
        "regions": regions,
        "boundaries": {"base": {"where": "z == 0", **base}, "rest": {"h": decades(-2, 0) / length, "ambient": 1}},
        "quantities": {
            "block": {"average": "second"},
            "flow": {"inflow": "base"},
            "peak": {"max": "all"},
            "probe": {"point": points[0].tolist()},
        },
    }, points


def plain(case, points):
    return {}


def radiating(case, points):
    constants = {"absolute_zero": -10, "stefan_boltzmann": case["boundaries"]["rest"]["h"] / 1000}
    return {"equation": constants, "boundaries.rest.emissivity": 0.9}


def warming(case, points):
    return {"regions.plate.conductivity": "1 + 2 * u^2 / (1 + u^2)"}


def thawing(case, points):
    thawed = {"average": "plate", "of": "u > 0.3"}
    return {"regions.plate.conductivity": "where(u > 0.3, 2, 1)", "quantities.thawed": thawed}


def varying(case, points):
    (x, y, _), length = points[1], points[:, 0].max()
    spot = f"exp(-((x - {x})^2 + (y - {y})^2) / {0.1 * length}^2)"
    return {"regions.plate.conductivity": f"1 + x / {length}", "boundaries.rest.ambient": f"1 + 10 * {spot}"}


def gradients(case, points):
    return {
        "quantities.flux": {"point": points[1].tolist(), "of": "qz"},
        "quantities.stored": {"energy": "plate"},
        "quantities.through": {"average": "sheet", "of": "qz"},
    }


def current(case, points):
    """A current heats the sheet on its way to the base."""
    walls = {"base": {"value": 0}, "rest": {"h": 1 / points[:, 0].max(), "ambient": 1}}
    regions = {"plate": {"conductivity": 0.1}, "sheet": {"conductivity": "10 / (1 + 0.01 * u)"}}
    field = {"equation": {"conductivity": 1}, "regions": regions, "boundaries": walls}
    return {"fields": {"V": field}, "regions.sheet.source": "100 * V.loss"}


FEATURES = {one.__name__: one for one in (plain, radiating, warming, thawing, varying, gradients, current)}


def trial(case, points, truth, tolerance):
    """Return the seconds, the field's coverage and width, and the error of each quantity in stds."""
    start = time.perf_counter()
    found = pfem.solve(pfem.load_case(case, {"quantities.block.tolerance": tolerance}))
    seconds, std = time.perf_counter() - start, found.field.std(points)
    error = found.field.mean(points) - truth.field.mean(points)
    coverage = np.mean(np.abs(error) <= 1.96 * np.hypot(std, truth.field.std(points)))
    pairs = zip(found.quantities.values(), truth.quantities.values(), strict=True)
    scores = [abs(one.mean - right.mean) / (np.hypot(one.std, right.std) or 1) for one, right in pairs]
    return [seconds, coverage, np.linalg.norm(std) / np.linalg.norm(error), *scores]


def trials(seed, feature):
    case, points = stack(seed)
    case = pfem.load_case(case, FEATURES[feature](case, points))
    truth = pfem.solve(pfem.load_case(case, {"accuracy": FINEST, "quantities.block.tolerance": "0.002%"}))
    return [trial(case, points, truth, tolerance) for tolerance in TOLERANCES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=8)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=["plain"])
    options = parser.parse_args()
    print("| Feature | Tolerance | Seconds: median (most) | Least coverage | Widths | Error in stds: median (most) |")
    print("|---" * 6 + "|")
    for feature in options.features:
        found = [trials(seed, feature) for seed in range(options.first, options.first + options.count)]
        for tolerance, rows in zip(TOLERANCES, np.swapaxes(found, 0, 1), strict=True):
            seconds, coverages, widths, *scores = rows.T
            print(
                f"| {feature} | {tolerance} | {np.median(seconds):.1f} ({seconds.max():.1f}) | {coverages.min():.2f} "
                f"| {widths.min():.1f} to {widths.max():.1f} | {np.median(scores):.2f} ({np.max(scores):.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()

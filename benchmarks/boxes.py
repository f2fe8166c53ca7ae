"""The bars and the times of random stacks of boxes in 3D, against a far finer solve of each."""

import argparse
import time

import numpy as np

import pfem

FINEST = {"tolerance": "0.0005%", "max_unknowns": 130_000}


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


def trial(case, points, truth, tolerance):
    """Return the seconds, the field's coverage and width, and the error of each quantity in stds."""
    start = time.perf_counter()
    found = pfem.solve(pfem.load_case(case, {"quantities.block.tolerance": tolerance}))
    seconds, std = time.perf_counter() - start, found.field.std(points)
    error = found.field.mean(points) - truth.field.mean(points)
    coverage = np.mean(np.abs(error) <= 1.96 * np.hypot(std, truth.field.std(points)))
    pairs = zip(found.quantities.values(), truth.quantities.values(), strict=True)
    scores = [abs(one.mean - right.mean) / np.hypot(one.std, right.std) for one, right in pairs]
    return [seconds, coverage, np.linalg.norm(std) / np.linalg.norm(error), *scores]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=8)
    parser.add_argument("--first", type=int, default=0)
    options, rows = parser.parse_args(), {"30%": [], "0.5%": []}
    for seed in range(options.first, options.first + options.count):
        case, points = stack(seed)
        truth = pfem.solve(pfem.load_case(case | {"accuracy": FINEST}, {"quantities.block.tolerance": "0.002%"}))
        for tolerance, found in rows.items():
            found.append(trial(case, points, truth, tolerance))
    print("| Tolerance | Seconds: median (most) | Least coverage | Widths | Error in stds: median (most) |")
    print("|---" * 5 + "|")
    for tolerance, found in rows.items():
        seconds, coverages, widths, *scores = np.array(found).T
        print(
            f"| {tolerance} | {np.median(seconds):.1f} ({seconds.max():.1f}) | {coverages.min():.2f} "
            f"| {widths.min():.1f} to {widths.max():.1f} | {np.median(scores):.2f} ({np.max(scores):.2f}) |"
        )


if __name__ == "__main__":
    main()

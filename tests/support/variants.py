"""Small changes to a case, and the solves that the tests of features make with them."""

import pfem


def solved(case, changes=None):
    """`changes` are overrides, in which None removes a key."""
    return pfem.solve(pfem.load_case(case, changes), jobs=1)


def found(case, changes=None):
    return solved(case, changes).quantities


def uniform(low, high):
    return {"distribution": "uniform", "low": low, "high": high}


def normal(mean, std):
    return {"distribution": "normal", "mean": mean, "std": std}


def readings(folder, heading, rows, noise):
    """Write a table of sensors, and return the `[measurements]` that trust the model."""
    (folder / "sensors.csv").write_text("\n".join([heading, *(",".join(map(str, row)) for row in rows)]))
    return {"file": str(folder / "sensors.csv"), "noise": noise, "discrepancy": False}


def assert_spread(quantity, mean, spread, widest=0.02):
    """The numerical error alone covers the mean and the spread over the inputs, and is narrow beside the mean."""
    bar = 1.96 * sum(std**2 for part, std in quantity.parts.items() if part != "inputs") ** 0.5 + 1e-10 * abs(mean)
    assert abs(quantity.mean - mean) <= bar <= widest * abs(mean), (quantity, mean)
    assert abs(quantity.parts["inputs"] - spread) <= min(bar, 0.05 * spread), (quantity, spread)


def assert_fitted(solution, name, truth, widest):
    fitted = solution.summary["parameters"][name]
    assert abs(fitted["mean"] - truth) <= 1.96 * fitted["std"] <= widest * truth, fitted

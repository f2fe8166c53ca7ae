"""Synthetic experiments on models whose solution is known."""

import numpy as np

import pfem


def lognormal(mean, std):
    return {"distribution": "lognormal", "mean": mean, "std": std}


def uniform(low, high):
    return {"distribution": "uniform", "low": low, "high": high}


def normal(mean, std):
    return {"distribution": "normal", "mean": mean, "std": std}


def rod(parameters, conductivity="k", source=10):
    """u = source / conductivity · `parabola`, which the mesh holds exactly."""
    return {
        "parameters": parameters,
        "mesh": {"box": [[0, 1]], "cells": [4], "degree": 2},
        "equation": {"conductivity": conductivity, "source": source},
        "boundaries": {"rest": {"value": 0}},
    }


def parabola(points):
    return (points * (1 - points))[:, 0] / 2


def block(dim, cells, degree=2, k=2.5):
    """u = `sine` for k = 2.5."""
    return {
        "parameters": {"k": k},
        "mesh": {"box": [[0, 1]] * dim, "cells": [cells] * dim, "degree": degree},
        "equation": {
            "conductivity": "k",
            "source": f"{2.5 * dim} * pi**2" + "".join(f" * sin(pi*{a})" for a in "xyz"[:dim]),
        },
        "boundaries": {"rest": {"value": 0}},
    }


def sine(points):
    return np.sin(np.pi * points).prod(axis=1)


def hot_spot(points):
    return sine(points) * (1 + 0.4 * np.exp(-30 * ((points - [0.3, 0.65, 0.5][: points.shape[1]]) ** 2).sum(axis=1)))


def scatter(count, dim, seed=0):
    return np.random.default_rng(seed).uniform(0.02, 0.98, (count, dim))


def noisy(values, noise):
    return values + noise * np.random.default_rng(1).normal(size=len(values))


def measured(folder, case, points, readings, noise, discrepancy=False, **tables):
    """The solution of the case, given these readings."""
    file, header = folder / "sensors.csv", ",".join([*"xyz"[: points.shape[1]], "value", "std"])
    table = np.column_stack([points, readings, np.broadcast_to(noise, len(points))])
    np.savetxt(file, table, delimiter=",", header=header, comments="")
    measurements = {"file": str(file), "discrepancy": discrepancy}
    # The prior's statistics are not under test, so they get few runs.
    return pfem.solve(case | {"measurements": measurements, "propagation": {"order": 1}} | tables, jobs=1)


def score(field, truth, dim):
    """The coverage and the width of the bars, away from the sensors."""
    points = scatter(1000, dim, seed=9)
    error, std = truth(points) - field.mean(points), field.std(points)
    return np.mean(np.abs(error) <= 1.96 * std), np.linalg.norm(std) / np.linalg.norm(error)

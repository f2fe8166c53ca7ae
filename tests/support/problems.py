"""Problems whose exact solution is the parameter `u`, and the score of an error bar against it."""

from dataclasses import dataclass, field, replace

import numpy as np

import pfem
from pfem.base.expressions import Scope
from pfem.mesh.geometry import positions
from pfem.model.checks import check_model
from pfem.model.meshing import build_mesh
from pfem.model.model import Model
from pfem.studies.solve import solve_prepared

UNIT, CENTRED = [0, 1], [-1, 1]
FIXED = {"rest": {"value": "u"}}
POLAR = {"r": "hypot(x, y)", "t": "(atan2(y, x) + 0.5) % (2*pi) - 0.5"}


@dataclass(frozen=True)
class Problem:
    mesh: dict
    u: str
    equation: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)
    boundaries: dict = field(default_factory=lambda: FIXED)
    regions: dict = field(default_factory=dict)
    quantities: dict = field(default_factory=dict)
    warp: object = None  # a function that changes the mesh

    def case(self, **overrides):
        tables = {
            "parameters": self.parameters | {"u": self.u},
            "mesh": self.mesh,
            "equation": {"conductivity": 1} | self.equation,
            "boundaries": self.boundaries,
            "regions": self.regions,
            "quantities": self.quantities,
        }
        return pfem.load_case(tables, {key.replace("__", "."): value for key, value in overrides.items()})

    def solve(self, **overrides):
        case = self.case(**overrides)
        mesh = build_mesh(case)
        model = Model.of(case, self.warp(mesh) if self.warp else mesh)
        check_model(model)
        return solve_prepared(model)


def errors_and_stds(result, count=3000):
    """The true error and the claimed one, at points spread evenly over the mesh."""
    space, rng = result.field.space, np.random.default_rng(0)
    mesh = space.mesh
    cells = rng.choice(mesh.n_cells, count, p=space.measures / space.measures.sum())
    simplex = rng.dirichlet(np.ones(mesh.dim + 1), count)[:, 1:]
    points = positions(mesh, cells, simplex if mesh.kind.is_simplex else rng.uniform(size=(count, mesh.dim)))
    parameters = result.case.parameters
    truth = Scope(parameters, mesh.extent).evaluate(parameters["u"], points.T)
    return truth - result.field.mean(points), result.field.std(points)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def score(result):
    """Coverage, the share of errors inside the 95% band, and width, the bar's size over the error's."""
    errors, stds = errors_and_stds(result)
    return float(np.mean(np.abs(errors) <= 1.96 * stds)), rms(stds) / rms(errors)


def box(*sides, cells, **options):
    return {"box": list(sides), "cells": [cells] * len(sides) if isinstance(cells, int) else cells, **options}


def ell(size, *depth, **options):
    """The square without its lower right quarter."""
    blocks = [{"region": "body", "box": [*sides, *depth]} for sides in (([-1, 0], CENTRED), (UNIT, UNIT))]
    return {"blocks": blocks, "size": size, **options}


def curved(mesh):
    """Second-order cells on a smooth map that leaves the origin in place."""

    def moved(points):
        return points + 0.12 * np.sin(2 * np.roll(points, 1, axis=-1)) * np.sin(1.5 * points)

    nodes = mesh.kind.shape(1, mesh.kind.nodes(2)) @ mesh.points[mesh.cells]
    return replace(mesh, points=moved(mesh.points), curved_nodes=moved(nodes), geometry_degree=2, order=2)


def jittered(mesh):
    """Inner vertices moved at random, by up to a fifth of the shortest edge."""
    ends = mesh.points[mesh.edge_ends]
    shifts = np.random.default_rng(5).uniform(-0.2, 0.2, mesh.points.shape)
    shifts[mesh.side_vertices(mesh.outer)] = 0
    return replace(mesh, points=mesh.points + shifts * np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).min())


def wave(mesh, warp=None):
    axes = "xyz"[: len(mesh["box"])]
    u = " * ".join(f"cos({number + 2}*{axis} + 0.3)" for number, axis in enumerate(axes))
    return Problem(mesh, u, {"source": f"{sum((number + 2) ** 2 for number in range(len(axes)))} * u"}, warp=warp)


def crack(mesh, along="1", warp=None):
    """A fixed wall that turns into an insulated one."""
    open_side = {"open": {"where": "y == 0 and x < 0", "influx": 0}}
    return Problem(mesh, f"sqrt((hypot(x, y) - x) / 2) * ({along})", boundaries=FIXED | open_side, warp=warp)


def cross_point(contrast, mesh, along="1", by_expression=False):
    """Kellogg's solution, where two materials alternate around the origin."""
    power = 4 / np.pi * np.arctan(contrast**-0.5)
    slope = 1 / np.tan(power * np.pi / 4)
    angles = POLAR | {"s": f"{power} * (t % (pi/2) - pi/4)", "middle": "t - t % (pi/2) + pi/4"}
    u = f"r**{power} * sqrt(2) * cos(middle) * where(sin(2*middle) > 0, cos(s), {slope} * sin(s))"
    high = {"high": {"where": "x*y > 0", "conductivity": contrast}}
    equation = {"conductivity": f"where(x*y > 0, {contrast}, 1)"} if by_expression else {}
    return Problem(mesh, f"{u} * ({along})", equation, angles, regions={} if by_expression else high)


def peak(sharpness, cells):
    s = {"s": "(x - 0.61)**2 + (y - 0.37)**2", "a": sharpness}
    return Problem(box(UNIT, UNIT, cells=cells), "exp(-a*s)", {"source": "4*a * (1 - a*s) * u"}, s)


def spot(radius, cells):
    u = "where(s < 1, 1 - s, -log(s))"
    s = {"s": f"((x - 0.43)**2 + (y - 0.53)**2) / {radius**2}"}
    return Problem(box(UNIT, UNIT, cells=cells), u, {"source": f"where(s < 1, {4 / radius**2}, 0)"}, s)


CORNER = "r**(2/3) * sin(2*t/3)"
HALF_PLANE, HALF_SPACE = (CENTRED, UNIT), (CENTRED, UNIT, UNIT)
PROBLEMS = {
    "smooth, lines": wave(box([0, 2], cells=9)),
    "smooth, triangles": wave(box(UNIT, UNIT, cells=7), jittered),
    "smooth, quads": wave(box(UNIT, UNIT, cells=8, cell_type="quad"), jittered),
    "smooth, tets": wave(box(UNIT, UNIT, UNIT, cells=4), jittered),
    "smooth, hexes": wave(box(UNIT, UNIT, UNIT, cells=4, cell_type="hex"), jittered),
    "curved triangles": wave(box(UNIT, UNIT, cells=6), curved),
    "curved quads": wave(box(UNIT, UNIT, cells=8, cell_type="quad"), curved),
    "curved tets": wave(box(UNIT, UNIT, UNIT, cells=3), curved),
    "curved hexes": wave(box(UNIT, UNIT, UNIT, cells=4, cell_type="hex"), curved),
    "stretched cells": wave(box(UNIT, UNIT, cells=[3, 150])),
    "axisymmetric": Problem(
        box(UNIT, UNIT, cells=6, axisymmetric=True),
        "cos(x*x) * exp(y)",
        {"source": "(4*sin(x*x) + (4*x*x - 1)*cos(x*x)) * exp(y)"},
    ),
    "anisotropic": Problem(
        box(UNIT, UNIT, cells=8),
        "sin(3*x) * sin(2*y)",
        {"conductivity": [[30, -4], [-4, 1]], "source": "274*u + 48*cos(3*x)*cos(2*y)"},
    ),
    "exchange and influx": Problem(
        box(UNIT, UNIT, cells=7),
        "exp(3*y) * sin(3*x)",
        boundaries=FIXED | {"ymax": {"h": 6, "ambient": "1.5*u"}, "ymin": {"influx": "-3*u"}},
    ),
    "far from the origin, other units": Problem(
        box([5e5, 5e5 + 20], [4e6, 4e6 + 10], cells=[8, 4]),
        "1e5 + 1e-2 * sqrt((hypot(x - 500010, y - 4e6) - (x - 500010)) / 2)",
        {"conductivity": 1e-11},
        boundaries=FIXED | {"open": {"where": "y == 4e6 and x < 500010", "influx": 0}},
    ),
    "narrow peak": peak(1500, 8),
    "boundary layer": Problem(box(UNIT, UNIT, cells=8), "exp(-200*y) * cos(x)", {"reaction": 39999}),
    "few cells a wave": Problem(box(UNIT, UNIT, cells=8), "sin(25*x + 9*y)", {"source": "706 * u"}),
    "interface inside cells": Problem(
        box(UNIT, UNIT, cells=8),
        "where(s < 0, s, s / 20)",
        {"conductivity": "where(s < 0, 1, 20)"},
        {"s": "x + 0.3*y - 0.57"},
    ),
    "source that ends inside cells": spot(0.23, 8),
    "source in a small spot": spot(0.01, 8),
    "singular boundary value": Problem(box(*HALF_PLANE, cells=[8, 4]), "r**0.3 * cos(0.3*t)", parameters=POLAR),
    "re-entrant corner": Problem(ell(0.2), CORNER, parameters=POLAR, warp=jittered),
    "corner and a smooth part": Problem(
        ell(0.2), f"0.05 * {CORNER} + sin(2*x) * sin(2*y)", {"source": "8 * sin(2*x) * sin(2*y)"}, POLAR
    ),
    "insulated corner": Problem(
        ell(0.25),
        "r**(1/3) * sin(t/3)",
        parameters=POLAR,
        boundaries=FIXED | {"open": {"where": "x == 0 and y < 0", "influx": 0}},
    ),
    "crack, quads": crack(box(*HALF_PLANE, cells=[12, 6], cell_type="quad"), warp=jittered),
    "crack, curved quads": crack(box(*HALF_PLANE, cells=[12, 6], cell_type="quad"), warp=curved),
    "cross point, contrast 100": cross_point(100, box(CENTRED, CENTRED, cells=8)),
    "cross point, contrast 1e4": cross_point(1e4, box(CENTRED, CENTRED, cells=8)),
    "cross point by an expression": cross_point(
        30, box(CENTRED, CENTRED, cells=8, cell_type="quad"), by_expression=True
    ),
    "re-entrant edge": Problem(ell(0.34, UNIT), f"{CORNER} * (2 - z)", parameters=POLAR),
    "crack front, tets": crack(box(*HALF_SPACE, cells=[6, 3, 3]), "2 - z"),
    "crack front, hexes": crack(box(*HALF_SPACE, cells=[8, 4, 4], cell_type="hex"), "2 - z", jittered),
    "cross edge, contrast 100": cross_point(100, box(CENTRED, CENTRED, UNIT, cells=[4, 4, 3]), "2 - z"),
}

"""One family that draws features in combination, on a solution that is chosen first and whose loads follow from it.

A feature is a function under `@feature` that changes the `Draft`. Each has its own dice, so that one more at the end
leaves the draws of the others as they were.
"""

import math
import tempfile
import zlib
from pathlib import Path

import numpy as np
from dice import Dice
from symbols import Term, cos, derivative, evaluate, exp, named, sin
from truths import FIELD, Posterior, Spread, field_in, gauss

SETTINGS, FEATURES = [], []  # those that come before the box is laid out, and those that come after
_MOST_COST = 150  # of the product of the costs of a model's features, which keeps a solve to seconds
_FOLDER = tempfile.TemporaryDirectory()


def feature(chance, cost=1, needs=lambda draft: True, among=FEATURES):
    """Register a feature, with its chance, how many times slower it makes a solve, and what it needs."""

    def register(function):
        among.append((function, chance, cost, needs))
        return function

    return register


class Draft:
    """A model in the making. Its solution is `base + span * shape`."""

    def __init__(self, dice):
        self.dim = dice.pick(1, 1, 2, 2, 2, 3)
        self.axes, self.cost = "xyz"[: self.dim], (1, 3, 15)[self.dim - 1]
        self.size, self.k, self.base, self.span, self.origin = 1.0, 1.0, 0.0, 1.0, 0.0
        self.is_axisymmetric = False
        self.tensor, self.factor, self.law = np.eye(self.dim), 1, lambda shape: 1
        self.reaction, self.capacity, self.end = 0, 0, None
        self.walls = {}  # for each wall that is not held, its table as a function of u and the influx
        self.case = {"parameters": {}, "equation": {}, "boundaries": {}}
        self.waves = {}  # the phases, which are parameters so that the loads stay short
        self.asked = {}  # the keys to add to every quantity
        self.inputs, self.weights = np.ones(1), np.ones(1)  # a rule for averages over the parameter `a`
        self.prior, self.statistic = None, lambda mean, std: mean
        self.last_steps = []  # what to do once the case is written

    def lay_out(self, dice):
        self.sides = [[self.origin, self.origin + self.size * dice.decades(-0.4, 0.4)] for _ in self.axes]
        self.case["mesh"] = dice.box(self.sides, axisymmetric=self.is_axisymmetric)
        self.shape = sin(self.wave(dice, 3)) + 0.5 * cos(self.wave(dice, 1.5))

    def wave(self, dice, most):
        """Draw a phase that changes by up to `most` along each side."""
        rates = [dice.pick(-1, 1) * dice.between(0.3, 1) * most / (high - low) for low, high in self.sides]
        phase = sum(rate * (Term(axis) - self.origin) for axis, rate in zip(self.axes, rates, strict=True))
        name = f"wave{len(self.waves)}"
        self.waves[name] = phase + dice.between(0, 6)
        self.case["parameters"][name] = str(self.waves[name])
        return named(name, self.waves[name])

    def free_wall(self, dice):
        """Pick a wall other than `xmin`, which is kept for a condition that fixes the level."""
        return dice.pick(*[f"{axis}{end}" for axis in self.axes for end in ("min", "max")][1:])

    @property
    def u(self):
        return self.base + self.span * self.shape

    @property
    def gradient(self):
        return [derivative(self.u, axis) for axis in self.axes]

    @property
    def flux(self):
        """It is k grad u."""
        scale = self.k * self.factor * self.law(self.shape)
        return [scale * sum(k * g for k, g in zip(row, self.gradient, strict=True)) for row in self.tensor.tolist()]

    def influx(self, wall):
        return (1 if wall.endswith("max") else -1) * self.flux[self.axes.index(wall[0])]

    def draw_inputs(self, dice, count):
        shares = (np.cumsum(self.weights) - self.weights / 2) / self.weights.sum()
        return np.interp(dice.rng.random(count), shares, self.inputs)

    def value(self, term, point, **others):
        names = {"t": self.end, "p": 1.0} | dict(zip(self.axes, point, strict=True))
        names |= {name: evaluate(phase, **names) for name, phase in self.waves.items()}
        return evaluate(term, **names | others)


@feature(0.6, among=SETTINGS)
def extreme_scales(draft, dice):
    draft.size, draft.k, draft.span = dice.decades(-6, 4), dice.decades(-11, 4), dice.decades(-2, 4)


@feature(0.35, among=SETTINGS)
def kelvin(draft, dice):
    draft.base = dice.pick(293.15, 1500)


@feature(0.2, among=SETTINGS)
def far_from_the_origin(draft, dice):
    draft.origin = draft.size * dice.decades(1, 4)


@feature(0.25, needs=lambda draft: draft.dim < 3, among=SETTINGS)
def axisymmetry(draft, dice):
    draft.is_axisymmetric, draft.origin = True, draft.size * dice.decades(-1.5, 0.5)


@feature(0.3, cost=4)
def time(draft, dice):
    draft.capacity = dice.decades(0, 7)
    draft.end = draft.size**2 * draft.capacity / draft.k * dice.decades(-2, 0.5)
    phase = Term("t") * (dice.between(1, 5) / draft.end) + dice.between(0, 6)
    draft.shape = 0.7 * draft.shape + 0.5 * cos(phase) * sin(draft.wave(dice, 2))
    draft.case["equation"]["capacity"] = draft.capacity
    draft.asked |= dice.pick({}, {"over_time": "average"})


@feature(0.3, cost=8)
def uncertain_input(draft, dice):
    """It scales the solution, and may scale the conductivity too."""
    width = dice.decades(-2, -1)
    sigma = math.sqrt(math.log1p(width**2))
    law, low, high, density = dice.pick(
        (
            {"distribution": "uniform", "low": 1 - 2 * width, "high": 1 + 2 * width},
            1 - 2 * width,
            1 + 2 * width,
            np.ones_like,
        ),
        (
            {"distribution": "normal", "mean": 1, "std": width},
            1 - 8 * width,
            1 + 8 * width,
            lambda a: np.exp(-(((a - 1) / width) ** 2) / 2),
        ),
        (
            {"distribution": "lognormal", "mean": 1, "std": width},
            math.exp(-8 * sigma),
            math.exp(8 * sigma),
            lambda a: np.exp(-((np.log(a) / sigma + sigma / 2) ** 2) / 2) / a,
        ),
    )
    draft.case["parameters"]["a"], draft.prior, draft.statistic = law, (low, high, density), Spread
    draft.shape, draft.factor = Term("a") * draft.shape, draft.factor * dice.pick(1, Term("a"))
    draft.inputs, weights = gauss(low, high, 60)
    draft.weights = weights * density(draft.inputs)


@feature(0.3, cost=4)
def conductivity_of_u(draft, dice):
    rate = dice.between(0.2, 1)
    draft.law = dice.pick(lambda shape: exp(rate * shape), lambda shape: 1 + rate * shape**2)


@feature(0.25, cost=2)
def radiation(draft, dice):
    zero, emissivity = draft.base - draft.span * dice.between(5, 30), dice.between(0.1, 1)
    constant = dice.decades(-1, 1) * draft.k / (4 * draft.size * (draft.base - zero) ** 3)
    draft.case["equation"] |= {"absolute_zero": zero, "stefan_boltzmann": constant}

    def wall(u, influx):
        lost = emissivity * constant * ((u - zero) ** 4 - (draft.base - zero) ** 4)
        return {"emissivity": emissivity, "ambient": draft.base, "influx": str(influx + lost)}

    draft.walls[draft.free_wall(dice)] = wall


@feature(0.3, cost=2)
def a_derivative(draft, dice):
    """Its parameter adds a wave to the solution, and may scale the conductivity too."""
    draft.case["parameters"]["p"], draft.asked["sensitivity"] = 1.0, ["p"]
    draft.shape = draft.shape + 0.3 * Term("p") * cos(draft.wave(dice, 2))
    draft.factor *= dice.pick(1, Term("p"))


@feature(0.4)
def variable_conductivity(draft, dice):
    draft.factor *= exp(dice.between(0.2, 1.5) * sin(draft.wave(dice, 2)))


@feature(0.35)
def tensor(draft, dice):
    turn = np.linalg.qr(dice.rng.normal(size=(draft.dim, draft.dim)))[0]
    matrix = turn @ np.diag(10 ** dice.rng.uniform(-1.5, 0, draft.dim)) @ turn.T
    draft.tensor = (matrix + matrix.T) / 2


@feature(0.3)
def reaction(draft, dice):
    draft.reaction = draft.case["equation"]["reaction"] = draft.k / draft.size**2 * dice.decades(-1, 3)


@feature(0.5)
def film(draft, dice):
    h = draft.k / draft.size * dice.decades(-1, 3)
    wall = dice.pick("xmin", draft.free_wall(dice))
    draft.walls.setdefault(wall, lambda u, influx: {"h": h, "ambient": str(u + influx / h)})


@feature(0.35)
def given_influx(draft, dice):
    draft.walls.setdefault(draft.free_wall(dice), lambda u, influx: {"influx": str(influx)})


@feature(0.3, cost=2)
def a_tolerance(draft, dice):
    def ask():
        name, key = dice.pick(*draft.case["quantities"]), "tolerance"
        if "sensitivity" in draft.asked:
            key = dice.pick(key, "sensitivity_tolerance")
        is_of_u = name in ("probe", "level")
        draft.case["quantities"][name][key] = (
            draft.span * dice.decades(-3.3, -2) if is_of_u else dice.pick("3%", "0.5%")
        )
        draft.case["accuracy"] = {"max_unknowns": 5000}

    draft.last_steps.append(ask)


@feature(0.45, needs=lambda draft: draft.prior)
def sensors(draft, dice):
    """They read the true field with noise. The exact posterior of `a` is a quadrature over where it is not nil."""

    def read():
        (low, high, prior), count = draft.prior, dice.pick(3, 8, 20)
        places = dice.rng.uniform(*np.transpose(draft.sides), (count, draft.dim))
        times = {"t": draft.end * dice.rng.choice([0.5, 1], count)} if draft.end else {}
        noise, true = draft.span * dice.decades(-3.5, -1), draft.draw_inputs(dice, 1)
        readings = draft.value(draft.u, places.T, a=true, **times) + noise * dice.rng.normal(size=count)

        def log_density(a):
            misfits = (draft.value(draft.u, places.T, a=a[:, None], **times) - readings) / noise
            return np.log(prior(a)) - (misfits**2).sum(axis=1) / 2

        grid = np.linspace(low, high, 100_001)
        logs = log_density(grid)
        draft.inputs, weights = gauss(*grid[logs > logs.max() - 30][[0, -1]], 60)
        draft.weights, draft.statistic = weights * np.exp(log_density(draft.inputs) - logs.max()), Posterior
        file, headings = (
            Path(tempfile.mkdtemp(dir=_FOLDER.name)) / "sensors.csv",
            [*draft.axes, *["time"] * len(times), "value"],
        )
        np.savetxt(
            file,
            np.column_stack([places, *times.values(), readings]),
            "%.17g",
            ",",
            header=",".join(headings),
            comments="",
        )
        draft.case["measurements"] = {"file": str(file), "noise": noise, "discrepancy": False}

    draft.last_steps.append(read)


def _write_loads(draft):
    """Give the case the conductivity, and the source and the conditions under which the chosen field solves it."""
    case, flux = draft.case, draft.flux
    outflow = sum(derivative(part, axis) for part, axis in zip(flux, draft.axes, strict=True))
    if draft.is_axisymmetric:
        outflow += flux[0] / Term("x")
    source = draft.capacity * derivative(draft.u, "t") + draft.reaction * draft.u - outflow
    scale = draft.k * draft.factor * draft.law((Term("u") - draft.base) / draft.span)
    is_plain = np.array_equal(draft.tensor, np.eye(draft.dim))
    k = str(scale) if is_plain else [[str(scale * entry) for entry in row] for row in draft.tensor.tolist()]
    case["equation"] |= {"conductivity": k, "source": str(source)}
    for wall in (f"{axis}{end}" for axis in draft.axes for end in ("min", "max")):
        make = draft.walls.get(wall, lambda u, influx: {"value": str(u)})
        case["boundaries"][wall] = make(draft.u, draft.influx(wall))
    if draft.end:
        case["time"] = {"end": draft.end, "initial": str(draft.u).replace("(t * ", "(0 * "), "outputs": 2}


def _rule(draft, sides):
    """Return Gauss points and weights on a box, in which a side may be one number."""
    rules = [gauss(*side, 20 if draft.dim < 3 else 14) if np.ndim(side) else ([side], [1.0]) for side in sides]
    points, weights = (np.reshape(np.meshgrid(*part), (draft.dim, -1)) for part in zip(*rules, strict=True))
    return points, weights.prod(axis=0) * (2 * np.pi * points[0] if draft.is_axisymmetric else 1)


def _questions(draft, dice):
    """Return each quantity, with the term, the points and the weights that give its right value."""
    probe, wall = [dice.between(*side) for side in draft.sides], dice.pick("xmin", draft.free_wall(dice))
    face = [
        side[wall.endswith("max")] if axis == wall[0] else side
        for axis, side in zip(draft.axes, draft.sides, strict=True)
    ]
    (points, weights), at_probe = _rule(draft, draft.sides), (np.array(probe)[:, None], np.ones(1))
    density = 0.5 * sum(q * g for q, g in zip(draft.flux, draft.gradient, strict=True))
    questions = {
        "probe": ({"point": probe}, draft.u, *at_probe),
        "level": ({"average": "all"}, draft.u, points, weights / weights.sum()),
        "flow": ({"inflow": wall}, draft.influx(wall), *_rule(draft, face)),
        "slope": ({"point": probe, "of": "ux"}, draft.gradient[0], *at_probe),
        "flux": ({"point": probe, "of": "qx"}, -1 * draft.flux[0], *at_probe),
        "stored": ({"energy": "all"}, density, points, weights),
    }
    return {str(name): questions[name] for name in dice.rng.permutation(list(questions))[:3]}


def _right(draft, term, points, weights):
    times, shares = gauss(0, 1, 14) if "over_time" in draft.asked else ([1], [1])
    values = 0
    for when, share in zip(times, shares, strict=True):
        found = draft.value(term, points, a=draft.inputs[:, None], t=when * (draft.end or 0))
        values += share * np.broadcast_to(found, (len(draft.inputs), len(weights))) @ weights
    mean = np.average(values, weights=draft.weights)
    return draft.statistic(mean, math.sqrt(np.average((values - mean) ** 2, weights=draft.weights)))


def manufactured(dice):
    """Its title lists the features that were drawn."""
    key, draft, drawn = int(dice.rng.integers(2**32)), Draft(dice), []

    def draw(features):
        for function, chance, cost, needs in features:
            own = Dice([key, zlib.crc32(function.__name__.encode())])
            if own.between(0, 1) < chance and draft.cost * cost <= _MOST_COST and needs(draft):
                function(draft, own)
                draft.cost *= cost
                drawn.append(function.__name__.replace("_", " "))

    draw(SETTINGS)
    draft.lay_out(dice)
    draw(FEATURES)
    if draft.cost > _MOST_COST / 4:
        mesh = draft.case["mesh"]
        mesh["cells"] = [min(count, (10, 4, 2)[draft.dim - 1]) for count in mesh["cells"]]
    _write_loads(draft)
    questions, right = _questions(draft, dice), {}
    draft.case["quantities"] = {name: asked | draft.asked for name, (asked, *_) in questions.items()}
    for step in draft.last_steps:
        step()
    for name, (_, term, *rule) in questions.items():
        right[name] = _right(draft, term, *rule)
        if "sensitivity" in draft.asked:
            right[f"d{name}/dp"] = _right(draft, derivative(term, "p"), *rule)

    def field(*point):
        return draft.value(draft.u, point, a=draft.draw_inputs(dice, len(point[0])))

    return draft.case | {"title": ", ".join([f"{draft.dim}D", *drawn])}, right | {FIELD: field_in(draft.sides, field)}

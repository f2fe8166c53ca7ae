"""Jumps, kinks and peaks, sharp and smooth, each as an expression, a function and an integral."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erf

_SHAPES = {
    "jump": ("where({v} > {at}, 1, 0)", lambda s: 1.0 * (s > 0), lambda s: np.maximum(s, 0)),
    "smooth jump": ("(1 + tanh({s})) / 2", lambda s: (1 + np.tanh(s)) / 2, lambda s: np.logaddexp(0, 2 * s) / 2),
    "ramp": (
        "min(max({s}, 0), 1)",
        lambda s: np.clip(s, 0, 1),
        lambda s: np.clip(s, 0, 1) ** 2 / 2 + np.maximum(s - 1, 0),
    ),
    "band": ("where({at} - {w} < {v} < {at} + {w}, 1, 0)", lambda s: 1.0 * (abs(s) < 1), lambda s: np.clip(s, -1, 1)),
    "spike": (
        "max(1 - abs({s}), 0)",
        lambda s: np.maximum(1 - abs(s), 0),
        lambda s: np.clip(s, -1, 1) * (1 - abs(np.clip(s, -1, 1)) / 2),
    ),
    "bell": ("exp(-{s}^2)", lambda s: np.exp(-s * s), lambda s: np.sqrt(np.pi) / 2 * erf(s)),
    "wide bell": ("1 / (1 + {s}^2)", lambda s: 1 / (1 + s * s), np.arctan),
}
RISING, PEAKED = ("jump", "smooth jump", "ramp"), ("band", "spike", "bell", "wide bell")


@dataclass(frozen=True)
class Bump:
    """A shape that goes from 0 to 1. In its expression, its place is the parameter `at`."""

    shape: str
    at: float
    width: float

    @classmethod
    def within(cls, dice, low, high, shapes=RISING + PEAKED):
        """Draw one in the middle of a range, and as narrow as a three-thousandth of it."""
        at, width = low + (high - low) * dice.between(0.2, 0.8), (high - low) * dice.decades(-3.5, -1.2)
        return cls(dice.pick(*shapes), at, width)

    def text(self, variable):
        scaled = f"(({variable} - at) / {self.width})"
        return "(" + _SHAPES[self.shape][0].format(v=variable, at="at", w=self.width, s=scaled) + ")"

    def __call__(self, value):
        return _SHAPES[self.shape][1]((value - self.at) / self.width)

    def area(self, low, high):
        start, end = (_SHAPES[self.shape][2]((value - self.at) / self.width) for value in (low, high))
        return self.width * (end - start)

    def moved(self, at):
        return replace(self, at=at)

    @property
    def stops(self):
        """The places between which it is smooth and broad."""
        return [self.at + self.width * s for s in (-300, -30, -6, -1, 0, 1, 6, 30, 300)]

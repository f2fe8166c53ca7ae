"""The random draws from which the families of the hunt build their models."""

import math

import numpy as np

CELL_TYPES = {1: ["line"], 2: ["triangle", "quad"], 3: ["tet", "hex"]}


class Dice:
    """Draws as plain Python numbers, which can be written into expressions."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def between(self, low, high):
        return float(self.rng.uniform(low, high))

    def decades(self, low, high):
        return 10 ** self.between(low, high)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def box(self, sides, **options):
        dim = len(sides)
        cells = [int(self.rng.integers(2, {1: 30, 2: 16, 3: 5}[dim])) for _ in sides]
        return {"box": sides, "cells": cells, "cell_type": self.pick(*CELL_TYPES[dim]), **options}

    def temperatures(self):
        """Return a level, which may be in kelvin, and a span above it."""
        return self.pick(0, 20, 293.15), self.decades(-1, 2.5)


class Slab:
    """A box for a solution that depends on x alone, with few cells across."""

    def __init__(self, dice, dims=(1, 1, 2, 2, 3), depth=None):
        dim, self.depth = dice.pick(*dims), depth or dice.decades(-3, 2)
        self.sides = [[0, self.depth]] + [[0, self.depth * dice.decades(-0.5, 0.5)] for _ in range(dim - 1)]
        self.area = math.prod(side[1] for side in self.sides[1:])
        self.mesh = dice.box(self.sides)
        self.mesh["cells"][1:] = [min(count, 6 - dim) for count in self.mesh["cells"][1:]]
        self._across = [dice.between(*side) for side in self.sides[1:]]

    def at(self, share):
        """Return a point at this share of the depth."""
        return [share * self.depth, *self._across]

"""Real solves where a surrogate is about to be read and no run has been: far out, and where a condition is decided."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product

import numpy as np
from numpy import ndarray
from scipy.linalg import solve
from scipy.special import ndtri

from pfem import gp
from pfem.base.expressions.distributions import Distribution
from pfem.chaos import Expansion
from pfem.errors import InputError
from pfem.studies.propagation.inputs import Draw
from pfem.studies.propagation.record import Record

_FAR = 4.5  # normal scores from the middle to each corner, past which lies a chance of 3e-6
_MOST_CORNERS = 16
_INWARDS = 0.8, 0.62, 0.48, 0.37, 0.28  # of the way to a corner that the expansion misses
_MOST_RAYS = 2  # the corners that are followed so
_ANCHORS = 64  # of the design's runs, which hold a correction to what is known
_LENGTH = 1.5  # normal scores for each two inputs, over which a miss is taken to carry
_NUGGET = 1e-8
_ROUNDING = 1e-9  # of a quantity
_ADMITTED = 3  # times its own error, by which the expansion may miss a run
_DRAWS_AT_ONCE = 20_000
Values = Mapping[str, ndarray]  # of each input


class Confirmation:
    """The misses of an expansion at real solves, and a smooth function through them."""

    def __init__(self, record: Record, expansion: Expansion, noise: ndarray) -> None:
        """`noise` is the error of each quantity in any one run."""
        self._ensemble, self.expansion, self._noise = record.ensemble, expansion, noise
        self._laws, self.runs = record.ensemble.model.case.joint.independent, 0
        self._kernel = gp.Matern(length=_LENGTH * max(len(self._laws) / 2, 1) ** 0.5, nu=1.5)
        self._scores, self._misses, self._excess = np.empty((0, len(self._laws))), *np.empty((2, 0, len(noise)))
        self.unseen = np.zeros(len(noise))  # the size of what the expansion has been shown to lack
        some = np.random.default_rng(0).permutation(len(record.draws))[:_ANCHORS]
        self._add([record.draws[row] for row in some], np.array(record.outputs)[some, record.quantities])
        corners = _corners(len(self._laws), min(_MOST_CORNERS, expansion.runs))
        with suppress(InputError):  # a valid case need not have a solution that far out
            self.solve({name: _far_out(law, z) for (name, law), z in zip(self._laws.items(), corners.T, strict=True)})
            self._follow_inwards(len(corners))

    def _follow_inwards(self, count: int) -> None:
        """Solve on the way to the worst of the last so many runs, since a miss out there says not where it starts."""
        worst = np.unique(self._excess[-count:, self._excess[-count:].any(axis=0)].argmax(axis=0))[:_MOST_RAYS]
        if len(scores := np.kron(np.array(_INWARDS)[:, None], self._scores[-count:][worst])):
            self.solve({name: law.from_normal(z) for (name, law), z in zip(self._laws.items(), scores.T, strict=True)})

    def _scores_of(self, values: Values) -> ndarray:
        shares = np.column_stack([law.frozen().cdf(values[name]) for name, law in self._laws.items()])
        return ndtri(shares.clip(1e-15, 1 - 1e-15))

    def _add(self, draws: list[Draw], outputs: ndarray) -> ndarray:
        expansion = self.expansion
        values = {name: np.array([draw.values[name] for draw in draws]) for name in self._laws}
        misses = np.nan_to_num(outputs - expansion(**values), posinf=0, neginf=0)
        growth = expansion.error_growth(**values)[:, None]
        admitted = _ADMITTED * (expansion.error * growth + self._noise)
        excess = np.abs(misses) - admitted - _ROUNDING * np.abs(expansion.mean)
        self._scores = np.vstack([self._scores, self._scores_of(values)])
        self._misses = np.vstack([self._misses, misses / growth])
        self._excess = np.vstack([self._excess, excess.clip(min=0)])
        return misses

    def solve(self, values: Values) -> ndarray:
        """Solve at these inputs, and return what the expansion misses there (draws, quantities)."""
        draws = [Draw(dict(zip(values, row, strict=True))) for row in np.column_stack(list(values.values())).tolist()]
        found = dict(self._ensemble.solved(draws, "checking the expansion by real solves"))
        self.runs += len(draws)
        return self._add(draws, np.array([found[place].quantities for place in range(len(draws))]))

    @property
    def is_missed(self) -> ndarray:
        """For each quantity, whether a run lies further from the expansion than that admits to."""
        return np.asarray(self._excess.any(axis=0))

    def correction(self, values: Values) -> ndarray:
        """Return what to add to the expansion (draws, quantities) at these inputs."""
        # Misses grow fast in the tails, and would swamp those nearer in if they were interpolated as they are.
        return self._interpolated(self._misses, values) * self.expansion.error_growth(**values)[:, None]

    def excess(self, values: Values) -> ndarray:
        """Return about how far it is off there, beyond its own error."""
        return self._interpolated(self._excess, values).clip(min=0)

    def _interpolated(self, known: ndarray, values: Values) -> ndarray:
        matrix = self._kernel(self._scores, self._scores) + _NUGGET * np.eye(len(known))
        weights, scores = solve(matrix, known, assume_a="pos"), self._scores_of(values)
        batches = np.array_split(scores, len(scores) // _DRAWS_AT_ONCE + 1)
        return np.vstack([self._kernel(batch, self._scores) @ weights for batch in batches])


def _far_out(law: Distribution, scores: ndarray) -> ndarray:
    """Return an input at these scores, or near its ends if it has two, since no run is too far out there."""
    is_bounded = np.isfinite(law.frozen().support()).all()
    return np.asarray(law.from_normal(np.sign(scores) * _FAR if is_bounded else scores))


def _corners(count: int, most: int) -> ndarray:
    """Return normal scores at the corners of the inputs, or at some in opposite pairs if there are too many."""
    if 2**count <= most:
        return np.array(list(product((-1, 1), repeat=count))) * _FAR / count**0.5
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (max(most // 2, 1), count))
    signs[0] = 1
    return np.vstack([signs, -signs]) * _FAR / count**0.5

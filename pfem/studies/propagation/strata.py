"""The branches of a case: sets of inputs on which its conditions agree, or on which a narrow peak has one height.

Expressions cost next to nothing beside a solve. So each branch's probability comes from very many draws, which
bisection leads into every branch, and the few runs can then be shared out among the branches.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy.special import ndtr, ndtri

from pfem.base.expressions import Distribution
from pfem.base.expressions.distributions import REACH
from pfem.model.model import Model
from pfem.studies.propagation.bisection import Bisection
from pfem.studies.propagation.features import Feature, reach_of

REPLICATES = 16  # as many as sampling ever has
_MOST_STRATA = 32  # the default runs give each of them one in every replicate
_RARE = 0.05  # a likelier state is met often enough by chance
_POINTS = 2048  # of each replicate, for the inputs' own distribution; as many again go to its tails, and to features
_FEWEST_POINTS = 64  # of each replicate, for one feature
_WIDENING = 2.0  # of the normal scores, which reaches the rare branches of sums that bisection cannot close in on
_WIDENED_INPUTS = 10  # more are widened less, or their weights would all be next to zero
_UNUSUAL = 3  # strata start this far from the median, in widths of the central 80%; a normal gets to 2 within `REACH`
_OUTLYING = 20  # a number that gets this far has strata, and is too abrupt for polynomials at a peak
_NARROW = 3000  # a number that gets this far is too abrupt even in a tail
_INTERIOR = 3  # normal scores: an extreme within them is a peak, and not the end of a tail that polynomials can follow
_HEIGHTS = (1e-4, 1e-2, 0.1, 0.5)  # of a peak, which bound its branches


class Proposal:
    """A distribution of the scalar inputs' normal scores that also reaches far tails and these features."""

    def __init__(self, laws: Mapping[str, Distribution], features: Sequence[Feature], reach: float = REACH) -> None:
        """Normal inputs are cut off at `reach`."""
        self._names = list(laws)
        self._reach = np.array([reach if law.kind == "normal" else np.inf for law in laws.values()])
        trees = [(self.columns(feature), Bisection.of(feature)) for feature in features]
        # Each component draws some inputs from their trees. One takes several at once, for events that coincide.
        self._components = [[tree] for tree in trees]
        together: list[tuple[list[int], Bisection]] = []
        for columns, tree in sorted(trees, key=lambda pair: len(pair[0])):
            if all(set(columns).isdisjoint(taken) for taken, _ in together):
                together.append((columns, tree))
        self._components += [together] * (len(together) > 1)
        self._widening = 1 + (_WIDENING - 1) * min(1, (_WIDENED_INPUTS / len(laws)) ** 0.5)

    def columns(self, feature: Feature) -> list[int]:
        return [self._names.index(name) for name in feature.inputs]

    def draw(self, count: int, seed: tuple[int, ...]) -> tuple[ndarray, ndarray]:
        """Draw two to four times `count` scores, and weights that add up to one. `count` is a power of two."""
        from scipy.stats import qmc  # slow to import, and no worker needs it

        each = max(count >> max(len(self._components).bit_length() - 1, 0), _FEWEST_POINTS)
        rng = np.random.default_rng(seed)

        def uniform(size: int) -> ndarray:
            return qmc.Sobol(len(self._names), bits=52, rng=rng).random_base2(size.bit_length() - 1)

        blocks = [uniform(count), ndtr(self._widening * ndtri(uniform(count)))]
        for component in self._components:
            blocks.append(uniform(each))
            for columns, tree in component:
                blocks[-1][:, columns] = tree.draw(blocks[-1][:, columns])
        points = np.vstack(blocks).clip(1e-16, 1 - 1e-16)
        scores = ndtri(points)
        logs = (1 - self._widening**-2) * (scores**2).sum(axis=1) / 2 - len(self._names) * np.log(self._widening)
        densities = count * (1 + np.exp(logs.clip(max=500)))
        for component in self._components:
            densities += each * np.prod([tree.density(points[:, columns]) for columns, tree in component], axis=0)
        weights = (np.abs(scores) <= self._reach).all(axis=1) / densities
        return scores[weights > 0], weights[weights > 0] / weights.sum()


def notable(features: Sequence[Feature]) -> list[Feature]:
    """Return the features whose bounds allow a second branch, or values far beyond the usual ones."""
    found = []
    for feature in features:
        reach = np.array([[reach_of(law) for law in feature.inputs.values()]])
        least, most, is_rough = (array[0] for array in feature.bounds(-reach, reach))
        if feature.kind == "value":
            # What it spans in space at any one draw, as a wave of an uncertain height does, is no rare value.
            usual = feature.range_at(np.random.default_rng(0).standard_normal((256, reach.size)))
            width, span = np.ptp(np.percentile(usual, [10, 90], axis=1), axis=0).max(), np.median(usual[1] - usual[0])
            is_rough = (is_rough or not width) and most / _OUTLYING - least / _OUTLYING > width + span / _OUTLYING
        if is_rough:
            found.append(feature)
    return found


@dataclass(frozen=True, eq=False)
class _States:
    """The few states into which one feature's values are sorted."""

    feature: Feature
    columns: list[int]  # of its inputs, among those of the strata
    edges: ndarray
    is_abrupt: bool  # whether polynomials cannot follow it

    @classmethod
    def of(cls, feature: Feature, columns: list[int], scores: ndarray, values: ndarray, weights: ndarray) -> "_States":
        if feature.kind != "value":
            # An edge that moves through the body changes the solution gradually.
            moves = weights @ (values == 0.5) > weights.sum() / 2
            return cls(feature, columns, np.array([0.25, 0.75]), feature.kind == "jump" and not moves)
        low, median, high = np.percentile(values, [10, 50, 90], weights=weights, method="inverted_cdf")
        furthest, usual = np.abs(values - median).max(), high - low + 1e-12 * abs(median)
        steps = np.unique(np.maximum(furthest * np.array(_HEIGHTS), _UNUSUAL * usual))
        edges = median + np.concatenate([-steps[::-1], steps]) if furthest > _OUTLYING * usual else np.empty(0)
        is_peak = np.abs(scores[np.abs(values - median).argmax(), columns]).max() < _INTERIOR
        return cls(feature, columns, edges, furthest > (_OUTLYING if is_peak else _NARROW) * usual)

    def at(self, scores: ndarray) -> ndarray:
        return np.searchsorted(self.edges, self.feature.at(scores[:, self.columns]))


def strata_of(model: Model, features: Sequence[Feature]) -> "Strata | None":
    """Return the strata, or None where there is one branch."""
    if not features:
        return None
    plan, laws = (
        model.case.propagation,
        {name: law for name, law in model.case.joint.independent.items() if not law.is_field},
    )
    # Two replicates at the least, in which half of the runs go to the strata; eight where there are runs enough.
    most = min(np.clip(plan.max_runs // 16, 4, _MOST_STRATA), max(plan.max_runs // 4, 2))
    strata = Strata(laws, features, 1 << int(most).bit_length() - 1, plan.seed)
    return strata if strata.count > 1 else None


class Strata:
    """At most so many sets that part the inputs' space. Each is one branch, unless there are more branches."""

    def __init__(self, laws: Mapping[str, Distribution], features: Sequence[Feature], most: int, seed: int) -> None:
        used = {name: law for name, law in laws.items() if any(name in feature.inputs for feature in features)}
        self.columns = [list(laws).index(name) for name in used]
        proposal = Proposal(used, features)
        draws = [proposal.draw(_POINTS, (seed, 4, number)) for number in range(REPLICATES)]
        replicates = np.repeat(range(REPLICATES), [len(weights) for _, weights in draws])
        self._scores, self._weights = (np.concatenate(arrays) for arrays in zip(*draws, strict=True))
        self._states, self._chances = list[_States](), list[ndarray]()
        for feature in features:
            columns = proposal.columns(feature)
            values = feature.at(self._scores[:, columns])
            states = _States.of(feature, columns, self._scores, values, self._weights)
            chances = np.bincount(np.searchsorted(states.edges, values), self._weights, len(states.edges) + 1)
            if np.count_nonzero(chances) > 1:
                self._states.append(states)
                self._chances.append(chances)
        self.is_abrupt = any(states.is_abrupt for states in self._states)
        self._by_rarest = False
        keys = self._keys(self._scores)
        if len(np.unique(keys)) > most:
            self._by_rarest = True
            keys = self._keys(self._scores)
        self._known, branches = np.unique(keys, return_inverse=True)
        # The likeliest branch is stratum 0. If there are too many others, those of like probability share one.
        ranks = np.argsort(np.argsort(-np.bincount(branches, self._weights), kind="stable"))
        self.count = min(most, len(ranks))
        self._strata = -(-ranks * (self.count - 1) // max(len(ranks) - 1, 1))
        labels = self._strata[branches]
        self.probabilities = np.zeros((REPLICATES, self.count))  # as each replicate has them
        np.add.at(self.probabilities, (replicates, labels), self._weights)
        order = np.lexsort((self._scores[:, 0], branches))
        self._members = [order[labels[order] == stratum] for stratum in range(self.count)]

    def _keys(self, scores: ndarray) -> ndarray:
        """Return a number for each branch: for the states of all features, or for the rarest of those states alone.

        In the second case, draws in which several rare states coincide are told apart only by how many do.
        """
        keys, rare, rarest = np.zeros(len(scores)), np.zeros(len(scores)), np.full(len(scores), np.inf)
        for number, (states, chances) in enumerate(zip(self._states, self._chances, strict=True)):
            state = states.at(scores)
            code = np.random.default_rng(number).random(len(chances))[state]
            keys = np.where(chances[state] < rarest, code, keys) if self._by_rarest else keys + code
            rarest = np.minimum(rarest, chances[state])
            rare += chances[state] < _RARE * chances.sum()
        return np.where(self._by_rarest & (rare > 1), -rare, keys)

    def of(self, scores: ndarray) -> ndarray:
        """Return the stratum of each draw, from the scores (count, inputs) of all inputs."""
        keys = self._keys(scores[:, self.columns])
        places = np.searchsorted(self._known, keys).clip(max=len(self._known) - 1)
        return np.where(self._known[places] == keys, self._strata[places], 0)

    def draw(self, stratum: int, quantiles: ndarray) -> ndarray:
        """Draw scores (count, columns) inside a stratum, one for each uniform number."""
        members = self._members[stratum]
        cumulative = self._weights[members].cumsum()
        return self._scores[members[np.searchsorted(cumulative, quantiles * cumulative[-1])]]

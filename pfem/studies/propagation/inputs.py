"""The uncertain inputs of a model, draws of them, and the model at a draw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray
from scipy.special import ndtr, ndtri

from pfem.base.expressions import Distribution, Expression
from pfem.base.expressions.distributions import REACH
from pfem.base.expressions.scope import Given
from pfem.case import Case
from pfem.errors import InputError
from pfem.fem.moving import Tangled
from pfem.model.checks import check_model
from pfem.model.model import Model
from pfem.studies.propagation.random_field import MOST_POINTS, RandomField
from pfem.studies.propagation.strata import Strata


@dataclass(frozen=True)
class Draw:
    """An input that is left out takes its mean. A correlated one is given as its independent score."""

    values: Mapping[str, float]
    fields: Mapping[str, ndarray] = field(default_factory=dict)  # the scores of each one's broad features
    seed: tuple[int, ...] = ()  # for the rest of the fields, which without one is left out
    step: int = 1  # 2 for fields from every other point of their grids
    grids: Mapping[str, ndarray] = field(default_factory=dict)  # the scores of fields that are given whole
    reach: float = REACH  # standard deviations, at which a normal field is cut off

    def __str__(self) -> str:
        values = [f"{name} = {value:.6g}" for name, value in self.values.items()]
        return ", ".join([*values, *(f"a draw of the field {name}" for name in (*self.fields, *self.grids))])


@dataclass(frozen=True)
class Inputs:
    scalars: Mapping[str, Distribution]
    fields: Mapping[str, RandomField]
    strata: Strata | None = None  # of the scalars

    @classmethod
    def of(cls, model: Model) -> "Inputs":
        uncertain, fields = model.case.joint.independent, {}
        for name, distribution in uncertain.items():
            if distribution.is_field:
                if np.size(distribution.length) not in (1, model.mesh.dim):  # type: ignore[arg-type]
                    raise InputError(
                        f"parameters.{name}.length: the mesh is {model.mesh.dim}D. Give one for each axis."
                    )
                # A grid that costs about as much as a solve.
                points = min(max(16 * model.space.size, 2**16), MOST_POINTS // 2)
                fields[name] = RandomField.over(distribution, _box_of_use(model, name), points)
                if fields[name].size > MOST_POINTS:
                    raise InputError(
                        f"parameters.{name}.length: is so short beside the mesh that drawing the field takes a grid of "
                        f"over {MOST_POINTS:,} points. Check its units, or use the material's effective value."
                    )
        return cls({name: law for name, law in uncertain.items() if name not in fields}, fields)

    @property
    def owners(self) -> list[str]:
        """The input that each score of a draw belongs to. Those that matter most come first."""
        ranked = [(rank, name) for name, random_field in self.fields.items() for rank in range(random_field.n_scores)]
        return [*self.scalars, *(name for _, name in sorted(ranked))]

    @property
    def fewest_draws(self) -> int:
        """The fewest draws that visit every stratum, as a power of two."""
        return 2 << (self.strata.count - 1).bit_length() if self.strata else 1

    def scores(
        self, count: int, seed: tuple[int, ...], inflation: float, replicate: int | None = None
    ) -> tuple[ndarray, ndarray]:
        """Return scores (count, owners) and weights that make them standard normal. More draws start with the same.

        Where there are strata, every other draw goes to them in turn, and the draws in each share its probability.
        """
        if (strata := self.strata) is None:
            return self._inflated_scores(count, seed, inflation)
        scores, weights = np.empty((count, len(self.owners))), np.ones(count)
        scores[::2], weights[::2] = self._inflated_scores(count // 2, seed, inflation)
        for stratum in range(strata.count):
            rows = np.arange(1 + 2 * stratum, count, 2 * strata.count)
            drawn = sobol_scores(1 + len(self.owners), count, (*seed, 1 + stratum))[: len(rows)]
            scores[rows] = drawn[:, 1:]
            scores[rows[:, None], strata.columns] = strata.draw(stratum, ndtr(drawn[:, 0]))
        labels = strata.of(scores)
        probabilities = strata.probabilities.mean(axis=0) if replicate is None else strata.probabilities[replicate]
        return scores, weights * probabilities[labels] / np.bincount(labels, weights)[labels]

    def _inflated_scores(self, count: int, seed: tuple[int, ...], inflation: float) -> tuple[ndarray, ndarray]:
        """Return scores from scrambled Sobol points, with weights of about one.

        Each input's leading score reaches further than a normal's, since much of a variance may lie in a tail.
        """
        scores, laws = sobol_scores(len(self.owners), count, seed), list(self.scalars.values())
        leading = scores[:, : len(self.scalars) + len(self.fields)]
        widening = np.sqrt(1 + inflation / leading.shape[1])
        for column, law in zip(leading.T, laws, strict=False):
            if law.kind == "normal":
                tail = ndtr(-REACH / widening)
                column[:] = ndtri(tail + (1 - 2 * tail) * ndtr(column))
        leading *= widening
        return scores, widening ** leading.shape[1] * np.exp(-(1 - widening**-2) * (leading**2).sum(axis=1) / 2)

    def draws(self, scores: ndarray, seed: tuple[int, ...], first: int = 0) -> list[Draw]:
        """Turn scores into draws. `first` is the place of these scores in their sequence."""
        owners = np.array(self.owners)
        values = {name: law.from_normal(scores[:, index]) for index, (name, law) in enumerate(self.scalars.items())}
        return [
            Draw(
                {name: float(column[index]) for name, column in values.items()},
                {name: row[owners == name] for name in self.fields},
                (*seed, first + index),
            )
            for index, row in enumerate(scores)
        ]

    def scores_of(self, draws: Sequence[Draw]) -> ndarray:
        """Return the scores (draws, owners) that `draws` takes."""
        owners, scores = np.array(self.owners), np.zeros((len(draws), len(self.owners)))
        for index, (name, law) in enumerate(self.scalars.items()):
            scores[:, index] = law.to_normal([draw.values[name] for draw in draws])
        for name in self.fields:
            scores[:, owners == name] = [draw.fields[name] for draw in draws]
        return scores

    def model_at(self, model: Model, draw: Draw) -> Model:
        values: dict[str, Given] = dict(as_given(model.case, draw).values)
        for number, (name, scores) in enumerate(draw.fields.items()):
            rng = np.random.default_rng([*draw.seed, number, 1]) if draw.seed else None
            normal = self.fields[name].draw(scores, rng, draw.step)
            values[name] = _realisation(model, self.fields[name].distribution, normal, draw.reach)
        for name, grid in draw.grids.items():
            values[name] = _realisation(
                model, self.fields[name].distribution, self.fields[name].interpolated(grid), np.inf
            )
        return with_values(model, values)


def as_given(case: Case, draw: Draw) -> Draw:
    """Return a draw with the values of the inputs themselves."""
    return replace(draw, values={name: float(value) for name, value in case.joint.real(draw.values).items()})


def sobol_scores(columns: int, count: int, seed: tuple[int, ...]) -> ndarray:
    """Return standard normal scores. `count` is a power of two."""
    from scipy.stats import qmc  # slow to import, and no worker needs it

    points = qmc.Sobol(columns, rng=np.random.default_rng(seed)).random_base2(count.bit_length() - 1)
    return ndtri(points + 2.0**-31)


def with_values(model: Model, values: Mapping[str, Given]) -> Model:
    """Return the model at these values, checked again if they choose other groups or need another mesh."""
    try:
        moved = model.with_inputs(values)
    except Tangled:
        moved = model.remeshed(values)
    if moved.mesh.regions is not model.mesh.regions:
        check_model(moved)
    return moved


def moving_groups(model: Model) -> list[Expression]:
    """Return each `where` that depends on an uncertain input."""
    return [selection.where for selection in model.problem.selections.chosen if selection.where in model.problem.moving]


def _realisation(model: Model, distribution: Distribution, normal: Callable[[ndarray], ndarray], reach: float) -> Given:
    frame = model.mesh.frame
    reach = reach if distribution.kind == "normal" else np.inf

    def at(points: ndarray) -> ndarray:
        # Bounds on an expression give all three coordinates, whatever the mesh has.
        in_mesh_axes = points[: model.mesh.dim] if frame is None else ((points.T - frame.origin) @ frame.axes.T).T
        return distribution.from_normal(normal(in_mesh_axes).clip(-reach, reach))

    return at


def _box_of_use(model: Model, name: str) -> ndarray:
    mesh = model.mesh

    places = [
        mesh.geometry(datum.members) if datum.role == "region" else datum.vertices()
        for datum in model.problem.data(varying=False)
        if name in model.scope.depends_on(datum.expression)
    ]
    if moves := sorted(model.problem.dimensions.intersection(model.case.uncertain)):
        laws = model.case.uncertain
        ends = [{one: float(laws[one].from_normal(score))} for one in moves for score in (-REACH, REACH)]
        boxes = np.array([with_values(model, values).mesh.bounds - mesh.bounds for values in ends])
        return np.asarray(mesh.bounds + (boxes * (boxes * [-1, 1] > 0)).sum(axis=0))
    if not places or moving_groups(model):
        return mesh.bounds
    points = np.concatenate([place.reshape(-1, mesh.dim) for place in places])
    low, high = points.min(axis=0), points.max(axis=0)
    return np.column_stack([low, np.where(high - low > 1e-6 * mesh.extent, high, low)])

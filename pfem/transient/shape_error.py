"""The error that comes from the shape of the cells: the same run with the walls moved a little, less the mean."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from pfem.estimate.shape import kept_in_place
from pfem.estimate.shape_part import ShapePart
from pfem.fem.quantities import Functional, PointValue
from pfem.mesh.smooth.motion import Motion, motions_of
from pfem.transient.answers import Answers, Gap
from pfem.transient.course import Course
from pfem.transient.probes import Trajectory

# Of a cell's width, and of the whole move. The change is then near to linear, and far above what the solves leave.
_STRAIN, _MOST_OF_MOVE = 0.01, 0.03


@dataclass(frozen=True, eq=False)
class _Move:
    motion: Motion
    step: float
    before: Trajectory
    after: Trajectory
    gap: Gap


@dataclass(frozen=True, eq=False)
class TransientShapeError:
    course: Course
    moves: list[_Move]
    has_sign: bool  # the first move is the one onto the smooth shape
    variances: ndarray | float = 0.0  # of the quantities that were solved for on the smooth shape itself

    @classmethod
    def of(cls, course: Course) -> "TransientShapeError | None":
        """None if the cells are known to be the true shape."""
        timeline, moves = course.timeline, []
        model = timeline.model
        onto, open_moves = motions_of(model.mesh)
        for motion in (one for one in (onto, *open_moves) if one is not None and one.strain > 0):
            step = min(_STRAIN / motion.strain, _MOST_OF_MOVE if motion is onto else np.inf)
            probes = [
                kept_in_place(
                    one, Functional(np.empty(0), site=one.known_site), motion, step, motion is onto and bool(one.point)
                )
                if isinstance(one, PointValue)
                else one
                for one in course.probes.all
            ]
            mesh = motion.moved(step)
            runs = course.method.moved(model.problem.on(mesh), model.space.on(mesh), probes)
            before, after = (Answers.of(timeline, run) for run in runs)
            moves.append(_Move(motion, step, *runs, Gap.between(timeline, before, after, {}).times(1 / step)))
        return cls(course, moves, moves[0].motion is onto) if moves else None

    @cached_property
    def gap(self) -> Gap:
        gap = self.moves[0].gap
        for move in self.moves[1:]:
            gap = gap.widened(move.gap, 1)
        return replace(gap, beside_answers=np.sqrt(gap.beside_answers**2 + self.variances))

    def part(self, mark: int) -> ShapePart:
        course, motions = self.course, [move.motion for move in self.moves]
        responses = np.column_stack([(one.after.state(mark) - one.before.state(mark)) / one.step for one in self.moves])
        return ShapePart.of(course.system, course.method.mean.state(mark), motions, responses, self.has_sign)

    @cached_property
    def field(self) -> ShapePart:
        return self.part(self.course.last)

    @property
    def covariance(self) -> ndarray:
        changes = np.column_stack([move.gap.of_answers for move in self.moves])
        return changes @ changes.T + np.diag(self.moves[0].gap.beside_answers ** 2 + self.variances)

    @property
    def diverging(self) -> dict[str, str]:
        return {}

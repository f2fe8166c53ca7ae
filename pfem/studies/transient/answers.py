"""The quantities of a run, each at its time or over time, and how far apart two runs put them."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy import ndarray

from pfem.base import tuning
from pfem.estimate.errors import Difference
from pfem.fem.derived import truncation_error
from pfem.fem.quantities import Extreme
from pfem.studies.transient.peaks import peak
from pfem.studies.transient.probes import Trajectory, is_flow
from pfem.studies.transient.timeline import Timeline

_SHARP_LAG = 1e-3  # of the period: a lag this near to its end, and this sharp, is taken for none at all
_EVENT_FACTOR = 30  # how much more a quantity may change than u does across a break, as shares of each


@dataclass(frozen=True, eq=False)
class Answers:
    """The answers of one run. Arrays run over the model's quantities."""

    trajectory: Trajectory
    values: ndarray
    times: ndarray  # of each value or peak, and the end for the rest
    harmonics: ndarray  # the complex amplitude of the first, where it is asked for
    doubts: ndarray  # of each peak that lies between the samples
    differentiated: ndarray  # for a derivative, the value of its quantity

    @classmethod
    def of(cls, timeline: Timeline, trajectory: Trajectory) -> "Answers":
        quantities, samples, end = timeline.quantities, trajectory.samples, timeline.end
        times = np.array([timeline.time_of(name) for name in timeline.model.quantities])
        values = trajectory.readings[timeline.mark(times), np.arange(len(times))]
        for index, value in timeline.at_start.items():
            values[index] = values[index] if times[index] else value
        harmonics, doubts = np.zeros(len(times), dtype=complex), np.zeros(len(times))
        for column, (index, kind) in enumerate(timeline.followed.items()):
            quantity, series = quantities[index], samples.values[:, column]
            if kind in ("integral", "average"):
                values[index] = samples.integrals[0, column].real / (end if kind == "average" else 1)
            elif kind in ("min", "max"):
                # An extreme in space would find the swing beside a wall that has just jumped, on any mesh.
                used = timeline.is_resolved(samples.times) | (not isinstance(quantity, Extreme))
                used &= (timeline.age(samples.times) >= timeline.earliest) | is_flow(quantity)
                at, sign, series = samples.times[used], 1 if kind == "max" else -1, series[used]
                # The flow through a fixed wall at the very start is not one of the solution's.
                if not timeline.spec.period and not (is_flow(quantity) and timeline.spec.initial):
                    at, series = (
                        np.append(0, at),
                        np.append(timeline.at_start.get(index, trajectory.readings[0, index]), series),
                    )
                height, times[index], doubts[index] = peak(at, sign * series, timeline.breaks, timeline.jumps)
                values[index] = sign * height
            else:
                harmonics[index] = 2 / end * samples.integrals[1, column]
                lag = np.angle(harmonics[index]) / (2 * np.pi) % 1 * end
                values[index] = abs(harmonics[index]) if kind == "amplitude" else lag
        of_runs, differentiated = cache(partial(cls.of, timeline)), values.copy()
        for index, runs in trajectory.shifted.items():
            below, above = of_runs(runs.below), of_runs(runs.above)
            rise, turn = above.values[index] - below.values[index], above.harmonics[index] - below.harmonics[index]
            if timeline.followed.get(index) == "lag":
                rise, turn = (rise + end / 2) % end - end / 2, turn / (above.harmonics[index] or 1) * end / (2 * np.pi)
            values[index], harmonics[index], times[index] = rise / runs.width, turn / runs.width, above.times[index]
            doubts[index] = abs(above.doubts[index] - below.doubts[index]) / runs.width
            differentiated[index] = above.values[index]
        return cls(trajectory, values, times, harmonics, doubts, differentiated)


def difference_between(timeline: Timeline, worse: Answers, better: Answers, companions: dict[int, slice]) -> Difference:
    """Return how far apart two runs are. `companions` are, for a probe at a point, the probes spread over its cell."""
    differences, marks, end = better.trajectory.readings - worse.trajectory.readings, timeline.marks, timeline.end
    ages = timeline.age(marks)
    is_recent = (np.diff(marks) <= (1 - tuning.PREVIOUS_OUTPUT_LEAST_AGE) * ages[1:]) & (marks[:-1] > 0)
    local_stds = np.zeros(differences.shape)
    local_stds[1:] = tuning.PREVIOUS_OUTPUT_WEIGHT * np.abs(differences[:-1]) * is_recent[:, None]
    for index, others in companions.items():
        local = tuning.CELL_ERROR_WEIGHT * np.sqrt(np.mean(differences[:, others] ** 2, axis=1))
        is_exact = np.abs(differences[:, index]).max() <= 1e-9 * local.max()  # as on a wall that has a value
        local_stds[:, index] = 0 if is_exact else np.hypot(local_stds[:, index], local)
    changes, at = better.values - worse.values, timeline.mark(better.times)
    for index in (index for index, one in enumerate(timeline.quantities) if is_flow(one)):
        # The error of a flow may be passing through zero, where the reference's own does not.
        now, since = at[index], marks[at[index]] - (1 - tuning.SIGN_CHANGE_LEAST_AGE) * ages[at[index]]
        before = -np.sign(differences[now, index]) * differences[:now, index][marks[:now] > since]
        local_stds[now, index] = max(local_stds[now, index], tuning.SIGN_CHANGE_WEIGHT * before.max(initial=0))
    floors = local_stds[at, np.arange(len(at))]
    for index, kind in timeline.followed.items():
        turned = tuning.HARMONIC_ERROR_WEIGHT * abs(better.harmonics[index] - worse.harmonics[index])
        typical = np.diff(marks) @ np.abs(differences[1:, index]) / end
        kind = "amplitude" if kind == "lag" and index in timeline.derivatives else kind
        if kind == "lag":
            changes[index] = (changes[index] + end / 2) % end - end / 2
            floors[index] = end / (2 * np.pi) * min(turned / (abs(better.harmonics[index]) or 1e-300), 2.0)
            # A lag whose bar reaches past the end of the period may truly lie at its start.
            std, room = np.hypot(changes[index], floors[index]), min(better.values[index], end - better.values[index])
            floors[index] = end / 2 if room < 2 * std and std > _SHARP_LAG * end else floors[index]
        elif kind in ("min", "max"):
            floors[index] = np.hypot(floors[index], tuning.PEAK_ERROR_WEIGHT * differences[at[index], index])
            floors[index] = min(floors[index], abs(changes[index]) / tuning.PEAK_AGREEMENT)
        elif kind == "amplitude":
            floors[index] = turned
        else:
            # The error at a point may pass through zero there, as it does at any one time.
            around = np.diff(marks) @ differences[1:, companions.get(index, slice(index, index))] / end
            local = tuning.CELL_ERROR_WEIGHT * np.linalg.norm(around) / max(len(around), 1) ** 0.5
            floors[index] = np.hypot(tuning.INTEGRAL_ERROR_WEIGHT * typical, local * local_stds[:, index].any())
            floors[index] *= end if kind == "integral" else 1
    return Difference(changes, floors, differences, local_stds)


def noise_in(timeline: Timeline, answers: Answers) -> Difference:
    """Return the error that rounding, the solves and the steps of derivatives have left. Its sign is not known."""
    run, end = answers.trajectory, timeline.end
    size = max(np.abs(run.state(0)).max(), np.abs(run.state(len(run.readings) - 1)).max())
    share = run.noise / max(run.swing, run.noise, 1e-300)
    # A flow answers to a rough error with all its gain, but the error of a solve is as smooth as the state.
    noise = run.noise * run.units[run.fields]
    noises = np.minimum(noise * run.gains, share * np.abs(run.readings[1:]).max(axis=0) + noise)
    noises += (
        4 * np.finfo(float).eps * (size * run.units[run.fields] * run.gains + np.abs(run.readings[1:]).max(axis=0))
    )
    floors = noises[: len(answers.values)].copy()
    for index, kind in timeline.followed.items():
        if kind == "lag":
            floors[index] = end * min(floors[index] / (abs(answers.harmonics[index]) or 1e-300), 0.3)
        floors[index] *= end if kind == "integral" else 1
        floors[index] += _EVENT_FACTOR * run.event_error * abs(answers.values[index])
    noises, of_runs = np.tile(noises, (len(run.readings), 1)), cache(partial(Answers.of, timeline))
    for index, runs in run.shifted.items():
        below, above = of_runs(runs.below), of_runs(runs.above)
        beside, middle = noise_in(timeline, above), runs.middle and of_runs(runs.middle).values[index]
        truncation = truncation_error(below.values[index], middle, above.values[index])
        floors[index] = (beside.answer_stds[index] + truncation) / runs.width
        readings = (one and one.readings[:, index] for one in (runs.below, runs.middle, runs.above))
        noises[:, index] = (beside.reading_stds[:, index] + truncation_error(*readings)) / runs.width
    return Difference(0 * floors, floors, 0 * run.readings, noises)

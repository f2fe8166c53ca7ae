"""The default belief: its covariance is made of the steps that the solver would take next."""

from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from pfem.base.parallel import thread_map
from pfem.pls._belief import Belief, Status
from pfem.pls._checks import EPS
from pfem.pls._system import Lanczos, PreconditionedSystem, too_ill_conditioned

_GROUPS = 3  # of steps; each costs a column of the factor
_LEAST_STEPS = 3  # fewer cannot show that the steps are dying out
_USUAL_STEPS = 6  # a look-ahead that needs more asks for a smaller residual
_DIED_OUT = 0.25  # the length of the last third of the steps, over that of their sum
_ZERO_ROW_SUM = 64 * EPS  # of the diagonal: the most that rounding leaves in a row that should sum to zero
_ROUGH_RTOL = 1e-3  # the size of a rounding error is needed only roughly
_ROWS_AT_ONCE = 20_000
# How far the residual must fall before the error counts as found. One that converged under a good preconditioner is
# spread over all modes. Any other may hide a slow mode under fast ones: the poorer the preconditioner, the deeper.
_DROP_CONVERGED = 0.3
_DROP_STOPPED_EARLY = 1e-4
_DROP_ILL_CONDITIONED = 1e-9
_DEEP_SOLVE = 1e-6  # after so great a fall, the further one that is needed goes with the square of the condition number
# Without symmetry, the steps say nothing of the condition number, so the residual must fall further.
_DROP_CONVERGED_UNSYMMETRIC = 0.03
_DROP_STOPPED_UNSYMMETRIC = 1e-6
# Multigrid keeps the condition number of M A under this on diffusion problems whose cells are not flattened.
_WELL_CONDITIONED = 25
# A few steps, as after a warm start, understate it. Unless they show it as low as multigrid's usual, more are taken.
_USUAL_CONDITION = 3
_STEPS_TO_JUDGE = 15


class LookaheadBelief(Belief):
    """Σ = F Fᵀ + diag(floor²). The columns of F are Δ = Σⱼ δⱼ, half of each group of steps δⱼ, and rounding error.

    The steps are taken on first use, so that `iterate` pays only for the bars that are read.

    >>> from pfem import pls
    >>> belief = pls.solve(np.diag([1, 2, 4]), [4, 4, 4], policy="cg", maxiter=1)
    >>> (belief.mean + belief.correction).round(6).tolist()
    [4.0, 2.0, 1.0]
    """

    def __init__(
        self,
        system: PreconditionedSystem,
        b: np.ndarray,
        mean: np.ndarray,
        residuals: Sequence[float],
        status: Status,
        lanczos: Lanczos | None,
    ) -> None:
        super().__init__(mean, residuals, status)
        self._problem: tuple[PreconditionedSystem, np.ndarray, Lanczos | None] | None = (system, b, lanczos)

    def look_ahead(self) -> "LookaheadBelief":
        """Take the steps now, and let go of the matrix and its preconditioner."""
        if self._problem is not None:
            system, b, lanczos = self._problem
            condition = lanczos.condition_number(self.iterations) if lanczos else 1.0
            is_warm = self.status == "converged" and self.iterations < _USUAL_STEPS
            if is_warm and system.is_preconditioned and system.is_symmetric:
                # After a warm start, the slow modes may be gone from the residual and still be in the error.
                condition = max(condition, system.condition_on_smooth_load)
            found = None
            if system.is_preconditioned and not system.is_symmetric:
                drop = _DROP_CONVERGED_UNSYMMETRIC if self.status == "converged" else _DROP_STOPPED_UNSYMMETRIC
                residual = (_precise_residual if system.is_factorised else _residual)(system, b, self.mean)
                found = _next_steps(system, residual, drop, None)
            elif system.is_preconditioned and condition <= _WELL_CONDITIONED:
                drop = _DROP_CONVERGED if lanczos and self.status == "converged" else _DROP_STOPPED_EARLY
                # A factorisation leaves only rounding, which a residual in working precision would bury in its own.
                residual = (_precise_residual if system.is_factorised else _residual)(system, b, self.mean)
                found = _next_steps(system, residual, drop, self.iterations)
            is_hard, drop = found is None, _DROP_ILL_CONDITIONED
            if system.is_preconditioned and self._shows_spectrum and condition > _WELL_CONDITIONED:
                drop = max(drop, _DROP_CONVERGED * (_WELL_CONDITIONED / condition) ** 2)
            found = found or _next_steps(system, _precise_residual(system, b, self.mean), drop, None)
            assert found is not None
            groups, self._steps = found
            correction = sum(groups, np.zeros(system.size))
            for group in groups:
                group *= 0.5
            rounding = _rounding_errors(system, self.mean + correction, is_hard)
            self._factor = np.array([correction, *groups, *rounding]).T
            self._problem = None
        return self

    @property
    def _shows_spectrum(self) -> bool:
        """Whether the solve went so far that no slow mode is likely to have escaped its condition number."""
        return self.status == "converged" and self.residuals[-1] <= _DEEP_SOLVE * self.residuals[0]

    @property
    def factor(self) -> np.ndarray:
        """F, of shape (n, k) with k ≤ 6."""
        return self.look_ahead()._factor

    @property
    def lookahead_steps(self) -> int:
        return self.look_ahead()._steps

    @property
    def correction(self) -> np.ndarray:
        """Δ: `mean + correction` is the best solution known."""
        return self.factor[:, 0]

    @property
    def floor(self) -> np.ndarray:
        """The rough part of the rounding error."""
        size = np.abs(self.mean + self.correction)
        return 2 * EPS * (size + size.sum() / max(size.size, 1))

    def variance(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.factor, self.factor) + self.floor**2

    def _apply_covariance(self, columns: np.ndarray) -> np.ndarray:
        return self.factor @ (self.factor.T @ columns) + self.floor[:, None] ** 2 * columns

    def _draw_errors(self, size: int, rng: np.random.Generator) -> np.ndarray:
        unknowns, rank = self.factor.shape
        return rng.standard_normal((size, rank)) @ self.factor.T + rng.standard_normal((size, unknowns)) * self.floor


def _next_steps(
    system: PreconditionedSystem, residual: np.ndarray, required_drop: float, steps_before: int | None
) -> tuple[list[np.ndarray], int] | None:
    """Return steps of conjugate gradients until they die out, summed into a few groups, and their number.

    `steps_before` is how many steps have suggested that the system is well conditioned, if that is assumed. The result
    is None if these steps prove otherwise.
    """
    groups: list[np.ndarray] = []
    sizes: list[float] = []
    path, lanczos = [0.0], Lanczos()
    total = np.zeros(system.size)
    for count, taken in enumerate(system.conjugate_steps(residual), 1):
        lanczos.record(taken)
        step = taken.change
        length = float(np.linalg.norm(step))
        total += step
        path.append(path[-1] + length)
        groups.append(step)
        sizes.append(length)
        if len(groups) > _GROUPS:
            at = int(np.argmin([left + right for left, right in pairwise(sizes)]))
            groups[at] += groups.pop(at + 1)
            sizes[at] += sizes.pop(at + 1)
        drop = (taken.energy / lanczos.energies[0]) ** 0.5
        if drop <= EPS:
            break
        # The condition number, by which error can exceed residual, grows as the square of the steps needed.
        small_residual = drop <= required_drop * min(1, (_USUAL_STEPS / count) ** 2)
        small_steps = path[-1] - path[2 * count // 3] <= _DIED_OUT * np.linalg.norm(total)
        if count >= _LEAST_STEPS and small_residual and small_steps:
            if steps_before is None:
                break
            condition = lanczos.condition_number()
            if condition > _WELL_CONDITIONED:
                return None
            if condition <= _USUAL_CONDITION or steps_before + count >= _STEPS_TO_JUDGE:
                break
        if count > system.step_limit:
            raise too_ill_conditioned()
    return groups, len(lanczos.energies)


def _rounding_errors(system: PreconditionedSystem, x: np.ndarray, is_hard: bool) -> list[np.ndarray]:
    """Return the smooth errors that rounding, in the entries of A and in its products, leaves in the solution x."""
    noise = EPS * system.row_scale * np.abs(x)
    if not noise.any():
        return []
    # Equal cells round alike, so their errors add up in full. A row that should sum to zero shows by how much.
    sums = _precise_product(system).astype(float)
    visible = np.abs(sums) <= _ZERO_ROW_SUM * system.row_scale
    measured = np.where(visible, sums * x, 0)
    # Independent errors add up as a root sum of squares. Where a row shows nothing, they may be alike too.
    unknown = noise * (2 * np.linalg.norm(noise) / noise.sum() + ~visible / 4)
    # A hard system with entries has had a precise residual, so the steps have found what its products rounded.
    in_full = is_hard, is_hard and not system.has_entries
    return [
        _rough_solution(system, load, system.size if full else 1)
        for load, full in zip((measured, unknown), in_full, strict=True)
    ]


def _rough_solution(system: PreconditionedSystem, load: np.ndarray, most_steps: int) -> np.ndarray:
    solution, target = np.zeros(system.size), _ROUGH_RTOL * np.linalg.norm(load)
    for step in islice(system.conjugate_steps(load), most_steps):
        solution += step.change
        if np.linalg.norm(load) <= target:
            break
    return solution if most_steps > 1 else 1.5 * solution  # one step finds only most of it


def _residual(system: PreconditionedSystem, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    return b - system.A @ x


def _precise_residual(system: PreconditionedSystem, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (b - _precise_product(system, x)).astype(float)


def _precise_product(system: PreconditionedSystem, x: np.ndarray | None = None) -> np.ndarray:
    """Return A x, or else the sums of A's rows, in extended precision where A has entries."""
    A = system.A
    if not system.has_entries:
        return A @ (np.ones(system.size) if x is None else x)
    sums = np.empty(system.size, dtype=np.longdouble)

    def fill(first: int) -> None:
        starts = A.indptr[first : first + _ROWS_AT_ONCE + 1]
        terms = A.data[starts[0] : starts[-1]].astype(np.longdouble)
        if x is not None:
            terms *= x[A.indices[starts[0] : starts[-1]]]
        sums[first : first + _ROWS_AT_ONCE] = np.add.reduceat(terms, starts[:-1] - starts[0])

    thread_map(fill, range(0, system.size, _ROWS_AT_ONCE))
    return sums

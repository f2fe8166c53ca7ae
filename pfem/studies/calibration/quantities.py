"""The quantities, given the readings: statistics of joint draws, which are exact for the linear ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy import ndarray

from pfem.field import Z95, Quantity
from pfem.field.quantity import square_root
from pfem.model.formulas import inputs_of, is_condition, with_formulas
from pfem.studies.calibration.forward import Forward
from pfem.studies.calibration.joint import Joint
from pfem.studies.calibration.missed_flows import MissedFlows
from pfem.studies.calibration.particles import central_interval
from pfem.studies.calibration.posterior import PosteriorField


def posterior_quantities(
    field: PosteriorField,
    forward: Forward,
    missed: MissedFlows | None,
    before: Mapping[str, Quantity],
    rng: np.random.Generator,
) -> dict[str, Quantity]:
    """Return the quantities with the posterior's parts. `before` are the quantities without the readings."""
    if not before:
        return {}
    inference, run = field.posterior.inference, field.posterior.inference.mode.run
    case, joint = run.model.case, Joint(field, forward, missed, rng)
    values = forward.parameters.values(inference.coordinates)
    scope = run.model.scope.with_values(dict(zip(forward.parameters.names, values.T, strict=True)))
    moves = inference.given_parameters - field.posterior.latent_mean
    counts = [len(inference.owners), len(joint.local)] + [len(list(run.model.quantities))] * len(joint.unseen)
    shared, local, *unseen = np.split(_independent_draws(moves, sum(counts), rng), np.cumsum(counts)[:-1])

    def evaluate(functionals: ndarray) -> dict[str, ndarray]:
        found = {}
        for name, place in joint.places.items():
            found[name] = (np.min if getattr(run.model.quantities[name], "sign", 1) < 0 else np.max)(
                functionals[place], axis=0
            )
        # Unlike infinities, gaps can be subtracted without a warning.
        found = {
            name: np.where(np.isfinite(drawn), drawn, np.nan)
            for name, drawn in with_formulas(case, scope, found).items()
        }
        return {name: np.broadcast_to(drawn, len(moves)) for name, drawn in found.items()}

    base, local = joint.means[:, None] + joint.slopes @ moves.T, square_root(joint.local) @ local
    given_parameters, total = evaluate(base), base + local
    spreads = (
        {"inputs": {name: drawn - _finite_mean(drawn) for name, drawn in given_parameters.items()}}
        if values.size
        else {}
    )
    all_local = np.sum(list(joint.local_variances.values()), axis=0).clip(min=1e-300)
    for part in dict.fromkeys([*joint.unseen, *inference.owners, *joint.local_variances]):
        is_of_part = np.array([owner == part for owner in inference.owners], dtype=bool)
        shift = joint.slopes @ inference.spread[:, is_of_part] @ shared[is_of_part]
        if part in joint.unseen:
            draws = square_root(joint.unseen[part]) @ unseen.pop()
            for name, row in zip(list(run.model.quantities), draws, strict=True):
                shift[joint.places[name]] += row
        total += shift
        shift += np.sqrt(joint.local_variances.get(part, 0) / all_local)[:, None] * local
        spreads[part] = {name: moved - given_parameters[name] for name, moved in evaluate(base + shift).items()}
    diverging, draws_of, found = run.quantity_belief.diverging, evaluate(total), {}
    for name, prior in before.items():
        draws = draws_of[name][np.isfinite(draws_of[name])]
        cause = next((diverging[used] for used in inputs_of(case, name) if used in diverging), None)
        if cause is None and len(draws) < 0.975 * len(moves):
            cause = "its formula has no finite value for these results"
        if cause:
            found[name] = Quantity(None, cause=cause)
            continue
        squares = {part: _finite_mean(shifts[name] ** 2) for part, shifts in spreads.items()}
        scale = draws.var() / max(sum(squares.values()), 1e-300)
        parts = {part: (scale * square) ** 0.5 for part, square in squares.items()}
        parts["solver"] = float(np.hypot(parts["solver"], np.finfo(float).eps * draws.mean()))
        posterior = Quantity(
            float(draws.mean()), parts, sobol=prior.sobol, sobol_unexplained=prior.sobol_unexplained, prior=prior
        )
        if is_condition(case, name):
            # The posterior's spread is what a probability sums up. Its error is that of counting draws.
            errors = {part: abs(_finite_mean(spreads[part][name])) * (part in joint.unseen) for part in parts}
            errors["propagation"] = float(np.sqrt(draws.var() / len(draws)) or 3 / (Z95 * len(draws)))
            found[name] = posterior.as_probability(float(draws.mean()), errors)
            continue
        low, high = central_interval(draws, draws.mean(), draws.std()).tolist()
        found[name] = replace(posterior, percentiles=(low, high))
    return found


def _finite_mean(values: ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if finite.size else 0.0


def _independent_draws(others: ndarray, count: int, rng: np.random.Generator) -> ndarray:
    """Return standard normal draws (count, draws) whose moments, among them and with `others`, are exact."""
    size, known = len(others), others.shape[1] + 1
    draws = rng.standard_normal((size, count))
    if known + count > size // 4:
        return draws.T
    basis = np.linalg.qr(np.column_stack([np.ones(size), others])).Q
    draws -= basis @ (basis.T @ draws)
    return np.linalg.inv(np.linalg.cholesky(draws.T @ draws / size)) @ draws.T

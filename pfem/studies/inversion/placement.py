"""`[placement]`: the next sensors, each of which is the one that would narrow the target most."""

import numpy as np
from numpy import ndarray

from pfem.base.expressions.syntax import SOLUTION
from pfem.errors import InputError
from pfem.mesh.geometry import positions
from pfem.mesh.locate import LocatedPoints
from pfem.model.groups import find_either
from pfem.model.model import Model
from pfem.studies.inversion.fit import GaussianFit
from pfem.studies.records import PlacementRecord

_SPREAD_PLACES = 150  # that are spread evenly, each of which costs an adjoint
_PROMISING_PLACES = 50  # more, where the field is most alike with the target
_MOST_NODES = 20_000  # that the places are picked among


def allowed_nodes(model: Model) -> ndarray:
    spec, space = model.case.placement, model.space
    assert spec is not None
    group = find_either(model.mesh, spec.among, "placement.among", model.mesh.fields.index(spec.field or SOLUTION))
    if not len(members := group.members(model.mesh)):
        raise InputError(f"placement.among: '{spec.among}' is empty. Check how the mesh defines it.")
    return np.unique(space.cell_dofs[members] if group.role == "region" else space.side_nodes(members))


def _candidates(posterior: GaussianFit, target: ndarray | None) -> LocatedPoints:
    linear, model = posterior.linear, posterior.linear.solves.model
    nodes = allowed_nodes(model)
    nodes = nodes[np.random.default_rng(0).permutation(len(nodes))[:_MOST_NODES]]
    points, distances, chosen = model.space.points[nodes], np.full(len(nodes), np.inf), [0]
    for _ in range(min(_SPREAD_PLACES, len(nodes)) - 1):
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
        chosen.append(int(distances.argmax()))
    if target is not None:
        cross = (
            linear.solves.unknowns.covariance(target)
            - target @ posterior.crosses.T @ posterior.precision @ posterior.crosses
        )
        likeness = np.abs(linear.response(cross)[0, nodes])
        chosen += np.argsort(-likeness)[: _PROMISING_PLACES * 8 : 8].tolist()
    return model.space.node_sites(nodes[np.unique(chosen)])


def placed(posterior: GaussianFit) -> list[PlacementRecord]:
    """Return the sensors in order. In time, each is read once, at the end."""
    linear, model, unknowns = posterior.linear, posterior.linear.solves.model, posterior.linear.solves.unknowns
    spec, scatter = model.case.placement, posterior.scatter
    assert spec is not None
    own = [len(linear.solves.sites) + list(model.case.quantities).index(spec.target)] if spec.target else []
    sites = _candidates(posterior, linear.rows[own] if own else None)
    count, at_sites = len(sites), (model.space.evaluation(sites) @ scatter.states[:, : model.space.size].T).T
    rows = linear.rows_at(sites)
    covariance = posterior.moments(np.vstack([rows, linear.rows[own]]), np.hstack([at_sites, scatter.answers[:, own]]))[
        1
    ]
    if own:
        crosses, variances = covariance[:count, count:], covariance.diagonal()[count:]
    elif unknowns.grids:
        explained = posterior.precision @ posterior.crosses
        seen = rows @ posterior.crosses.T + at_sites.T @ scatter.answers[:, posterior.readings.places]
        crosses = (unknowns.covariance(rows) - seen @ explained)[:, unknowns.count :]
        variances = (1 - (explained * posterior.crosses).sum(axis=0))[unknowns.count :]
    else:
        crosses, variances = covariance, covariance.diagonal()
    among, found, mesh = covariance[:count, :count], list[PlacementRecord](), model.mesh
    points, is_free = mesh.to_world(positions(mesh, sites.cells, sites.local)), np.ones(count, dtype=bool)
    for _ in range(min(spec.count, count)):
        sizes = among.diagonal().clip(min=0) + spec.noise**2
        best = int(np.where(is_free, (crosses**2).sum(axis=1) / sizes, -1).argmax())
        variances, shares, is_free[best] = (
            variances - crosses[best] ** 2 / sizes[best],
            among[best] / sizes[best],
            False,
        )
        crosses, among = crosses - np.outer(shares, crosses[best]), among - np.outer(shares, among[best])
        found.append(PlacementRecord(point=points[best], std=float(np.sqrt(variances.clip(min=0).mean()))))
    return found

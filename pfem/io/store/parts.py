"""Each kind of `Part` as a record. A kind that is not listed here keeps its variance, and roughly its correlations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from pfem import pls
from pfem.estimate.cancelling import NarrowedPart
from pfem.estimate.mesh_part import Floors, MeshPart, Narrowing
from pfem.estimate.shape_part import ShapePart
from pfem.fem.space import Space
from pfem.field.nodal import NodalPart, RicherPart
from pfem.field.parts import ConditionedPart, FactorPart, Part, SumPart, WeightPart
from pfem.io.store.archive import ArchiveReader, ArchiveWriter, Record
from pfem.io.store.meshes import read_refinement, read_space, write_refinement, write_space
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.smooth.motion import Motion

_DRAWS = 48  # stand for the correlations of a part that has no stored form
_MOST_MODES = 8  # of such a part's own terms, each of which takes more room than the mean


class Codec(NamedTuple):
    """How a part is stored. `write` takes the archive, the part, and a function that stores an array of errors."""

    write: Callable[[ArchiveWriter, Any, Callable[[ndarray], Record]], Record]
    read: Callable[[ArchiveReader, Space, Record], Part]


def write_part(archive: ArchiveWriter, part: Part, is_exact: bool = False) -> int:
    """Store a part. With `is_exact`, no error is rounded, since readings may explain all but its last digits."""

    def describe(_: object) -> Record:
        # Classes go by their names, since some are slow to import and most runs need none of those.
        kind = next((base.__name__ for base in type(part).__mro__ if base.__name__ in CODECS), None)
        if kind is None:
            return {"like": write_part(archive, _imitation(part), is_exact)}
        record = CODECS[kind].write(archive, part, archive.array if is_exact else archive.errors)
        return record | {"kind": kind, "space": write_space(archive, part.space)}

    return archive.shared(part, describe)


def read_part(archive: ArchiveReader, number: int) -> Any:
    def rebuild(record: Record) -> Part:
        if "like" in record:
            return read_part(archive, record["like"])
        if record["kind"] not in CODECS:
            raise archive.too_new()
        return CODECS[record["kind"]].read(archive, read_space(archive, record["space"]), record)

    return archive.shared(number, rebuild)


def _imitation(part: Part) -> Part:
    """Return its far-reaching terms, and its variance at the nodes of one degree more, since errors hide between."""
    richer = Space(part.space.mesh, part.space.degree + 1)
    sites = richer.node_sites()
    variance = part.variance(sites)
    if isinstance(part, FactorPart):
        modes = np.hstack(
            [np.empty((len(sites), 0)), *(one for one in part.factors(sites) if isinstance(one, ndarray))]
        )
        modes = modes[:, np.argsort(-np.linalg.norm(modes, axis=0))[:_MOST_MODES]]
    else:
        draws = part.sample(sites, _DRAWS, np.random.default_rng(0))
        sizes = np.einsum("ij,ij->j", draws, draws)
        modes = (draws * np.sqrt(variance / np.where(sizes > 0, sizes, 1))).T
    return RicherPart(part.space, richer, modes, variance, part.cell_variance())


def _optional(archive: ArchiveReader, record: Record | None) -> ndarray | None:
    return None if record is None else archive.array(record)


def _write_weights(archive: ArchiveWriter, part: Any, errors: Callable[[ndarray], Record]) -> Record:
    record = {"factor": errors(part.factor), "floor": None if part.floor is None else errors(part.floor)}
    if getattr(part, "given_cell_variance", None) is not None:
        record["cells"] = errors(part.given_cell_variance)
    return record | ({"field_space": write_space(archive, part.field_space)} if hasattr(part, "field_space") else {})


def _read_weights(archive: ArchiveReader, space: Space, record: Record) -> Part:
    return WeightPart(space, archive.array(record["factor"]), _optional(archive, record["floor"]))


def _read_nodal(archive: ArchiveReader, space: Space, record: Record) -> Part:
    modes, floor = archive.array(record["factor"]), archive.array(record["floor"])
    if "field_space" in record:
        field_space = read_space(archive, record["field_space"])
        part: NodalPart = RicherPart(field_space, space, modes, floor**2, archive.array(record["cells"]))
    else:
        part = NodalPart(space, modes, floor**2, _optional(archive, record.get("cells")))
    part.floor = floor
    return part


def _write_mesh_error(archive: ArchiveWriter, part: MeshPart, errors: Callable[[ndarray], Record]) -> Record:
    record: Record = {
        "refinement": write_refinement(archive, part.refinement),
        "fine": write_space(archive, part.fine),
        "conductivities": errors(part.conductivities),
        "difference": errors(part.difference),
        "fixed_sides": archive.array(part.fixed_sides),
        "scale": float(part.scale),
        "floors": list(part.floors),
    }
    if part.narrowing:
        *record["narrowing"], own = part.narrowing
        record["own_variances"] = None if own is None else errors(own)
    return record | ({} if part.subcell_variances is None else {"strays": archive.array(part.subcell_variances)})


def _read_mesh_error(archive: ArchiveReader, space: Space, record: Record) -> Part:
    conductivities, difference, sides = (
        archive.array(record[key]) for key in ("conductivities", "difference", "fixed_sides")
    )
    refinement, fine = read_refinement(archive, record["refinement"]), read_space(archive, record["fine"])
    subcell, floors = _optional(archive, record.get("strays")), Floors(*record.get("floors", ()))
    part = MeshPart(space, conductivities, refinement, fine, difference, sides, subcell, floors).widened(
        record["scale"]
    )
    if "narrowing" not in record:
        return part
    return part.narrowed(Narrowing(*record["narrowing"])._replace(own=_optional(archive, record.get("own_variances"))))


def _write_shape_error(archive: ArchiveWriter, part: ShapePart, errors: Callable[[ndarray], Record]) -> Record:
    motions = [[archive.array(one.cells), errors(one.offsets), int(one.degree)] for one in part.motions]
    return {
        "conductivities": errors(part.conductivities),
        "fixed_sides": archive.array(part.fixed_sides),
        "values": archive.array(part.values),
        "responses": errors(part.responses),
        "motions": motions,
        "has_sign": bool(part.has_sign),
    }


def _read_shape_error(archive: ArchiveReader, space: Space, record: Record) -> Part:
    conductivities, sides, values, responses = (
        archive.array(record[key]) for key in ("conductivities", "fixed_sides", "values", "responses")
    )
    motions = [
        Motion(space.mesh, archive.array(cells), archive.array(offsets), degree)
        for cells, offsets, degree in record["motions"]
    ]
    return ShapePart(space, conductivities, sides, values, motions, responses, record["has_sign"])


def _write_narrowed(archive: ArchiveWriter, part: NarrowedPart, errors: Callable[[ndarray], Record]) -> Record:
    return {"part": write_part(archive, part.part, errors == archive.array), "shares": errors(part.shares)}


def _read_narrowed(archive: ArchiveReader, space: Space, record: Record) -> Part:
    return NarrowedPart(read_part(archive, record["part"]), archive.array(record["shares"]))


def _write_sum(archive: ArchiveWriter, part: SumPart, errors: Callable[[ndarray], Record]) -> Record:
    return {
        "terms": [[float(weight), write_part(archive, term, errors == archive.array)] for weight, term in part.weighted]
    }


def _read_sum(archive: ArchiveReader, space: Space, record: Record) -> Part:
    return SumPart([(weight, read_part(archive, term)) for weight, term in record["terms"]])


def _write_matrix(archive: ArchiveWriter, matrix: sp.csr_array) -> Record:
    return {
        "arrays": list(map(archive.array, (matrix.data, matrix.indices, matrix.indptr))),
        "shape": list(map(int, matrix.shape)),
    }


def _read_matrix(archive: ArchiveReader, record: Record) -> sp.csr_array:
    matrix = sp.csr_array(tuple(map(archive.array, record["arrays"])), tuple(record["shape"]))
    matrix.check_format(full_check=True)  # compiled code will trust its indices
    return matrix


def _write_conditioned(archive: ArchiveWriter, part: ConditionedPart, _: object) -> Record:
    """Store what the belief was made from, which is smaller than its covariance."""
    matrix, prior, scale = part.belief.origin
    matrices = {"A": _write_matrix(archive, matrix), "copies": _write_matrix(archive, part.copies)}
    return matrices | {"actions": archive.array(part.belief.actions), "prior": prior, "scale": scale}


def _read_conditioned(archive: ArchiveReader, space: Space, record: Record) -> Part:
    matrix, actions = _read_matrix(archive, record["A"]), archive.array(record["actions"])
    settings = {"prior": record["prior"], "prior_scale": record["scale"], "error_model": "conditioned", "maxiter": 0}
    belief = pls.solve(matrix, np.ones(len(actions)), policy="cg", **settings)
    assert isinstance(belief, pls.ConditionedBelief)
    copies = _read_matrix(archive, record["copies"])
    return ConditionedPart(space, copies, belief.condition(actions) if actions.size else belief)


def _write_discrepancy(archive: ArchiveWriter, part: Any, _: object) -> Record:
    depth, kernel = part.depth, part.kernel
    return {
        "kernel": {name: float(value) for name, value in vars(kernel).items()},
        "depth_space": write_space(archive, depth.space),
        "depths": archive.array(depth.values),
        "deepest": float(depth.deepest),
        "has_walls": depth.has_walls,
    }


def _read_discrepancy(archive: ArchiveReader, space: Space, record: Record) -> Part:
    from pfem import gp
    from pfem.studies.calibration.discrepancy import DiscrepancyPart, WallDepth

    depth_space, depths = read_space(archive, record["depth_space"]), archive.array(record["depths"])
    kernel = (gp.Matern if "nu" in record["kernel"] else gp.Gaussian)(**record["kernel"])
    return DiscrepancyPart(space, WallDepth(depth_space, depths, record["deepest"], record["has_walls"]), kernel)


def write_sites(archive: ArchiveWriter, sites: LocatedPoints) -> list[Record]:
    return [archive.array(sites.cells), archive.array(sites.local)]


def read_sites(archive: ArchiveReader, records: list[Record]) -> LocatedPoints:
    return LocatedPoints(*map(archive.array, records))


def _write_outliers(archive: ArchiveWriter, part: Any, _: object) -> Record:
    sites = {"used": write_sites(archive, part.used), "left_out": write_sites(archive, part.left_out)}
    return sites | {"discrepancy": write_part(archive, part.discrepancy), "gaps": archive.array(part.gaps)}


def _read_outliers(archive: ArchiveReader, space: Space, record: Record) -> Part:
    from pfem.studies.calibration.outlier_variance import OutlierVariance

    used, left_out = read_sites(archive, record["used"]), read_sites(archive, record["left_out"])
    return OutlierVariance(read_part(archive, record["discrepancy"]), used, left_out, archive.array(record["gaps"]))


# By the name of the class. A subclass that is not listed is stored as its nearest base that is.
CODECS = {
    "WeightPart": Codec(_write_weights, _read_weights),
    "NodalPart": Codec(_write_weights, _read_nodal),
    "MeshPart": Codec(_write_mesh_error, _read_mesh_error),
    "ShapePart": Codec(_write_shape_error, _read_shape_error),
    "NarrowedPart": Codec(_write_narrowed, _read_narrowed),
    "SumPart": Codec(_write_sum, _read_sum),
    "ConditionedPart": Codec(_write_conditioned, _read_conditioned),
    "DiscrepancyPart": Codec(_write_discrepancy, _read_discrepancy),
    "OutlierVariance": Codec(_write_outliers, _read_outliers),
}

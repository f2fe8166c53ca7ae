"""How exact a file's coordinates are, and the plane or line that a flat mesh lies in."""

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.mesh import Frame

_SAMPLED_POINTS = 2000  # enough that short decimals are no coincidence
_AS_GOOD_AS_ZERO = 1e-12  # of the largest coordinate; such numbers are noise, and show nothing of the digits
_SINGLE_ROUNDING = 2e-7  # a few units in the last place of single precision
_DOUBLE_ROUNDING = 1e-15  # and of double precision
_DECIMALS = range(5, 12)  # fewer are round numbers that were meant, and more cannot be told from doubles
_WHOLE = 1e-3  # how near a whole number a double comes when shifted by up to 11 decimals
_GENERATOR_ERROR = 1e-8  # of the extent: mesh generators place nodes by iterations that stop at about 1e-9
_ALWAYS_FLAT = 1e-7  # of its extent: a mesh is flat within CAD's tolerance, however little it is rounded
_NEVER_FLAT = 1e-4  # of its extent: a visible bend is not flat, however much it is rounded
_NOT_FLAT = {
    1: "it holds only lines, and they do not lie on one straight line. If they are the edges of a 2D or 3D model, mesh "
    "the surface or volume too and put it in a group (in Gmsh, add a Physical Surface or Physical Volume).",
    2: "it holds only surface cells, and they do not lie in one plane: the volume was not saved, and shells are not "
    "solved. Mesh the volume and put it in a group (in Gmsh, add a Physical Volume).",
}


def box_of(points: ndarray) -> ndarray:
    return np.array([[column.min(), column.max()] for column in points.T])


def rounding_of(points: ndarray) -> float:
    """Return how far a point may be from where it was meant, judging by the digits that the coordinates have."""
    sample = np.abs(points[:: len(points) // _SAMPLED_POINTS + 1]).ravel()
    sample = sample[sample > _AS_GOOD_AS_ZERO * sample.max()]
    box = box_of(points)
    largest = float(np.abs(box).max())
    mantissas = sample / 10 ** np.floor(np.log10(sample))
    relative = _SINGLE_ROUNDING if (sample.astype(np.float32) == sample).all() else _DOUBLE_ROUNDING
    for digits in _DECIMALS:
        shifted = mantissas * 10.0**digits
        if (np.abs(shifted - shifted.round()) < _WHOLE).all():
            relative = max(relative, 2 * 10.0**-digits)
            break
    return max(relative * largest, _GENERATOR_ERROR * float(np.ptp(box, axis=1).max()))


def flatten(points: ndarray, used: ndarray, dim: int, rounding: float) -> tuple[ndarray, Frame | None]:
    """Return points (n, 3) in the axes of the line or plane that the `used` ones lie in."""
    if dim == 3:
        return points, None
    box = box_of(used)
    widths = np.ptp(box, axis=1)
    slack = min(max(2 * rounding, _ALWAYS_FLAT * widths.max()), _NEVER_FLAT * widths.max())
    kept = np.sort(np.argsort(-widths, kind="stable")[:dim])
    dropped = np.delete(np.arange(3), kept)
    if (widths[dropped] <= slack).all():
        origin = np.zeros(3)
        origin[dropped] = box[dropped].mean(axis=1)
        at_home = kept[-1] == dim - 1 and np.abs(origin).max() <= slack
        return points[:, kept], None if at_home else Frame(origin, np.eye(3)[kept])
    centre = used.mean(axis=0)
    span = np.linalg.svd(used - centre, full_matrices=False)[2][:dim]
    projection = span.T @ span
    if np.abs((used - centre) @ (np.eye(3) - projection)).max() > slack:
        raise InputError(_NOT_FLAT[dim])
    # The axes are as near to the file's own as the plane allows.
    nearest = np.sort(np.argsort(-projection.diagonal().round(9), kind="stable")[:dim])
    turned, triangle = np.linalg.qr(projection[:, nearest])
    axes = (turned * np.sign(triangle.diagonal())).T
    return points @ axes.T, Frame(centre - centre @ projection, axes)

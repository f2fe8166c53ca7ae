"""`pfem.pushforward`, for a scikit-fem system of the user's own."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pfem.errors import InputError
from pfem.field import Field
from pfem.io.output.vtk_xml import write_vtu
from pfem.io.output.vtu import Grid, grid_of, in_three_dimensions

if TYPE_CHECKING:
    import meshio


class PushedField(Field):
    """What `pfem.pushforward` returns: a `Field` that can be written by itself."""

    def to_meshio(self) -> "meshio.Mesh":
        """Return the mesh with the arrays that `write` writes."""
        return grid_of(self).to_meshio()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a VTU file with `mean`, `variance` and `std` at the nodes, and `std_cell`."""
        _write_grid(Path(path), grid_of(self))


class PushedVector(tuple[PushedField, ...]):
    """What `pfem.pushforward` returns for vector elements: a `PushedField` for each component."""

    def mean(self, points: ArrayLike) -> np.ndarray:
        """Return the mean (n, components) at `points` (n, dim)."""
        return np.column_stack([component.mean(points) for component in self])

    def std(self, points: ArrayLike) -> np.ndarray:
        """Return the standard deviation (n, components) at `points` (n, dim)."""
        return np.column_stack([component.std(points) for component in self])

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a VTU file whose `mean` and `std` are vectors, so that ParaView can warp the mesh by them."""
        arrays = [component.node_arrays() for component in self]
        stacked = {name: np.column_stack([one[name] for one in arrays]) for name in ("mean", "std")}
        vectors = {name: in_three_dimensions(array) if len(self) < 3 else array for name, array in stacked.items()}
        _write_grid(Path(path), grid_of(self[0])._replace(point_data=vectors, cell_data={}))


def _write_grid(file: Path, grid: Grid) -> None:
    if file.suffix.lower() != ".vtu":
        raise InputError(
            f"{file}: the file will be VTU, so end its name with .vtu. For other formats, use to_meshio()."
        )
    staged = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        write_vtu(staged, *grid)
        staged.replace(file)
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}. Check the folder.") from None
    finally:
        staged.unlink(missing_ok=True)


def pushforward(
    belief: Any,
    basis: Any,
    x: ArrayLike | None = None,
    I: ArrayLike | None = None,  # noqa: E741
) -> PushedField | PushedVector:
    """Return the belief about a scikit-fem system of your own, as a Gaussian process over its mesh.

    Its one part is the solver's error. That of the mesh is not in it, since pfem does not know the equation.

    Args:
        belief: What `pfem.pls.solve` returns.
        basis: A `skfem.Basis` of continuous Lagrange elements. An `ElementVector` gives a field for each component.
        x: All the weights (N,), of which the fixed ones count. By default they are zero.
        I: The numbers of the weights that the belief is about. By default, all.

    Example:
        >>> import pfem, skfem
        >>> from skfem.models import laplace, unit_load
        >>> basis = skfem.Basis(skfem.MeshLine().refined(2), skfem.ElementLineP2())
        >>> A, b, x, I = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
        >>> pfem.pushforward(pfem.pls.solve(A, b), basis, x, I).mean([[0.1]]).round(6).tolist()
        [0.045]
    """
    from pfem.field.from_skfem import belief_on_basis

    fields = [PushedField(space, mean, {"solver": part}) for space, mean, part in belief_on_basis(belief, basis, x, I)]
    return PushedVector(fields) if len(fields) > 1 else fields[0]

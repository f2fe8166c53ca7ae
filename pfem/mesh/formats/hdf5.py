"""Reading HDF5, which MED and XDMF files keep their numbers in."""

from pathlib import Path
from typing import Any

from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED

MOST_COMPRESSION = 1100  # deflate can do no better


def open_hdf5(path: Path) -> Any:
    import h5py  # slow to import, and XDMF may do without

    return h5py.File(path, "r", locking=False)


def whole_array(dataset: Any, selection: tuple[slice, ...] = ()) -> ndarray:
    """Return all the numbers of a data set, or those in a slice along each axis."""
    if dataset.nbytes > MOST_COMPRESSION * dataset.file.id.get_filesize():
        raise InputError(f"{dataset.name} claims more than the file holds. {DAMAGED}")
    return dataset[selection]

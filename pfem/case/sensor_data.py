"""Readings that are given in Python, as a data frame or as arrays under their headings."""

import csv
import io
from typing import Any

import numpy as np

from pfem.base.in_memory import InMemory, digest_of
from pfem.errors import InputError


class SensorData(InMemory):
    """Columns as the text of a CSV file, so that they are read and checked as a file is.

    >>> SensorData({"x": np.array([0.25, 0.5]), "value": [3, 4], "std": 0.1}).text.splitlines()
    ['x,value,std', '0.25,3,0.1', '0.5,4,0.1']
    """

    name = "columns"

    def __init__(self, data: Any) -> None:
        headings = getattr(getattr(data, "dtype", None), "names", None) or getattr(data, "columns", None)
        if headings is None and not hasattr(data, "keys"):
            raise InputError(
                'must be a data frame, or arrays by heading, such as {"x": x, "value": readings}. In a case file, '
                "set measurements.file."
            )
        columns = {str(name): np.asarray(data[name]) for name in (data.keys() if headings is None else headings)}
        shapes = {name: column.shape for name, column in columns.items() if column.ndim}
        if len(set(shapes.values())) != 1 or any(len(shape) > 1 for shape in shapes.values()):
            found = ", ".join(f"{name} is {shape}" for name, shape in shapes.items()) or "there are none"
            raise InputError(f"needs flat columns of one length, but {found}. Give each a value for every reading.")
        cells = (one.astype("datetime64[ms]") if one.dtype.kind == "M" else one for one in columns.values())
        rows = zip(*(column.tolist() for column in np.broadcast_arrays(*cells)), strict=True)
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([columns, *rows])
        self.text = text.getvalue()
        self.identity = digest_of(self.text, [])

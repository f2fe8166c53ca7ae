"""Results that have no archive, as version 0.1.0 wrote them: the VTU file and the summary are all that there is."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.fem.flows import Flows
from pfem.fem.space import Space
from pfem.field import Z95, Field, Part, Quantity
from pfem.io.store.archive import reading
from pfem.io.store.cases import outline_of_case
from pfem.io.store.results import model_for
from pfem.mesh.cells import CELL_TYPES
from pfem.mesh.coordinates import flatten, rounding_of
from pfem.mesh.formats.vtu import VtuFile
from pfem.mesh.locate import LocatedPoints
from pfem.mesh.mesh import Mesh
from pfem.mesh.quadrature import cell_rule
from pfem.studies.result import Level, Result, SolverRecord


class VariancePart(Part):
    """A variance that is known at the nodes and by its mean over each cell, whose excess lies between the nodes."""

    def __init__(self, space: Space, at_nodes: ndarray, in_cells: ndarray | None = None) -> None:
        self.space, self._at_nodes = space, at_nodes
        local, weights = cell_rule(space.mesh.kind, 2 * space.degree + 2)
        shares, between = (np.average(values, axis=0, weights=weights) for values in self._shapes(local))
        from_nodes = at_nodes[space.cell_dofs] @ shares
        self._in_cells = from_nodes if in_cells is None else in_cells
        self._heights = (self._in_cells - from_nodes).clip(min=0) / between

    def _shapes(self, local: ndarray) -> tuple[ndarray, ndarray]:
        """Return each node's share at each point, and a bump that is zero at the nodes."""
        sizes = np.abs(self.space.mesh.kind.shape(self.space.degree, local))
        shares = sizes / sizes.sum(axis=1, keepdims=True)
        return shares, (1 - (shares**2).sum(axis=1)).clip(min=0)

    def variance(self, sites: LocatedPoints) -> ndarray:
        shares, between = self._shapes(sites.local)
        return (
            np.vecdot(shares, self._at_nodes[self.space.cell_dofs[sites.cells]]) + between * self._heights[sites.cells]
        )

    def node_variance(self) -> ndarray:
        return self._at_nodes

    def cell_variance(self) -> ndarray:
        return self._in_cells

    def covariance(self, *_: object) -> NoReturn:
        raise InputError(
            "These results hold each point's variance, but not how errors at different points go together. "
            "Solve the case again for covariances, samples, the bars of gradients or new files."
        )

    def sample(self, *_: object) -> NoReturn:
        self.covariance()


class VtuField(Field):
    """A field from a VTU file. The whole variance has its own array, since measurements leave the prior's parts."""

    def __init__(self, space: Space, arrays: dict[str, ndarray], cell_variance: ndarray) -> None:
        variances = {name[4:]: values**2 for name, values in arrays.items() if name.startswith("std_")}
        parts = {name: VariancePart(space, values) for name, values in variances.items()}
        if "mesh" in parts:
            others = sum(part.cell_variance() for name, part in parts.items() if name != "mesh")
            parts["mesh"] = VariancePart(space, variances["mesh"], (cell_variance - others).clip(min=0))
        super().__init__(space, arrays["mean"], parts)
        self._arrays, self._whole = arrays, VariancePart(space, arrays["variance"], cell_variance)

    @property
    def cell_variance(self) -> ndarray:
        return self._whole.cell_variance()

    @property
    def node_variance(self) -> ndarray:
        return self._arrays["variance"]

    def variance_at(self, sites: LocatedPoints) -> ndarray:
        return self._whole.variance(sites)

    def interval_at(self, sites: LocatedPoints) -> tuple[ndarray, ndarray]:
        low, high = super().interval_at(sites)
        if "interval_low" in self._arrays:  # how far the true ends lie from those of a normal
            mean, half_width, rows = self.values, Z95 * self._arrays["std"], self.space.evaluation(sites)
            low = low + rows @ (self._arrays["interval_low"] - mean + half_width)
            high = high + rows @ (self._arrays["interval_high"] - mean - half_width)
        return low, high

    def node_arrays(self) -> dict[str, ndarray]:
        return dict(self._arrays)


def result_from_vtu(path: Path, summary: Mapping[str, Any]) -> Result:
    with reading(path):
        field = _read_field(path, summary)
    with reading(path.with_name("summary.json")):
        solver = summary["solver"]
        walls, balance = summary["boundaries"], summary["balance"]
        terms = {name: flow for name, flow in balance.items() if name not in ("boundaries", "imbalance")}
        return Result(
            model_for(outline_of_case(summary), field),
            field,
            _quantities(summary),
            summary["unknowns"],
            SolverRecord(solver["iterations"], solver["status"], np.array([solver["residual"]])),
            Flows(
                {name: wall["inflow"] for name, wall in walls.items() if "inflow" in wall},
                balance["boundaries"],
                terms,
                {},
            ),
            tuple(
                Level(row["unknowns"], row["cells"], row["field"]["std"], _quantities(row))
                for row in summary.get("refinement", ())
            ),
            tuple(summary["notes"]),
            tuple(summary["unmet"]),
        )


def _quantities(holder: Mapping[str, Any]) -> dict[str, Quantity]:
    return {name: _quantity(entry) for name, entry in holder["quantities"].items()}


def _quantity(entry: Mapping[str, Any]) -> Quantity:
    parts = {key[4:]: std for key, std in entry.items() if key.startswith("std_")}
    prior = {key[6:]: value for key, value in entry.items() if key.startswith("prior_")}
    return Quantity(
        entry["mean"],
        parts or ({} if entry["std"] is None else {"all": entry["std"]}),
        entry.get("cause"),
        tuple(entry["interval"]) if entry.get("interval") else None,
        entry.get("sobol"),
        entry.get("sobol_unexplained"),
        _quantity(prior) if prior else None,
        entry.get("probability", False),
        entry.get("cure"),
    )


def _read_field(path: Path, summary: Mapping[str, Any]) -> Field:
    file, kind, degree = VtuFile(path.read_bytes()), CELL_TYPES[summary["mesh"]["cell_type"]], summary["mesh"]["degree"]
    (piece,) = file.root.findall("UnstructuredGrid/Piece")
    size, count = int(piece.attrib["NumberOfPoints"]), int(piece.attrib["NumberOfCells"])
    world = file.array(piece.find("Points/DataArray"), 3 * size).reshape(-1, 3)
    nodes = file.array(piece.find("Cells/DataArray[@Name='connectivity']"), count * len(kind.nodes(degree))).reshape(
        count, -1
    )
    at_nodes, in_cells = (
        file.scalars(piece.findall("PointData/DataArray"), size),
        file.scalars(piece.findall("CellData/DataArray"), count),
    )
    flux = file.array(piece.find("CellData/DataArray[@Name='flux']"), 3 * count).reshape(-1, 3)

    points, frame = flatten(world, world, kind.dim, rounding_of(world))
    vertices, cells = np.unique(nodes[:, : len(kind.corners)], return_inverse=True)
    regions = {
        name: np.flatnonzero(in_cells["region"] == entry["number"]) for name, entry in summary["regions"].items()
    }
    mesh = Mesh(kind, points[vertices], cells.reshape(count, -1).astype(np.int32), regions, frame=frame)
    space = Space(replace(mesh, curved_nodes=points[nodes], geometry_degree=degree) if degree > 1 else mesh, degree)
    places = np.empty(space.size, dtype=int)
    places[space.cell_dofs] = nodes
    field = VtuField(space, {name: values[places] for name, values in at_nodes.items()}, in_cells["std_cell"] ** 2)
    field.flux = flux[:, : kind.dim] if frame is None else flux @ frame.axes.T
    return field

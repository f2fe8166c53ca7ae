"""XDMF 2 and 3. The first grid is the mesh; later grids on the same points tag its cells or facets, as in FEniCS."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy import ndarray

from pfem.errors import InputError
from pfem.mesh.contents import DAMAGED, Contents, FileGroup, unread_cells
from pfem.mesh.formats.hdf5 import open_hdf5, whole_array
from pfem.mesh.formats.numbers import parse
from pfem.mesh.formats.vtk_cells import add_tag_array, add_vtk_cells
from pfem.mesh.topology import entity_keys

# For each topology: its code in a mixed list, its VTK type, and its nodes. The node orders are VTK's.
_TOPOLOGIES = {
    "polyvertex": (1, 1, 1),
    "polyline": (2, 4, 2),
    "triangle": (4, 5, 3),
    "quadrilateral": (5, 9, 4),
    "tetrahedron": (6, 10, 4),
    "pyramid": (7, 14, 5),
    "wedge": (8, 13, 6),
    "hexahedron": (9, 12, 8),
    "edge_3": (34, 21, 3),
    "quadrilateral_9": (35, 28, 9),
    "triangle_6": (36, 22, 6),
    "quadrilateral_8": (37, 23, 8),
    "tetrahedron_10": (38, 24, 10),
    "pyramid_13": (39, 27, 13),
    "wedge_15": (40, 26, 15),
    "wedge_18": (41, 32, 18),
    "hexahedron_20": (48, 25, 20),
    "hexahedron_27": (50, 29, 27),
}
_SHORT_NAMES = {"tri": "triangle", "quad": "quadrilateral", "tet": "tetrahedron", "hex": "hexahedron"}
_BY_CODE = {code: (vtk_type, size) for code, vtk_type, size in _TOPOLOGIES.values()}


class _XdmfFile:
    def __init__(self, path: Path) -> None:
        self.root, self._folder = ElementTree.parse(path).getroot(), path.parent

    def array(self, parent: Element) -> ndarray:
        """Return the items of an element side by side, one row for each."""
        return np.array([self._item(item) for item in parent.findall("DataItem")])

    def _item(self, item: Element, selection: tuple[slice, ...] = ()) -> ndarray:
        """Return the numbers of a DataItem, or those of them that a hyperslab selects, as one row."""
        if reference := item.get("Reference"):
            target = ((item.text or "") if reference == "XML" else reference).strip()
            item = self.root.findall(re.sub("^/Xdmf", ".", target))[0]
        text, storage = (item.text or "").strip(), item.get("Format", "XML")
        kind = _kind_of(item)
        if kind == "hyperslab":
            slab, source = item.findall("DataItem")
            values = self._item(source, _slices(self._item(slab)))
            if "Dimensions" not in item.attrib:
                return values
        elif kind != "uniform":
            raise InputError(f"it has a DataItem of the type '{kind}', which is not read. Save plain arrays.")
        elif storage == "XML":
            real = item.get("DataType", item.get("NumberType", "Float")) == "Float"
            values = parse(text, float if real else np.int64, "a DataItem")
        elif storage == "HDF":
            address, _, slab_text = text.partition("|")  # XDMF 3 may add |start:stride:count:size
            name, _, inside = address.rpartition(":")
            if not (self._folder / name).is_file():
                raise InputError(f"its numbers are in {name}, which is missing. Copy that file along with it.")
            with open_hdf5(self._folder / name) as file:
                if selection and not slab_text and len(selection) == file[inside].ndim:
                    return whole_array(file[inside], selection).ravel()
                slab_numbers = parse(" ".join(slab_text.split(":")[:3]), np.int64, "a DataItem")
                values = whole_array(file[inside], _slices(slab_numbers)).ravel()
        else:
            raise InputError(f"its numbers are stored as '{storage}', which is not read. Save them as HDF or XML.")
        shape = parse(item.attrib["Dimensions"], np.int64, "Dimensions")
        if values.size != np.prod(shape):
            raise InputError(f"a DataItem does not hold as many numbers as it claims. {DAMAGED}")
        return values.reshape(shape)[selection].ravel()

    def points(self, geometry: Element) -> ndarray:
        layout, values = geometry.get("GeometryType", geometry.get("Type", "XYZ")).upper(), self.array(geometry)
        return values.T if "_" in layout else values.reshape(-1, len(layout))


def _kind_of(item: Element) -> str:
    return (item.get("ItemType") or item.get("Type") or "uniform").lower()


def _slices(slab: ndarray) -> tuple[slice, ...]:
    """Return slices from the starts, the strides and the counts along each axis."""
    axes = slab.astype(np.int64).reshape(3, -1).T.tolist()
    return tuple(slice(start, start + stride * count, stride) for start, stride, count in axes)


def read(path: Path) -> Contents:
    file = _XdmfFile(path)
    for series in file.root.findall(".//Grid[@CollectionType='Temporal']"):
        series[:] = series.findall("Grid")[:1]
    grids = [(grid, topology) for grid in file.root.iter("Grid") for topology in grid.findall("Topology")]
    geometry = file.root.find(".//Geometry")
    if not grids or geometry is None:
        raise InputError(f"it has no grid with a Topology and a Geometry. {DAMAGED}")
    contents = Contents(file.points(geometry))
    sources: list[tuple[str, str]] = []  # for each set of cells, the names of its grid and of its tags
    for grid, topology in grids:
        grid_geometry = grid.find("Geometry")
        if (
            grid_geometry is not None
            and grid_geometry is not geometry
            and len(grid_geometry)
            and not np.array_equal(file.points(grid_geometry), contents.points)
        ):
            raise InputError("it holds several grids with points of their own. Merge them and save one grid.")
        cells = _without_repeats(contents, len(contents.blocks), _add_topology(file, topology, contents))
        tags_name = _add_attributes(file, grid, cells, contents)
        _add_sets(file, grid, cells, contents)
        sources += [(grid.get("Name", ""), tags_name)] * (len(contents.cell_sets) - len(sources))
    _tell_apart(contents, sources)
    subsets = [grid for grid in file.root.iter("Grid") if grid.get("GridType", "").lower() == "subset"]
    contents.leave_out("subset grids", (grid.get("Name", "one without a name") for grid in subsets))
    return contents


def _add_attributes(file: _XdmfFile, grid: Element, cells: ndarray, contents: Contents) -> str:
    """Add the attributes, and return the name of the one that gave groups, if one did."""
    arrays, at_points, computed = {}, {}, []
    for attribute in grid.findall("Attribute"):
        name, centre = attribute.get("Name", ""), attribute.get("Center", "Node").lower()
        is_stored = all(_kind_of(item) in ("uniform", "hyperslab") for item in attribute.findall("DataItem"))
        if centre == "cell" and is_stored:
            arrays[name] = file.array(attribute)
        elif centre == "node" and is_stored:
            with suppress(InputError, OSError, KeyError):  # results may lie in a file that was not handed on
                at_points[name] = file.array(attribute)
        elif centre in ("cell", "face", "edge"):
            computed.append(name)
    contents.leave_out("attributes", computed)
    contents.add_arrays(cells, arrays, at_points)
    return add_tag_array(contents, cells, arrays)


def _add_sets(file: _XdmfFile, grid: Element, cells: ndarray, contents: Contents) -> None:
    others = []
    for number, element in enumerate(grid.findall("Set"), start=1):
        name, kind = element.get("Name") or f"set{number}", element.get("SetType", element.get("Type", "")).lower()
        if kind not in ("cell", "node"):
            others.append(name)
            continue
        members = file.array(element).ravel().astype(np.int64)
        if ((members < 0) | (members >= len(cells if kind == "cell" else contents.points))).any():
            raise InputError(f"the set '{name}' refers to a {kind} that the file does not hold. {DAMAGED}")
        if kind == "cell":
            contents.cell_sets.append(FileGroup(cells[members], name))
        else:
            contents.node_sets.append(FileGroup(members, name))
    contents.leave_out("sets, which hold neither cells nor nodes,", others)


def _tell_apart(contents: Contents, sources: list[tuple[str, str]]) -> None:
    """Prefix the grid's name to a tag that several grids give to different cells of one dimension."""
    dims = np.repeat([block.shape.dim for block in contents.blocks], [len(block.nodes) for block in contents.blocks])
    sets, namesakes = contents.cell_sets, defaultdict(list)
    for place, group in enumerate(sets):
        if group.members.size:
            namesakes[group.label, dims[group.members].max()].append(place)
    for (label, _), places in namesakes.items():
        if all(np.array_equal(np.sort(sets[place].members), np.sort(sets[places[0]].members)) for place in places[1:]):
            continue
        grid_names, tag_names = zip(*(sources[place] for place in places), strict=True)
        counted = tuple(f"grid{number}" for number in range(1, len(places) + 1))
        prefixes = next(names for names in (grid_names, tag_names, counted) if len(set(names) - {""}) == len(places))
        for place, prefix in zip(places, prefixes, strict=True):
            sets[place] = replace(sets[place], name=f"{prefix}.{label}", number=None)


def _add_topology(file: _XdmfFile, topology: Element, contents: Contents) -> ndarray:
    name = topology.get("TopologyType", topology.get("Type", "")).lower()
    name = re.sub("^[a-z]+", lambda word: _SHORT_NAMES.get(word[0], word[0]), name)
    if name != "mixed" and name not in _TOPOLOGIES:
        raise unread_cells(f"the topology '{name}'")
    nodes = file.array(topology).ravel().astype(np.int64)
    if name != "mixed":
        _, vtk_type, size = _TOPOLOGIES[name]
        size = int(topology.get("NodesPerElement", size))
        starts = np.arange(0, len(nodes), size)
        nodes -= int(topology.get("BaseOffset", 0))
        return add_vtk_cells(contents, np.full(len(starts), vtk_type), starts, np.full(len(starts), size), nodes)
    found, position, items = [], 0, nodes.data
    while position < len(items):
        code = items[position]
        if code not in _BY_CODE:
            raise unread_cells(f"cells of XDMF type {code}")
        vtk_type, size = _BY_CODE[code]
        if code <= 2:  # these give their own length
            position += 1
            size = max(items[position], 0)
        found.append((vtk_type, position + 1, size))
        position += 1 + size
    types, starts, sizes = np.array(found).T
    return add_vtk_cells(contents, types, starts, sizes, nodes)


def _without_repeats(contents: Contents, earlier: int, cells: ndarray) -> ndarray:
    """Drop the block of a grid that only lists cells of the first block again, and return the numbers of those."""
    if not earlier or len(contents.blocks) != earlier + 1 or contents.blocks[-1].shape != contents.blocks[0].shape:
        return cells
    known, again = contents.blocks[0].vertices, contents.blocks.pop().vertices
    keys = entity_keys(np.concatenate([known, again]))
    order = np.argsort(keys[: len(known)])
    found = order.take(np.searchsorted(keys[order], keys[len(known) :]), mode="clip")
    if (keys[found] != keys[len(known) :]).any():
        raise InputError("its grids hold different cells of the same kind. Merge them and save one grid.")
    return found

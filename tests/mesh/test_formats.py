"""Each format gives the cells, shape and groups that its writer meant."""

import shutil
import subprocess
import sys

import h5py
import meshio
import netCDF4
import numpy as np
import pytest
import vtk
from mesh_writing import MESHES, grid, same_rows, write_gmsh
from vtk.util.numpy_support import numpy_to_vtk

from pfem.errors import InputError
from pfem.mesh.describe import describe, describe_lines
from pfem.mesh.geometry import cell_centres, side_centres
from pfem.mesh.read import read_mesh

UNIT_BODIES = """control_hex27.msh saveall41.msh two_groups22.msh two_groups_facets22.msh interior22.msh same_name41.msh
    tri6_41.msh tet10_41.msh quad8_41.msh mixed41.msh orphan41.msh tilted41.msh clockwise41.msh parametric41.msh
    partitioned41.msh version40.msh tet10.med hex27.med heat_elements.inp nested_elset.inp two_node_blocks.inp
    hex27_sidesets.e control_binary41.msh same_tag22.msh gmsh_export.inp elset_shift.inp
    unnamed41.msh tet10.bdf gmsh_binary.vtk embedded42.msh partitioned_binary42.msh by_rows.med"""


def described(path):
    return describe(read_mesh(path))


@pytest.mark.parametrize("name", UNIT_BODIES.split())
def test_a_unit_body_has_its_two_ends(name):
    mesh = read_mesh(MESHES / name)
    found = describe(mesh)
    assert found["measure"] == pytest.approx(1)
    assert mesh.curved_nodes is None
    assert len(np.unique(mesh.cells)) == len(mesh.points)
    for x, end in enumerate(("left", "right") if "left" in mesh.boundaries else "12"):
        assert found["boundaries"][end] == pytest.approx(1)
        assert side_centres(mesh, mesh.boundaries[end])[:, 0] == pytest.approx(x)


@pytest.mark.parametrize("name", ["control_binary41.msh", "same_tag22.msh", "gmsh_export.inp", "elset_shift.inp"])
def test_the_second_material_is_the_right_half(name):
    mesh = read_mesh(MESHES / name)
    assert np.array_equal(mesh.regions["b"], np.flatnonzero(cell_centres(mesh)[:, 0] > 0.5))


@pytest.mark.parametrize("path", [*MESHES.glob("bent_*"), *MESHES.glob("hybrid_*")], ids=lambda path: path.name)
def test_curved_cells_written_by_gmsh(path):
    """One or two unit cubes under the map (x + y²/10, y, z (1 + x/5)), whose Jacobian averages 1.1."""
    found = described(path)
    assert found["curved"] and found["order"] == 2
    assert found["measure"] == pytest.approx(2.2 if "hybrid" in path.name else 1.1, rel=1e-5)
    assert next(iter(found["boundaries"].values())) == pytest.approx(1, rel=1e-5)


def test_files_written_by_netgen():
    assert described(MESHES / "rectangle.vol")["boundaries"] == pytest.approx({"wall": 4, "out": 1, "in let": 1})
    assert described(MESHES / "disc_mixed.vol")["boundaries"] == pytest.approx({"rim": 2 * np.pi}, rel=1e-3)
    assert described(MESHES / "cylinder_tet10.vol.gz")["regions"] == pytest.approx({"my steel": np.pi}, rel=5e-3)


def vtk_grid(code):
    """One cell with its nodes where VTK itself puts them, stretched by 2 in x. Returns its measure too."""
    cell = vtk.vtkGenericCell()
    cell.SetCellType(code)
    nodes = np.reshape(cell.GetParametricCoords(), (-1, 3)) * [2, 1, 1]
    name = cell.GetRepresentativeCell().GetClassName()
    if code == vtk.VTK_QUADRATIC_PYRAMID:  # its reference cell is a collapsed cube
        nodes[9:] = (nodes[:4] + nodes[4]) / 2
    found = vtk.vtkUnstructuredGrid()
    found.SetPoints(vtk.vtkPoints())
    found.GetPoints().SetData(numpy_to_vtk(nodes, deep=True))
    found.InsertNextCell(code, len(nodes), range(len(nodes)))
    tags = numpy_to_vtk(np.array([7], dtype=np.int32), deep=True)
    tags.SetName("MaterialIDs")
    found.GetCellData().AddArray(tags)
    shares = {"Triangle": 2, "Tetra": 6, "Wedge": 2, "Pyramid": 3}
    return found, 2 / next((share for word, share in shares.items() if word in name), 1)


def vtk_write(writer, found, path, **settings):
    writer.SetInputData(found)
    writer.SetFileName(str(path))
    for name, value in settings.items():
        getattr(writer, f"Set{name}")(value)
    writer.Write()
    return path


@pytest.mark.parametrize("code", [3, 5, 8, 9, 10, 11, 12, 13, 14, 21, 22, 23, 24, 25, 26, 27, 28, 29, 32, 34])
def test_node_orders_are_those_of_vtk(code, tmp_path):
    found, measure = vtk_grid(code)
    read = described(vtk_write(vtk.vtkXMLUnstructuredGridWriter(), found, tmp_path / "cell.vtu"))
    assert read["regions"] == pytest.approx({"7": measure})
    assert not read["curved"]


@pytest.mark.parametrize(
    "settings",
    [
        {"DataMode": 0},
        {"DataMode": 1},
        {"DataMode": 1, "CompressorType": 0, "HeaderType": 64},
        {"EncodeAppendedData": False, "ByteOrder": 0},
        {"EncodeAppendedData": False, "CompressorType": 0},
        {"CompressorType": 3},
        {"FileType": 1},
        {"FileType": 2},
        {"FileType": 1, "FileVersion": 42},
        {"FileType": 2, "FileVersion": 42},
    ],
    ids=str,
)
def test_each_way_that_vtk_stores_numbers(settings, tmp_path):
    found, measure = vtk_grid(26)
    found.GetPoints().GetData().GetRange(-1)  # makes the writers add metadata
    legacy = "FileType" in settings
    writer = vtk.vtkUnstructuredGridWriter() if legacy else vtk.vtkXMLUnstructuredGridWriter()
    path = vtk_write(writer, found, tmp_path / ("cell.vtk" if legacy else "cell.vtu"), **settings)
    assert described(path)["regions"] == pytest.approx({"7": measure})


def test_the_pieces_of_a_vtu_file_are_joined(tmp_path):
    pieces = "".join(
        f"""<Piece NumberOfPoints="3" NumberOfCells="1">
        <Points><DataArray type="Float64" NumberOfComponents="3">1 0 0 0 1 0 {x} {x} 0</DataArray></Points><Cells>
        <DataArray type="Int32" Name="connectivity">0 1 2</DataArray>
        <DataArray type="Int32" Name="offsets">3</DataArray>
        <DataArray type="UInt8" Name="types">5</DataArray></Cells></Piece>"""
        for x in (0, 1)
    )
    (tmp_path / "two.vtu").write_text(f"<VTKFile><UnstructuredGrid>{pieces}</UnstructuredGrid></VTKFile>")
    found = described(tmp_path / "two.vtu")
    assert (found["measure"], found["vertices"]) == (1, 4)


def test_polygon_data_and_images_of_legacy_vtk(tmp_path):
    plane = vtk.vtkPlaneSource()
    plane.Update()
    assert described(vtk_write(vtk.vtkPolyDataWriter(), plane.GetOutput(), tmp_path / "plane.vtk"))["measure"] == 1
    image = vtk.vtkImageData()
    image.SetDimensions(3, 4, 5)
    path = vtk_write(vtk.vtkStructuredPointsWriter(), image, tmp_path / "image.vtk")
    assert described(path)["measure"] == pytest.approx(24)
    path.write_text(path.read_text().replace("3 4 5", "3000 4000 5000"))
    with pytest.raises(InputError, match="limit"):
        read_mesh(path)


@pytest.mark.parametrize("suffix", ["xdmf", "vtu", "vtk", "mesh", "meshb", "vol", "vol.gz"])
def test_tagged_cells_and_facets_written_by_meshio(suffix, tmp_path):
    points = [[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, -2]]
    cells = [("tetra", [[0, 1, 2, 3], [0, 1, 2, 4]]), ("triangle", [[0, 1, 3]])]
    tags = {"netgen:index" if "vol" in suffix else "medit:ref": [np.array([4, 5]), np.array([4])]}
    meshio.write(tmp_path / f"two.{suffix}", meshio.Mesh(points, cells, cell_data=tags))
    found = described(tmp_path / f"two.{suffix}")
    assert list(found["regions"].values()) == pytest.approx([1 / 6, 1 / 3])
    assert list(found["boundaries"].values()) == pytest.approx([1 / 2])


def test_xdmf_with_tags_in_grids_of_their_own(tmp_path):
    arrays = {
        "x": [[0.0, 0], [1, 0], [1, 1], [0, 2]],
        "all": [[0, 1, 2], [0, 2, 3]],
        "one": [[2, 3, 0]],
        "edge": [[3, 0]],
    }
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.update(arrays)

    def item(name):
        return f'<DataItem Format="HDF" Dimensions="{len(arrays[name])} {len(arrays[name][0])}">m.h5:/{name}</DataItem>'

    def tags(name, topology, tag):
        return f"""<Grid><xi:include xpointer="xpointer(/Xdmf/Domain/Grid/Geometry)"/>
            <Topology TopologyType="{topology}">{item(name)}</Topology>
            <Attribute Name="f" Center="Cell"><DataItem DataType="Int" Dimensions="1">{tag}</DataItem></Attribute>
            </Grid>"""

    (tmp_path / "m.xdmf").write_text(
        f"""<Xdmf xmlns:xi="https://www.w3.org/2001/XInclude"><Domain><Grid>
        <Topology TopologyType="Triangle">{item("all")}</Topology><Geometry GeometryType="XY">{item("x")}</Geometry>
        </Grid>{tags("one", "Triangle", 3)}{tags("edge", "PolyLine", 8)}</Domain></Xdmf>"""
    )
    found = described(tmp_path / "m.xdmf")
    assert (found["measure"], found["regions"], found["boundaries"]) == (1.5, {"3": 1}, {"8": 2})
    (tmp_path / "m.h5").unlink()
    with pytest.raises(InputError, match=r"m\.h5, which is missing"):
        read_mesh(tmp_path / "m.xdmf")


WEDGE = np.array([[0.0, 0, 0], [3, 0, 0], [0, 4, 0], [0, 0, 2], [3, 0, 2], [0, 4, 2]])


def test_exodus_sides_of_a_wedge(tmp_path):
    middles = [WEDGE[[int(a), int(b)]].mean(axis=0) for a, b in ["01", "12", "20", "03", "14", "25", "34", "45", "53"]]
    arrays = {
        "coord": np.vstack([WEDGE, middles]).T,
        "connect1": [range(1, 16)],
        "eb_prop1": [9],
        "ss_prop1": range(1, 6),
    }
    arrays |= {"ns_prop1": [1], "node_ns1": [4, 5, 6]}
    for side in range(1, 6):
        arrays |= {f"elem_ss{side}": [1], f"side_ss{side}": [side]}
    with netCDF4.Dataset(tmp_path / "wedge.exo", "w") as file:
        for name, values in arrays.items():
            values = np.array(values)
            dims = [file.createDimension(f"{name}{axis}", size).name for axis, size in enumerate(values.shape)]
            file.createVariable(name, values.dtype, dims)[:] = values
        file["connect1"].elem_type = "wedge15"
    found = described(tmp_path / "wedge.exo")
    assert found["regions"] == pytest.approx({"9": 12}) and not found["curved"]
    assert found["boundaries"] == pytest.approx({"1": 6, "2": 10, "3": 8, "4": 6, "5": 6, "1_nodes": 6})


def test_an_abaqus_assembly_with_includes_surfaces_and_materials(tmp_path):
    (tmp_path / "nodes.inp").write_text("".join(f"{10 * i}, {x}, {y}, {z}\n" for i, (x, y, z) in enumerate(WEDGE, 1)))
    (tmp_path / "job.inp").write_text(
        """** a comment
*part, name=P
*NODE
*Include, input=nodes.inp
*Element,
  type=dc3d6
5, 10, 20, 30,
40, 50, 60
*Elset, elset=Body, generate
1, 99
*Solid Section, elset=BODY, material="mild steel"
*End Part
*Assembly, name=A
*Instance, name=one, part=p
*End Instance
*Instance, name=two, part=P
10., 0., 0.
0., 0., 0., 0., 0., 1., 90.
*End Instance
*Elset, elset=_hidden, internal, instance=two
5
*Surface, name="slope, outer"
_Hidden, S4
one.5, s4
*Nset, nset=lid, instance=one
40, 50, 60
*End Assembly
""",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    found = described(tmp_path / "job.inp")
    assert found["regions"] == pytest.approx({"one.Body": 12, "two.Body": 12, "mild steel": 24})
    assert found["boundaries"] == pytest.approx({"slope, outer": 20, "lid": 6})
    assert np.allclose(found["bounds"], [[-4, 3], [0, 13], [0, 2]])


def test_nastran_numbers_and_coordinate_systems(tmp_path):
    text = "GRID,1,,0.,0.\nGRID,2,,2.5-1,,\ngrid\t3\t\t0.\t4.D+1 $ note\nCTRIA3,1,6,1,2,3\nENDDATA\n"
    (tmp_path / "a.nas").write_text(text)
    assert described(tmp_path / "a.nas")["regions"] == {"6": 5}
    (tmp_path / "a.nas").write_text(text.replace("GRID,2,,", "GRID,2,3,"))
    with pytest.raises(InputError, match="local coordinate system"):
        read_mesh(tmp_path / "a.nas")


def test_groups_overlap_lie_inside_and_answer_to_numbers():
    assert described(MESHES / "two_groups22.msh")["regions"] == pytest.approx({"a": 0.5, "all": 1})
    assert described(MESHES / "two_groups_facets22.msh")["boundaries"]["outer"] == pytest.approx(4)
    assert described(MESHES / "same_name41.msh")["regions"]["left"] == pytest.approx(0.5)
    mesh = read_mesh(MESHES / "interior22.msh")
    assert (np.unique(mesh.facets.ids.ravel()[mesh.boundaries["mid"]], return_counts=True)[1] == 2).all()
    mesh = read_mesh(MESHES / "same_tag22.msh")
    assert (mesh.region_aliases, mesh.boundary_aliases) == ({"1": "a", "2": "b"}, {"1": "left", "2": "right"})


def test_names_and_cells_survive_windows_text(tmp_path):
    name, (points, cells) = 'Béton & <"steel"> 1', grid("triangle", [(0, 1), (0, 1)], [3, 2])
    path = write_gmsh(tmp_path, points, (name, "triangle", cells[::-1]))
    path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    mesh = read_mesh(path, scale=2)
    assert same_rows(mesh.points[mesh.cells].reshape(-1, 6), 2 * points[cells].reshape(-1, 6))
    assert f"  {name}  4           number 1" in describe_lines(describe(mesh))


def test_quality_is_one_for_regular_cells_only(tmp_path):
    points = [[0, 0], [1, 0], [0.5, 0.75**0.5], [0.5, -0.01]]
    quality = described(write_gmsh(tmp_path, points, ("a", "triangle", [[0, 1, 2]])))["quality"]
    assert quality["min"] == pytest.approx(1)
    quality = described(write_gmsh(tmp_path, points, ("a", "triangle", [[0, 1, 2], [0, 1, 3]])))["quality"]
    assert quality["min"] == pytest.approx(4 * 3**0.5 * 0.005 / 1.5002)
    assert quality["poor_cells"] == 1 and quality["worst_at"][1] < 0


def test_reading_gmsh_imports_no_slow_library():
    code = f"""import sys, pathlib; from pfem.mesh.read import read_mesh
read_mesh(pathlib.Path({str(MESHES / "tet10_41.msh")!r}))
print([name for name in ("h5py", "netCDF4") if name in sys.modules])"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


SYNTAX = MESHES / "syntax"


@pytest.mark.parametrize(
    ("name", "measure", "regions", "boundaries", "note"),
    [
        ("shell_edge_s3.inp", 4, {"PLATE": 4}, {"NALL": 10, "BOTTOM": 4, "RIGHT": 1}, ""),
        ("shell_edge_s6.inp", 4, {"PLATE": 4}, {"NALL": 10, "LEFT": 1}, ""),
        ("nodeset_two_faces_quad8.inp", 1, {"WALL": 1}, {"FACES": 2}, ""),
        ("gen_abbreviated.inp", 5, {"FOAM": 4}, {"BOTTOM": 5}, ""),
        ("blanks_in_keyword.inp", 4, {"PLATE": 4, "A": 2, "B": 2, "STEEL": 2}, {"NALL": 10}, ""),
        ("surface_same_name_wrong.inp", 4, {"PLATE": 4}, {"NALL": 10, "COLD": 1, "TOP": 2, "HOT": 1}, ""),
        ("extra_fields.inp", 4, {"PLATE": 4}, {"NALL": 10}, ""),
        ("network_element.inp", 4, {"PLATE": 4}, {"NALL": 10}, "type D are left out"),
        ("include_nested.inp", 4, {"PLATE": 4}, {"NALL": 10}, ""),
        ("include_twice.inp", 4, {"PLATE": 4}, {"NALL": 10}, "*STEP, *HEAT TRANSFER, *NODE FILE"),
        ("two_cell_tag_grids.xdmf", 4, {"materials.1": 1, "2": 3, "0": 1, "heated.1": 3}, {}, ""),
        ("xdmf_sets.xdmf", 4, {"foam": 3}, {}, ""),
        ("ogs_slab.xdmf", 4, {}, {}, ""),
        ("hyperslab.xdmf", 4, {"1": 1, "2": 3}, {}, ""),
        ("tri_quad_3d_coords.e", 5, {"1": 2, "2": 3}, {"1": 1, "2": 1}, "were split"),
        ("no_enddata.bdf", 4, {"1": 4}, {}, "cut short"),
        ("cplstn4.bdf", 4, {"1": 4}, {}, ""),
        ("valid_quad9_split.msh", 109 / 60, {"1": 109 / 60}, {}, "were split"),
        ("ghost_cells.vtu", 4, {}, {}, "vtkGhostType"),
        ("string_field.vtk", 4, {"1": 1, "2": 3}, {}, ""),
        ("uchar_scalars.vtk", 4, {"1": 1, "2": 3}, {}, "not from flag"),
        ("medit_ordering.mesh", 0.5, {"1": 0.5}, {}, ""),
    ],
)
def test_the_syntax_rules_of_each_format(name, measure, regions, boundaries, note):
    found = described(SYNTAX / name)
    assert found["measure"] == pytest.approx(measure)
    assert found["regions"] == pytest.approx(regions) and found["boundaries"] == pytest.approx(boundaries)
    assert note in " ".join(found["notes"]) if note else not found["notes"]


def changed(folder, name, old="", new="", more="", encoding="utf-8"):
    """A copy of one of the files above, with one text replaced and another added."""
    shutil.copytree(SYNTAX, folder, dirs_exist_ok=True)
    text = (SYNTAX / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new) + more, encoding=encoding)
    return folder / name


@pytest.mark.parametrize(
    ("kind", "label", "y"), [("S4", "S3", 0), ("S4R", "E1", 0), ("DS4", "S5", 1), ("CPS4", "S1", 0), ("CPS4", "S3", 1)]
)
def test_shells_and_plane_elements_number_their_edges_differently(kind, label, y, tmp_path):
    mesh = read_mesh(changed(tmp_path, "extra_fields.inp", "CPS4", kind, f"*Surf, na=A, ty=elem\n2,{label}\n"))
    assert side_centres(mesh, mesh.boundaries["A"]) == pytest.approx(np.array([[3, y]]))


@pytest.mark.parametrize(
    "lines", ["*Els, elset = my set,\n generate\n2, 2\n", "* EL SET, EL=my set\n2\n", '*ELSET, ELSET="my set"\n2,\n']
)
def test_ways_to_write_an_abaqus_keyword(lines, tmp_path):
    assert described(changed(tmp_path, "extra_fields.inp", more=lines))["regions"]["my set"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("*TIE, NAME=T\nA, B\n", "*TIE"),
        ("*ELSET, ELSET=LOST\n1, 77\n", "does not hold: LOST"),
        ("*SURFACE, NAME=FREE\nPLATE\n", "'FREE'"),
        ("*ELSET, ELSET=A\n1\n*SOLID SECTION, ELSET=A, MATERIAL=Plate\n", "other sets, are left out: Plate"),
        ("*NODE\n9, 9, 9\n*ELEMENT, TYPE=B21\n9, 6, 9\n", "1 line"),
        ("*NODE\n7, 5, 0\n8, 5, 1\n9, 6, 0\n10, 6, 1\n", "4 of the file's 10 nodes"),
    ],
)
def test_what_an_abaqus_file_loses_is_named(lines, words, tmp_path):
    assert words in " ".join(described(changed(tmp_path, "extra_fields.inp", more=lines))["notes"])


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("extra_fields.inp", "1,1,2,5,4,0", "1,1,2", "does not have 4 nodes"),
        ("include_nested.inp", "sub/all.inc", "include_nested.inp", "includes itself"),
        ("gmsh_format1.msh", "", "", "format 1"),
        ("medit_ordering.mesh", "0 1 1", "1 1 0", "each node"),
        ("xdmf_sets.xdmf", ">1<", ">-1<", "the set 'foam'"),
    ],
)
def test_broken_syntax_is_refused_with_its_cause(name, old, new, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read_mesh(changed(tmp_path, name, old, new))


def test_a_name_in_a_code_page_is_refused_and_a_comment_is_not(tmp_path):
    assert described(changed(tmp_path, "extra_fields.inp", more="** Béton\n", encoding="cp1252"))["measure"] == 4
    inp = changed(tmp_path, "extra_fields.inp", "PLATE", "Béton", encoding="cp1252")
    msh = write_gmsh(tmp_path, [[0, 0], [1, 0], [0, 1]], ("Béton", "triangle", [[0, 1, 2]]))
    msh.write_text(msh.read_text(encoding="utf-8"), encoding="cp1252")
    for path in (inp, msh):
        with pytest.raises(InputError, match=r"'B\\xe9ton' is not UTF-8.*Windows-1252"):
            read_mesh(path)


def test_a_medit_ordering_table_moves_the_nodes(tmp_path):
    path = changed(tmp_path, "medit_ordering.mesh", "1 1 0\n0 1 1\n1 0 1", "0 1 1\n1 0 1\n1 1 0")
    path.write_text(path.read_text().replace("4 5 6 1", "5 6 4 1"))
    assert described(path)["measure"] == pytest.approx(0.5) and not described(path)["curved"]


def test_a_node_set_takes_no_half_of_a_split_face(tmp_path):
    nodes = "".join(f"{i}, {x}, {y}, {z}\n" for i, (x, y, z) in enumerate(WEDGE, 1))
    (tmp_path / "a.inp").write_text(f"*NODE\n{nodes}*ELEMENT, TYPE=C3D6\n1,1,2,3,4,5,6\n*NSET, NSET=A\n1,2,3,5\n")
    assert described(tmp_path / "a.inp")["boundaries"] == pytest.approx({"A": 6})


@pytest.mark.parametrize("file_type", [1, 2])
def test_strings_bits_and_bytes_written_by_vtk(file_type, tmp_path):
    found, measure = vtk_grid(9)
    found.GetCellData().RemoveArray("MaterialIDs")
    for array, values in ((vtk.vtkStringArray(), ["a b", "", "c" * 70, "d" * 20_000]), (vtk.vtkBitArray(), [1] * 11)):
        array.SetName(array.GetClassName())
        for value in values:
            array.InsertNextValue(value)
        found.GetFieldData().AddArray(array)
    tags = numpy_to_vtk(np.array([201], dtype=np.uint8), deep=True)
    tags.SetName("region")
    found.GetCellData().SetScalars(tags)
    path = vtk_write(vtk.vtkUnstructuredGridWriter(), found, tmp_path / "a.vtk", FileType=file_type)
    assert described(path)["regions"] == pytest.approx({"201": measure})


SQUARE_NODES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
WITHOUT_GROUPS = {
    "2.2": (
        "4\n" + "".join(f"{number} {line}\n" for number, line in enumerate(SQUARE_NODES.splitlines(), 1)),
        "5\n1 15 2 0 1 1\n2 1 2 0 4 4 1\n3 1 2 0 7 2 3\n4 2 2 0 7 1 2 3\n5 2 2 0 9 1 3 4\n",
    ),
    "4.1": (
        "1 4 1 4\n2 7 0 4\n1\n2\n3\n4\n" + SQUARE_NODES,
        "5 5 1 5\n0 1 15 1\n1 1\n1 4 1 1\n2 4 1\n1 7 1 1\n3 2 3\n2 7 2 1\n4 1 2 3\n2 9 2 1\n5 1 3 4\n",
    ),
}


@pytest.mark.parametrize("version", WITHOUT_GROUPS)
def test_gmsh_without_physical_groups_offers_its_entities(version, tmp_path):
    sections = zip(("MeshFormat", "Nodes", "Elements"), (f"{version} 0 8\n", *WITHOUT_GROUPS[version]), strict=True)
    (tmp_path / "part.msh").write_text("".join(f"${name}\n{body}$End{name}\n" for name, body in sections))
    mesh = read_mesh(tmp_path / "part.msh")
    walls = {name: side_centres(mesh, sides).tolist() for name, sides in mesh.boundaries.items()}
    assert walls == {"4": [[0, 0.5]], "7": [[1, 0.5]]}
    assert {name: cell_centres(mesh)[cells[0], 0] for name, cells in mesh.regions.items()} == pytest.approx(
        {"7": 2 / 3, "9": 1 / 3}
    )
    assert len(mesh.notes) == 1 and "elementary entities" in mesh.notes[0]

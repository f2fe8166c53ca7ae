"""A damaged file gives a clear error, or a mesh that passed every check, and prints nothing."""

import shutil

import meshio
import numpy as np
import pytest
from mesh_writing import MESHES, grid

from pfem.errors import InputError
from pfem.mesh.describe import describe
from pfem.mesh.read import read_mesh

SAVED = """embedded42.msh
    control_binary41.msh partitioned41.msh version40.msh two_groups22.msh hybrid_serendipity.msh gmsh_binary.vtk
    gmsh_export.inp elset_shift.inp tet10.bdf hex27.med hex27_sidesets.e rectangle.vol cylinder_tet10.vol.gz"""
SYNTAX = """shell_edge_s3.inp gen_abbreviated.inp extra_fields.inp network_element.inp nodeset_two_faces_quad8.inp
    include_twice.inp two_cell_tag_grids.xdmf xdmf_sets.xdmf hyperslab.xdmf ogs_slab.xdmf tri_quad_3d_coords.e
    cplstn4.bdf valid_quad9_split.msh ghost_cells.vtu string_field.vtk uchar_scalars.vtk medit_ordering.mesh"""
WRITTEN = "a.vtu a.xdmf a.mesh a.meshb a.vtk"
# These formats have no closing mark, or end in lists that a mesh can do without.
OPEN_ENDED = (".inp", ".bdf", ".vtk", ".mesh")


@pytest.fixture(params=SAVED.split() + SYNTAX.split() + WRITTEN.split())
def sound(request, tmp_path, capfd):
    path = tmp_path / request.param
    if request.param in SAVED.split():
        path.write_bytes((MESHES / request.param).read_bytes())
    elif request.param in SYNTAX.split():
        shutil.copytree(MESHES / "syntax", tmp_path, dirs_exist_ok=True)
    else:
        points, cells = grid("tet", [(0, 1)] * 3, [1, 1, 2])
        options = {".vtk": {"binary": False}, ".xdmf": {"data_format": "XML"}}.get(path.suffix, {})
        meshio.write_points_cells(path, points, [("tetra", cells)], **options)
    capfd.readouterr()
    yield path
    assert capfd.readouterr() == ("", "")


def is_refused(path, data):
    path.write_bytes(data)
    try:
        found = describe(read_mesh(path))
    except InputError as error:
        assert str(error).startswith(f"{path.name}: ") and str(error).endswith(".")
        return True
    assert 0 < found["measure"] < np.inf
    return False


def test_truncation(sound):
    data = sound.read_bytes()
    assert not is_refused(sound, data)
    refused = [is_refused(sound, data[:size]) for size in np.random.default_rng(0).integers(len(data) - 20, size=20)]
    assert any(refused) if sound.suffix in OPEN_ENDED else all(refused)


def test_corruption(sound):
    data, rng = sound.read_bytes(), np.random.default_rng(1)
    patches = [b"", b"-1", b"99999999999", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"nan", b"\n", b"x"]
    refused = []
    for start, patch in zip(rng.integers(len(data), size=40), patches * 5, strict=True):
        refused.append(is_refused(sound, data[:start] + patch + data[start + min(max(len(patch), 1), 4) :]))
    assert any(refused)

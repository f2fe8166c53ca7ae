"""Meshes, arrays and functions from Python, a user's own forms, and gradients."""

import subprocess
import sys
import threading

import meshio
import numpy as np
import pytest
import skfem
from matplotlib.figure import Figure
from skfem.models import laplace, unit_load
from skfem.models.elasticity import linear_elasticity

import pfem
from pfem.errors import InputError
from pfem.field import Z95

POINTS = np.random.default_rng(0).random((200, 3))
WALLS = {"left": {"where": "x == 0", "value": 0}, "right": {"where": "x == 1", "value": 1}}
SLAB = {"boundaries": WALLS, "quantities": {"q": {"inflow": "right"}}, "mesh": {"box": [[0, 1], [0, 1]], "cells": 4}}
MESHES = [skfem.MeshLine, skfem.MeshTri, skfem.MeshQuad, skfem.MeshTet, skfem.MeshHex]
MESHES += [skfem.MeshTri2, skfem.MeshQuad2, skfem.MeshTet2, skfem.MeshHex2]
gain = 1


def flow(conductivity, **tables):
    return pfem.solve(SLAB | {"equation": {"conductivity": conductivity}} | tables).quantities["q"]


def mixed_mesh():
    """Three strips, given from right to left, with the conductivities 4, 2 and 1. The middle one is a quad."""
    points = [[x, y, 0] for x in (0, 0.25, 0.5, 1) for y in (0, 1)]
    cells = [("triangle", [[4, 6, 7], [4, 7, 5]]), ("line", [[0, 1]]), ("quad", [[2, 4, 5, 3]])]
    cells += [("triangle", [[0, 2, 3], [0, 3, 1]])]
    data = {"K": [np.array(block, dtype=float) for block in ([4, 4], [99], [2], [1, 1])]}
    return meshio.Mesh(points, cells, {"rise": 1 + np.array(points)[:, 0]}, data)


@pytest.mark.parametrize("kind", MESHES, ids=lambda kind: kind.__name__)
def test_a_scikit_fem_mesh_with_its_groups_and_an_array(kind):
    mesh = (
        kind()
        .refined(2)
        .with_boundaries({"hot": lambda x: x[0] > 0.999})
        .with_subdomains({"foam": lambda x: x[0] < 0.25})
    )
    k = np.where(mesh.p[0, mesh.t].mean(axis=0) > 0.5, 2, 1)
    tables = {"boundaries": {"left": WALLS["left"], "hot": {"value": 1}}, "quantities": {"q": {"inflow": "hot"}}}
    found = flow(k, mesh={"object": mesh}, regions={"foam": {"conductivity": 0.1}}, **tables)
    assert found.mean == pytest.approx(1 / 3) and found.std < 1e-6


@pytest.mark.parametrize("source", ["object", "vtu", "vtk", "xdmf"])
def test_arrays_follow_cells_that_are_split_and_renumbered(source, tmp_path):
    mesh = {"object": mixed_mesh(), "refine": 1}
    if source != "object":
        mesh.pop("object").write(mesh.setdefault("file", tmp_path / f"strips.{source}"))
    parameters = {"k": {"array": "K"}, "rise": {"array": "rise"}}
    assert flow("k", mesh=mesh, parameters=parameters).mean == pytest.approx(2)
    assert flow(np.array([4, 4, 2, 1, 1]), mesh=mesh).mean == pytest.approx(2)
    assert flow(np.outer([4, 4, 2, 1, 1], [1, 7]), mesh=mesh).mean == pytest.approx(2)
    assert flow(
        1, mesh=mesh, parameters=parameters, regions={"a": {"where": "k > 3", "conductivity": 2}}
    ).mean == pytest.approx(4 / 3)
    for text, exact in ("rise", 1 / np.log(2)), ("where(rise > 1.3, 2, 1)", 1 / 0.65):
        found = flow(text, mesh=mesh, parameters=parameters)
        assert abs(found.mean - exact) < Z95 * found.std < 0.1


def test_a_quantity_takes_an_array_from_its_own_side():
    case = SLAB | {
        "mesh": {"object": mixed_mesh()},
        "parameters": {"k": {"array": "K"}},
        "equation": {"conductivity": "k"},
    }
    case["quantities"] = {name: {name: "all", "of": "k * ux"} for name in ("min", "max")}
    assert [found.mean for found in pfem.solve(case).quantities.values()] == pytest.approx([2, 2])


def test_the_groups_of_a_meshio_mesh():
    mesh = mixed_mesh()
    mesh.cell_data["gmsh:physical"] = [np.array(tags) for tags in ([1, 1], [1], [0], [0, 0])]
    mesh.field_data = {"steel": np.array([1, 2]), "cold": np.array([1, 1])}
    mesh.point_sets, mesh.cell_sets = {"right": [6, 7]}, {"middle": [[], [], [0], []]}
    regions = {"steel": {"conductivity": 4}, "middle": {"conductivity": 2}}
    walls = {"cold": {"value": 0}, "right": {"value": 1}}
    assert flow(1, mesh={"object": mesh}, regions=regions, boundaries=walls).mean == pytest.approx(2)


@pytest.mark.parametrize(
    ("conductivity", "tables", "message"),
    [
        (np.ones(32), {}, "pfem makes this mesh itself"),
        (np.ones(6), {"mesh": {"object": mixed_mesh()}}, "has 6 numbers, but the mesh as given has 5"),
        (np.ma.masked_equal([1, 1, 1, 0, 1], 0), {"mesh": {"object": mixed_mesh()}}, "nan in cell 3"),
        (-np.ones(5), {"mesh": {"object": mixed_mesh()}}, "must be positive"),
        ("k", {"mesh": {"object": mixed_mesh()}, "parameters": {"k": {"array": "KK"}}}, "no array 'KK'.*'K'"),
        (1, {"mesh": {"object": "wall.msh"}}, "must be a skfem.Mesh or a meshio.Mesh"),
        (1, {"mesh": {"object": skfem.MeshTri([[0, 1, 2], [0, 0, 0]], [[0], [1], [2]])}}, "mesh|cell"),
        (lambda r: r, {}, "uses 'r', which is not defined"),
        (lambda x: 1 + x[0], {}, "two values for one point"),
        (lambda x: None, {}, "returned None"),
        (lambda x: [x, x], {}, "one number for each point"),
        (lambda x: 1 if x < 0.5 else 2, {}, "np.vectorize"),
        (lambda x: np.where(abs(x - 0.3) < 0.002, -1, 1), {}, "must be positive"),
        (1, {"regions": {"a": {"where": lambda x: x < 0.3}}}, "cannot be cut along"),
    ],
)
def test_mistakes(conductivity, tables, message):
    with pytest.raises(InputError, match=message):
        flow(conductivity, **tables)


def test_an_error_in_a_function_names_its_key_and_its_line():
    def broken(x):
        return {}["soil"]

    with pytest.raises(InputError, match=r"(?s)equation.conductivity: .*KeyError.*in broken") as caught:
        flow(broken)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_smooth_function_is_as_good_as_its_expression():
    found, expected = flow(lambda x, a, b=3: a + b * x, parameters={"a": 2}), flow("2 + 3 * x")
    assert [found.mean, found.std] == pytest.approx([expected.mean, expected.std])


def test_a_function_of_an_uncertain_input_on_workers():
    case = SLAB | {
        "equation": {"conductivity": lambda a: a**2},
        "parameters": {"a": {"distribution": "uniform", "low": 1, "high": 2}},
    }
    assert pfem.solve(case, jobs=2).quantities["q"].mean == pytest.approx(7 / 3)


def with_gain(x):
    return gain + 0 * x


def test_runs_are_reused_only_for_data_that_cannot_have_changed(tmp_path, monkeypatch):
    def swept(case):
        (row,) = pfem.sweep(case, {"mesh.refine": [0]}, jobs=1, out=tmp_path, progress=False)
        return row["q.mean"], (tmp_path / row["folder"] / "run.json").stat().st_mtime_ns

    case = pfem.load_case(SLAB | {"equation": {"conductivity": with_gain}})
    assert swept(case)[0] == pytest.approx(1)
    monkeypatch.setitem(globals(), "gain", 2)
    assert swept(case)[0] == pytest.approx(2)
    k = np.ones(5)
    case = SLAB | {"equation": {"conductivity": k}, "mesh": {"object": mixed_mesh()}}
    assert swept(case) == swept(case)
    k *= 3
    assert swept(case)[0] == pytest.approx(3)


def test_arrays_and_functions_as_the_values_of_a_sweep(tmp_path):
    case, values = SLAB | {"mesh": {"object": mixed_mesh()}}, [np.ones(5), np.full(5, 2), lambda x: 3, lambda x: 4]
    rows = pfem.sweep(case, {"equation.conductivity": values}, jobs=1, out=tmp_path, report=True, progress=False)
    assert [row["q.mean"] for row in rows] == pytest.approx([1, 2, 3, 4])
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be copied"):
        pfem.sweep(case, {"equation.conductivity": [lambda x: lock and 1]}, jobs=1)


@pytest.mark.parametrize(
    ("kind", "element"),
    [
        (skfem.MeshLine, skfem.ElementLineP2),
        (skfem.MeshTri, skfem.ElementTriP1),
        (skfem.MeshTri, skfem.ElementTriP3),
        (skfem.MeshQuad, skfem.ElementQuad2),
        (skfem.MeshTet, skfem.ElementTetP2),
        (skfem.MeshHex, skfem.ElementHex2),
    ],
)
@pytest.mark.parametrize("error_model", ["lookahead", "conditioned"])
def test_a_pushforward_agrees_with_dense_algebra(kind, element, error_model):
    basis = skfem.Basis(kind().refined(2), element())
    system = laplace.assemble(basis), unit_load.assemble(basis)
    A, b, x, free = skfem.condense(*system, x=basis.doflocs[0], D=basis.get_dofs())
    belief = pfem.pls.solve(A, b, policy="cg", maxiter=2, error_model=error_model)
    field, points = pfem.pushforward(belief, basis, x, free), POINTS[:20, : basis.mesh.dim()]
    probes, weights = basis.probes(points.T).toarray(), x.copy()
    weights[free] = belief.mean
    np.testing.assert_allclose(field.mean(points), probes @ weights, atol=1e-12)
    expected = probes[:, free] @ (belief.covariance @ probes[:, free].T)
    np.testing.assert_allclose(field.covariance(points, points), expected, atol=1e-9 * expected.max())


def test_a_pushforward_on_curved_cells_and_its_mistakes(tmp_path):
    basis = skfem.Basis(skfem.MeshTri2.init_circle(2), skfem.ElementTriP2())
    A, b, x, free = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
    belief = pfem.pls.solve(A, b)
    pfem.pushforward(belief, basis, x, free).write(tmp_path / "disc.vtu")
    grid = meshio.read(tmp_path / "disc.vtu")
    np.testing.assert_allclose(grid.point_data["mean"], (1 - (grid.points**2).sum(axis=1)) / 4, atol=1e-3)
    with pytest.raises(InputError, match="condense"):
        pfem.pushforward(belief, basis)
    for element in (
        skfem.ElementTriCR(),
        skfem.ElementTriDG(skfem.ElementTriP1()),
        skfem.ElementVector(skfem.ElementTriCR()),
        skfem.ElementTriP1() * skfem.ElementTriP1(),
        skfem.ElementTriRT0(),
    ):
        with pytest.raises(InputError, match="Lagrange"):
            pfem.pushforward(belief, skfem.Basis(basis.mesh, element))


@pytest.mark.parametrize("error_model", ["lookahead", "conditioned"])
def test_a_pushforward_of_displacements_has_components_that_can_be_drawn(error_model, tmp_path):
    basis = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementVector(skfem.ElementTriP2()))
    load = np.random.default_rng(0).random(basis.N)
    A, b, x, free = skfem.condense(linear_elasticity().assemble(basis), load, D=basis.get_dofs())
    belief = pfem.pls.solve(A, b, policy="cg", maxiter=3, error_model=error_model)
    field, points = pfem.pushforward(belief, basis, x, free), POINTS[:20, :2]
    probes = basis.with_element(skfem.ElementTriP2()).probes(points.T).toarray()
    for axis, own in enumerate(basis.split_indices()):
        rows = (probes @ np.eye(basis.N)[own])[:, free]
        np.testing.assert_allclose(field.mean(points)[:, axis], rows @ belief.mean, atol=1e-12)
        np.testing.assert_allclose(field.std(points)[:, axis] ** 2, np.diag(rows @ (belief.covariance @ rows.T)))
    field.write(tmp_path / "moved.vtu")
    grid = meshio.read(tmp_path / "moved.vtu")
    np.testing.assert_allclose(grid.point_data["mean"][:, :2], field.mean(grid.points[:, :2]), atol=1e-12)
    for draw, values in ((pfem.plot.mean, field.mean), (pfem.plot.std, field.std)):
        image = draw(field[1], Figure().subplots()).images[0].get_array()
        assert image[400, 300] == pytest.approx(values([[0.3, 0.4]])[0, 1], rel=0.05)
    for draw, given in ((pfem.plot.mean, field), (pfem.plot.flux, field[0]), (pfem.plot.budget, "plate.toml")):
        with pytest.raises(InputError, match="solution must be what"):
            draw(given)


@pytest.mark.parametrize(("dim", "cell_type"), [(1, "line"), (2, "triangle"), (2, "quad"), (3, "tet")])
@pytest.mark.parametrize("degree", [1, 2])
def test_the_bar_of_a_gradient_covers_its_error(dim, cell_type, degree):
    exact = "exp(x) * cos(2 * y) * cos(z)"
    mesh = {"box": [[0, 1]] * dim, "cells": 5, "degree": degree, "cell_type": cell_type}
    equation = {"conductivity": 1, "source": f"{[-1, 3, 4][dim - 1]} * {exact}"}
    field = pfem.solve({"mesh": mesh, "equation": equation, "boundaries": {"rest": {"value": exact}}}).field
    x, y, z = (POINTS * (np.arange(3) < dim)).T
    slopes = np.exp(x) * [np.cos(2 * y) * np.cos(z), -2 * np.sin(2 * y) * np.cos(z), -np.cos(2 * y) * np.sin(z)]
    error, std = slopes[:dim].T - field.gradient(POINTS[:, :dim]), field.gradient_std(POINTS[:, :dim])
    assert np.mean(np.abs(error) <= Z95 * std) > 0.95 and np.linalg.norm(std) < 1.5 * np.linalg.norm(error)


def test_the_gradient_of_an_uncertain_field():
    walls = WALLS | {"right": {"where": "x == 1", "value": "a"}}
    parameters = {"a": {"distribution": "normal", "mean": 2, "std": 0.3}}
    field = pfem.solve(
        SLAB | {"equation": {"conductivity": 1}, "boundaries": walls, "parameters": parameters}, jobs=1
    ).field
    np.testing.assert_allclose(field.gradient(POINTS[:, :2]), [[2, 0]] * 200, atol=1e-6)
    np.testing.assert_allclose(field.gradient_std(POINTS[:, :2]), [[0.3, 0]] * 200, atol=1e-4)


def test_points_outside_and_what_a_notebook_shows():
    solution = pfem.solve(SLAB | {"equation": {"conductivity": 2}, "title": "a <b>"})
    for method in ("mean", "std", "variance", "gradient", "gradient_std"):
        evaluate = getattr(solution.field, method)
        found = evaluate([[2, 2], [0.3, 0.4]], outside="nan")
        assert np.isnan(found[0]).all() and (found[1] == evaluate([[0.3, 0.4]])[0]).all()
        assert np.isnan(evaluate([[2, 2]], outside="nan")).all()
        with pytest.raises(InputError, match="outside the mesh"):
            evaluate([[2, 2]])
    assert "q: 2 ±" in repr(solution) and "left, right" in repr(solution.case)
    assert all("a &lt;b&gt;" in one._repr_html_() for one in (solution, solution.case))


def test_a_solve_loads_no_plotting_library():
    """That would make every small run half as slow again."""
    script = "import sys, pfem; pfem.solve; assert 'matplotlib' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

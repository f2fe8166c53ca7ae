"""STEP files with several parts, slight gaps and low steps, and blocks that are laid over them."""

import re
from math import pi

import pytest
from netgen import occ

from pfem.case import load_case
from pfem.errors import InputError
from pfem.mesh.describe import describe
from pfem.model.meshing import build_mesh


def box(low, high, name=None):
    made = occ.Box(low, high)
    made.solids.name = name
    return made


def text_of(shape, path):
    shape.WriteStep(str(path))
    return path.read_text()


def meshed(path, **keys):
    return describe(build_mesh(load_case({"mesh": {"file": path, **keys}, "equation": {"conductivity": 1}})))


def assembly(path, parts, instances):
    """Each part is a root, unless it has instances. An instance is a part's name, an origin and an x axis."""
    rows, links = [], {}
    for number, (name, shape) in enumerate(parts.items(), 1):
        head, data = text_of(shape, path).split("DATA;")
        data = re.sub(r"#(\d+)", lambda match, n=number: f"#{int(match[1]) + 10000 * n}", data.split("ENDSEC;")[0])
        rows.append(re.sub(r"PRODUCT\('[^']*',\s*'[^']*'", f"PRODUCT('{name}','{name}'", data))
        links[name] = 10000 * number
    if instances:
        rows.append(
            "#1=PRODUCT('all','all','',(#10008));#2=PRODUCT_DEFINITION_FORMATION('','',#1);"
            "#3=PRODUCT_DEFINITION('design','',#2,#10009);#4=PRODUCT_DEFINITION_SHAPE('','',#3);"
            "#5=SHAPE_DEFINITION_REPRESENTATION(#4,#6);"
        )
        context = re.search(r"SHAPE_REPRESENTATION\('',\([^)]*\),(#\d+)", rows[0])[1]
        axes = ",".join(f"#{100 * n}" for n in range(1, len(instances) + 1))
        rows.append(f"#6=SHAPE_REPRESENTATION('',({axes}),{context});")
    for number, (name, origin, axis) in enumerate(instances, 1):
        n, part = 100 * number, links[name]
        rows.append(
            f"#{n}=AXIS2_PLACEMENT_3D('',#{n + 1},#10013,#{n + 2});"
            f"#{n + 1}=CARTESIAN_POINT('',{tuple(map(float, origin))});"
            f"#{n + 2}=DIRECTION('',{tuple(map(float, axis))});"
            f"#{n + 3}=NEXT_ASSEMBLY_USAGE_OCCURRENCE('{number}','{name}:{number}','',#3,#{part + 5},$);"
            f"#{n + 4}=PRODUCT_DEFINITION_SHAPE('','',#{n + 3});"
            f"#{n + 5}=ITEM_DEFINED_TRANSFORMATION('','',#{part + 11},#{n});"
            f"#{n + 6}=(REPRESENTATION_RELATIONSHIP('','',#{part + 10},#6)"
            f"REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION(#{n + 5})SHAPE_REPRESENTATION_RELATIONSHIP());"
            f"#{n + 7}=CONTEXT_DEPENDENT_SHAPE_REPRESENTATION(#{n + 6},#{n + 4});"
        )
    path.write_text("\n".join([head, "DATA;", *rows, "ENDSEC;", "END-ISO-10303-21;"]))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.step"


def test_every_root_is_read_and_a_name_may_be_unset(path):
    assembly(path, {"copper": box((0, 0, 0), (1, 1, 1)), "steel": box((1, 0, 0), (3, 1, 1), "bar")}, [])
    path.write_text(re.sub(r"(BREP|FACE|SHELL|POINT)\(''", r"\1($", path.read_text()))
    found = meshed(path)
    assert found["regions"] == pytest.approx({"copper": 1, "bar": 2}) and found["pieces"] == 1


def test_instances_are_moved_and_keep_the_names_of_parts_bodies_and_faces(path):
    chip = box((0, 0, 0), (2, 1, 1), "Body1")
    chip.faces.Max(occ.Z).name = "lid"
    parts = {"board": box((0, 0, -1), (10, 10, 0), "Body1"), "fet": chip, "cap": box((0, 0, 0), (1, 1, 3))}
    places = [("board", (0, 0, 0)), ("fet", (1, 1, 0)), ("cap", (8, 1, 0)), ("cap", (8, 8, 0))]
    assembly(path, parts, [*((*each, (1, 0, 0)) for each in places), ("fet", (5, 5, 0), (0, 1, 0))])
    found = meshed(path)
    bodies = {"Body1": 104, "Body1.1": 100, "Body1.2": 2, "Body1.3": 2}
    assert found["regions"] == pytest.approx(bodies | {"board": 100, "fet": 4, "cap": 6, "cap.1": 3, "cap.2": 3})
    assert found["region_centres"]["Body1.3"] == pytest.approx([4.5, 6, 0.5])
    assert found["boundaries"]["lid"] == pytest.approx(4) and found["pieces"] == 1


def with_gap(path, gap, accuracy):
    text = text_of(occ.Compound([box((0, 0, 0), (10, 10, 10), "a"), box((10 + gap, 2, 0), (20, 8, 10), "b")]), path)
    path.write_text(text.replace("LENGTH_MEASURE(1.E-07)", f"LENGTH_MEASURE({accuracy:.1E})"))


@pytest.mark.parametrize("gap, accuracy, keys", [(9e-4, 1e-3, {}), (-9e-4, 1e-3, {}), (0.05, 1e-7, {"join": 1e-4})])
def test_solids_are_glued_within_the_declared_accuracy_or_the_join(path, gap, accuracy, keys):
    with_gap(path, gap, accuracy)
    found = meshed(path, scale=1e-3, **keys)
    assert found["pieces"] == 1 and found["surface"] == pytest.approx(920e-6, rel=3e-3)


@pytest.mark.parametrize("gap", [1e-3, -1e-3])
def test_a_slight_gap_or_overlap_is_refused_with_its_join(path, gap):
    with_gap(path, gap, 1e-7)
    with pytest.raises(InputError, match=r"'a' and .*'b'.* near \((10|9.99).*mesh.join = 0.002"):
        meshed(path)


def test_a_step_of_a_micron_is_meshed(path):
    (box((0, 0, 0), (20, 12, 2)) + box((2, 2, 2), (17, 9, 2.001))).WriteStep(str(path))
    assert meshed(path)["measure"] == pytest.approx(480.105, rel=1e-10)


def test_a_thin_round_layer_is_meshed():
    def disc(name, top):
        return {"region": name, "cylinder": {"from": [0, 0, 0], "to": [0, 0, top], "radius": 20}}

    case = {"mesh": {"blocks": [disc("board", 1.6), disc("copper", 0.035)]}, "equation": {"conductivity": 1}}
    assert describe(build_mesh(load_case(case)))["regions"]["copper"] == pytest.approx(14 * pi, rel=1e-6)


def test_blocks_add_air_and_cut_half_away(path):
    occ.Compound([box((-1, 0, 0), (1, 1, 1), "fet"), box((-1, 2, 0), (1, 3, 1), "fet")]).WriteStep(str(path))
    before = meshed(path)["boundary_centres"]
    air, cut = {"region": "air", "box": [[0, 2], [-1, 4], [0, 2]]}, [[-9, 0], [-9, 9], [-9, 9]]
    found = meshed(path, blocks=[air, {"boundary": "mirror", "box": cut}])
    assert found["regions"] == pytest.approx({"fet": 2, "fet.1": 1, "fet.2": 1, "air": 18})
    assert found["boundaries"]["mirror"] == pytest.approx(10) and found["pieces"] == 1
    assert found["boundary_centres"]["face2"] == pytest.approx(before["face2"]) == [1, 0.5, 0.5]
    found = meshed(path, blocks=[{"region": "tip", "box": [[0.5, 2], [0, 1], [0, 1]]}])
    assert found["regions"] == pytest.approx({"fet": 3.5, "fet.1": 1.5, "fet.2": 2, "tip": 1.5})
    with pytest.raises(InputError, match=r"it is 3D, and mesh.blocks are 2D"):
        meshed(path, blocks=[{"boundary": "cut", "box": cut[:2]}])

"""Write the drawing and the solid model that the cases use, in millimetres: python meshes/make_geometry.py"""

from pathlib import Path

import ezdxf
from netgen import occ

HERE = Path(__file__).parent


def floor_heating() -> None:
    """As a drafter would: polylines, loose lines, a block that is placed three times, and labels."""
    drawing = ezdxf.new(units=ezdxf.units.MM)
    sheet = drawing.modelspace()

    def on(layer: str) -> dict[str, str]:
        if layer not in drawing.layers:
            drawing.layers.add(layer)
        return {"layer": layer}

    for layer, low, high in (("insulation", 0, 60), ("screed", 60, 125), ("tiles", 125, 137)):
        sheet.add_lwpolyline([(0, low), (450, low), (450, high), (0, high)], close=True, dxfattribs=on(layer))
        sheet.add_text(layer, height=8, dxfattribs=on("labels")).set_placement((460, low))
    pipe = drawing.blocks.new("PIPE")
    pipe.add_circle((0, 0), 8, dxfattribs=on("pipe"))
    pipe.add_circle((0, 0), 6, dxfattribs=on("water"))
    for x in (75, 225, 375):
        sheet.add_blockref("PIPE", (x, 75))
    sheet.add_line((0, 137), (450, 137), dxfattribs=on("room"))
    sheet.add_line((0, 0), (450, 0), dxfattribs=on("cellar"))
    drawing.saveas(HERE / "floor_heating.dxf")


def heat_sink() -> None:
    """A plate with nine round pins, on a chip that is a solid of its own."""
    sink = occ.Box((-15, -15, 0), (15, 15, 3))
    for x in (-10, 0, 10):
        for y in (-10, 0, 10):
            sink += occ.Cylinder((x, y, 3), occ.Z, r=2.5, h=15)
    chip = occ.Box((-6, -6, -1), (6, 6, 0))
    sink.solids.name, chip.solids.name = "sink", "chip"
    chip.faces.Min(occ.Z).name = "junction"
    occ.Compound([sink, chip]).WriteStep(str(HERE / "heat_sink.step"))


if __name__ == "__main__":
    floor_heating()
    heat_sink()

"""Thin, curved and unstructured models in 3D. Each has a quantity `T` with a tolerance, and a time to run for."""

from typing import NamedTuple


class Model(NamedTuple):
    text: str
    end: float  # of a run in time, from 20 degrees


MODULE = """
    mesh.blocks = [
      { region = "base", box = [[0, 0.06], [0, 0.035], [0, 0.003]] },
      { region = "solder", box = [[0.008, 0.052], [0.005, 0.03], [0.003, 0.0032]] },
      { region = "copper", box = [[0.008, 0.052], [0.005, 0.03], [0.0032, 0.0035]] },
      { region = "ceramic", box = [[0.007, 0.053], [0.004, 0.031], [0.0035, 0.0039]] },
      { region = "copper", box = [[0.009, 0.051], [0.006, 0.029], [0.0039, 0.0042]] },
      { region = "switch", box = [[0.014, 0.024], [0.012, 0.022], [0.0042, 0.00435]] },
      { region = "diode", box = [[0.035, 0.042], [0.012, 0.019], [0.0042, 0.00435]] },
    ]
    regions.base = { conductivity = 390, capacity = 3.4e6 }
    regions.copper = { conductivity = 390, capacity = 3.4e6 }
    regions.solder = { conductivity = 55, capacity = 1.7e6 }
    regions.ceramic = { conductivity = 24, capacity = 3e6 }
    regions.switch = { conductivity = 120, capacity = 1.6e6, power = 90 }
    regions.diode = { conductivity = 120, capacity = 1.6e6, power = 30 }
    boundaries.cooler = { where = "z == 0", h = 4000, ambient = 20 }
    quantities.T = { max = "switch", tolerance = 0.1 }
    """
VIAS = "".join(
    f'{{ region = "copper", cylinder = {{ from = [{x}, {y}, 0], to = [{x}, {y}, 0.001565], radius = 0.0002 }} }},'
    for x in (0.014, 0.016)
    for y in (0.009, 0.011)
)
BOARD = f"""
    mesh.blocks = [
      {{ region = "resin", box = [[0, 0.03], [0, 0.02], [0, 0.0016]] }},
      {{ region = "copper", box = [[0, 0.03], [0, 0.02], [0, 3.5e-5]] }},
      {{ region = "pad", box = [[0.0125, 0.0175], [0.0075, 0.0125], [0.001565, 0.0016]] }},
      {VIAS}
    ]
    regions.resin = {{ conductivity = 0.3, capacity = 2e6 }}
    regions.copper = {{ conductivity = 390, capacity = 3.4e6 }}
    regions.pad = {{ conductivity = 390, capacity = 3.4e6, power = 0.5 }}
    boundaries.rest = {{ h = 15, ambient = 20 }}
    quantities.T = {{ average = "pad", tolerance = 0.2 }}
    """
SPOT = """
    mesh.blocks = [
      { region = "steel", box = [[0, 0.1], [0, 0.06], [0, 0.004]] },
      { region = "coat", box = [[0, 0.1], [0, 0.06], [0.004, 0.0042]] },
    ]
    regions = { steel = { conductivity = 45, capacity = 3.6e6 }, coat = { conductivity = 1.5, capacity = 2.5e6 } }
    boundaries.spot = { where = "z == 0.0042 and hypot(x - 0.04, y - 0.025) < 0.006", influx = 3e5 }
    boundaries.back = { where = "z == 0", h = 500, ambient = 20 }
    quantities.T = { point = [0.04, 0.025, 0.0042], tolerance = 0.2 }
    """
SHAFT = """
    mesh.blocks = [
      { region = "steel", cylinder = { from = [0, 0, 0], to = [0, 0, 0.2], radius = 0.02 } },
      { region = "bronze", cylinder = { from = [0, 0, 0.08], to = [0, 0, 0.11], radius = 0.035 } },
      { boundary = "bore", cylinder = { from = [-0.03, 0, 0.16], to = [0.03, 0, 0.16], radius = 0.006 } },
    ]
    regions.steel = { conductivity = 45, capacity = 3.6e6 }
    regions.bronze = { conductivity = 70, capacity = 3.3e6, power = 60 }
    boundaries = { bore = { h = 900, ambient = 20 }, rest = { h = 20, ambient = 20 } }
    quantities.T = { average = "bronze", tolerance = 0.1 }
    """
BALL = """
    mesh.blocks = [{ region = "steel", sphere = { centre = [0, 0, 0], radius = 0.025 } }]
    regions.steel = { conductivity = 30, capacity = 4e6 }
    boundaries.rest = { h = 3000, ambient = 850 }
    quantities.T = { point = [0, 0, 0], tolerance = 0.5 }
    """
MODELS = {
    "A power module of seven boxes": Model(MODULE, 2),
    "A board with four round vias": Model(BOARD, 100),
    "A round hot spot on a coated plate": Model(SPOT, 20),
    "A shaft with a collar and a cross bore": Model(SHAFT, 1000),
    "A ball in a hot bath": Model(BALL, 60),
}

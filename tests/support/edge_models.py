"""Models in 3D whose gradient is infinite all along an edge. Each has a tolerance, so that the edge is graded."""

import math

LIMITED = {"accuracy": {"max_unknowns": 30_000}}


def knife_edge(dice):
    """An electrode covers half of the floor. The field is √r sin(θ/2), and grows along the edge."""
    size, k, slope = dice.decades(-4, 2), dice.decades(-2, 2), dice.between(0, 2)
    left, right, height, depth = (size * dice.decades(-0.5, 0.5) for _ in range(4))
    exact = f"sqrt((hypot(x, y) - x) / {2 * size}) * (1 + {slope / depth} * z)"
    case = {
        "mesh": dice.box([[-left, right], [0, height], [0, depth]]),
        "equation": {"conductivity": k},
        "boundaries": {
            "electrode": {"where": "y == 0 and x > 0", "value": 0},
            "gap": {"where": "y == 0 and x < 0", "influx": 0},
            "rest": {"value": exact},
        },
    }
    x, y, z = -left * dice.decades(-2.5, -0.3), height * dice.decades(-3, -0.3), depth * dice.between(0.1, 0.9)
    along = depth * (1 + slope / 2)
    case["quantities"] = {"flow": {"inflow": "electrode"}, "probe": {"point": [x, y, z]}, "gap": {"average": "gap"}}
    case["quantities"][dice.pick("flow", "probe", "gap")]["tolerance"] = dice.pick("0.3%", "0.1%")
    return case | LIMITED, {
        "flow": -k * along * math.sqrt(right / size),
        "probe": math.sqrt((math.hypot(x, y) - x) / (2 * size)) * (1 + slope * z / depth),
        "gap": 2 / 3 * math.sqrt(left / size) * along / depth,
    }


def disc_electrode(dice):
    """A round electrode on a half-space, of which a brick is modelled."""
    radius, k = dice.decades(-3, 1), dice.decades(-2, 2)
    reach, depth = radius * dice.between(1.5, 4), radius * dice.between(1, 4)
    to_rims = f"hypot(hypot(x, y) - {radius}, z) + hypot(hypot(x, y) + {radius}, z)"
    blocks = [
        {"region": "ground", "box": [[-reach, reach], [-reach, reach], [-depth, 0]]},
        {"boundary": "surface", "box": [[-reach, reach], [-reach, reach], [0, radius]]},
        {"boundary": "disc", "cylinder": {"from": [0, 0, 0], "to": [0, 0, radius], "radius": radius}},
    ]
    walls = {"disc": {"value": 1}, "surface": {"influx": 0}}
    walls["rest"] = {"value": f"2 / pi * asin(min({2 * radius} / ({to_rims}), 1))"}
    below = depth * dice.between(0.05, 0.8)
    quantities = {"flow": {"inflow": "disc", "tolerance": dice.pick("1%", "0.3%")}, "probe": {"point": [0, 0, -below]}}
    case = {"mesh": {"blocks": blocks}, "equation": {"conductivity": k}, "boundaries": walls, "quantities": quantities}
    return case | LIMITED, {"flow": 4 * k * radius, "probe": 2 / math.pi * math.atan(radius / below)}


def wall_across_a_channel(dice):
    """A sheet pile through half of a long layer, whose flow is half the conductivity times the width."""
    depth, k = dice.decades(-1, 2), dice.decades(-6, 0)
    width, length = depth * dice.decades(-1, 1), 8 * depth
    blocks = [
        {"region": "soil", "box": [[-length, length], [-depth, 0], [0, width]]},
        {"boundary": "upstream", "box": [[-length, 0], [0, 0], [0, width]]},
        {"boundary": "downstream", "box": [[0, length], [0, 0], [0, width]]},
        {"boundary": "pile", "box": [[0, 0], [-depth / 2, 0], [0, width]]},
    ]
    case = {
        "mesh": {"blocks": blocks, "size": depth * dice.between(0.5, 2), "cell_type": dice.pick("tet", "tet", "hex")},
        "equation": {"conductivity": k},
        "boundaries": {"upstream": {"value": 1}, "downstream": {"value": 0}},
        "quantities": {"flow": {"inflow": "upstream", "tolerance": dice.pick("1%", "0.3%", "0.1%")}},
    }
    return case | LIMITED, {"flow": k * width / 2}


FAMILIES = [knife_edge, disc_electrode, wall_across_a_channel]

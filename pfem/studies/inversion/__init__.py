"""Random fields fitted to readings, readings of quantities, and where to measure next.

All of it works on the model made linear in the normal scores of its inputs, in the space of the readings.
"""

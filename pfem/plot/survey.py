"""The lines of a drawing, with the places that need a look."""

from itertools import cycle

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pfem.mesh.cad.survey import Survey
from pfem.plot.style import PAGE_WIDTH, literal

_MARK = "#d00000"
_LAYER_COLOURS = ("#1f77b4", "#2ca02c", "#9467bd", "#8c564b", "#17becf", "#bcbd22", "#7f7f7f", "#e69f00", "#222222")
_MOST_LAYERS = 24  # The legend lists this many.
_MOST_NUMBERED = 20  # This many places of one remark get its number.


def survey_figure(survey: Survey) -> Figure:
    """Draw the lines by layer, with a numbered ring at each place of a remark."""
    figure = Figure(figsize=(PAGE_WIDTH, 0.75 * PAGE_WIDTH), layout="constrained")
    ax, lines = figure.add_subplot(aspect="equal", adjustable="datalim", xlabel="x", ylabel="y"), []
    for chains, colour in zip(survey.lines.values(), cycle(_LAYER_COLOURS)):
        lines.append(ax.add_collection(LineCollection(chains, colors=colour, linewidths=0.9)))
    for number, points in enumerate(survey.places.values(), 1):
        ax.plot(*np.transpose(points), "o", color=_MARK, markersize=13, fillstyle="none", clip_on=False)
        for x, y in points[:_MOST_NUMBERED]:
            ax.annotate(str(number), (x, y), (7, 7), textcoords="offset points", color=_MARK, weight="bold")
    ax.autoscale_view()
    names = [literal(layer, 28) for layer in survey.lines]
    figure.legend(lines[:_MOST_LAYERS], names[:_MOST_LAYERS], loc="outside right upper", fontsize="small")
    return figure

"""Pages of charts, read back as pixels."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from pfem.plot.layout import Band, bands_of, stack
from pfem.plot.pixels import add_image
from pfem.plot.style import chart, house_style, legend_beside, rendered
from pfem.plot.ticks import scaled_ticks, whole_decades


def wordy(ax):
    chart(ax, "Title", "across", "up").plot([0, 1], [0, 1], label="a long entry in the legend")
    ax.set_yticks([0, 1], ["a long name for a row", "b"])
    legend_beside(ax)


def test_no_label_leaves_its_cell_and_a_band_can_be_cut_out():
    bands = [Band([wordy, wordy], 2), Band([wordy], 3)]
    with house_style():
        page = rendered(stack(bands, "A title"))
        first, alone = np.asarray(bands_of(page, bands, 1)), np.asarray(rendered(stack(bands[:1])))
    assert np.abs(first - alone.astype(int)).mean() < 0.2
    for cell in np.split(first, 2, axis=1):
        assert cell.min() < 100 and cell[[0, 1, -2, -1]].min() == cell[:, [0, 1, -2, -1]].min() == 255


@pytest.mark.parametrize("limits", [(0, 2), (0.5, 1.5), (2, 0)])
def test_an_image_looks_as_matplotlib_draws_it_also_after_a_zoom(limits):
    values = np.add.outer(np.linspace(0, 1, 300), np.linspace(0, 3, 400))
    values[:100, :150] = np.nan

    def page(show):
        def draw(ax):
            show(ax)
            ax.set_xlim(limits)

        return np.asarray(rendered(stack([Band([draw], 2)], width=3)), dtype=float)

    expected = page(lambda ax: ax.imshow(values, origin="lower", extent=(0, 2, 0, 1), aspect="auto"))
    assert np.abs(page(lambda ax: add_image(ax, values, (0, 2, 0, 1))) - expected).mean() < 1


def test_powers_of_ten_are_plain_text():
    small, large, linear = Figure().subplots(3)
    for ax, values, expected in (
        (small, [2e-6, 5e-5], ["10⁻⁶", "10⁻⁵", "10⁻⁴"]),
        (large, [20, 500], ["10", "100", "1,000"]),
    ):
        ax.semilogy(values)
        whole_decades(ax.yaxis)
        assert [label.get_text() for label in ax.get_yticklabels()] == expected
    linear.plot([0, 3e-12])
    scaled_ticks(linear.yaxis)
    linear.figure.draw_without_rendering()
    assert linear.yaxis.get_offset_text().get_text() == "×10⁻¹²"

"""An image that Pillow scales as bytes, which is several times as fast as matplotlib's own way with floats."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.image import AxesImage
from matplotlib.transforms import IdentityTransform
from numpy import ndarray
from PIL import Image


class _ScaledAsBytes(AxesImage):
    def make_image(self, renderer: RendererBase, magnification: float = 1, unsampled: bool = False) -> Any:
        assert self.axes is not None
        box = self.get_window_extent(renderer)
        (left, bottom), (right, top) = (box.get_points() * magnification).round()
        width, height = right - left, top - bottom
        is_whole = self.axes.bbox.padded(1).count_contains(box.get_points()) == 2
        if unsampled or not is_whole or min(width, height) < 1:  # as after a zoom, or with an axis turned round
            return super().make_image(renderer, magnification, unsampled)
        colours = Image.fromarray(self.to_rgba(np.ma.asarray(self.get_array()), bytes=True))
        scaled = colours.resize((int(width), int(height)), Image.Resampling.BILINEAR)
        return np.array(scaled), left / magnification, bottom / magnification, IdentityTransform()


def add_image(ax: Axes, pixels: ndarray, extent: tuple[float, float, float, float], **options: Any) -> AxesImage:
    """Show values, or colours as bytes, with the lowest row first."""
    image = _ScaledAsBytes(ax, origin="lower", interpolation="hanning", interpolation_stage="rgba", **options)
    image.set_data(pixels)
    ax.add_image(image)
    image.set_clip_path(ax.patch)
    image.set_extent(extent)
    return image

"""Rendering of values as PNG images, in colours that suit readers with colour blindness."""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from masksdm.rasters.bands import Quantity

# The number of opaque palette entries. The entry after them is transparent.
COLOUR_COUNT = 255
# Okabe and Ito's seven hues, followed by a dark, a light and a very dark variant of each.
_HUES = np.frombuffer(bytes.fromhex("0072b2 e69f00 009e73 cc79a7 f0e442 56b4e9 d55e00"), np.uint8)
_CLASS_RGB = np.concatenate([_HUES, 0.6 * _HUES, 150 + 0.4 * _HUES, 0.3 * _HUES]).astype(np.uint8)


@dataclass(frozen=True)
class ColourMap:
    """The colours of a quantity: a ramp over its `value_range`, or one colour per class code."""

    quantity: Quantity

    @cached_property
    def palette(self) -> NDArray[np.uint8]:
        """The RGB value of each palette index, shape (COLOUR_COUNT, 3)."""
        quantity, (low, high) = self.quantity, self.quantity.value_range
        if not quantity.legend:
            ramp = colormaps["RdBu" if low == -high else "viridis"]
            indices = np.linspace(0, 255, COLOUR_COUNT).round().astype(int)
            return np.asarray(ramp(indices, bytes=True)[:, :3])
        palette, codes = np.zeros((COLOUR_COUNT, 3), dtype=np.uint8), list(quantity.legend)
        colours = [quantity.colours[code] for code in codes if code in quantity.colours]
        palette[np.mod(codes, COLOUR_COUNT)] = colours or np.resize(_CLASS_RGB, (len(codes), 3))
        return palette

    def get_hex_colour(self, index: int) -> str:
        """Return the colour of a palette index or class code as `#rrggbb`."""
        return f"#{self.palette[index % COLOUR_COUNT].tobytes().hex()}"

    def render_png(self, values: NDArray[np.float32]) -> bytes:
        """Return `values`, shape (row_count, column_count), as an RGBA PNG image.

        NaN is transparent. A value outside `value_range` has the colour of the nearest limit.
        """
        low, high = self.quantity.value_range
        positions = (values - low) * ((COLOUR_COUNT - 1) / (high - low or 1))
        indices = (
            values % COLOUR_COUNT
            if self.quantity.legend
            else positions.clip(0, COLOUR_COUNT - 1).round()
        )
        image = Image.fromarray(np.fmin(indices, COLOUR_COUNT).astype(np.uint8))
        image.putpalette(self.palette.tobytes() + bytes(3))
        image.info["transparency"] = COLOUR_COUNT
        buffer = io.BytesIO()
        # GDAL's tile clients ignore a palette's transparency, so the image needs an alpha band.
        image.convert("RGBA").save(buffer, "png", compress_level=1)
        return buffer.getvalue()

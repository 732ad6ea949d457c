import io

import numpy as np
import pytest
from PIL import Image

from masksdm.rasters.bands import Quantity
from masksdm.rasters.rendering.colours import ColourMap


@pytest.mark.parametrize(
    ("value_range", "low_colour", "high_colour"),
    [((0, 1), [68, 1, 84], [253, 231, 36]), ((-1, 1), [103, 0, 31], [5, 48, 97])],
    ids=["viridis", "diverging"],
)
def test_values_are_clipped_to_the_ramp_and_nan_is_transparent(
    value_range, low_colour, high_colour
):
    colour_map = ColourMap(Quantity("a", "b", value_range=value_range))
    image = Image.open(io.BytesIO(colour_map.render_png(np.float32([[-5, 5, np.nan]]))))
    assert np.array(image)[0].tolist() == [[*low_colour, 255], [*high_colour, 255], [0, 0, 0, 0]]

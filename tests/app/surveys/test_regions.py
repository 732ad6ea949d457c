import numpy as np
import pytest

from helpers import create_stack, write_raster
from masksdm.app.surveys.regions import Region, sample_land_cells


def test_background_cells_are_sampled_in_proportion_to_their_area(tmp_path):
    layer = write_raster(tmp_path / "a.tif", np.ones((900, 600)), north=90, size=0.1)
    stack = create_stack(tmp_path / "north", layer)
    region = Region("anywhere", stack.grid.bbox, lambda lon, lat: np.ones(len(lon), bool))
    _, lat = sample_land_cells(stack, region)
    # Half of a hemisphere's area lies below 30 degrees.
    assert np.mean(lat < 30) == pytest.approx(0.5, abs=0.02)

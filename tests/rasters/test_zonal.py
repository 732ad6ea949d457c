import numpy as np
import pytest
import shapely
from affine import Affine

from masksdm.rasters.grid import LON_LAT, Grid
from masksdm.rasters.zonal import compute_coverage_fractions, estimate_off_grid_fraction

GRID = Grid(LON_LAT, Affine(1, 0, 0, 0, -1, 1), 1, 4)


def test_coverage_is_the_fraction_of_each_cell_inside_the_polygon():
    polygon = shapely.box(0.75, -1, 2.5, 2)
    fractions = compute_coverage_fractions(GRID, np.zeros(4, int), np.arange(4), polygon)
    assert fractions == pytest.approx([0.25, 1, 0.5, 0])


def test_off_grid_fraction_weights_parts_by_area():
    polygon = shapely.MultiPolygon([shapely.box(0, 0, 1, 1), shapely.box(10, 0, 13, 1)])
    assert estimate_off_grid_fraction(GRID, polygon) == pytest.approx(0.75)

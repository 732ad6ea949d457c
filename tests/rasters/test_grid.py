import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS
from rasterio.windows import Window

from masksdm.common import MaskSDMError
from masksdm.rasters.grid import LON_LAT, BBox, Grid

GLOBAL_GRID = Grid(LON_LAT, Affine(1 / 6, 0, -180, 0, -1 / 6, 90), 1080, 2160)
GRID_FROM_0_TO_360 = Grid(LON_LAT, Affine(1, 0, 0, 0, -1, 90), 180, 360)
FIJI_GRID = Grid(LON_LAT, Affine(1, 0, 176, 0, -1, -16), 3, 6)
LAEA_GRID = Grid(CRS.from_epsg(3035), Affine(10_000, 0, 4_001_000, 0, -10_000, 3_505_000), 100, 100)
MOLLWEIDE_GRID = Grid(
    CRS.from_string("ESRI:54009"), Affine(1e5, 0, -1.81e7, 0, -1e5, 9.1e6), 182, 362
)


@pytest.mark.parametrize(
    ("grid", "bbox", "window"),
    [
        (GLOBAL_GRID, "0,0,1,1", Window(1080, 534, 6, 6)),
        (GLOBAL_GRID, "0.1,0.1,0.9,0.9", Window(1080, 534, 6, 6)),
        (GLOBAL_GRID, "0.16666,0,0.83334,1", Window(1081, 534, 4, 6)),
        (GLOBAL_GRID, "0.00001,0.00001,0.00002,0.00002", Window(1080, 539, 1, 1)),
        (GLOBAL_GRID, "176,-19,-178,-16", Window(2136, 636, 36, 18)),
        (GLOBAL_GRID, "30,0,290,90", Window(1260, 0, 1560, 540)),
        (GLOBAL_GRID, "-180,-90,180,90", Window(0, 0, 2160, 1080)),
        (GRID_FROM_0_TO_360, "-10,0,-5,90", Window(350, 0, 5, 90)),
        (GRID_FROM_0_TO_360, "-10,0,5,90", Window(-10, 0, 15, 90)),
        (FIJI_GRID, "-180,-30,-170,0", Window(4, 0, 2, 3)),
        # The projection's origin, 10 E 52 N, is at x = 4321000, y = 3210000.
        (LAEA_GRID, "9.99,51.99,10.01,52.01", Window(31, 29, 2, 1)),
        (LAEA_GRID, "-180,-90,180,90", Window(0, 0, 100, 100)),
        (MOLLWEIDE_GRID, "-0.5,-0.5,0.5,0.5", Window(180, 90, 2, 2)),
    ],
)
def test_bbox_snaps_outward_to_whole_cells(grid, bbox, window):
    assert grid.get_window(BBox.parse(bbox)) == window


@pytest.mark.parametrize(
    ("bbox", "cause"),
    [
        ("11,45,5,48", "reversed"),
        ("5,48,11,45", "reversed"),
        ("5,45,5,48", "no width"),
        ("5,45,11", "four numbers"),
        ("a,b,c,d", "four numbers"),
        ("nan,45,11,48", "outside"),
        ("4000000,2000000,4100000,2100000", "outside"),
        ("5,45,11,48", "off the grid, which covers 176,-19,-178,-16"),
    ],
)
def test_invalid_bbox_is_rejected_with_its_cause(bbox, cause):
    with pytest.raises(MaskSDMError, match=cause):
        FIJI_GRID.get_window(BBox.parse(bbox))


@given(st.sampled_from([GLOBAL_GRID, GRID_FROM_0_TO_360, FIJI_GRID, LAEA_GRID]), st.data())
def test_cell_centre_is_located_in_that_cell(grid, data):
    row = np.array([data.draw(st.integers(0, grid.height - 1))])
    column = np.array([data.draw(st.integers(0, grid.width - 1))])
    lon, lat = grid.get_cell_centres(row, column)
    assert abs(lon) <= 180
    assert grid.locate_cells(lon, lat) == (row, column)


def test_points_off_the_grid_have_no_cell():
    rows, columns = FIJI_GRID.locate_cells(
        np.array([175.9, -177.9, np.nan, 177]), np.array([-17, -17, 0, -15])
    )
    assert rows.tolist() == columns.tolist() == [-1] * 4

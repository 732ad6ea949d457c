import numpy as np
import pytest
from affine import Affine
from pyproj import Geod
from rasterio.crs import CRS

from masksdm.rasters.geodesy import compute_cell_areas, create_proximity_test
from masksdm.rasters.grid import LON_LAT, Grid, create_transformer


@pytest.mark.parametrize("lat", [0, 70])
@pytest.mark.parametrize(
    ("crs", "cell_size"),
    [
        ("EPSG:4326", 1 / 120),
        ("EPSG:4326", 5),
        ("EPSG:3857", 50_000),
        ("EPSG:3035", 1000),
        ("ESRI:54052", 20_000),
    ],
)
def test_cell_areas_match_pyproj(crs, cell_size, lat):
    crs = CRS.from_string(crs)
    x, y = create_transformer(LON_LAT, crs).transform(15, lat)
    grid = Grid(crs, Affine(cell_size, 0, x, 0, -cell_size, y + 2 * cell_size), 2, 2)
    steps = np.linspace(0, 1, 50)
    columns = 1 + np.concatenate([steps, np.ones(50), 1 - steps, np.zeros(50)])
    rows = 1 + np.concatenate([np.zeros(50), steps, np.ones(50), 1 - steps])
    outline = create_transformer(crs, LON_LAT).transform(*(grid.transform @ (columns, rows)))
    expected = abs(Geod(ellps="WGS84").polygon_area_perimeter(*outline)[0]) / 1e6
    assert compute_cell_areas(grid, np.array([0, 1]), np.array([0, 1]))[1] == pytest.approx(
        expected, rel=1e-3
    )


def test_proximity_extends_across_the_antimeridian():
    is_near = create_proximity_test(np.array([179.8]), np.array([0.0]), 100)
    assert is_near(np.array([-179.5, -179.2]), np.zeros(2)).tolist() == [True, False]

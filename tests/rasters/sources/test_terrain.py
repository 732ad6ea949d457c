import numpy as np
import pyproj
import pytest
from affine import Affine

from helpers import create_stack, read_full_layer, write_raster
from masksdm.common import MaskSDMError
from masksdm.rasters.sources import terrain


def write_inclined_plane(path, crs, transform, slope, aspect):
    """Write a plane that is defined in a local_crs projection with true distances and bearings."""
    rows, columns = np.indices((9, 9)) + 0.5
    x, y = transform @ (columns, rows)
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x[4, 4], y[4, 4])
    local_crs = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +ellps=WGS84"
    east, north = pyproj.Transformer.from_crs(crs, local_crs, always_xy=True).transform(x, y)
    downhill_distance = east * np.sin(np.radians(aspect)) + north * np.cos(np.radians(aspect))
    heights = 2000 - np.tan(np.radians(slope)) * downhill_distance
    heights[2, 3] = np.nan
    return write_raster(path, heights, crs=crs, transform=transform)


@pytest.mark.parametrize("aspect", [40, 90, 200])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(0.001, 0, 20, 0, -0.001, 0)),
        ("EPSG:4326", Affine(0.001, 0, 179.995, 0, -0.001, 70)),
        ("EPSG:4326", Affine(0.001, 0, 20, 0, 0.001, -45)),
        ("EPSG:3857", Affine(90, 0, 1e6, 0, -90, 9e6)),
        ("ESRI:54009", Affine(90, 0, 8e6, 0, -90, 6e6)),
    ],
    ids=["equator", "70 north across 180", "south-up", "Mercator", "Mollweide"],
)
def test_inclined_plane_has_its_true_slope_and_aspect_on_any_grid(
    tmp_path, monkeypatch, crs, transform, aspect
):
    monkeypatch.setattr(terrain, "STRIP_CELLS", 20)
    elevation = write_inclined_plane(tmp_path / "elev.tif", crs, transform, 25, aspect)
    stack = create_stack(tmp_path / "stack", elevation, derive=["slope", "aspect"])
    is_land = stack.read_land_mask(stack.grid.full_window)
    assert is_land.sum() == 80
    np.testing.assert_allclose(read_full_layer(stack, "slope")[is_land], 25, atol=0.02)
    np.testing.assert_allclose(read_full_layer(stack, "aspect")[is_land], aspect, atol=0.05)


def test_slope_is_derived_at_source_resolution_and_flat_ground_has_no_aspect(tmp_path):
    ridges = np.tile([30.0, 60, 30, 0], (16, 4))
    ridges[:, 9:] = 30
    georeference = {"crs": "EPSG:32632", "west": 500_000, "north": 5e6, "size": 30}
    elevation = write_raster(tmp_path / "elev.tif", ridges, **georeference)
    stack = create_stack(
        tmp_path / "stack", elevation, resolution=120.0, derive=["slope", "aspect"]
    )
    assert read_full_layer(stack, "slope")[1, [1, 3]] == pytest.approx([22.5, 0], abs=0.1)
    assert np.isnan(read_full_layer(stack, "aspect")[1, 3])


def test_deriving_requires_an_elevation_layer(tmp_path):
    with pytest.raises(MaskSDMError, match="needs a layer called elevation"):
        create_stack(
            tmp_path / "stack", write_raster(tmp_path / "a.tif", [[1.0]]), derive=["slope"]
        )

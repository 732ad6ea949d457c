import numpy as np
import pyproj
import pytest
from affine import Affine

from helpers import create_stack, read_full_layer, sample_layer, write_raster
from masksdm.rasters.alignment import align, warping

NAN = np.nan


def test_coarsening_averages_numbers_and_takes_the_mode_of_classes(output_directory):
    base = write_raster("base.tif", [[0.0, 0, 0]], size=2)
    fine = write_raster("fine.tif", [[1, 1, 4, NAN, NAN, NAN], [1, 9, 4, 7, NAN, NAN]])
    stack = create_stack(
        output_directory, base, fine, {"path": fine, "name": "cover", "categorical": True}
    )
    np.testing.assert_array_equal(read_full_layer(stack, "fine"), [[3, 5, NAN]])
    np.testing.assert_array_equal(read_full_layer(stack, "cover"), [[1, 4, NAN]])


def test_refining_interpolates_numbers_and_preserves_the_extent_of_nodata(output_directory):
    base = write_raster("base.tif", np.zeros((2, 8)), size=0.5)
    stack = create_stack(output_directory, base, write_raster("coarse.tif", [[0, 4, NAN, 8]] * 2))
    np.testing.assert_array_equal(read_full_layer(stack, "coarse")[0], [0, 1, 3, 4, NAN, NAN, 8, 8])


def test_aspect_is_never_averaged(output_directory):
    aspect = write_raster("aspect.tif", [[359.0, 1], [1, 359]])
    assert read_full_layer(create_stack(output_directory, aspect, resolution=2), "aspect")[
        0, 0
    ] in (1, 359)


@pytest.mark.parametrize("factor", [1, 3])
def test_grid_shifted_by_rounding_error_preserves_peaks_and_nodata(output_directory, factor):
    values = np.zeros((5, 5))
    values[1, 3], values[3, 1] = 9, NAN
    fine = np.kron(values, np.ones((factor, factor)))
    shifted = write_raster("b.tif", fine, west=-5e-4, north=10.0005, size=1 / factor)
    stack = create_stack(output_directory, write_raster("a.tif", np.zeros((5, 5))), shifted)
    np.testing.assert_allclose(read_full_layer(stack, "b"), values, atol=1e-6)


def test_south_up_raster_is_flipped(output_directory):
    layer = write_raster("a.tif", [[1.0], [2], [3]], transform=Affine(1, 0, 5, 0, 1, 40))
    stack = create_stack(output_directory, layer)
    assert read_full_layer(stack, "a").ravel().tolist() == [3, 2, 1]
    assert sample_layer(stack, "a", 5.5, 40.5) == 1


def test_longitudes_from_0_align_with_longitudes_from_minus_180(output_directory):
    east = write_raster("east.tif", [np.arange(0.5, 360)], west=0)
    standard = write_raster("standard.tif", [np.arange(-179.5, 180)], west=-180)
    stack = create_stack(output_directory, standard, east, bbox="178,9,-178,10")
    assert read_full_layer(stack, "standard").tolist() == [[178.5, 179.5, -179.5, -178.5]]
    assert read_full_layer(stack, "east").tolist() == [[178.5, 179.5, 180.5, 181.5]]
    assert read_full_layer(
        create_stack(output_directory, standard, east, bbox="-2,9,1,10"), "east"
    ).tolist() == [[358.5, 359.5, 0.5]]


def write_projected_longitudes(crs, size):
    """Write a raster over Europe whose value in each cell is the cell's longitude."""
    x, y = np.meshgrid(np.arange(-1e6, 4e6, size) + size / 2, np.arange(8e6, 3e6, -size) - size / 2)
    lon, _ = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    return write_raster("projected.tif", lon, west=-1e6, north=8e6, size=size, crs=crs)


@pytest.mark.parametrize("crs", ["ESRI:54009", "ESRI:54052"], ids=["Mollweide", "Homolosine"])
@pytest.mark.parametrize("size", [10_000, 100_000], ids=["finer", "coarser"])
def test_projected_layers_are_positioned_correctly_for_any_block_size(
    output_directory, monkeypatch, crs, size
):
    base = write_raster("base.tif", np.zeros((40, 50)), north=60, size=0.5)
    layers = base, write_projected_longitudes(crs, size)
    unsplit = read_full_layer(create_stack(output_directory, *layers), "projected")
    np.testing.assert_allclose(unsplit, np.tile(np.arange(0.25, 25, 0.5), (40, 1)), atol=0.06)
    monkeypatch.setattr(align, "BLOCK_WIDTH", 17)
    monkeypatch.setattr(warping, "MAX_SOURCE_CELLS", 8000)
    np.testing.assert_allclose(
        read_full_layer(create_stack(output_directory, *layers), "projected"), unsplit, atol=1e-5
    )

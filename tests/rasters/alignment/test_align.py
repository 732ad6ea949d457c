import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

from helpers import create_stack, read_full_layer, sample_layer, write_raster
from masksdm.common import MaskSDMError

NAN = np.nan


def test_first_layer_defines_the_grid_and_the_default_land_mask(output_directory):
    first, second = write_raster("a.tif", [[1, NAN, NAN]]), write_raster("b.tif", [[NAN, 2, NAN]])
    full = write_raster("c.tif", np.ones((8, 8)), west=-2, north=12)
    stack = create_stack(output_directory, first, full)
    assert (stack.grid.transform, stack.grid.width) == (Affine(1, 0, 0, 0, -1, 10), 3)
    assert stack.read_land_mask(stack.grid.full_window).tolist() == [[True, False, False]]
    stack = create_stack(output_directory, first, full, land="c")
    assert stack.read_land_mask(stack.grid.full_window).all()
    stack = create_stack(output_directory, first, second, land="any")
    assert stack.read_land_mask(stack.grid.full_window).tolist() == [[True, True, False]]


def test_colour_table_or_recipe_marks_a_layer_categorical_and_a_scenario_inherits_it(
    output_directory, tmp_path
):
    codes = np.uint8([[10, 10], [10, 80]])
    coloured, plain = write_raster("coloured.tif", codes), write_raster("plain.tif", codes)
    with rasterio.open(coloured, "r+") as raster:
        raster.write_colormap(1, {10: (0, 99, 0, 255), 80: (0, 0, 99, 255)})
    stack = create_stack(output_directory, coloured, plain, resolution=2, categorical=["Plain"])
    assert read_full_layer(stack, "coloured") == read_full_layer(stack, "plain") == 10
    assert read_full_layer(create_stack(tmp_path / "scenario", plain, base=stack), "plain") == 10


def test_nan_and_nodata_from_file_and_recipe_are_missing_but_0_and_255_are_valid(output_directory):
    layer = write_raster("a.tif", [[-1, NAN, 0, 255], [-7, 6, 0, 255]], nodata=-1)
    stack = create_stack(output_directory, {"path": layer, "nodata": -7}, resolution=(1, 2))
    np.testing.assert_array_equal(read_full_layer(stack, "a"), [[NAN, 6, 0, 255]])


def test_scale_and_offset_tags_are_applied(output_directory):
    packed = write_raster("bio1.tif", np.uint16([[2937]]), scale=(0.1, -273.15))
    assert read_full_layer(create_stack(output_directory, packed), "bio_1") == pytest.approx(20.55)


def test_stack_can_have_a_different_crs_than_its_sources(output_directory):
    layer = write_raster("a.tif", np.tile(np.arange(0.05, 20, 0.1), (200, 1)), north=60, size=0.1)
    stack = create_stack(
        output_directory, layer, crs="EPSG:3035", resolution=5000, bbox=[5, 45, 11, 48]
    )
    assert (stack.grid.crs.to_epsg(), stack.grid.resolution) == (3035, (5000, 5000))
    assert sample_layer(stack, "a", 7, 46) == pytest.approx(7, abs=0.04)


def test_layers_are_tiled_geotiffs_with_metadata_in_the_manifest(output_directory):
    layer = create_stack(output_directory, write_raster("phh2o_0-5cm_mean.tif", [[60.0]])).layers[
        "phh2o"
    ]
    assert (layer.group, layer.units, layer.depth) == ("soilgrids", "pH x 10", "0-5 cm")
    assert (layer.source, layer.source_resolution) == ("phh2o_0-5cm_mean.tif", [1, 1])
    with rasterio.open(output_directory / "phh2o.tif") as raster:
        assert (raster.block_shapes, raster.descriptions) == ([(128, 128)], ("phh2o",))


@pytest.mark.parametrize(
    ("write_layers", "message"),
    [
        (lambda: [write_raster("a.tif", [[1.0]], crs=None)], 'crs = "EPSG:4326"'),
        (lambda: [write_raster("bio1.tif", [[111.0]])], "scale = 0.1"),
        (lambda: [write_raster("bio1.tif", [[270.0, 290]])], "offset = -273.15"),
        (lambda: [write_raster("phh2o.tif", [[6.2]])], "scale = 10"),
        (lambda: [write_raster("clay.tif", [[35.0]])], "suggest other units"),
        (lambda: [write_raster("bio.tif", np.ones((2, 1, 1)))], "bands without names"),
        (lambda: [write_raster("bio1.tif", [[1.0]], names=["bio2"])], "but its band as bio_2"),
        (
            lambda: [write_raster(name, [[1.0]]) for name in ("bio1.tif", "bio_01.tif")],
            "both bio_1",
        ),
        (lambda: [write_raster("latitude.tif", [[1.0]])], "reserved for coordinates"),
        (
            lambda: [write_raster(f"a{west}.tif", [[1.0]], west=west) for west in (0, 50)],
            "a50 .* no value",
        ),
        (lambda: [write_raster("a.tif", [[1.0]], north=5e6)], "projected CRS"),
        (lambda: [write_raster("a.tif", [[1.0]], crs='LOCAL_CS["Unknown"]')], "has no CRS"),
        (lambda: [write_raster("aspect.tif", [[-1.0, 90]])], "nodata = -1 "),
        (
            lambda: [write_raster("a_diff.tif", [[[1]], [[2.0]]], names=["bio1", "bio2"])],
            "no longer",
        ),
        (lambda: [__file__], "not a raster"),
    ],
)
def test_invalid_or_ambiguous_input_is_rejected(output_directory, write_layers, message):
    with pytest.raises(MaskSDMError, match=message):
        create_stack(output_directory, *write_layers())
    assert not output_directory.exists()


def test_resolution_in_metres_is_rejected_for_a_geographic_grid(output_directory):
    with pytest.raises(MaskSDMError, match="units of the CRS: degrees"):
        create_stack(output_directory, write_raster("a.tif", np.ones((9, 200))), resolution=100)

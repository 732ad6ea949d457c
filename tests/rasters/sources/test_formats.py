"""Rasters as they are published: archives, formats other than GeoTIFF, and damaged files."""

import zipfile

import netCDF4
import numpy as np
import pytest
import rasterio
import rasterio.shutil

from helpers import create_stack, sample_layer, write_raster
from masksdm.common import MaskSDMError
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.sources.recipe import create_recipe, read_recipe
from masksdm.rasters.stack import Stack

VALUES = np.arange(1200.0).reshape(30, 40)


DRIVERS = {"asc": "AAIGrid", "bil": "EHdr", "grd": "RRASTER", "bsq": "ENVI", "nc": "netCDF"}


@pytest.fixture(autouse=True)
def _create_input_directory(tmp_path):
    (tmp_path / "in").mkdir()


def write_in_format(suffix):
    rasterio.shutil.copy(
        write_raster("plain.tif", VALUES), f"in/bio12.{suffix}", driver=DRIVERS[suffix]
    )


@pytest.mark.parametrize("suffix", ["asc", "bil", "grd"])
@pytest.mark.parametrize("pattern", ["in", "in/*", "in.zip", "in.zip/deep/bio*"])
def test_directory_or_archive_expands_to_its_rasters_without_sidecars(
    tmp_path, output_directory, suffix, pattern
):
    write_in_format(suffix)
    with zipfile.ZipFile("in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "in").iterdir():
            archive.write(path, f"deep/{path.name}")
            archive.writestr(f"__MACOSX/deep/._{path.name}", "")
    align_stack(create_recipe([pattern]), output_directory)
    stack = Stack(output_directory)
    assert (list(stack.layers), sample_layer(stack, "bio_12", 2.5, 8.5)) == (["bio_12"], 42)


@pytest.mark.parametrize("suffix", DRIVERS)
def test_truncated_file_is_rejected_in_any_format(tmp_path, output_directory, suffix):
    write_in_format(suffix)
    data_path = tmp_path / f"in/bio12.{suffix.replace('grd', 'gri')}"
    data_path.write_bytes(data_path.read_bytes()[: int(0.6 * data_path.stat().st_size)])
    with pytest.raises(MaskSDMError, match="truncated"):
        align_stack(create_recipe(["in"]), output_directory)


def test_netcdf_may_be_south_up_from_0_to_360_with_several_packed_variables(output_directory):
    with netCDF4.Dataset("climate.nc", "w") as file:
        for name, units, centres in (
            ("lat", "north", np.arange(-85, 90, 10)),
            ("lon", "east", np.arange(5, 360, 10)),
        ):
            file.createDimension(name, len(centres))
            axis = file.createVariable(name, "f8", [name])
            axis[:], axis.units = centres, f"degrees_{units}"
        file.createDimension("bound", 2)
        file.createVariable("lat_bnds", "f8", ["lat", "bound"])[:] = 0
        for name, scale in ("bio12", 10), ("bio1", 0.1):
            layer = file.createVariable(name, "i2", ["lat", "lon"])
            layer.scale_factor, layer[:] = scale, 0
            layer[13, 25] = 120 * scale
    stack = create_stack(output_directory, "climate.nc")
    assert [sample_layer(stack, name, -105, 45) for name in ("bio_1", "bio_12")] == pytest.approx(
        [12, 1200]
    )


def test_fixes_rename_or_skip_files_and_bands_of_a_directory(tmp_path, output_directory):
    for depth in 1, 3:
        write_raster(f"in/CLYPPT_M_sl{depth}.tif", [[10.0 * depth]])
    write_raster("in/climate.tif", [[[95.0]], [[800.0]]], names=["bio1", "bio12"])
    (tmp_path / "r.toml").write_text("""
        layers = [{path = "in"}]
        fixes = [
            {path = "in/*sl3*", name = "clay_15cm"},
            {path = "in/climate.tif", band = "bio1", scale = 0.1},
            {path = "in/climate.tif", band = 2, skip = true},
        ]""")
    align_stack(read_recipe(tmp_path / "r.toml"), output_directory)
    stack = Stack(output_directory)
    values = {name: sample_layer(stack, name, 0.5, 9.5) for name in stack.layers}
    assert values == {"bio_1": 9.5, "clyppt": 10, "clay_15cm": 30}


def test_climate_layer_of_a_directory_defines_the_land_mask(output_directory):
    write_raster("in/bdod.tif", [[120.0, np.nan]])
    write_raster("in/wc2.1_10m_bio_1.tif", [[9.0, 9]])
    assert align_stack(create_recipe(["in"]), output_directory).land_cell_count == 2

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rio_cogeo import cog_validate

from masksdm.common import StorageError
from masksdm.rasters.bands import Bands, Quantity
from masksdm.rasters.grid import LON_LAT, Grid
from masksdm.rasters.writers.formats import open_map_writer


def write_map(path, values, *, bands=None, tile_size=256):
    grid = Grid(LON_LAT, Affine(0.01, 0, 0, 0, -0.01, 10), *values.shape[1:])
    bands = bands or Bands([Quantity("a", "b")], [f"band {index}" for index in range(len(values))])
    with open_map_writer(
        path, "geotiff", grid, bands=bands, tags={"key": "value"}, tile_size=tile_size
    ) as write_tile:
        for tile in grid.iterate_tiles(tile_size, tile_size):
            write_tile(values[:, *tile.toslices()], tile)
    return path


def create_random_values(*shape):
    return np.random.default_rng(0).random(shape, dtype=np.float32)


@pytest.mark.parametrize(("band_count", "tile_size"), [(1, 256), (3, 16), (33, 128)])
def test_any_tile_size_gives_a_valid_cog_whose_overviews_ignore_nodata(
    tmp_path, band_count, tile_size
):
    values = create_random_values(band_count, 300, 600)
    values[:, :100], values[:, :, ::2] = np.nan, np.nan
    path = write_map(tmp_path / "map.tif", values, tile_size=tile_size)
    assert cog_validate(path, strict=True) == (True, [], [])
    with rasterio.open(path) as dataset, rasterio.open(path, overview_level=0) as overview:
        assert dataset.descriptions == tuple(f"band {index}" for index in range(band_count))
        assert dataset.tags()["key"] == "value"
        assert (dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG") == (band_count <= 32)
        assert dataset.overviews(band_count) == [2, 4]
        np.testing.assert_array_equal(dataset.read(), values)
        expected = (values[:, ::2, 1::2] + values[:, 1::2, 1::2]) / 2
        np.testing.assert_allclose(overview.read(), expected, atol=1e-6)


def test_class_codes_are_not_averaged_in_overviews_or_marked_as_rgb(tmp_path):
    values = np.random.default_rng(0).choice(np.float32([0, 2, np.nan]), (4, 300, 300))
    bands = Bands([Quantity("a", "b", legend={0: "no", 2: "yes"})], list("abcd"), is_bytes=True)
    path = write_map(tmp_path / "map.tif", values, bands=bands)
    with rasterio.open(path) as dataset, rasterio.open(path, overview_level=0) as overview:
        assert {colour.name for colour in dataset.colorinterp} == {"gray", "undefined"}
        stored = dataset.read(masked=True).astype(float).filled(np.nan)
        np.testing.assert_array_equal(stored, values)
        assert np.unique(overview.read()).tolist() == [0, 2, 255]


def erase_first_block(path):
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
        dataset.write(np.full((1, 256, 256), np.nan, np.float32), window=((0, 256), (0, 256)))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-2000])


@pytest.mark.parametrize("corrupt", [erase_first_block, truncate_file])
def test_blocks_that_are_lost_without_an_error_are_detected(tmp_path, monkeypatch, corrupt):
    copy = rasterio.shutil.copy

    def copy_and_corrupt(source, path, **options):
        copy(source, path, **options)
        corrupt(path)

    monkeypatch.setattr(rasterio.shutil, "copy", copy_and_corrupt)
    with pytest.raises(StorageError, match="can't be written"):
        write_map(tmp_path / "map.tif", create_random_values(1, 300, 600))


@pytest.mark.parametrize("max_file_bytes", [100_000, 1_600_000], ids=["tiles", "overviews"])
def test_write_that_the_file_system_rejects_is_a_storage_error(tmp_path, capfd, max_file_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with capfd.disabled(), pytest.raises(StorageError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
        try:
            write_map(tmp_path / "map.tif", create_random_values(1, 300, 600))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(tmp_path) not in str(caught.value)
    assert not list(tmp_path.glob(".*"))


def test_error_in_the_callers_block_is_not_reported_as_a_storage_error(tmp_path):
    grid, bands = Grid(LON_LAT, Affine(1, 0, 0, 0, -1, 10), 1, 1), Bands([Quantity("a", "b")])
    with (
        pytest.raises(ConnectionError),
        open_map_writer(tmp_path / "map.tif", "geotiff", grid, bands=bands, tags={}, tile_size=16),
    ):
        raise ConnectionError
    assert not list(tmp_path.iterdir())

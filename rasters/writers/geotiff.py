"""GeoTIFF output: the tiled layers of a stack, and cloud-optimised maps."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import rasterio.shutil
from rasterio.enums import Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader, DatasetWriter
from rasterio.windows import Window

from masksdm.common import create_sibling_directory, translate_storage_errors
from masksdm.rasters.bands import Bands
from masksdm.rasters.grid import TILE_SIZE, Float32Array, Grid, iterate_tiles
from masksdm.rasters.writers.formats import WriteTile

CREATION_OPTIONS = {
    "driver": "GTiff",
    "tiled": True,
    "blockxsize": TILE_SIZE,
    "blockysize": TILE_SIZE,
    "interleave": "band",
    "compress": "deflate",
    "zlevel": 1,
    "bigtiff": "if_safer",
    "num_threads": "all_cpus",
}
# Sampling a point decodes a whole block of every layer, so a stack has smaller blocks than a map.
STACK_BLOCK_SIZE = TILE_SIZE // 2
# A map with more bands is band-interleaved. It is still a valid COG, but lacks GDAL's LAYOUT tag.
MAX_PIXEL_INTERLEAVED_BANDS = 32
# Verification reads about this many values at a time. GDAL decodes their blocks in parallel.
VERIFICATION_VALUE_COUNT = 2**22


class _ManyBandWriter(DatasetWriter):  # type: ignore[misc]
    """A writer whose cost per tile is linear in the band count.

    For each band of each read or write, rasterio builds and searches the tuple `indexes`, which
    takes eight seconds per tile with 12,000 bands. A range is searched in constant time.
    """

    @property
    def indexes(self) -> range:
        return range(1, self.count + 1)


class _ManyBandReader(DatasetReader):  # type: ignore[misc]
    indexes = _ManyBandWriter.indexes


def create_geotiff(
    path: Path, grid: Grid, *, block_size: int = STACK_BLOCK_SIZE, **options: object
) -> DatasetWriter:
    """Create a tiled GeoTIFF on `grid` and return it, open for writing.

    By default it has one float32 band with NaN as nodata. `options` override those defaults and
    `CREATION_OPTIONS`.
    """
    profile = CREATION_OPTIONS | {
        "crs": grid.crs,
        "transform": grid.transform,
        "width": grid.width,
        "height": grid.height,
        "count": 1,
        "dtype": "float32",
        "nodata": np.nan,
        "blockxsize": block_size,
        "blockysize": block_size,
    }
    with rasterio.Env():
        return _ManyBandWriter(str(path), "w", **profile | options)


@contextmanager
def open_cog_writer(
    path: Path, grid: Grid, *, bands: Bands, tags: Mapping[str, str], tile_size: int
) -> Iterator[WriteTile]:
    """Yield a function that writes tiles to a cloud-optimised GeoTIFF. See `open_map_writer`.

    Tiles go to an uncompressed temporary file, which is copied to `path` with its overviews when
    the block ends. GDAL 3.10's COG driver is not used, because it always interleaves by pixel, so
    its memory use grows with the band count.
    """
    colours = bands.quantities[0].colours if len(bands) == 1 else {}
    # By default, GDAL would mark three or four bands of bytes as an RGB image.
    photometric = "palette" if colours else "minisblack"
    valid_value_count = 0

    def write_tile(values: Float32Array, window: Window) -> None:
        nonlocal valid_value_count
        with translate_storage_errors(directory=path.parent):
            dataset.write(bands.convert_for_storage(values), window=window)
        valid_value_count += values.size - int(np.count_nonzero(np.isnan(values)))

    with ExitStack() as resources:
        with translate_storage_errors(directory=path.parent):
            temporary_path = resources.enter_context(create_sibling_directory(path)) / "tiles.tif"
            dataset = resources.enter_context(
                create_geotiff(
                    temporary_path,
                    grid,
                    block_size=tile_size,
                    count=len(bands),
                    dtype=bands.dtype,
                    nodata=bands.nodata,
                    photometric=photometric,
                    compress="none",
                    sparse_ok=True,
                )
            )
        dataset.descriptions = tuple(bands.names)
        if colours:
            dataset.write_colormap(1, colours)
        yield write_tile
        # The GDAL errors that rasterio raises here have no public base class but Exception.
        with translate_storage_errors(Exception, directory=path.parent):
            dataset.update_tags(**tags)
            overview_count = math.ceil(math.log2(max(grid.width, grid.height) / TILE_SIZE))
            # The mean of two class codes would be a third code that no cell has.
            resampling = Resampling.nearest if bands.legend else Resampling.average
            dataset.build_overviews([2 << level for level in range(overview_count)], resampling)
            dataset.close()
            options = CREATION_OPTIONS | {
                "interleave": "pixel" if len(bands) <= MAX_PIXEL_INTERLEAVED_BANDS else "band",
                "photometric": photometric,
                "predictor": 1 if bands.is_bytes else 3,
            }
            # Deleting a partial copy would free space before the cause of the error is diagnosed.
            with rasterio.Env(GTIFF_DELETE_ON_ERROR=False):
                rasterio.shutil.copy(temporary_path, path, copy_src_overviews=True, **options)
                # rasterio does not report a block that fails to flush, and it may read as nodata.
                is_complete = False
                with suppress(RasterioIOError):
                    is_complete = _count_valid_values(path) == valid_value_count
                if not is_complete:
                    raise OSError("some blocks of the map were lost")


def _count_valid_values(path: Path) -> int:
    """Decode every full-resolution block of `path`, and count the values that are not nodata."""
    count = 0
    with _ManyBandReader(str(path), num_threads="all_cpus") as dataset:
        cells_per_block = min(dataset.width, TILE_SIZE) * min(dataset.height, TILE_SIZE)
        blocks_per_read = VERIFICATION_VALUE_COUNT // cells_per_block
        band_count = min(dataset.count, blocks_per_read)
        window_width = TILE_SIZE * (blocks_per_read // band_count)
        for start in range(0, dataset.count, band_count):
            band_numbers = list(dataset.indexes[start : start + band_count])
            for window in iterate_tiles(Window(0, 0, dataset.width, dataset.height), window_width):
                values = dataset.read(band_numbers, window=window)
                count += int(np.count_nonzero(~np.isnan(values) & (values != dataset.nodata)))
    return count

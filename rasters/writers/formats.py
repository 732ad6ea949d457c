"""The file formats of maps, and the writer for each."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from rasterio.windows import Window

from masksdm.rasters.bands import Bands
from masksdm.rasters.grid import Float32Array, Grid

MapFormat = Literal["geotiff", "netcdf"]
# Writes values of shape (band_count, row_count, column_count), with NaN as nodata, to a window.
WriteTile = Callable[[Float32Array, Window], None]


def open_map_writer(
    path: Path,
    file_format: MapFormat,
    grid: Grid,
    *,
    bands: Bands,
    tags: Mapping[str, str],
    tile_size: int,
) -> AbstractContextManager[WriteTile]:
    """Return a context manager that yields `write_tile(values, window)` and completes the file.

    Call `write_tile` from one thread at a time, at most once for each tile. Tiles that are never
    written read as nodata.

    Args:
        path: The file to create. The write is not atomic: see `write_atomically`.
        file_format: A cloud-optimised GeoTIFF or a CF NetCDF file.
        grid: The map's grid. Windows are relative to it.
        bands: The names, data type and legend of the bands.
        tags: File-level metadata. It is read when the block ends, so it can describe the tiles.
        tile_size: The side of a tile in cells, a multiple of 16. Windows are aligned to it.

    Raises:
        StorageError: The file cannot be written completely.
    """
    # The writers are imported on demand, because the NetCDF library is slow to load.
    if file_format == "netcdf":
        from masksdm.rasters.writers.netcdf import open_netcdf_writer as open_writer
    else:
        from masksdm.rasters.writers.geotiff import open_cog_writer as open_writer
    return open_writer(path, grid, bands=bands, tags=tags, tile_size=tile_size)

"""CF NetCDF output: one variable per quantity, with the dimensions species, y and x."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pyproj
from rasterio.windows import Window

from masksdm.common import normalize_variable_name, translate_storage_errors
from masksdm.rasters.bands import Bands, Quantity
from masksdm.rasters.grid import Float32Array, Grid
from masksdm.rasters.writers.formats import WriteTile

# The NetCDF library is not thread-safe, even across different files.
_NETCDF_LOCK = threading.Lock()
# Tiles consist of whole chunks, so the chunk cache can be small.
CHUNK_CACHE_BYTES = 2**20
# With small tiles, several species share a chunk of up to this many values.
MAX_SHARED_CHUNK_VALUES = 2**16


@contextmanager
def open_netcdf_writer(
    path: Path, grid: Grid, *, bands: Bands, tags: Mapping[str, str], tile_size: int
) -> Iterator[WriteTile]:
    """Yield a function that writes tiles to a CF NetCDF file. See `open_map_writer`."""
    with _NETCDF_LOCK, translate_storage_errors(RuntimeError, directory=path.parent):
        dataset = netCDF4.Dataset(path, "w")
    try:
        with _NETCDF_LOCK, translate_storage_errors(RuntimeError, directory=path.parent):
            chunk_sizes = _add_coordinates(dataset, grid, bands, tile_size)
            variables = [
                _add_variable(dataset, quantity, bands, chunk_sizes)
                for quantity in bands.quantities
            ]

        def write_tile(values: Float32Array, window: Window) -> None:
            arrays = np.split(bands.convert_for_storage(values), len(variables))
            with _NETCDF_LOCK, translate_storage_errors(RuntimeError, directory=path.parent):
                for variable, array in zip(variables, arrays, strict=True):
                    variable[..., *window.toslices()] = array if bands.species else array[0]

        yield write_tile
        with _NETCDF_LOCK, translate_storage_errors(RuntimeError, directory=path.parent):
            dataset.setncatts({"Conventions": "CF-1.8", **tags})
            dataset.close()
    except BaseException:
        # On a full disk the library cannot close the file, and an open file keeps its disk space
        # even after it is deleted.
        os.truncate(path, 0)
        with _NETCDF_LOCK, suppress(RuntimeError):
            dataset.close()
        os.truncate(path, 0)
        raise


def _add_coordinates(
    dataset: netCDF4.Dataset, grid: Grid, bands: Bands, tile_size: int
) -> dict[str, int]:
    """Add the CRS, dimensions and coordinate variables. Return the chunk size by dimension."""
    crs, chunk_sizes = pyproj.CRS(grid.crs.to_wkt()), {}
    # GDAL needs its GeoTransform attribute to georeference a map that is one cell wide.
    geotransform = " ".join(map(repr, grid.transform.to_gdal()))
    dataset.createVariable("crs", "i4").setncatts(crs.to_cf() | {"GeoTransform": geotransform})
    if bands.species:
        dataset.createDimension("species", len(bands.species))
        species = dataset.createVariable("species", str, ["species"])
        species[:], species.long_name = np.array(bands.species, dtype=object), "species"
        chunk_sizes["species"] = min(
            len(bands.species), max(1, MAX_SHARED_CHUNK_VALUES // tile_size**2)
        )
    axis_attributes = {attributes["axis"]: attributes for attributes in crs.cs_to_cf()}
    for name, centres in zip("yx", grid.axes, strict=True):
        dataset.createDimension(name, len(centres))
        coordinate = dataset.createVariable(name, "f8", [name])
        coordinate[:] = centres
        coordinate.setncatts(axis_attributes[name.upper()])
        chunk_sizes[name] = min(tile_size, len(centres))
    return chunk_sizes


def _add_variable(
    dataset: netCDF4.Dataset, quantity: Quantity, bands: Bands, chunk_sizes: dict[str, int]
) -> "netCDF4.Variable[Any]":
    name = normalize_variable_name(quantity.name)
    # Quantities can be named after a user's groups or scenarios, so "x" is a possible name.
    while name in dataset.variables:
        name += "_"
    variable: netCDF4.Variable[Any] = dataset.createVariable(
        name,
        bands.dtype,
        list(chunk_sizes),
        compression="zlib",
        complevel=1,
        chunksizes=list(chunk_sizes.values()),
        fill_value=bands.nodata,
        chunk_cache=CHUNK_CACHE_BYTES,
    )
    variable.setncatts(
        {"long_name": quantity.description, "grid_mapping": "crs", "coordinates": "crs"}
    )
    if quantity.legend:
        variable.flag_values = np.array(list(quantity.legend), dtype=bands.dtype)
        variable.flag_meanings = " ".join(map(normalize_variable_name, quantity.legend.values()))
    else:
        variable.units = quantity.units
    return variable

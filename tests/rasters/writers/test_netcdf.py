import numpy as np
import xarray
from affine import Affine

from masksdm.rasters.bands import Bands, Quantity
from masksdm.rasters.grid import LON_LAT, Grid
from masksdm.rasters.writers.formats import open_map_writer


def test_each_quantity_is_a_variable_over_species_and_coordinates(tmp_path):
    grid, path = Grid(LON_LAT, Affine(1, 0, 5, 0, -1, 50), 2, 20), tmp_path / "map.nc"
    bands = Bands([Quantity("mean", "the mean"), Quantity("x", "a name clash")], ["ash", "oak"])
    values = np.arange(160, dtype=np.float32).reshape(4, 2, 20)
    with open_map_writer(
        path, "netcdf", grid, bands=bands, tags={"key": "value"}, tile_size=16
    ) as write_tile:
        for tile in grid.iterate_tiles(16, 16):
            write_tile(values[:, *tile.toslices()], tile)
    with xarray.open_dataset(path) as dataset:
        assert dataset.attrs["key"] == "value"
        assert dataset["mean"].sel(species="oak", y=48.5, x=24.5) == 79
        np.testing.assert_array_equal(dataset["x_"], values[2:])

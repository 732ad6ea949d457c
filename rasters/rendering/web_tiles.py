"""Web Mercator tiles, and the mapping from their pixels to the cells of a grid."""

import math
from dataclasses import dataclass
from functools import lru_cache

import morecantile
import numpy as np
from numpy.typing import NDArray
from rasterio.crs import CRS

from masksdm.common import MaskSDMError
from masksdm.rasters.grid import LON_LAT, Grid, Indices, create_transformer

TILE_MATRIX_SET = morecantile.tms.get("WebMercatorQuad")
TILE_PIXELS, MAX_ZOOM = 256, 22
_MERCATOR_TO_LON_LAT = create_transformer(CRS.from_epsg(3857), LON_LAT)


@dataclass(frozen=True)
class TilePixels:
    """The grid cells that the pixels of one web tile show.

    Attributes:
        rows: The row of each distinct cell, in row-major order, shape (cell_count,).
        columns: The column of each distinct cell, shape (cell_count,).
        cell_indices: Each pixel's index into `rows` and `columns`, or -1 off the grid, shape
            (TILE_PIXELS, TILE_PIXELS).
    """

    rows: Indices
    columns: Indices
    cell_indices: NDArray[np.int32]

    def map_cells_to_pixels(self, cell_values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the image of `cell_values`, shape (cell_count,), with NaN off the grid."""
        return np.append(cell_values, np.float32("nan"))[self.cell_indices]


@dataclass(frozen=True)
class WebTile:
    """The address of an XYZ tile. The constructor raises `MaskSDMError` if it is out of range."""

    z: int
    x: int
    y: int

    def __post_init__(self) -> None:
        if not (
            0 <= self.z <= MAX_ZOOM and 0 <= min(self.x, self.y) <= max(self.x, self.y) < 2**self.z
        ):
            raise MaskSDMError(
                f"There is no tile {self.z}/{self.x}/{self.y}. z ranges from 0 to {MAX_ZOOM}, and "
                "x and y from 0 to 2^z - 1."
            )


@lru_cache(maxsize=64)
def locate_tile_pixels(tile: WebTile, grid: Grid) -> TilePixels:
    """Return the cell of `grid` under the centre of each pixel of `tile`. Nothing is averaged."""
    bounds = TILE_MATRIX_SET.xy_bounds(morecantile.Tile(tile.x, tile.y, tile.z))
    offsets = (np.arange(TILE_PIXELS) + 0.5) / TILE_PIXELS * (bounds.right - bounds.left)
    axes = _MERCATOR_TO_LON_LAT.transform(bounds.left + offsets, bounds.top - offsets)
    rows, columns = grid.locate_cells(*np.meshgrid(*axes))
    cell_ids, inverse = np.unique((rows * grid.width + columns)[rows >= 0], return_inverse=True)
    cell_indices = np.full(rows.shape, -1, dtype=np.int32)
    cell_indices[rows >= 0] = inverse
    return TilePixels(cell_ids // grid.width, cell_ids % grid.width, cell_indices)


def compute_max_zoom(grid: Grid) -> int:
    """Return the lowest zoom level at which a cell of `grid` spans at least 16 pixels."""
    return min(max(math.ceil(math.log2(360 / TILE_PIXELS * 16 / grid.cell_degrees)), 0), MAX_ZOOM)

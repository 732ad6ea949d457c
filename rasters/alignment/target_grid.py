"""The grid of a new stack: the first layer's grid, with the changes that the recipe requests."""

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from masksdm.common import MaskSDMError, TooLargeError
from masksdm.rasters.grid import (
    BBox,
    Coordinates,
    Grid,
    create_transformer,
    snap_outward,
    transform_finite_points,
)
from masksdm.rasters.sources.recipe import Recipe
from masksdm.rasters.sources.source import Source, compute_cell_size, parse_crs

# A global grid at 250 m has 15 billion cells.
MAX_CELLS = 20_000_000_000
# A larger resolution in a geographic CRS was probably meant in metres.
MAX_CELL_DEGREES = 10


def create_target_grid(recipe: Recipe, first_source: Source) -> Grid:
    """Return the north-up grid of `first_source`, with the recipe's CRS, resolution and bbox.

    Raises:
        TooLargeError: The grid would have more than `MAX_CELLS` cells.
        MaskSDMError: The CRS, resolution or bbox does not suit `first_source`.
    """
    crs = first_source.crs if recipe.crs is None else parse_crs(recipe.crs)
    bbox = None if recipe.bbox is None else BBox.parse(recipe.bbox)
    resolution = recipe.resolution
    cell_size = (resolution, resolution) if isinstance(resolution, float) else resolution
    dataset, native_cell_size = first_source.dataset, compute_cell_size(first_source)
    x, y = dataset.transform @ np.meshgrid([0, dataset.width], [0, dataset.height])
    origin = float(x.min()), float(y.max())
    if crs == first_source.crs:
        grid = _create_enclosing_grid(crs, x, y, origin, cell_size or native_cell_size)
    else:
        grid = _create_enclosing_grid(first_source.crs, x, y, origin, native_cell_size)
        grid = _reproject_grid(grid.crop(grid.get_window(bbox)) if bbox else grid, crs, cell_size)
    if bbox:
        grid = grid.crop(grid.get_window(bbox))
    if grid.height * grid.width > MAX_CELLS:
        raise TooLargeError(
            f"The grid would be {grid.width:,} by {grid.height:,} cells, and the limit is "
            f"{MAX_CELLS:,} in total. Give a bbox, or a coarser resolution in the units of the CRS."
        )
    return grid


def _create_enclosing_grid(
    crs: CRS,
    x: Coordinates,
    y: Coordinates,
    origin: tuple[float, float],
    cell_size: tuple[float, float],
) -> Grid:
    """Return the smallest north-up grid around the points that has a cell corner at `origin`."""
    left, right = snap_outward((x - origin[0]) / cell_size[0])
    top, bottom = snap_outward((origin[1] - y) / cell_size[1])
    max_cell_size = MAX_CELL_DEGREES if crs.is_geographic else max(np.ptp(x), np.ptp(y))
    if left >= right or top >= bottom or max(cell_size) > max_cell_size:
        raise MaskSDMError(
            f"Cells of {cell_size[0]:g} are too large for the first layer. Give the resolution in "
            f"the units of the CRS: {'degrees' if crs.is_geographic else crs.linear_units}."
        )
    transform = Affine(cell_size[0], 0, origin[0], 0, -cell_size[1], origin[1])
    return Grid(crs, transform @ Affine.translation(left, top), bottom - top, right - left)


def _reproject_grid(grid: Grid, crs: CRS, cell_size: tuple[float, float] | None) -> Grid:
    """Return a grid in `crs` that encloses `grid`, by default with a similar cell count."""
    x, y = np.meshgrid(
        grid.transform.c + grid.transform.a * np.linspace(0, grid.width, 401),
        grid.transform.f + grid.transform.e * np.linspace(0, grid.height, 401),
    )
    x, y = transform_finite_points(create_transformer(grid.crs, crs), x, y)
    if not len(x):
        raise MaskSDMError(f"The first layer lies outside the area of {crs}. Choose another CRS.")
    default_size = float(f"{np.sqrt(np.ptp(x) * np.ptp(y) / (grid.width * grid.height)):.2g}")
    return _create_enclosing_grid(crs, x, y, (0, 0), cell_size or (default_size, default_size))

"""Slope and aspect, derived from an elevation layer at its native resolution."""

from dataclasses import dataclass

import numpy as np
from pyproj import Geod
from rasterio.windows import Window

from masksdm.common import MaskSDMError, Variable
from masksdm.rasters.catalogue import CATALOGUE, find_catalogue_entry
from masksdm.rasters.grid import (
    LON_LAT,
    Float32Array,
    Float64Array,
    FloatArray,
    create_transformer,
    iterate_tiles,
)
from masksdm.rasters.sources.recipe import LayerRecipe
from masksdm.rasters.sources.source import Source

ELLIPSOID = Geod(ellps="WGS84")
# The number of cells that are derived at a time. Each needs a few dozen temporary values.
STRIP_CELLS = 2**17


@dataclass(frozen=True)
class TerrainSource(Source):
    """A source whose values are the slope or aspect of `elevation`, in degrees."""

    elevation: Source

    def read(self, window: Window) -> FloatArray:
        """Return the derived values in `window`, with NaN where they are undefined."""
        strips = iterate_tiles(window, window.width, max(1, STRIP_CELLS // window.width))
        return np.vstack([self._derive_strip(strip) for strip in strips])

    def _derive_strip(self, window: Window) -> Float32Array:
        padded = Window(window.col_off - 1, window.row_off - 1, window.width + 2, window.height + 2)
        heights = self._read_heights(padded)
        column_rise, row_rise = _compute_column_rise(heights), _compute_column_rise(heights.T).T
        (column_east, column_north), (row_east, row_north) = self._compute_ground_steps(padded)
        with np.errstate(invalid="ignore", divide="ignore"):
            determinant = column_east * row_north - row_east * column_north
            east_gradient = (column_rise * row_north - row_rise * column_north) / determinant
            north_gradient = (row_rise * column_east - column_rise * row_east) / determinant
        gradient_norm = np.hypot(east_gradient, north_gradient)
        if self.variable.name == "slope":
            degrees = np.degrees(np.arctan(gradient_norm))
        else:
            # Aspect is the downhill direction, clockwise from true north. Flat ground has none.
            degrees = np.degrees(np.arctan2(-east_gradient, -north_gradient)) % 360
            degrees[gradient_norm == 0] = np.nan
        return np.where(np.isnan(heights[1:-1, 1:-1]), np.nan, degrees).astype(np.float32)

    def _read_heights(self, window: Window) -> Float64Array:
        """Return the elevation in metres, with NaN outside the raster."""
        inner = window.intersection(Window(0, 0, self.dataset.width, self.dataset.height))
        heights = self.elevation.read(inner).astype(np.float64) * self.elevation.scale
        margins = np.abs(np.subtract(window.toranges(), inner.toranges()))
        return np.pad(heights, margins, constant_values=np.nan)

    def _compute_ground_steps(self, window: Window) -> list[tuple[Float64Array, Float64Array]]:
        """Return the (east, north) metres per column and per row, at each interior cell."""
        rows, columns = np.indices((window.height, window.width)) + 0.5
        x, y = self.dataset.transform @ (columns + window.col_off, rows + window.row_off)
        lon, lat = np.radians(create_transformer(self.crs, LON_LAT).transform(x, y))
        with np.errstate(invalid="ignore"):
            curvature_term = 1 - ELLIPSOID.es * np.sin(lat[1:-1, 1:-1]) ** 2
            parallel_radius = ELLIPSOID.a * np.cos(lat[1:-1, 1:-1]) / np.sqrt(curvature_term)
            meridian_radius = ELLIPSOID.a * (1 - ELLIPSOID.es) / curvature_term**1.5
            return [
                (
                    parallel_radius
                    * ((lon[after] - lon[before] + np.pi) % (2 * np.pi) - np.pi)
                    / 2,
                    meridian_radius * (lat[after] - lat[before]) / 2,
                )
                for before, after in (
                    (np.s_[1:-1, :-2], np.s_[1:-1, 2:]),
                    (np.s_[:-2, 1:-1], np.s_[2:, 1:-1]),
                )
            ]


def _compute_column_rise(heights: Float64Array) -> Float64Array:
    """Return the rise per column at each interior cell (Horn, 1981), skipping NaN neighbours."""
    differences = np.diff(heights, axis=1)
    weights = (~np.isnan(differences)).astype(float)

    def apply_kernel(values: Float64Array) -> Float64Array:
        pair_sums = values[:, :-1] + values[:, 1:]
        return pair_sums[:-2] + 2 * pair_sums[1:-1] + pair_sums[2:]

    with np.errstate(invalid="ignore"):
        return apply_kernel(np.nan_to_num(differences)) / apply_kernel(weights)


def derive_terrain_source(name: str, sources: list[Source]) -> TerrainSource:
    """Return a source for `name`, "slope" or "aspect", derived from the elevation in `sources`.

    Raises:
        MaskSDMError: `sources` has no elevation in metres, or already includes `name`.
    """
    sources_by_name = {source.variable.name: source for source in sources}
    elevation = sources_by_name.get("elevation")
    if elevation is None or not find_catalogue_entry(elevation.variable):
        raise MaskSDMError(f"Deriving {name} needs a layer called elevation, in m. Add one.")
    if name in sources_by_name:
        raise MaskSDMError(
            f"{sources_by_name[name].file_name} already provides {name}. Omit the file, or do not "
            f"derive {name}."
        )
    variable = Variable(name=name, group=CATALOGUE[name].group, units=CATALOGUE[name].units)
    recipe = LayerRecipe(path=elevation.recipe.path, scale=1, offset=0)
    return TerrainSource(
        elevation.dataset, elevation.band, elevation.crs, variable, recipe, elevation
    )

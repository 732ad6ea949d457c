"""Resampling of one source to a grid, by window. The result is independent of the windows."""

import math
from functools import cached_property

import numpy as np
from affine import Affine
from rasterio.enums import Resampling
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from masksdm.rasters.catalogue import CATALOGUE
from masksdm.rasters.grid import (
    Coordinates,
    Float32Array,
    Float64Array,
    FloatArray,
    Grid,
    apply_affine,
    clip_window,
    create_transformer,
    transform_finite_points,
)
from masksdm.rasters.sources.source import Source
from masksdm.rasters.validation.plausibility import ValueValidator

# The maximum number of source cells in memory at a time.
MAX_SOURCE_CELLS = 2**22
# Cell borders that are less than this many source cells apart are treated as identical.
LATTICE_TOLERANCE = 0.01


class Warper:
    """Resamples `source` to `grid`.

    Attributes:
        source: The input band.
        grid: The target grid.
        validators: One validator per input, the first for `source`. All reads go through them.
        resampling: The method, from the recipe, the catalogue or the ratio of the cell sizes.
    """

    def __init__(self, source: Source, grid: Grid) -> None:
        self.source, self.grid = source, grid
        self.validators = [ValueValidator(source)]
        self._to_source_crs = create_transformer(grid.crs, source.crs)
        self._is_same_crs = source.crs == grid.crs
        nested_transform = self._find_nested_transform()
        self._source_transform = nested_transform or source.dataset.transform
        self.resampling = self._select_resampling(is_nested=nested_transform is not None)

    def warp(self, window: Window) -> Float32Array:
        """Return the source on `window` of the grid, in the variable's units, with NaN nodata."""
        values = self._warp_stored_values(window) * self.source.scale + self.source.offset
        return values.astype(np.float32)

    @cached_property
    def coarsening(self) -> float:
        """The number of source cells along the side of the median cell of the grid."""
        columns, rows = np.meshgrid(
            np.linspace(0, self.grid.width - 1, 15), np.linspace(0, self.grid.height - 1, 15)
        )

        def get_source_positions(column_offset: int, row_offset: int) -> Coordinates:
            corners = apply_affine(self.grid.transform, columns + column_offset, rows + row_offset)
            return np.array(
                apply_affine(~self._source_transform, *self._to_source_crs.transform(*corners))
            )

        with np.errstate(invalid="ignore"):
            origins = get_source_positions(0, 0)
            column_step = get_source_positions(1, 0) - origins
            row_step = get_source_positions(0, 1) - origins
            areas = np.abs(column_step[0] * row_step[1] - column_step[1] * row_step[0])
        areas = areas[np.isfinite(areas)]
        return math.sqrt(np.median(areas)) if len(areas) else 1.0

    def _read_source(self, window: Window) -> FloatArray:
        return self.validators[0].read(window)

    def _warp_stored_values(self, window: Window) -> Float64Array:
        target = self.grid.crop(window)
        values = np.full((window.height, window.width), np.nan)
        x, y = self._sample_extent(target)
        # Longitudes may start at -180 or at 0, independently in the source and in the grid.
        for longitude_shift in (0, -360, 360) if self.source.crs.is_geographic else (0,):
            transform = Affine.translation(longitude_shift, 0) @ self._source_transform
            if not len(x) or not (source_window := self._find_source_window(transform, x, y)):
                continue
            if source_window.width * source_window.height > MAX_SOURCE_CELLS and values.size > 1:
                return self._warp_halves(window)
            resampled = self._resample(source_window, transform, target)
            values = np.where(np.isnan(values), resampled, values)
        return values

    def _warp_halves(self, window: Window) -> Float64Array:
        column, row, width, height = window.flatten()
        # Most files are stored in whole rows, so a split between rows is best if the rows align.
        if height > 1 and (self._is_same_crs or height >= width):
            top = Window(column, row, width, height // 2)
            bottom = Window(column, row + top.height, width, height - top.height)
            return np.vstack([self._warp_stored_values(top), self._warp_stored_values(bottom)])
        left = Window(column, row, width // 2, height)
        right = Window(column + left.width, row, width - left.width, height)
        return np.hstack([self._warp_stored_values(left), self._warp_stored_values(right)])

    def _resample(self, window: Window, transform: Affine, target: Grid) -> FloatArray:
        """Warp an in-memory copy of the source's `window`, since GDAL allows one nodata value."""
        stored = self._read_source(window)
        with MemoryFile() as memory_file:
            with memory_file.open(
                driver="GTiff",
                width=window.width,
                height=window.height,
                count=1,
                dtype=stored.dtype,
                crs=self.source.crs,
                transform=transform @ Affine.translation(window.col_off, window.row_off),
                nodata=np.nan,
            ) as dataset:
                dataset.write(stored, 1)
            # By default, GDAL approximates the projection and sizes its kernel per chunk, which
            # would make the result depend on the window.
            with (
                memory_file.open() as dataset,
                WarpedVRT(
                    dataset,
                    crs=target.crs,
                    transform=target.transform,
                    width=target.width,
                    height=target.height,
                    resampling=self.resampling,
                    tolerance=1e-9,
                    XSCALE=1,
                    YSCALE=1,
                    SAMPLE_GRID="YES",
                    SOURCE_EXTRA=2,
                ) as warped_dataset,
            ):
                return np.asarray(warped_dataset.read(1))

    def _sample_extent(self, target: Grid) -> tuple[Coordinates, Coordinates]:
        """Return points in the source's CRS that span `target`.

        Projections have seams, so between different CRSs the interior is sampled too.
        """
        step = math.inf if self._is_same_crs else 4
        columns, rows = np.meshgrid(
            np.linspace(0, target.width, 2 + int(target.width / step)),
            np.linspace(0, target.height, 2 + int(target.height / step)),
        )
        return transform_finite_points(
            self._to_source_crs, *apply_affine(target.transform, columns, rows)
        )

    def _find_source_window(
        self, transform: Affine, x: Coordinates, y: Coordinates
    ) -> Window | None:
        columns, rows = apply_affine(~transform, x, y)
        # The margin covers the kernel and, between CRSs, the space between the sampled points.
        margin = 2 if self._is_same_crs else 2 + math.ceil(4 * self.coarsening)
        return clip_window(
            int(columns.min()) - margin,
            int(rows.min()) - margin,
            math.ceil(columns.max()) + margin,
            math.ceil(rows.max()) + margin,
            shape=self.source.dataset.shape,
        )

    def _find_nested_transform(self) -> Affine | None:
        """Return the source's transform without rounding error, if its cells nest in the grid's.

        A shift of a thousandth of a cell would otherwise spread values into missing cells.
        """
        if not self._is_same_crs or not self.source.dataset.transform.is_rectilinear:
            return None
        grid_to_source = ~self.source.dataset.transform @ self.grid.transform
        rounded = Affine(*(round(term) for term in grid_to_source[:6]))
        corners = np.array([0.0, self.grid.width]), np.array([0.0, self.grid.height])
        errors = np.subtract(
            apply_affine(grid_to_source, *corners), apply_affine(rounded, *corners)
        )
        is_nested = np.abs(errors).max() < LATTICE_TOLERANCE and not rounded.is_degenerate
        return self.grid.transform @ ~rounded if is_nested else None

    def _select_resampling(self, *, is_nested: bool) -> Resampling:
        entry = CATALOGUE.get(self.source.variable.name)
        if method_name := self.source.recipe.resampling or (entry and entry.resampling):
            return Resampling[method_name]
        is_coarsening = self.coarsening > 1.1
        if self.source.variable.categorical:
            return Resampling.mode if is_coarsening else Resampling.nearest
        if is_coarsening:
            return Resampling.average
        return Resampling.nearest if is_nested else Resampling.bilinear

"""Bounding boxes, and the immutable grid that is cropped, tiled and indexed by coordinates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from pyproj import Transformer
from rasterio.crs import CRS
from rasterio.windows import Window, union

from masksdm.common import MaskSDMError

BoolArray = NDArray[np.bool_]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
FloatArray = NDArray[np.floating]
Coordinates = NDArray[np.float64]
Indices = NDArray[np.int64]

LON_LAT = CRS.from_epsg(4326)
TILE_SIZE = 256

# An edge within this many cells of a cell border is on it: 46.16667 is the border at 46 1/6.
EDGE_TOLERANCE = 1e-3
# The tolerance for a point only has to absorb floating-point error.
POINT_TOLERANCE = 1e-7


@dataclass(frozen=True)
class BBox:
    """A bounding box in degrees. `east` exceeds 180 if the box crosses the antimeridian."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def parse(cls, value: str | Sequence[float]) -> "BBox":
        """Return the box for the text "W,S,E,N" or a sequence of those four numbers.

        Raises:
            MaskSDMError: The box is malformed, out of range, reversed or empty.
        """
        text = value if isinstance(value, str) else ",".join(f"{edge:.12g}" for edge in value)

        def create_error(cause: str) -> MaskSDMError:
            return MaskSDMError(f"The bbox '{text}' {cause}. Give W,S,E,N in degrees: 5,45,11,48.")

        try:
            west, south, east, north = (float(edge) for edge in text.split(","))
        except ValueError:
            raise create_error("is not four numbers") from None
        is_longitude_valid = abs(west) <= 180 and -180 <= east <= west + 360
        if not (is_longitude_valid and abs(south) <= 90 and abs(north) <= 90):
            raise create_error("is outside longitudes -180 to 180 and latitudes -90 to 90")
        if south >= north:
            raise create_error("is reversed or empty: its south edge must be below its north edge")
        # Swapped edges, interpreted as crossing the antimeridian, would map the box's complement.
        if 0 < west - east < 180:
            raise create_error(
                "is reversed: west may exceed east only to cross 180 degrees, in a box at "
                "most 180 wide (for a wider one, add 360 to east)"
            )
        if west > east:
            east += 360
        if west == east:
            raise create_error("has no width")
        return cls(west, south, east, north)

    @property
    def edges(self) -> tuple[float, float, float, float]:
        """The west, south, east and north edges, with longitudes from -180 to 180."""
        offset = 360 * math.floor((self.west + 180) / 360 + 1e-6)
        west, east = self.west - offset, self.east - offset
        if east - west > 360 - 1e-6:
            return -180, self.south, 180, self.north
        return west, self.south, east - 360 if east > 180 + 1e-6 else east, self.north

    def __str__(self) -> str:
        return ",".join(f"{edge:g}" for edge in self.edges)


@dataclass(frozen=True)
class Grid:
    """A north-up grid. In a geographic CRS, its columns repeat every 360 degrees."""

    crs: CRS
    transform: Affine
    height: int
    width: int

    def __str__(self) -> str:
        return (
            f"{self.width:,} by {self.height:,} cells of {self.resolution[0]:g} in {self.crs}, "
            f"over {self.bbox}"
        )

    @property
    def full_window(self) -> Window:
        """The window that covers the whole grid."""
        return Window(0, 0, self.width, self.height)

    @property
    def resolution(self) -> tuple[float, float]:
        """The width and height of a cell, in the units of the CRS."""
        return self.transform.a, -self.transform.e

    @property
    def axes(self) -> tuple[Coordinates, Coordinates]:
        """The y coordinate of each row's centre and the x coordinate of each column's centre."""
        return (
            self.transform.f + self.transform.e * (np.arange(self.height) + 0.5),
            self.transform.c + self.transform.a * (np.arange(self.width) + 0.5),
        )

    @cached_property
    def period(self) -> int | None:
        """The number of columns in 360 degrees, or None if that is not an integer."""
        column_count = 360 / self.transform.a
        is_periodic = self.crs.is_geographic and abs(column_count - round(column_count)) < 0.05
        return round(column_count) if is_periodic else None

    @cached_property
    def bbox(self) -> BBox:
        """The bounding box of the grid in longitude and latitude."""
        west, north = self.transform.c, self.transform.f
        east, south = self.transform @ (self.width, self.height)
        if self.crs.is_geographic:
            return BBox(west, south, east, north)
        corners = self._lon_lat_transformer.transform(
            [west, west, east, east], [south, north, south, north], direction="INVERSE"
        )
        # The corners of a world map are outside the projection's domain.
        if not np.isfinite(corners).all():
            return BBox(-180, -90, 180, 90)
        west, south, east, north = self._lon_lat_transformer.transform_bounds(
            west, south, east, north, densify_pts=200, direction="INVERSE"
        )
        return BBox(west, south, east + 360 if east < west else east, north)

    @property
    def cell_degrees(self) -> float:
        """The approximate height of a cell in degrees of latitude."""
        return (self.bbox.north - self.bbox.south) / self.height

    def crop(self, window: Window) -> "Grid":
        """Return the grid of the cells in `window`."""
        transform = self.transform @ Affine.translation(window.col_off, window.row_off)
        return Grid(self.crs, transform, window.height, window.width)

    def iterate_tiles(self, width: int = TILE_SIZE, height: int = TILE_SIZE) -> Iterator[Window]:
        """Yield windows of at most `width` by `height` cells that cover the grid, row by row."""
        return iterate_tiles(self.full_window, width, height)

    def get_window(self, bbox: BBox) -> Window:
        """Return the smallest window of whole cells that covers the part of `bbox` on the grid.

        If `bbox` crosses the seam of a global grid, the window extends past the grid's first or
        last column. `split_wrapped_window` maps such a window back to the grid.

        Raises:
            MaskSDMError: `bbox` is off the grid, or crosses the seam of a grid without a `period`.
        """
        # With the tolerance, a very narrow box along a cell border would snap to an empty window.
        windows = self._find_windows(bbox, EDGE_TOLERANCE) or self._find_windows(bbox, 0)
        if not windows:
            raise MaskSDMError(
                f"The bbox {bbox} is off the grid, which covers {self.bbox}. "
                "Give W,S,E,N in degrees, within that extent."
            )
        if len(windows) > 1 and self.crs.is_geographic:
            if self.period is None:
                raise MaskSDMError(
                    f"The bbox {bbox} includes both sides of a grid whose cell width does not "
                    "divide 360 degrees. Request each side separately."
                )
            windows = {
                wrap_count: Window(window.col_off + wrap_count * self.period, *window.flatten()[1:])
                for wrap_count, window in windows.items()
            }
        return union(*windows.values())

    def split_wrapped_window(self, window: Window) -> Iterator[tuple[Window, slice]]:
        """Yield each part of `window` that is on the grid, with its column slice in `window`."""
        for shift in (-self.period, 0, self.period) if self.period else (0,):
            start = max(window.col_off - shift, 0)
            stop = min(window.col_off + window.width - shift, self.width)
            if start < stop:
                offset = start + shift - window.col_off
                part = Window(start, window.row_off, stop - start, window.height)
                yield part, slice(offset, offset + part.width)

    def locate_cells(self, lon: Coordinates, lat: Coordinates) -> tuple[Indices, Indices]:
        """Return the row and column of each point's cell. Both are -1 for a point off the grid."""
        x, y = self._lon_lat_transformer.transform(lon, lat)
        with np.errstate(invalid="ignore"):
            x_offset = x - self.transform.c + POINT_TOLERANCE * self.transform.a
            if self.crs.is_geographic:
                x_offset %= 360
            columns = np.floor(x_offset / self.transform.a)
            rows = np.floor((y - self.transform.f) / self.transform.e + POINT_TOLERANCE)
        on_grid = (rows >= 0) & (rows < self.height) & (columns >= 0) & (columns < self.width)
        return np.where(on_grid, rows, -1).astype(int), np.where(on_grid, columns, -1).astype(int)

    def get_cell_centres(self, rows: Indices, columns: Indices) -> tuple[Coordinates, Coordinates]:
        """Return the longitude (-180 to 180) and latitude of each cell's centre."""
        x, y = apply_affine(self.transform, columns + 0.5, rows + 0.5)
        lon, lat = self._lon_lat_transformer.transform(x, y, direction="INVERSE")
        with np.errstate(invalid="ignore"):
            return (lon + 180) % 360 - 180, lat

    @cached_property
    def _lon_lat_transformer(self) -> Transformer:
        return create_transformer(LON_LAT, self.crs)

    def _find_windows(self, bbox: BBox, tolerance: float) -> dict[int, Window]:
        """Return the windows of `bbox` shifted by -1, 0 and 1 times 360 degrees, by wrap count."""
        windows = {}
        south, north = max(bbox.south, self.bbox.south), min(bbox.north, self.bbox.north)
        for wrap_count in (-1, 0, 1):
            west = max(bbox.west - 360 * wrap_count, self.bbox.west)
            east = min(bbox.east - 360 * wrap_count, self.bbox.east)
            overlaps = west < east and south < north
            if overlaps and (window := self._snap_bbox(BBox(west, south, east, north), tolerance)):
                windows[wrap_count] = window
        return windows

    def _snap_bbox(self, bbox: BBox, tolerance: float) -> Window | None:
        """Return the window that covers `bbox`, a part of the grid's bbox, or None if empty."""
        x, y = np.array([bbox.west, bbox.east]), np.array([bbox.south, bbox.north])
        if not self.crs.is_geographic:
            lon, lat = np.meshgrid(np.linspace(x[0], x[1], 201), np.linspace(y[0], y[1], 201))
            x, y = transform_finite_points(self._lon_lat_transformer, lon, lat)
        if not len(x):
            return None
        left, right = snap_outward((x - self.transform.c) / self.transform.a, tolerance)
        top, bottom = snap_outward((y - self.transform.f) / self.transform.e, tolerance)
        return clip_window(left, top, right, bottom, shape=(self.height, self.width))


def iterate_tiles(
    window: Window, width: int = TILE_SIZE, height: int = TILE_SIZE
) -> Iterator[Window]:
    """Yield windows of at most `width` by `height` cells that cover `window`, row by row."""
    (top, bottom), (left, right) = window.toranges()
    for row in range(top, bottom, height):
        for column in range(left, right, width):
            yield Window(column, row, min(width, right - column), min(height, bottom - row))


def clip_window(
    left: int, top: int, right: int, bottom: int, *, shape: tuple[int, int]
) -> Window | None:
    """Return the part of a cell range inside a raster of `shape` (height, width), if any."""
    left, top = max(left, 0), max(top, 0)
    width, height = min(right, shape[1]) - left, min(bottom, shape[0]) - top
    return Window(left, top, width, height) if width > 0 and height > 0 else None


def snap_outward(positions: Coordinates, tolerance: float = EDGE_TOLERANCE) -> tuple[int, int]:
    """Return the nearest cell borders that enclose `positions`, which are in units of cells."""
    return math.floor(positions.min() + tolerance), math.ceil(positions.max() - tolerance)


def apply_affine(
    transform: Affine, x: FloatArray, y: FloatArray
) -> tuple[Coordinates, Coordinates]:
    """Return the points (`x`, `y`) after `transform`."""
    # Affine's operator accepts arrays, although its type hints allow only floats.
    return transform @ (x, y)  # type: ignore[operator, return-value]


def create_transformer(source: CRS, target: CRS) -> Transformer:
    """Return an (x, y) transformer that gives infinity for a point outside `target`'s domain."""
    return Transformer.from_crs(source.to_wkt(), target.to_wkt(), always_xy=True)


def transform_finite_points(
    transformer: Transformer, x: Coordinates, y: Coordinates
) -> tuple[Coordinates, Coordinates]:
    """Return the transformed points as flat arrays, without those outside the target's domain."""
    x, y = transformer.transform(x, y)
    return x[np.isfinite(x)], y[np.isfinite(x)]

"""Points for prediction or training: their coordinates, and values that override the stack's."""

from dataclasses import dataclass, field

import numpy as np
from rasterio.crs import CRS

from masksdm.app.inputs.tables.table import Table
from masksdm.common import MaskSDMError
from masksdm.rasters.grid import (
    LON_LAT,
    BoolArray,
    Coordinates,
    Float64Array,
    Indices,
    create_transformer,
)
from masksdm.rasters.sources.source import parse_crs
from masksdm.rasters.stack import Stack

SWAP_TEST_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class SuppliedValues:
    """The values of one variable that a user supplies with the points.

    Attributes:
        values: Shape (point_count, variable_size).
        is_supplied: Shape (point_count,). Where true, `values` overrides the stack, even with NaN.
    """

    values: Float64Array
    is_supplied: BoolArray

    @classmethod
    def from_values(cls, values: Float64Array) -> "SuppliedValues":
        """Create values that override the stack at every point."""
        return cls(values, np.ones(len(values), dtype=bool))


@dataclass(frozen=True)
class Points:
    """Points in degrees, with NaN for unknown coordinates, and supplied values by variable name."""

    lon: Coordinates
    lat: Coordinates
    supplied: dict[str, SuppliedValues] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lon)

    @property
    def has_coordinates(self) -> bool:
        """Whether at least one point has both coordinates."""
        return not np.isnan(self.lon + self.lat).all()

    @property
    def is_valid(self) -> BoolArray:
        """Whether each point has coordinates in the range of longitude and latitude."""
        return (np.abs(self.lon) <= 180) & (np.abs(self.lat) <= 90)

    def concatenate(self, other: "Points") -> "Points":
        """Return these points followed by `other`. Both must supply the same variables in full."""
        supplied = {
            name: SuppliedValues.from_values(np.vstack([first.values, other.supplied[name].values]))
            for name, first in self.supplied.items()
        }
        return Points(np.append(self.lon, other.lon), np.append(self.lat, other.lat), supplied)

    def select_rows(self, rows: Indices | slice) -> "Points":
        """Return the points at the indices `rows`."""
        supplied = {
            name: SuppliedValues(override.values[rows], override.is_supplied[rows])
            for name, override in self.supplied.items()
        }
        return Points(self.lon[rows], self.lat[rows], supplied)


def resolve_coordinate_columns(table: Table, crs: str | None) -> tuple[tuple[int, int], CRS | None]:
    """Return the x and y columns, and the parsed `crs`, or None if the file declares its CRS."""
    source_crs = parse_crs(crs) if crs and not table.is_in_degrees else None
    is_projected = bool(source_crs and source_crs.is_projected)
    return table.find_coordinate_columns(is_projected=is_projected), source_crs


def read_coordinates(
    table: Table, crs: str | None, *, required: bool
) -> tuple[Coordinates, Coordinates]:
    """Return the longitudes and latitudes of `table`, with NaN where they are unknown.

    Args:
        crs: The CRS of the coordinate columns, unless the file declares one. None means degrees.
        required: Whether a table without coordinate columns is an error.
    """
    if not (required or table.has_coordinates):
        return np.full(len(table.rows), np.nan), np.full(len(table.rows), np.nan)
    columns, source_crs = resolve_coordinate_columns(table, crs)
    x, y = map(table.read_numbers, columns)
    is_out_of_range = (np.abs(x) > 360) | (np.abs(y) > 360)
    # One --crs applies to all of a command's tables, and some of them may be in degrees.
    is_in_degrees = table.is_named_in_degrees(columns[0]) and is_out_of_range.mean() <= 0.5
    if source_crs and not (source_crs.is_projected and is_in_degrees):
        x, y = create_transformer(source_crs, LON_LAT).transform(x, y)
        return np.where(np.isinf(x), np.nan, x), np.where(np.isinf(y), np.nan, y)
    if is_out_of_range.mean() > 0.5:
        raise MaskSDMError(
            f"The coordinates in {table.name}, such as {x[is_out_of_range][0]:.10g}, "
            f"{y[is_out_of_range][0]:.10g}, are not degrees. Specify their CRS, such as "
            "--crs EPSG:3035."
        )
    return x, y


def detect_swapped_coordinates(points: Points, stack: Stack | None) -> list[str]:
    """Return one warning if longitude and latitude appear to be swapped, and otherwise [].

    They do if most points are off the stack's land, and far more are on it after a swap.
    """
    if stack is None or not points.has_coordinates:
        return []
    sample = points.select_rows(slice(None, None, len(points) // SWAP_TEST_SAMPLE_SIZE + 1))
    land_fraction = stack.sample_points([], sample.lon, sample.lat).on_land.mean()
    if land_fraction >= 0.5:
        return []
    swapped_land_fraction = stack.sample_points([], sample.lat, sample.lon).on_land.mean()
    if swapped_land_fraction <= max(2 * land_fraction, 0.25):
        return []
    return [
        f"Longitude and latitude are most likely swapped: {land_fraction:.0%} of the points are "
        f"on the stack's land, and {swapped_land_fraction:.0%} would be after a swap."
    ]

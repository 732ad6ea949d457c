"""A table of text cells, its conventional column names, and the parsing of its numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from masksdm.common import (
    COMMON_FILL_VALUES,
    MAX_VALUE,
    MaskSDMError,
    Variable,
    format_name_list,
    normalize_variable_name,
)

# Conventional names of coordinate columns, as x name: y name, in order of precedence.
_GEOGRAPHIC_COLUMNS = {
    "longitude": "latitude",
    "lon": "lat",
    "long": "lat",
    "lng": "lat",
    "decimallongitude": "decimallatitude",
    "decimal_longitude": "decimal_latitude",
    "dd_long": "dd_lat",
    **{
        f"{lon}_{suffix}": f"{lat}_{'n' if suffix == 'e' else suffix}"
        for lon, lat in (("longitude", "latitude"), ("lon", "lat"), ("long", "lat"))
        for suffix in ("dd", "deg", "degrees", "decimal", "decimal_degrees", "wgs84", "e")
    },
}
_PROJECTED_COLUMNS = {
    "easting": "northing",
    "point_x": "point_y",
    "x_coord": "y_coord",
    "xcoord": "ycoord",
    "coords_x1": "coords_x2",
    "utm_x": "utm_y",
    "x": "y",
}
LONGITUDE = (*_GEOGRAPHIC_COLUMNS, *_PROJECTED_COLUMNS)
LATITUDE = (*_GEOGRAPHIC_COLUMNS.values(), *_PROJECTED_COLUMNS.values())
PLOT_ID = ("plot_id", "plotobservationid", "plotid", "plot", "site_id", "siteid", "site", "id")
SPECIES = ("species", "species_name", "scientificname", "scientific_name", "taxon", "spid")
GBIF_ID = "gbifid"

_MISSING_VALUE_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null")

NUMBER_PATTERN = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_THOUSANDS_PATTERN = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


@dataclass(frozen=True)
class Table:
    """A table whose cells are text, so that ids keep their leading zeros.

    Methods take normalised column names (see `normalize_variable_name`) and column indices.

    Attributes:
        name: The table's name in error messages.
        lines: The number of each row in the file.
        row_noun: The term for a row in error messages, such as "line" or "point".
        is_in_degrees: Whether the coordinates were converted from a CRS that the file declares.
    """

    name: str
    header: list[str]
    rows: list[list[str]]
    lines: Sequence[int]
    row_noun: str = "line"
    is_in_degrees: bool = False

    @property
    def is_gbif(self) -> bool:
        """Whether the table is a GBIF download."""
        return GBIF_ID in self._column_indices

    @property
    def has_coordinates(self) -> bool:
        """Whether the table has a coordinate column other than X, R's name for row numbers."""
        return self.find_column(name for name in (*LONGITUDE, *LATITUDE) if name != "x") is not None

    def find_column(self, names: Iterable[str]) -> int | None:
        """Return the index of the first of `names` that the table has, or None.

        Raises:
            MaskSDMError: If several columns have that name.
        """
        for name in names:
            if indices := self._column_indices.get(name):
                if len(indices) > 1:
                    raise MaskSDMError(f"{self.name} has two columns called {name}. Rename one.")
                return indices[0]
        return None

    def require_column(self, names: Sequence[str]) -> int:
        """Return `find_column(names)`, or raise `MaskSDMError` if there is no such column."""
        if (column := self.find_column(names)) is None:
            raise MaskSDMError(
                f"{self.name} has no column called {' or '.join(names[:8])}. "
                f"Its columns are: {format_name_list(self.header)}."
            )
        return column

    def find_variable_columns(self, name: str) -> list[int]:
        """Return a scalar's column, a vector's columns (`satclip_0` and so on), or []."""
        if (column := self.find_column([name])) is not None:
            return [column]
        names = takewhile(self._column_indices.get, (f"{name}_{index}" for index in count()))
        return [self.require_column([element_name]) for element_name in names]

    def find_coordinate_columns(self, *, is_projected: bool = False) -> tuple[int, int]:
        """Return the x and y columns, preferring names such as `easting` if `is_projected`.

        Both names must be geographic, or both projected, because R names its row numbers X.
        """
        conventions = _GEOGRAPHIC_COLUMNS, _PROJECTED_COLUMNS
        for names in reversed(conventions) if is_projected else conventions:
            x_column, y_column = self.find_column(names), self.find_column(names.values())
            if x_column is not None and y_column is not None:
                return x_column, y_column
        raise MaskSDMError(
            f"{self.name} has no pair of columns such as longitude and latitude, lon and lat, or "
            f"x and y. Its columns are: {format_name_list(self.header)}."
        )

    def is_named_in_degrees(self, column: int) -> bool:
        """Return whether `column` has a name for longitude, as opposed to one such as `x`."""
        return normalize_variable_name(self.header[column]) in _GEOGRAPHIC_COLUMNS

    def read_text(self, column: int) -> "pd.Series[str]":
        """Return the stripped cells of `column`, with "" for missing values such as NA."""
        cells = pd.Series([row[column].strip() for row in self.rows], dtype=str)
        return cells.mask(cells.str.lower().isin(_MISSING_VALUE_MARKERS), "")

    def read_numbers(self, column: int, *, allow_fills: bool = False) -> NDArray[np.float64]:
        """Return the numbers of `column`, shape (row_count,), with NaN for missing values.

        Raises:
            MaskSDMError: If a cell is not a number, has an ambiguous separator or, unless
                `allow_fills` is set, holds a common fill value such as -9999.
        """
        cells = self.read_text(column).str.replace("\N{MINUS SIGN}", "-")
        has_comma, has_point = (cells.str.contains(mark, regex=False) for mark in ",.")
        # 1,234 is ambiguous, unless the coordinates or another cell show the decimal mark.
        mark, has_mark = (".", has_point) if self._uses_decimal_comma else (",", has_comma)
        if has_mark.any() and cells[has_mark].str.fullmatch(_THOUSANDS_PATTERN).all():
            raise self.create_cell_error(
                has_mark,
                column,
                f"'{mark}' may mark decimals or thousands. Save without thousands separators",
            )
        if has_comma.any() and has_point.any():
            raise self.create_cell_error(
                has_comma,
                column,
                "the column has both commas and points. Use one decimal mark, and no separator",
            )
        numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        remedy = "Write a missing value as an empty cell or NA"
        if (is_invalid := (cells != "") & ~(numbers.abs() <= MAX_VALUE)).any():
            raise self.create_cell_error(is_invalid, column, f"it is not a usable number. {remedy}")
        if (is_fill := numbers.isin(COMMON_FILL_VALUES)).any() and not allow_fills:
            raise self.create_cell_error(
                is_fill, column, f"that is a fill value, which usually marks missing data. {remedy}"
            )
        return numbers.to_numpy(dtype=float)

    def read_variable(self, variable: Variable) -> NDArray[np.float64]:
        """Return the values of `variable`, shape (row_count, variable.size)."""
        name, size = variable.name, variable.size
        columns = self.find_variable_columns(name) or [self.require_column([name])]
        if len(columns) != size:
            raise MaskSDMError(
                f"{self.name} has {len(columns)} column(s) for {name}, which needs "
                f"{f'{name}_0 to {name}_{size - 1}' if size > 1 else 'one'}."
            )
        return np.column_stack([self.read_numbers(column) for column in columns])

    def iterate_normalized_rows(self) -> Iterable[list[str]]:
        """Return the rows with decimal points in place of decimal commas, for output as CSV."""
        if not self._uses_decimal_comma:
            return self.rows
        is_numeric = [
            normalize_variable_name(name) not in PLOT_ID
            and all(map(NUMBER_PATTERN.fullmatch, filter(None, self.read_text(column).unique())))
            for column, name in enumerate(self.header)
        ]
        return (
            [
                cell.replace(",", ".") if is_numeric[index] else cell
                for index, cell in enumerate(row)
            ]
            for row in self.rows
        )

    def create_cell_error(
        self, row_mask: "pd.Series[bool]", column: int, cause: str
    ) -> MaskSDMError:
        """Return an error that quotes the first cell of `column` in `row_mask`, then `cause`."""
        row_index = int(np.argmax(row_mask))
        return MaskSDMError(
            f"{self.name}, {self.row_noun} {self.lines[row_index]}: {self.header[column]} is "
            f"'{self.rows[row_index][column][:80]}', but {cause}."
        )

    @cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(normalize_variable_name(name), []).append(index)
        return indices

    @cached_property
    def _uses_decimal_comma(self) -> bool:
        """Whether the coordinates, which are too small for thousands separators, have a comma."""
        columns = {self.find_column(LONGITUDE), self.find_column(LATITUDE)}
        return any("," in row[index] for index in columns if index is not None for row in self.rows)


def has_gbif_id(header: Iterable[str]) -> bool:
    """Return whether `header` has the id column of a GBIF download."""
    return any(normalize_variable_name(name[:200]) == GBIF_ID for name in header)

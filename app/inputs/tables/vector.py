"""Conversion of points with properties, from a vector file or a request, to a sheet."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from pyproj.exceptions import ProjError
from rasterio.crs import CRS

from masksdm.app.inputs.tables.sheet import Sheet, format_cell
from masksdm.common import LOCATION, SATCLIP, MaskSDMError, normalize_variable_name
from masksdm.rasters.grid import LON_LAT, create_transformer
from masksdm.rasters.sources.source import parse_crs


def create_point_sheet(
    name: str,
    ids: Sequence[str | int | None] | None,
    coordinates: Sequence[Sequence[float | None]],
    properties: Sequence[dict[str, Any]],
) -> Sheet:
    """Return a sheet with columns for the id, the coordinates and each property.

    Args:
        ids: One id per point, or None. A property named `id` takes precedence.
        coordinates: One (longitude, latitude) per point. They replace properties of those names.
        properties: One mapping per point. A list of numbers becomes `key_0`, `key_1` and so on.
    """
    records = [_flatten_vectors(record) for record in properties]
    keys = [
        key
        for key in dict.fromkeys(key for record in records for key in record)
        if normalize_variable_name(key) not in LOCATION
    ]
    id_columns = [] if ids is None or "id" in map(normalize_variable_name, keys) else [ids]
    rows = (
        [format_cell(value) for value in (*id_cells, *position, *map(record.get, keys))]
        for *id_cells, position, record in zip(*id_columns, coordinates, records, strict=True)
    )
    return Sheet(name, ["id"] * len(id_columns) + [*LOCATION, *keys], enumerate(rows, 1), "point")


def create_geometry_sheet(
    name: str,
    ids: Sequence[str | int | None] | None,
    geometries: list[Any],
    properties: Sequence[dict[str, Any]],
    crs: CRS | None,
) -> Sheet:
    """Return `create_point_sheet` of Shapely points (or None), converted from `crs` to degrees."""
    if (shapely.get_num_coordinates(geometries) > 1).any():
        return Sheet(
            name,
            header=[LOCATION[0]],
            rows=iter([]),
            error_message=f"{name} holds lines or polygons; expected points. Export their "
            "centroids.",
        )
    positions, row_indices = shapely.get_coordinates(geometries, return_index=True)
    try:
        if crs:
            positions = np.transpose(create_transformer(crs, LON_LAT).transform(*positions.T))
    except ProjError as error:
        raise MaskSDMError(
            f"The CRS of {name} can't be converted to degrees. Export the points in EPSG:4326."
        ) from error
    coordinates = np.full((len(geometries), 2), None)
    coordinates[row_indices] = np.where(np.isfinite(positions), positions, coordinates[row_indices])
    sheet = create_point_sheet(name, ids, coordinates.tolist(), properties)
    return replace(sheet, is_in_degrees=crs is not None)


def parse_geojson_crs(member: object) -> CRS | None:
    """Return the CRS of a `crs` member (GeoJSON 2008) with an EPSG code. No link is followed."""
    match = re.search(r"EPSG:[\d.]*:?(?<=:)(\d{1,9})", str(member))
    return parse_crs(match[1]) if match else None


def validate_crs_definition(definition: object, name: str) -> None:
    """Reject an uploaded CRS that holds a path, such as a datum grid's, which PROJ would open.

    Args:
        definition: WKT, or a container of strings such as PROJJSON or a database row.
    """
    text = re.sub(r"\\(x..|.)", " ", repr(definition))  # Escaped white space may precede a path.
    # The slash of an absolute path or of `../`, but not that of "and/or", " / " or a URL.
    if re.search(r"(?<![\w:/)])/[\w./]", text):
        raise MaskSDMError(f"The CRS of {name} refers to a file. Export the points in EPSG:4326.")


def _flatten_vectors(record: dict[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if (
            value
            and isinstance(value, list)
            and all(isinstance(item, int | float) for item in value)
        ):
            cells |= {f"{key}_{index}": number for index, number in enumerate(value)}
        elif value is not None or key != SATCLIP:  # A missing vector must add no scalar column.
            cells[key] = value
    return cells

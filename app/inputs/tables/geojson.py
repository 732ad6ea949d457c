"""GeoJSON points.

GDAL is not used, because its driver fetches the URL in a `crs` link, and coerces the values of a
property to one type.
"""

import json
from typing import IO

import shapely

from masksdm.app.inputs.tables.sheet import ReadContext, Sheet
from masksdm.app.inputs.tables.vector import create_geometry_sheet, parse_geojson_crs
from masksdm.common import MaskSDMError


def matches_signature(header_bytes: bytes) -> bool:
    """Return whether the file starts a JSON object, after any byte-order mark and white space."""
    return header_bytes.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def read_tables(stream: IO[bytes], context: ReadContext) -> list[Sheet]:
    """Return the single table of a FeatureCollection or a Feature."""
    with context.translate_errors(ValueError, RecursionError):
        document = json.load(stream)
    features = document.get("features", [document] if "geometry" in document else None)
    if not isinstance(features, list) or not all(
        isinstance(feature, dict) and isinstance(feature.get("properties") or {}, dict)
        for feature in features
    ):
        raise MaskSDMError(
            f"{context.name} is JSON, but not a GeoJSON FeatureCollection of points."
        )
    # `shape` does not validate its argument, and raises whichever built-in error it causes.
    with context.translate_errors(
        shapely.errors.ShapelyError,
        *(AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError),
    ):
        geometries = [
            shapely.geometry.shape(feature["geometry"]) if feature.get("geometry") else None
            for feature in features
        ]
    ids = [feature.get("id") for feature in features]
    properties = [feature.get("properties") or {} for feature in features]
    crs = parse_geojson_crs(document.get("crs"))
    return [
        create_geometry_sheet(context.name, ids if any(ids) else None, geometries, properties, crs)
    ]

"""Reading and validation of polygons, shared by every entry point."""

import json
from pathlib import Path
from typing import Annotated, Any

import geojson_pydantic
import numpy as np
import shapely
from pydantic import Field, FiniteFloat, PlainSerializer, PlainValidator, TypeAdapter

from masksdm.common import MaskSDMError

# In the units of the CRS, which are metres or feet.
MAX_PROJECTED_EDGE_LENGTH = 1000

# geojson-pydantic provides the JSON schema only. Its models report several errors for each invalid
# vertex, so that the error response could be far larger than the request.
_Position = Annotated[list[FiniteFloat], Field(min_length=2, max_length=4, fail_fast=True)]
_Ring = Annotated[list[_Position], Field(min_length=4, fail_fast=True)]
_Rings = Annotated[list[_Ring], Field(min_length=1, fail_fast=True)]
_POLYGON_COORDINATES: TypeAdapter[_Rings] = TypeAdapter(_Rings)


def validate_polygon(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return `geometry` without Z values, after checking that it can delimit a map.

    Raises:
        MaskSDMError: Unless `geometry` is a valid Polygon or MultiPolygon with an area, in
            longitude and latitude, and has no edge that crosses the antimeridian.
    """
    if not isinstance(geometry, shapely.Polygon | shapely.MultiPolygon) or geometry.is_empty:
        raise MaskSDMError(
            f"The polygon is not valid: it is {str(geometry)[:60]}. "
            "Expected a non-empty Polygon or MultiPolygon."
        )
    _validate_coordinates(geometry)
    if not (geometry.is_valid and geometry.area):
        reason = "it has no area" if geometry.is_valid else shapely.is_valid_reason(geometry)
        raise MaskSDMError(f"The polygon is not valid: {reason}. Repair it in a GIS.")
    return shapely.force_2d(geometry)


def read_polygon(path: Path) -> shapely.Geometry:
    """Return the union of all polygons in a local file, repaired and validated.

    Args:
        path: A GeoPackage of one layer or a shapefile (zipped or not) in any CRS, or GeoJSON in
            longitude and latitude. Its points and lines are ignored.
    """
    is_geojson = path.suffix.lower() not in (".gpkg", ".shp", ".zip")
    polygons = _extract_polygons(_read_geojson(path) if is_geojson else _read_vector_layer(path))
    # The repair can split an edge that crosses the antimeridian, so check the original edges.
    _validate_coordinates(polygons)
    union = shapely.union_all(_extract_polygons(shapely.make_valid(polygons)))
    if union.is_empty:
        raise MaskSDMError(f"{path} holds no polygon with an area. Export one from a GIS.")
    return validate_polygon(union)


def _read_geojson(path: Path) -> shapely.Geometry:
    """Parse with GEOS, because GDAL silently drops malformed rings and fetches `crs` links."""
    try:
        document = json.loads(path.read_bytes(), object_hook=_replace_null_geometry)
        return shapely.from_geojson(json.dumps(document))
    except (shapely.errors.GEOSException, ValueError, RecursionError) as error:
        raise MaskSDMError(f"{path} is not GeoJSON: {error}.") from error


def _replace_null_geometry(member: dict[str, Any]) -> dict[str, Any]:
    """GeoJSON allows a feature's geometry to be null, but GEOS fails on that."""
    empty = {"geometry": {"type": "GeometryCollection", "geometries": []}}
    return member | empty if member.get("geometry", True) is None else member


def _read_vector_layer(path: Path) -> Any:
    """Return the geometries of the file's single spatial layer, in longitude and latitude."""
    import pyogrio
    import pyproj

    try:
        names = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
        if len(names) != 1:
            raise MaskSDMError(
                f"{path} has {len(names)} layers with geometries; expected 1. Export one layer."
            )
        info, _, wkb, _ = pyogrio.raw.read(path, names[0], columns=[], force_2d=True)
        geometries, crs = shapely.from_wkb(wkb), pyproj.CRS(info["crs"] or "EPSG:4326")
        transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    # pyogrio's and pyproj's errors derive from `RuntimeError`.
    except (RuntimeError, shapely.errors.GEOSException) as error:
        raise MaskSDMError(f"{path} can't be read as a vector file: {error}") from error
    if crs.is_projected:  # A straight edge in a projection is a curve in degrees.
        geometries = shapely.segmentize(geometries, MAX_PROJECTED_EDGE_LENGTH)
    return shapely.transform(geometries, lambda xy: np.transpose(transformer.transform(*xy.T)))


def _extract_polygons(geometries: Any) -> Any:
    """Return an array of the Polygons in `geometries`, at any depth of nesting."""
    parts = shapely.get_parts(geometries)
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    return parts[shapely.get_type_id(parts) == shapely.GeometryType.POLYGON]


def _validate_coordinates(polygons: Any) -> None:
    """Reject vertices outside the range of degrees, and edges that cross the antimeridian."""
    rings = shapely.get_rings(shapely.get_parts(polygons))
    vertices, ring_indices = shapely.get_coordinates(rings, return_index=True)
    if not (is_in_range := (np.abs(vertices) <= (180, 90)).all(axis=1)).all():
        raise MaskSDMError(
            f"The polygon's vertex {vertices[is_in_range.argmin()].tolist()} is not a longitude "
            "and a latitude in degrees, in that order. Export the polygon in EPSG:4326."
        )
    # An edge that is meant to cross the antimeridian would enclose the rest of the world.
    edge_widths = np.abs(np.diff(vertices[:, 0]))
    is_crossing = (edge_widths > 180) & (edge_widths < 360) & (np.diff(ring_indices) == 0)
    if is_crossing.any():
        start, end = vertices[is_crossing.argmax() :][:2, 0]
        raise MaskSDMError(
            f"The polygon has an edge from longitude {start:g} to {end:g}. If it crosses 180 "
            "degrees, split it there. If it spans the other longitudes, add a vertex between them."
        )


def _create_polygon(coordinates: object) -> shapely.Polygon:
    rings = _POLYGON_COORDINATES.validate_python(coordinates)
    exterior, *holes = (np.array([position[:2] for position in ring]) for ring in rings)
    return shapely.Polygon(exterior, holes)


def _parse_polygon(raw_value: object) -> shapely.Geometry:
    # A GIS exports one polygon as a Feature, or as a FeatureCollection of one.
    match raw_value:
        case {"features": [{"geometry": geometry}]} | {"geometry": geometry}:
            raw_value = geometry
    match raw_value:
        case shapely.Geometry():
            return validate_polygon(raw_value)
        case {"type": "Polygon", "coordinates": coordinates}:
            return validate_polygon(_create_polygon(coordinates))
        case {"type": "MultiPolygon", "coordinates": [*parts]}:
            return validate_polygon(shapely.MultiPolygon([*map(_create_polygon, parts)]))
    raise ValueError(
        "expected a GeoJSON Polygon or MultiPolygon, a Feature that holds one, or a "
        "FeatureCollection of one such Feature"
    )


# A pydantic field that accepts a Shapely geometry or GeoJSON, and serialises to GeoJSON. Malformed
# GeoJSON is a `ValidationError`; the `MaskSDMError` of `validate_polygon` propagates unchanged.
PolygonField = Annotated[
    shapely.Geometry,
    PlainValidator(
        _parse_polygon,
        json_schema_input_type=geojson_pydantic.Polygon | geojson_pydantic.MultiPolygon,
    ),
    PlainSerializer(shapely.geometry.mapping, return_type=dict[str, Any]),
]

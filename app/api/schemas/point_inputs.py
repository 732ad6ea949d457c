"""The bodies of POST /v1/points: JSON, GeoJSON (RFC 7946) or a table.

geojson-pydantic's models would reject features that a GIS exports without `properties` or with M
values, and would collect an error for every invalid feature instead of stopping at the first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import shapely
from pydantic import BaseModel, Field, FiniteFloat, JsonValue

from masksdm.app.api.middleware.bodies import JSON, RequestBody
from masksdm.app.config import SPLIT_REQUEST_REMEDY, Limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inputs.points import Points, SuppliedValues
from masksdm.app.inputs.tables import vector
from masksdm.app.inputs.tables.reader import COMPRESSED_SIGNATURES, create_table, parse_table
from masksdm.app.inputs.tables.sheet import HEADER_LINES
from masksdm.app.inputs.tables.table import PLOT_ID, Table
from masksdm.app.prediction.points import (
    PointPlan,
    check_variable_name,
    get_expected_columns,
    plan_points,
    plan_table,
)
from masksdm.app.prediction.request import PointRequest, StrictModel, TableRequest
from masksdm.common import MAX_VALUE, MaskSDMError, normalize_variable_name
from masksdm.model.checkpoint import Model

CSV, GEOJSON = "text/csv", "application/geo+json"
# Clients send these by default, or wrap a file in them, so they don't identify a table.
FORM_MEDIA_TYPES = "", "application/x-www-form-urlencoded", "multipart/form-data"

PointId = str | int | None
VariableValue = Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE, strict=True)]
VectorValue = Annotated[list[VariableValue], Field(fail_fast=True)]


class PointInput(StrictModel):
    """A point with coordinates in degrees, with its own values of variables, or with both."""

    id: PointId = None
    lon: float | None = Field(None, ge=-180, le=180, strict=True)
    lat: float | None = Field(None, ge=-90, le=90, strict=True)
    values: dict[str, VariableValue | VectorValue | None] = Field(
        {},
        description="Values that replace the stack's. A vector is a list; null masks a variable.",
    )


class JsonPointsRequest(PointRequest):
    """A prediction for points, with the points."""

    points: list[PointInput] = Field(min_length=1, fail_fast=True)


class Point(BaseModel):
    """A point. Coordinates after the first two are ignored."""

    type: Literal["Point"]
    coordinates: list[FiniteFloat] = Field(min_length=2, max_length=4)


class Feature(BaseModel, allow_inf_nan=False):
    """A point with properties, which may supply variables."""

    type: Literal["Feature"]
    id: PointId = None
    geometry: Point | None
    properties: dict[str, JsonValue] | None = None

    @property
    def point_id(self) -> PointId:
        """The feature's `id`, or else its property `id`, which is where a GIS often writes it."""
        property_id = (self.properties or {}).get("id")
        return property_id if self.id is None and isinstance(property_id, str | int) else self.id


class FeatureCollection(BaseModel, allow_inf_nan=False):
    """Points in degrees, unless `crs` (GeoJSON 2008) holds an EPSG code."""

    type: Literal["FeatureCollection"]
    features: list[Feature] = Field(min_length=1, fail_fast=True)
    crs: JsonValue = None


class TableQuery(TableRequest):
    """The options of a GeoJSON or table body."""

    # Only a code is allowed, because GDAL would open any other text as a file or URL.
    crs: str | None = Field(
        None, pattern=r"(?i)^(epsg|esri):\d+$", description="The CRS of a table's coordinates."
    )


@dataclass(frozen=True)
class PlannedPoints:
    """A point plan, with the parts of the input that each response format repeats.

    Attributes:
        table: The input as rows, for CSV.
        point_ids: One id for each point, for JSON and GeoJSON.
        properties: One mapping for each point, for GeoJSON.
    """

    point_plan: PointPlan
    table: Table
    point_ids: Sequence[PointId]
    properties: Iterable[dict[str, Any]]

    def iterate_locations(self) -> Iterator[tuple[PointId, float, float]]:
        """Return the id, longitude and latitude of each point, with NaN for an unknown value."""
        points = self.point_plan.points
        return zip(self.point_ids, points.lon.tolist(), points.lat.tolist(), strict=True)


def plan_point_body(
    body: RequestBody,
    query: TableQuery,
    registry: ResourceRegistry,
    check_limits: Callable[[PointPlan], object],
) -> PlannedPoints:
    """Parse `body` according to its media type, and plan the prediction for its points."""
    if body.media_type in (JSON, *FORM_MEDIA_TYPES):
        request = body.parse_request(
            JsonPointsRequest, accepted_types=f"{JSON}, {GEOJSON} or a table's, such as {CSV}"
        )
        return _plan_json_points(request, registry, body.limits, check_limits)
    model = registry.get_model(query.model)
    table, point_ids, properties = (
        _parse_geojson(body) if body.media_type == GEOJSON else _parse_table(body, model)
    )
    return PlannedPoints(
        plan_table(query, registry, table, check_limits), table, point_ids, properties
    )


def _parse_geojson(body: RequestBody) -> tuple[Table, list[PointId], Iterable[dict[str, Any]]]:
    collection = body.parse_json(FeatureCollection)
    point_ids = [feature.point_id for feature in collection.features]
    properties = [feature.properties or {} for feature in collection.features]
    geometries = [
        feature.geometry and shapely.Point(feature.geometry.coordinates[:2])
        for feature in collection.features
    ]
    sheet = vector.create_geometry_sheet(
        "The request", point_ids, geometries, properties, vector.parse_geojson_crs(collection.crs)
    )
    return create_table(sheet, body.limits, keep_empty=True), point_ids, properties


def _parse_table(
    body: RequestBody, model: Model
) -> tuple[Table, list[PointId], Iterable[dict[str, Any]]]:
    if not body.data.startswith(COMPRESSED_SIGNATURES):
        line_count = max(map(body.data.count, (b"\n", b"\r")))
        body.limits.check("max_points", line_count - HEADER_LINES, SPLIT_REQUEST_REMEDY)
    table = parse_table(body.data, "The table", get_expected_columns(model), body.limits)
    id_column = table.find_column(("id", *PLOT_ID))
    return (
        table,
        [None if id_column is None else row[id_column].strip() for row in table.rows],
        (dict(zip(table.header, row, strict=True)) for row in table.rows),
    )


def _plan_json_points(
    request: JsonPointsRequest,
    registry: ResourceRegistry,
    limits: Limits,
    check_limits: Callable[[PointPlan], object],
) -> PlannedPoints:
    point_ids = [point.id for point in request.points]
    coordinates = [(point.lon, point.lat) for point in request.points]
    values = [point.values for point in request.points]
    supplied = _collect_supplied_values(registry.get_model(request.model), request.points, limits)
    table = create_table(
        vector.create_point_sheet("The request", point_ids, coordinates, values),
        limits,
        keep_empty=True,
    )
    lon, lat = np.array(coordinates, dtype=float).T
    point_plan = plan_points(request, registry, Points(lon, lat, supplied), check_limits)
    return PlannedPoints(point_plan, table, point_ids, values)


def _collect_supplied_values(
    model: Model, points: list[PointInput], limits: Limits
) -> dict[str, SuppliedValues]:
    supplied: dict[str, SuppliedValues] = {}
    for row, point in enumerate(points):
        for raw_name, value in point.values.items():
            if (name := normalize_variable_name(raw_name)) not in supplied:
                check_variable_name(model, name)
                column_count = sum(model.variables[key].size for key in (name, *supplied))
                limits.check(
                    "max_scores",
                    len(points) * column_count,
                    "Each supplied value counts as a band.",
                )
                supplied[name] = SuppliedValues(
                    values=np.full((len(points), model.variables[name].size), np.nan),
                    is_supplied=np.zeros(len(points), bool),
                )
            if supplied[name].is_supplied[row]:
                raise MaskSDMError(f"Point {row + 1} gives {name} twice. Remove one.")
            if value is not None:
                if np.size(value) != (expected_size := model.variables[name].size):
                    raise MaskSDMError(
                        f"Point {row + 1} gives {np.size(value)} number(s) for {name}, which takes "
                        f"{expected_size}."
                    )
                supplied[name].values[row] = value
            supplied[name].is_supplied[row] = True
    return supplied

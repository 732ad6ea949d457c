"""The responses of POST /v1/points: JSON, CSV or GeoJSON, written one point at a time."""

import io
from collections.abc import Callable, Iterator
from math import isnan
from typing import IO, Any

from pydantic import BaseModel, Field
from pydantic_core import to_json

from masksdm.app.api.middleware.bodies import JSON
from masksdm.app.api.schemas.point_inputs import CSV, GEOJSON, PlannedPoints, PointId
from masksdm.app.prediction.metadata import ResultMetadata, build_result_metadata
from masksdm.app.prediction.point_table import get_result_columns, get_score_cells, write_result_csv


class PointOutput(BaseModel):
    """The prediction for one point."""

    id: PointId
    lon: float | None
    lat: float | None
    scores: dict[str, float | None] = Field(description="The product's bands, by name.")
    missing: list[str] = Field(description="Selected variables that are masked at this point.")
    reason: str | None = Field(description="Why the scores are null, if they are.")


class PointsResponse(ResultMetadata):
    """The predictions for all points, in the order of the request."""

    results: list[PointOutput]


def _write_json(points: PlannedPoints, file: IO[bytes]) -> None:
    results = (
        {
            "id": point_id,
            "lon": lon,
            "lat": lat,
            "scores": dict(zip(result.band_names, result.scores, strict=True)),
            "missing": result.missing_variables,
            "reason": result.reason,
        }
        for (point_id, lon, lat), result in zip(
            points.iterate_locations(), points.point_plan.iterate_results(), strict=True
        )
    )
    _write_json_with_list(file, build_result_metadata(points.point_plan.plan), "results", results)


def _write_geojson(points: PlannedPoints, file: IO[bytes]) -> None:
    point_plan = points.point_plan
    columns = get_result_columns(point_plan, points.table.header)
    rows = (
        [*get_score_cells(point_plan, result), result.missing_variables, result.reason]
        for result in point_plan.iterate_results()
    )
    features = (
        _build_point_feature(*location, properties | dict(zip(columns, row, strict=True)))
        for location, properties, row in zip(
            points.iterate_locations(), points.properties, rows, strict=True
        )
    )
    collection = {"type": "FeatureCollection", **build_result_metadata(point_plan.plan)}
    _write_json_with_list(file, collection, "features", features)


def _build_point_feature(
    point_id: PointId, lon: float, lat: float, properties: dict[str, Any]
) -> dict[str, Any]:
    """Return a Feature as JSON values. Its geometry is null if a coordinate is NaN."""
    geometry = None if isnan(lon) or isnan(lat) else {"type": "Point", "coordinates": [lon, lat]}
    id_member = {} if point_id is None else {"id": point_id}
    return {"type": "Feature", **id_member, "geometry": geometry, "properties": properties}


def _write_csv(points: PlannedPoints, file: IO[bytes]) -> None:
    text_file = io.TextIOWrapper(file, encoding="utf-8", newline="")
    write_result_csv(points.point_plan, points.table, text_file)
    text_file.detach()


def _write_json_with_list(
    file: IO[bytes], document: dict[str, Any], key: str, items: Iterator[dict[str, Any]]
) -> None:
    """Write `document` with `items` under the last key, holding one item in memory at a time."""
    file.write(to_json(document | {key: []}).removesuffix(b"]}"))
    for index, item in enumerate(items):
        file.write((b"," if index else b"") + to_json(item, inf_nan_mode="null"))
    file.write(b"]}")


# Each writer predicts the points and writes the response body. The keys are media types.
RESPONSE_WRITERS: dict[str, Callable[[PlannedPoints, IO[bytes]], None]] = {
    JSON: _write_json,
    CSV: _write_csv,
    GEOJSON: _write_geojson,
}

"""GET and POST /v1/map, and /v1/summary for the areas of the same map."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from fastapi.responses import FileResponse

from masksdm.app.api.cost import check_cost, describe_duration, measure_throughput
from masksdm.app.api.dependencies import TEMPORARY_MAP_PREFIX, Context, DisconnectCheck
from masksdm.app.api.middleware.bodies import UnparsedBody
from masksdm.app.api.schemas.headers import build_result_headers
from masksdm.app.api.schemas.maps import (
    MAP_FILE_ROUTE,
    AreaQuery,
    MapQuery,
    MapRequest,
    build_file_name,
    create_map_response,
)
from masksdm.app.config import Limits
from masksdm.app.prediction.maps import MapPlan, plan_map, write_map
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.prediction.zonal.schemas import AreaSummary
from masksdm.app.prediction.zonal.summary import compute_summary
from masksdm.common import TooLargeError, translate_storage_errors

router = APIRouter(tags=["predictions"])

MAP_REMEDY = "Submit it as a job: POST this response's `job` to /v1/jobs."
SUMMARY_REMEDY = "Request a smaller area or fewer species, or use `masksdm summary`."


def _create_temporary_path(context: Context) -> Iterator[Path]:
    """Provide a file path whose directory is deleted after the response has been sent."""
    with translate_storage_errors():
        directory = TemporaryDirectory(prefix=TEMPORARY_MAP_PREFIX, dir=context.state_directory)
    with directory:
        yield Path(directory.name) / "map"


TemporaryPath = Annotated[Path, Depends(_create_temporary_path)]
PreferHeader = Annotated[str, Header(include_in_schema=False)]


@router.get("/v1/map", **MAP_FILE_ROUTE)
def get_map(
    context: Context,
    on_progress: DisconnectCheck,
    path: TemporaryPath,
    query: Annotated[MapQuery, Query()],
    prefer: PreferHeader = "",
) -> FileResponse:
    """Return a cloud-optimised GeoTIFF with named bands, or CF NetCDF, on the stack's grid."""
    map_plan = plan_map(query, context.registry, partial(_check_map_limits, context.limits, prefer))
    cell_count = write_map(map_plan, map_plan.predict_tiles(on_progress), path, query.format)
    return _create_response(query, map_plan, path, cell_count)


@router.post("/v1/map", **MAP_FILE_ROUTE)
def post_map(
    context: Context,
    on_progress: DisconnectCheck,
    path: TemporaryPath,
    body: UnparsedBody,
    prefer: PreferHeader = "",
) -> FileResponse:
    """Return the same map for a JSON body, which may add a GeoJSON polygon to clip to."""
    request = body.parse_request(MapRequest)
    map_plan = plan_map(
        request, context.registry, partial(_check_map_limits, context.limits, prefer)
    )
    cell_count = write_map(map_plan, map_plan.predict_tiles(on_progress), path, request.format)
    return _create_response(request, map_plan, path, cell_count)


@router.get("/v1/summary")
def get_summary(
    context: Context, on_progress: DisconnectCheck, query: Annotated[AreaQuery, Query()]
) -> AreaSummary:
    """Return the suitable area in square km or, with a baseline, the area lost, kept and gained."""
    check_limits = partial(_check_area_limits, context.limits, SUMMARY_REMEDY)
    return compute_summary(query, context.registry, check_limits, on_progress)


@router.post("/v1/summary")
def post_summary(context: Context, on_progress: DisconnectCheck, body: UnparsedBody) -> AreaSummary:
    """Return the same summary for a JSON body, which may add a GeoJSON polygon."""
    check_limits = partial(_check_area_limits, context.limits, SUMMARY_REMEDY)
    return compute_summary(
        body.parse_request(AreaRequest), context.registry, check_limits, on_progress
    )


def _check_area_limits(limits: Limits, remedy: str, map_plan: MapPlan) -> None:
    check_cost(limits, map_plan.plan.model, map_plan.estimated_cost, remedy)
    limits.check("max_bands", len(map_plan.plan.bands), remedy)
    limits.check("max_values", map_plan.value_count, remedy)


def _check_map_limits(limits: Limits, prefer_header: str, map_plan: MapPlan) -> None:
    """Raise `TooLargeError` if `map_plan` exceeds a limit or the `Prefer: wait` timeout (RFC 7240).

    The error includes `estimated_seconds` and the request body for POST /v1/jobs.
    """
    seconds = map_plan.estimated_cost / measure_throughput(map_plan.plan.model)
    try:
        _check_area_limits(limits, MAP_REMEDY, map_plan)
        timeout = re.search(r"\bwait=(\d{1,9})", prefer_header)
        if timeout and seconds > int(timeout[1]):
            raise TooLargeError(f"{describe_duration(seconds)} {MAP_REMEDY}")
    except TooLargeError as error:
        error.details["estimated_seconds"] = round(seconds, 1)
        error.details["job"] = map_plan.plan.request.model_dump(mode="json", exclude_defaults=True)
        raise


def _create_response(
    request: MapRequest, map_plan: MapPlan, path: Path, valid_cell_count: int
) -> FileResponse:
    return create_map_response(
        path,
        request.format,
        build_file_name(map_plan.plan, request.format),
        build_result_headers(map_plan.plan),
        valid_cell_count,
    )

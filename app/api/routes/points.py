"""POST /v1/points."""

from contextlib import ExitStack
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from masksdm.app.api.cost import check_cost
from masksdm.app.api.dependencies import Context
from masksdm.app.api.middleware.bodies import UnparsedBody
from masksdm.app.api.schemas.headers import build_result_headers
from masksdm.app.api.schemas.point_inputs import CSV, GEOJSON, TableQuery, plan_point_body
from masksdm.app.api.schemas.point_outputs import RESPONSE_WRITERS, PointsResponse
from masksdm.app.config import SPLIT_REQUEST_REMEDY, Limits
from masksdm.app.prediction.points import PointPlan
from masksdm.common import translate_storage_errors

router = APIRouter(tags=["predictions"])

# A larger response is buffered on disk.
MAX_IN_MEMORY_BYTES = 2**22


@router.post(
    "/v1/points",
    response_model=PointsResponse,
    responses={200: {"content": {CSV: {}, GEOJSON: {}}}},
)
def score_points(
    context: Context,
    body: UnparsedBody,
    query: Annotated[TableQuery, Query()],
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """Return any product at points. The default, suitability, is not a probability of presence.

    A JSON body holds its options. With GeoJSON or a table in any format, they go in the query. The
    response is JSON, GeoJSON or CSV to match, unless `Accept` starts with another of the three.
    """
    points = plan_point_body(body, query, context.registry, partial(_check_limits, context.limits))
    preferred_type = accept.partition(",")[0].partition(";")[0].strip().lower()
    media_type = next(filter(RESPONSE_WRITERS.get, (preferred_type, body.media_type, CSV)))
    # The whole body is written before any is sent, so a failure can't look like a short result.
    with translate_storage_errors(), ExitStack() as cleanup:
        file = cleanup.enter_context(
            SpooledTemporaryFile(MAX_IN_MEMORY_BYTES, dir=str(context.state_directory))
        )
        RESPONSE_WRITERS[media_type](points, file)
        byte_count, headers = file.tell(), build_result_headers(points.point_plan.plan)
        file.seek(0)
        if byte_count <= MAX_IN_MEMORY_BYTES:
            return Response(file.read(), 200, headers, media_type)
        return StreamingResponse(
            iter(partial(file.read, MAX_IN_MEMORY_BYTES), b""),
            headers=headers | {"Content-Length": str(byte_count)},
            media_type=media_type,
            background=BackgroundTask(cleanup.pop_all().close),
        )


def _check_limits(limits: Limits, point_plan: PointPlan) -> None:
    plan, point_count = point_plan.plan, len(point_plan.points)
    limits.check(
        "max_scores",
        point_count * len(plan.bands),
        "Name fewer species, send the points in batches, or use `masksdm points`.",
    )
    check_cost(limits, plan.model, plan.estimate_cost(point_count), SPLIT_REQUEST_REMEDY)

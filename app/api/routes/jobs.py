"""/v1/jobs: maps that are too large for a synchronous request."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response
from fastapi.responses import FileResponse
from pydantic import Field

from masksdm.app.api.dependencies import Context
from masksdm.app.api.middleware.bodies import UnparsedBody
from masksdm.app.api.schemas.headers import build_result_headers, prepend_warning
from masksdm.app.api.schemas.maps import (
    MAP_FILE_ROUTE,
    MapRequest,
    build_file_name,
    create_map_response,
)
from masksdm.app.jobs.repository import JobStatus
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.metadata import ResultMetadata, build_result_metadata
from masksdm.common import NotFoundError

router = APIRouter(tags=["jobs"])

JobId = Annotated[str, Path(alias="id")]


class JobResponse(ResultMetadata):
    """The status of a job, with the metadata of its map."""

    id: str
    status: JobStatus
    progress: int = Field(ge=0, le=100)
    seconds_left: int | None = Field(description="Null unless it is running at a measured speed.")
    detail: str | None = Field(description="Why it failed, or what it is waiting for.")
    created: datetime
    expires: datetime | None = Field(description="When it is deleted. Null until it has ended.")
    result: str | None = Field(description="The map's path, once the job is successful.")


@router.post("/v1/jobs", status_code=202)
def submit_job(context: Context, body: UnparsedBody, response: Response) -> JobResponse:
    """Queue the body of POST /v1/map as a job, which then survives a restart or a crash."""
    request = body.parse_request(MapRequest)
    map_plan = plan_map(request, context.registry, context.job_manager.check_limits)
    # These keys are stored in the job database.
    response_metadata = {
        "about": build_result_metadata(map_plan.plan),
        "headers": build_result_headers(map_plan.plan),
        "name": build_file_name(map_plan.plan, request.format),
    }
    job_id = context.job_manager.submit_job(map_plan, request.format, response_metadata)
    response.headers["Location"] = f"/v1/jobs/{job_id}"
    return get_job(context, job_id)


@router.get("/v1/jobs/{id}")
def get_job(context: Context, job_id: JobId) -> JobResponse:
    """Return a job's status, progress and remaining time."""
    job, progress = context.job_manager.get_job(job_id)
    is_successful = job.status == "successful"
    seconds_left = progress.seconds_left if job.status == "running" else None
    expiry_time = context.job_manager.get_expiry_time(job)
    # A job that was stored without the option has no bounds.
    metadata = {"extrapolate": True} | job.response_metadata["about"]
    if is_successful and job.detail:
        metadata["warnings"] = [job.detail, *metadata["warnings"]]
    return JobResponse(
        **metadata,
        id=job.id,
        status=job.status,
        progress=100 if is_successful else min(int(100 * progress.fraction), 99),
        seconds_left=None if seconds_left is None else round(seconds_left),
        detail=None if is_successful else job.detail,
        created=datetime.fromtimestamp(job.created_at, UTC),
        expires=None if expiry_time is None else datetime.fromtimestamp(expiry_time, UTC),
        result=f"/v1/jobs/{job.id}/result" if is_successful else None,
    )


@router.delete("/v1/jobs/{id}")
def dismiss_job(context: Context, job_id: JobId) -> JobResponse:
    """Cancel a job, or delete its result."""
    context.job_manager.dismiss_job(job_id)
    return get_job(context, job_id)


@router.head("/v1/jobs/{id}/result", include_in_schema=False)
@router.get("/v1/jobs/{id}/result", **MAP_FILE_ROUTE)
def get_result(context: Context, job_id: JobId) -> FileResponse:
    """Return a job's map. Range requests are supported, so GDAL can read parts of it remotely."""
    job, _ = context.job_manager.get_job(job_id)
    if job.status != "successful":
        cause = f" ({job.detail.removesuffix('.')})" if job.detail else ""
        raise HTTPException(409, f"the job is {job.status}, so it has no result{cause}")
    if not (path := context.job_manager.get_result_path(job)).exists():
        raise NotFoundError("This job's result was removed from the server. Submit it again.")
    headers = job.response_metadata["headers"]
    return create_map_response(
        path,
        job.file_format,
        job.response_metadata["name"],
        prepend_warning(headers, job.detail) if job.detail else headers,
        job.valid_cell_count,
    )

"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from masksdm.app.prediction.request import describe_validation_errors
from masksdm.common import (
    BusyError,
    MaskSDMError,
    NotFoundError,
    StorageError,
    TooLargeError,
)

PROBLEM_JSON = "application/problem+json"
# The first class that matches gives the status, so the base class is last.
ERROR_STATUSES = {
    NotFoundError: 404,
    TooLargeError: 413,
    BusyError: 429,
    StorageError: 507,
    MaskSDMError: 422,
}
RETRY_AFTER_SECONDS = 30

_PROBLEM_CONTENT = {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}}
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    **{
        status: {"description": error_type.__doc__, "content": _PROBLEM_CONTENT}
        for error_type, status in ERROR_STATUSES.items()
    },
    "4XX": {
        "description": "For example, 401 without the API key, 403 for a cross-site request, or 409 "
        "for a job that has no result.",
        "content": _PROBLEM_CONTENT,
    },
    400: {
        "description": "The request is not valid HTTP, or its URL and headers exceed 64 KiB.",
        "content": {"text/plain": {}},
    },
}


class Problem(BaseModel):
    """An error response (RFC 9457)."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    estimated_seconds: float | None = Field(None, description="For a large map: its duration.")
    job: dict[str, Any] | None = Field(None, description="For a large map: a body for /v1/jobs.")


def create_problem_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **extension_members: Any
) -> JSONResponse:
    """Return a `Problem` as a response. A 429 also gets the header Retry-After."""
    problem = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=detail, **extension_members
    )
    if status == 429:
        headers = {**(headers or {}), "Retry-After": str(RETRY_AFTER_SECONDS)}
    return JSONResponse(problem.model_dump(exclude_none=True), status, headers, PROBLEM_JSON)


def describe_request_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Return `describe_validation_errors`, with the remedies that are specific to HTTP."""
    unknown_fields = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
    if ("features",) in unknown_fields:
        return "The body is GeoJSON. Send points with the Content-Type application/geo+json."
    remedy = " /docs lists the options." if unknown_fields else ""
    return describe_validation_errors(errors) + remedy


async def _handle_error(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return create_problem_response(422, describe_request_errors(error.errors()))
    if isinstance(error, HTTPException):
        remedy = " /docs lists the routes." if error.status_code in (404, 405) else ""
        detail = f"{request.method} {request.url.path}: {error.detail}.{remedy}"
        return create_problem_response(error.status_code, detail, error.headers)
    status = next(status for cls, status in ERROR_STATUSES.items() if isinstance(error, cls))
    return create_problem_response(status, str(error), **getattr(error, "details", {}))


# The application's exception handlers, with which every expected error becomes a `Problem`.
ERROR_HANDLERS = dict.fromkeys((MaskSDMError, RequestValidationError, HTTPException), _handle_error)

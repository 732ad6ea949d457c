"""Prometheus metrics, and a log line with an id for each request."""

import asyncio
import logging
import re
import time
import uuid
from dataclasses import dataclass
from functools import partial

import prometheus_client as prometheus
from fastapi import FastAPI, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from masksdm.app.api.schemas.problems import create_problem_response
from masksdm.app.inference.cache import Cache
from masksdm.app.jobs.manager import JobManager

REQUEST_ID_HEADER = "X-Request-ID"
DURATION_BUCKETS_SECONDS = 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300
# Other methods share one label, which bounds the number of time series.
LABELLED_METHODS = "GET", "HEAD", "POST", "DELETE", "OPTIONS"

logger = logging.getLogger("masksdm.requests")


def install_monitoring(app: FastAPI, job_manager: JobManager, cache: Cache | None) -> None:
    """Add /metrics and the middleware. Call it last, so that rejected requests are recorded too."""
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    create_gauge = partial(prometheus.Gauge, registry=registry)
    create_gauge("masksdm_cache_bytes", "Memory used by the cache").set_function(
        lambda: cache.byte_count if cache else 0
    )
    create_gauge("masksdm_jobs_bytes", "Disk space used or reserved by jobs").set_function(
        job_manager.get_reserved_bytes
    )
    unfinished_jobs = create_gauge("masksdm_jobs", "Unfinished jobs", ["status"])
    for status in "accepted", "running":
        unfinished_jobs.labels(status).set_function(partial(job_manager.count_jobs, status))
    durations = prometheus.Histogram(
        "masksdm_request_seconds",
        "Request duration",
        ["method", "route", "status"],
        buckets=DURATION_BUCKETS_SECONDS,
        registry=registry,
    )

    @app.get("/metrics", include_in_schema=False)
    def get_metrics() -> Response:
        return Response(
            prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    app.add_middleware(MonitoringMiddleware, durations=durations)


@dataclass(frozen=True)
class MonitoringMiddleware:
    """Identifies, times and logs each request, and converts an unexpected exception to a 500."""

    app: ASGIApp
    durations: prometheus.Histogram

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status = time.perf_counter(), 0
        client_id = Headers(scope=scope).get(REQUEST_ID_HEADER, "")
        is_valid_id = re.fullmatch(r"[\w.-]{1,64}", client_id, re.ASCII)
        request_id = client_id if is_valid_id else uuid.uuid4().hex

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)[REQUEST_ID_HEADER] = request_id
            await send(message)

        async def send_error(error_status: int, detail: str) -> None:
            if not status:
                await create_problem_response(error_status, detail)(scope, receive, send_with_id)

        try:
            # Without the shield, the 503 at shutdown would wait for the route's thread to finish.
            await asyncio.shield(self.app(scope, receive, send_with_id))
        except asyncio.CancelledError:
            await send_error(503, "The server is stopping. Retry the request, or submit a job.")
        except Exception:
            logger.exception("%s failed", request_id)
            await send_error(500, f"The server failed. Its log has the cause, under {request_id}.")
        seconds, method = time.perf_counter() - start_time, scope["method"]
        route = getattr(scope.get("route"), "path", "other")
        labels = method if method in LABELLED_METHODS else "other", route, status
        self.durations.labels(*labels).observe(seconds)
        # The target stays percent-encoded, so that a line break in it can't forge a log line.
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"][:500])))
        return logger.info(
            "%s %s %s %d %.3f s", request_id, method, target.decode("latin-1"), status, seconds
        )

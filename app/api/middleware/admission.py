"""Concurrency limits, which bound memory and leave threads available for fast requests."""

import asyncio
from contextlib import AsyncExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from masksdm.app.api.schemas.problems import create_problem_response
from masksdm.app.config import Limits
from masksdm.app.jobs.priority import PriorityGate

SLOW_PATHS = "/v1/map", "/v1/summary", "/v1/skill", "/v1/importance", "/v1/curves"
MAX_CONCURRENT_SLOW_REQUESTS = 8
# Jobs pause while these requests are in progress.
PRIORITY_PATH_PREFIXES = "/v1/points", "/v1/tiles/"
# A parsed body takes some tens of times its size in memory.
LARGE_BODY_BYTES, MAX_CONCURRENT_LARGE_BODIES = 2**19, 2


class AdmissionMiddleware:
    """Queues or rejects requests under /v1/.

    A request acquires its semaphore before its body is read, and releases it when its response
    starts, so that a slow download blocks no other request.
    """

    def __init__(self, app: ASGIApp, limits: Limits, priority_gate: PriorityGate) -> None:
        self.app, self._limits, self._priority_gate = app, limits, priority_gate
        self._request_semaphore = asyncio.Semaphore(limits.max_requests)
        self._slow_request_semaphore = asyncio.Semaphore(MAX_CONCURRENT_SLOW_REQUESTS)
        self._large_body_semaphores = {
            path: asyncio.Semaphore(MAX_CONCURRENT_LARGE_BODIES)
            for path in ("/v1/points", "/v1/jobs")
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (path := scope["path"]).startswith("/v1/"):
            return await self.app(scope, receive, send)
        if self._request_semaphore.locked():
            detail = (
                f"The server has {self._limits.max_requests:,} requests in progress, which is its "
                "limit (--max-requests). Try again later."
            )
            return await create_problem_response(429, detail)(scope, receive, send)
        async with AsyncExitStack() as admission:
            await admission.enter_async_context(self._request_semaphore)
            if path in SLOW_PATHS:
                await admission.enter_async_context(self._slow_request_semaphore)
            elif path in self._large_body_semaphores and self._has_large_body(Headers(scope=scope)):
                await admission.enter_async_context(self._large_body_semaphores[path])
            if path.startswith(PRIORITY_PATH_PREFIXES):
                admission.enter_context(self._priority_gate.prioritize_request())

            async def release_and_send(message: Message) -> None:
                await admission.aclose()
                await send(message)

            return await self.app(scope, receive, release_and_send)

    def _has_large_body(self, headers: Headers) -> bool:
        """A body over the size limit is rejected unread, so it does not need to queue."""
        byte_count = int(headers.get("content-length", 0))
        max_bytes = self._limits.max_body_mb * 2**20
        return "transfer-encoding" in headers or LARGE_BODY_BYTES < byte_count <= max_bytes

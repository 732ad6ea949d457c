"""Coalescing of identical requests into one computation, which stops when no client awaits it."""

import asyncio
from collections.abc import Callable, Hashable

from anyio import CapacityLimiter, to_thread
from fastapi import Request

from masksdm.common import MaskSDMError

# Receives a function to call periodically, which raises once the computation is cancelled.
Computation = Callable[[Callable[[], None]], bytes]

DISCONNECTED_MESSAGE = "The client disconnected before the response was complete."


class RequestCoalescer:
    """Runs one computation for each key, on at most `thread_count` threads at once.

    It is not thread-safe: use it on the event loop only.
    """

    def __init__(self, thread_count: int) -> None:
        self._limiter = CapacityLimiter(thread_count)
        # Each computation in progress, with the requests that await it.
        self._tasks: dict[Hashable, tuple[asyncio.Task[bytes], set[Request]]] = {}

    async def compute_once(self, key: Hashable, compute: Computation, request: Request) -> bytes:
        """Return the result of `compute`, or of the computation that is in progress for `key`.

        Raises:
            MaskSDMError: If the client of `request` disconnects first.
        """

        def check_cancelled() -> None:
            if not requests:
                raise MaskSDMError(DISCONNECTED_MESSAGE)

        if key not in self._tasks:
            computation = to_thread.run_sync(compute, check_cancelled, limiter=self._limiter)
            self._tasks[key] = asyncio.create_task(computation), set()
        task, requests = self._tasks[key]
        requests.add(request)
        disconnect = asyncio.create_task(_wait_for_disconnect(request))
        try:
            await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise MaskSDMError(DISCONNECTED_MESSAGE)
            return task.result()
        finally:
            disconnect.cancel()
            requests.remove(request)
            if not requests:
                del self._tasks[key]
                task.cancel()


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass

import asyncio
import threading
from functools import partial

from masksdm.app.api.coalescer import RequestCoalescer
from masksdm.common import MaskSDMError


class StubRequest:
    def __init__(self):
        self.disconnected = asyncio.Event()

    async def receive(self):
        await self.disconnected.wait()
        return {"type": "http.disconnect"}


async def run_requests(disconnect_count):
    """Send two requests for "shared" and one for "queued" to one thread, and disconnect the last.

    Returns:
        Each request's result or exception, and the computations' events in order.
    """
    started, released, events = threading.Event(), threading.Event(), []

    def compute(key, check_cancelled):
        events.append(f"{key} started")
        started.set()
        released.wait(10)
        check_cancelled()
        events.append(f"{key} finished")
        return key

    coalescer, keys = RequestCoalescer(1), ["shared", "shared", "queued"]
    requests = [StubRequest() for _ in keys]
    tasks = [
        asyncio.create_task(coalescer.compute_once(key, partial(compute, key), request))
        for key, request in zip(keys, requests, strict=True)
    ]
    await asyncio.to_thread(started.wait)
    for request in requests[-disconnect_count:]:
        request.disconnected.set()
    await asyncio.wait(tasks[-disconnect_count:])
    await asyncio.sleep(0)
    released.set()
    return await asyncio.gather(*tasks, return_exceptions=True), events


def test_identical_requests_share_a_computation_that_survives_one_disconnect():
    (result, *errors), events = asyncio.run(run_requests(disconnect_count=2))
    assert (result, [*map(type, errors)]) == ("shared", [MaskSDMError] * 2)
    assert events == ["shared started", "shared finished"]


def test_computation_stops_once_all_its_clients_disconnect():
    _, events = asyncio.run(run_requests(disconnect_count=3))
    assert events == ["shared started"]

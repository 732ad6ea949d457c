import threading
from concurrent.futures import ThreadPoolExecutor

from helpers import INLAND


def test_request_over_the_concurrency_limit_gets_429_but_health_does_not(
    create_demo_client, monkeypatch
):
    started, released = threading.Event(), threading.Event()
    monkeypatch.setattr(
        "masksdm.app.api.routes.points.check_cost", lambda *_: (started.set(), released.wait(60))
    )
    with create_demo_client(limits={"max_requests": 1}) as client, ThreadPoolExecutor(1) as pool:
        blocked_request = pool.submit(client.post, "/v1/points", json={"points": [INLAND]})
        assert started.wait(60)
        rejected, health = client.get("/v1/models"), client.get("/health")
        released.set()
        assert (rejected.status_code, rejected.headers["retry-after"]) == (429, "30")
        assert health.is_success
        assert blocked_request.result().is_success
        assert client.get("/v1/models").is_success

import logging
from unittest import mock

from helpers import INLAND, get_problem_detail, submit_job


def test_request_is_logged_under_its_id_with_an_encoded_path(client, caplog):
    caplog.set_level(logging.INFO, "masksdm")
    response = client.get("/v1/jobs/a%0Ab", headers={"X-Request-ID": "client-id"})
    assert response.headers["x-request-id"] == "client-id"
    assert "client-id GET /v1/jobs/a%0Ab 404" in caplog.text


def test_unexpected_exception_is_logged_but_not_sent(client, caplog, monkeypatch):
    monkeypatch.setattr(
        "masksdm.app.api.routes.points.plan_point_body", mock.Mock(side_effect=KeyError("secret"))
    )
    response = client.post("/v1/points", json={"points": [INLAND]})
    assert "secret" not in get_problem_detail(response, 500)
    assert f"{response.headers['x-request-id']} failed" in caplog.text
    assert "secret" in caplog.text


def test_metrics_count_requests_by_route_and_jobs_by_status(create_demo_client):
    client = create_demo_client()
    client.get("/v1/jobs/unknown")
    submit_job(client)
    metrics = client.get("/metrics").text
    assert '_count{method="GET",route="/v1/jobs/{id}",status="404"} 1.0' in metrics
    assert 'masksdm_jobs{status="accepted"} 1.0' in metrics

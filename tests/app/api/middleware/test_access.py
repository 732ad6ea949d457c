import pytest

from helpers import SPECIES, get_problem_detail
from masksdm.app.api.middleware.access import Access


def test_api_key_is_required_except_for_health_and_the_viewer(create_demo_client):
    client = create_demo_client(access=Access("secret"))
    for path in "/", "/health", "/viewer/main.js", "/leaflet/leaflet.js":
        assert client.get(path).is_success
    paths = client.get("/openapi.json", headers={"X-API-Key": "secret"}).json()["paths"]
    for path in {*paths, "/metrics", "/docs", "/openapi.json"} - {"/health"}:
        response = client.get(path, headers={"X-API-Key": "secre"})
        assert "X-API-Key" in get_problem_detail(response, 401)
    assert client.get("/v1/models").status_code == 401
    assert client.get("/v1/models", headers={"Authorization": "Bearer secret"}).is_success


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://testserver:81"}, 403),
        ({"Origin": "null"}, 403),
        ({"Referer": "http://other.test/page"}, 403),
        ({"Host": "rebound.test:8000", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "maps.test", "Origin": "https://maps.test"}, 202),
        ({"Host": "127.0.0.1:8000", "Sec-Fetch-Site": "none"}, 202),
        ({"Host": "[::1]:8000"}, 202),
        ({"Sec-Fetch-Site": "cross-site", "Referer": "https://lab.test/atlas"}, 202),
    ],
)
def test_only_allowed_hosts_and_origins_can_start_work(
    create_demo_client, headers, expected_status
):
    access = Access(cors_origins=["https://lab.test"], allowed_hosts=["maps.test"])
    client = create_demo_client(access=access)
    response = client.post("/v1/jobs", json={"species": [SPECIES]}, headers=headers)
    assert response.status_code == expected_status


def test_cors_is_off_by_default(create_demo_client, client):
    preflight = {"Origin": "https://lab.test", "Access-Control-Request-Method": "POST"}
    cors_client = create_demo_client(access=Access("secret", ["https://lab.test"]))
    headers = cors_client.options("/v1/jobs", headers=preflight).headers
    assert headers["access-control-allow-origin"] == "https://lab.test"
    default_headers = client.options("/v1/jobs", headers=preflight).headers
    assert "access-control-allow-origin" not in default_headers

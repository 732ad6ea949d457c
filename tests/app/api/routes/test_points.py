import json

import pyproj
import pytest

from helpers import AT_SEA, INLAND, SPECIES, get_point_scores, get_problem_detail, read_csv

CSV_HEADERS = {"content-type": "text/csv"}
GEOJSON_HEADERS = {"content-type": "application/geo+json"}
URL = f"/v1/points?species={SPECIES}&variables=bio_1"


@pytest.fixture
def expected_score(client):
    return pytest.approx(get_point_scores(client, [INLAND], variables=["bio_1"])[0])


def test_csv_scores_equal_json_scores(client, expected_score):
    table = "id,lon,lat\n007,{},{}\nsea,{},{}\n".format(*INLAND.values(), *AT_SEA.values())
    land, sea = read_csv(client.post(URL, content=table, headers=CSV_HEADERS).text)
    assert (land["id"], float(land[SPECIES])) == ("007", expected_score)
    assert (sea[SPECIES], sea["reason"]) == ("", "outside the land mask")


def test_geojson_scores_equal_json_scores(client, expected_score):
    geometry = {"type": "Point", "coordinates": [*INLAND.values()]}
    feature = {"type": "Feature", "id": 4, "geometry": geometry, "properties": {"n": 1}}
    body = json.dumps({"type": "FeatureCollection", "features": [feature]})
    properties = {"n": 1, SPECIES: expected_score, "missing": [], "reason": None}
    response = client.post(URL, content=body, headers=GEOJSON_HEADERS)
    assert response.json()["features"] == [feature | {"properties": properties}]
    response = client.post(URL, content=body, headers=GEOJSON_HEADERS | {"accept": "text/csv"})
    assert float(read_csv(response.text)[0][SPECIES]) == expected_score


def test_feature_may_omit_properties_and_have_four_coordinates(client, expected_score):
    geometry = {"type": "Point", "coordinates": [*INLAND.values(), 120, 7]}
    body = {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": geometry}]}
    response = client.post(URL, content=json.dumps(body), headers=GEOJSON_HEADERS)
    assert response.json()["features"][0]["properties"][SPECIES] == expected_score


def test_projected_coordinates_need_a_crs_code(client):
    x, y = pyproj.Transformer.from_crs(4326, 32726, always_xy=True).transform(*INLAND.values())

    def post_table(**query):
        return client.post(
            "/v1/points", params=query, content=f"x,y\n{x},{y}\n", headers=CSV_HEADERS
        )

    assert "are not degrees" in get_problem_detail(post_table(), 422)
    assert "should match" in get_problem_detail(post_table(crs="some.prj"), 422)
    [row] = read_csv(post_table(crs="EPSG:32726").text)
    assert [float(row[SPECIES])] == pytest.approx(get_point_scores(client, [INLAND]), abs=1e-5)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"points": [{"lon": NaN, "lat": 0}]}', "points.0.lon is nan"),
        ('{"points": [{"lon": 0, "lat": 95}]}', "points.0.lat is 95"),
        ('{"points": [{"values": {"bio_1": Infinity}}]}', "bio_1 is inf"),
        ('{"points": [{"values": {"bio1": 9}}]}', "nearest are: bio_1"),
        ('{"points": [{"values": {"phh2o": 6.2}}]}', "expected in pH x 10"),
        ('{"points": [{}], "variables": []}', "empty"),
        ('{"points": [{"lon": true, "lat": 0}]}', "points.0.lon is True"),
        ('{"type": "FeatureCollection", "features": []}', "application/geo+json"),
        ('{"points": []}', "at least 1"),
        ("[[", "Invalid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_points_request_gets_a_problem_document(client, body, expected):
    response = client.post("/v1/points", content=body, headers={"content-type": "application/json"})
    assert expected in get_problem_detail(response, 422)


def test_options_that_would_be_ignored_are_rejected(client):
    response = client.post("/v1/points?variables=bio_1", json={"points": [INLAND]})
    assert "go in the body" in get_problem_detail(response, 422)
    assert "Content-Type" in get_problem_detail(client.post("/v1/points", data={"a": "b"}), 422)


@pytest.mark.parametrize("accept", ["application/json", "application/geo+json", "text/csv"])
def test_response_buffered_on_disk_equals_response_in_memory(client, accept, monkeypatch):
    headers = {"Accept": accept, "X-Request-ID": "same"}
    request = {"json": {"points": [INLAND, AT_SEA] * 20}, "headers": headers}
    expected = client.post("/v1/points", **request)
    monkeypatch.setattr("masksdm.app.api.routes.points.MAX_IN_MEMORY_BYTES", 100)
    response = client.post("/v1/points", **request)
    assert response.status_code == 200
    assert (response.content, response.headers) == (expected.content, expected.headers)

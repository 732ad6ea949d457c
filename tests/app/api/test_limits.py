"""The limits on a request's size and cost."""

from unittest import mock

import pytest

from helpers import INLAND, SPECIES, get_job_result, get_problem_detail
from masksdm.app.api.cost import describe_duration
from masksdm.app.products.registry import PRODUCTS
from masksdm.model.inference.engine import Engine

RING = [[-26.5, -35.5], [-25.5, -35.5], [-26.5, -34.5], [-26.5, -35.5]]
POLYGON_REQUEST = {"species": [SPECIES], "polygon": {"type": "Polygon", "coordinates": [RING]}}
# The bbox covers 1,600 land cells. With the four WorldClim variables, each costs five tokens.
BBOX_REQUEST = {"species": [SPECIES], "bbox": [-26.5, -35.5, -25.5, -34.5]}
POINTS_REQUEST = {"points": [INLAND] * 2}


@pytest.fixture
def fixed_throughput(monkeypatch):
    """Replace the timing of the model by 100 units of cost per second."""
    for module in "cost", "routes.maps":
        monkeypatch.setattr(f"masksdm.app.api.{module}.measure_throughput", lambda model: 100)


@pytest.fixture
def encode_spy(fixed_throughput):
    """Records every run of the encoder, which any fit or score needs."""
    with mock.patch.object(Engine, "encode", autospec=True, side_effect=Engine.encode) as spy:
        yield spy


@pytest.mark.parametrize(
    ("limit_name", "amount", "route", "body"),
    [
        ("max_nesting", 3, "points", POINTS_REQUEST),
        ("max_points", 2, "points", POINTS_REQUEST),
        ("max_scores", 12, "points", POINTS_REQUEST),
        ("max_work", 4, "points", POINTS_REQUEST | {"variables": "bio_1"}),
        ("max_vertices", 4, "map", POLYGON_REQUEST),
        ("max_values", 1600, "summary", BBOX_REQUEST),
        ("max_bands", 2, "map", BBOX_REQUEST | {"species": [SPECIES, "Virtualis urbana"]}),
        ("max_work", 1600 * 5, "map", BBOX_REQUEST | {"variables": "worldclim"}),
        ("max_queued_work", 1600 * 5, "jobs", BBOX_REQUEST | {"variables": "worldclim"}),
    ],
)
@pytest.mark.usefixtures("fixed_throughput")
def test_limit_is_inclusive(create_demo_client, limit_name, amount, route, body):
    accepted, rejected = (
        create_demo_client(limits={limit_name: limit}).post(f"/v1/{route}", json=body)
        for limit in (amount, amount - 1)
    )
    assert accepted.is_success, accepted.text
    expected = f"the limit is {amount - 1:,} (--{limit_name.replace('_', '-')})"
    assert expected in get_problem_detail(rejected, 413)


def test_body_is_limited_with_or_without_content_length(create_demo_client):
    client = create_demo_client(limits={"max_body_mb": 0.001, "max_points": 2})
    table = b"lon,lat\n" + b"1,2\n" * 300
    for body, expected in (table, "MiB"), (iter([table]), "MiB"), (table[:20], "3 points"):
        response = client.post("/v1/points", content=body, headers={"content-type": "text/csv"})
        assert expected in get_problem_detail(response, 413)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("map?product=richness", None),
        ("map", {"product": "richness"}),
        ("jobs", {"product": "richness"}),
        ("points", POINTS_REQUEST | {"product": "richness"}),
        ("tiles/7/54/77.png?product=richness", None),
        ("tiles/7/0/0.png?product=richness", None),
        ("tilejson.json?product=richness", None),
        ("wmts.xml?product=richness", None),
        (f"summary?species={SPECIES}", None),
        ("skill", None),
        ("importance", None),
        (f"curves?species={SPECIES}", None),
    ],
)
def test_request_over_the_cost_limit_is_rejected_before_any_fit(
    create_demo_client, encode_spy, route, body
):
    client = create_demo_client(limits={"max_work": 1, "max_queued_work": 1})
    with mock.patch.object(PRODUCTS["richness"], "prepare") as prepare:
        response = client.request("POST" if body else "GET", f"/v1/{route}", json=body)
    assert "units of work" in get_problem_detail(response, 413)
    assert (prepare.call_count, encode_spy.call_count) == (0, 0)


@pytest.mark.usefixtures("fixed_throughput")
def test_layer_is_described_if_its_zoomed_in_tiles_are_allowed(create_demo_client):
    client = create_demo_client(limits={"max_work": 5})  # The cost of one cell.
    query = {"species": SPECIES, "variables": "worldclim"}
    for route in "tilejson.json", "wmts.xml":
        assert client.get(f"/v1/{route}", params=query).status_code == 200
    assert "Zoom in" in get_problem_detail(client.get("/v1/tiles/7/54/77.png", params=query), 413)


def test_tile_of_several_species_is_rejected_before_any_fit(client):
    query = {"species": [SPECIES, "Virtualis urbana"], "product": "range"}
    with mock.patch.object(PRODUCTS["range"], "prepare") as prepare:
        response = client.get("/v1/tiles/0/0/0.png", params=query)
    assert "one species" in get_problem_detail(response, 422)
    prepare.assert_not_called()


@pytest.mark.parametrize("route", ["skill", "importance"])
def test_analysis_of_too_many_species_is_rejected(create_demo_client, route):
    response = create_demo_client(limits={"max_species": 5}).get(f"/v1/{route}")
    assert "takes 6 species" in get_problem_detail(response, 413)


@pytest.mark.usefixtures("fixed_throughput")
def test_rejected_map_gives_its_duration_and_a_job_that_computes_it(create_demo_client):
    with create_demo_client(limits={"max_work": 100}) as client:
        response = client.post("/v1/map", json=POLYGON_REQUEST | {"variables": "worldclim"})
        assert "It would take about 80 seconds" in get_problem_detail(response, 413)
        assert response.json()["estimated_seconds"] == 1600 * 5 / 100
        job = client.post("/v1/jobs", json=response.json()["job"])
        assert job.json()["groups"]["soilgrids"]["used"] == 0
        assert get_job_result(client, job.headers["location"]).shape == (40, 40)


@pytest.mark.usefixtures("fixed_throughput")
def test_map_is_rejected_if_it_would_exceed_the_prefer_timeout(client):
    query = {"species": SPECIES, "bbox": "-26.5,-35.5,-25.5,-34.5", "variables": "worldclim"}
    accepted, rejected = (
        client.get("/v1/map", params=query | {"format": "netcdf"}, headers={"Prefer": prefer})
        for prefer in ("wait=80", "wait=79")
    )
    assert (accepted.status_code, rejected.status_code) == (200, 413)
    assert rejected.json()["job"] == BBOX_REQUEST | {"variables": ["worldclim"], "format": "netcdf"}


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.1, "2 seconds"), (119, "119 seconds"), (120, "2 minutes"), (5 * 3600, "5 hours")],
)
def test_duration_uses_the_largest_unit_that_fits_twice(seconds, expected):
    assert f"about {expected} " in describe_duration(seconds)

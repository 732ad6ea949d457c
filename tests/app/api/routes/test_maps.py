from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from rio_cogeo import cog_validate

from helpers import SPECIES, create_stack, get_map, get_problem_detail, open_map, write_raster
from masksdm.app.prediction.maps import MapPlan
from masksdm.app.prediction.pipeline import DEVICE_THREAD_COUNT, READER_COUNT


def test_map_is_a_cog_with_named_bands_and_overviews_in_range(create_demo_client, tmp_path):
    client = create_demo_client(state=tmp_path / "state")
    response = client.get("/v1/map?species=virtualis_URBANA&species=Virtualis frigida")
    assert response.headers["content-type"].startswith("image/tiff")
    assert response.headers["masksdm-groups"].startswith("worldclim 4/4")
    (tmp_path / "map.tif").write_bytes(response.content)
    assert cog_validate(tmp_path / "map.tif", strict=True) == (True, [], [])
    with open_map(response) as raster:
        assert raster.descriptions == ("Virtualis urbana", "Virtualis frigida")
        assert raster.overviews(1)
        overview = raster.read(out_shape=(2, 120, 160))
    assert 0 <= np.nanmin(overview) < np.nanmax(overview) <= 1
    assert not list((tmp_path / "state").glob("masksdm-*"))


def test_cell_count_includes_cells_that_lack_a_value_in_the_first_band(serve, tmp_path):
    temperature = np.full((4, 8), 12.0)
    temperature[0] = np.nan
    first = write_raster(tmp_path / "bio_1.tif", temperature)
    second = write_raster(tmp_path / "bio_12.tif", np.full((4, 8), 900.0))
    client = serve(create_stack(tmp_path / "stack", first, second, land="bio_12").path)
    response = client.get("/v1/map?product=values&variables=bio_1,bio_12")
    with open_map(response) as raster:
        assert np.isfinite(raster.read()).sum(axis=(1, 2)).tolist() == [24, 32]
    assert response.headers["masksdm-cells"] == "32"


def test_polygon_clips_a_map(client):
    ring = [[-26.5, -35.5], [-25.5, -35.5], [-26.5, -34.501], [-26.5, -35.5]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    response = client.post("/v1/map", json={"species": [SPECIES], "polygon": feature})
    with open_map(response) as raster:
        clipped = raster.read(1)
    square = get_map(client, bbox="-26.5,-35.5,-25.5,-34.5")
    expected = np.where(np.tri(40, k=-1, dtype=bool), square, np.nan)
    np.testing.assert_allclose(clipped, expected, atol=1e-5)
    assert 'filename="Virtualis_exigens_suitability.tif"' in response.headers["content-disposition"]


@pytest.mark.parametrize(
    ("query", "status", "expected"),
    [
        ({"species": "Virtualis exigns"}, 404, "nearest are: Virtualis exigens"),
        ({"model": "../invented"}, 404, "nearest are: invented-species"),
        ({"stack": "island"}, 404, "nearest are: invented-island"),
        ({"variables": "bio_1,ph2o"}, 422, "'ph2o'. The nearest are: phh2o"),
        ({"exclude": "soil"}, 422, "'soil'"),
        ({"variables": ""}, 422, "empty"),
        ({"variables": "phh2o", "exclude": "soilgrids"}, 422, "empty"),
        ({"variable": "bio_1"}, 422, "'variable' is not an option"),
        ({"polygon": "{}"}, 422, "'polygon' is not an option"),
        ({"bbox": "-25,-36,-27,-34"}, 422, "reversed"),
        ({"bbox": "5,45,11,48"}, 422, "off the grid"),
        ({"bbox": "nan,-36,-25,-34"}, 422, "nan"),
        ({"product": "biomass"}, 422, "Choose: suitability"),
        ({"precision": "rough"}, 422, "'exact' or 'fast'"),
    ],
)
def test_invalid_map_request_gets_a_problem_document(client, query, status, expected):
    response = client.get("/v1/map", params={"species": SPECIES} | query)
    assert expected in get_problem_detail(response, status)


def test_parallel_requests_equal_serial_requests(client):
    def fetch_map(variables):
        return get_map(client, variables=variables, bbox="-26.5,-35.5,-25.5,-34.5")

    selections = ["worldclim", "bio_1", "all", "soilgrids,bio_1"]
    expected = [*map(fetch_map, selections)] * 3
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_allclose([*pool.map(fetch_map, selections * 3)], expected, 1e-5)


def test_server_keeps_its_stack_after_the_directory_is_replaced(demo, client, serve, tmp_path):
    bio_1, bio_12 = (demo.stack / f"{name}.tif" for name in ("bio_1", "bio_12"))
    create_stack(tmp_path / "stack", bio_1, bio_12)
    running_client = serve(tmp_path / "stack")
    create_stack(tmp_path / "stack", {"path": bio_1, "offset": 5}, bio_12)
    expected = get_map(client, variables="bio_1,bio_12")
    np.testing.assert_allclose(get_map(running_client, variables="worldclim"), expected, atol=1e-6)


def test_map_stops_when_its_client_disconnects(client, monkeypatch):
    monkeypatch.setattr(MapPlan, "tile_size", 32)  # The map has 80 tiles.
    monkeypatch.setattr("fastapi.Request.is_disconnected", mock.AsyncMock(return_value=True))
    with mock.patch.object(
        MapPlan, "read_tile", autospec=True, side_effect=MapPlan.read_tile
    ) as spy:
        response = client.get("/v1/map", params={"species": SPECIES})
    assert "disconnected" in get_problem_detail(response, 422)
    assert 0 < spy.call_count <= READER_COUNT + DEVICE_THREAD_COUNT + 3

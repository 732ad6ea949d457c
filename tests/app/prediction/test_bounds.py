"""Locations far outside the training conditions, in every interface."""

import json
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from helpers import (
    SPECIES,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_bands,
    get_json,
    open_map,
    post_points,
    submit_job,
    wait_for_job,
    write_raster,
)
from masksdm.app.notebook import Predictor
from masksdm.model.checkpoint import Model

# One row of cells of one degree, away from the model's plots. The last two are out of bounds.
TEMPERATURES, GRID = [12.0, 14.0, -50.0, 39.0], {"west": 0, "north": 1}
IS_SCORED = [True, True, False, False]
SELECTION = {"variables": "bio_1"}
POINTS = [{"lon": index + 0.5, "lat": 0.5} for index in range(4)]
WARNING = "There is no score for 2 cell(s), where conditions are far outside"


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stacks")
    layer = write_raster(directory / "bio_1.tif", [TEMPERATURES], **GRID)
    base = create_stack(directory / "now", layer)
    write_raster(layer, [[12.0, 39.0, 12.0, 39.0]], **GRID)
    return base.path, create_stack(directory / "later", layer, base=base).path


@pytest.fixture(scope="module")
def client(ensemble_model_directory, stacks):
    return create_client([ensemble_model_directory], stacks, cache_mb=16)


@pytest.mark.parametrize("product", ["suitability", "range", "richness", "shapley", "spread"])
def test_a_score_is_nodata_unless_the_request_extrapolates(client, product):
    bands, tags = get_bands(client, product=product, **SELECTION)
    all_bands, all_tags = get_bands(client, product=product, extrapolate=True, **SELECTION)
    for name, band in all_bands.items():
        assert np.isfinite(band).all()
        np.testing.assert_allclose(bands[name], np.where(IS_SCORED, band, np.nan), atol=1e-5)
    assert (tags["extrapolate"], all_tags["extrapolate"]) == ("false", "true")
    assert tags["warnings"].startswith(WARNING)
    assert "warnings" not in all_tags


@pytest.mark.parametrize("product", ["novelty", "coverage", "values", "applicability"])
def test_a_product_of_the_inputs_has_no_bounds(client, product):
    bands, _ = get_bands(client, product=product, **SELECTION)
    assert np.isfinite([*bands.values()]).all()


def test_a_point_has_the_variable_and_its_range_as_reason(client, ensemble_model_directory):
    low, *_, high = Model(ensemble_model_directory).variables["bio_1"].percentiles
    document = post_points(client, POINTS, **SELECTION)
    assert [row["scores"][SPECIES] is not None for row in document["results"]] == IS_SCORED
    assert document["results"][2]["reason"] == (
        f"bio_1 is -50, far outside its training range of {low:.5g} to {high:.5g}"
    )
    [warning] = document["warnings"]
    assert "2 point(s)" in warning
    assert "extrapolate=true" in warning
    document = post_points(client, POINTS, extrapolate=True, **SELECTION)
    assert not any(row["reason"] for row in document["results"])


def test_coordinates_have_bounds_only_if_they_are_selected(client):
    [result] = post_points(client, POINTS[:1])["results"]
    assert result["reason"].startswith(("longitude is 0.5,", "latitude is 0.5,"))


def test_a_summary_counts_the_cells_as_not_assessed(client):
    document = get_json(client, "/v1/summary", **SELECTION)
    assert document["not_assessed_km2"] == pytest.approx(document["land_km2"] / 2)
    assert "(50.0% of the land)" in document["warnings"][0]
    document = get_json(client, "/v1/summary", bbox="2,0,4,1", **SELECTION)
    assert document["not_assessed_km2"] == document["land_km2"] > 0
    assert "(100.0% of the land)" in document["warnings"][0]


def test_change_needs_both_stacks_within_bounds(client):
    options = {"stack": "later", "baseline": "now", "threshold": 1e-9} | SELECTION
    results = post_points(client, POINTS[:3], product="change", **options)["results"]
    assert [row["reason"] and row["reason"].split(",")[0] for row in results] == [
        None,
        "bio_1 is 39 in later",
        "bio_1 is -50 in now",
    ]
    # Every cell with a score is suitable, and only the first two have one in the baseline.
    document = get_json(client, "/v1/summary", **options)
    [result], cell_area = document["results"], pytest.approx(document["land_km2"] / 4)
    assert (result["kept_km2"], result["present_not_assessed_km2"]) == (cell_area, cell_area)
    # Half of the present range leaves the bounds, so the other half gives no net change.
    assert result["percent_with_dispersal"] is result["lowest"]["percent_with_dispersal"] is None
    assert f"There is no net change for {SPECIES}" in document["warnings"][-1]
    [result] = get_json(client, "/v1/summary", extrapolate=True, **options)["results"]
    assert result["percent_with_dispersal"] == 0


@pytest.mark.parametrize("tile", ["0/0/0", "6/32/31"])
def test_tiles_and_their_etags_depend_on_the_option(client, tile):
    query = {"species": SPECIES} | SELECTION
    bounded, extrapolated = (
        client.get(f"/v1/tiles/{tile}.png", params=query | {"extrapolate": value})
        for value in (False, True)
    )
    assert bounded.headers["etag"] != extrapolated.headers["etag"]
    assert bounded.content != extrapolated.content


def test_a_job_reports_the_cells(ensemble_model_directory, stacks, tmp_path):
    with create_client([ensemble_model_directory], stacks, tmp_path) as client:
        status = wait_for_job(client, submit_job(client, **SELECTION))
        response = client.get(status["result"])
    assert (status["extrapolate"], status["detail"]) == (False, None)
    with open_map(response) as raster:
        assert np.isfinite(raster.read(1)).tolist() == [IS_SCORED]
        assert status["warnings"] == [raster.tags()["warnings"]]
    assert unquote(response.headers["masksdm-warnings"]).startswith(WARNING)


def test_the_command_warns_and_takes_the_flag(ensemble_model_directory, stacks, tmp_path):
    arguments = "map", "--model", ensemble_model_directory, "--stack", stacks[0]
    arguments += "--species", SPECIES, "--variables", "bio_1", "--out"
    assert WARNING in assert_command_succeeds(*arguments, tmp_path / "map.nc")
    with xr.open_dataset(tmp_path / "map.nc") as dataset:
        assert dataset.attrs["warnings"].startswith(WARNING)
    assert_command_succeeds(*arguments, tmp_path / "map.tif", "--extrapolate")
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert np.isfinite(raster.read(1)).all()
        assert json.loads(raster.tags()["extrapolate"])


def test_python_issues_the_warning(ensemble_model_directory, stacks):
    predictor = Predictor(ensemble_model_directory, stacks[0])
    with pytest.warns(UserWarning, match="2 cell"):
        assert predictor.map(SPECIES, **SELECTION).attrs["warnings"].startswith(WARNING)
    with pytest.warns(UserWarning, match="2 point"):
        frame = predictor.points(pd.DataFrame(POINTS), SPECIES, **SELECTION)
    assert frame["reason"].isna().tolist() == IS_SCORED

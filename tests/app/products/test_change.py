"""Change between a baseline and scenarios, and summaries of ranges and of change."""

import json
import re

import numpy as np
import pytest
import shapely
from pyproj import Geod

from helpers import (
    DEMO_GRID,
    INLAND,
    SPECIES,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_bands,
    get_json,
    get_map,
    get_problem_detail,
    post_points,
    read_full_layer,
    write_raster,
)
from masksdm.model.checkpoint import Model
from masksdm.model.inference.engine import Engine
from masksdm.rasters.stack import Stack

BASE, WITHOUT_LOCATION = "invented-island", {"exclude": "location,elevation"}
CHANGE = {"product": "change", "baseline": BASE}
# The area of a cell in each row of the island's grid.
CELL_AREAS = np.array(
    [
        [
            abs(
                Geod(ellps="WGS84").polygon_area_perimeter(
                    [0, 0.025, 0.025, 0], [top, top, top - 0.025, top - 0.025]
                )[0]
            )
            / 1e6
        ]
        for top in -32 - np.arange(240) / 40
    ]
)


@pytest.fixture(scope="module")
def stacks(demo, tmp_path_factory):
    base, directory = Stack(demo.stack), tmp_path_factory.mktemp("scenarios")
    present, grid = read_full_layer(base, "bio_1"), DEMO_GRID
    futures = {
        "same": present,
        "warm": present + 2,
        "hot": np.where(np.arange(320) < 200, present + 5, np.nan),
    }
    for name, values in futures.items():
        create_stack(
            directory / name, write_raster(directory / "bio_1.tif", values, **grid), base=base
        )
    coarse = np.nanmean(np.nan_to_num(present, nan=15).reshape(6, 40, 8, 40), axis=(1, 3))
    path = write_raster(directory / "bio_1.tif", coarse, **grid | {"size": 1})
    assert_command_succeeds(
        "align", path, "--present", path, "--base", demo.stack, "--out", directory / "same-coarse"
    )
    create_stack(directory / "unrelated", demo.stack / "bio_1.tif")
    return {BASE: demo.stack} | {path.name: path for path in directory.iterdir() if path.is_dir()}


@pytest.fixture(scope="module")
def client(ensemble_model_directory, stacks):
    return create_client([ensemble_model_directory], stacks.values(), cache_mb=256)


def approximate_area(cells):
    return pytest.approx((CELL_AREAS * cells).sum(), rel=1e-4)


@pytest.mark.parametrize("scenario", ["same", "same-coarse"])
def test_a_scenario_equal_to_the_present_changes_nothing(client, scenario):
    assert np.unique(get_map(client, stack=scenario, **CHANGE)).tolist() == [0, 3, 255]
    document = get_json(client, "/v1/summary", stack=scenario, baseline=BASE)
    assert document["not_assessed_km2"] == 0
    assert {(run["lost_km2"], run["gained_km2"]) for run in document["results"][0]["runs"]} == {
        (0, 0)
    }


def test_change_combines_two_ranges_from_one_subset_without_location_and_one_threshold(client):
    bands, tags = get_bands(client, stack="warm", **CHANGE)
    present, future = (
        get_bands(client, product="range", stack=stack, **WITHOUT_LOCATION)
        for stack in (BASE, "warm")
    )
    assert (tags["thresholds"], tags["variables"]) == (
        present[1]["thresholds"],
        present[1]["variables"],
    )
    assert get_bands(client, stack="warm", variables="all", **CHANGE)[1] == tags
    assert "leave out elevation, longitude, latitude" in tags["warnings"]
    assert json.loads(tags["legend"]) == {"0": "absent", "1": "lost", "2": "gained", "3": "kept"}
    expected = present[0][SPECIES] + 2 * future[0][SPECIES]
    assert (np.nan_to_num(bands[SPECIES] - expected) != 0).sum() <= 2  # right at the threshold
    assert np.unique(bands[SPECIES])[:4].tolist() == [0, 1, 2, 3]
    document = post_points(client, [INLAND], stack="warm", **CHANGE)
    assert document["results"][0]["scores"] == {
        name: band[120, 159] for name, band in bands.items()
    }


def test_a_cell_without_a_future_is_not_assessed_unless_that_layer_is_not_chosen(client):
    east = np.isfinite(get_map(client, extrapolate=True)) & (np.arange(320) >= 200)
    assert (get_map(client, stack="hot", extrapolate=True, **CHANGE)[east] == 255).all()
    assert np.isnan(get_map(client, stack="hot", extrapolate=True)[east]).all()
    assert np.isfinite(get_map(client, stack="hot", exclude="bio_1", extrapolate=True)[east]).all()
    assert get_json(client, "/v1/summary", stack="hot", baseline=BASE, extrapolate=True)[
        "not_assessed_km2"
    ] == approximate_area(east)
    [result] = get_json(client, "/v1/summary", stack="hot", baseline=BASE)["results"]
    is_suitable_now = get_map(client, product="range", **WITHOUT_LOCATION) == 1
    is_nodata = get_map(client, stack="hot", **CHANGE) == 255
    assert 0 < result["present_not_assessed_km2"] == approximate_area(is_suitable_now & is_nodata)
    [result] = post_points(client, [{"lon": -24, "lat": -35}], stack="hot", **CHANGE)["results"]
    assert ("scenario" in result["reason"], result["missing"]) == (True, ["bio_1"])


def test_the_summary_of_several_scenarios_covers_every_run(
    ensemble_model_directory, stacks, client
):
    query = {"stack": ["warm", "hot"], **CHANGE}
    bands, _ = get_bands(client, **query)
    [result] = get_json(client, "/v1/summary", **query)["results"]
    lost, gained, kept = (bands[SPECIES] == code for code in (1, 2, 3))
    assert [result[f"{class_name}_km2"] for class_name in ("lost", "gained", "kept")] == [
        *map(approximate_area, (lost, gained, kept))
    ]
    assert result["present"]["km2"] == approximate_area(lost | kept)
    assert result["future_with_dispersal"]["km2"] == approximate_area(kept | gained)
    assert result["percent_without_dispersal"] == pytest.approx(
        -100 * result["lost_km2"] / result["present"]["km2"]
    )
    assert result["future_with_dispersal"]["novel"] > result["present"]["novel"]

    runs = {(run["member"], run["scenario"], run["threshold"]): run for run in result["runs"]}
    assert len(runs) == 3 * 2 * 4
    for key, extreme in ("lowest", min), ("highest", max):
        assert result[key]["lost_km2"] == extreme(run["lost_km2"] for run in runs.values())
    assert result["by_scenario"]["hot"]["lost_km2"] == approximate_area(
        bands[f"{SPECIES}: hot"] == 1
    )
    alone = get_bands(client, stack="hot", **CHANGE)[0][SPECIES]
    assert (np.nan_to_num(bands[f"{SPECIES}: hot"] - alone) != 0).sum() <= 2
    stack_options = [argument for name in query["stack"] for argument in ("--stack", stacks[name])]
    output = assert_command_succeeds(
        "summary",
        "--model",
        ensemble_model_directory,
        *stack_options,
        "--baseline",
        stacks[BASE],
        "--species",
        SPECIES,
    )
    assert json.loads(output[output.index("{") :])["results"][0]["lost_km2"] == approximate_area(
        lost
    )


def test_agreement_is_the_percentage_of_members_and_scenarios_with_the_mapped_class(
    ensemble_model_directory, stacks, client
):
    model, present = (
        Model(ensemble_model_directory),
        read_full_layer(Stack(stacks[BASE]), "bio_1")[120, 60:190, None],
    )
    species = [model.species_indices[SPECIES.lower()]]
    suitable = [
        [engine.predict(present + warming, [0], species)[:, 0] >= 0.5 for warming in (0, 2, 5)]
        for engine in (Engine([network]) for network in model.engine.networks)
    ]
    runs = np.array(
        [
            member_classes[0] + 2 * future
            for member_classes in suitable
            for future in member_classes[1:]
        ]
    )
    bands, _ = get_bands(client, stack=["warm", "hot"], variables="bio_1", threshold=0.5, **CHANGE)
    expected = np.rint(100 * (runs == bands[SPECIES][120, 60:190]).mean(axis=0))
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(bands[f"{SPECIES}: agreement"][120, 60:190], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a scenario as its stack"),
        ({"stack": "warm", "baseline": None}, f"needs a baseline, such as '{BASE}'"),
        ({"stack": "warm", "baseline": "unrelated"}, "was not made from"),
        ({"stack": ["warm", "warm"]}, "each one once"),
        ({"stack": "warm", "variables": "soilgrids"}, "nothing could change"),
        ({"stack": "warm", "points": [INLAND | {"values": {"bio_1": 9}}]}, "would hide"),
    ],
)
def test_a_comparison_that_would_mislead_is_rejected(client, options, message):
    request = {"points": [INLAND], "species": SPECIES, **CHANGE} | options
    assert message in get_problem_detail(client.post("/v1/points", json=request), 422)


def test_a_summary_gives_the_ranges_area_and_its_less_reliable_fractions(
    ensemble_model_directory, stacks, client
):
    query = {"species": "Virtualis calcarea", "threshold": 0.2}
    suitable = get_map(client, product="range", **query) == 1
    lon, lat = Stack(stacks[BASE]).grid.get_cell_centres(*np.indices(suitable.shape))
    plots = Model(ensemble_model_directory).held_out.training_coordinates
    plots = plots[plots[:, 0] > -26.2]
    is_far = np.zeros_like(suitable)
    for cell in zip(*np.nonzero(suitable & (lon > -25.5) & (lon < -24)), strict=True):
        cell_coordinates = np.full(len(plots), lon[cell]), np.full(len(plots), lat[cell])
        is_far[cell] = Geod(a=6371, f=0).inv(*cell_coordinates, *plots.T)[2].min() > 100
    flagged_cells = {
        "novel": get_map(client, product="novelty") < 0,
        "with_gaps": get_map(client, product="coverage") < 11,
        "far_from_plots": is_far | (lon >= -24),
    }
    result = get_json(client, "/v1/summary", **query)["results"][0]["suitable"]
    assert result["km2"] == approximate_area(suitable)
    for name, cells in flagged_cells.items():
        assert 0 < result[name] * result["km2"] == approximate_area(suitable & cells), name

    ring = [[-30, -38], [-26, -38], [-26, -32], [-30, -32], [-30, -38]]
    west = client.post(
        "/v1/summary", json=query | {"polygon": {"type": "Polygon", "coordinates": [ring]}}
    )
    assert west.json()["results"][0]["suitable"]["km2"] == approximate_area(suitable & (lon < -26))


@pytest.mark.parametrize("crs", [None, "EPSG:32730"])
def test_a_summary_counts_just_the_bbox_on_any_grid(demo, serve, tmp_path, crs):
    create_stack(tmp_path / "stack", demo.stack / "bio_1.tif", crs=crs)
    client = serve(tmp_path / "stack")
    for west, south, size in (-26.11, -35.13, 0.06), (-26.01, -35.01, 0.002):
        east, north = west + size, south + size
        result = get_json(client, "/v1/summary", bbox=f"{west},{south},{east},{north}")
        outline = [west, east, east, west], [south, south, north, north]
        expected = Geod(ellps="WGS84").polygon_area_perimeter(*outline)[0] / 1e6
        assert (result["land_km2"], result["warnings"]) == (pytest.approx(expected, rel=0.005), [])
    [warning] = get_json(client, "/v1/summary", bbox="-26,-36,14,-34")["warnings"]
    assert re.match(r"About (8[789]|90)% of the area lies off the stack", warning)


def test_a_polygon_that_crosses_180_degrees_unsplit_is_rejected(client):
    ring = [[175, -38], [-175, -38], [-175, -32], [175, -32], [175, -38]]
    request = {"species": SPECIES, "polygon": {"type": "Polygon", "coordinates": [ring]}}
    for route in "/v1/map", "/v1/summary":
        assert "split it there" in get_problem_detail(client.post(route, json=request), 422)


def test_a_summary_counts_polygons_that_are_far_smaller_than_a_cell(client):
    # Each square covers 0.0004 of a cell, and every fifth one straddles a cell border.
    squares = [
        shapely.box(lon, -35.01, lon + 0.0005, -35.0095) for lon in np.arange(20) / 200 - 26.0002
    ]
    polygon = shapely.MultiPolygon(squares)
    body = {"species": SPECIES, "polygon": shapely.geometry.mapping(polygon)}
    expected = Geod(ellps="WGS84").geometry_area_perimeter(polygon)[0] / 1e6
    assert client.post("/v1/summary", json=body).json()["land_km2"] == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("route", ["/v1/map", "/v1/summary", "/v1/jobs"])
def test_a_polygon_outside_the_bbox_is_rejected(client, route):
    polygon = shapely.geometry.mapping(shapely.box(-25, -35, -24, -34))
    body = {"species": SPECIES, "bbox": [-27, -36, -26, -35], "polygon": polygon}
    assert "outside the bbox" in get_problem_detail(client.post(route, json=body), 422)

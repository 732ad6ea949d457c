"""The nine rules for results, in the order of docs/results.md."""

import numpy as np
import pytest
import rasterio
import rasterio.warp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dense import compute_dense_scores
from helpers import (
    AT_SEA,
    DEMO_GRID,
    INLAND,
    NO_SOIL,
    SPECIES,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_map,
    get_point_scores,
    get_problem_detail,
    open_map,
    post_points,
    read_csv,
    read_full_layer,
    write_raster,
)
from masksdm.app.demo.world import NICHES
from masksdm.app.prediction import maps
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.model.nn import packing
from masksdm.rasters.grid import BBox
from masksdm.rasters.stack import Stack

CLIMATE = ["bio_1", "bio_4", "bio_12", "bio_15"]


def get_layer_paths(demo, *names):
    return [demo.stack / f"{name}.tif" for name in names]


def get_map_error(client, **query):
    return get_problem_detail(client.get("/v1/map", params={"species": SPECIES} | query), 422)


def test_1_variables_are_matched_by_name_and_never_by_position(demo, client, serve, tmp_path):
    create_stack(tmp_path / "shuffled", *get_layer_paths(demo, *reversed(CLIMATE)))
    shuffled = get_map(serve(tmp_path / "shuffled"), variables="BIO_12,bio_1,Bio_15,bio_4")
    np.testing.assert_allclose(shuffled, get_map(client, variables="worldclim"), atol=1e-6)


@pytest.mark.parametrize(
    ("layer_options", "message"),
    [({"units": "pH"}, "pH x 10, but the stack has pH"), ({"depth": "5-15 cm"}, "depth 0-5 cm")],
)
def test_1_units_that_differ_are_an_error(demo, serve, tmp_path, layer_options, message):
    bio_1, phh2o = get_layer_paths(demo, "bio_1", "phh2o")
    create_stack(tmp_path / "other", bio_1, {"path": phh2o, **layer_options})
    other_client = serve(tmp_path / "other")
    assert message in get_map_error(other_client)
    assert np.isfinite(get_map(other_client, exclude="phh2o")).any()


def test_2_the_default_and_a_group_mean_what_can_be_supplied(demo, serve, tmp_path):
    create_stack(tmp_path / "few", *get_layer_paths(demo, "bio_1", "bio_12"))
    few_layers_client = serve(tmp_path / "few")
    document = post_points(few_layers_client, [INLAND | {"values": {"SOC": 300}}])
    assert document["variables"] == ["bio_1", "bio_12", "soc", "longitude", "latitude"]
    document = post_points(few_layers_client, [INLAND], variables=["WorldClim"])
    assert document["variables"] == ["bio_1", "bio_12"]
    assert document["groups"]["worldclim"] == {"used": 2, "known": 4}


def test_2_naming_what_is_not_supplied_lists_what_could_be_named(demo, serve, tmp_path):
    create_stack(tmp_path / "one", *get_layer_paths(demo, "bio_1"))
    one_layer_client = serve(tmp_path / "one")
    remedy = "You can name: location, bio_1, longitude, latitude."
    assert get_map_error(one_layer_client, variables="phh2o").endswith(remedy)
    assert get_map_error(one_layer_client, variables="worldclim").startswith("Only 1 of the 4")
    assert get_map_error(one_layer_client, variables="worldclim").endswith(remedy)


def test_2_misnamed_layers_never_give_a_map_of_location_alone(demo, serve, tmp_path):
    create_stack(tmp_path / "misnamed", {"path": demo.stack / "bio_1.tif", "name": "bclim1"})
    misnamed_client = serve(tmp_path / "misnamed")
    assert "has none of the variables" in get_map_error(misnamed_client)
    assert np.isfinite(get_map(misnamed_client, variables="location")).any()


def test_3_a_gap_masks_that_variable_in_that_cell_only(demo, client, serve, tmp_path):
    values = read_full_layer(Stack(demo.stack), "bio_1")
    missing_mask = np.zeros(values.shape, bool)
    missing_mask[100:140:3, 120:200:5] = True
    path = write_raster(tmp_path / "bio_1.tif", np.where(missing_mask, np.nan, values), **DEMO_GRID)
    create_stack(tmp_path / "holed", *get_layer_paths(demo, "bio_12"), path)
    expected = np.where(
        missing_mask, get_map(client, variables="bio_12"), get_map(client, variables="bio_1,bio_12")
    )
    actual = get_map(serve(tmp_path / "holed"), variables="bio_1,bio_12")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_3_cells_with_no_value_and_cells_at_sea_are_nodata(demo, client):
    stack = Stack(demo.stack)
    is_sea = np.isnan(read_full_layer(stack, "bio_1"))
    lacks_soil = np.isnan(read_full_layer(stack, "phh2o"))
    assert (lacks_soil & ~is_sea).any()
    np.testing.assert_array_equal(np.isnan(get_map(client, variables="location")), is_sea)
    np.testing.assert_array_equal(
        np.isnan(get_map(client, variables="soilgrids")), is_sea | lacks_soil
    )


def test_4_points_that_cannot_be_scored_keep_their_rows(client):
    points = [AT_SEA, INLAND, {"lon": 6.6, "lat": 46.5}, NO_SOIL, {}]
    results = post_points(client, points, variables=["soilgrids"])["results"]
    assert [result["scores"][SPECIES] is None for result in results] == [1, 0, 1, 1, 1]
    assert [result["reason"] for result in results] == [
        "outside the land mask",
        None,
        "off the stack",
        "no value for any chosen variable",
        "no coordinates",
    ]
    assert get_point_scores(client, [AT_SEA], variables=["location"]) == [None]
    assert post_points(client, [NO_SOIL])["results"][0]["missing"] == ["phh2o", "soc"]


def test_4_a_points_values_replace_the_stacks_and_count_at_sea_if_complete(client):
    both_values, one_value = {"values": {"bio_1": 15, "phh2o": 52}}, {"values": {"bio_1": 15}}
    masked = {"values": {"bio_1": 15, "phh2o": None}}
    points = [
        INLAND,
        INLAND | both_values,
        AT_SEA | both_values,
        AT_SEA | one_value,
        INLAND | masked,
        NO_SOIL | one_value,
    ]
    from_stack, replaced, complete, partial, nulled, gap = get_point_scores(
        client, points, variables=["bio_1", "phh2o"]
    )
    assert replaced == pytest.approx(complete, abs=1e-6)
    assert replaced != pytest.approx(from_stack, abs=0.01)
    assert partial is None
    assert nulled == pytest.approx(gap, abs=1e-6)


def test_4_a_column_supplies_a_variable_only_if_asked_or_there_is_no_layer(demo, client, tmp_path):
    (tmp_path / "in.csv").write_text("lon,lat,bio_1\n{lon},{lat},15\n".format(**INLAND))
    create_stack(tmp_path / "without", *get_layer_paths(demo, "bio_12"))

    def run_points_command(*options):
        assert_command_succeeds(
            *("points", tmp_path / "in.csv", "--model", demo.model, "--variables", "bio_1"),
            *("--out", tmp_path / "out.csv", "--overwrite", *options),
        )
        return float(read_csv((tmp_path / "out.csv").read_text())[0][SPECIES])

    points = [INLAND, INLAND | {"values": {"bio_1": 15}}]
    from_stack, from_column = map(
        pytest.approx, get_point_scores(client, points, variables=["bio_1"])
    )
    assert run_points_command("--stack", demo.stack) == from_stack
    assert run_points_command("--stack", demo.stack) != from_column
    assert run_points_command("--stack", demo.stack, "--covariates", "bio_1") == from_column
    assert run_points_command("--stack", tmp_path / "without") == from_column
    assert run_points_command() == from_column


def test_5_a_map_lies_on_the_stacks_grid_snapped_outward(client):
    query = {"species": SPECIES, "bbox": "-26.51,-35.5,-25.99,-35.0000001"}
    with open_map(client.get("/v1/map", params=query)) as raster:
        assert raster.bounds == pytest.approx((-26.525, -35.5, -25.975, -35))
        assert raster.res == pytest.approx((0.025, 0.025))
        assert raster.dtypes == ("float32",)
        assert np.isnan(raster.nodata)
        np.testing.assert_allclose(raster.read(1), get_map(client)[120:140, 139:161], atol=1e-5)


def test_5_a_map_across_180_degrees_equals_its_two_halves(serve, tmp_path):
    values = np.random.default_rng(0).uniform(5, 20, (180, 360))
    # At the model's held-out plots, random values would fail the compatibility check.
    values[:, 140:170] = np.nan
    create_stack(
        tmp_path / "world", write_raster(tmp_path / "bio_1.tif", values, west=-180, north=90)
    )
    world_client = serve(tmp_path / "world")
    world_client.params = {"extrapolate": True}
    across = get_map(world_client, bbox="176,-19,-178,-16")
    halves = [get_map(world_client, bbox=bbox) for bbox in ("176,-19,180,-16", "-180,-19,-178,-16")]
    assert across.shape == (3, 6)
    assert np.isfinite(across).all()
    np.testing.assert_allclose(across, np.hstack(halves), atol=1e-5)
    wide_halves = [get_map(world_client, bbox=bbox) for bbox in ("170,45,180,46", "-180,45,8,46")]
    wide = get_map(world_client, bbox="170,45,368,46")
    np.testing.assert_allclose(wide, np.hstack(wide_halves), atol=1e-5)


@pytest.fixture(scope="module", params=[None, "EPSG:32726"], ids=["degrees", "projected"])
def client_and_map(request, demo, tmp_path_factory):
    stack_directory = tmp_path_factory.mktemp("mapped") / "stack"
    create_stack(stack_directory, *get_layer_paths(demo, "bio_1", "phh2o"), crs=request.param)
    client = create_client([demo.model], [stack_directory])
    with open_map(client.get("/v1/map", params={"species": SPECIES})) as raster:
        return client, raster.read(1), raster.transform, raster.crs


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 220), st.integers(0, 270)), min_size=1, max_size=30))
def test_6_a_point_at_a_cells_centre_scores_as_that_cell(client_and_map, cells):
    client, values, transform, crs = client_and_map
    rows, columns = np.transpose(cells)
    lon, lat = rasterio.warp.transform(
        crs, "EPSG:4326", *rasterio.transform.xy(transform, rows, columns)
    )
    scores = get_point_scores(client, [{"lon": x, "lat": y} for x, y in zip(lon, lat, strict=True)])
    np.testing.assert_allclose(np.array(scores, float), values[rows, columns], atol=1e-5)


def test_6_tile_size_and_batch_size_change_nothing(client, monkeypatch):
    bbox = "-27,-36,-24,-34"
    expected = get_map(client, bbox=bbox)
    monkeypatch.setattr(maps, "MAX_TILE_VALUES", 11 * 32**2)
    monkeypatch.setattr(packing, "BUCKET_TOKEN_COUNT", 100)
    monkeypatch.setattr(get_backend(), "batch_token_count", 500)
    np.testing.assert_allclose(get_map(client, bbox=bbox), expected, atol=1e-5)


def test_6_values_supplied_with_another_point_change_nothing(demo, serve, tmp_path):
    create_stack(tmp_path / "one", *get_layer_paths(demo, "bio_1"))
    one_layer_client, points = serve(tmp_path / "one"), [INLAND, AT_SEA | {"values": {"bio_1": 9}}]
    with_neighbour = get_point_scores(
        one_layer_client, [*points, INLAND | {"values": {"phh2o": 50}}]
    )
    assert None not in with_neighbour
    assert with_neighbour[:2] == pytest.approx(get_point_scores(one_layer_client, points), abs=1e-5)


def test_7_exact_equals_the_dense_network_and_fast_is_close(demo, client, monkeypatch):
    model, stack = Model(demo.model), Stack(demo.stack)
    bbox = "-27,-36,-26,-34"
    window = stack.grid.get_window(BBox.parse(bbox))
    land = stack.read_land_mask(window)
    assert land.sum() > 1000
    values = np.full((land.sum(), len(model.variables)), np.nan, np.float32)
    for name in stack.layers:
        values[:, list(model.variables).index(name)] = stack.read_layer(name, window)[land]
    dense = compute_dense_scores(model.engine.networks[0].cpu(), torch.from_numpy(values)).numpy()
    dense = dense[:, model.species_indices[SPECIES.lower()]]
    # This makes a processor without 16-bit arithmetic emulate it.
    monkeypatch.setattr(get_backend("cpu"), "fast_dtype", torch.bfloat16)
    assert np.abs(get_map(client, bbox=bbox, exclude="location")[land] - dense).max() < 1e-4
    errors = np.abs(get_map(client, bbox=bbox, exclude="location", precision="fast")[land] - dense)
    assert 1e-4 < errors.max() < 0.03
    assert np.quantile(errors, 0.99) < 0.003


def test_8_suitability_is_neither_thresholded_nor_scaled_to_prevalence(demo, client):
    model = Model(demo.model)
    prevalence = model.card.species[model.species_indices[SPECIES.lower()]].presences / 5000
    suitability = get_map(client, variables="human_footprint")  # which this species ignores
    assert prevalence < 0.25
    assert np.nanmean(suitability) == pytest.approx(0.5, abs=0.1)
    assert len(np.unique(suitability)) > 1000


def test_9_a_maps_tags_are_enough_to_reproduce_it(demo, client, tmp_path):
    query = {"species": list(NICHES)[:2], "exclude": "soilgrids", "bbox": "-27,-36,-25,-34"}
    with open_map(client.get("/v1/map", params=query)) as raster:
        tags, species, bounds, first = (
            raster.tags(),
            raster.descriptions,
            raster.bounds,
            raster.read(),
        )
    assert tags["model_fingerprint"] == Model(demo.model).fingerprint
    assert tags["stack_fingerprint"] == Stack(demo.stack).fingerprint
    assert tags["version"] in assert_command_succeeds("--version")
    assert_command_succeeds(
        *("map", "--model", demo.model, "--stack", demo.stack, "--out", tmp_path / "again.tif"),
        *(f"--{option}={tags[option]}" for option in ("variables", "product", "precision")),
        *(f"--species={name}" for name in species),
        f"--bbox={','.join(map(str, bounds))}",
    )
    with rasterio.open(tmp_path / "again.tif") as repeated:
        np.testing.assert_array_equal(repeated.read(), first)

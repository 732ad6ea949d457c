"""A model against stacks whose layers have the right names and units, but other values."""

import json
import shutil

import numpy as np
import pytest

from helpers import (
    DEMO_GRID,
    INLAND,
    SPECIES,
    assert_command_fails,
    create_client,
    create_stack,
    get_map,
    get_point_scores,
    get_problem_detail,
    open_map,
    post_points,
    read_full_layer,
    write_raster,
)
from masksdm.rasters.stack import Stack


@pytest.fixture
def write_modified_bio_1(demo, tmp_path):
    """A function that writes a modified copy of the demo's bio_1, and returns its path."""

    def write_layer(modify):
        values = modify(read_full_layer(Stack(demo.stack), "bio_1"))
        return write_raster(tmp_path / "bio_1.tif", values, **DEMO_GRID)

    return write_layer


@pytest.mark.parametrize(
    "modify",
    [lambda x: x / 10, lambda x: x + 12, lambda x: x[::-1]],
    ids=["other units", "another variable", "upside down"],
)
def test_a_layer_that_disagrees_counts_as_not_supplied(
    demo, client, serve, write_modified_bio_1, tmp_path, modify
):
    create_stack(tmp_path / "wrong", demo.stack / "bio_12.tif", write_modified_bio_1(modify))
    wrong_client = serve(tmp_path / "wrong")
    with open_map(wrong_client.get("/v1/map", params={"species": SPECIES})) as raster:
        assert "bio_1 in the stack 'wrong' is not" in raster.tags()["warnings"]
        expected = get_map(client, variables="bio_12,location")
        np.testing.assert_allclose(raster.read(1), expected, atol=1e-5)
    response = wrong_client.get("/v1/map", params={"species": SPECIES, "variables": "bio_1"})
    assert "Align a layer of the same source" in get_problem_detail(response, 422)

    points = [INLAND | {"values": {"bio_1": 15}}, INLAND]
    results = post_points(wrong_client, points, variables=["bio_1", "bio_12"])["results"]
    assert [result["missing"] for result in results] == [[], ["bio_1"]]
    assert post_points(wrong_client, [INLAND], variables=["bio_12"])["warnings"] == []


def test_a_coarser_copy_of_a_layer_is_compatible(demo, serve, tmp_path):
    create_stack(tmp_path / "coarse", *sorted(demo.stack.glob("[bep]*.tif")), resolution=1 / 8)
    assert post_points(serve(tmp_path / "coarse"), [INLAND])["warnings"] == []


def test_a_model_without_held_out_plots_uses_layers_and_lists_them_as_unchecked(
    demo, write_modified_bio_1, tmp_path
):
    shutil.copytree(demo.model, tmp_path / "model", ignore=shutil.ignore_patterns("held-out*"))
    create_stack(tmp_path / "warm", write_modified_bio_1(lambda x: x + 12))
    document = post_points(create_client([tmp_path / "model"], [tmp_path / "warm"]), [INLAND])
    assert "bio_1" in document["variables"]
    assert document["unchecked"] == ["bio_1"]


def test_a_scenario_is_checked_through_its_base_and_is_nodata_where_it_has_no_value(
    demo, client, serve, write_modified_bio_1, tmp_path
):
    west_only = write_modified_bio_1(lambda x: np.where(np.arange(320) < 200, x + 12, np.nan))
    create_stack(tmp_path / "future", west_only, base=Stack(demo.stack))
    future_client = serve(tmp_path / "future")
    warmer = read_full_layer(Stack(demo.stack), "bio_1")[120, 159] + 12
    expected = get_point_scores(client, [INLAND | {"values": {"bio_1": float(warmer)}}])
    with open_map(future_client.get("/v1/map", params={"species": SPECIES})) as raster:
        scenario_tags = json.loads(raster.tags()["scenarios"])["future"]
        assert scenario_tags["replaced"] == ["bio_1"]
        assert {*scenario_tags["inherited"]} == Stack(demo.stack).layers.keys() - {"bio_1"}
        assert "exclude elevation, longitude, latitude" in raster.tags()["warnings"]
        assert raster.read(1)[120, 159] == pytest.approx(expected[0], abs=1e-5)
        assert np.isnan(raster.read(1)[:, 200:]).all()

    bad_base = create_stack(
        tmp_path / "bad", demo.stack / "bio_12.tif", write_modified_bio_1(lambda x: x / 10)
    )
    create_stack(tmp_path / "of-bad", demo.stack / "bio_1.tif", base=bad_base)
    assert "bio_1" not in post_points(serve(tmp_path / "of-bad"), [INLAND])["variables"]


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("bio_1", 1, "40 times as wide"),
        ("bio_2", 1 / 40, "replaces no layer"),
        ("bio_12", 1 / 40, "suggests other units"),
    ],
)
def test_a_scenario_must_match_its_base(demo, tmp_path, name, size, message):
    layer = write_raster(
        tmp_path / f"{name}.tif",
        np.ones((240, 320))[: int(6 / size), : int(8 / size)],
        west=-30,
        north=-32,
        size=size,
    )
    assert message in assert_command_fails(
        "align", layer, "--base", demo.stack, "--out", tmp_path / "future"
    )

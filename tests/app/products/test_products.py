import json
import shutil
from itertools import permutations

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from sklearn.metrics import roc_curve

from helpers import (
    AT_SEA,
    DEMO_GRID,
    INLAND,
    NO_SOIL,
    SPECIES,
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_bands,
    get_map,
    get_point_scores,
    get_problem_detail,
    post_points,
    read_csv,
    read_full_layer,
    write_raster,
)
from masksdm.app.inference import calibration, scorer
from masksdm.app.inference.cache import Cache
from masksdm.app.products.registry import PRODUCTS
from masksdm.model.checkpoint import HELD_OUT_FILE, Model
from masksdm.model.dataset import VALIDATION
from masksdm.model.inference.engine import Engine
from masksdm.rasters.stack import Stack

BBOX = "-26.5,-36,-24,-34.5"
CELLS = {"INLAND": (INLAND, (20, 19)), "NO_SOIL": (NO_SOIL, (40, 79))}


@pytest.fixture(scope="module")
def ensemble_client(demo, ensemble_model_directory):
    return create_client([ensemble_model_directory], [demo.stack], cache_mb=64)


def get_point_bands(client, point, **options):
    return post_points(client, [point], **options)["results"][0]["scores"]


@pytest.mark.parametrize("product", sorted(PRODUCTS.keys() - {"change"}))
def test_each_product_is_the_same_through_every_entry_point(
    product, demo, ensemble_model_directory, ensemble_client, tmp_path
):
    species = [SPECIES, "Virtualis frigida"]
    bands, tags = get_bands(ensemble_client, product=product, bbox=BBOX, species=species)
    assert tags["product"] == product
    for point, cell in CELLS.values():
        actual = get_point_bands(ensemble_client, point, product=product, species=species)
        mapped = {
            name: None if np.isnan(band[cell]) else band[cell] for name, band in bands.items()
        }
        assert actual == pytest.approx(mapped, abs=1e-4)
    assert set(get_point_bands(ensemble_client, AT_SEA, product=product).values()) == {None}

    options = ["--model", ensemble_model_directory, "--stack", demo.stack, "--product", product]
    options += [argument for name in species for argument in ("--species", name)]
    (tmp_path / "in.csv").write_text(f"lon,lat\n{NO_SOIL['lon']},{NO_SOIL['lat']}\n")
    assert_command_succeeds("points", tmp_path / "in.csv", *options, "--out", tmp_path / "out.csv")
    [row] = read_csv((tmp_path / "out.csv").read_text())
    from_command = {name: float(row[name]) if row[name] else None for name in bands}
    assert from_command == pytest.approx(actual, abs=1e-4)
    assert_command_succeeds("map", *options, "--bbox", BBOX, "--out", tmp_path / "map.nc")
    with xr.open_dataset(tmp_path / "map.nc") as dataset:
        stored = dataset.to_dataarray().values.reshape(len(bands), 60, 100)
        np.testing.assert_allclose(stored, list(bands.values()), atol=1e-4)


@pytest.mark.parametrize("crs", [None, "EPSG:32726"])
def test_netcdf_has_the_georeference_and_values_of_the_geotiff(demo, serve, tmp_path, crs):
    create_stack(tmp_path / "stack", demo.stack / "bio_1.tif", crs=crs)
    client, query = serve(tmp_path / "stack"), {"species": [SPECIES, "Virtualis urbana"]}
    for file_format, name in ("netcdf", "map.nc"), ("geotiff", "map.tif"):
        (tmp_path / name).write_bytes(
            client.get("/v1/map", params=query | {"format": file_format}).content
        )
    with (
        rasterio.open(tmp_path / "map.tif") as tif,
        xr.open_dataset(tmp_path / "map.nc") as dataset,
    ):
        assert dataset.attrs["model_fingerprint"] == tif.tags()["model_fingerprint"]
        np.testing.assert_array_equal(
            dataset.suitability.sel(species="Virtualis urbana"), tif.read(2)
        )
        for array in dataset.suitability, rioxarray.open_rasterio(tmp_path / "map.nc"):
            assert array.rio.crs == tif.crs
            assert array.rio.transform().almost_equals(tif.transform)
            np.testing.assert_array_equal(array, tif.read())


def test_the_default_threshold_maximises_tss_on_the_validation_plots_of_that_subset(demo, client):
    model = Model(demo.model)
    index = model.species_indices[SPECIES.lower()]
    plots = model.get_held_out_plots(VALIDATION, range(len(model.card.species)))
    scores = model.engine.predict(plots.values[:, :1], [0], [index])[:, 0]
    false_rate, true_rate, candidates = roc_curve(plots.presences[:, index], scores)
    bands, tags = get_bands(client, product="range", variables="bio_1")
    threshold = json.loads(tags["thresholds"])[SPECIES]
    assert threshold == pytest.approx(candidates[(true_rate - false_rate).argmax()], abs=1e-5)
    suitability = get_map(client, variables="bio_1")
    expected = np.where(np.isnan(suitability), np.nan, suitability >= threshold)
    np.testing.assert_array_equal(bands[SPECIES], expected)
    with_number = get_map(client, product="range", variables="bio_1", threshold=0.3)
    assert with_number.dtype == np.uint8
    np.testing.assert_array_equal(with_number == 1, suitability >= 0.3)


def test_a_subset_is_fitted_once_even_for_a_later_process(client, monkeypatch):
    options = {"product": "probability", "variables": ["bio_4", "soc"]}
    expected = get_point_scores(client, [INLAND], **options)
    monkeypatch.setattr(calibration, "_FIT_CACHE", Cache(2**20))
    monkeypatch.delattr(calibration, "_fit_table")
    assert get_point_scores(client, [INLAND], **options) == expected


def test_the_rule_p10_leaves_a_tenth_of_the_validation_presences_unsuitable(demo, client):
    model = Model(demo.model)
    plots = model.get_held_out_plots(VALIDATION, [model.species_indices[SPECIES.lower()]])
    points = [{"lon": lon, "lat": lat} for lon, lat in plots.coordinates[plots.presences[:, 0]]]
    classes = get_point_scores(client, points, product="range", threshold="P10")
    assert classes.count(0) == pytest.approx(0.1 * len(points), abs=1.5)
    assert classes.count(0) + classes.count(1) == len(points) > 50


def test_fits_and_richness_do_not_depend_on_how_species_and_rows_are_divided(client, monkeypatch):
    query = {"species": [], "product": "richness", "bbox": BBOX}
    expected = get_map(client, **query)
    monkeypatch.setattr(calibration, "BLOCK_SPECIES_COUNT", 4)
    monkeypatch.setattr(scorer, "MAX_CHUNK_SCORES", 1000)
    np.testing.assert_allclose(get_map(client, **query), expected, atol=1e-4)


def test_richness_sums_probabilities_and_top_ranks_them(client):
    probabilities = get_point_bands(client, INLAND, product="probability", species=None)
    richness = get_point_bands(client, INLAND, product="richness", species=None)
    assert richness == {"richness": pytest.approx(sum(probabilities.values()))}
    document = post_points(client, [INLAND, AT_SEA], species=None, top=2)
    best, at_sea = (result["scores"] for result in document["results"])
    assert (document["product"], at_sea) == ("probability", {})
    assert list(best) == sorted(probabilities, key=probabilities.get, reverse=True)[:2]
    table = f"lon,lat\n{INLAND['lon']},{INLAND['lat']}\n0,0\n"
    csv = client.post("/v1/points?top=99", content=table, headers={"Content-Type": "text/csv"})
    inland, elsewhere = read_csv(csv.text)
    assert inland["species_6"] == min(probabilities, key=probabilities.get)
    assert float(inland["probability_1"]) == pytest.approx(max(probabilities.values()), abs=1e-6)
    assert (elsewhere["species_1"], elsewhere["reason"]) == ("", "off the stack")


def test_a_species_too_rare_for_a_threshold_is_rejected_if_named_and_otherwise_null(
    ensemble_client,
):
    response = ensemble_client.get(
        "/v1/map", params={"species": "Virtualis rara", "product": "range"}
    )
    assert "under 5 presences" in get_problem_detail(response, 422)
    document = post_points(ensemble_client, [INLAND], species=None, product="range")
    assert document["results"][0]["scores"]["Virtualis rara"] is None
    [suitability] = get_point_scores(ensemble_client, [INLAND])
    is_suitable = suitability >= document["details"]["thresholds"][SPECIES]
    assert document["results"][0]["scores"][SPECIES] == is_suitable
    assert "Virtualis rara" in document["warnings"][0]


def test_without_held_out_plots_only_requests_that_need_them_are_rejected(demo, tmp_path):
    shutil.copytree(demo.model, tmp_path / "shared", ignore=shutil.ignore_patterns(HELD_OUT_FILE))
    client = create_client([tmp_path / "shared"], [demo.stack])
    for route, query in ("map", {"product": "range"}), ("skill", {}), ("importance", {}):
        assert HELD_OUT_FILE in get_problem_detail(
            client.get(f"/v1/{route}", params={"species": SPECIES} | query), 422
        )
    summary = client.get("/v1/summary", params={"species": SPECIES, "threshold": 0.5, "bbox": BBOX})
    assert summary.json()["results"][0]["suitable"]["far_from_plots"] is None
    assert post_points(client, [INLAND], species=None, top=1)["product"] == "suitability"


def test_novelty_names_the_variable_beyond_the_plots_and_coverage_counts_gaps(demo, client):
    low, *_, high = Model(demo.model).variables["bio_12"].percentiles
    wet_point = INLAND | {"values": {"bio_12": high + (high - low) / 2}}
    document = post_points(client, [wet_point], product="novelty", species=None)
    actual = document["results"][0]["scores"]
    assert actual["mess"] == pytest.approx(-50, abs=0.01)
    assert document["details"]["legend"][str(int(actual["most_dissimilar"]))] == "bio_12"
    table = client.post(
        "/v1/points",
        json={"points": [wet_point], "product": "novelty"},
        headers={"Accept": "text/csv"},
    )
    assert read_csv(table.text)[0]["most_dissimilar name"] == "bio_12"
    counts = get_map(client, product="coverage", species=[], variables="bio_1,soilgrids")
    layers = [read_full_layer(Stack(demo.stack), name) for name in ("bio_1", "phh2o", "soc")]
    np.testing.assert_array_equal(counts, np.isfinite(layers).sum(axis=0) + 0 * layers[0])


def test_shapley_bands_match_brute_force_and_sum_to_the_score_less_the_all_masked(demo, client):
    groups, model = ["worldclim", "soilgrids", "location"], Model(demo.model)
    bands, tags = get_bands(client, product="shapley", variables=groups, bbox=BBOX)
    all_masked_score = model.engine.predict(
        np.float32([[np.nan]]), [0], [model.species_indices[SPECIES.lower()]]
    ).item()
    assert json.loads(tags["all_masked_score"]) == {
        SPECIES: pytest.approx(all_masked_score, abs=1e-5)
    }

    def get_payoff(coalition):
        if not coalition:
            return all_masked_score
        return np.nan_to_num(
            get_map(client, variables=list(coalition), bbox=BBOX), nan=all_masked_score
        )

    np.testing.assert_allclose(
        sum(bands.values()), get_payoff(groups) - all_masked_score, atol=1e-4
    )
    for group in groups:
        predecessors = [order[: order.index(group)] for order in permutations(groups)]
        expected = np.mean(
            [get_payoff([*coalition, group]) - get_payoff(coalition) for coalition in predecessors],
            axis=0,
        )
        np.testing.assert_allclose(bands[f"{SPECIES}: {group}"], expected, atol=1e-4)


def test_shapley_values_of_many_variables_are_sampled_near_the_exact_ones(client, monkeypatch):
    options = {"product": "shapley", "by": "variable"}
    sampled = get_point_bands(client, INLAND, **options)
    monkeypatch.setattr("masksdm.model.statistics.shapley.MAX_EXACT_PLAYERS", 11)
    exact = get_point_bands(client, INLAND, **options)
    assert (len(exact), len(sampled)) == (11, 22)
    assert sum(map(sampled.get, exact)) == pytest.approx(sum(exact.values()), abs=1e-4)
    for name, value in exact.items():
        assert abs(sampled[name] - value) < 4 * sampled[f"{name} standard error"] + 1e-5


def test_an_ensembles_score_is_its_members_mean_and_its_spread_their_deviation(
    ensemble_model_directory, ensemble_client
):
    model, point = Model(ensemble_model_directory), INLAND | {"values": {"bio_1": 11.0}}
    species = [model.species_indices[SPECIES.lower()]]
    member_scores = [
        Engine([network]).predict(np.float32([[11]]), [0], species).item()
        for network in model.engine.networks
    ]
    assert len(set(member_scores)) == 3
    assert get_point_scores(ensemble_client, [point], variables="bio_1") == pytest.approx(
        [np.mean(member_scores)], abs=1e-5
    )
    spread = get_point_scores(ensemble_client, [point], variables="bio_1", product="spread")
    assert spread == pytest.approx([np.std(member_scores, ddof=1)], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5}, "doesn't take 'threshold'"),
        ({"product": "range", "by": "variable"}, "ask for shapley"),
        ({"stack": ["invented-island"] * 2}, "more than one stack"),
        ({"product": "range", "threshold": 50}, "between 0 and 1"),
        ({"product": "range", "threshold": "nan"}, "max_tss, p10"),
        ({"product": "shapley", "permutations": 0}, "greater than or equal to 8"),
        ({"product": "spread"}, "--members"),
        ({"product": "range", "top": 3}, "ranks species by"),
    ],
)
def test_an_option_that_does_not_fit_the_product_is_an_error(client, options, message):
    assert message in get_problem_detail(
        client.post("/v1/points", json={"points": [INLAND]} | options), 422
    )


def test_a_presence_only_model_has_a_range_but_no_probability(demo, tmp_path):
    plots = {row["plot_id"]: row for row in read_csv((demo.inputs / "plots.csv").read_text())}
    lines = [
        f"{row['species']},{plots[row['plot_id']]['longitude']},{plots[row['plot_id']]['latitude']}"
        for row in read_csv((demo.inputs / "occurrences.csv").read_text())[::4]
    ]
    (tmp_path / "records.csv").write_text("\n".join(["species,longitude,latitude", *lines]))
    inputs = "--stack", demo.stack, "--occurrences", tmp_path / "records.csv"
    assert_command_succeeds(
        "train", *inputs, "--encoder", "resnet", "--epochs", 2, "--out", tmp_path / "model"
    )
    map_command = (
        "map",
        "--model",
        tmp_path / "model",
        "--stack",
        demo.stack,
        "--species",
        SPECIES,
        "--out",
        tmp_path / "map.tif",
    )
    for product in "probability", "richness":
        assert "presence-only" in assert_command_fails(*map_command, "--product", product)
    assert "needs surveyed absences" in assert_command_fails(
        *map_command, "--product", "range", "--threshold", "max_f1"
    )
    assert "1 suitable" in assert_command_succeeds(*map_command, "--product", "range")


def test_a_class_that_no_plot_had_is_novel_and_counts_as_a_gap(demo, tmp_path):
    cover = np.where(np.arange(320) < 160, 1.0, 2.0) * np.ones((240, 1))
    grid = DEMO_GRID

    def create_cover_stack(name):
        layer = {"path": write_raster(tmp_path / "cover.tif", cover, **grid), "categorical": True}
        return create_stack(tmp_path / name, demo.stack / "bio_1.tif", layer).path

    tables = [
        argument
        for name in ("plots", "occurrences")
        for argument in (f"--{name}", demo.inputs / f"{name}.csv")
    ]
    assert_command_succeeds(
        "train",
        *tables,
        "--stack",
        create_cover_stack("then"),
        "--encoder",
        "resnet",
        "--epochs",
        1,
        "--out",
        tmp_path / "model",
    )
    cover[120, 159] = 7
    client = create_client([tmp_path / "model"], [create_cover_stack("now")])
    assert get_point_bands(client, INLAND, product="novelty")["mess"] == -100
    assert get_point_bands(client, INLAND, product="coverage") == {"coverage": 3}


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"product": "range"}, 413),
        ({"product": "richness"}, 413),
        ({"product": "range", "threshold": 0.5}, 200),
        ({}, 200),
    ],
)
def test_fitting_counts_towards_the_work_limit(demo, options, status):
    client = create_client([demo.model], [demo.stack], limits={"max_work": 1000})
    options = {"species": SPECIES, **options}
    assert client.post("/v1/points", json={"points": [INLAND], **options}).status_code == status
    assert client.get("/v1/tilejson.json", params=options).status_code == status

"""Adding species to the sample models. Expected values come from the demo's known niches."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import (
    DEMO_GRID,
    INLAND,
    SPECIES,
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_json,
    get_map,
    post_points,
    read_full_layer,
    write_raster,
)
from masksdm.app.demo.world import compute_environment
from masksdm.app.inference.scorer import Scorer, find_species_indices
from masksdm.app.training import transfer_data
from masksdm.model.checkpoint import HELD_OUT_FILE, Model
from masksdm.model.training import transfer
from masksdm.rasters.stack import Stack

NEW = "Virtualis nova"


@pytest.fixture(scope="module", autouse=True)
def _use_fewer_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer_data, "BACKGROUND_COUNT", 300)
        patch.setattr(transfer_data, "MAX_MODEL_SITE_COUNT", 400)
        patch.setattr(transfer, "MIN_ABSENCE_ROW_COUNT", 1000)
        yield


@pytest.fixture(scope="module")
def plots(demo):
    """The western plots, where the new species occurs if it is cool and the soil is alkaline."""
    table = pd.read_csv(demo.inputs / "plots.csv").query("longitude < -25.5")
    environment = compute_environment(table.longitude.to_numpy(), table.latitude.to_numpy())
    return table.assign(is_present=(environment["bio_1"] < 10) & (environment["phh2o"] > 64))


@pytest.fixture(scope="module")
def records(plots):
    return plots[plots.is_present][["longitude", "latitude"]].assign(species=NEW)


def build_command(model, stack, directory, occurrences, plots=None):
    occurrences.to_csv(directory / "occurrences.csv", index=False)
    arguments = ["add-species", "--model", model, "--occurrences", directory / "occurrences.csv"]
    if plots is not None:
        plots.drop(columns="is_present").to_csv(directory / "plots.csv", index=False)
        arguments += ["--plots", directory / "plots.csv"]
    return [*arguments, *(["--stack", stack] if stack else []), "--out", directory / "added"]


def get_occurrences(plots, name=NEW):
    return plots[plots.is_present][["plot_id"]].assign(species=name)


@pytest.fixture
def create_command(demo, ensemble_model_directory, tmp_path):
    """A function that returns the arguments which extend the ensemble into `tmp_path / "added"`."""
    return lambda *tables: build_command(ensemble_model_directory, demo.stack, tmp_path, *tables)


@pytest.fixture(scope="module")
def extended(demo, ensemble_model_directory, plots, records, tmp_path_factory):
    """The ensemble in format 1, with a species from five records and then one from a survey."""
    first, second = map(tmp_path_factory.mktemp, ("records", "survey"))
    assert_command_succeeds(
        *build_command(ensemble_model_directory, demo.stack, first, records[:5])
    )
    tables = get_occurrences(plots[:800], "Virtualis lustrata"), plots[:800]
    assert_command_succeeds(*build_command(first / "added", demo.stack, second, *tables))
    return second / "added"


def predict_plots(model_directory, species, plots, names=None):
    model = Model(model_directory)
    lon, lat = plots.longitude.to_numpy(), plots.latitude.to_numpy()
    values = pd.DataFrame(compute_environment(lon, lat)).assign(longitude=lon, latitude=lat)
    names = names or list(model.variables)
    scorer = Scorer(model, find_species_indices(model, [species]), names)
    return scorer.predict(values[names].to_numpy(np.float32))[:, 0]


@pytest.mark.parametrize(("species", "minimum"), [(NEW, 0.85), ("Virtualis lustrata", 0.95)])
def test_an_added_species_follows_its_niche_with_any_subset(extended, plots, species, minimum):
    unseen = plots[800:]
    assert roc_auc_score(unseen.is_present, predict_plots(extended, species, unseen)) > minimum
    for name in "bio_1", "phh2o":
        scores = predict_plots(extended, species, unseen, [name])
        assert roc_auc_score(unseen.is_present, scores) > 0.7


def test_presences_and_absences_have_equal_weight_in_the_scores(extended, plots):
    # With balanced weights, the two classes' mean scores are symmetric about 0.5.
    scores = predict_plots(extended, "Virtualis lustrata", plots)
    assert scores[plots.is_present].mean() + scores[~plots.is_present].mean() == pytest.approx(
        1, abs=0.1
    )


def test_existing_species_keep_their_maps_and_skill(demo, ensemble_model_directory, extended):
    before, after = (
        create_client([model], [demo.stack]) for model in (ensemble_model_directory, extended)
    )
    for product in "suitability", "range", "probability":
        query = {"product": product, "bbox": "-27,-36,-26,-35"}
        np.testing.assert_array_equal(get_map(after, **query), get_map(before, **query))
    assert get_json(after, "/v1/skill")["results"] == get_json(before, "/v1/skill")["results"]


def test_added_species_have_ranges_and_surveyed_ones_a_probability(demo, extended, plots):
    client = create_client([extended], [demo.stack])
    query = {"bbox": "-30,-38,-25.5,-32"}
    assert {0, 1} <= {*np.unique(get_map(client, species=NEW, product="range", **query))}
    probabilities = get_map(client, species="Virtualis lustrata", product="probability", **query)
    assert np.nanmean(probabilities) == pytest.approx(plots.is_present.mean(), abs=0.03)
    response = client.get("/v1/map", params={"species": NEW, "product": "probability"})
    assert response.status_code == 422


def test_richness_and_top_leave_out_a_species_without_a_probability(demo, extended):
    client = create_client([extended], [demo.stack])
    for options, expected in ({"product": "richness"}, "richness"), ({"top": 2}, "probability"):
        document = post_points(client, [INLAND], species=None, **options)
        assert document["product"] == expected
        assert (
            f"The result leaves out species without a probability: {NEW}." in document["warnings"]
        )


def test_the_distance_from_plots_does_not_depend_on_the_other_species(demo, extended):
    client = create_client([extended], [demo.stack])
    query = {"variables": "bio_1", "threshold": 0.01, "bbox": "-26,-36,-23,-34"}
    together = get_json(client, "/v1/summary", species=[NEW, "Virtualis lustrata"], **query)
    for result in together["results"]:
        [alone] = get_json(client, "/v1/summary", species=result["species"], **query)["results"]
        assert result["suitable"] == pytest.approx(alone["suitable"])


def test_inspect_lists_each_addition_with_its_folds(extended):
    output = assert_command_succeeds("inspect", extended)
    assert f"1 added species: {NEW}." in output
    assert (
        "1 added species: Virtualis lustrata.\n  Absences: surveyed.\n  Cross-validated in 5"
        in output
    )


def test_an_existing_name_is_an_error_unless_it_is_skipped(create_command, records, tmp_path):
    existing = records[10:20].assign(species=SPECIES.upper())
    command = create_command(pd.concat([records[:10], existing]))
    assert f"already has {SPECIES.upper()}" in assert_command_fails(*command)
    assert not (tmp_path / "added").exists()
    assert "skipped" in assert_command_succeeds(*command, "--skip-existing")
    assert [species.name for species in Model(tmp_path / "added").card.species[7:]] == [NEW]


@pytest.mark.parametrize(
    ("record_count", "options", "message"),
    [
        (4, [], "at least 5"),
        (5, ["--folds", 8], "8 folds need at least 8"),
        (5, ["--folds", 0], "--folds of 2 or more"),
        (5, ["--covariates", "bio_99"], "no variable of the model"),
    ],
)
def test_unusable_input_says_what_is_needed(
    create_command, records, record_count, options, message
):
    assert message in assert_command_fails(*create_command(records[:record_count]), *options)


def test_records_outside_the_training_conditions_make_no_head(demo, create_command, records):
    eastern = pd.read_csv(demo.inputs / "plots.csv").query("longitude > -23.3")[:6]
    eastern = eastern[["longitude", "latitude"]].assign(species=NEW)
    assert "within the model's training conditions" in assert_command_fails(
        *create_command(eastern)
    )
    output = assert_command_succeeds(*create_command(pd.concat([eastern, records[:5]])))
    assert f"{NEW} (6 of 11)" in output
    assert_command_succeeds(*create_command(eastern), "--extrapolate", "--overwrite")


def test_a_layer_that_is_rejected_in_the_fit_warns_in_every_prediction(
    demo, ensemble_model_directory, records, tmp_path
):
    stack = Stack(demo.stack)
    layers = [
        write_raster(tmp_path / f"{name}.tif", read_full_layer(stack, name) * factor, **DEMO_GRID)
        for name, factor in (("bio_1", 1), ("bio_12", 0.2))
    ]
    other = create_stack(tmp_path / "other", *layers)
    output = assert_command_succeeds(
        *build_command(ensemble_model_directory, other.path, tmp_path, records[:10])
    )
    assert "bio_12 in the stack 'other' is not what the model" in output
    assert "too few values of bio_4, bio_12," in output
    client = create_client([tmp_path / "added"], [demo.stack])

    def get_warnings(species, variables):
        body = {"species": [species], "variables": variables, "points": [{"lon": -27, "lat": -35}]}
        return json.dumps(client.post("/v1/points", json=body).json()["warnings"])

    assert "too few values of bio_12." in get_warnings(NEW, ["bio_1", "bio_12"])
    assert get_warnings(NEW, ["bio_1"]) == get_warnings(SPECIES, ["bio_1", "bio_12"]) == "[]"


def test_records_from_one_country_of_several_get_a_warning(create_command, records, monkeypatch):
    monkeypatch.setattr(transfer_data, "load_countries", lambda: (["Rest", "South"], None))
    monkeypatch.setattr(transfer_data, "locate_countries", lambda lon, lat: (lat < -35.5) * 1)
    southern = records.query("latitude < -35.6")[:10]
    widespread = pd.concat([southern[:5], records.query("latitude > -35.4")[:5]])
    table = pd.concat([southern, widespread.assign(species="Virtualis lata")])
    output = assert_command_succeeds(*create_command(table))
    assert f"records of {NEW} (South) are in one country" in output


def test_a_model_without_held_out_plots_can_be_extended_in_place(demo, extended, records, tmp_path):
    model = shutil.copytree(extended, tmp_path / "added")
    (model / HELD_OUT_FILE).unlink()
    command = build_command(model, demo.stack, tmp_path, records[:10].assign(species="Tertia"))
    assert "1,000 km" in assert_command_succeeds(*command, "--overwrite")
    has_plots = [entry.held_out is not None for entry in Model(model).species_sets]
    assert has_plots == [False, False, False, True]


def test_a_fold_column_and_table_values_need_no_stack(ensemble_model_directory, plots, tmp_path):
    environment = compute_environment(plots.longitude.to_numpy(), plots.latitude.to_numpy())
    table = plots.assign(bio_1=environment["bio_1"], region=plots.longitude < -27)[:500]
    command = build_command(ensemble_model_directory, None, tmp_path, get_occurrences(table), table)
    output = assert_command_succeeds(*command, "--fold-column", "region")
    assert "2 folds by the column region" in output
    assert Model(tmp_path / "added").added_data[0].fold_heads.shape == (2, 3, 1, 33)


def test_a_cross_validated_presence_only_model_can_be_extended(demo, plots, records, tmp_path):
    plots[:60].assign(species="Prima").drop(columns="is_present").to_csv(tmp_path / "base.csv")
    assert_command_succeeds(
        *("train", "--occurrences", tmp_path / "base.csv", "--stack", demo.stack),
        *("--folds", 2, "--epochs", 5, "--out", tmp_path / "base"),
    )
    assert_command_succeeds(*build_command(tmp_path / "base", demo.stack, tmp_path, records[:30]))
    assert (
        roc_auc_score(
            plots.is_present, predict_plots(tmp_path / "added", NEW, plots, ["bio_1", "phh2o"])
        )
        > 0.8
    )


def test_imported_weights_can_be_extended_from_some_of_their_variables(release, tmp_path):
    assert_command_succeeds(
        *("import-checkpoint", release / "epoch_1.pt", "--data", release / "data"),
        *("--out", tmp_path / "authors"),
    )
    table = pd.read_csv(release / "data/worldclim_data.csv", index_col=0)
    table = table.rename(columns={"PlotObservationID": "plot_id"})
    table["is_present"] = table.bio_1 > table.bio_1.median()
    command = build_command(tmp_path / "authors", None, tmp_path, get_occurrences(table), table)
    output = assert_command_succeeds(*command, "--split", "random")
    assert "worldclim 19/19" in output
    assert "too few values of" in output
    assert Model(tmp_path / "added").card.species[-1].name == NEW

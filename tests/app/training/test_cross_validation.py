"""Training with folds, which is the default for presence-only records and small surveys."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import (
    SPECIES,
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    get_json,
    get_map,
    get_problem_detail,
)
from masksdm.app.demo.world import CLIMATE_GRID, compute_environment, compute_presence_probability
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import FIRST_FOLD, TEST


@pytest.fixture(scope="module")
def records(demo):
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv").query("species == @SPECIES")
    return occurrences.merge(pd.read_csv(demo.inputs / "plots.csv")).drop(columns="plot_id")


def write_command(demo, directory, records, plots=None):
    """Write the tables, and return the command that trains `directory / "model"` on them."""
    command = ["train", "--stack", demo.stack, "--out", directory / "model", "--overwrite"]
    for name, table in ("occurrences", records), ("plots", plots):
        if table is not None:
            table.to_csv(directory / f"{name}.csv", index=False)
            command += [f"--{name}", directory / f"{name}.csv"]
    return command


@pytest.fixture(scope="module")
def trained(demo, records, tmp_path_factory):
    """The default model of 30 records, and the output of its training."""
    directory = tmp_path_factory.mktemp("records")
    output = assert_command_succeeds(*write_command(demo, directory, records[:30]))
    return Model(directory / "model"), output


def test_30_records_give_a_range_that_holds_the_true_habitat(demo, trained):
    model, output = trained
    assert "Mean out-of-fold AUC" in output
    assert "longitude" not in model.variables
    assert len(model.held_out.training_coordinates) == 30
    client = create_client([model.path], [demo.stack])
    cells = np.indices((CLIMATE_GRID.height, CLIMATE_GRID.width))
    environment = compute_environment(*CLIMATE_GRID.get_cell_centres(*cells))
    is_land = ~np.isnan(environment["bio_1"])
    probabilities = compute_presence_probability(SPECIES, environment)[is_land]
    is_suitable = get_map(client, product="range")[is_land] == 1
    assert is_suitable[probabilities > 0.45].mean() > 0.8
    assert is_suitable[probabilities < 0.01].mean() < 0.2
    # The model's only species need not be named.
    [result] = get_json(client, "/v1/summary", species=[])["results"]
    low, high = result["interval_km2"]
    assert low < result["suitable"]["km2"] < high


def test_each_plot_is_scored_by_the_networks_that_held_it_out(trained):
    model, _ = trained
    plots, engine = model.get_held_out_plots(TEST, [0]), model.engine
    columns = range(plots.values.shape[1])
    features = engine.backend.upload_batch(plots.values)
    member_scores = engine.encode(features, columns, head=engine.select_head([0]))[:, :, 0].cpu()
    fold_scores = member_scores.numpy().reshape(2, 5, -1).mean(axis=0)
    scores = fold_scores[plots.split_labels - FIRST_FOLD, np.arange(len(features))]
    [aucs] = model.card.training["test_auc"].values()
    assert aucs["all"] == pytest.approx(roc_auc_score(plots.presences, scores), abs=1e-4)


def test_a_folds_presences_do_not_affect_its_network(demo, tmp_path):
    plots = pd.read_csv(demo.inputs / "plots.csv", nrows=200).assign(Area=["a", "B", "c", "b"] * 50)
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv")

    def train_weights():
        command = write_command(demo, tmp_path, occurrences, plots)
        assert_command_succeeds(
            *command, "--fold-column", "area", "--members", 3, "--epochs", 2, "--min-presences", 5
        )
        return [path.read_bytes() for path in sorted((tmp_path / "model").glob("weights*"))]

    *others, first = train_weights()
    is_first = plots.Area == "a"
    plots.loc[is_first, "plot_id"] = plots.plot_id[is_first].to_numpy()[::-1]
    *new_others, new_first = train_weights()
    assert new_first == first
    assert [new != old for new, old in zip(new_others, others, strict=True)] == [True, True]


def test_five_records_give_a_range(demo, records, tmp_path):
    assert_command_succeeds(*write_command(demo, tmp_path, records[:5]), "--epochs", 1)
    is_suitable = get_map(create_client([tmp_path / "model"], [demo.stack]), product="range") == 1
    assert 0 < is_suitable.mean() < 0.5


def test_background_points_take_the_fold_of_the_nearest_record(demo, records, tmp_path):
    table = records[:40].assign(side=np.where(records.longitude[:40] < -26, "1", "2.0"))
    command = write_command(demo, tmp_path, table)
    assert_command_succeeds(*command, "--fold-column", "side", "--epochs", 1, "--members", 3)
    model = Model(tmp_path / "model")
    assert (model.card.fold_count, model.engine.member_count) == (2, 4)
    lon, labels = model.held_out.coordinates[:, 0], model.held_out.split_labels
    assert ({*labels[lon < -28]}, {*labels[lon > -24]}) == ({FIRST_FOLD}, {FIRST_FOLD + 1})


def test_a_species_without_skill_has_a_range_only_at_a_given_threshold(demo, tmp_path):
    # Its response to latitude is reversed between the two folds.
    plots = pd.read_csv(demo.inputs / "plots.csv", nrows=200).assign(fold=[0, 1] * 100)
    is_present = (plots.latitude > -35) == (plots.fold == 0)
    occurrences = plots.loc[is_present, ["plot_id"]].assign(species=SPECIES)
    command = write_command(demo, tmp_path, occurrences, plots)
    output = assert_command_succeeds(*command, "--fold-column", "fold", "--epochs", 10)
    assert "no better than by chance" in output
    client = create_client([tmp_path / "model"], [demo.stack])
    for route, query in ("/v1/summary", {}), ("/v1/map", {"product": "range"}):
        response = client.get(route, params={"species": SPECIES} | query)
        assert "no better than chance" in get_problem_detail(response, 422)
    assert get_json(client, "/v1/summary", threshold=0.5)["results"][0]["suitable"]["km2"] > 0


@pytest.mark.parametrize(
    ("record_count", "options", "expected"),
    [
        (4, [], "need at least 5"),
        (6, ["--folds", 8], "8 folds need at least 8"),
        (6, ["--block-size", 90], "occupy 1 block(s) of 90 degrees, and 2 folds need at least 2"),
        (6, ["--folds", 1], "from 2 to 50 folds"),
        (6, ["--fold-column", "species"], "has 1 distinct value(s)"),
        (6, ["--fold-column", "species", "--folds", 2], "Choose one"),
    ],
)
def test_too_few_records_or_folds_are_rejected_with_the_number_needed(
    demo, records, tmp_path, record_count, options, expected
):
    command = write_command(demo, tmp_path, records[:record_count])
    assert expected in assert_command_fails(*command, *options)


def test_blocks_smaller_than_two_cells_are_enlarged(demo, records, tmp_path):
    command = write_command(demo, tmp_path, records[:30])
    output = assert_command_succeeds(*command, "--block-size", 0.02, "--epochs", 1, "--folds", 2)
    assert "spatial blocks of 0.075 degrees" in output

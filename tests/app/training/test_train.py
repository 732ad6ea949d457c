import json
import shutil
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import (
    INLAND,
    MASKSDM,
    ROOT,
    TINY_ARCHITECTURE,
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    create_stack,
    get_map,
    get_point_scores,
    post_points,
    read_full_layer,
    write_raster,
)
from masksdm.app.demo.world import CLIMATE_GRID, compute_environment, compute_presence_probability
from masksdm.app.inference.features import FeatureSource
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.prepare import prepare_training_data
from masksdm.app.training.train import train_model
from masksdm.common import MaskSDMError
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.model.training.settings import TrainingSettings
from masksdm.rasters.stack import Stack

TINY_SETTINGS = TrainingSettings(architecture=TINY_ARCHITECTURE, epochs=2)


@pytest.fixture
def plots(demo):
    return pd.read_csv(demo.inputs / "plots.csv", nrows=300)


@pytest.fixture
def occurrences(demo, plots):
    table = pd.read_csv(demo.inputs / "occurrences.csv")
    return table[table.plot_id.isin(plots.plot_id)].reset_index(drop=True)


@pytest.fixture
def feature_source(demo):
    return FeatureSource(Stack(demo.stack))


@pytest.fixture
def train_command(demo, plots, occurrences, tmp_path):
    arguments = get_table_arguments(write_tables(tmp_path, plots, occurrences))
    return ["train", *arguments, "--stack", demo.stack, "--folds", "0", "--out", tmp_path / "model"]


def write_tables(directory, plots, occurrences, **options):
    """Write both tables as CSV files, and return the options that name them."""
    plots_path, occurrences_path = directory / "plots.csv", directory / "occurrences.csv"
    plots.to_csv(plots_path, index=False)
    occurrences.to_csv(occurrences_path, index=False)
    return SurveyOptions(plots=plots_path, occurrences=occurrences_path, **options)


def get_table_arguments(options):
    return ["--plots", options.plots, "--occurrences", options.occurrences]


def test_train_prints_the_test_auc_of_each_group_and_writes_only_the_model(train_command, tmp_path):
    options = "--epochs", 1, "--device", "cpu", "--location"
    lines = assert_command_succeeds(*train_command, *options).splitlines()
    groups = ["worldclim", "topography", "soilgrids", "human_footprint", "location", "all"]
    assert [line.split()[0] for line in lines[-6:]] == groups
    assert {path.name for path in tmp_path.iterdir()} == {"model", "occurrences.csv", "plots.csv"}
    assert len(Model(tmp_path / "model").held_out.values) == pytest.approx(90, abs=6)


def test_an_existing_model_is_rejected_before_training(demo, train_command, tmp_path):
    shutil.copytree(demo.model, tmp_path / "model")
    (tmp_path / "plots.csv").write_text("invalid")
    assert "--overwrite" in assert_command_fails(*train_command)


def test_the_workflow_prints_nothing_and_stores_the_keys_of_version_1(
    plots, occurrences, feature_source, tmp_path, capsys
):
    options = write_tables(tmp_path, plots, occurrences, folds=0)
    train_model(options, feature_source, tmp_path / "model", TINY_SETTINGS)
    assert capsys.readouterr() == ("", "")
    actual, expected = (
        json.loads((directory / "model/manifest.json").read_text())["content"]["training"]
        for directory in (tmp_path, ROOT / "tests/formats/version-1")
    )
    assert list(actual) == list(expected)
    for key in "split", "settings", "test_auc":
        assert actual[key].keys() >= expected[key].keys()
    assert list(actual["members"][0]) == list(expected["members"][0])


def test_members_use_consecutive_seeds_and_test_plots_do_not_affect_weights(
    plots, occurrences, feature_source, tmp_path
):
    plots["fold"], plots["cover_index"] = ["train", "val", "test"] * 100, plots.index

    def train_weights(seed, member_count):
        options = write_tables(
            tmp_path, plots, occurrences, split_column="fold", covariates=["cover_index"]
        )
        directory = tmp_path / f"model-{seed}"
        settings, backend = replace(TINY_SETTINGS, seed=seed), get_backend("cpu")
        train_model(
            options, feature_source, directory, settings, member_count=member_count, backend=backend
        )
        return {path.stem: path.read_bytes() for path in directory.glob("weights*")}

    ensemble = train_weights(seed=1, member_count=2)
    # Reversing the test plots' ids reassigns their presences.
    is_test = plots.fold == "test"
    plots.loc[is_test, "plot_id"] = plots.plot_id[is_test].to_numpy()[::-1]
    plots.loc[is_test, "cover_index"] += 1000
    assert train_weights(seed=2, member_count=1)["weights"] == ensemble["weights-2"]
    assert ensemble["weights"] != ensemble["weights-2"]


def test_a_killed_process_leaves_its_best_epoch_as_a_model(train_command, tmp_path):
    with subprocess.Popen([MASKSDM, *train_command], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch   1"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "model").exists()
    assert Model(tmp_path / "model-best-epoch").card.training["test_auc"] is None


def test_an_interrupted_run_reports_its_best_epoch_and_preserves_an_earlier_one(
    plots, occurrences, feature_source, tmp_path
):
    options, messages = write_tables(tmp_path, plots, occurrences, folds=0), []

    def interrupt_after_first_epoch(message):
        messages.append(message)
        if message.startswith("Epoch"):
            raise KeyboardInterrupt

    for name in "model-best-epoch", "model-best-epoch-2":
        with pytest.raises(KeyboardInterrupt):
            train_model(
                options,
                feature_source,
                tmp_path / "model",
                TINY_SETTINGS,
                on_message=interrupt_after_first_epoch,
            )
        assert messages[-1].endswith(str(tmp_path / name))
        assert Model(tmp_path / name).card.training["members"][0]["best_epoch"] == 1
    assert not (tmp_path / "model").exists()


def test_a_split_column_is_used_and_unlearnable_variables_and_species_are_excluded(
    plots, occurrences, feature_source, tmp_path
):
    plots["Fold"], plots["Empty"] = ["Train", "val", "TEST"] * 100, np.nan
    test_only = plots[["plot_id"]][2::3].assign(species="Virtualis rara")
    options = write_tables(
        tmp_path,
        plots,
        pd.concat([occurrences, test_only]),
        split_column="fold",
        covariates=["empty"],
    )
    messages = []
    data = prepare_training_data(options, feature_source, seed=0, on_message=messages.append)
    assert data.dataset.split_labels.tolist() == [0, 1, 2] * 100
    assert "empty or constant over the training plots: empty" in messages[-2]
    assert "none or all of the training plots: Virtualis rara" in messages[-1]
    assert "empty" not in [variable.name for variable in data.variables]
    expected = pd.crosstab(occurrences.plot_id, occurrences.species)
    expected = expected.reindex(plots.plot_id, fill_value=0).loc[:, expected.sum() >= 20]
    assert [species.name for species in data.species] == list(expected.columns)
    np.testing.assert_array_equal(data.dataset.presences, expected)


def test_an_empty_split_is_rejected(plots, occurrences, feature_source, tmp_path):
    options = write_tables(tmp_path, plots.assign(fold="train"), occurrences, split_column="fold")
    with pytest.raises(MaskSDMError, match="0 validation, 0 test"):
        train_model(options, feature_source, tmp_path / "model", TINY_SETTINGS)


def test_a_categorical_layer_is_learned_and_an_unseen_class_is_missing(demo, plots, tmp_path):
    def create_cover_stack(name, codes):
        path = write_raster(tmp_path / "cover.tif", codes, west=-30, north=-32, size=1 / 40)
        layers = {"path": path, "categorical": True}, demo.stack / "bio_1.tif"
        return create_stack(tmp_path / name, *layers, land="bio_1")

    codes = np.random.default_rng(0).choice([10, 20, 30], (240, 320)).astype(np.uint8)
    stack = create_cover_stack("stack", codes)
    samples = stack.sample_points(["cover"], plots.longitude.to_numpy(), plots.latitude.to_numpy())
    occurrences = plots.loc[samples.values[:, 0] == 20, ["plot_id"]].assign(species="A b")
    assert_command_succeeds(
        *("train", *get_table_arguments(write_tables(tmp_path, plots, occurrences))),
        *(
            "--stack",
            stack.path,
            "--encoder",
            "resnet",
            "--epochs",
            12,
            "--out",
            tmp_path / "model",
        ),
    )
    codes[120, 159] = 25  # The cell of INLAND.
    client = create_client([tmp_path / "model"], [create_cover_stack("later", codes).path])
    scores = get_map(client, species="A b", variables="cover")
    is_land = np.isfinite(read_full_layer(stack, "bio_1"))
    assert scores[is_land & (codes == 20)].min() > scores[is_land & np.isin(codes, [10, 30])].max()
    assert np.isnan(scores[120, 159])
    assert post_points(client, [INLAND], species=["A b"])["results"][0]["missing"] == ["cover"]


def test_a_model_trained_with_satclip_stores_its_encoder(
    demo, train_command, satclip_file, tmp_path
):
    encoder_path = shutil.copyfile(satclip_file, tmp_path / "encoder.ckpt")
    assert_command_succeeds(
        *train_command, "--satclip", encoder_path, "--epochs", 1, "--encoder", "resnet"
    )
    encoder_path.unlink()
    client = create_client([tmp_path / "model"], [demo.stack])
    response = post_points(client, [INLAND])
    assert (response["variables"][-1], response["warnings"]) == ("satclip", [])
    map_scores = get_map(client, variables="satclip", bbox="-26.025,-35.025,-26,-35")
    point_scores = get_point_scores(client, [INLAND], variables=["satclip"])
    assert point_scores == pytest.approx(map_scores[0], abs=1e-5)


def test_a_table_of_values_trains_without_a_stack_or_coordinates(plots, occurrences, tmp_path):
    values = plots[["plot_id"]].assign(Bio_1=plots.latitude + 45, zone=plots.index % 3)
    command = [
        *("train", *get_table_arguments(write_tables(tmp_path, values, occurrences))),
        *("--epochs", 1, "--categorical", "zone", "--out", tmp_path / "model"),
    ]
    assert "--split random" in assert_command_fails(*command)
    assert_command_succeeds(*command, "--split", "random")
    bio_1, zone = Model(tmp_path / "model").card.variables
    assert (bio_1.group, zone.classes) == ("worldclim", [0, 1, 2])
    assert_command_succeeds("evaluate", "--model", tmp_path / "model", "--out", tmp_path / "report")


def test_presence_only_records_recover_a_niche_and_every_auc_names_its_absences(demo, tmp_path):
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv")
    records = occurrences.merge(pd.read_csv(demo.inputs / "plots.csv")).drop(columns="plot_id")
    records.to_csv(tmp_path / "records.csv", index=False)
    architecture = replace(TINY_ARCHITECTURE, encoder="resnet", token_size=48, frequency_scale=0.1)
    messages = []
    train_model(
        SurveyOptions(occurrences=tmp_path / "records.csv", folds=0),
        FeatureSource(Stack(demo.stack)),
        tmp_path / "model",
        TrainingSettings(architecture=architecture, epochs=8),
        on_message=messages.append,
    )
    evaluation_output = assert_command_succeeds(
        "evaluate", "--model", tmp_path / "model", "--out", tmp_path / "report"
    )
    for output in "\n".join(messages), evaluation_output:
        assert output.count("against the background (10,000 random land cells within") == 1
        assert output.count("against other species' sites") == 1
    rows, columns = np.indices((CLIMATE_GRID.height, CLIMATE_GRID.width))
    environment = compute_environment(*CLIMATE_GRID.get_cell_centres(rows, columns))
    is_land = ~np.isnan(environment["bio_1"])
    is_habitat = compute_presence_probability("Virtualis exigens", environment)[is_land] > 0.45
    scores = get_map(create_client([tmp_path / "model"], [demo.stack]))
    assert roc_auc_score(is_habitat, scores[is_land]) > 0.95


def test_the_paper_preset_has_the_papers_settings(train_command, tmp_path):
    assert_command_succeeds(*train_command, "--preset", "paper", "--epochs", 1)
    settings = Model(tmp_path / "model").card.training["settings"]
    expected = {
        "optimiser": "sgd",
        "learning_rate": 0.01,
        "batch_size": 256,
        "masking": {"per_row": False, "group_share": 0, "single_share": 0},
        "averaged_share": 0,
        "weight_decay": 0,
        "weighted_draws": False,
    }
    assert {key: settings[key] for key in expected} == expected
    architecture = settings["architecture"]
    assert (architecture["dropout"], architecture["frequency_scale"]) == (0.1, 0.01)
    assert (architecture["n_blocks"], architecture["d_token"]) == (3, 192)

"""Out-of-fold analyses, and the comparison of internal with independent skill."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score

from helpers import (
    SPECIES,
    TINY_ARCHITECTURE,
    assert_command_fails,
    assert_command_succeeds,
    create_client,
    get_json,
    get_point_scores,
)
from masksdm.app.inference.features import FeatureSource
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.train import train_model
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import FIRST_FOLD, TEST
from masksdm.model.inference.engine import Engine
from masksdm.model.training.settings import TrainingSettings
from masksdm.rasters.stack import Stack

ADDED_SPECIES = "Virtualis addita"


@pytest.fixture(scope="module")
def surveys(demo, client):
    """About 600 plots on land, with whether each has `SPECIES`."""
    plots = pd.read_csv(demo.inputs / "plots.csv")[:600]
    plots = plots[[score is not None for score in get_plot_scores(client, plots)]]
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv").query("species == @SPECIES")
    return plots.assign(
        is_present=plots.plot_id.isin(occurrences.plot_id),
        side=np.where(plots.longitude < plots.longitude.median(), "<b>west", "=east"),
    )


@pytest.fixture(scope="module")
def fold_model_directory(demo, surveys, tmp_path_factory):
    """A model of three folds, and a species that was added to it from records."""
    directory = tmp_path_factory.mktemp("folds")
    surveys.to_csv(directory / "plots.csv", index=False)
    train_model(
        SurveyOptions(
            plots=directory / "plots.csv", occurrences=demo.inputs / "occurrences.csv", folds=3
        ),
        FeatureSource(Stack(demo.stack)),
        directory / "trained",
        TrainingSettings(architecture=replace(TINY_ARCHITECTURE, encoder="resnet"), epochs=10),
    )
    records = surveys[surveys.is_present].assign(species=ADDED_SPECIES)
    records[["species", "longitude", "latitude"]].to_csv(directory / "records.csv", index=False)
    assert_command_succeeds(
        *("add-species", "--model", directory / "trained", "--stack", demo.stack),
        *("--occurrences", directory / "records.csv", "--out", directory / "model"),
    )
    return directory / "model"


@pytest.fixture(autouse=True)
def _skip_rendering(monkeypatch):
    """Figures are still built. Encoding them takes most of a small report's time."""
    monkeypatch.setattr("masksdm.app.reports.plots.render_png", lambda figure: b"")


def evaluate_surveys(demo, plots, directory, *arguments):
    plots.to_csv(directory / "plots.csv", index=False)
    occurrences = plots[plots.is_present].assign(species=SPECIES)[["plot_id", "species"]]
    occurrences.to_csv(directory / "occurrences.csv", index=False)
    return assert_command_succeeds(
        *("evaluate", "--model", demo.model, "--stack", demo.stack, "--no-explain", *arguments),
        *("--plots", directory / "plots.csv", "--occurrences", directory / "occurrences.csv"),
        *("--out", directory / "report"),
    )


def get_plot_scores(client, plots, **options):
    points = [{"lon": lon, "lat": lat} for lon, lat in plots[["longitude", "latitude"]].to_numpy()]
    return np.array(get_point_scores(client, points, extrapolate=True, **options))


def test_each_fold_is_scored_and_classified_from_the_other_folds(demo, fold_model_directory):
    model = Model(fold_model_directory)
    index = model.species_indices[SPECIES.lower()]
    plots = model.get_held_out_plots(TEST, [index])
    is_present, folds = plots.presences[:, 0], plots.split_labels - FIRST_FOLD
    engines = [Engine(model.engine.networks[fold::3]) for fold in range(3)]
    scores = np.choose(
        folds, [engine.predict(plots.values[:, :3], [0, 1, 2], [index])[:, 0] for engine in engines]
    )
    client = create_client([fold_model_directory], [demo.stack])
    query = {"variables": [*model.variables][:3], "species": [ADDED_SPECIES, SPECIES]}
    result = get_json(client, "/v1/skill", threshold="p10", **query)
    added, skill = result["results"]
    assert skill["auc"] == pytest.approx(roc_auc_score(is_present, scores), abs=1e-4)
    thresholds = np.array([np.percentile(scores[is_present & (folds != k)], 10) for k in range(3)])
    expected_sensitivity = recall_score(is_present, scores >= thresholds[folds])
    assert skill["omission"] == pytest.approx(1 - expected_sensitivity)
    assert [entry["species"] for entry in result["held_out"]] == [[SPECIES], [ADDED_SPECIES]]
    assert (result["held_out"][0]["folds"], result["held_out"][0]["background"]) == (3, None)

    importance = get_json(client, "/v1/importance", by="variable", **query)["results"]
    for entry, expected in zip(importance, (added, skill), strict=True):
        assert sum(entry["values"].values()) == pytest.approx(expected["auc"] - 0.5, abs=1e-4)
    assert all(c["partial_dependence"] for c in get_json(client, "/v1/curves", **query)["results"])


def test_a_report_covers_cross_validated_and_added_species(demo, fold_model_directory, tmp_path):
    output = assert_command_succeeds(
        "evaluate", "--model", fold_model_directory, "--no-explain", "--out", tmp_path / "report"
    )
    assert "cross-validated in 3 folds" in output
    table = pd.read_csv(tmp_path / "report/skill.csv", index_col="species")
    client = create_client([fold_model_directory], [demo.stack])
    for skill in get_json(client, "/v1/skill", species=[SPECIES, ADDED_SPECIES])["results"]:
        assert table.internal_auc[skill["species"]] == pytest.approx(skill["auc"], abs=1e-3)


def test_independent_skill_and_calibration_match_point_predictions(demo, client, surveys, tmp_path):
    output = evaluate_surveys(demo, surveys, tmp_path, "--region-column", "Side")
    assert "well below" not in output
    [row] = pd.read_csv(tmp_path / "report/skill.csv").itertuples()
    assert row.internal_tss == pytest.approx(
        get_json(client, "/v1/skill")["results"][0]["tss"], 1e-4
    )
    in_range = get_plot_scores(client, surveys, product="range")
    omission = 1 - recall_score(surveys.is_present, in_range)
    assert row.independent_omission == pytest.approx(omission, abs=1e-6)
    probabilities = get_plot_scores(client, surveys, product="probability")
    brier_score = brier_score_loss(surveys.is_present, probabilities)
    assert row.independent_brier == pytest.approx(brier_score, abs=1e-5)
    assert row.independent_predicted_prevalence == pytest.approx(probabilities.mean(), abs=1e-5)

    regions = pd.read_csv(tmp_path / "report/regions.csv", index_col="region")
    assert set(regions.index) <= {"<b>west", "'=east"}
    is_selected = surveys.side == regions.index[0].lstrip("'")
    omission = 1 - recall_score(surveys.is_present[is_selected], in_range[is_selected])
    assert regions.omission.iloc[0] == pytest.approx(omission, abs=1e-6)
    assert "<b>" not in (tmp_path / "report/report.html").read_text()


def test_a_failure_and_novel_plots_are_reported_before_the_tables(demo, surveys, tmp_path):
    plots = surveys.assign(
        is_present=surveys.index % 10 == 0,
        bio_1=np.where(surveys.index < 7, -30, Model(demo.model).variables["bio_1"].mean),
        side=np.where(surveys.index < 40, "four presences", "others"),
    )
    output = evaluate_surveys(
        demo, plots, tmp_path, "--covariates", "bio_1", "--region-column", "side"
    )
    top = (tmp_path / "report/report.html").read_text().partition("<h2>")[0]
    for text in output, top:
        assert "Independent skill is well below internal skill" in text
        assert "Maps leave 7 of them empty" in text
    assert pd.read_csv(tmp_path / "report/regions.csv").region.tolist() == ["others"]


def test_presence_only_records_give_omission_and_too_few_are_an_error(
    demo, client, surveys, tmp_path
):
    records = surveys[surveys.is_present].assign(species=SPECIES).drop(columns="is_present")
    command = (
        *("evaluate", "--model", demo.model, "--stack", demo.stack, "--no-explain", "--buffer", 20),
        *("--occurrences", tmp_path / "records.csv", "--out", tmp_path / "report"),
    )
    records[:4].to_csv(tmp_path / "records.csv", index=False)
    assert "No species of the model has 5 presences" in assert_command_fails(*command)

    cells = ((records[["longitude", "latitude"]] * 40) // 1 + 0.5) / 40
    pd.concat([records, records]).to_csv(tmp_path / "records.csv", index=False)
    output = assert_command_succeeds(*command, "--region-column", "side")
    assert "only their omission is comparable" in output
    assert "lie in a cell that the model was trained on" in output
    in_range = get_plot_scores(client, cells.drop_duplicates(), product="range")
    [row] = pd.read_csv(tmp_path / "report/skill.csv").itertuples()
    assert row.independent_presences == len(in_range)
    assert row.independent_omission == pytest.approx(1 - in_range.mean(), abs=1e-6)
    assert "land cells within 20 km" in (tmp_path / "report/report.html").read_text()


def test_a_model_with_too_few_presences_gets_a_report_without_figures(demo, tmp_path, monkeypatch):
    monkeypatch.setattr("masksdm.model.statistics.calibration.MIN_PRESENCES", 10**6)
    output = assert_command_succeeds(
        "evaluate", "--model", demo.model, "--species", SPECIES, "--out", tmp_path / "report"
    )
    assert "No species has" in output
    assert "AUC" not in output
    assert pd.read_csv(tmp_path / "report/species.csv")["all"].isna().all()

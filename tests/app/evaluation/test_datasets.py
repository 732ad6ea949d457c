"""Evaluation on independent surveys."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import (
    SPECIES,
    assert_command_fails,
    assert_command_succeeds,
    create_stack,
    get_point_scores,
)
from masksdm.model.checkpoint import Model


def evaluate_demo_surveys(demo, stack_directory, output_directory):
    """Evaluate the demo's model on its own surveys, and return the command's output."""
    return assert_command_succeeds(
        *("evaluate", "--model", demo.model, "--stack", stack_directory, "--no-explain"),
        *("--plots", demo.inputs / "plots.csv", "--occurrences", demo.inputs / "occurrences.csv"),
        *("--out", output_directory),
    )


def test_independent_aucs_match_scikit_learn_and_an_unsurveyed_species_has_none(
    demo, client, tmp_path
):
    model_directory = tmp_path / "without-held-out"
    shutil.copytree(demo.model, model_directory, ignore=shutil.ignore_patterns("held-out*"))
    command = "evaluate", "--model", model_directory, "--out", tmp_path / "report"
    assert "needs the held-out plots" in assert_command_fails(*command)

    plots = pd.read_csv(demo.inputs / "plots.csv")[:400]
    occurrences = pd.read_csv(demo.inputs / "occurrences.csv").query("species == @SPECIES")
    plots.to_csv(tmp_path / "plots.csv", index=False)
    occurrences.assign(species=SPECIES.upper()).to_csv(tmp_path / "occurrences.csv", index=False)
    output = assert_command_succeeds(
        *command,
        *("--plots", tmp_path / "plots.csv", "--occurrences", tmp_path / "occurrences.csv"),
        *("--stack", demo.stack, "--species", SPECIES),
    )
    assert "over 1 species" in output
    points = [{"lon": lon, "lat": lat} for _, lon, lat in plots.to_numpy()]
    scores = get_point_scores(client, points, variables=["worldclim"])
    expected = roc_auc_score(plots.plot_id.isin(occurrences.plot_id), scores)
    aucs = pd.read_csv(tmp_path / "report/species.csv", index_col="species").worldclim
    assert aucs[SPECIES] == pytest.approx(expected, 1e-4)
    assert np.isnan(aucs.drop(SPECIES)).all()


def test_independent_plots_at_training_coordinates_cause_a_warning(demo, tmp_path):
    output = evaluate_demo_surveys(demo, demo.stack, tmp_path / "report")
    training_plot_count = len(Model(demo.model).held_out.training_coordinates)
    assert f"{training_plot_count:,} of the plots lie exactly where a training plot does" in output


def test_a_group_with_under_half_its_variables_is_not_reported(demo, tmp_path):
    incompatible_layer = {"path": demo.stack / "bio_1.tif", "offset": 12}
    create_stack(tmp_path / "stack", demo.stack / "bio_4.tif", incompatible_layer)
    evaluate_demo_surveys(demo, tmp_path / "stack", tmp_path / "report")
    assert set(pd.read_csv(tmp_path / "report/subsets.csv").subset) == {"location", "all"}
    assert "bio_1 in the stack" in (tmp_path / "report/report.html").read_text()


@pytest.mark.parametrize("flag", ["--plots", "--stack", "--region-column"])
def test_options_for_independent_data_need_occurrences(demo, tmp_path, flag):
    error = assert_command_fails(
        "evaluate", "--model", demo.model, flag, demo.inputs / "plots.csv", "--out", tmp_path
    )
    assert "both --plots and --occurrences" in error

"""Each species' AUC, TSS and Boyce index on the test plots."""

import json

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from helpers import SPECIES, assert_command_succeeds, create_client, get_json
from masksdm.app.evaluation.importance import compute_importance
from masksdm.app.evaluation.requests import ImportanceRequest, SkillRequest
from masksdm.app.evaluation.skill import compute_skill
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import TEST


def test_skill_matches_scikit_learn_on_the_test_plots(demo, client):
    model = Model(demo.model)
    index = model.species_indices[SPECIES.lower()]
    plots = model.get_held_out_plots(TEST, range(len(model.card.species)))
    scores = model.engine.predict(plots.values[:, :1], [0], [index])[:, 0]
    is_present = plots.presences[:, index]
    [skill] = get_json(client, "/v1/skill", variables="bio_1")["results"]
    assert skill["presences"] == is_present.sum()
    assert skill["auc"] == pytest.approx(roc_auc_score(is_present, scores), abs=1e-4)
    expected_tss = balanced_accuracy_score(is_present, scores >= skill["threshold"], adjusted=True)
    assert skill["tss"] == pytest.approx(expected_tss, abs=1e-6)
    assert skill["boyce"] > 0.5


def test_the_command_prints_the_same_skill_as_the_route(demo, client):
    output = assert_command_succeeds(
        "skill", "--model", demo.model, "--species", SPECIES, "--variables", "bio_1"
    )
    assert json.loads(output) == get_json(client, "/v1/skill", variables="bio_1")


def test_plots_without_any_selected_variable_are_left_out(demo):
    model = Model(demo.model)
    is_present = model.get_held_out_plots(TEST, [model.species_indices[SPECIES.lower()]]).presences
    has_value = np.arange(len(is_present)) % 3 == 0
    test_rows = np.flatnonzero(model.held_out.split_labels == TEST)
    model.held_out.values[test_rows[~has_value], 0] = np.nan
    options, registry = {"species": SPECIES, "variables": "bio_1"}, ResourceRegistry([model])
    skill = compute_skill(SkillRequest(**options), registry)
    assert skill.plots == has_value.sum()
    assert skill.results[0].presences == is_present[has_value].sum()
    assert compute_importance(ImportanceRequest(**options), registry).plots == has_value.sum()


def test_a_species_with_too_few_presences_has_null_metrics_and_a_reason(
    demo, ensemble_model_directory
):
    client = create_client([ensemble_model_directory], [demo.stack])
    [skill] = get_json(client, "/v1/skill", species="Virtualis rara")["results"]
    assert (skill["auc"], skill["tss"], skill["boyce"]) == (None, None, None)
    assert "under 5 presences" in skill["reason"]

"""Each group's or variable's Shapley value of AUC."""

import pytest

from helpers import create_client, get_json, get_problem_detail
from masksdm.app.demo.world import NICHES


def test_a_variable_of_each_virtual_species_true_niche_ranks_first(client, monkeypatch):
    """Coordinates are excluded, since on so small an island they predict every variable."""
    monkeypatch.setattr("masksdm.app.evaluation.importance.MAX_ROW_COUNT", 0)
    monkeypatch.setattr("masksdm.app.evaluation.importance.MIN_PLOT_COUNT", 200)
    importance = get_json(client, "/v1/importance", species=[], by="variable", exclude="location")
    assert (importance["plots"], len(importance["results"])) == (200, len(NICHES))
    for result in importance["results"]:
        values = result["values"]
        assert max(values, key=values.get) in NICHES[result["species"]]
        assert sum(values.values()) == pytest.approx(result["auc"] - 0.5)


def test_the_values_of_two_groups_follow_the_shapley_formula(client):
    climate_auc, terrain_auc, joint_auc = (
        get_json(client, "/v1/skill", variables=subset)["results"][0]["auc"]
        for subset in ("worldclim", "topography", "worldclim,topography")
    )
    expected = {
        "worldclim": (climate_auc - 0.5 + joint_auc - terrain_auc) / 2,
        "topography": (terrain_auc - 0.5 + joint_auc - climate_auc) / 2,
    }
    mean = get_json(client, "/v1/importance", variables="worldclim,topography")["mean"]
    assert mean["values"] == pytest.approx(expected, abs=1e-4)
    assert mean["standard_errors"] is None


def test_more_than_ten_players_are_sampled_and_have_standard_errors(client):
    importance = get_json(client, "/v1/importance", by="variable", permutations=8)
    [result] = importance["results"]
    assert importance["permutations"] == 8
    assert list(result["standard_errors"]) == list(result["values"]) == importance["variables"]
    assert sum(result["values"].values()) == pytest.approx(result["auc"] - 0.5)


def test_a_species_with_too_few_presences_is_listed_or_if_alone_rejected(
    demo, ensemble_model_directory
):
    client = create_client([ensemble_model_directory], [demo.stack])
    importance = get_json(client, "/v1/importance", species=[], variables="bio_1")
    assert "Virtualis rara" in importance["too_rare"]
    assert "Virtualis rara" not in [result["species"] for result in importance["results"]]
    response = client.get("/v1/importance?species=Virtualis_rara")
    assert "more common species" in get_problem_detail(response, 422)

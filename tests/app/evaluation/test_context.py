"""The variables that an analysis uses, and the limit check that precedes it."""

import pytest

from helpers import SPECIES, create_stack, get_json, get_problem_detail
from masksdm.app.evaluation.curves import compute_curves
from masksdm.app.evaluation.importance import compute_importance
from masksdm.app.evaluation.requests import CurvesRequest, ImportanceRequest, SkillRequest
from masksdm.app.evaluation.skill import compute_skill
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.common import TooLargeError
from masksdm.model.checkpoint import Model


def test_the_variables_are_those_of_a_map_on_the_stack(demo, serve, tmp_path):
    client = serve(create_stack(tmp_path / "small", demo.stack / "bio_1.tif").path)
    assert get_json(client, "/v1/skill")["variables"] == ["bio_1", "longitude", "latitude"]


def test_a_variable_that_the_stack_lacks_is_analysed_with_a_warning(demo, serve, tmp_path):
    client = serve(create_stack(tmp_path / "small", demo.stack / "bio_1.tif").path)
    skill = get_json(client, "/v1/skill", variables="soc")
    assert skill["variables"] == ["soc"]
    assert "can't be mapped on 'small'" in skill["warnings"][0]


def test_an_unknown_variable_is_an_error_and_not_a_warning(client):
    response = client.get("/v1/skill", params={"variables": "bio_99"})
    assert "no variable or group 'bio_99'" in get_problem_detail(response, 422)


@pytest.mark.parametrize(
    ("compute_result", "request_class", "expected_cost"),
    [
        # A row has one token for each of the two variables, and one for all the masked ones.
        (compute_skill, SkillRequest, lambda held_out_count: held_out_count * 3),
        # Two curves of 41 steps, each alone and for 64 plots.
        (compute_curves, CurvesRequest, lambda _: 2 * 41 * 65 * 3),
        # Four coalitions of one variable on average, for 500 plots.
        (compute_importance, ImportanceRequest, lambda _: 4 * 500 * 2),
    ],
    ids=["skill", "curves", "importance"],
)
def test_limits_are_checked_before_anything_is_scored(
    demo, monkeypatch, compute_result, request_class, expected_cost
):
    model = Model(demo.model)
    monkeypatch.setattr(model.engine, "encode", lambda *_: pytest.fail("Plots were scored."))

    def reject_request(scorer, estimated_cost):
        assert scorer.species_names == [SPECIES]
        assert estimated_cost == expected_cost(len(model.held_out.values))
        raise TooLargeError("Rejected.")

    request = request_class.from_options(species=SPECIES, variables="bio_15,soc")
    with pytest.raises(TooLargeError):
        compute_result(request, ResourceRegistry([model]), reject_request)

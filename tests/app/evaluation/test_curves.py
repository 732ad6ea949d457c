"""Response curves, alone and as partial dependence."""

import numpy as np
import pytest

from helpers import SPECIES, get_json, get_problem_detail
from masksdm.app.demo.world import NICHES
from masksdm.model.checkpoint import Model
from masksdm.model.dataset import VALIDATION


@pytest.mark.parametrize("species", NICHES)
def test_curves_peak_at_the_true_optimum(client, species):
    niche = NICHES[species]
    curves = get_json(client, "/v1/curves", species=species, along=list(niche))["results"]
    assert [curve["variable"] for curve in curves] == list(niche)
    for curve in curves:
        optimum, tolerance = niche[curve["variable"]]
        for field in "alone", "partial_dependence":
            peak = curve["values"][np.argmax(curve[field])]
            assert peak == pytest.approx(optimum, abs=tolerance), field


def test_partial_dependence_is_the_mean_over_plots_with_one_variable_set(demo, client, monkeypatch):
    model = Model(demo.model)
    values = model.held_out.values[model.held_out.split_labels == VALIDATION, :2]
    monkeypatch.setattr("masksdm.app.evaluation.curves.SAMPLE_PLOT_COUNT", len(values))
    [curve] = get_json(client, "/v1/curves", variables="bio_1,bio_4", along="bio_4")["results"]
    values[:, 1] = curve["values"][7]
    expected = model.engine.predict(values, [0, 1], [model.species_indices[SPECIES.lower()]]).mean()
    assert curve["partial_dependence"][7] == pytest.approx(expected, abs=1e-5)


def test_a_curve_along_an_unselected_variable_is_rejected(client):
    query = {"species": SPECIES, "variables": "worldclim", "along": "soc"}
    assert "'along' has soc" in get_problem_detail(client.get("/v1/curves", params=query), 422)

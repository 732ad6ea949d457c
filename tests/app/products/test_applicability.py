"""The product `applicability`."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist

from helpers import TINY_ARCHITECTURE, create_client, get_problem_detail, post_points
from masksdm.common import Variable
from masksdm.model.checkpoint import ModelCard, Species, compute_variable_statistics, save_model
from masksdm.model.dataset import FIRST_FOLD, TEST, TRAIN, VALIDATION, SurveyDataset
from masksdm.model.held_out import HeldOutPlots
from masksdm.model.training.trainer import create_network

PLOT_COUNT = 90
RNG = np.random.default_rng(0)
# Two correlated variables, so that (-1, 1) is a new combination of familiar values.
VALUES = RNG.uniform(-2, 2, (PLOT_COUNT, 1)) + RNG.normal(0, 0.2, (PLOT_COUNT, 2))
VALUES = VALUES.astype(np.float32)
HOLDOUT, FOLDS = np.resize([TRAIN, VALIDATION, TEST], 90), FIRST_FOLD + np.arange(PLOT_COUNT) % 3


def serve_model(path, labels, names="ab", *, has_sample=True):
    dataset = SurveyDataset(
        values=VALUES,
        presences=VALUES[:, :1] > 0,
        split_labels=labels.astype(np.uint8),
        coordinates=np.full((PLOT_COUNT, 2), np.nan),
        is_background=np.zeros(PLOT_COUNT, bool),
    )
    variables = [Variable(name=name, group="g") for name in names]
    network = create_network(dataset, variables, TINY_ARCHITECTURE, torch.Generator())
    fold_count = 3 if labels is FOLDS else 0
    card = ModelCard(
        variables=compute_variable_statistics(variables, dataset),
        species=[Species("Virtualis exigens", 45)],
        training={"plots": PLOT_COUNT, "split": {"method": "random"}},
        fold_count=fold_count,
    )
    held_out = HeldOutPlots.from_dataset(dataset if has_sample else dataset.select_rows(labels > 0))
    save_model(path, [network] * max(1, fold_count), card, held_out)
    return create_client([path], [])


def predict(client, rows, names="ab"):
    points = [{"values": dict(zip(names, map(float, row), strict=True))} for row in rows]
    if "latitude" in names:
        points = [{"lon": float(lon), "lat": float(lat)} for lon, lat in rows]
    document = post_points(client, points, product="applicability", species=None)
    return np.array([[*row["scores"].values()] for row in document["results"]]), document["details"]


@pytest.mark.parametrize(
    ("labels", "has_sample", "is_reference", "is_held_out"),
    [
        (HOLDOUT, True, HOLDOUT == TRAIN, HOLDOUT != TRAIN),
        (HOLDOUT, False, HOLDOUT == VALIDATION, HOLDOUT == TEST),
        (FOLDS, True, FOLDS > 0, FOLDS > 0),
    ],
    ids=["holdout", "format 1", "folds"],
)
def test_a_new_combination_is_beyond_the_threshold_of_held_out_plots(
    tmp_path, labels, has_sample, is_reference, is_held_out
):
    client = serve_model(tmp_path / "model", labels, has_sample=has_sample)
    plots = VALUES[is_reference]
    bands, details = predict(client, [(-1, 1), plots[0]])
    scales = [*details["weights"].values()] / plots.std(axis=0)
    scales /= pdist(plots * scales).mean()
    distances = cdist(VALUES[is_held_out] * scales, plots * scales)
    distances[labels[is_held_out, None] == labels[is_reference]] = np.inf
    lower, upper, maximum = np.percentile(distances.min(axis=1), [25, 75, 100])
    threshold = min(upper + 1.5 * (upper - lower), maximum)
    assert details["dissimilarity_threshold"] == pytest.approx(threshold, rel=0.01)
    # A training plot has the threshold as its index, like every other location inside the area.
    expected = [[0, cdist([scales * (-1, 1)], plots * scales).min()], [1, threshold]]
    np.testing.assert_allclose(bands, expected, rtol=0.01)


def test_distances_reveal_coordinates_only_to_a_degree(tmp_path):
    names, plots = ("longitude", "latitude"), np.floor(VALUES) + 0.5
    bands, details = predict(serve_model(tmp_path / "model", FOLDS, names), [(9, 9)], names)
    scales = [*details["weights"].values()] / plots.std(axis=0)
    expected = cdist([scales * 9], plots * scales).min() / pdist(plots * scales).mean()
    assert bands[0, 1] == pytest.approx(expected, rel=0.002)


def test_a_model_without_its_plots_is_rejected(tmp_path):
    serve_model(tmp_path / "model", FOLDS)
    (tmp_path / "model/held-out.safetensors").unlink()
    body = {"product": "applicability", "points": [{"values": {"a": 0}}]}
    response = create_client([tmp_path / "model"], []).post("/v1/points", json=body)
    assert "held-out" in get_problem_detail(response, 422)

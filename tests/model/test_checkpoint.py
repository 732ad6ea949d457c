import json

import numpy as np

from helpers import ROOT
from masksdm.model.checkpoint import Model, save_model
from masksdm.model.dataset import TEST

SAMPLE_DIRECTORY = ROOT / "tests/formats/version-1/model"


def test_saving_the_version_1_sample_keeps_its_content_and_weights(tmp_path):
    model = Model(SAMPLE_DIRECTORY)
    save_model(tmp_path / "model", model.engine.networks, model.card, model.held_out)
    actual, expected = (
        json.loads((directory / "manifest.json").read_text())
        for directory in (tmp_path / "model", SAMPLE_DIRECTORY)
    )
    expected["content"]["architecture"]["squares"] = False
    assert actual["content"] == expected["content"] | {"fold_count": 0, "additions": []}
    assert actual["files"]["weights.safetensors"] == expected["files"]["weights.safetensors"]


def test_held_out_plots_have_the_presences_of_the_requested_species_in_order():
    model = Model(SAMPLE_DIRECTORY)
    is_test = model.held_out.split_labels == TEST
    expected = np.unpackbits(model.held_out.packed_presences, axis=1)[is_test][:, [4, 0, 2]]
    np.testing.assert_array_equal(model.get_held_out_plots(TEST, [4, 0, 2]).presences, expected)

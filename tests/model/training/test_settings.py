import json
from dataclasses import fields, replace

from helpers import ROOT, TINY_ARCHITECTURE
from masksdm.model.training.settings import PAPER_SETTINGS, TrainingSettings, encode_settings


def test_encoded_settings_equal_those_in_the_version_1_sample():
    manifest = json.loads((ROOT / "tests/formats/version-1/model/manifest.json").read_text())
    settings = TrainingSettings(
        architecture=TINY_ARCHITECTURE, epochs=5, batch_size=128, input_noise=0.3
    )
    expected = manifest["content"]["training"]["settings"]
    expected["architecture"]["squares"] = False
    assert encode_settings(settings) == expected | {"steps": None}


def test_every_setting_is_stored():
    assert len(encode_settings(PAPER_SETTINGS)) == len(fields(TrainingSettings))


def test_disabled_masking_is_stored_as_null():
    assert encode_settings(replace(PAPER_SETTINGS, masking=None))["masking"] is None

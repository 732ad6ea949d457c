from pathlib import Path

import pytest

from masksdm.common import MaskSDMError
from masksdm.rasters.sources.recipe import create_recipe, read_recipe


def test_globs_are_relative_to_the_recipe_and_in_natural_order(tmp_path):
    directory = tmp_path / "my [data]"
    directory.mkdir()
    for number in (10, 2, 1):
        (directory / f"bio_{number}.tif").touch()
    (directory / "r.toml").write_text('[[layers]]\npath = "bio_*.tif"')
    paths = [layer.path for layer in read_recipe(directory / "r.toml").layers]
    assert paths == [str(directory / f"bio_{number}.tif") for number in (1, 2, 10)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[layers]]\npath = "r.toml"\nscael = 0.1', "layers 1 scael"),
        ('[[layers]]\npath = "none*.tif"', "No file matches"),
        ("[[layers", "not TOML"),
    ],
)
def test_invalid_recipe_is_rejected(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(MaskSDMError, match=message):
        read_recipe(tmp_path / "r.toml")


def test_natural_order_ignores_case():
    for name in ("b1.tif", "A10.tif", "a9.tif", "B02.tif"):
        Path(name).touch()
    paths = [layer.path for layer in create_recipe(["*.tif"]).layers]
    assert paths == ["a9.tif", "A10.tif", "b1.tif", "B02.tif"]

"""docs/beech.md, on a sixth of the real plots."""

import glob
import json
import re
import shlex
from itertools import chain

import numpy as np
import pytest
import rasterio
from rio_cogeo import cog_validate

from helpers import ROOT, assert_command_succeeds, read_full_layer
from masksdm.rasters.stack import Stack

INPUTS = {
    "occurrences.csv": "plots/euforest_partial/occurrences.csv",
    "worldclim": "rasters/worldclim21_10m",
    "soil": "rasters/soilgrids2_global_10m",
    "bio_fut.tif": "rasters/cmip6_europe_1deg/bio_fut.tif",
    "bio_curr.tif": "rasters/cmip6_europe_1deg/bio_curr.tif",
}
JURA, LAPLAND, ATLAS = (7.2, 47.3), (22, 68), (5, 34.3)


def sample_map(name, *coordinates):
    with rasterio.open(name) as raster:
        return [values[0] for values in raster.sample(coordinates)]


def test_the_tutorial_takes_beech_from_surveys_to_change(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in INPUTS.items():
        (tmp_path / name).symlink_to(shared / "data" / source)
    plots = (shared / "data/plots/euforest_partial/plots.csv").read_text().splitlines()
    (tmp_path / "plots.csv").write_text("\n".join(plots[::6]))
    for command in re.findall(r"^masksdm (.*)", (ROOT / "docs/beech.md").read_text(), re.MULTILINE):
        arguments = shlex.split(command)
        matches = (sorted(glob.glob(argument)) or [argument] for argument in arguments)  # noqa: PTH207
        assert_command_succeeds(*chain(*matches))

    skill, change = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("skill", "change")
    )
    assert skill["results"][0]["auc"] > 0.8
    assert sample_map("range.tif", JURA, LAPLAND, ATLAS) == [1, 0, 255]
    assert cog_validate("range.tif", strict=True)[0]
    assert np.sign(sample_map("novelty.tif", JURA, ATLAS)).tolist() == [1, -1]
    assert sample_map("applicability.tif", JURA, ATLAS) == [1, 0]
    assert sample_map("shapley.tif", JURA)[0] > 0 > sample_map("shapley.tif", LAPLAND)[0]

    future, present = (
        read_full_layer(Stack(tmp_path / name), "bio_1") for name in ("europe-2050", "europe")
    )
    assert 1.5 < np.nanmin(future - present) < np.nanmax(future - present) < 4
    assert change["not_assessed_km2"] / change["land_km2"] == pytest.approx(0.33, abs=0.06)
    [beech] = change["results"]
    assert -75 < beech["percent_without_dispersal"] < -30
    assert beech["lowest"]["lost_km2"] < beech["lost_km2"] < beech["highest"]["lost_km2"]

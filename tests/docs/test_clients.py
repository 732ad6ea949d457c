"""The curl and Python examples in docs/clients.md."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import numpy as np
import pytest
import rasterio

from helpers import INLAND, MASKSDM, ROOT, SPECIES, get_point_scores, run_server


def test_all_examples_give_the_same_map(demo, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "httpx", httpx2)
    for directory in demo.model, demo.stack:
        Path(directory.name).symlink_to(directory)
    command = [MASKSDM, "serve", "--model", demo.model, "--stack", demo.stack, "--port", 0]
    namespace = {}
    with run_server(command) as (url, _):
        text = (ROOT / "docs/clients.md").read_text().replace("http://127.0.0.1:8000", url)
        subprocess.run(shlex.split(re.search(r"^curl .*", text, re.MULTILINE)[0]), check=True)
        Path("map.tif").rename("curl.tif")
        for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(example, namespace)
    climate, scores = namespace["climate"], namespace["scores"]

    with rasterio.open("curl.tif") as expected, rasterio.open("climate.tif") as exported:
        assert (exported.crs, exported.descriptions) == (expected.crs, expected.descriptions)
        assert exported.transform.almost_equals(expected.transform, 1e-12)
        for actual in namespace["served"], climate, exported.read():
            np.testing.assert_allclose(actual, expected.read(), atol=1e-4)

    [expected_score] = get_point_scores(client, [INLAND], variables="worldclim")
    cell = climate.sel(band=SPECIES).sel(x=INLAND["lon"], y=INLAND["lat"], method="nearest")
    assert [scores[SPECIES]["hill"], cell.item()] == pytest.approx([expected_score] * 2, abs=1e-4)
    assert np.isnan(scores[SPECIES]["sea"])
    assert scores.reason["sea"] == "off the stack"

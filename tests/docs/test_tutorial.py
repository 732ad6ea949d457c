"""docs/tutorial.md, with small substitutes for its downloads."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import rasterio
from affine import Affine
from scipy.spatial import KDTree

from helpers import MASKSDM, ROOT, assert_command_succeeds, run_server, write_raster
from masksdm.rasters.catalogue import CATALOGUE
from masksdm.rasters.grid import LON_LAT, Grid


def create_downloads(directory, release, shared):
    for name in ("release/models/masksdm", "release/data", "worldclim", "soilgrids"):
        (directory / name).mkdir(parents=True)
    (directory / "release/models/masksdm/epoch_178.pt").symlink_to(release / "epoch_1.pt")
    for file in (release / "data").iterdir():
        renamed = file.read_bytes().replace(b"Exemplum album", b"Anthyllis vulneraria")
        (directory / "release/data" / file.name).write_bytes(renamed)
    for file in (shared / "data/rasters/worldclim21_10m").glob("*_bio_*.tif"):
        (directory / "worldclim" / file.name.replace("10m", "30s")).symlink_to(file)

    # The release's soil values are invented, so each cell takes those of its nearest plot.
    soil = pd.read_csv(release / "data/soilgrid_data.csv", index_col=0)
    coordinates = pd.read_csv(release / "data/location_data.csv")[["Longitude", "Latitude"]]
    grid = Grid(LON_LAT, Affine(1 / 6, 0, -12, 0, -1 / 6, 72), 228, 282)
    _, nearest = KDTree(coordinates).query(
        np.dstack(grid.get_cell_centres(*np.indices((228, 282))))
    )
    for name, values in soil.drop(columns="PlotObservationID").items():
        values = values.clip(upper=CATALOGUE[name.lower()].high)
        file = f"{name}_M_{'' if name == 'BDTICM' else 'sl1_'}1km_ll.tif"
        write_raster(
            directory / "soilgrids" / file, values.to_numpy()[nearest], transform=grid.transform
        )


def test_the_tutorial_leads_to_three_maps_and_a_report(release, shared, tmp_path, monkeypatch):
    text = (ROOT / "docs/tutorial.md").read_text()
    create_downloads(tmp_path, release, shared)
    shutil.copy(ROOT / re.search(r"^cp (\S+) data/$", text, re.MULTILINE)[1], tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"^docker compose run --rm tools masksdm (.*)", text, re.MULTILINE):
        assert_command_succeeds(*shlex.split(command))
    serve = shlex.split(re.search(r"`masksdm (serve .*?)`", text)[1])
    with run_server([MASKSDM, *serve, "--port", 0]) as (url, _):
        for command in re.findall(r"^curl .*", text, re.MULTILINE):
            subprocess.run(shlex.split(command.replace("http://127.0.0.1:8000", url)), check=True)

    for name, variable_count in ("climate", 19), ("soil", 8), ("both", 27):
        with rasterio.open(f"{name}.tif") as raster:
            assert raster.descriptions == ("Anthyllis vulneraria",)
            assert len(raster.tags()["variables"].split(",")) == variable_count
            assert np.isfinite(raster.read()).all()
    assert "Anthyllis vulneraria" in (tmp_path / "report/report.html").read_text()

"""The stacks, models and jobs that each release stored must work in every later release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import create_client, get_job_result, get_json, get_map
from masksdm.app.jobs import specification
from masksdm.app.jobs.tile_store import TileStore

# The release that wrote each directory of samples.
RELEASES = {"version-1": "0.1.0", "version-2": "0.1.0"}


@pytest.fixture(params=RELEASES)
def samples(request, tmp_path):
    """A copy of a directory of samples, since a server modifies its state directory."""
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / request.param)


def create_sample_server(samples):
    stacks = [samples / "stack", samples / "scenario"]
    return create_client(
        [samples / "model"], stacks, samples / "state", limits={"keep_days": 100_000}
    )


def test_stored_samples_reproduce_the_stored_results(samples):
    job_urls = json.loads((samples / "jobs.json").read_text())
    with create_sample_server(samples) as server:
        stored_maps = [get_job_result(server, job_url) for job_url in job_urls["finished"]]
        assert all(len(np.unique(stored_map)) > 2 for stored_map in stored_maps)
        for job_url, expected in zip(job_urls["unfinished"], stored_maps, strict=True):
            np.testing.assert_allclose(get_job_result(server, job_url), expected, atol=1e-4)
        is_in_polygon = np.isfinite(stored_maps[0])
        np.testing.assert_allclose(
            get_map(server, variables="worldclim")[is_in_polygon],
            stored_maps[0][is_in_polygon],
            atol=1e-4,
        )
        assert get_json(server, "/v1/skill")["results"][0]["presences"] > 0


def test_started_job_reuses_its_stored_tile(samples, monkeypatch):
    save_tile, saved_offsets = TileStore.save_tile, []

    def save_and_record_tile(store, window, prediction):
        # The other unfinished job is a change map, which has two bands.
        if prediction.bands.shape[1] == 1:
            saved_offsets.append((window.col_off, window.row_off))
        save_tile(store, window, prediction)

    monkeypatch.setattr(TileStore, "save_tile", save_and_record_tile)
    # Tiles are reused only by the release that computed them.
    monkeypatch.setattr(specification, "VERSION", RELEASES[samples.name])
    with create_sample_server(samples) as server:
        get_job_result(server, json.loads((samples / "jobs.json").read_text())["unfinished"][0])
    # The map has 30 by 20 cells in tiles of 16, and the sample holds the first tile.
    assert saved_offsets == [(16, 0), (0, 16), (16, 16)]

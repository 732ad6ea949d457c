"""The tile directory of `masksdm map`."""

import numpy as np
import pytest
import rasterio

from helpers import SPECIES, assert_command_fails, assert_command_succeeds, get_map
from masksdm.app.jobs.tile_store import TileStore
from masksdm.app.prediction import maps


@pytest.fixture
def command(demo, tmp_path):
    inputs = "--model", demo.model, "--stack", demo.stack, "--species", SPECIES
    return "map", *inputs, "--out", tmp_path / "map.tif"


def run_interrupted_command(*arguments, tile_count):
    """Run a command that receives Ctrl-C after `tile_count` tiles."""
    save_tile, remaining_tiles = TileStore.save_tile, iter(range(tile_count))

    def save_tile_or_interrupt(*save_arguments):
        if next(remaining_tiles, None) is None:
            raise KeyboardInterrupt
        save_tile(*save_arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TileStore, "save_tile", save_tile_or_interrupt)
        assert_command_fails(*arguments)


def read_first_band(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


@pytest.mark.parametrize(("variable", "is_resumed"), [("bio_1", True), ("bio_4", False)])
def test_command_resumes_only_from_tiles_of_the_same_map(
    command, client, tmp_path, tile_gate, variable, is_resumed
):
    run_interrupted_command(*command, "--variables=bio_1", tile_count=10)
    assert [path.name for path in tmp_path.iterdir()] == ["map.tif.masksdm-tiles"]
    output = assert_command_succeeds(*command, "--variables", variable)
    assert ("Resuming from" in output) == is_resumed
    assert tile_gate.saved_windows.count(tile_gate.saved_windows[0]) == (1 if is_resumed else 2)
    assert [path.name for path in tmp_path.iterdir()] == ["map.tif"]
    expected = get_map(client, variables=variable)
    np.testing.assert_allclose(read_first_band(tmp_path / "map.tif"), expected, atol=1e-5)


def test_command_interrupted_before_any_tile_leaves_no_files(command, tmp_path):
    run_interrupted_command(*command, "--variables=bio_1", tile_count=0)
    assert not list(tmp_path.iterdir())


def test_stored_tiles_larger_than_the_plan_allows_are_discarded(
    command, client, tmp_path, tile_gate, monkeypatch
):
    expected = get_map(client, variables="bio_1")
    run_interrupted_command(*command, "--variables=bio_1", tile_count=10)
    monkeypatch.setattr(maps, "MAX_TILE_VALUES", 16 * 16)
    assert "Resuming from" not in assert_command_succeeds(*command, "--variables=bio_1")
    np.testing.assert_allclose(read_first_band(tmp_path / "map.tif"), expected, atol=1e-5)

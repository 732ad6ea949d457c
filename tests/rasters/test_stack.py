import gc
import json
from pathlib import Path

import numpy as np
import pytest

from helpers import create_stack, write_raster
from masksdm.rasters.stack import Stack


def list_open_files(directory):
    paths = (descriptor.resolve() for descriptor in Path("/proc/self/fd").iterdir())
    return sorted(path.name for path in paths if path.parent == directory.resolve())


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs Linux's /proc")
def test_files_close_with_the_last_reference_without_garbage_collection(output_directory):
    create_stack(output_directory, write_raster("a.tif", [[1.0, 2]]))
    gc.disable()
    try:
        stack = Stack(output_directory)
        stack.sample_points(["a"], np.array([0.5]), np.array([9.5]))
        assert list_open_files(output_directory) == ["a.tif", "land-mask.tif"]
        del stack
        assert list_open_files(output_directory) == []
    finally:
        gc.enable()


def test_points_are_sampled_across_tiles_and_are_nan_off_the_land(output_directory):
    values = np.arange(600.0)[None]
    values[0, 7] = np.nan
    stack = create_stack(output_directory, write_raster("a.tif", values, size=0.1))
    lon = np.array([59.95, 0.75, 0.35, -1, 30.05])
    sample = stack.sample_points(["a"], lon, np.full(5, 9.95))
    np.testing.assert_array_equal(sample.values[:, 0], [599, np.nan, 3, np.nan, 300])
    assert sample.on_grid.tolist() == [True, True, True, False, True]
    assert sample.on_land.tolist() == [True, False, True, False, True]


def test_manifest_has_the_keys_of_format_version_1(tmp_path, output_directory):
    path = write_raster("a.tif", [[1.0]])
    base = create_stack(tmp_path / "base", path)
    create_stack(output_directory, path, base=base)
    content = json.loads((output_directory / "manifest.json").read_text())["content"]
    assert content["layers"] == [
        {
            "name": "a",
            "group": "other",
            "units": None,
            "depth": None,
            "size": 1,
            "categorical": False,
            "classes": None,
            "source": "a.tif",
            "source_crs": "EPSG:4326",
            "source_resolution": [1, 1],
            "resampling": "nearest",
        }
    ]
    assert content["scenario"] == {
        "base": "base",
        "base_fingerprint": base.fingerprint,
        "replaced": ["a"],
        "is_anomaly": False,
    }

import numpy as np
import pytest

from helpers import assert_command_succeeds, create_stack, read_full_layer, write_raster
from masksdm.common import MaskSDMError
from masksdm.rasters.stack import Stack

DETAIL = np.random.default_rng(0).uniform(-3, 3, (12, 12))


@pytest.fixture
def base(tmp_path):
    values = [10 + DETAIL, 500 + 100 * DETAIL]
    path = write_raster("fine.tif", values, size=0.25, names=["bio_1", "bio_12"])
    return create_stack(tmp_path / "base", path)


def write_coarse_raster(name, layers, **georeference):
    """Write bio_1, and optionally bio_12, with cells four times as wide as the base's."""
    return write_raster(
        name if len(layers) > 1 else f"bio_1_{name}",
        [np.zeros((3, 3)) + layer for layer in layers],
        names=["bio_1", "bio_12"][: len(layers)],
        **georeference,
    )


@pytest.fixture
def align_anomaly(base, output_directory):
    def align(future, present=(10, 500), **present_georeference):
        present_path = write_coarse_raster("present.tif", present, **present_georeference)
        future_path = write_coarse_raster("future.tif", future)
        return create_stack(
            output_directory, future_path, base=base, present=[{"path": present_path}]
        )

    return align


def test_temperature_is_shifted_and_precipitation_scaled_with_the_bases_detail(align_anomaly):
    scenario = align_anomaly((12.5, 399))
    np.testing.assert_allclose(read_full_layer(scenario, "bio_1"), 12.5 + DETAIL, atol=1e-5)
    np.testing.assert_allclose(
        read_full_layer(scenario, "bio_12"), 0.8 * (505 + 100 * DETAIL) - 5, rtol=1e-6
    )
    assert scenario.scenario.is_anomaly


def test_future_equal_to_its_present_reproduces_the_base_exactly(align_anomaly, base):
    layers = 11 + DETAIL[:3, :3], 600 + 50 * DETAIL[:3, :3]
    scenario = align_anomaly(layers, layers)
    for name in base.layers:
        np.testing.assert_array_equal(read_full_layer(scenario, name), read_full_layer(base, name))


def test_missing_future_cell_stays_missing_and_does_not_affect_neighbours(align_anomaly, base):
    present = 10 + np.array([[-9.0, 0, 9]] * 3)
    scenario = align_anomaly([np.where([1, 1, 0], present + 2, np.nan)], [present])
    warming = read_full_layer(scenario, "bio_1") - read_full_layer(base, "bio_1")
    np.testing.assert_allclose(warming[:, :8], 2, atol=1e-5)
    assert np.isnan(warming[:, 8:]).all()


def test_precipitation_is_never_negative(align_anomaly):
    precipitation = np.where(np.arange(3) < 2, 0, 900)
    assert read_full_layer(align_anomaly((12, precipitation)), "bio_12").min() == 0


@pytest.mark.parametrize(
    ("future", "present", "georeference", "message"),
    [
        ((10, 500), (13, 400), {}, "seem swapped"),
        ((12, 500), (10,), {}, "no layer for bio_12"),
        ((12, 500), (10, 500), {"west": 0.5}, "different grids"),
        ((12, 500), (100, 500), {}, "bio_1 in present.tif ranges from 100"),
    ],
)
def test_mismatched_present_is_rejected(
    align_anomaly, output_directory, future, present, georeference, message
):
    with pytest.raises(MaskSDMError, match=message):
        align_anomaly(future, present, **georeference)
    assert not output_directory.exists()


def test_align_command_applies_the_present_option(base, output_directory):
    future = write_coarse_raster("future.tif", (12, 500))
    present = write_coarse_raster("present.tif", (10, 500))
    assert_command_succeeds(
        "align", future, "--present", present, "--base", base.path, "--out", output_directory
    )
    temperatures = read_full_layer(Stack(output_directory), "bio_1")
    np.testing.assert_allclose(temperatures, 12 + DETAIL, atol=1e-5)

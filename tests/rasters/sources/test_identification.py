import numpy as np
import pytest

from helpers import create_stack, read_full_layer, sample_layer, write_raster
from masksdm.common import MaskSDMError


def test_bands_are_identified_by_name_and_not_position(output_directory):
    bands = write_raster("x.tif", [[[20.0]], [[900]], [[8]]], names=["bio10", "bio12", "bio2"])
    stack = create_stack(output_directory, bands)
    assert {name: read_full_layer(stack, name).item() for name in stack.layers} == {
        "bio_10": 20,
        "bio_12": 900,
        "bio_2": 8,
    }
    assert list(create_stack(output_directory, {"path": bands, "band": "BIO12"}).layers) == [
        "bio_12"
    ]


@pytest.mark.parametrize(
    ("file", "name"), [("PHIHOX_M_sl1.tif", "phh2o"), ("soc_0-5cm_mean.tif", "orcdrc")]
)
def test_layer_cannot_be_renamed_to_another_soilgrids_edition(output_directory, file, name):
    with pytest.raises(MaskSDMError, match="editions differ"):
        create_stack(output_directory, {"path": write_raster(file, [[60.0]]), "name": name})


@pytest.mark.parametrize("stem", ["water_balance", "log_bio_12"])
def test_band_name_inherited_from_a_computation_does_not_name_the_layer(output_directory, stem):
    path = write_raster(f"{stem}.tif", [[6.0]], names=["wc2.1_10m_bio_12"])
    with pytest.raises(MaskSDMError, match=f'name = "{stem}" or name = "bio_12"'):
        create_stack(output_directory, path)
    cropped = write_raster("alps_bio_12.tif", [[900.0]], names=["wc2.1_10m_bio_12"])
    layers = create_stack(output_directory, {"path": path, "name": stem}, cropped).layers
    assert {name: layer.units for name, layer in layers.items()} == {stem: None, "bio_12": "mm"}


def test_layer_with_class_names_in_a_sidecar_is_never_averaged(tmp_path, output_directory):
    write_raster("cover.tif", np.uint8([[0, 0], [0, 2]]))
    (tmp_path / "cover.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><CategoryNames><Category>forest</Category><Category>'
        "bog</Category><Category>town</Category></CategoryNames></PAMRasterBand></PAMDataset>"
    )
    assert (
        sample_layer(create_stack(output_directory, "cover.tif", resolution=2), "cover", 1, 9) == 0
    )


def test_several_bands_of_one_variable_are_not_reduced_to_the_first(output_directory):
    with pytest.raises(MaskSDMError, match="as for times") as caught:
        create_stack(output_directory, write_raster("t.tif", np.ones((3, 1, 1)), names=["t"] * 3))
    assert "skip" not in str(caught.value)

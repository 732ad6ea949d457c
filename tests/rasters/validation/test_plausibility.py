import tomllib

import numpy as np
import pytest

from helpers import create_stack, read_full_layer, sample_layer, write_raster
from masksdm.common import MaskSDMError


@pytest.mark.parametrize("fill_value", [-3.4028235e38, -9999])
def test_undeclared_fill_value_is_rejected_with_a_working_fix(output_directory, fill_value):
    layer = write_raster("a.tif", [[fill_value, 1], [2, 3]])
    with pytest.raises(MaskSDMError, match="Set nodata = ") as caught:
        create_stack(output_directory, layer, resolution=2)
    assert list(output_directory.parent.iterdir()) == [output_directory.parent / "a.tif"]
    nodata = float(str(caught.value).split("Set nodata = ")[1].split()[0])
    assert (
        read_full_layer(
            create_stack(output_directory, {"path": layer, "nodata": nodata}, resolution=2), "a"
        )
        == 2
    )


def test_wrong_units_are_detected_outside_the_bbox(output_directory):
    tenths = write_raster("bio1.tif", np.tile(np.linspace(-20, 250, 100), (9, 1)))
    with pytest.raises(MaskSDMError, match=r"scale = 0\.1"):
        create_stack(output_directory, tenths, bbox=[0, 5, 3, 8])


@pytest.mark.parametrize(
    ("file", "stored", "fix"),
    [
        ("bio1.tif", [270, 290], {"scale": 0.1}),
        ("bio1.tif", [2700, 2900], {"scale": 0.1, "offset": -273.15}),
        ("canopy.tif", [-9999, -999, 30], {"nodata": [-9999, -999]}),
        ("elev.tif", [5, 900, 9999], {"nodata": 9999}),
        ("bdod.tif", [0.9, 1.5], {"scale": 100}),
        ("bio12.tif", [-9999, 25000, 30000], {"scale": 0.1, "nodata": -9999}),
    ],
)
def test_printed_fix_is_the_most_probable_one(tmp_path, output_directory, file, stored, fix):
    with pytest.raises(MaskSDMError) as caught:
        create_stack(output_directory, write_raster(file, np.array([stored], float)))
    text = str(caught.value)
    assert tomllib.loads(text[text.index("[[") :])["fixes"] == [
        {"path": str(tmp_path / file), **fix}
    ]


@pytest.mark.parametrize(
    ("file", "stored", "message"),
    [
        ("bio1.tif", [270.4, 290.7], "tenths of a degree.*kelvins"),
        ("elev.tif", [-4000, -3000, 900], "units ="),
        ("slope.tif", [0, 120, 170], "percent"),
        ("aspect.tif", [0.1, 6.2], "radians"),
    ],
)
def test_no_fix_is_printed_if_the_units_are_ambiguous(output_directory, file, stored, message):
    with pytest.raises(MaskSDMError, match=message) as caught:
        create_stack(output_directory, write_raster(file, np.array([stored], float)))
    assert "[[fixes]]" not in str(caught.value)


@pytest.mark.parametrize(
    ("files", "scale"),
    [
        ({"bio1.tif": [-12, 21], "bio5.tif": [150, 190], "bio6.tif": [-220, -190]}, 0.1),
        ({"soc_0-5cm_mean_30s.tif": [20, 90], "phh2o_0-5cm_mean_30s.tif": [5.1, 6.2]}, 10),
    ],
)
def test_plausible_layer_is_reported_if_a_related_file_needs_rescaling(
    tmp_path, output_directory, files, scale
):
    paths = [write_raster(file, np.array([stored], float)) for file, stored in files.items()]
    with pytest.raises(MaskSDMError) as caught:
        create_stack(output_directory, *paths, write_raster("wc2.1_10m_bio_2.tif", [[8.0, 9]]))
    text = str(caught.value)
    fixes = tomllib.loads(text[text.index("[[") :])["fixes"]
    assert {fix["path"]: fix["scale"] for fix in fixes} == {
        str(tmp_path / file): scale for file in files
    }


def test_declaring_one_fill_value_does_not_hide_another(output_directory):
    layer = {"path": write_raster("a.tif", [[-9999.0, -999, 4, 6]])}
    with pytest.raises(MaskSDMError, match=r"nodata = \[-9999.0, -999.0\]"):
        create_stack(output_directory, layer | {"nodata": -9999})
    stack = create_stack(output_directory, layer | {"nodata": [-9999, -999]}, resolution=(4, 1))
    assert sample_layer(stack, "a", 1, 9.5) == 5

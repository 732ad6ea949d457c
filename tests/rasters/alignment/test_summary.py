import numpy as np
import pytest

from helpers import create_stack, write_raster
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.alignment.summary import describe_alignment
from masksdm.rasters.sources.recipe import create_recipe


def test_summary_lists_each_layers_coverage_and_the_land_cell_count(output_directory):
    paths = write_raster("bio_1.tif", [[9.0, 9]]), write_raster("soil.tif", [[1, np.nan]])
    result = align_stack(create_recipe(paths), output_directory)
    table, conclusion = describe_alignment(result, output_directory)
    expected_row = ["soil", "other", "unstated", "nearest", "50.0%", "soil.tif"]
    assert table.splitlines()[2].split() == expected_row
    assert conclusion.endswith("2 are land, where bio_1 has a value.")


@pytest.mark.parametrize(
    ("temperatures", "expected"),
    [
        ([11, 13], "bio_1 averages 12, against 9 in the base."),
        ([9, 9], "averages the same as its base"),
        ([7, 7], "colder than its base"),
        ([11, np.nan], "Up to 50.0% of the land lacks a replaced layer"),
    ],
)
def test_scenario_is_compared_with_its_base(tmp_path, output_directory, temperatures, expected):
    paths = write_raster("bio_1.tif", [[9.0, 9]]), write_raster("soil.tif", [[1.0, 1]])
    base = create_stack(tmp_path / "base", *paths)
    recipe = create_recipe([write_raster("bio_1_2050.tif", np.array([temperatures], float))])
    lines = describe_alignment(align_stack(recipe, output_directory, base=base), output_directory)
    assert lines[0].endswith("inherited")
    assert expected in "\n".join(lines)

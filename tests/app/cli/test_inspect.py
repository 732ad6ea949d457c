import numpy as np

from helpers import assert_command_fails, assert_command_succeeds, create_stack, write_raster


def test_compatible_model_and_stack_are_described(demo):
    output = assert_command_succeeds("inspect", demo.model, demo.stack)
    assert "6 species" in output
    assert "320 by 240 cells" in output
    assert "pH x 10 at 0-5 cm" in output
    assert "are compatible. A map uses worldclim 4/4" in output


def test_incompatible_layer_is_named(demo, tmp_path):
    scaled_layer = {"path": demo.stack / "bio_12.tif", "scale": 5}
    stack = create_stack(tmp_path / "scaled", demo.stack / "bio_1.tif", scaled_layer)
    message = assert_command_fails("inspect", stack.path, "--model", demo.model)
    assert "incompatible in 1 layer(s).\nbio_12 in the stack" in message


def test_table_is_described_with_its_rows_on_land(demo, tmp_path):
    path = tmp_path / "sites.csv"
    path.write_text("Sites\nPlot;Lat;Lon\n007;-35,01;-26,01\n008;1;1\n009;;\n")
    output = assert_command_succeeds("inspect", path, "--stack", demo.stack)
    assert "of 3 rows" in output
    assert "such as 007" in output
    assert "2 rows have" in output
    assert "over -26.01,-35.01,1,1" in output
    assert "1 are on the land" in output


def test_raster_is_described_in_its_variables_units(tmp_path):
    write_raster(tmp_path / "bio1.tif", np.array([[95, 120]], np.int16), scale=(0.1, 0))
    assert "degrees C  9.5 to 12" in assert_command_succeeds("inspect", tmp_path)


def test_implausible_raster_fails_with_a_recipe_fix(tmp_path):
    path = write_raster(tmp_path / "bio5.tif", [[250.0, 310]])
    message = assert_command_fails("inspect", path)
    assert "[[layers]]" in message
    assert "[[fixes]]" in message


def test_table_description_names_the_columns_that_are_used(tmp_path):
    (path := tmp_path / "table").write_text("x,y,Abies alba,note\n6,46,0,a\n7,47,2,b\n")
    output = assert_command_succeeds("inspect", path)
    assert "from x and y" in output
    assert "1 species: Abies alba" in output


def test_table_without_a_recognised_column_fails(tmp_path):
    (path := tmp_path / "table").write_text("east,north\n6,46\n")
    assert "no pair of columns" in assert_command_fails("inspect", path)

from helpers import assert_command_fails, assert_command_succeeds


def test_align_accepts_files_and_prints_how_it_read_them(demo, tmp_path):
    files = [demo.inputs / "bio_*.tif", demo.inputs / "Built2009_invented.tif"]
    output = assert_command_succeeds(
        "align", *files, "--bbox", "-27,-36,-25,-35", "--out", tmp_path / "stack"
    )
    layer_rows = [line.split()[:4] for line in output.splitlines()]
    assert ["built2009", "human_footprint", "score", "average"] in layer_rows
    assert "80 by 40 cells" in output


def test_align_rejects_invalid_options(demo, tmp_path):
    command = "align", "--out", tmp_path / "stack"
    assert "either raster files or --recipe" in assert_command_fails(*command)
    command += (demo.stack / "bio_1.tif",)
    assert "nan is not a number" in assert_command_fails(*command, "--resolution=nan")
    assert "'relief' is not one of" in assert_command_fails(*command, "--derive=Slope, relief")

import json
import shutil

import numpy as np
import pytest
import rasterio
import torch

from helpers import (
    INLAND,
    SPECIES,
    assert_command_fails,
    assert_command_succeeds,
    get_json,
    get_map,
    get_problem_detail,
    open_map,
    read_csv,
    run_command,
)
from masksdm.app.demo.world import NICHES

SMALL_BBOX = "-26.5,-35.5,-25.5,-34.5"


@pytest.fixture
def directory(demo, tmp_path):
    """A directory with copies of the demo's model and stack."""
    for name in ("model", "stack"):
        shutil.copytree(getattr(demo, name), tmp_path / name)
    return tmp_path


def build_map_command(directory, *options):
    inputs = ["--model", directory / "model", "--stack", directory / "stack", "--species", SPECIES]
    return ["map", *inputs, "--out", directory / "map.tif", *options]


def test_points_keeps_rows_and_columns_and_adds_every_species(demo, tmp_path):
    (tmp_path / "in.csv").write_text("Note;Lat;Lon\n=1+1;-35,5;-24,5\n1,10;;\n")
    output = assert_command_succeeds(
        *("points", tmp_path / "in.csv", "--model", demo.model, "--stack", demo.stack),
        *("--out", tmp_path / "out.csv"),
    )
    first, second = read_csv((tmp_path / "out.csv").read_text())
    assert list(first) == ["Note", "Lat", "Lon", *sorted(NICHES), "missing", "reason"]
    assert (first["Note"], first["Lat"], first["missing"]) == ("'=1+1", "-35.5", "phh2o soc")
    assert (second["Note"], second[SPECIES], second["reason"]) == ("1,10", "", "no coordinates")
    assert "2 row(s), 1 without a score" in output


def test_points_suggests_covariates_for_ignored_columns(demo, tmp_path):
    (tmp_path / "in.csv").write_text(f"lon,lat,bio_1\n{INLAND['lon']},{INLAND['lat']},9\n")
    command = "points", tmp_path / "in.csv", "--model", demo.model, "--stack", demo.stack
    command += "--out", tmp_path / "out.csv", "--overwrite"
    assert "--covariates bio_1" in assert_command_succeeds(*command)
    assert "--covariates" not in assert_command_succeeds(*command, "--covariates=bio_1")


def test_model_without_held_out_plots_gives_the_servers_map(directory, client):
    (directory / "model/held-out.safetensors").unlink()
    assert_command_succeeds(*build_map_command(directory, "--bbox", SMALL_BBOX, "--device=cpu"))
    with rasterio.open(directory / "map.tif") as raster:
        np.testing.assert_allclose(raster.read(1), get_map(client, bbox=SMALL_BBOX), atol=1e-4)
    assert "--overwrite" in assert_command_fails(*build_map_command(directory))


def test_map_applies_polygon_and_product_options_and_prints_them(directory, client):
    ring = [[-26.5, -35.5], [-25.5, -35.5], [-26.5, -34.5], [-26.5, -35.5]]
    polygon = {"type": "Polygon", "coordinates": [ring]}
    (directory / "area.geojson").write_text(json.dumps(polygon))
    output = assert_command_succeeds(
        *build_map_command(directory, "--polygon", directory / "area.geojson"),
        *("--product=range", "--threshold=0.25"),
    )
    assert "Codes: 0 unsuitable, 1 suitable\n" in output
    assert f"Threshold: 0.25\nThresholds: {SPECIES} 0.25\n" in output
    body = {"species": [SPECIES], "polygon": polygon, "product": "range", "threshold": 0.25}
    with (
        rasterio.open(directory / "map.tif") as actual,
        open_map(client.post("/v1/map", json=body)) as expected,
    ):
        np.testing.assert_array_equal(actual.read(), expected.read())


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("summary", {"bbox": SMALL_BBOX, "threshold": "0.25"}),
        ("skill", {"threshold": "p10"}),
        ("importance", {"by": "variable", "variables": "bio_1,bio_12"}),
        ("curves", {"along": "bio_1", "variables": "worldclim"}),
    ],
)
def test_command_prints_the_servers_json(demo, client, command, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    result = run_command(
        command, "--model", demo.model, "--stack", demo.stack, "--species", SPECIES, *flags
    )
    assert json.loads(result.stdout) == get_json(client, f"/v1/{command}", **options)


@pytest.mark.parametrize("command", ["importance", "curves"])
def test_command_writes_a_png(demo, tmp_path, command):
    assert_command_succeeds(
        *(command, "--model", demo.model, "--species", SPECIES, "--variables=bio_1"),
        *("--out", tmp_path / "figure.PNG"),
    )
    assert (tmp_path / "figure.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options", [{"variables": "bio1"}, {"threshold": "p10"}, {"product": "sutability"}]
)
def test_error_message_equals_the_servers_and_no_output_remains(directory, client, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    result = run_command(*build_map_command(directory, *flags))
    detail = get_problem_detail(client.get("/v1/map", params={"species": SPECIES} | options), 422)
    assert (result.exit_code, result.stderr) == (1, f"Error: {detail}\n")
    assert {path.name for path in directory.iterdir()} == {"model", "stack"}


def test_unknown_or_unavailable_device_is_rejected(directory, monkeypatch):
    command = build_map_command(directory)
    monkeypatch.setenv("MASKSDM_DEVICE", "tpu")
    assert "Unknown device 'tpu'" in assert_command_fails(*command)
    if not torch.cuda.is_available():
        assert "'cuda' is not available" in assert_command_fails(*command, "--device=cuda")


@pytest.mark.parametrize("file", ["model/weights.safetensors", "stack/bio_4.tif"])
@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:100], lambda data: data[:-4] + b"oops"], ids=["short", "changed"]
)
def test_corrupt_model_or_stack_is_named(directory, file, corrupt):
    (directory / file).write_bytes(corrupt((directory / file).read_bytes()))
    message = assert_command_fails(*build_map_command(directory))
    kind, file_name = file.split("/")
    assert f"The {kind} '{kind}' is " in message
    assert file_name in message
    assert not (directory / "map.tif").exists()


@pytest.mark.parametrize(
    ("output_path", "message"),
    [
        ("stack/bio_1.tif", "inside the input directory"),
        ("model/map.tif", "inside the input directory"),
        ("map.jpg", "unsupported extension '.jpg'"),
    ],
)
def test_map_rejects_output_inside_an_input_or_with_another_extension(
    directory, output_path, message
):
    command = build_map_command(directory, "--bbox", "-26,-35,-25.9,-34.9")
    assert message in assert_command_fails(
        *command, "--out", directory / output_path, "--overwrite"
    )
    assert_command_succeeds(*command)

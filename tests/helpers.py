"""Small inputs with known results, and the clients through which tests call the product."""

import contextlib
import csv
import io
import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from affine import Affine
from click.testing import CliRunner
from fastapi.testclient import TestClient

from masksdm.app.config import Limits
from masksdm.app.inference.cache import Cache
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.model.checkpoint import Model
from masksdm.model.nn.architecture import Architecture
from masksdm.model.nn.network import Network
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.sources.recipe import Recipe
from masksdm.rasters.stack import Stack

ROOT = Path(__file__).parents[1]
MASKSDM = Path(sys.executable).parent / "masksdm"
TINY_ARCHITECTURE = Architecture(
    block_count=2, head_count=2, frequency_count=6, token_size=16, hidden_size=24
)

# Cell centres on the demo's island.
INLAND = {"lon": -26.0125, "lat": -35.0125}
NO_SOIL = {"lon": -24.5125, "lat": -35.5125}
AT_SEA = {"lon": -29.9875, "lat": -32.0125}
# The arguments of `write_raster` for a layer on the demo's grid of 240 by 320 cells.
DEMO_GRID = {"west": -30, "north": -32, "size": 1 / 40}
SPECIES = "Virtualis exigens"


def skip_unless(condition, reason):
    """Skip the test on a user's machine, and fail it in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def write_raster(path, values, *, west=0, north=10, size=1, names=None, scale=None, **profile):
    """Write a GeoTIFF. `names` are its bands' descriptions, and `scale` is (scale, offset)."""
    values = np.asarray(values)
    values = values.astype(np.float32) if values.dtype == np.float64 else values
    bands = values.reshape(-1, *values.shape[-2:])
    defaults = {"crs": "EPSG:4326", "transform": Affine(size, 0, west, 0, -size, north)}
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **defaults | profile
    ) as raster:
        raster.write(bands)
        if names:
            raster.descriptions = names
        if scale:
            raster.scales, raster.offsets = [scale[0]], [scale[1]]
    return path


def create_stack(output_directory, *layers, base=None, **recipe_options):
    """Align and open a stack. Each layer is a path, or a recipe's layer as a dict."""
    layers = [layer if isinstance(layer, dict) else {"path": layer} for layer in layers]
    layers = [layer | {"path": str(layer["path"])} for layer in layers]
    align_stack(
        Recipe(layers=layers, **recipe_options), output_directory, base=base, overwrite=True
    )
    return Stack(output_directory)


def read_full_layer(stack, name):
    return stack.read_layer(name, stack.grid.full_window)


def sample_layer(stack, name, lon, lat):
    return stack.sample_points([name], np.array([lon], float), np.array([lat], float)).values[0, 0]


def create_random_network(input_layout, encoder="transformer", seed=0):
    """Return a network whose weights are large enough that every layer affects the scores."""
    torch.manual_seed(seed)
    architecture = replace(TINY_ARCHITECTURE, encoder=encoder, dropout=0)
    network = Network(input_layout=input_layout, species_count=3, architecture=architecture)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
        network.mean.normal_()
        network.std.uniform_(0.5, 2)
    return network


def create_client(models, stacks, state=None, cache_mb=0, limits=None, **settings):
    """Return a client of an in-process server, which runs jobs only inside a `with` block."""
    from masksdm.app.api.server import ServerSettings, create_app

    cache = Cache(cache_mb * 2**20) if cache_mb else None
    registry = ResourceRegistry(map(Model, models), map(Stack, stacks), cache)
    settings = ServerSettings(limits=Limits(**limits or {}), state_directory=state, **settings)
    return TestClient(create_app(registry, settings))


def run_command(*arguments):
    from masksdm.app.cli.main import main

    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def assert_command_succeeds(*arguments):
    """Return the command's output."""
    result = run_command(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def assert_command_fails(*arguments):
    """Return the command's error output."""
    result = run_command(*arguments)
    assert result.exit_code != 0, result.output
    return result.stderr


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def open_map(response):
    assert response.status_code == 200, response.text
    return rasterio.open(io.BytesIO(response.content))


def get_map(client, **query):
    """Return the first band of a map, by default of `SPECIES`."""
    with open_map(client.get("/v1/map", params={"species": SPECIES} | query)) as raster:
        return raster.read(1)


def get_bands(client, **query):
    """Return a map's bands by name, with NaN for nodata, and its tags. `species=[]` names none."""
    with open_map(client.get("/v1/map", params={"species": SPECIES} | query)) as raster:
        bands = raster.read(masked=True).astype(np.float32).filled(np.nan)
        return dict(zip(raster.descriptions, bands, strict=True)), raster.tags()


def get_json(client, route, **query):
    response = client.get(route, params={"species": SPECIES} | query)
    assert response.status_code == 200, response.text
    return response.json()


def post_points(client, points, **options):
    response = client.post("/v1/points", json={"species": [SPECIES], "points": points} | options)
    assert response.status_code == 200, response.text
    return response.json(parse_constant=pytest.fail)  # NaN is not valid JSON.


def get_point_scores(client, points, **options):
    results = post_points(client, points, **options)["results"]
    return [result["scores"][SPECIES] for result in results]


def get_problem_detail(response, status):
    """Return the `detail` of an RFC 9457 problem document with the expected `status`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


@contextlib.contextmanager
def run_server(command, ready_text="Serving at", **popen_options):
    """Start a server process, and provide its URL and its output up to `ready_text`."""
    command = [*map(str, command)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            output = ""
            while ready_text not in output:
                line = process.stdout.readline()
                assert line, f"The server exited after printing:\n{output}"
                output += line
            # A full pipe would block the server.
            threading.Thread(target=process.stdout.read, daemon=True).start()
            yield re.search(r"http://[\d.]+:\d+", output)[0], output
        finally:
            process.terminate()


def submit_job(client, **body):
    """Return the job's URL."""
    response = client.post("/v1/jobs", json={"species": [SPECIES]} | body)
    assert response.status_code == 202, response.text
    return response.headers["location"]


def wait_until(condition, timeout_seconds=60):
    """Return the first truthy result of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was false for {timeout_seconds} s."
        time.sleep(0.02)
    return result


def wait_for_job(client, job_url):
    """Return the job's status document once the job has ended."""
    return wait_until(lambda: (status := client.get(job_url).json())["expires"] and status)


def get_job_result(client, job_url):
    """Wait for the job to succeed, and return the first band of its map."""
    status = wait_for_job(client, job_url)
    assert (status["status"], status["progress"]) == ("successful", 100), status["detail"]
    with open_map(client.get(status["result"])) as raster:
        return raster.read(1)

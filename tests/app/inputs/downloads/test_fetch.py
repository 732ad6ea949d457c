"""`masksdm download`, against a mock server on the loopback interface."""

import io
import re
import shlex
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import assert_command_fails, assert_command_succeeds, sample_layer, write_raster
from masksdm.app.inputs.downloads import fetch
from masksdm.rasters.stack import Stack

BIOCLIM_PATH = "/climate/worldclim/2_1/base/wc2.1_10m_bio.zip"
SOIL_PATH = "/soilgrids/latest/data_aggregated/5000m/phh2o/phh2o_0-5cm_mean_5000.tif"


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves `server.files` by path, and applies the next of `server.failures` to each response."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        failure = self.server.failures.pop(0) if self.server.failures else ""
        body = self.server.files.get(self.path, b"")
        body = b"\n<!doctype html><p>Sign in" if failure == "html" else body
        self.send_response(503 if failure == "unavailable" else 200 if body else 404)
        if failure != "truncated without Content-Length":
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if "truncated" in failure else body)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    def create_geotiff(value):
        return write_raster(tmp_path / "raster", np.full((60, 60), value)).read_bytes()

    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, value in (1, 9.5), (12, 800.0):
            archive.writestr(f"wc2.1_10m_bio_{number}.tif", create_geotiff(value))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=lambda seconds: None))
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.files = {BIOCLIM_PATH: buffer.getvalue(), SOIL_PATH: create_geotiff(62.0)}
        server.failures, server.requested_paths = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MASKSDM_BASE_URL", f"{server.url}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_progress_fractions_sum_to_one(mirror, tmp_path):
    mirror.files["/large.tif"] = write_raster(tmp_path / "raster", np.ones((400, 400))).read_bytes()
    fractions = []
    fetch.download_file(f"{mirror.url}/large.tif", tmp_path / "large.tif", fractions.append)
    assert len(fractions) > 1
    assert sum(fractions) == pytest.approx(1)


def test_downloads_retry_failed_transfers_and_the_printed_command_aligns_them(mirror, tmp_path):
    for source in ("worldclim", "--variables=bio"), ("SoilGrids", "--variables=phh2o"):
        mirror.failures = ["truncated", "truncated without Content-Length", "unavailable"]
        output = assert_command_succeeds("download", *source, "--out", "my data")
        assert "Licence: " in output
    assert_command_succeeds(*shlex.split(re.search(r"masksdm (align .*)", output)[1]))
    stack = Stack(tmp_path / "stack")
    assert {name: sample_layer(stack, name, 1, 1) for name in stack.layers} == {
        "bio_1": 9.5,
        "bio_12": 800,
        "phh2o": 62,
    }
    assert_command_succeeds("download", *source, "--out", "my data")  # The file exists already.
    assert len(mirror.requested_paths) == 8
    (reference_file := tmp_path / "reference").touch()
    assert {path.stat().st_mode for path in (tmp_path / "my data").iterdir()} == {
        reference_file.stat().st_mode
    }


@pytest.mark.parametrize(
    ("failures", "message"), [(["html"], "a web page"), (["truncated"] * 4, "in 4 attempts")]
)
def test_a_failed_download_leaves_no_file(mirror, tmp_path, failures, message):
    mirror.failures = failures.copy()
    assert message in assert_command_fails("download", "worldclim", "--out", "data")
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        (
            "cmip6 --gcm MIROC6 --ssp 585",
            "/cmip6/10m/MIROC6/ssp585/wc2.1_10m_bioc_MIROC6_ssp585_2041-2060.tif",
        ),
        (
            "soilgrids2017 --resolution 1km",
            "/soilgrids/former/2017-03-10/aggregated/1km/BDTICM_M_1km_ll.tif",
        ),
        (
            "soilgrids2017 --variables phihox --depth sl3",
            "/soilgrids/former/2017-03-10/aggregated/10km/PHIHOX_M_sl3_10km_ll.tif",
        ),
        ("footprint", "/geodata/footprint/wildareas-v3-2009-human-footprint_geo.tif"),
    ],
)
def test_each_source_is_requested_at_its_published_path(mirror, arguments, path):
    assert "HTTP 404" in assert_command_fails("download", *arguments.split())
    assert mirror.requested_paths == [path]


def test_a_manual_source_or_an_invalid_option_sends_no_request(mirror):
    assert "idiv.3474" in assert_command_succeeds("download", "splotopen")
    assert "Choose: 10m, 5m" in assert_command_fails("download", "worldclim", "--resolution=1km")
    assert "takes no --gcm" in assert_command_fails("download", "worldclim", "--gcm=MIROC6")
    assert mirror.requested_paths == []

"""Jobs and requests in a server process that receives a signal."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import numpy as np
import rasterio

from helpers import SPECIES, get_job_result, get_map, get_problem_detail, submit_job, wait_until

CLIMATE = {"variables": "worldclim"}
# Runs the `masksdm` command, in which a tile that extends below a given row blocks forever.
LAUNCHER = """
import sys, threading
from masksdm.app.api import server
from masksdm.app.cli.main import main
from masksdm.app.jobs import executors, manager, tile_store
from masksdm.app.prediction.maps import MapPlan

last_row, read_tile = int(sys.argv.pop(1)), MapPlan.read_tile

def read_tile_or_block(map_plan, window):
    if window.row_off + window.height > last_row:
        sys.stdout.write(f"Blocked a tile of height {window.height}\\n")
        sys.stdout.flush()
        threading.Event().wait()
    return read_tile(map_plan, window)

MapPlan.read_tile = read_tile_or_block
executors.LocalExecutor.get_tile_cost = lambda _, map_plan: 32 * 32 * map_plan.plan.row_cost
server.SHUTDOWN_TIMEOUT_SECONDS = manager.STOP_TIMEOUT_SECONDS = 0.1
tile_store.COMMIT_INTERVAL_SECONDS = 0
main()
"""


@contextmanager
def run_blocking_server(demo, state_directory, last_row):
    command = [sys.executable, "-c", LAUNCHER, str(last_row), "serve", "--port=0"]
    command += ["--model", demo.model, "--stack", demo.stack, "--state", state_directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[2].strip(",.")
            with httpx2.Client(base_url=url, timeout=60) as server:
                yield process, server
        finally:
            process.kill()


def test_job_survives_sigkill_and_gdal_reads_its_result_remotely(demo, client, tmp_path):
    with run_blocking_server(demo, tmp_path, last_row=96) as (process, server):
        job_url = submit_job(server, **CLIMATE)
        wait_until(lambda: server.get(job_url).json()["progress"] > 5)
        process.kill()
        assert process.wait(30) == -signal.SIGKILL
    expected = get_map(client, **CLIMATE)
    with run_blocking_server(demo, tmp_path, last_row=240) as (_, server):
        np.testing.assert_allclose(get_job_result(server, job_url), expected, atol=1e-5)
        assert server.get(f"{job_url}/result", headers={"Range": "bytes=0-1"}).content == b"II"
        with rasterio.open(f"/vsicurl/{server.base_url}{job_url}/result") as remote_map:
            window_values = remote_map.read(1, window=((100, 140), (150, 200)))
    np.testing.assert_allclose(window_values, expected[100:140, 150:200], atol=1e-5)


def test_sigterm_ends_requests_with_503_and_keeps_jobs(demo, client, create_server, tmp_path):
    with (
        ThreadPoolExecutor() as executor,
        run_blocking_server(demo, tmp_path / "state", last_row=96) as (process, server),
    ):
        job_url = submit_job(server, **CLIMATE)
        wait_until(lambda: server.get(job_url).json()["progress"] > 5)
        request = executor.submit(server.get, "/v1/map", params={"species": SPECIES})
        # A synchronous map's tiles span all 240 rows, and a job's span 32.
        assert "Blocked a tile of height 240\n" in process.stdout
        process.terminate()
        assert "is stopping" in get_problem_detail(request.result(), 503)
        assert process.wait(30) == 0
    with create_server() as server:
        actual = get_job_result(server, job_url)
    np.testing.assert_allclose(actual, get_map(client, **CLIMATE), atol=1e-5)

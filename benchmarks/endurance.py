"""Check on the demo that the service survives crashes, load and oversized requests. Needs Linux."""

import argparse
import io
import json
import random
import resource
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import rasterio

from masksdm.app.demo.build import ensure_demo
from masksdm.model.checkpoint import Model
from masksdm.rasters.stack import Stack
from measurement import print_table_header, print_table_row
from processes import MASKSDM, run_server

SPECIES = ["Virtualis exigens", "Virtualis frigida"]
KILL_COUNT, CLIENT_COUNT = 20, 32
TOLERANCE = 1e-4
# Dividing a tile's bytes by this makes TOLERANCE accept a difference of up to two colour levels.
TILE_SCALE = 25_000


def read_raster(content):
    """Return all the bands of a raster file in memory."""
    with rasterio.open(io.BytesIO(content)) as raster:
        return raster.read()


def assert_maps_equal(actual, expected):
    """Assert that two map files have the same values, within `TOLERANCE`."""
    np.testing.assert_allclose(read_raster(actual), read_raster(expected), atol=TOLERANCE)


def check_crash_recovery(demo, arguments):
    """Each server process accepts two more jobs, and is killed at a random point of the second."""
    rng, state_directory = random.Random(0), arguments.out / f"state-{time.time_ns()}"
    subsets = "all", "bio_1", "worldclim", "soilgrids,location"
    bodies = [{"species": SPECIES, "variables": subset} for subset in subsets]
    with run_server(demo.model, demo.stack) as server:
        direct_maps = [server.client.post("/v1/map", json=body).content for body in bodies]
    expected_maps: dict[str, bytes] = {}  # by job URL
    interrupted_job_count = 0
    for _ in range(KILL_COUNT):
        with run_server(demo.model, demo.stack, "--state", state_directory) as server:
            for job_url, expected in expected_maps.items():
                response = server.client.get(f"{job_url}/result")
                assert response.status_code in (200, 409)
                if response.is_success:
                    assert_maps_equal(response.content, expected)
            time.sleep(rng.uniform(0, 2))
            for index in rng.randrange(len(bodies)), 0:
                job_url = server.submit_job(bodies[index])
                expected_maps[job_url] = direct_maps[index]
            kill_progress = rng.uniform(0, 97)
            while (job := server.client.get(job_url).json())["progress"] < kill_progress:
                time.sleep(0.005)
            interrupted_job_count += job["status"] == "running"
    with run_server(demo.model, demo.stack, "--state", state_directory) as server:
        for job_url, expected in expected_maps.items():
            assert_maps_equal(server.wait_for_result(job_url), expected)
    print_table_header(
        "SIGKILL of the server", "Kills", "Kills during a job", "Jobs equal to a synchronous map"
    )
    print_table_row(str(KILL_COUNT), str(interrupted_job_count), str(len(expected_maps)))


def overwrite_artifact(command, artifact_class, output_directory, last_argument, timeout=None):
    """Run `command`, kill it after `timeout` seconds, and return its output's fingerprint."""
    command = [MASKSDM, *command, last_argument, "--out", output_directory, "--overwrite"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        if timeout:
            time.sleep(timeout)
            process.kill()
    return artifact_class(output_directory).fingerprint


def check_interrupted_overwrites(demo, arguments):
    """A command that is killed while it overwrites must leave the old or the new output."""
    print_table_header(
        "SIGKILL during an overwrite", "Command", "Kills", "Old output", "New output"
    )
    tables = "--plots", demo.inputs / "plots.csv", "--occurrences", demo.inputs / "occurrences.csv"
    train = "train", *tables, "--stack", demo.stack, "--encoder=resnet", "--epochs=1", "--seed"
    align = "align", "--recipe", next(demo.inputs.glob("*.toml")), "--resolution"
    for command, artifact_class, old_value, new_value in (
        (align, Stack, "0.025", "0.01"),
        (train, Model, "0", "1"),
    ):
        output_directory = arguments.out / f"overwritten-{command[0]}"
        overwrite = partial(overwrite_artifact, command, artifact_class, output_directory)
        start = time.monotonic()
        overwrite(new_value)
        duration = time.monotonic() - start
        old_fingerprint = overwrite(old_value)
        rng, kill_count, old_count = random.Random(0), KILL_COUNT // 2, 0
        for _ in range(kill_count):
            if overwrite(new_value, duration * rng.uniform(0.6, 1)) == old_fingerprint:
                old_count += 1
            else:
                old_fingerprint = overwrite(old_value)
        print_table_row(command[0], str(kill_count), str(old_count), str(kill_count - old_count))


def create_load_requests(server):
    """Return functions that each fetch an array, which other requests must not affect."""

    def send_request(method, url, **options):
        return server.client.request(method, url, **options).raise_for_status()

    def fetch_points(body):
        results = send_request("POST", "/v1/points", json=body).json()["results"]
        return np.array([list(result["scores"].values()) for result in results], dtype=float)

    def fetch_map(query):
        return read_raster(send_request("GET", "/v1/map", params=query).content)

    def fetch_tile(url, query):
        return read_raster(send_request("GET", url, params=query).content) / TILE_SCALE

    def fetch_auc(query):
        return send_request("GET", "/v1/skill", params=query).json()["results"][0]["auc"]

    def fetch_job_result(body):
        job_url = server.submit_job(body)
        values = read_raster(server.wait_for_result(job_url))
        send_request("DELETE", job_url)
        return values

    rng, requests = random.Random(0), []
    for _ in range(60):
        variables = rng.sample(
            ["bio_1", "bio_12", "bio_4", "soilgrids", "location", "elevation"], 3
        )
        options = {"species": rng.choice(SPECIES), "variables": variables}
        west, south = rng.uniform(-28, -25), rng.uniform(-36.5, -34.5)
        map_options = options | {"bbox": f"{west},{south},{west + 1.5},{south + 1}"}
        points = [{"lon": west + i / 99, "lat": south} for i in range(rng.choice([1, 200]))]
        tile_url = f"/v1/tiles/8/{rng.randrange(107, 112)}/{rng.randrange(152, 157)}.png"
        requests += [
            partial(fetch_points, options | {"points": points}),
            partial(fetch_map, map_options),
            partial(fetch_tile, tile_url, options),
            partial(fetch_auc, options),
        ]
        if rng.random() < 0.2:
            requests.append(partial(fetch_job_result, map_options))
    return requests


def check_concurrent_load(demo, arguments):
    """Any error, or any response that differs from the serial one, ends the run."""
    # A small cache forces most requests through the engine.
    with run_server(demo.model, demo.stack, "--cache-mb=32") as server:
        requests, response_counts = create_load_requests(server), Counter[int]()
        expected = [request() for request in requests]
        deadline = time.monotonic() + 60 * arguments.minutes

        def run_client(seed):
            rng = random.Random(seed)
            while time.monotonic() < deadline:
                index = rng.randrange(len(requests))
                np.testing.assert_allclose(requests[index](), expected[index], atol=TOLERANCE)
                response_counts[seed] += 1

        print_table_header(
            f"{CLIENT_COUNT} clients", "Minute", "Responses", "Memory, MB", "Open files"
        )
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            client_results = pool.map(run_client, range(CLIENT_COUNT))
            for minute in range(1, arguments.minutes + 1):
                time.sleep(60 - 2 / arguments.minutes)  # The last sample is still under load.
                file_count = len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
                megabytes = server.read_megabytes("VmRSS")
                print_table_row(
                    str(minute), f"{response_counts.total():,}", f"{megabytes:.0f}", str(file_count)
                )
            list(client_results)


def check_limits(demo, arguments):
    """The server has the default limits, and may grow its data segment by only 1 GB."""
    selection = {"species": SPECIES[:1]}
    ring = [[-26 + index / 1e6, -35] for index in range(1_000_000)]
    expensive = selection | {"product": "shapley", "by": "variable", "permutations": 2000}
    requests = {
        "A body of 200 MB": ("points", bytes(200_000_000)),
        "30 million levels of nesting": ("points", b"[" * 30_000_000),
        "10 million points": ("points", b'{"points":[' + b"{}," * 10_000_000 + b"{}]}"),
        "8 million lines of CSV": ("points", b"lon,lat\n" + b"1,2\n" * 8_000_000),
        "16 million invalid points": ("points", b'{"points":[' + b"0," * 16_000_000 + b"0]}"),
        "A million vertices": (
            "map",
            selection | {"polygon": {"type": "Polygon", "coordinates": [ring]}},
        ),
        "A map over --max-work": ("map", expensive),
        "Points over --max-work": (
            "points",
            expensive | {"points": [{"lon": -26, "lat": -35}] * 20_000},
        ),
    }
    print_table_header("Rejected requests", "Request", "Status", "Seconds")
    with run_server(demo.model, demo.stack) as server:
        max_bytes = int(1e6 * (server.read_megabytes("VmData") + 1000))
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (max_bytes, max_bytes))

        def report_response(label, route, body):
            response = server.client.post(
                f"/v1/{route}",
                content=body if isinstance(body, bytes) else json.dumps(body),
                headers={"content-type": "text/csv" if "CSV" in label else "application/json"},
            )
            print_table_row(
                label, str(response.status_code), f"{response.elapsed.total_seconds():.2f}"
            )

        for label, (route, body) in requests.items():
            report_response(label, route, body)
        while server.client.post("/v1/jobs", json=expensive).is_success:
            pass
        report_response("A job when the queue is full", "jobs", expensive)


CHECKS = {
    "crashes": check_crash_recovery,
    "overwrites": check_interrupted_overwrites,
    "limits": check_limits,
    "load": check_concurrent_load,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a directory for generated files")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS, help="checks to run")
    parser.add_argument("--minutes", type=int, default=10, help="the duration of the load check")
    arguments = parser.parse_args()
    with redirect_stdout(sys.stderr):  # Standard output has only the tables.
        demo = ensure_demo(arguments.out / "demo")
    for name in arguments.only:
        CHECKS[name](demo, arguments)


if __name__ == "__main__":
    main()

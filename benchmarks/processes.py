"""Running `masksdm` commands and servers as subprocesses, and measuring their time and memory."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2

MASKSDM = Path(sys.executable).parent / "masksdm"
# A child's peak memory is at least its parent's, so a small intermediate process starts it.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    """The wall-clock time and the peak resident memory of a run."""

    seconds: float
    megabytes: float


def measure_process(*arguments, repeat_count=1):
    """Run the program `arguments`, and return the usage of the run with the median duration."""
    usages = []
    for _ in range(repeat_count):
        output = subprocess.check_output(
            [sys.executable, "-c", MEASUREMENT_SCRIPT, *map(str, arguments)]
        )
        duration, kibibytes = map(float, output.split())
        usages.append(ResourceUsage(duration, kibibytes * 1024 / 1e6))
    return sorted(usages)[repeat_count // 2]


def measure_command(*arguments, repeat_count=1, **options):
    """Measure `masksdm ARGUMENTS --overwrite`. An option is repeated for each item of a list."""
    flags = [
        f"--{name}={item}"
        for name, value in options.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    return measure_process(MASKSDM, *arguments, *flags, "--overwrite", repeat_count=repeat_count)


class Server:
    """A running `masksdm serve`, with an HTTP client for it."""

    def __init__(self, client, process):
        self.client, self.process = client, process

    def time_map(self, **query):
        """Return the seconds until the whole GeoTIFF has arrived, and its valid cell count."""
        duration, headers = self._time_request("GET", "/v1/map", params=query)
        return duration, int(headers["MaskSDM-Cells"])

    def time_points(self, lon, lat, **options):
        """Return the seconds until the whole response has arrived."""
        points = [{"lon": x, "lat": y} for x, y in zip(lon.tolist(), lat.tolist(), strict=True)]
        return self._time_request("POST", "/v1/points", json=options | {"points": points})[0]

    def submit_job(self, body):
        """Submit a map job, and return its URL."""
        return self.client.post("/v1/jobs", json=body).raise_for_status().headers["location"]

    def wait_for_result(self, job_url):
        """Wait until the job has finished, and return its map file."""
        while not (job := self.client.get(job_url).json())["expires"]:
            time.sleep(0.1)
        return self.client.get(job["result"]).raise_for_status().content

    def read_megabytes(self, field):
        """Return a memory field of /proc/PID/status, such as VmRSS, or VmHWM for the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def _time_request(self, method, url, **options):
        start = time.perf_counter()
        with self.client.stream(method, url, **options) as response:
            response.raise_for_status()
            for _ in response.iter_raw():
                pass
        return time.perf_counter() - start, response.headers


@contextmanager
def run_server(model_directory, stack_directory, *options):
    """Start a new `Server`, whose cache is empty, and end it with SIGKILL on exit."""
    command = [MASKSDM, "serve", "--model", model_directory, "--stack", stack_directory, "--port=0"]
    log_path = model_directory.with_name("server.log")
    with (
        log_path.open("w") as log,
        subprocess.Popen([*command, *options], stdout=log, stderr=log) as process,
    ):
        try:
            while not (match := re.search(r"http://[\d.]+:\d+", log_path.read_text())):
                if process.poll() is not None:
                    sys.exit(log_path.read_text())
                time.sleep(0.05)
            with httpx2.Client(base_url=match[0], timeout=None) as client:
                client.get("/health")
                yield Server(client, process)
        finally:
            process.kill()

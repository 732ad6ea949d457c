"""Large maps: scaling over Dask workers, and a map of a continent's size."""

import os
import socket
import subprocess
from contextlib import ExitStack
from functools import partial

import distributed
import numpy as np
import rasterio

from measurement import measure_seconds, print_table_header, print_table_row
from processes import MASKSDM, measure_command, run_server
from workload import DEFAULT_SELECTION, create_square_bbox

LOOPBACK_OPTIONS = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
# The sides of the timed job, and of the job before it in which the workers load the model.
JOB_SIZE, WARM_UP_SIZE = 400, 130


def measure_worker_scaling(workload):
    """Each worker is pinned to a separate core. The scheduler and the server share those cores."""
    print_table_header(f"A job of {JOB_SIZE} by {JOB_SIZE} cells", "Workers", "Seconds", "Speedup")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address, durations = f"tcp://127.0.0.1:{port}", []
    with ExitStack() as exit_stack:

        def start_dask(*arguments, cores=None):
            process = subprocess.Popen(
                [MASKSDM.with_name("dask"), *arguments, *LOOPBACK_OPTIONS],
                stderr=subprocess.DEVNULL,
                preexec_fn=partial(os.sched_setaffinity, 0, cores) if cores else None,
            )
            exit_stack.callback(exit_stack.enter_context(process).kill)

        start_dask("scheduler", f"--port={port}")
        dask_client = exit_stack.enter_context(distributed.Client(address))
        server = exit_stack.enter_context(
            run_server(workload.ensure_model(), workload.stack.path, "--scheduler", address)
        )

        def run_job(size):
            body = DEFAULT_SELECTION | {"bbox": create_square_bbox(workload.stack, size)}
            server.wait_for_result(server.submit_job(body))

        for worker_count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], 1):
            start_dask("worker", address, "--nthreads=1", "--no-nanny", cores={core})
            dask_client.wait_for_workers(worker_count)
            run_job(WARM_UP_SIZE)
            durations.append(measure_seconds(partial(run_job, JOB_SIZE)))
            print_table_row(
                str(worker_count), f"{durations[-1]:.1f}", f"{durations[0] / durations[-1]:.2f}"
            )


def measure_continent_map(workload):
    """Measure `masksdm map` on 75 copies of the workload's grid."""
    print_table_header("`masksdm map` with the ResNet", "Land cells", "Peak memory, MB", "Seconds")
    stack, output_path = workload.continent_stack, workload.directory / "continent.tif"
    model = workload.ensure_model("resnet")
    usage = measure_command(
        "map", model=model, stack=stack.path, out=output_path, **DEFAULT_SELECTION
    )
    with rasterio.open(output_path) as raster:
        valid_cell_count = sum(
            np.isfinite(raster.read(1, window=window)).sum()
            for window in stack.grid.iterate_tiles()
        )
    print_table_row(f"{valid_cell_count:,}", f"{usage.megabytes:.0f}", f"{usage.seconds:.0f}")

"""The throughput and latency of point predictions."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from measurement import print_table_header, print_table_row
from processes import measure_command, run_server
from speed_maps import time_map
from workload import DEFAULT_SELECTION

# With fewer points, the ResNet's time would be less than the variation of a command's start-up.
POINT_COUNTS = {"transformer": 10_000, "resnet": 100_000}
CLIENT_COUNT, REPEAT_COUNT = 32, 5


def measure_point_throughput(workload):
    """Compare the points per second, by REST and by command, with a map's cells per second."""
    print_table_header(
        "Many points. A command's time excludes its time for one point",
        *("Encoder", "Points", "REST, seconds", "Fraction of the map's rate"),
        *("Command, seconds", "Fraction of the map's rate"),
    )
    for encoder, point_count in POINT_COUNTS.items():
        model, stack = workload.ensure_model(encoder), workload.stack.path
        with run_server(model, stack) as server:
            # Each count gives different coordinates, so that no request benefits from a cache.
            durations = [
                server.time_points(*workload.sample_coordinates(count), **DEFAULT_SELECTION)
                for count in range(point_count, point_count + REPEAT_COUNT)
            ]
        options = DEFAULT_SELECTION | {"out": workload.directory / "out.csv"}
        total_duration, start_up_duration = (
            measure_command(
                "points", table, repeat_count=REPEAT_COUNT, model=model, stack=stack, **options
            ).seconds
            for table in map(workload.write_point_table, (point_count, 1))
        )
        map_timing = time_map(workload, encoder)
        map_duration = point_count * map_timing.seconds / map_timing.cell_count
        cells = [encoder, f"{point_count:,}"]
        for duration in np.median(durations), total_duration - start_up_duration:
            cells += f"{duration:.2f}", f"{map_duration / duration:.0%}"
        print_table_row(*cells)


def measure_point_latency(workload, request_count=2000):
    """Measure single-point requests to an idle server, with many clients, and during a map."""
    # Each item is one request's longitudes and latitudes, shape (2, 1).
    points = np.column_stack(workload.sample_coordinates(request_count))[:, :, None]
    print_table_header(
        "One point by REST", "Load", "Median, ms", "99th percentile, ms", "Requests/s"
    )
    with (
        ThreadPoolExecutor(1) as map_executor,
        run_server(workload.ensure_model(), workload.stack.path) as server,
    ):

        def report_latency(label, client_count, requests):
            start = time.perf_counter()
            with ThreadPoolExecutor(client_count) as pool:
                durations = list(
                    pool.map(
                        lambda point: server.time_points(*point, **DEFAULT_SELECTION), requests
                    )
                )
            quantiles = (f"{1000 * value:.1f}" for value in np.quantile(durations, [0.5, 0.99]))
            print_table_row(
                label, *quantiles, f"{len(requests) / (time.perf_counter() - start):.0f}"
            )

        report_latency("Idle", 1, points[: request_count // 4])
        report_latency(f"{CLIENT_COUNT} concurrent clients", CLIENT_COUNT, points)
        map_future = map_executor.submit(server.time_map, **DEFAULT_SELECTION)
        time.sleep(1)
        report_latency("During a large map", 1, points[: request_count // 10])
        if map_future.done():
            print("The map finished before the points, so the last row understates the latency.")

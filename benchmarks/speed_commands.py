"""The commands' start-up time and peak memory, and the scaling of alignment and evaluation."""

import sys
from functools import partial

from masksdm.rasters.stack import Stack
from measurement import measure_seconds, print_table_header, print_table_row
from processes import MASKSDM, ResourceUsage, measure_command, measure_process, run_server
from workload import CLIMATE_NAMES, DEFAULT_SELECTION, create_square_bbox, get_species_names

# The size of the model that the paper's authors published.
PUBLISHED_SPECIES_COUNT, PUBLISHED_BLOCK_COUNT = 12_738, 7
REPEAT_COUNT = 5


def _measure_map_command(workload, model, stack, **options):
    paths = {"model": model, "stack": stack.path, "out": workload.directory / "out.tif"}
    return measure_command("map", **paths | DEFAULT_SELECTION | options)


def measure_start_up(workload):
    """Print the time of commands and requests that do almost no work."""
    model, stack = workload.ensure_model(), workload.stack
    bbox = create_square_bbox(stack, 10)
    print_table_header("Start-up", "Command", "Seconds")
    for label, command in (
        ("masksdm --help", (MASKSDM, "--help")),
        ("import torch", (sys.executable, "-c", "import torch")),
    ):
        print_table_row(
            label, f"{measure_process(*command, repeat_count=REPEAT_COUNT).seconds:.2f}"
        )
    usage = _measure_map_command(workload, model, stack, bbox=bbox, repeat_count=REPEAT_COUNT)
    print_table_row("masksdm map, 10 by 10 cells", f"{usage.seconds:.2f}")
    with run_server(model, stack.path) as server:
        durations = [
            server.time_map(species="Species 0", bbox=bbox, variables=CLIMATE_NAMES[: index + 1])[0]
            for index in range(len(CLIMATE_NAMES))
        ]
    print_table_row("The same map by REST, the slowest of 19 new subsets", f"{max(durations):.2f}")


def measure_memory(workload):
    """Print how peak memory grows with a map's area and with the number of species."""
    print_table_header("Peak memory", "Case", "MB", "Seconds")

    def report_usage(label, usage):
        print_table_row(label, f"{usage.megabytes:,.0f}", f"{usage.seconds:.1f}")

    resnet, stack = workload.ensure_model("resnet"), workload.stack
    report_usage("masksdm map, ResNet", _measure_map_command(workload, resnet, stack))
    report_usage(
        "Ten times the cells", _measure_map_command(workload, resnet, workload.large_stack)
    )
    for label, stack_directory in (
        ("By REST, with the default cache", stack.path),
        ("Ten times the cells", workload.large_stack.path),
    ):
        with run_server(resnet, stack_directory) as server:
            duration, _ = server.time_map(**DEFAULT_SELECTION)
            report_usage(label, ResourceUsage(duration, server.read_megabytes("VmHWM")))

    large_model = workload.ensure_model(
        species_count=PUBLISHED_SPECIES_COUNT, block_count=PUBLISHED_BLOCK_COUNT
    )
    bbox = create_square_bbox(stack, 150)
    for count in 200, 2000, PUBLISHED_SPECIES_COUNT:
        species = get_species_names(count)
        report_usage(
            f"masksdm map, seven blocks, 150 by 150 cells, {count:,} species",
            _measure_map_command(workload, large_model, stack, species=species, bbox=bbox),
        )
    paths = {"model": large_model, "stack": stack.path, "out": workload.directory / "out.csv"}
    report_usage(
        f"masksdm points, seven blocks, 1,000 points, {PUBLISHED_SPECIES_COUNT:,} species",
        measure_command("points", workload.write_point_table(1000), **paths),
    )
    with run_server(large_model, stack.path) as server:
        duration = server.time_points(*workload.sample_coordinates(1000))
        usage = ResourceUsage(duration, server.read_megabytes("VmHWM"))
    report_usage("The same points by REST, as JSON", usage)


def measure_preparation(workload, plot_counts=(15_000, 150_000)):
    """Print the time of aligning, sampling and evaluating, at a base size and at ten times it."""
    print_table_header("Seconds by input size", "Case", "Base size", "Ten times the size")
    climate_paths = [workload.stack.path / f"{name}.tif" for name in CLIMATE_NAMES]
    usages = [
        measure_command("align", *paths, out=workload.directory / "aligned")
        for paths in (climate_paths, workload.large_raster_paths)
    ]
    print_table_row(
        "masksdm align, 19 layers of the grid", *(f"{usage.seconds:.1f}" for usage in usages)
    )

    def time_sampling(point_count):
        stack = Stack(workload.stack.path)  # A newly opened stack has no cached blocks.
        lon, lat = workload.sample_coordinates(point_count)
        return measure_seconds(partial(stack.sample_points, list(stack.layers), lon, lat))

    durations = map(time_sampling, (100_000, 1_000_000))
    print_table_row(
        "Sampling 39 layers at 100,000 plots", *(f"{duration:.2f}" for duration in durations)
    )
    for encoder, flag in (
        ("transformer", "--no-explain"),
        ("resnet", "--no-explain"),
        ("resnet", "--explain"),
    ):
        models = [workload.ensure_model(encoder, plot_count=count) for count in plot_counts]
        usages = [
            measure_command("evaluate", flag, model=model, out=workload.directory / "report")
            for model in models
        ]
        label = f"masksdm evaluate {flag}, {encoder}, {plot_counts[0]:,} plots"
        print_table_row(label, *(f"{usage.seconds:.1f}" for usage in usages))

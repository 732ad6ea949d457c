"""Each product's time relative to suitability's, by REST and by command, for three map sizes."""

import statistics
from itertools import combinations
from pathlib import Path

from measurement import SPECIES_COUNT, print_table_header, print_table_row
from processes import measure_command, run_server
from workload import create_square_bbox, get_species_names

GROUPS = ["worldclim", "topography", "location"]
COALITIONS = [",".join(groups) for size in (1, 2, 3) for groups in combinations(GROUPS, size)]
# The last species are the most common.
BASE_OPTIONS = {"species": get_species_names(SPECIES_COUNT)[-1:], "variables": ",".join(GROUPS)}
MANY_SPECIES = {"species": get_species_names(SPECIES_COUNT)[-20:]}
# Each product's options, and the options of the suitability maps whose total time is its reference.
CASES = {
    "range": ({}, [{}]),
    "probability": ({}, [{}]),
    "richness": (MANY_SPECIES, [MANY_SPECIES]),
    "novelty": ({}, [{}]),
    "coverage": ({}, [{}]),
    "shapley": ({}, [{"variables": coalition} for coalition in COALITIONS]),
    "change": ({"variables": "worldclim"}, [{"variables": "worldclim"}] * 2),
    "spread": ({}, [{}]),
}
# The encoder, and the side of the map in cells.
MAP_SIZES = [("transformer", 20), ("transformer", 100), ("resnet", 250)]


def measure_products(workload):
    """Print a column for each map size and entry point."""
    titles = [
        f"{encoder}, {size} x {size}, {entry_point}"
        for encoder, size in MAP_SIZES
        for entry_point in ("REST", "command")
    ]
    columns = [column for case in MAP_SIZES for column in _measure_columns(workload, *case)]
    print_table_header(
        "Time relative to suitability, after fitting and without a cache", "Product", *titles
    )
    for label in columns[0]:
        print_table_row(label, *(f"{column[label]:.2f}" for column in columns))


def _measure_columns(workload, encoder, size):
    """Yield suitability's seconds and each product's ratio, by REST and then by command."""
    base_options = BASE_OPTIONS | {"bbox": create_square_bbox(workload.stack, size)}
    model, ensemble = workload.ensure_model(encoder), workload.ensure_model(encoder, member_count=2)
    stack, scenario = workload.stack.path, workload.scenario_stack.path
    server_options = f"--model={ensemble}", f"--stack={scenario}", "--cache-mb=0"
    with run_server(model, stack, *server_options) as server:

        def time_request(options):
            query = {
                key: value.name if isinstance(value, Path) else value
                for key, value in (base_options | options).items()
            }
            return statistics.median(
                server.time_map(**query)[0] for _ in range(5 if size < 50 else 1)
            )

        def time_command(options):
            paths = {"stack": stack, "out": workload.directory / "out.tif"}
            return measure_command("map", **paths | base_options | options).seconds

        for time_map in time_request, time_command:
            reference_durations, ratios = {}, {}
            for product, (options, references) in CASES.items():
                model_option = {"model": ensemble if product == "spread" else model}
                stacks = {"stack": scenario, "baseline": stack} if product == "change" else {}
                options = options | model_option | stacks | {"product": product}
                # A tiny map fits the thresholds, so that the timed one finds them cached.
                time_request(options | {"bbox": create_square_bbox(workload.stack, 2)})
                total_reference_duration = 0
                for reference in references:
                    if (key := str(reference | model_option)) not in reference_durations:
                        reference_durations[key] = time_map(reference | model_option)
                    total_reference_duration += reference_durations[key]
                ratios[product] = time_map(options) / total_reference_duration
            yield {"Seconds for suitability": reference_durations[str({"model": model})], **ratios}

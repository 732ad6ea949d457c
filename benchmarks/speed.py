"""Measure end-to-end time and memory, for models of the paper's size. Needs Linux."""

import argparse
from pathlib import Path

import torch

from speed_commands import measure_memory, measure_preparation, measure_start_up
from speed_gbif import measure_gbif_reading
from speed_jobs import measure_continent_map, measure_worker_scaling
from speed_maps import measure_maps, measure_maxent
from speed_points import measure_point_latency, measure_point_throughput
from speed_products import measure_products
from speed_training import measure_training
from workload import Workload

BENCHMARKS = {
    "maps": measure_maps,
    "maxent": measure_maxent,
    "products": measure_products,
    "points": measure_point_throughput,
    "latency": measure_point_latency,
    "start-up": measure_start_up,
    "memory": measure_memory,
    "training": measure_training,
    "preparing": measure_preparation,
    "gbif": measure_gbif_reading,
    "workers": measure_worker_scaling,
    "continent": measure_continent_map,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worldclim", type=Path, help="a directory of bio_1 to bio_19 and elev")
    parser.add_argument("--out", type=Path, required=True, help="a directory for generated inputs")
    parser.add_argument(
        "--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS, help="the benchmarks to run"
    )
    arguments = parser.parse_args()
    cpu_name = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{cpu_name}, {torch.get_num_threads()} cores, PyTorch {torch.__version__}")
    workload = Workload(arguments.worldclim, arguments.out)
    for name in arguments.only:
        BENCHMARKS[name](workload)


if __name__ == "__main__":
    main()

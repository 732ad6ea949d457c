"""Check and time the whole service on a CUDA card, from generated inputs.

It trains an ensemble on the card, compares every product with the CPU's result for that model, and
times maps of a continent. It exits non-zero if a product differs by more than `exact` allows.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from affine import Affine
from scipy.ndimage import zoom

from masksdm.app.demo.world import generate_inputs
from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.resources import PathRegistry
from masksdm.app.prediction.maps import plan_map
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.prediction.zonal.summary import compute_summary
from masksdm.app.products.registry import PRODUCTS
from masksdm.app.surveys.options import SurveyOptions
from masksdm.app.training.train import train_model
from masksdm.model.checkpoint import Model
from masksdm.model.inference.backend import get_backend
from masksdm.model.training.settings import FULL_SIZE_SETTINGS
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.catalogue import CATALOGUE
from masksdm.rasters.grid import LON_LAT, Grid
from masksdm.rasters.sources.recipe import Recipe, read_recipe
from masksdm.rasters.stack import (
    LAND_MASK_NAME,
    STACK_FORMAT,
    Layer,
    Stack,
    build_manifest_content,
    get_layer_file_name,
)
from masksdm.rasters.writers.geotiff import create_geotiff
from measurement import DenseBaseline, measure_seconds, print_table_header, print_table_row
from processes import measure_command, run_server
from workload import CLIMATE_NAMES, DEFAULT_SELECTION, Workload, get_species_names

# Europe at 30 arc-seconds.
CONTINENT_SHAPE, LAND_FRACTION = (4560, 5640), 0.585
MAX_SCORE_ERROR = 1e-4
# A class may differ where a score is within MAX_SCORE_ERROR of its threshold.
MAX_CLASS_ERROR_FRACTION = 1e-3


class ContinentWorkload(Workload):
    """A workload whose stack has 19 generated climate layers, in which no two cells are equal."""

    def __init__(self, directory, shape):
        super().__init__(None, directory)
        grid = Grid(LON_LAT, Affine(1 / 120, 0, -12, 0, -1 / 120, 72), *shape)
        elevation = _generate_field(shape, 0)
        is_land = elevation < np.quantile(elevation[::8, ::8], LAND_FRACTION)
        provenance = {"source": "generated", "source_crs": "EPSG:4326", "resampling": "nearest"}
        layers = [
            Layer(name=name, group="worldclim", source_resolution=grid.resolution, **provenance)
            for name in CLIMATE_NAMES
        ]
        content = build_manifest_content(grid, layers, None, None)
        with STACK_FORMAT.write_directory(directory / "continent", content, overwrite=True) as path:

            def write_layer(seed, name):
                entry = CATALOGUE[name]
                values = entry.low + (entry.high - entry.low) * _generate_field(shape, seed)
                with create_geotiff(path / get_layer_file_name(name), grid) as raster:
                    raster.write(np.where(is_land, values, np.nan), 1)

            with ThreadPoolExecutor() as executor:
                list(executor.map(write_layer, range(1, len(layers) + 1), CLIMATE_NAMES))
            mask_path = path / get_layer_file_name(LAND_MASK_NAME)
            with create_geotiff(mask_path, grid, dtype="uint8", nodata=None) as raster:
                raster.write(is_land.astype(np.uint8), 1)
        self.stack = Stack(directory / "continent")


def _generate_field(shape, seed):
    """Return smooth values between 0 and 1, with noise that keeps them from compressing well."""
    generator = np.random.default_rng(seed)
    smooth = zoom(generator.random((12, 12), np.float32), np.divide(shape, 12), order=1)
    return 0.999 * smooth + 0.001 * generator.random(shape, np.float32)


def check_products(directory, device, epoch_count, bbox):
    """Print each product's difference from the CPU's, and return whether all are within bounds."""
    inputs = generate_inputs(directory / "inputs")
    align_stack(read_recipe(inputs.recipe), directory / "island")
    stack = Stack(directory / "island")
    warmer = Recipe(layers=[{"path": str(stack.path / "bio_1.tif"), "offset": 2}])
    align_stack(warmer, directory / "warmer", base=stack)
    train_model(
        SurveyOptions(plots=inputs.plots, occurrences=inputs.occurrences),
        FeatureSource(stack),
        directory / "ensemble",
        replace(FULL_SIZE_SETTINGS["transformer"], epochs=epoch_count),
        member_count=2,
        backend=get_backend(device),
    )
    models = [Model(directory / "ensemble", get_backend(name)) for name in ("cpu", device)]
    print(models[1].engine.select_encoder())
    [test_auc] = models[1].card.training["test_auc"].values()
    print(f"Test AUC of the ensemble trained on {device}: {test_auc['all']:.3f}")
    registries = [PathRegistry([model], [stack]) for model in models]
    common = {"species": ["Virtualis exigens", "Virtualis frigida"], "bbox": bbox}
    product_options = {
        "change": {"stack": directory / "warmer", "baseline": stack.path},
        "shapley": {"variables": "worldclim,soilgrids,location"},
    }

    def predict_map(request, registry):
        return np.vstack([tile.bands for _, tile in plan_map(request, registry).predict_tiles()])

    print_table_header(
        f"{device} against the CPU", "Product", "Values", "Largest difference", "Over 1e-4"
    )
    is_within_bounds = True
    for name in PRODUCTS:
        request = AreaRequest.from_options(product=name, **common, **product_options.get(name, {}))
        expected, actual = (predict_map(request, registry) for registry in registries)
        errors = np.abs(np.nan_to_num(expected, nan=-1e9) - np.nan_to_num(actual, nan=-1e9))
        error_count = int((errors > MAX_SCORE_ERROR).sum())
        has_classes = bool(plan_map(request, registries[0]).plan.bands.legend)
        is_within_bounds &= error_count <= has_classes * MAX_CLASS_ERROR_FRACTION * errors.size
        print_table_row(name, f"{errors.size:,}", f"{errors.max():.0e}", str(error_count))
    request = AreaRequest.from_options(**common, **product_options["change"])
    expected, actual = (compute_summary(request, r).results[0].kept_km2 for r in registries)
    print(f"\nArea kept in a scenario: {expected:,.1f} km2 on the CPU, {actual:,.1f} on {device}.")
    return is_within_bounds and abs(actual - expected) <= MAX_CLASS_ERROR_FRACTION * expected


def measure_continent(directory, shape, point_count):
    """Print the time from request to finished GeoTIFF through each entry point."""
    workload, dense = ContinentWorkload(directory, shape), DenseBaseline()
    model, stack = workload.ensure_model(), workload.stack
    cell_count = int(stack.read_land_mask(stack.grid.full_window).sum())
    dense_rate = dense.measure_rate()
    print_table_header(
        f"A map of {cell_count:,} land cells from 19 variables. Dense: {dense_rate:,.0f} cells/s",
        *("Request", "Seconds", "Cells/s", "Speedup over dense"),
    )

    def print_timing(label, duration):
        rate = cell_count / duration
        print_table_row(label, f"{duration:.1f}", f"{rate:,.0f}", f"{rate / dense_rate:.1f}")

    with run_server(model, stack.path) as server:
        start = time.perf_counter()
        server.wait_for_result(server.submit_job(DEFAULT_SELECTION))
        print_timing("Job, on a new server with default options", time.perf_counter() - start)
    limits = f"--max-work={10**10}", f"--max-values={10**10}", "--cache-mb=0"
    with run_server(model, stack.path, *limits) as server:
        for label, options in {
            "`GET /v1/map`": {},
            "`precision=fast`": {"precision": "fast"},
            "`product=range`": {"product": "range", "species": get_species_names(200)[-1]},
            "20 species": {"species": get_species_names(20)},
            "`product=coverage`, which only reads and writes": {"product": "coverage"},
        }.items():
            print_timing(label, server.time_map(**DEFAULT_SELECTION | options)[0])
        peak_megabytes = server.read_megabytes("VmHWM")
        time_points = partial(server.time_points, **DEFAULT_SELECTION)
        one, many = (workload.sample_coordinates(count) for count in (1, point_count))
        point_seconds = measure_seconds(partial(time_points, *one), 21), time_points(*many)
    options = DEFAULT_SELECTION | {
        "model": model,
        "stack": stack.path,
        "out": directory / "map.tif",
    }
    print_timing("`masksdm map`, with its start-up", measure_command("map", **options).seconds)
    print(
        f"\nOne point: {1000 * point_seconds[0]:.1f} ms. {point_count:,}: {point_seconds[1]:.1f} s."
    )
    print(f"The server's peak host memory: {peak_megabytes:,.0f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--smoke-test", action="store_true", help="run on the CPU, with very small inputs"
    )
    is_smoke_test = parser.parse_args().smoke_test
    device = "cpu" if is_smoke_test else "cuda"
    get_backend(device)
    print("CPU" if is_smoke_test else torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    with TemporaryDirectory() as directory:
        settings = (1, "-26.2,-35.2,-26,-35") if is_smoke_test else (15, "-27,-36,-24,-34")
        is_within_bounds = check_products(Path(directory), device, *settings)
        sizes = ((48, 48), 100) if is_smoke_test else (CONTINENT_SHAPE, 100_000)
        measure_continent(Path(directory), *sizes)
    sys.exit(0 if is_within_bounds else "Some products differ from the CPU's beyond the bounds.")


if __name__ == "__main__":
    main()

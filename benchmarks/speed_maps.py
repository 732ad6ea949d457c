"""Maps by REST, compared with the dense network, the processor's peak rate and Maxent."""

import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from masksdm.model.inference.backend import get_backend
from measurement import (
    SPECIES_COUNT,
    DenseBaseline,
    count_flop_per_cell,
    measure_cpu_peak,
    measure_seconds,
    print_table_header,
    print_table_row,
)
from processes import run_server
from workload import CLIMATE_NAMES, SOIL_MISSING_FRACTION, SOIL_NAMES, get_species_names


class MapTiming(NamedTuple):
    """A map from an empty cache, and the map of another species that follows it."""

    seconds: float
    cell_count: int
    cached_seconds: float


def time_map(
    workload, encoder="transformer", species_count=1, variables="worldclim", precision="exact"
):
    """Time a map of the whole stack. Benchmarks that need the same map share one measurement."""
    return _time_map_once(workload, encoder, species_count, variables, precision)


@cache
def _time_map_once(workload, encoder, species_count, variables, precision):
    with run_server(workload.ensure_model(encoder), workload.stack.path) as server:
        request_map = partial(server.time_map, variables=variables, precision=precision)
        duration, cell_count = request_map(species=get_species_names(species_count))
        cached_duration, _ = request_map(species=get_species_names(SPECIES_COUNT)[-1])
    return MapTiming(duration, cell_count, cached_duration)


def measure_maps(workload):
    """Print the tables for one species, for the fraction of the peak rate, and for many species."""
    dense, peak_flops = DenseBaseline(), measure_cpu_peak()
    # Each case has a label, the target speedup over the dense network, and the map's options.
    cases = [
        ("19 variables", 7, {}),
        ("41 variables, 10% of soil missing", 3, {"variables": "all"}),
        ("1 variable", 30, {"variables": "bio_15"}),
        ("ResNet, 19 variables", 100, {"encoder": "resnet"}),
    ]
    if get_backend().fast_dtype:
        cases.append(("19 variables, fast", 12, {"precision": "fast"}))
    print_table_header(
        "Maps of one species",
        *("Case", "Seconds", "Cells/s", "Dense, cells/s", "Speedup over dense", "Target"),
        "Speedup for another species",
    )
    rates = []
    for label, target_speedup, options in cases:
        dense_rate_before = dense.measure_rate()
        timing = time_map(workload, **options)
        rate = timing.cell_count / timing.seconds
        dense_rate = (dense_rate_before + dense.measure_rate()) / 2
        rates.append((rate, dense_rate))
        print_table_row(
            label,
            f"{timing.seconds:.1f}",
            f"{rate:,.0f}",
            f"{dense_rate:,.0f}",
            f"{rate / dense_rate:.1f}",
            str(target_speedup),
            f"{timing.seconds / timing.cached_seconds:.0f}",
        )
    _print_efficiency(workload.stack, rates[:2], peak_flops)

    print_table_header(
        f"{SPECIES_COUNT} species in one map", "Encoder", "Seconds", "Relative to one species"
    )
    for encoder in "transformer", "resnet":
        one, many = (time_map(workload, encoder, count).seconds for count in (1, SPECIES_COUNT))
        print_table_row(encoder, f"{many:.1f}", f"{many / one:.2f}")


def _print_efficiency(stack, rates, peak_flops):
    """`rates` has the map's and the dense network's cells per second, for 19 and 41 variables."""
    print_table_header(
        f"Relative to the processor's float32 peak of {peak_flops / 1e9:.0f} GFLOP/s",
        *("Variables", "Maximum speedup over dense", "Fraction of the maximum"),
        *("GFLOP/s, lower bound", "Fraction of the peak"),
    )
    window = stack.grid.full_window
    climate = np.stack([stack.read_layer(name, window) for name in CLIMATE_NAMES], axis=-1)
    climate = climate[stack.read_land_mask(window)]
    # The lower bound excludes duplicate cells and missing values, which the engine may skip.
    unique_fraction = len(np.unique(climate, axis=0)) / len(climate)
    min_flop_per_cell = {
        19: count_flop_per_cell(19, shared_tokens=True) * unique_fraction,
        41: count_flop_per_cell(41 - SOIL_MISSING_FRACTION * len(SOIL_NAMES), shared_tokens=True),
    }
    for variable_count, (rate, dense_rate) in zip(min_flop_per_cell, rates, strict=True):
        max_rate = peak_flops / count_flop_per_cell(variable_count)
        achieved_flops = rate * min_flop_per_cell[variable_count]
        print_table_row(
            str(variable_count),
            f"{max_rate / dense_rate:.1f}",
            f"{rate / max_rate:.0%}",
            f"{achieved_flops / 1e9:.0f}",
            f"{achieved_flops / peak_flops:.0%}",
        )


def measure_maxent(workload, species_counts=(1, 20)):
    """Compare map times with those of elapid's Maxent, excluding its fitting."""
    import elapid

    stack, rng = workload.stack, np.random.default_rng(0)
    sample = stack.sample_points(CLIMATE_NAMES, *workload.sample_coordinates(2000))
    background = sample.values.astype(float)
    standardised = (background - background.mean(axis=0)) / background.std(axis=0)
    layer_paths = [str(stack.path / f"{name}.tif") for name in CLIMATE_NAMES]
    output_path = str(workload.directory / "maxent.tif")

    def time_maxent_map():
        """Map a species that occurs near a random optimum of three variables."""
        columns = rng.choice(len(CLIMATE_NAMES), 3, replace=False)
        distances = np.square(standardised[:, columns] - rng.normal(size=3)).sum(axis=1)
        values = np.vstack([background[distances.argsort()[:100]], background])
        model = elapid.MaxentModel(random_state=0).fit(values, np.arange(len(values)) < 100)
        return measure_seconds(
            partial(elapid.apply_model_to_rasters, model, layer_paths, output_path, quiet=True)
        )

    with warnings.catch_warnings(action="ignore"):
        maxent_durations = [time_maxent_map() for _ in range(max(species_counts))]
    print_table_header("Seconds for 19 variables", "Species", "Maxent", "Transformer", "ResNet")
    for count in species_counts:
        durations = [time_map(workload, name, count).seconds for name in ("transformer", "resnet")]
        print_table_row(
            str(count), *(f"{value:.1f}" for value in (sum(maxent_durations[:count]), *durations))
        )

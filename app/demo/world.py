"""A synthetic island in the open South Atlantic, with virtual species whose niches are known."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from affine import Affine
from numpy.typing import NDArray

from masksdm.rasters.grid import LON_LAT, Coordinates, Grid
from masksdm.rasters.writers import geotiff

DESCRIPTION = "INVENTED: a demonstration island with virtual species. Nothing here is real."
PLOT_COUNT = 5000

CLIMATE_GRID, SOIL_GRID, FOOTPRINT_GRID = (
    Grid(LON_LAT, Affine(1 / density, 0, -30, 0, -1 / density, -32), 6 * density, 8 * density)
    for density in (40, 32, 80)  # Cells per degree.
)
# The file stem of each layer by grid. As in real data, publishers differ in grid and file naming.
FILE_STEMS = [
    (
        CLIMATE_GRID,
        {
            "bio_1": "bio_1",
            "bio_4": "bio_4",
            "bio_12": "bio_12",
            "bio_15": "bio_15",
            "elevation": "elev",
        },
    ),
    (SOIL_GRID, {"phh2o": "phh2o_0-5cm_mean", "soc": "soc_0-5cm_mean"}),
    (FOOTPRINT_GRID, {"built2009": "Built2009", "lights2009": "Lights2009"}),
]

# The optimum and the tolerance of each species, for each variable that affects it.
NICHES: dict[str, dict[str, tuple[float, float]]] = {
    "Virtualis frigida": {"bio_1": (7, 2.5)},
    "Virtualis temperata": {"bio_1": (12, 1.5)},
    "Virtualis pluvialis": {"bio_12": (1700, 250)},
    "Virtualis calcarea": {"phh2o": (74, 5)},
    "Virtualis urbana": {"built2009": (9, 2.5)},
    "Virtualis exigens": {"bio_1": (15, 2.5), "phh2o": (52, 6)},
}

Environment = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class DemoInputs:
    """The paths of the generated recipe and survey tables."""

    recipe: Path
    plots: Path
    occurrences: Path


def compute_environment(lon: Coordinates, lat: Coordinates) -> Environment:
    """Return the true value of each variable, with the shape of `lon` and with NaN at sea."""
    x, y = (lon + 26) / 4, (lat + 35) / 3  # Both range from -1 to 1.

    def generate_noise(seed: int, wavenumber: float) -> NDArray[np.float64]:
        """Return a smooth random field with a standard deviation of about 1."""
        coefficients = np.random.RandomState(seed).normal(size=(3, 24, *[1] * x.ndim))
        angles = wavenumber * (coefficients[0] * x + coefficients[1] * y) + 10 * coefficients[2]
        return np.asarray(np.sin(angles).sum(axis=0) / np.sqrt(12))

    coast_distance = (
        0.8 - np.hypot(x, y) + 0.06 * generate_noise(1, 4) + 0.015 * generate_noise(2, 16)
    )
    elevation = np.clip(coast_distance, 0, 0.3) * 2300 * np.exp(0.5 * generate_noise(3, 7))
    built_up = 10 / (1 + np.exp(3 - 3 * generate_noise(8, 12)))
    environment = {
        "bio_1": 15.5 + 4 * y - 0.0065 * elevation,
        "bio_4": 450 + 200 * coast_distance + 50 * generate_noise(4, 4),
        "bio_12": 1000 * np.exp(-0.45 * x + 0.25 * generate_noise(5, 6)),
        "bio_15": 45 + 25 * np.tanh(generate_noise(9, 4) / 2),
        "elevation": elevation,
        "phh2o": 62 + 20 * np.tanh(generate_noise(6, 9) / 2),
        "soc": 350 * np.exp(0.4 * generate_noise(7, 9)),
        "built2009": built_up,
        "lights2009": np.clip(0.5 * built_up + 2 + 1.5 * generate_noise(10, 6), 0, 10),
    }
    return {
        name: np.where(coast_distance > 0, values, np.nan) for name, values in environment.items()
    }


def compute_presence_probability(species: str, environment: Environment) -> NDArray[np.float64]:
    """Return the true probability that `species` is present, from its Gaussian niche."""
    squared_distance = sum(
        ((environment[name] - optimum) / tolerance) ** 2
        for name, (optimum, tolerance) in NICHES[species].items()
    )
    return np.asarray(0.9 * np.exp(-squared_distance / 2))


def generate_inputs(directory: Path) -> DemoInputs:
    """Write the island to `directory` as a user's input files: rasters, a recipe and two tables."""
    directory.mkdir(parents=True, exist_ok=True)
    inputs = DemoInputs(
        directory / "recipe.toml", directory / "plots.csv", directory / "occurrences.csv"
    )
    recipe_sections = [f'description = "{DESCRIPTION}"']
    for grid, file_stems in FILE_STEMS:
        lon, lat = grid.get_cell_centres(*np.indices((grid.height, grid.width)))
        environment = compute_environment(lon, lat)
        # The soil layers have a region of missing values, as real soil maps do.
        is_missing = (grid is SOIL_GRID) & (np.hypot(lon + 24.5, lat + 35.5) < 0.35)
        for name, stem in file_stems.items():
            with geotiff.create_geotiff(directory / f"{stem}_invented.tif", grid) as raster:
                raster.update_tags(description=DESCRIPTION)
                raster.write(np.where(is_missing, np.nan, environment[name]).astype(np.float32), 1)
            recipe_sections.append(f'[[layers]]\npath = "{stem}_invented.tif"\nname = "{name}"')
    inputs.recipe.write_text("\n\n".join(recipe_sections) + "\n")
    _write_survey_tables(inputs)
    return inputs


def _write_survey_tables(inputs: DemoInputs) -> None:
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform((-30, -38), (-22, -32), (3 * PLOT_COUNT, 2)).round(4).T
    land_indices = np.flatnonzero(~np.isnan(compute_environment(lon, lat)["bio_1"]))[:PLOT_COUNT]
    lon, lat = lon[land_indices], lat[land_indices]
    plot_ids = np.array([f"invented-{index}" for index in range(len(lon))])
    environment = compute_environment(lon, lat)
    occurrences = [
        (plot_id, species)
        for species in NICHES
        for plot_id in plot_ids[
            rng.random(len(lon)) < compute_presence_probability(species, environment)
        ]
    ]
    pd.DataFrame({"plot_id": plot_ids, "longitude": lon, "latitude": lat}).to_csv(
        inputs.plots, index=False
    )
    pd.DataFrame(occurrences, columns=["plot_id", "species"]).to_csv(
        inputs.occurrences, index=False
    )

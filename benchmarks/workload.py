"""Stacks, surveys and models of the paper's size, generated from WorldClim's 20 layers."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import rasterio
import torch
from scipy.ndimage import gaussian_filter

from masksdm.app.inference.features import FeatureSource
from masksdm.common import LOCATION, SATCLIP, Variable
from masksdm.model.checkpoint import (
    ModelCard,
    Species,
    compute_variable_statistics,
    save_model,
)
from masksdm.model.dataset import SurveyDataset
from masksdm.model.held_out import HeldOutPlots
from masksdm.model.nn.architecture import Architecture
from masksdm.model.training.settings import DEFAULT_SETTINGS
from masksdm.model.training.splits import create_random_split
from masksdm.model.training.trainer import create_network
from masksdm.rasters.alignment.align import align_stack
from masksdm.rasters.catalogue import CATALOGUE
from masksdm.rasters.sources.recipe import Recipe, create_recipe
from masksdm.rasters.stack import Stack
from measurement import SPECIES_COUNT

CLIMATE_NAMES = [f"bio_{number}" for number in range(1, 20)]
SOIL_NAMES = ["bdticm", "bldfie", "cecsol", "clyppt", "orcdrc", "phihox", "sltppt", "sndppt"]
FOOTPRINT_NAMES = [name for name, entry in CATALOGUE.items() if entry.group == "human_footprint"]
GENERATED_NAMES = [*SOIL_NAMES, "slope", "aspect", *FOOTPRINT_NAMES]
SOIL_MISSING_FRACTION = 0.1
# The request options of most benchmarks: one species and 19 variables.
DEFAULT_SELECTION = {"species": ["Species 0"], "variables": "worldclim"}


def get_species_names(count):
    """Return the names of a generated model's first `count` species."""
    return [f"Species {index}" for index in range(count)]


def create_square_bbox(stack, size):
    """Return a bbox of `size` by `size` cells around a land cell, as W,S,E,N."""
    (lon, lat), radius = stack.find_land_point(), stack.grid.resolution[0] / 2 * (size - 1.5)
    return f"{lon - radius},{lat - radius},{lon + radius},{lat + radius}"


class Workload:
    """Benchmark inputs, each generated on first use and cached in `directory`."""

    def __init__(self, worldclim_directory, directory):
        self.worldclim_directory, self.directory = worldclim_directory, directory
        directory.mkdir(parents=True, exist_ok=True)

    @cached_property
    def raster_paths(self):
        """The real layers, then smooth random ones in which no two cells are equal."""
        real_paths, rng = sorted(self.worldclim_directory.glob("*.tif")), np.random.default_rng(0)
        with rasterio.open(real_paths[0]) as raster:
            profile, is_sea = raster.profile | {"nodata": np.nan}, raster.read_masks(1) == 0
        generated_paths = [self.directory / f"{name}.tif" for name in GENERATED_NAMES]
        for name, path in zip(GENERATED_NAMES, generated_paths, strict=True):
            if not path.exists():
                values, entry = gaussian_filter(rng.random(is_sea.shape), 8), CATALOGUE[name]
                values = np.interp(values, (values.min(), values.max()), (entry.low, entry.high))
                missing_fraction = SOIL_MISSING_FRACTION if name in SOIL_NAMES else 0
                values[is_sea | (rng.random(is_sea.shape) < missing_fraction)] = np.nan
                with rasterio.open(path, "w", **profile) as raster:
                    raster.write(values.astype(np.float32), 1)
        return [*real_paths, *generated_paths]

    @cached_property
    def stack(self):
        """The 39 layers of `raster_paths`."""
        return self._ensure_stack("stack", self.raster_paths)

    @cached_property
    def large_raster_paths(self):
        """The climate layers, with ten times the cells."""
        return self._tile_climate_layers("larger", (5, 2))

    @cached_property
    def large_stack(self):
        """The layers of `large_raster_paths`."""
        return self._ensure_stack("larger-stack", self.large_raster_paths)

    @cached_property
    def continent_stack(self):
        """The climate layers, with 75 times the cells."""
        raster_paths = self._tile_climate_layers("continent", (15, 5))
        return self._ensure_stack("continent-stack", raster_paths)

    @cached_property
    def scenario_stack(self):
        """A scenario of `stack` in which bio_1 is 2 degrees higher."""
        if not (path := self.directory / "warmer").exists():
            layers = [
                {"path": str(self.stack.path / f"{name}.tif"), "offset": 2 * (name == "bio_1")}
                for name in CLIMATE_NAMES
            ]
            align_stack(Recipe.model_validate({"layers": layers}), path, base=self.stack)
        return Stack(path)

    @cached_property
    def variables(self):
        """The paper's inputs: the layers, the coordinates, 20 plot attributes and SatCLIP."""
        return [
            *self.stack.layers.values(),
            *(CATALOGUE[name] for name in LOCATION),
            *(Variable(name=f"plot_{index}", group="metadata") for index in range(20)),
            Variable(name=SATCLIP, group=SATCLIP, size=256),
        ]

    def sample_coordinates(self, count):
        """Return the longitudes and latitudes of random land cells. `count` is also the seed."""
        rows, columns = np.nonzero(self.stack.read_land_mask(self.stack.grid.full_window))
        indices = np.random.default_rng(count).choice(len(rows), count, replace=count > len(rows))
        return self.stack.grid.get_cell_centres(rows[indices], columns[indices])

    def write_point_table(self, count):
        """Write `sample_coordinates(count)` as a CSV file, and return its path."""
        path = self.directory / f"{count}-points.csv"
        coordinates = np.column_stack(self.sample_coordinates(count))
        np.savetxt(path, coordinates, "%.6f", ",", header="lon,lat", comments="")
        return path

    def generate_dataset(self, plot_count, species_count=SPECIES_COUNT):
        """Return plots with random presences, whose prevalence rises from 1% to 10% by species."""
        (lon, lat), rng = self.sample_coordinates(plot_count), np.random.default_rng(0)
        layer_values = self.stack.sample_points(list(self.stack.layers), lon, lat).values
        layers = dict(zip(self.stack.layers, layer_values.T, strict=True))
        values = FeatureSource(self.stack).assemble_features(
            self.variables, lon, lat, layers.__getitem__
        )
        unsourced_values = values[:, len(layers) + len(LOCATION) :]
        unsourced_values[:] = rng.standard_normal(unsourced_values.shape)
        prevalences = np.geomspace(0.01, 0.1, species_count)
        return SurveyDataset(
            values=values,
            presences=rng.random((plot_count, species_count)) < prevalences,
            split_labels=create_random_split(plot_count, seed=0),
            coordinates=np.column_stack([lon, lat]),
            is_background=np.zeros(plot_count, bool),
        )

    def ensure_model(
        self,
        encoder="transformer",
        species_count=SPECIES_COUNT,
        block_count=3,
        plot_count=2000,
        member_count=1,
    ):
        """Return the directory of a model with random weights, after writing it if necessary."""
        name = f"{encoder}-{species_count}-{block_count}-{plot_count}-{member_count}"
        if not (path := self.directory / name).exists():
            is_resnet = encoder == "resnet"
            architecture = DEFAULT_SETTINGS[encoder].architecture if is_resnet else Architecture()
            architecture = replace(architecture, block_count=block_count)
            dataset = self.generate_dataset(plot_count, species_count)
            network = create_network(dataset, self.variables, architecture, torch.Generator())
            presence_counts = dataset.presences.sum(axis=0).tolist()
            card = ModelCard(
                variables=compute_variable_statistics(self.variables, dataset),
                species=list(map(Species, get_species_names(species_count), presence_counts)),
                training={"plots": plot_count, "split": {"method": "random"}},
            )
            save_model(path, [network] * member_count, card, HeldOutPlots.from_dataset(dataset))
        return path

    def _tile_climate_layers(self, directory_name, repetitions):
        """Write each climate layer repeated (down, across) times, and return the paths."""
        (directory := self.directory / directory_name).mkdir(exist_ok=True)
        paths = [directory / f"{name}.tif" for name in CLIMATE_NAMES]
        for path in (path for path in paths if not path.exists()):
            with rasterio.open(self.stack.path / path.name) as layer:
                values = np.tile(layer.read(1), repetitions)
                profile = layer.profile | {"height": values.shape[0], "width": values.shape[1]}
            with rasterio.open(path, "w", **profile, zlevel=1, num_threads="all_cpus") as raster:
                raster.write(values, 1)
        return paths

    def _ensure_stack(self, name, raster_paths):
        if not (path := self.directory / name).exists():
            align_stack(create_recipe(list(map(str, raster_paths))), path)
        return Stack(path)

"""Stored stacks: aligned layers, their land mask and their manifest."""

import os
import random
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from masksdm.common import VARIABLE_KEYS, ArtifactFormat, RecordFormat, Variable
from masksdm.rasters.grid import (
    TILE_SIZE,
    BoolArray,
    Coordinates,
    Float32Array,
    Grid,
    iterate_tiles,
)

STACK_FORMAT = ArtifactFormat("stack", version=1)
# Variable names contain no hyphen, so this cannot collide with a layer's name.
LAND_MASK_NAME = "land-mask"
# Land cells are counted on at most this many tiles, so that the estimate is fast for any window.
MAX_COUNTED_TILES = 200
_SAMPLING_EXECUTOR = ThreadPoolExecutor(os.cpu_count(), "masksdm-sample")


@dataclass(frozen=True, kw_only=True)
class Layer(Variable):
    """A variable in a stack, with its provenance.

    Attributes:
        source: The name of the file from which it was aligned.
        source_crs: The CRS of that file.
        source_resolution: The cell width and height of that file, in the units of its CRS.
        resampling: The name of the resampling method.
    """

    source: str
    source_crs: str
    source_resolution: Sequence[float]
    resampling: str


@dataclass(frozen=True)
class Scenario:
    """The relation of a scenario stack to its base stack.

    Attributes:
        base: The name of the base stack.
        base_fingerprint: The fingerprint of the base stack.
        replaced: The names of the layers that differ from the base stack's.
        is_anomaly: Whether those layers were computed by the delta method.
    """

    base: str
    base_fingerprint: str
    replaced: list[str]
    is_anomaly: bool


_LAYER_FORMAT = RecordFormat(
    Layer,
    **VARIABLE_KEYS,
    source="source",
    source_crs="source_crs",
    source_resolution="source_resolution",
    resampling="resampling",
)
_SCENARIO_FORMAT = RecordFormat(
    Scenario,
    base="base",
    base_fingerprint="base_fingerprint",
    replaced="replaced",
    is_anomaly="is_anomaly",
)


@dataclass(frozen=True)
class Sample:
    """The values of a stack at points.

    Attributes:
        values: Shape (point_count, layer_count), with NaN for missing values and off the land.
        on_grid: Whether each point is on the grid, shape (point_count,).
        on_land: Whether each point is on a land cell, shape (point_count,).
    """

    values: Float32Array
    on_grid: BoolArray
    on_land: BoolArray


def get_layer_file_name(name: str) -> str:
    """Return the name of the file that stores the layer `name`."""
    return f"{name}.tif"


def open_layer_file(directory: Path, name: str) -> rasterio.io.DatasetReader:
    """Open the layer `name` in `directory`, without verifying it against a manifest."""
    return rasterio.open(directory / get_layer_file_name(name), driver="GTiff")


def get_base_layer_name(name: str) -> str:
    """Return the name under which a scenario stores the base's copy of a replaced layer."""
    return f"base-{name}"


def build_manifest_content(
    grid: Grid, layers: Sequence[Layer], description: str | None, scenario: Scenario | None
) -> dict[str, Any]:
    """Return the `content` of a stack's manifest, which `Stack` reads."""
    return {
        "description": description,
        "crs": grid.crs.to_wkt(),
        "transform": list(grid.transform[:6]),
        "height": grid.height,
        "width": grid.width,
        "layers": [_LAYER_FORMAT.encode(layer) for layer in layers],
        "scenario": scenario and _SCENARIO_FORMAT.encode(scenario),
    }


class Stack:
    """A stored stack. It is safe to read from several threads.

    The constructor opens and verifies every file, so replacing the directory later cannot mix old
    layers with new ones. The files close when the last reference to the stack is dropped.

    Attributes:
        name: The directory's name.
        path: The directory.
        fingerprint: A hash of the stack's content.
        base_fingerprint: The fingerprint that a base stack shares with its scenarios.
        description: The recipe's description, if it had one.
        grid: The grid of every layer.
        layers: The layers by name.
        scenario: The relation to the base stack, or None if this is not a scenario.
        replaced_layers: The names of the layers that a scenario replaces.
    """

    def __init__(self, path: Path) -> None:
        self._artifact = artifact = STACK_FORMAT.open(path)
        self.name, self.path, self.fingerprint = artifact.name, artifact.path, artifact.fingerprint
        content = artifact.content
        self.description: str | None = content["description"]
        self.grid = Grid(
            rasterio.CRS.from_wkt(content["crs"]),
            Affine(*content["transform"]),
            content["height"],
            content["width"],
        )
        self.layers = {layer.name: layer for layer in map(_LAYER_FORMAT.decode, content["layers"])}
        self.scenario = (
            _SCENARIO_FORMAT.decode(content["scenario"]) if content.get("scenario") else None
        )
        self.replaced_layers = self.scenario.replaced if self.scenario else []
        self.base_fingerprint = (
            self.scenario.base_fingerprint if self.scenario else self.fingerprint
        )
        # A GDAL dataset is not thread-safe, so each has a lock.
        names = LAND_MASK_NAME, *self.layers, *map(get_base_layer_name, self.replaced_layers)
        self._datasets = {name: (self._open_layer(name), threading.Lock()) for name in names}

    def read_land_mask(self, window: Window) -> BoolArray:
        """Return whether each cell of `window` is land, shape (row_count, column_count)."""
        return self.read_layer(LAND_MASK_NAME, window) > 0

    def estimate_land_cell_count(self, window: Window) -> int:
        """Return the number of land cells in `window`.

        The count is exact up to `MAX_COUNTED_TILES` tiles (13 million cells). For a larger window
        it is extrapolated from a fixed random sample of the tiles.
        """
        tiles = list(iterate_tiles(window))
        sampled_tiles = random.Random(0).sample(tiles, min(len(tiles), MAX_COUNTED_TILES))
        sampled_count = sum(int(self.read_land_mask(tile).sum()) for tile in sampled_tiles)
        return sampled_count * len(tiles) // len(sampled_tiles)

    def read_layer(self, name: str, window: Window) -> Float32Array:
        """Return the layer `name` in `window`, shape (row_count, column_count).

        Missing values are NaN. The window may cross the seam of a global grid.
        """
        values = np.full((window.height, window.width), np.nan, dtype=np.float32)
        dataset, lock = self._datasets[name]
        for part, columns in self.grid.split_wrapped_window(window):
            try:
                with lock:
                    values[:, columns] = dataset.read(1, window=part)
            except rasterio.errors.RasterioError as error:
                raise self._create_read_error(name) from error
        return values

    def sample_points(self, names: Sequence[str], lon: Coordinates, lat: Coordinates) -> Sample:
        """Return the values of the layers `names` in each point's cell.

        Only the tiles that contain points are read.
        """
        rows, columns = self.grid.locate_cells(lon, lat)
        values = np.full((len(lon), len(names)), np.nan, dtype=np.float32)
        on_land = np.zeros(len(lon), dtype=bool)
        tile_ids = rows // TILE_SIZE * self.grid.width + columns // TILE_SIZE
        order = np.flatnonzero(rows >= 0)
        order = order[np.argsort(tile_ids[order])]
        groups = np.split(order, np.flatnonzero(np.diff(tile_ids[order])) + 1) if len(order) else []
        reads = []
        for point_indices in groups:
            top, left = int(rows[point_indices].min()), int(columns[point_indices].min())
            cells = rows[point_indices] - top, columns[point_indices] - left
            window = Window(left, top, int(cells[1].max()) + 1, int(cells[0].max()) + 1)
            on_land[point_indices] = self.read_land_mask(window)[cells]
            reads.append((point_indices, window, cells))

        def sample_layer(index: int) -> None:
            for point_indices, window, cells in reads:
                values[point_indices, index] = self.read_layer(names[index], window)[cells]

        list((_SAMPLING_EXECUTOR.map if len(reads) > 1 else map)(sample_layer, range(len(names))))
        values[~on_land] = np.nan
        return Sample(values, rows >= 0, on_land)

    def find_land_point(self) -> tuple[float, float]:
        """Return the longitude and latitude of one land cell, for use in examples."""
        tile = next(tile for tile in self.grid.iterate_tiles() if self.read_land_mask(tile).any())
        rows, columns = np.nonzero(self.read_land_mask(tile))
        central_index = [np.argmin(np.hypot(rows - rows.mean(), columns - columns.mean()))]
        lon, lat = self.grid.crop(tile).get_cell_centres(
            rows[central_index], columns[central_index]
        )
        return float(lon[0]), float(lat[0])

    def _open_layer(self, name: str) -> rasterio.io.DatasetReader:
        try:
            dataset = open_layer_file(self.path, name)
        except rasterio.errors.RasterioError as error:
            raise self._create_read_error(name) from error
        self._artifact.verify_file(get_layer_file_name(name))
        return dataset

    def _create_read_error(self, name: str) -> Exception:
        return self._artifact.create_corruption_error(
            f"{get_layer_file_name(name)} is missing or can't be read"
        )

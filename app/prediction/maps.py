"""Map predictions: a plan executed tile by tile on a window of the stack's grid."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from masksdm.app.config import ignore_limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.prediction.metadata import build_provenance_tags
from masksdm.app.prediction.pipeline import run_pipeline
from masksdm.app.prediction.plan import FeatureBatch, Plan, Prediction, create_plan, resolve_stacks
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.products.registry import DEFAULT_PRODUCT
from masksdm.app.progress import ProgressCallback, ignore_message
from masksdm.common import MaskSDMError
from masksdm.rasters.grid import BBox, Float32Array, Grid, Indices, iterate_tiles
from masksdm.rasters.stack import Stack
from masksdm.rasters.writers.formats import MapFormat, open_map_writer

# A map uses the largest tile size that holds at most MAX_TILE_VALUES, which bounds its memory.
TILE_SIZES, MAX_TILE_VALUES = (256, 128, 64, 32, 16), 2**22
# GEOS allows one thread at a time to use a prepared geometry.
_PREPARED_GEOMETRY_LOCK = threading.Lock()


@dataclass(frozen=True)
class MapPlan:
    """A plan with the area to predict. All its windows are on the stack's grid.

    A tile is a pure function of the map plan and a window, so it can be cached, stored and
    computed on another machine.

    Attributes:
        window: The extent of the map.
        polygon: Cells whose centres lie outside it are nodata.
    """

    plan: Plan
    window: Window
    polygon: shapely.Geometry | None
    max_tile_size: int = TILE_SIZES[0]

    @property
    def stack(self) -> Stack:
        """The stack whose grid and land mask the map has."""
        return self.plan.stacks[0]

    @property
    def grid(self) -> Grid:
        """The grid of the map itself."""
        return self.stack.grid.crop(self.window)

    @property
    def tile_size(self) -> int:
        """The side of a tile, in cells."""
        return min(self.max_tile_size, _find_tile_size(MAX_TILE_VALUES / self.plan.values_per_row))

    @property
    def tile_windows(self) -> list[Window]:
        """The map's tiles, in row-major order."""
        return list(iterate_tiles(self.window, self.tile_size, self.tile_size))

    @property
    def value_count(self) -> int:
        """The number of cells times the number of bands."""
        return int(self.window.width * self.window.height) * len(self.plan.bands)

    @cached_property
    def estimated_cost(self) -> int:
        """The units of work of the whole map. Land cells outside the polygon are counted too."""
        [land_cell_count] = self.plan.scorer.cache.get_or_compute(
            ("land", self.stack.fingerprint, self.window.flatten()),
            lambda: (np.array(self.stack.estimate_land_cell_count(self.window)),),
        )
        return self.plan.estimate_cost(int(land_cell_count))

    @cached_property
    def feature_cache_key(self) -> Hashable:
        """Everything except the window on which a tile's features depend."""
        polygon = None if self.polygon is None else sha256(shapely.to_wkb(self.polygon)).digest()
        stacks = tuple(stack.fingerprint for stack in self.plan.stacks)
        return self.plan.model.fingerprint, stacks, tuple(self.plan.selection.names), polygon

    def build_tags(self) -> dict[str, str]:
        """Return the text tags that, with its extent, suffice to reproduce the map."""
        polygon_tag = {} if self.polygon is None else {"polygon": shapely.to_geojson(self.polygon)}
        return build_provenance_tags(self.plan) | polygon_tag

    def report_out_of_bounds(self, counts_by_tile: Sequence[NDArray[np.int64]]) -> None:
        """Add a warning to the plan if the tiles' `out_of_bounds_counts` hold any cell."""
        counts = np.sum(counts_by_tile, axis=0)
        self.plan.report_out_of_bounds(counts, f"{counts.sum():,} cell(s)")

    def limit_tile_size(self, max_cost: int) -> int:
        """Return the largest tile size, up to `tile_size`, whose tiles cost at most `max_cost`."""
        return min(self.tile_size, _find_tile_size(max_cost / self.plan.row_cost))

    def read_tile(self, window: Window) -> FeatureBatch:
        """Return the features of the land cells of `window` that lie inside the polygon."""
        key = self.feature_cache_key, window.flatten()
        return FeatureBatch(*self.plan.scorer.cache.get_or_compute(key, lambda: self._read(window)))

    def predict_tile(self, window: Window) -> Prediction:
        """Read and predict one tile in the calling thread."""
        return self.plan.predict(self.read_tile(window))

    def predict_tiles(
        self, on_progress: ProgressCallback = ignore_message
    ) -> Iterator[tuple[Window, Prediction]]:
        """Return an iterator that predicts every tile through the pipeline."""
        return run_pipeline(self.tile_windows, self.read_tile, self.plan.predict, on_progress)

    def rasterize_tile(self, window: Window, prediction: Prediction) -> tuple[Float32Array, Window]:
        """Return a tile's bands (band_count, height, width), and its window on the map's `grid`."""
        left, top, width, height = window.flatten()
        bands = np.ascontiguousarray(prediction.to_dense(height * width).T)
        map_window = Window(left - self.window.col_off, top - self.window.row_off, width, height)
        return bands.reshape(-1, height, width), map_window

    def _read(self, window: Window) -> FeatureBatch:
        cells = np.flatnonzero(self.stack.read_land_mask(window))
        lon, lat = self.stack.grid.get_cell_centres(*get_grid_indices(window, cells))
        if self.polygon is not None:
            with _PREPARED_GEOMETRY_LOCK:
                shapely.prepare(self.polygon)
                is_inside = shapely.intersects_xy(self.polygon, lon, lat)
            cells, lon, lat = cells[is_inside], lon[is_inside], lat[is_inside]
        if not len(cells):
            return FeatureBatch(cells, np.empty((0, 0), dtype=np.float32))

        def create_layer_reader(stack: Stack) -> Callable[[str], Float32Array]:
            return lambda name: stack.read_layer(name, window).ravel()[cells]

        features = [
            source.assemble_features(
                self.plan.selection.variables, lon, lat, create_layer_reader(stack)
            )
            for source, stack in zip(self.plan.sources, self.plan.stacks, strict=True)
        ]
        return FeatureBatch(cells, np.hstack(features))


def _find_tile_size(max_cell_count: float) -> int:
    return next((size for size in TILE_SIZES if size**2 <= max_cell_count), TILE_SIZES[-1])


def get_grid_indices(window: Window, cells: Indices) -> tuple[Indices, Indices]:
    """Return the grid rows and columns of the row-major indices `cells` of `window`."""
    rows, columns = np.divmod(cells, window.width)
    return rows + window.row_off, columns + window.col_off


def plan_map(
    request: AreaRequest,
    registry: ResourceRegistry,
    check_limits: Callable[[MapPlan], object] = ignore_limits,
    default_product: str = DEFAULT_PRODUCT,
) -> MapPlan:
    """Plan a map of the request's bbox, or else of its polygon's bounds, or else of the stack.

    `check_limits` is called before anything is fitted, and may raise to reject the request.
    """
    if not (stacks := resolve_stacks(request, registry)):
        raise MaskSDMError(
            "A map needs a stack, and none is loaded. Give --stack, or Predictor(model, stack)."
        )
    grid, bbox = stacks[0].grid, request.bbox
    if request.polygon is not None:
        if not shapely.area(request.compute_zone()):
            raise MaskSDMError(f"The polygon lies outside the bbox {bbox}. Give only one of them.")
        bbox = bbox or BBox(*shapely.bounds(request.polygon).tolist())
    window = grid.get_window(bbox) if bbox else grid.full_window
    plan = create_plan(request, registry, stacks, default_product=default_product, use_cache=True)
    if plan.bands.species and not plan.scorer.has_named_species:
        raise MaskSDMError(f"The product {plan.product_name} needs species. Name at least one.")
    map_plan = MapPlan(plan, window, request.polygon)
    check_limits(map_plan)
    plan.product.prepare(plan.scorer)
    return map_plan


def write_map(
    map_plan: MapPlan,
    tiles: Iterable[tuple[Window, Prediction]],
    path: Path,
    file_format: MapFormat,
) -> int:
    """Write a map file, and return the number of cells that have a value in any band.

    `tiles` holds all of `map_plan.tile_windows`, from `predict_tiles` or from a job's tile store.
    If any cell is out of bounds, the plan and the file's tags gain a warning.
    """
    valid_cell_count, counts_by_tile, tags = 0, [], dict[str, str]()
    with open_map_writer(
        path,
        file_format,
        map_plan.grid,
        bands=map_plan.plan.bands,
        tags=tags,
        tile_size=map_plan.tile_size,
    ) as write_tile:
        for window, prediction in tiles:
            bands, map_window = map_plan.rasterize_tile(window, prediction)
            write_tile(bands, map_window)
            valid_cell_count += int(np.count_nonzero(~np.isnan(bands).all(axis=0)))
            counts_by_tile.append(prediction.out_of_bounds_counts)
        map_plan.report_out_of_bounds(counts_by_tile)
        tags.update(map_plan.build_tags())
    return valid_cell_count

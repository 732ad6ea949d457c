"""Web tile predictions: one band of a map, at the cells under a tile's pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from masksdm.app.inputs.points import Points
from masksdm.app.prediction.maps import MapPlan
from masksdm.app.prediction.plan import FeatureBatch
from masksdm.app.prediction.points import PointPlan
from masksdm.common import MaskSDMError, format_name_list, normalize_species_name
from masksdm.rasters.bands import Quantity
from masksdm.rasters.grid import Float32Array, Indices
from masksdm.rasters.rendering.colours import ColourMap
from masksdm.rasters.rendering.web_tiles import WebTile, locate_tile_pixels
from masksdm.rasters.stack import Stack

# At high zoom, whole blocks of cells are predicted, which neighbouring tiles and zoom levels then
# share through the cache. This cost is a few tenths of a second on two cores.
MAX_BLOCK_COST = 45_000
# With more distinct cells per pixel than this, many cells are not visible, so only the visible
# ones are predicted.
MAX_CELLS_PER_PIXEL = 0.75


@dataclass(frozen=True)
class TileLayer:
    """One band of a map, with its colours."""

    map_plan: MapPlan
    band_index: int
    colour_map: ColourMap

    @classmethod
    def from_map_plan(
        cls, map_plan: MapPlan, band_name: str | None = None, value_range: str | None = None
    ) -> "TileLayer":
        """Select a band of `map_plan`.

        Args:
            map_plan: A map of at most one species.
            band_name: A band's name, or its part after the species. By default, the first band.
            value_range: "LOW,HIGH": the values that the colours cover. By default, the band's.
        """
        bands = map_plan.plan.bands
        if len(bands.species) > 1:
            raise MaskSDMError(f"A tile shows one species, and {len(bands.species):,} are named.")
        quantity_names = [quantity.name for quantity in bands.quantities]
        indices = {
            normalize_species_name(name): index
            for names in (bands.names, quantity_names)
            for index, name in enumerate(names)
        }
        index = 0 if band_name is None else indices.get(normalize_species_name(band_name))
        if index is None:
            raise MaskSDMError(
                f"This product has no band '{band_name}'. "
                f"Choose: {format_name_list(quantity_names)}."
            )
        quantity = bands.get_quantity(index)
        if value_range:
            quantity = replace(quantity, value_range=_parse_value_range(value_range))
        return cls(map_plan, index, ColourMap(quantity))

    @property
    def name(self) -> str:
        """The name of the band."""
        return self.map_plan.plan.bands.names[self.band_index]

    def render_png(self, tile: WebTile, check_cancelled: Callable[[], object]) -> bytes:
        """Predict and colour `tile`. `check_cancelled` is called between batches, and may raise."""
        pixels = locate_tile_pixels(tile, self.map_plan.stack.grid)
        if len(pixels.rows) <= MAX_CELLS_PER_PIXEL * (pixels.cell_indices >= 0).sum():
            values = self._predict_blocks(pixels.rows, pixels.columns, check_cancelled)
        else:
            values = self._predict_visible_cells(tile, pixels.rows, pixels.columns, check_cancelled)
        return self.colour_map.render_png(pixels.map_cells_to_pixels(values))

    def _predict_blocks(
        self, rows: Indices, columns: Indices, check_cancelled: Callable[[], object]
    ) -> Float32Array:
        grid, size = self.map_plan.stack.grid, self.map_plan.limit_tile_size(MAX_BLOCK_COST)
        block_indices = rows // size * grid.width + columns // size
        values = np.full(len(rows), np.nan, dtype=np.float32)
        for block_index in np.unique(block_indices).tolist():
            check_cancelled()
            in_block = block_indices == block_index
            top, left = (size * index for index in divmod(block_index, grid.width))
            window = Window(left, top, size, size).crop(grid.height, grid.width)
            bands, _ = self.map_plan.rasterize_tile(window, self.map_plan.predict_tile(window))
            values[in_block] = bands[
                self.band_index, rows[in_block] - top, columns[in_block] - left
            ]
        return values

    def _predict_visible_cells(
        self, tile: WebTile, rows: Indices, columns: Indices, check_cancelled: Callable[[], object]
    ) -> Float32Array:
        map_plan, plan = self.map_plan, self.map_plan.plan

        def sample_cells() -> FeatureBatch:
            centres = Points(*map_plan.stack.grid.get_cell_centres(rows, columns))
            features, reasons = PointPlan(plan, centres).sample_features()
            return FeatureBatch(np.flatnonzero(reasons == ""), features[reasons == ""])

        indices, features = plan.scorer.cache.get_or_compute(
            (map_plan.feature_cache_key, tile), sample_cells
        )
        values = np.full(len(rows), np.nan, dtype=np.float32)
        batch_size = map_plan.limit_tile_size(MAX_BLOCK_COST) ** 2
        for start in range(0, len(indices), batch_size):
            check_cancelled()
            batch = slice(start, start + batch_size)
            prediction = plan.predict(FeatureBatch(indices[batch], features[batch]))
            values[prediction.indices] = prediction.bands[:, self.band_index]
        return values


def estimate_tile_cost(map_plan: MapPlan, tile: WebTile) -> int:
    """Return an upper bound on the cost of `tile`, which counts cells outside the land mask too."""
    return map_plan.plan.estimate_cost(len(locate_tile_pixels(tile, map_plan.stack.grid).rows))


def render_land_png(stack: Stack, tile: WebTile) -> bytes:
    """Draw the land mask of `stack` on `tile`."""
    pixels = locate_tile_pixels(tile, stack.grid)
    sample = stack.sample_points([], *stack.grid.get_cell_centres(pixels.rows, pixels.columns))
    land = Quantity("land", "the land mask", legend={1: "land"}, colours={1: (255, 250, 240)})
    values = np.where(sample.on_land, 1, np.nan).astype(np.float32)
    return ColourMap(land).render_png(pixels.map_cells_to_pixels(values))


def _parse_value_range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = 0
    if not -1e30 < low < high < 1e30:
        raise MaskSDMError(f"The span '{text}' is not a lower and a higher number, such as 0,0.5.")
    return low, high

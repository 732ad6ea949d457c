"""Summation of a map's tiles within a bbox or a polygon."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import shapely
import torch
from rasterio.windows import Window

from masksdm.app.config import ignore_limits
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.prediction.maps import MapPlan, get_grid_indices, plan_map
from masksdm.app.prediction.metadata import build_result_metadata
from masksdm.app.prediction.pipeline import run_pipeline
from masksdm.app.prediction.request import AreaRequest
from masksdm.app.prediction.zonal.accumulators import (
    ACCUMULATORS,
    MAX_OUT_OF_BOUNDS_FRACTION,
    AreaSums,
    Cells,
)
from masksdm.app.prediction.zonal.schemas import FAR_DISTANCE_KM, AreaSummary
from masksdm.app.progress import ProgressCallback, ignore_message
from masksdm.common import MaskSDMError, format_name_list
from masksdm.model.held_out import HeldOutPlots
from masksdm.rasters.geodesy import compute_cell_areas, create_proximity_test
from masksdm.rasters.grid import BoolArray, Coordinates
from masksdm.rasters.zonal import compute_coverage_fractions, estimate_off_grid_fraction


class _SummaryStages:
    """The reader and device stages of a summary's pipeline."""

    def __init__(self, map_plan: MapPlan, zone: shapely.Geometry | None) -> None:
        # A cell counts by the fraction that the zone covers, so the map itself is not clipped.
        self._map_plan, self._zone = replace(map_plan, polygon=None), zone
        self.accumulator = ACCUMULATORS[map_plan.plan.product_name](map_plan.plan)
        scorer = map_plan.plan.scorer
        selected_sets = [part.species_set for part in scorer.split_by_species_set()]
        self._proximity_tests = [
            _create_plot_proximity_test(entry.held_out if entry in selected_sets else None)
            for entry in scorer.model.species_sets
        ]

    def read_cells(self, window: Window) -> Cells | None:
        grid, (indices, features) = self._map_plan.stack.grid, self._map_plan.read_tile(window)
        if not len(indices):
            return None
        rows, columns = get_grid_indices(window, indices)
        areas = compute_cell_areas(grid, rows, columns)
        if self._zone is not None:
            areas = areas * compute_coverage_fractions(grid, rows, columns, self._zone)
        in_zone = areas > 0
        is_far = np.full((in_zone.sum(), len(self._proximity_tests)), np.nan)
        for index, is_near in enumerate(self._proximity_tests):
            if is_near:
                is_far[:, index] = ~is_near(*grid.get_cell_centres(rows[in_zone], columns[in_zone]))
        return Cells(*map(torch.from_numpy, (features[in_zone], areas[in_zone], is_far)))

    def sum_cells(self, cells: Cells | None) -> AreaSums:
        if cells is None:
            return {}
        plan, accumulator = self._map_plan.plan, self.accumulator
        cells = Cells(*(tensor.to(plan.scorer.backend.device) for tensor in cells))
        is_valid, is_out_of_bounds = plan.classify_rows(cells.features)
        valid, invalid = cells.select_rows(is_valid), cells.select_rows(~is_valid)
        counts = plan.bounds_check.count_by_variable(cells.features[is_out_of_bounds])
        return {
            "valid_area": valid.areas.sum(),
            "invalid_area": invalid.areas.sum(),
            "out_of_bounds_area": cells.areas[is_out_of_bounds].sum(),
            "out_of_bounds_counts": torch.from_numpy(counts),
            **accumulator.sum_valid_cells(valid),
            **(accumulator.sum_invalid_cells(invalid) if len(invalid.areas) else {}),
        }


def _create_plot_proximity_test(
    plots: HeldOutPlots | None,
) -> Callable[[Coordinates, Coordinates], BoolArray] | None:
    """Return a test of which cells are near a training plot, or None without their coordinates."""
    coordinates = plots.training_coordinates if plots else np.empty((0, 2))
    lon, lat = coordinates[~np.isnan(coordinates).any(axis=1)].T
    return create_proximity_test(lon, lat, FAR_DISTANCE_KM) if len(lon) else None


def compute_summary(
    request: AreaRequest,
    registry: ResourceRegistry,
    check_limits: Callable[[MapPlan], object] = ignore_limits,
    on_progress: ProgressCallback = ignore_message,
) -> AreaSummary:
    """Return the areas of each species' range or, with a baseline, of its change.

    `check_limits` is called before anything is fitted, and may raise to reject the request.
    """
    if request.product and request.product not in ACCUMULATORS:
        raise MaskSDMError(
            f"A summary is of {' or '.join(ACCUMULATORS)}, and not of {request.product}."
        )
    zone = request.compute_zone()
    default_product = "change" if "baseline" in request.product_options else "range"
    map_plan = plan_map(request, registry, check_limits, default_product)
    stages, sums = _SummaryStages(map_plan, zone), dict[str, torch.Tensor]()
    for _, tile_sums in run_pipeline(
        map_plan.tile_windows, stages.read_cells, stages.sum_cells, on_progress
    ):
        sums |= {key: sums.get(key, 0) + areas.cpu() for key, areas in tile_sums.items()}
    valid_area, invalid_area, out_of_bounds_area = (
        float(sums.pop(f"{name}_area", 0)) for name in ("valid", "invalid", "out_of_bounds")
    )
    if not valid_area + out_of_bounds_area:
        raise MaskSDMError("No cell in that area has a score. Choose an area with land.")
    fraction = out_of_bounds_area / (valid_area + invalid_area)
    map_plan.plan.report_out_of_bounds(
        sums.pop("out_of_bounds_counts").numpy(),
        f"{out_of_bounds_area:,.0f} km2 ({fraction:.1%} of the land)",
    )
    summary = AreaSummary(
        **build_result_metadata(map_plan.plan),
        land_km2=valid_area + invalid_area,
        not_assessed_km2=invalid_area,
        results=[
            stages.accumulator.build_result(species, {key: sums[key][..., index] for key in sums})
            for index, species in enumerate(map_plan.plan.bands.species)
        ],
    )
    if names := stages.accumulator.biased_names:
        summary.warnings.append(
            f"There is no net change for {format_name_list(names, limit=5)}: over "
            f"{MAX_OUT_OF_BOUNDS_FRACTION:.0%} of the present range leaves the training "
            "conditions, so the areas cover only the part that changes least. Train on plots from "
            "a wider range of conditions."
        )
    if zone is not None and (fraction := estimate_off_grid_fraction(map_plan.stack.grid, zone)):
        summary.warnings.append(
            f"About {max(fraction, 0.01):.0%} of the area lies off the stack, and is not counted."
        )
    return summary

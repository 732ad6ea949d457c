"""The delta method: a coarse scenario's change from its reference period, applied to a base stack.

The change is computed on the scenario's grid and then resampled, which preserves the base's detail.
"""

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from masksdm.common import MaskSDMError, format_name_list
from masksdm.rasters.alignment.warping import Warper
from masksdm.rasters.catalogue import MM, describe_difference, find_catalogue_entry
from masksdm.rasters.sources.source import Source
from masksdm.rasters.stack import Stack
from masksdm.rasters.validation.plausibility import ValueValidator

# Precipitation changes by a ratio. This is added to its numerator and denominator, because
# otherwise a change from 0.1 to 2 mm would be twentyfold.
DAMPING_MM = 5
# The inputs count as swapped if the future is this many times closer to the base than the present.
SWAP_RATIO = 5


class AnomalyWarper(Warper):
    """Produces a layer of `base` with the change from `present` to `future` applied.

    The change is a ratio for precipitation, and a difference for any other variable.
    """

    def __init__(self, future: Source, present: Source, base: Stack) -> None:
        _check_matching_sources(future, present)
        super().__init__(future, base.grid)
        self.validators.append(ValueValidator(present))
        self.present, self._base = present, base
        self._is_ratio = future.variable.units == MM

    def warp(self, window: Window) -> NDArray[np.float32]:
        """Return the changed layer on `window`, clipped to the variable's plausible range."""
        change = self._warp_stored_values(window).astype(np.float32)
        base_values = self._base.read_layer(self.source.variable.name, window)
        increment = (base_values + DAMPING_MM) * (change - 1) if self._is_ratio else change
        values, entry = base_values + increment, find_catalogue_entry(self.source.variable)
        return values.clip(entry.low, entry.high) if entry else values

    def compute_base_distances(self) -> NDArray[np.float64]:
        """Return the absolute summed differences of the future and the present from the base.

        The sums run over a sample of the tiles, and over the cells where all three have a value.
        """
        grid, sums = self.grid, np.zeros(2)
        warpers = Warper(self.source, grid), Warper(self.present, grid)
        for tile in list(grid.iterate_tiles())[:: max(1, grid.width * grid.height // 2**20)]:
            base_values = self._base.read_layer(self.source.variable.name, tile)
            differences = np.array([warper.warp(tile) - base_values for warper in warpers])
            sums += differences[:, ~np.isnan(differences).any(axis=0)].sum(axis=1, dtype=float)
        return np.abs(sums)

    def _read_source(self, window: Window) -> NDArray[np.floating]:
        """Return the change in `window` of the scenario's grid, which is what gets resampled."""
        future, present = (
            validator.read(window) * np.float64(validator.source.scale) + validator.source.offset
            for validator in self.validators
        )
        if self._is_ratio:
            return (future + DAMPING_MM) / (present + DAMPING_MM)
        return future - present


def create_anomaly_warpers(
    futures: list[Source], presents: list[Source], base: Stack
) -> list[AnomalyWarper]:
    """Return a warper for each of `futures`, paired by variable name with one of `presents`."""
    presents_by_name = {source.variable.name: source for source in presents}
    if unmatched_labels := [
        future.label for future in futures if future.variable.name not in presents_by_name
    ]:
        raise MaskSDMError(
            f"The present has no layer for {format_name_list(unmatched_labels, limit=3)}. "
            f"It has {format_name_list(presents_by_name)}. Give the matching present for every "
            "layer."
        )
    return [
        AnomalyWarper(future, presents_by_name[future.variable.name], base) for future in futures
    ]


def check_not_swapped(warpers: list[AnomalyWarper], base: Stack) -> None:
    """Raise `MaskSDMError` if most future layers are much closer to `base` than their presents.

    Swapped inputs would otherwise give a plausible map of a cooling climate.
    """
    future, present = np.transpose([warper.compute_base_distances() for warper in warpers])
    if (SWAP_RATIO * future < present).mean() > 0.5:
        raise MaskSDMError(
            f"The scenario {warpers[0].source.file_name} is much closer to '{base.name}' than its "
            f"present {warpers[0].present.file_name} is, so they seem swapped. Give the scenario "
            "first, and the present as --present."
        )


def _check_matching_sources(future: Source, present: Source) -> None:
    if future.variable.categorical:
        raise MaskSDMError(f"{future.label} is categorical, so it can't be applied as an anomaly.")
    if difference := describe_difference(future.variable, present.variable):
        raise MaskSDMError(
            f"{future.label} has {difference[0]}, but its present has {difference[1]}."
        )
    cell_transform = ~future.dataset.transform @ present.dataset.transform
    if (future.crs, future.dataset.shape) != (present.crs, present.dataset.shape) or (
        not cell_transform.almost_equals(cell_transform.identity(), 1e-4)
    ):
        raise MaskSDMError(
            f"{future.label} and its present, {present.file_name}, are on different grids, so "
            "their difference would include resampling error. Give the present on the scenario's "
            "grid."
        )

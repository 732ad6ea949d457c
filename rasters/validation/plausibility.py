"""Detection of undeclared fill values and of values that are implausible for their variable."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from masksdm.common import COMMON_FILL_VALUES, MAX_VALUE
from masksdm.rasters.catalogue import (
    CELSIUS,
    CatalogueEntry,
    find_catalogue_entry,
    get_soilgrids_edition,
)
from masksdm.rasters.grid import FloatArray, iterate_tiles
from masksdm.rasters.sources.source import Source
from masksdm.rasters.validation.issues import ValidationIssue

RASTER_FILL_VALUES = (*COMMON_FILL_VALUES, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
MAX_REPORTED_FILL_VALUES = 4
# A raster is sampled with this many windows along each axis, each this many cells wide.
SAMPLE_WINDOW_COUNT, SAMPLE_WINDOW_SIZE = 8, 32
# `scan_values` reads every cell of a raster of up to this size.
MAX_SCANNED_CELLS = 2**24

# Units that a file may use instead of the expected ones, with the converting scale and offset.
DECIMAL_CONVERSIONS = {
    "tenths": (0.1, 0.0),
    "hundredths": (0.01, 0.0),
    "units ten times larger": (10, 0.0),
}
FROM_TENTHS, FROM_KELVINS = (0.1, 0.0), (1, -273.15)
TEMPERATURE_CONVERSIONS = {
    "tenths of a degree, as WorldClim 1.4 does": FROM_TENTHS,
    "kelvins": FROM_KELVINS,
    "tenths of a kelvin, as CHELSA does": (0.1, -273.15),
}

# SoilGrids 2.0 stores these in hundredths of their conventional units, and the others in tenths.
STORED_IN_HUNDREDTHS = "bdod", "nitrogen"

MAX_RADIANS = {"slope": math.pi / 2, "aspect": 2 * math.pi}

RecipeKeys = dict[str, object]


class ValueValidator:
    """Accumulates statistics of a source's stored values, and diagnoses them.

    It inspects the values before resampling, which would blend a fill value into valid ones.

    Attributes:
        source: The validated source.
        entry: The catalogue entry that defines the plausible range, if the variable has one.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.entry = find_catalogue_entry(source.variable)
        self._minimum, self._maximum = math.inf, -math.inf
        self._fill_values: set[float] = set()
        self._outliers: set[float] = set()  # A few stored values outside the plausible range.
        self._has_integer_extremes = True

    def read(self, window: Window) -> FloatArray:
        """Return `source.read(window)`, and include those values in the statistics."""
        stored = self.source.read(window)
        self._update_statistics(stored)
        return stored

    def scan_values(self) -> "ValueValidator":
        """Read the source, or samples of a large one, without aligning it. Return `self`."""
        height, width = self.source.dataset.shape
        if height * width <= MAX_SCANNED_CELLS:
            for window in iterate_tiles(Window(0, 0, width, height), width):
                self.read(window)
        self.sample_full_extent()
        return self

    def sample_full_extent(self) -> None:
        """Update the statistics from small windows across the whole raster.

        The stack's bbox alone may hide wrong units: in Lapland, temperatures in tenths of a degree
        are within the plausible range for degrees.
        """
        height, width = self.source.dataset.shape
        row_step, column_step = (
            max(math.ceil(size / SAMPLE_WINDOW_COUNT), SAMPLE_WINDOW_SIZE)
            for size in (height, width)
        )
        for tile in iterate_tiles(Window(0, 0, width, height), column_step, row_step):
            window = Window(tile.col_off, tile.row_off, SAMPLE_WINDOW_SIZE, SAMPLE_WINDOW_SIZE)
            self.read(window.crop(height, width))

    def find_issue(self) -> ValidationIssue | None:
        """Return the issue with the values read so far, or None if they are plausible."""
        has_values = self._minimum <= self._maximum
        message, fix = self._diagnose_units(self.entry) if self.entry and has_values else ("", {})
        if fill_values := [float(f"{value:.10g}") for value in sorted(self._fill_values)]:
            nodata = self._extend_nodata(fill_values)
            message = (
                f"{self.source.label} contains "
                f"{' and '.join(f'{value:.10g}' for value in fill_values)}, which may be an "
                f"undeclared fill value. Set nodata = {nodata} for this layer in a recipe, or "
                f"nodata = nan if it is a real value. {message}"
            )
            fix = fix | {"nodata": nodata}
        return ValidationIssue(message.strip(), self.source.recipe, fix) if message else None

    def get_value_range(self, scale: float, offset: float) -> list[float]:
        """Return the minimum and maximum after `scale` and `offset`, excluding fill values."""
        return sorted(extreme * scale + offset for extreme in (self._minimum, self._maximum))

    def _update_statistics(self, stored: FloatArray) -> None:
        while not np.isnan(stored).all():
            extremes = float(np.nanmin(stored)), float(np.nanmax(stored))
            fill_values = [value for value in extremes if self._is_fill_value(value, stored.dtype)]
            if not fill_values:
                self._update_range(stored, extremes)
                return
            free_slot_count = max(0, MAX_REPORTED_FILL_VALUES - len(self._fill_values))
            self._fill_values.update(fill_values[:free_slot_count])
            stored = stored[~np.isin(stored, fill_values) & ~(np.abs(stored) > MAX_VALUE)]

    def _update_range(self, stored: FloatArray, extremes: tuple[float, float]) -> None:
        self._minimum = min(self._minimum, extremes[0])
        self._maximum = max(self._maximum, extremes[1])
        self._has_integer_extremes &= all(value.is_integer() for value in extremes)
        entry, scale, offset = self.entry, self.source.scale, self.source.offset
        if entry and len(self._outliers) < 2 and not self._is_in_range(entry, scale, offset):
            values = stored * scale + offset
            outliers = stored[(values < entry.low) | (values > entry.high)]
            self._outliers.update(np.unique(outliers)[:2].tolist())

    def _extend_nodata(self, fill_values: list[float]) -> float | list[float]:
        """Return the value of a `nodata` key that adds `fill_values` to those in the recipe."""
        values = [
            value
            for value in (*self.source.recipe.nodata_values, *fill_values)
            if not math.isnan(value)
        ]
        return values if len(values) > 1 else values[0]

    def _is_fill_value(self, value: float, dtype: np.dtype[np.floating]) -> bool:
        is_common = any(value == dtype.type(fill_value) for fill_value in RASTER_FILL_VALUES)
        is_declared_valid = any(map(math.isnan, self.source.recipe.nodata_values))
        return (is_common and not is_declared_valid) or abs(value) > MAX_VALUE

    def _is_in_range(self, entry: CatalogueEntry, scale: float, offset: float) -> bool:
        low, high = self.get_value_range(scale, offset)
        tolerance = 1e-6 * (entry.high - entry.low)
        return entry.low - tolerance <= low and high <= entry.high + tolerance

    def _diagnose_units(self, entry: CatalogueEntry) -> tuple[str, RecipeKeys]:
        """Return a message and a fix. Both are empty if the units appear to be correct."""
        source = self.source
        low, high = self.get_value_range(source.scale, source.offset)
        summary = f"{source.label} ranges from {low:g} to {high:g}, but {entry.range_description}."
        if not self._is_in_range(entry, source.scale, source.offset):
            remedies = self._list_remedies(entry)
            if not remedies:
                return (
                    f'{summary} In a recipe, set its scale and offset, or units = "..." if it is '
                    "in other units, such as feet or percent."
                ), {}
            fixes = list(remedies.values())
            # 280 may be kelvins or tenths of a degree. Only integer values indicate the latter.
            is_ambiguous = not self._has_integer_extremes and all(
                self._create_scale_fix(*conversion) in fixes
                for conversion in (FROM_TENTHS, FROM_KELVINS)
            )
            message = f"{summary} For this layer in a recipe, set {', or '.join(remedies)}."
            return message, {} if is_ambiguous else fixes[0]
        if source.recipe.units is not None or source.recipe.scale is not None:
            return "", {}
        if 0 < high <= 1.001 * MAX_RADIANS.get(entry.name, 0):
            return (
                f"{summary} Values so small suggest radians. In a recipe, set scale = "
                f'{math.degrees(1):.6f} if they are, or units = "degrees" if they are not.'
            ), {}
        if (threshold := entry.small_value_threshold) is not None and high <= threshold:
            is_tenfold = 10 * self._maximum > threshold and entry.name not in STORED_IN_HUNDREDTHS
            scale = 10 if is_tenfold else 100
            return (
                f"{summary} Values so small suggest other units. In a recipe, set scale = {scale} "
                f'if that converts them, or units = "{entry.units}" if they are correct.'
            ), {"scale": scale}
        is_packed = np.issubdtype(source.dataset.dtypes[source.band - 1], np.integer)
        if source.file_name.lower().startswith("chelsa") and is_packed and source.scale == 1:
            return (
                f"{source.label} contains CHELSA's packed integers, but has no scale tag. "
                "Set scale = 0.1 for this layer in a recipe, or scale = 1 if they are correct."
            ), {"scale": 0.1}
        return "", {}

    def _list_remedies(self, entry: CatalogueEntry) -> dict[str, RecipeKeys]:
        """Return the fixes that bring the values into range, by description, likeliest first."""
        remedies: dict[str, RecipeKeys] = {}
        if len(self._outliers) == 1 and self._minimum < self._maximum:
            [outlier] = self._outliers
            remedies[f"nodata = {outlier:.10g} if that marks missing values"] = {
                "nodata": self._extend_nodata([outlier])
            }
        # The usual alternative units of topography are not powers of ten.
        if entry.group == "topography":
            return remedies
        conversions = TEMPERATURE_CONVERSIONS if entry.units == CELSIUS else DECIMAL_CONVERSIONS
        for units, (scale, offset) in conversions.items():
            if self._is_in_range(entry, scale, offset):
                fix = self._create_scale_fix(scale, offset)
                assignments = " and ".join(f"{key} = {value}" for key, value in fix.items())
                remedies[f"{assignments} if it stores {units}"] = fix
        return remedies

    def _create_scale_fix(self, scale: float, offset: float) -> RecipeKeys:
        return {"scale": scale} | ({"offset": offset} if offset or self.source.offset else {})


def collect_issues(validators: Sequence[ValueValidator]) -> list[ValidationIssue]:
    """Return the issues of `validators`, including those that only related files reveal.

    A layer in the wrong units can have plausible values: temperatures in tenths of a degree in
    Lapland, or organic carbon anywhere. If another file of the same series needs the scale of a
    different edition, the layer is reported with that edition's scale too.
    """
    issues = {validator: issue for validator in validators if (issue := validator.find_issue())}
    rescaled_labels = {
        _get_series_key(validator.source): validator.source.label
        for validator, issue in issues.items()
        if (scale := _get_edition_scale(validator)) and issue.fix.get("scale") == scale
        if "offset" not in issue.fix
    }
    for validator in validators:
        scale, recipe = _get_edition_scale(validator), validator.source.recipe
        issue = issues.get(validator, ValidationIssue("", recipe, {}))
        has_scale = "scale" in issue.fix or recipe.scale is not None or recipe.units is not None
        related_layer_label = rescaled_labels.get(_get_series_key(validator.source))
        if scale and related_layer_label and not has_scale:
            message = (
                f"{issue.message} {validator.source.label} needs scale = {scale} if it comes from "
                f"the same data set as {related_layer_label}."
            )
            issues[validator] = ValidationIssue(
                message.strip(), recipe, {**issue.fix, "scale": scale}
            )
    return list(issues.values())


def _get_edition_scale(validator: ValueValidator) -> float | None:
    """Return the scale that converts WorldClim 1.4, or SoilGrids 2.0 in conventional units."""
    if (entry := validator.entry) is None or validator.source.scale != 1:
        return None
    if get_soilgrids_edition(entry.name) == "2.0":
        return 100 if entry.name in STORED_IN_HUNDREDTHS else 10
    return 0.1 if entry.units == CELSIUS or entry.name == "bio_4" else None


def _get_series_key(source: Source) -> tuple[Path, str, str]:
    """Return a key that is equal for files whose paths differ only in the variable's name."""
    variable_letters, file_letters = (
        re.sub(r"[^a-z]", "", name.lower()) for name in (source.variable.name, source.file_name)
    )
    return (
        Path(source.recipe.path).parent,
        file_letters.replace(variable_letters, ""),
        source.variable.group,
    )

"""Assembly of model inputs from a stack's layers, coordinates and a location encoder."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from masksdm.common import LOCATION, SATCLIP, MaskSDMError, Variable, get_column_ranges
from masksdm.model.checkpoint import TrainedVariable
from masksdm.model.nn.satclip import SatCLIP
from masksdm.rasters.catalogue import find_catalogue_entry
from masksdm.rasters.grid import Coordinates
from masksdm.rasters.stack import Stack

if TYPE_CHECKING:  # It imports pandas, which a map does not need.
    from masksdm.app.inputs.points import Points


@dataclass(frozen=True)
class FeatureSource:
    """Everything that supplies variable values for a location, in training and in prediction."""

    stack: Stack | None
    satclip: SatCLIP | None = None
    rejected_layers: Collection[str] = ()

    @cached_property
    def layers(self) -> set[str]:
        """The names of the stack's usable layers."""
        return {*(self.stack.layers if self.stack else ())} - {*self.rejected_layers}

    @property
    def needs_coordinates(self) -> bool:
        """Whether any value is looked up or computed from coordinates."""
        return bool(self.stack or self.satclip)

    @property
    def coordinate_variables(self) -> set[str]:
        """The names of the variables that follow from coordinates alone."""
        return {*LOCATION, *([SATCLIP] if self.satclip else [])}

    def assemble_features(
        self,
        variables: Sequence[Variable],
        lon: Coordinates,
        lat: Coordinates,
        read_layer: Callable[[str], NDArray[np.float32]],
    ) -> NDArray[np.float32]:
        """Return features (row_count, column_count), with NaN for variables that have no source.

        `read_layer` returns the named layer's values at the same rows as `lon` and `lat`.
        """
        features = np.full((len(lon), sum(v.size for v in variables)), np.nan, dtype=np.float32)
        for variable, columns in zip(variables, get_column_ranges(variables).values(), strict=True):
            if variable.name in LOCATION:
                features[:, columns.start] = (lon, lat)[LOCATION.index(variable.name)]
            elif variable.name == SATCLIP and self.satclip:
                features[:, columns.start : columns.stop] = self.satclip(lon, lat)
            elif variable.name in self.layers:
                features[:, columns.start : columns.stop] = read_layer(variable.name)[:, None]
        return features


def compute_missing_mask(variables: Sequence[Variable], features: torch.Tensor) -> torch.Tensor:
    """Return which variables the network masks in each row, shape (row_count, variable_count).

    It masks NaN, a class that did not occur in training, and a vector with any NaN component.
    `variables` must be in the model's order, in which vectors come last.
    """
    missing_mask = features[:, : len(variables)].isnan()
    for index, columns in enumerate(get_column_ranges(variables).values()):
        if (classes := variables[index].classes) is not None:
            codes = features[:, columns.start]
            missing_mask[:, index] = ~torch.isin(codes, features.new_tensor(classes))
        elif len(columns) > 1:
            missing_mask[:, index] = features[:, columns.start : columns.stop].isnan().any(dim=1)
    return missing_mask


def sample_point_features(
    points: "Points",
    variables: Sequence[Variable],
    source: FeatureSource,
    required_names: Collection[str],
) -> tuple[NDArray[np.float32], NDArray[np.str_]]:
    """Return the points' features, and for each point the reason why it can't be scored, or "".

    Values supplied with a point override those of `source`. A point outside the stack's land mask
    can be scored only if it supplies every variable in `required_names`.
    """
    lon, lat = (np.where(points.is_valid, axis, np.nan) for axis in (points.lon, points.lat))
    reasons, layers = np.full(len(points), ""), {}
    if source.stack:
        names = [variable.name for variable in variables if variable.name in source.layers]
        sample = source.stack.sample_points(names, lon, lat)
        layers = dict(zip(names, sample.values.T, strict=True))
        reasons = np.select(
            [np.isnan(points.lon + points.lat), ~points.is_valid, ~sample.on_grid, ~sample.on_land],
            [
                "no coordinates",
                "coordinates are not longitude and latitude",
                "off the stack",
                "outside the land mask",
            ],
            "",
        )
    features = source.assemble_features(variables, lon, lat, layers.__getitem__)

    supplies_any = np.zeros(len(points), dtype=bool)
    for variable, columns in zip(variables, get_column_ranges(variables).values(), strict=True):
        if supplied := points.supplied.get(variable.name):
            _check_supplied_range(variable, supplied.values)
            rows = supplied.is_supplied
            features[rows, columns.start : columns.stop] = supplied.values[rows]
            supplies_any |= ~np.isnan(supplied.values[:, 0])
    missing_mask = compute_missing_mask(variables, torch.from_numpy(features)).numpy()
    has_all_required = ~missing_mask[:, [v.name in required_names for v in variables]].any(axis=1)
    reasons[supplies_any & has_all_required] = ""
    return features, np.where(
        (reasons == "") & missing_mask.all(axis=1), "no value for any chosen variable", reasons
    )


def _check_supplied_range(variable: Variable, values: NDArray[np.float64]) -> None:
    """Reject values that are physically impossible for a catalogued variable."""
    if (entry := find_catalogue_entry(variable)) is None:
        return
    low, high = entry.low, entry.high
    units_remedy = f", or state other units with --units {variable.name}=UNITS"
    if isinstance(variable, TrainedVariable):
        low, high = min(low, variable.percentiles[0]), max(high, variable.percentiles[-1])
        units_remedy = ""
    is_outside = (values.astype(np.float32) < low) | (values.astype(np.float32) > high)
    if is_outside.any():
        row = int(is_outside.argmax())
        raise MaskSDMError(
            f"{variable.name} is {values[row, 0]:g} for point {row + 1}, but "
            f"{entry.range_description}. Convert it, or leave it empty if it marks a missing "
            f"value{units_remedy}."
        )

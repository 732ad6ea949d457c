"""Scenarios: stacks that replace some layers of a base stack and inherit the others."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from masksdm.common import MaskSDMError, format_name_list
from masksdm.rasters.alignment.anomaly import AnomalyWarper, check_not_swapped
from masksdm.rasters.alignment.warping import Warper
from masksdm.rasters.catalogue import CELSIUS, describe_difference
from masksdm.rasters.sources.recipe import Recipe
from masksdm.rasters.sources.source import Source, compute_cell_size
from masksdm.rasters.stack import Stack, get_base_layer_name, get_layer_file_name, open_layer_file

# A source counts as coarser than the base if its cells are more than 1.5 times as wide.
MIN_COARSENING = 1 / 1.5
# A layer whose mean changes by a larger factor is probably in other units.
MAX_MEAN_RATIO = 5


def check_scenario(
    base: Stack, recipe: Recipe, warpers: Sequence[Warper], output_directory: Path
) -> None:
    """Raise `MaskSDMError` unless the layers of `warpers` can replace those of `base`."""
    if output_directory.resolve() == base.path.resolve():
        raise MaskSDMError(
            f"The scenario would replace its base, {output_directory}. Choose another --out."
        )
    if base.scenario:
        raise MaskSDMError(f"'{base.name}' is a scenario itself. Give its base as --base.")
    if keys := [key for key in ("bbox", "crs", "resolution", "land") if getattr(recipe, key)]:
        raise MaskSDMError(
            f"A scenario has its base's grid and land mask. Omit {format_name_list(keys)}."
        )
    for warper in warpers:
        _check_replacement(base, warper)
    if anomaly_warpers := [warper for warper in warpers if isinstance(warper, AnomalyWarper)]:
        check_not_swapped(anomaly_warpers, base)


def _check_replacement(base: Stack, warper: Warper) -> None:
    source = warper.source
    if (layer := base.layers.get(source.variable.name)) is None:
        raise MaskSDMError(
            f"{source.label} replaces no layer of '{base.name}', which has "
            f"{format_name_list(base.layers)}. Give it one of those names in a recipe, or omit it."
        )
    if difference := describe_difference(source.variable, layer):
        raise MaskSDMError(
            f"{source.label} has {difference[0]}, but '{base.name}' has {difference[1]}. Make "
            "them match in a recipe."
        )
    # No detail is lost if the base's layer was itself aligned from an equally coarse source.
    keeps_detail = isinstance(warper, AnomalyWarper) or (
        source.crs.to_string() == layer.source_crs
        and max(layer.source_resolution) / max(compute_cell_size(source)) >= MIN_COARSENING
    )
    if warper.coarsening < MIN_COARSENING and not keeps_detail:
        raise MaskSDMError(
            f"{source.label} has cells {1 / warper.coarsening:.2g} times as wide as those of "
            f"'{base.name}', so lost detail would look like change. Give the matching present on "
            "the scenario's grid as --present, and their difference is applied to the base."
        )


def copy_base_layers(base: Stack, replaced_names: list[str], directory: Path) -> None:
    """Copy every layer of `base` to the scenario in `directory`.

    Replaced layers are copied under their base layer names, because models are checked for
    compatibility against the base's values.
    """
    for name in base.layers:
        copy_name = get_base_layer_name(name) if name in replaced_names else name
        shutil.copyfile(
            base.path / get_layer_file_name(name), directory / get_layer_file_name(copy_name)
        )


def compare_layer_means(base: Stack, source: Source, directory: Path) -> tuple[float, float]:
    """Return the mean of a replaced layer in `base` and in the scenario in `directory`.

    The means are over the cells where both have a value.

    Raises:
        MaskSDMError: The ratio of the means suggests that `source` is in other units.
    """
    variable, sums, cell_count = source.variable, np.zeros(2), 0
    with open_layer_file(directory, variable.name) as dataset:
        for tile in base.grid.iterate_tiles():
            pairs = np.array([base.read_layer(variable.name, tile), dataset.read(1, window=tile)])
            pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
            sums += pairs.sum(axis=1, dtype=float)
            cell_count += pairs.shape[1]
    base_mean, scenario_mean = (sums / max(cell_count, 1)).tolist()
    is_ratio_scale = not variable.categorical and variable.units != CELSIUS
    smaller, larger = sorted((base_mean, scenario_mean))
    if is_ratio_scale and source.recipe.scale is None and 0 < MAX_MEAN_RATIO * smaller < larger:
        raise MaskSDMError(
            f"{source.label} averages {scenario_mean:.5g}, against {base_mean:.5g} in "
            f"'{base.name}', which suggests other units. In a recipe, set the scale that converts "
            "it, or scale = 1 if it is correct."
        )
    return base_mean, scenario_mean

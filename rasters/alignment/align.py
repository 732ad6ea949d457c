"""Alignment of input rasters into a stack."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from masksdm.common import MaskSDMError, format_name_list, normalize_variable_name
from masksdm.rasters.alignment.anomaly import create_anomaly_warpers
from masksdm.rasters.alignment.scenario import check_scenario, compare_layer_means, copy_base_layers
from masksdm.rasters.alignment.target_grid import create_target_grid
from masksdm.rasters.alignment.warping import Warper
from masksdm.rasters.grid import BoolArray, Grid
from masksdm.rasters.sources.recipe import Recipe
from masksdm.rasters.sources.source import Source, compute_cell_size, mark_categorical, open_sources
from masksdm.rasters.sources.terrain import derive_terrain_source
from masksdm.rasters.stack import (
    LAND_MASK_NAME,
    STACK_FORMAT,
    Layer,
    Scenario,
    Stack,
    build_manifest_content,
    get_layer_file_name,
    open_layer_file,
)
from masksdm.rasters.validation.consistency import check_climate_consistency
from masksdm.rasters.validation.issues import raise_for_issues
from masksdm.rasters.validation.plausibility import collect_issues
from masksdm.rasters.writers.geotiff import create_geotiff

# The number of columns that are aligned at a time. Most sources are stored in whole rows.
BLOCK_WIDTH = 4096
# The value of a recipe's `land` that makes a cell land if any layer has a value in it.
ANY_LAYER = "any"

# Computes a tile's land mask from its window and its layers' validity masks, which have the shape
# (layer_count, row_count, column_count).
LandRule = Callable[[Window, BoolArray], BoolArray]


@dataclass(frozen=True)
class AlignmentResult:
    """The statistics of an aligned stack.

    Attributes:
        grid: The stack's grid.
        layers: The stack's layers, including inherited ones.
        replaced_means: For a scenario, each replaced layer's mean in the base and in the scenario.
        land_description: The condition under which a cell is land, as a clause for a message.
        land_cell_count: The number of land cells.
        coverage: For each layer, the fraction of the land cells in which it has a value.
    """

    grid: Grid
    layers: list[Layer]
    replaced_means: dict[str, tuple[float, float]]
    land_description: str
    land_cell_count: int
    coverage: dict[str, float]


def align_stack(
    recipe: Recipe,
    output_directory: Path,
    *,
    base: Stack | None = None,
    overwrite: bool = False,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> AlignmentResult:
    """Resample the layers of `recipe` to one grid, validate them, and store them as a stack.

    Args:
        recipe: The input rasters and the target grid.
        output_directory: The stack to create. It is written atomically.
        base: If it is given, the result is a scenario of this stack.
        overwrite: Whether an existing stack in `output_directory` may be replaced.
        on_progress: Receives the fraction of the work that was completed since its last call.

    Raises:
        LayerValidationError: Layers have issues that recipe keys can fix. It lists all of them.
        MaskSDMError: Any other input is invalid.
    """
    with ExitStack() as files:
        sources = _open_recipe_sources(recipe, base, files)
        grid = base.grid if base else create_target_grid(recipe, sources[0])
        presents = open_sources(recipe.present, recipe.fixes, files)
        warpers = _create_warpers(sources, presents, grid, base)
        layers = {warper.source.variable.name: _describe_layer(warper) for warper in warpers}
        description, scenario, means = recipe.description or None, None, {}
        if base:
            check_scenario(base, recipe, warpers, output_directory)
            scenario = Scenario(base.name, base.fingerprint, list(layers), bool(presents))
            layers, description = base.layers | layers, description or base.description
        land_description, land_rule = _select_land_rule(recipe, list(layers), base)
        content = build_manifest_content(grid, list(layers.values()), description, scenario)
        with STACK_FORMAT.write_directory(
            output_directory, content, overwrite=overwrite
        ) as directory:
            _write_layers(directory, warpers, on_progress)
            check_climate_consistency(sources, directory, grid)
            if base:
                means = {
                    source.variable.name: compare_layer_means(base, source, directory)
                    for source in sources
                }
                copy_base_layers(base, list(means), directory)
            land_cell_count, valid_counts = _write_land_mask(
                directory, grid, list(layers), land_rule
            )
            if empty_names := [name for name, count in valid_counts.items() if not count]:
                raise MaskSDMError(
                    f"{empty_names[0]} has no value on the land, where {land_description}. Check "
                    "its CRS and extent, or omit it."
                )
    return AlignmentResult(
        grid=grid,
        layers=list(layers.values()),
        replaced_means=means,
        land_description=land_description,
        land_cell_count=land_cell_count,
        coverage={name: count / land_cell_count for name, count in valid_counts.items()},
    )


def _open_recipe_sources(recipe: Recipe, base: Stack | None, files: ExitStack) -> list[Source]:
    """Return the sources of the recipe's layers, followed by the derived ones."""
    sources = open_sources(recipe.layers, recipe.fixes, files)
    inherited_categorical_names = [
        name
        for name in (source.variable.name for source in sources)
        if base and name in base.layers and base.layers[name].categorical
    ]
    sources = mark_categorical(sources, recipe.categorical + inherited_categorical_names)
    return sources + [derive_terrain_source(name, sources) for name in dict.fromkeys(recipe.derive)]


def _create_warpers(
    sources: list[Source], presents: list[Source], grid: Grid, base: Stack | None
) -> Sequence[Warper]:
    if not presents:
        return [Warper(source, grid) for source in sources]
    if not base:
        raise MaskSDMError("A present belongs to a scenario. Give its --base too.")
    return create_anomaly_warpers(sources, presents, base)


def _select_land_rule(recipe: Recipe, names: list[str], base: Stack | None) -> tuple[str, LandRule]:
    """Return the description and the rule of the land mask, for the layers called `names`."""
    if base:
        return f"'{base.name}' has land", lambda tile, is_valid: base.read_land_mask(tile)
    name = normalize_variable_name(recipe.land or names[0])
    if name in names:
        return f"{name} has a value", lambda tile, is_valid: is_valid[names.index(name)]
    if name == ANY_LAYER:
        return "any layer has a value", lambda tile, is_valid: np.any(is_valid, axis=0)
    raise MaskSDMError(
        f"No layer is called '{recipe.land}'. For the land mask, name {ANY_LAYER} or one of: "
        f"{format_name_list(names)}."
    )


def _describe_layer(warper: Warper) -> Layer:
    source = warper.source
    return Layer(
        **asdict(source.variable),
        source=source.file_name,
        source_crs=source.crs.to_string(),
        source_resolution=compute_cell_size(source),
        resampling=warper.resampling.name,
    )


def _write_layers(
    directory: Path, warpers: Sequence[Warper], on_progress: Callable[[float], object]
) -> None:
    """Write and validate each layer.

    After the first issue, the remaining sources are only scanned, so that one error lists all
    issues and fixes.
    """
    for index, warper in enumerate(warpers):
        has_values = _write_layer(
            directory, warper, lambda fraction: on_progress(fraction / len(warpers))
        )
        for validator in warper.validators:
            if validator.entry:
                validator.sample_full_extent()
        if collect_issues(warper.validators):
            validators = [
                validator if other_index <= index else validator.scan_values()
                for other_index, other in enumerate(warpers)
                for validator in other.validators
            ]
            raise_for_issues(collect_issues(validators))
        if not has_values:
            raise MaskSDMError(
                f"{warper.source.label} has no value anywhere on the stack's grid. Check its CRS "
                "and extent, or omit it."
            )


def _write_layer(directory: Path, warper: Warper, on_progress: Callable[[float], object]) -> bool:
    """Write one layer, and return whether any of its cells has a value."""
    grid, variable, has_values = warper.grid, warper.source.variable, False
    with create_geotiff(directory / get_layer_file_name(variable.name), grid) as dataset:
        dataset.descriptions, dataset.units = (variable.name,), (variable.units or "",)
        for window in grid.iterate_tiles(BLOCK_WIDTH):
            values = warper.warp(window)
            has_values = has_values or not np.isnan(values).all()
            dataset.write(values, 1, window=window)
            on_progress(window.width * window.height / (grid.width * grid.height))
    return has_values


def _write_land_mask(
    directory: Path, grid: Grid, names: list[str], land_rule: LandRule
) -> tuple[int, dict[str, int]]:
    """Write the land mask. Return the land cell count, and each layer's valid land cell count."""
    land_cell_count, valid_counts = 0, np.zeros(len(names), dtype=int)
    mask_path = directory / get_layer_file_name(LAND_MASK_NAME)
    with create_geotiff(mask_path, grid, dtype="uint8", nodata=None) as mask, ExitStack() as files:
        datasets = [files.enter_context(open_layer_file(directory, name)) for name in names]
        for tile in grid.iterate_tiles():
            is_valid = np.array([~np.isnan(dataset.read(1, window=tile)) for dataset in datasets])
            is_land = land_rule(tile, is_valid)
            mask.write(is_land.astype(np.uint8), 1, window=tile)
            land_cell_count += int(is_land.sum())
            valid_counts += (is_valid & is_land).sum(axis=(1, 2))
    return land_cell_count, dict(zip(names, valid_counts.tolist(), strict=True))

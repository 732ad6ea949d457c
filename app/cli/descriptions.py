"""The text that `inspect` prints, as one section of lines for each input."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from math import isfinite
from pathlib import Path

from masksdm.app.inference.added_species import UNFITTED_VARIABLES_KEY, describe_unfitted_variables
from masksdm.app.inference.compatibility import explain_unavailability
from masksdm.app.inference.resources import ResourceRegistry
from masksdm.app.inputs.points import (
    Points,
    detect_swapped_coordinates,
    read_coordinates,
    resolve_coordinate_columns,
)
from masksdm.app.inputs.tables.reader import read_table
from masksdm.app.inputs.tables.table import LATITUDE, LONGITUDE, PLOT_ID, SPECIES, Table
from masksdm.app.prediction.plan import create_plan
from masksdm.app.prediction.request import PredictionRequest
from masksdm.app.surveys.occurrences import read_taxa
from masksdm.app.surveys.status import read_presence_mask
from masksdm.app.surveys.wide import read_wide_presences
from masksdm.common import (
    LOCATION,
    MaskSDMError,
    format_name_list,
    format_table,
    read_artifact_kind,
)
from masksdm.model.checkpoint import Model, SpeciesSet
from masksdm.rasters.catalogue import CATALOGUE
from masksdm.rasters.sources.discovery import contains_rasters
from masksdm.rasters.sources.recipe import Recipe, create_recipe, read_recipe
from masksdm.rasters.sources.source import compute_cell_size, open_sources
from masksdm.rasters.stack import Stack
from masksdm.rasters.validation.issues import LayerValidationError, raise_for_issues
from masksdm.rasters.validation.plausibility import ValueValidator, collect_issues

TABLE_COLUMNS = *PLOT_ID, *SPECIES, *LONGITUDE, *LATITUDE, *CATALOGUE
# The empty alternative matches a file without an extension.
TABLE_SUFFIX_PATTERN = re.compile(r"|\.(csv|tsv|txt|tab|gz|xlsx?|(geo)?(parquet|json)|gpkg|shp)")


def describe_paths(
    paths: Sequence[str], model_paths: Sequence[str], stack_paths: Sequence[str], crs: str | None
) -> Iterator[Iterator[str]]:
    """Yield a section for each input, and one for each pair of a model and a stack.

    Args:
        paths: Files, directories and patterns, whose kinds are detected.
        model_paths: Further models.
        stack_paths: Further stacks.
        crs: The CRS of the tables' coordinates.
    """

    def select_paths(kind: str) -> list[str]:
        return [path for path in paths if _detect_kind(Path(path)) == kind]

    models = [Model(Path(path)) for path in (*select_paths("model"), *model_paths)]
    stacks = [Stack(Path(path)) for path in (*select_paths("stack"), *stack_paths)]
    yield from (*map(describe_model, models), *map(describe_stack, stacks))
    for path in select_paths("table"):
        yield describe_table(read_table(Path(path), TABLE_COLUMNS), crs, next(iter(stacks), None))
    yield from (describe_rasters(read_recipe(Path(path))) for path in select_paths("recipe"))
    if raster_paths := select_paths("raster"):
        yield _describe_raster_paths(raster_paths)
    yield from (describe_compatibility(model, stack) for model in models for stack in stacks)


def _detect_kind(path: Path) -> str:
    suffix = path.suffix.lower()
    if path.is_file() and (
        not contains_rasters(path) if suffix == ".zip" else TABLE_SUFFIX_PATTERN.fullmatch(suffix)
    ):
        return "table"
    return read_artifact_kind(path) or ("recipe" if suffix == ".toml" else "raster")


def describe_stack(stack: Stack) -> Iterator[str]:
    """Describe a stack's grid, scenario and layers."""
    yield f"The stack '{stack.name}', with the fingerprint {stack.fingerprint}."
    yield from filter(None, [stack.description])
    yield (
        f"It has {stack.grid}.\n"
        f"About {stack.estimate_land_cell_count(stack.grid.full_window):,} are land."
    )
    if stack.scenario:
        yield (
            f"A scenario of '{stack.scenario.base}', which replaces "
            f"{format_name_list(stack.replaced_layers)}."
        )
    yield format_table(
        [("layer", "group", "units", "source")]
        + [
            (layer.name, layer.group, layer.units_label, layer.source)
            for layer in stack.layers.values()
        ]
    )


def describe_model(model: Model) -> Iterator[str]:
    """Describe a model's architecture, species and variables."""
    card, engine = model.card, model.engine
    yield f"The model '{model.name}', with the fingerprint {model.fingerprint}."
    yield from filter(None, [card.description])
    yield (f"Encoder: {engine.architecture.encoder}, with {engine.member_count} member(s).")
    for species_set in model.species_sets:
        yield from _describe_species_set(model, species_set)
    yield format_table(
        [("variable", "group", "units", "in training")]
        + [
            (
                variable.name,
                variable.group,
                variable.units_label,
                f"{variable.percentiles[0]:g} to {variable.percentiles[-1]:g}",
            )
            for variable in card.variables
        ]
    )


def _describe_species_set(model: Model, species_set: SpeciesSet) -> Iterator[str]:
    names = [model.card.species[index].name for index in species_set.indices]
    kind = "added species" if species_set.indices.start else "species"
    training, split = species_set.training, species_set.training.get("split", {})
    absences = species_set.background or "surveyed"
    if site_count := training.get("model_sites"):
        absences = f"{site_count:,} of the model's own plots, and {absences}"
    yield f"{len(names):,} {kind}: {format_name_list(names, limit=10)}."
    yield f"  Absences: {absences}."
    if "folds" in split:
        yield f"  Cross-validated in {split['folds']} folds by {split['method']}."
    elif split:
        yield f"  Split into training, validation and test plots by {split['method']}."
    yield f"  Held-out plots: {'kept' if species_set.held_out else 'removed'}."
    for warning in describe_unfitted_variables(training.get(UNFITTED_VARIABLES_KEY, {})):
        yield f"  {warning}"


def describe_compatibility(model: Model, stack: Stack) -> Iterator[str]:
    """Describe the variables that a map uses by default.

    Raises:
        MaskSDMError: If such a map would be rejected, or one of the stack's layers would be.
    """
    subject = f"The model '{model.name}' and the stack '{stack.name}'"
    try:
        plan = create_plan(PredictionRequest.from_options(), ResourceRegistry([model]), [stack])
    except MaskSDMError as error:
        raise MaskSDMError(f"{subject} are incompatible. {error}") from error
    reasons = {
        name: reason
        for name, variable in model.variables.items()
        if (reason := explain_unavailability(variable, model, stack))
    }
    if rejections := [reason for name, reason in reasons.items() if name in stack.layers]:
        raise MaskSDMError(
            "\n".join([f"{subject} are incompatible in {len(rejections)} layer(s).", *rejections])
        )
    yield f"{subject} are compatible. A map uses {plan.selection.describe_groups()}."
    for label, names in {
        "Variables that the stack lacks, which are masked": list(reasons),
        "Layers that the model doesn't use": [
            name for name in stack.layers if name not in model.variables
        ],
        "Not checked, because they cover too few held-out plots": plan.unchecked_layers,
    }.items():
        if names:
            yield f"{label}: {format_name_list(names)}."
    yield from (f"Warning: {warning}" for warning in plan.warnings)


def describe_rasters(recipe: Recipe) -> Iterator[str]:
    """Describe each layer of `recipe`. The value range of a large file is from samples.

    Raises:
        LayerValidationError: If `align` would reject a layer by itself.
    """
    with ExitStack() as open_files:
        sources = open_sources(recipe.layers, recipe.fixes, open_files)
        validators = [ValueValidator(source).scan_values() for source in sources]
        rows = [("layer", "group", "units", "values", "cells", "cell size", "CRS", "source")]
        for validator, source in zip(validators, sources, strict=True):
            minimum, maximum = validator.get_value_range(source.scale, source.offset)
            variable, crs = source.variable, source.crs
            rows.append(
                (
                    variable.name,
                    variable.group,
                    variable.units_label,
                    f"{minimum:g} to {maximum:g}" if isfinite(minimum) else "none",
                    f"{source.dataset.width} x {source.dataset.height}",
                    f"{compute_cell_size(source)[0]:g}",
                    crs.to_string() if crs.to_authority() else crs.to_proj4().split()[0],
                    source.file_name,
                )
            )
        yield format_table(rows)
        raise_for_issues(collect_issues(validators))


def _describe_raster_paths(paths: Sequence[str]) -> Iterator[str]:
    try:
        yield from describe_rasters(create_recipe(paths))
    except LayerValidationError as error:
        # With `paths`, the message suggests a complete recipe.
        raise LayerValidationError(error.issues, paths) from error


def describe_table(table: Table, crs: str | None, stack: Stack | None) -> Iterator[str]:
    """Describe the columns of `table` that are recognised, and its coordinates on `stack`.

    Raises:
        MaskSDMError: If the coordinates are invalid, or no column at all is recognised.
    """
    yield (
        f"{table.name} is {'a GBIF download' if table.is_gbif else 'a table'} of "
        f"{len(table.rows):,} rows.\nIts columns: {format_name_list(table.header, limit=40)}."
    )
    for label, names in ("Plot ids", PLOT_ID), ("Species", SPECIES):
        if (column := table.find_column(names)) is not None:
            cells = read_taxa(table, "species") if names is SPECIES else table.read_text(column)
            distinct_values = cells[cells != ""].value_counts().index
            yield (
                f"{label}, from {table.header[column]}: {len(distinct_values):,} distinct, such as "
                f"{format_name_list(distinct_values[:3])}. {(cells == '').sum():,} rows have none."
            )
    if variable_names := [
        name for name in CATALOGUE if name not in LOCATION and table.find_column([name]) is not None
    ]:
        yield f"Known variables: {format_name_list(variable_names)}."
    yield from _describe_occurrences(table)
    is_recognised = variable_names or table.find_column((*PLOT_ID, *SPECIES, "")) is not None
    if is_recognised and not table.has_coordinates:
        yield "It has no coordinates, so it can't be sampled on a stack."
    else:
        yield from _describe_coordinates(table, crs, stack)


def _describe_occurrences(table: Table) -> Iterator[str]:
    messages: list[str] = []
    try:
        if table.find_column(SPECIES) is None:
            read_wide_presences(table, (), messages.append)
        else:
            read_presence_mask(table, None, set(), messages.append)
    except MaskSDMError as error:
        yield f"It can't be used as --occurrences: {error}"
    yield from (f"As --occurrences: {message}" for message in messages)


def _describe_coordinates(table: Table, crs: str | None, stack: Stack | None) -> Iterator[str]:
    points = Points(*read_coordinates(table, crs, required=True))
    lon, lat = points.lon[points.is_valid], points.lat[points.is_valid]
    x_name, y_name = (table.header[column] for column in resolve_coordinate_columns(table, crs)[0])
    extent = f", over {lon.min():g},{lat.min():g},{lon.max():g},{lat.max():g}" if len(lon) else ""
    yield f"{len(lon):,} rows have a longitude and a latitude, from {x_name} and {y_name}{extent}."
    if stack:
        land_count = stack.sample_points([], lon, lat).on_land.sum()
        yield f"{land_count:,} are on the land of '{stack.name}'."
        yield from detect_swapped_coordinates(points, stack)

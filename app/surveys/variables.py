"""Determining the variables of a new model, and reading their values from a table."""

from dataclasses import replace

from masksdm.app.inference.features import FeatureSource
from masksdm.app.inference.variable_selection import select_variables
from masksdm.app.inputs.points import Points, SuppliedValues, read_coordinates
from masksdm.app.inputs.tables.table import Table
from masksdm.app.surveys.options import SurveyOptions
from masksdm.common import (
    LOCATION,
    SATCLIP,
    MaskSDMError,
    Variable,
    format_name_list,
    is_ambiguous,
    normalize_variable_name,
    split_names,
)
from masksdm.model.nn.architecture import get_variable_sort_key
from masksdm.rasters.catalogue import CATALOGUE


def read_variables(
    options: SurveyOptions, table: Table, feature_source: FeatureSource
) -> tuple[list[Variable], list[Variable], Points]:
    """Determine a model's variables, and read the values that `table` holds.

    Returns:
        The layers, coordinates, `satclip` and covariates that are not excluded, in the network's
        column order; all the covariates; and the rows of `table` as points that supply them. A
        covariate replaces a layer of the same name.
    """
    covariates = _resolve_covariates(options, table, feature_source)
    points = read_points(
        table, covariates, options.crs, needs_coordinates=feature_source.needs_coordinates
    )
    stack, satclip = feature_source.stack, feature_source.satclip
    variables: dict[str, Variable] = dict(stack.layers if stack else {})
    if points.has_coordinates:
        variables |= {name: CATALOGUE[name] for name in LOCATION}
    if satclip:
        if SATCLIP in (*variables, *(covariate.name for covariate in covariates)):
            raise MaskSDMError("Both --satclip and your data provide satclip. Remove one of them.")
        variables[SATCLIP] = Variable(name=SATCLIP, group=SATCLIP, size=satclip.size)
    variables |= {covariate.name: covariate for covariate in covariates}
    for covariate in covariates:
        if is_ambiguous(covariate.name, variables.values()):
            raise MaskSDMError(
                f"The covariate name '{covariate.name}' is reserved for coordinates or a group. "
                "Remove the covariate, or rename its column."
            )
    selection = select_variables(
        sorted(variables.values(), key=get_variable_sort_key),
        variables,
        None,
        split_names(options.exclude),
    )
    return selection.variables, covariates, points


def read_points(
    table: Table, covariates: list[Variable], crs: str | None, *, needs_coordinates: bool
) -> Points:
    """Return the rows of `table` as points that supply the values of `covariates`."""
    supplied = {
        variable.name: SuppliedValues.from_values(table.read_variable(variable))
        for variable in covariates
    }
    return Points(*read_coordinates(table, crs, required=needs_coordinates), supplied)


def _resolve_covariates(
    options: SurveyOptions, table: Table, feature_source: FeatureSource
) -> list[Variable]:
    """Return the variables whose values are read from the columns of `table`.

    Without a stack and without `options.covariates`, these are the columns that have the name of
    a catalogue variable.
    """
    stack = feature_source.stack
    names, categorical_names = split_names(options.covariates), split_names(options.categorical)
    if not names and not stack:
        names = [
            name
            for name in CATALOGUE
            if name not in LOCATION and table.find_column([name]) is not None
        ]
        if not (names or categorical_names or feature_source.satclip):
            raise MaskSDMError(
                f"There are no variables. Add --stack, or name the variable columns of "
                f"{table.name} with --covariates. Its columns are: "
                f"{format_name_list(table.header)}."
            )
    units = {normalize_variable_name(name): unit for name, unit in options.units.items()}
    definitions: dict[str, Variable] = {**CATALOGUE, **(stack.layers if stack else {})}
    covariates = {}
    for name in (*names, *categorical_names):
        size = len(table.find_variable_columns(name) or [table.require_column([name])])
        if name in categorical_names:
            _validate_class_codes(table, table.require_column([name]))
        variable = definitions.get(
            name, Variable(name=name, group=name if size > 1 else "metadata")
        )
        covariates[name] = replace(
            variable,
            size=size,
            units=units.get(name, variable.units),
            categorical=variable.categorical or name in categorical_names,
        )
    if unknown_names := sorted(units.keys() - covariates.keys()):
        raise MaskSDMError(
            f"--units names {format_name_list(unknown_names)}, but --covariates does not."
        )
    return list(covariates.values())


def _validate_class_codes(table: Table, column: int) -> None:
    if (is_text := table.read_text(column).str.contains(r"[^\d.,+-]")).any():
        raise table.create_cell_error(
            is_text, column, "classes must be coded as integers, such as 1 and 2"
        )

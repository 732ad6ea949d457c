"""Rejecting unreliable presence-only records, using the metadata of GBIF and iNaturalist."""

import numpy as np
from numpy.typing import NDArray

from masksdm.app.inputs.points import Points
from masksdm.app.inputs.tables.table import Table
from masksdm.app.surveys.options import SurveyOptions
from masksdm.common import MaskSDMError, format_name_list, normalize_variable_name, split_names
from masksdm.rasters.geodesy import KM_PER_DEGREE
from masksdm.rasters.stack import Stack

UNCERTAINTY_COLUMNS = (
    "coordinateuncertaintyinmeters",
    "public_positional_accuracy",
    "positional_accuracy",
)
METADATA_COLUMNS = (
    *UNCERTAINTY_COLUMNS,
    "year",
    "basisofrecord",
    "captive_cultivated",
    "coordinates_obscured",
    "genus",
    "occurrencestatus",
    "num_identification_agreements",
    "num_identification_disagreements",
)
# iNaturalist moves an obscured record to a random point in a cell of 0.2 by 0.2 degrees.
OBSCURED_UNCERTAINTY_METRES = 0.2 * 1000 * KM_PER_DEGREE
# These bases of record do not show where a species occurs in the wild today.
NON_WILD_BASES = "fossilspecimen", "livingspecimen"


def compute_rejection_masks(
    table: Table, points: Points, options: SurveyOptions, stack: Stack | None
) -> dict[str, NDArray[np.bool_]]:
    """Return, for each reason to reject a record, the mask of the rows of `table` it applies to."""
    masks = {}
    cell_metres = stack and round(1000 * KM_PER_DEGREE * stack.grid.cell_degrees)
    if max_uncertainty := options.max_uncertainty or cell_metres:
        is_obscured = _read_flag_column(table, "coordinates_obscured")
        metres = np.where(is_obscured, OBSCURED_UNCERTAINTY_METRES, np.nan)
        if options.max_uncertainty or table.find_column(UNCERTAINTY_COLUMNS) is not None:
            metres = np.fmax(
                metres,
                table.read_numbers(table.require_column(UNCERTAINTY_COLUMNS), allow_fills=True),
            )
        source = "--max-uncertainty" if options.max_uncertainty else "the cell size"
        masks[f"coordinates less certain than {max_uncertainty:,g} m ({source})"] = (
            metres > max_uncertainty
        )
    masks["captive or cultivated"] = _read_flag_column(table, "captive_cultivated")
    if table.is_gbif:
        masks["at the placeholder coordinates 0, 0"] = (points.lon == 0) & (points.lat == 0)
    if options.years:
        years = table.read_numbers(table.require_column(["year"]))
        masks["of another year, or without a year"] = ~(
            (years >= options.years[0]) & (years <= options.years[1])
        )
    if options.basis or table.find_column(["basisofrecord"]) is not None:
        masks |= _compute_basis_mask(table, split_names(options.basis))
    return masks


def _read_flag_column(table: Table, name: str) -> NDArray[np.bool_]:
    if (column := table.find_column([name])) is None:
        return np.zeros(len(table.rows), dtype=bool)
    return (table.read_text(column).str.lower() == "true").to_numpy()


def _compute_basis_mask(table: Table, selected_bases: list[str]) -> dict[str, NDArray[np.bool_]]:
    bases = table.read_text(table.require_column(["basisofrecord"]))
    # Darwin Core writes HumanObservation, and GBIF writes HUMAN_OBSERVATION.
    keys = {basis: normalize_variable_name(basis).replace("_", "") for basis in bases.unique()}
    if not selected_bases:
        return {"a fossil or a living specimen": bases.map(keys).isin(NON_WILD_BASES).to_numpy()}
    if unknown := [name for name in selected_bases if name.replace("_", "") not in keys.values()]:
        raise MaskSDMError(
            f"No record has the --basis {unknown[0]}. {table.name} has: {format_name_list(keys)}."
        )
    selected_keys = [name.replace("_", "") for name in selected_bases]
    return {"of another basis of record": ~bases.map(keys).isin(selected_keys).to_numpy()}

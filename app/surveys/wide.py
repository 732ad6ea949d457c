"""Reading a wide table, which has a row for each plot and a column for each species."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from masksdm.app.inputs.tables.table import Table
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.status import MIN_PARSED_FRACTION, RESERVED_COLUMNS, parse_statuses
from masksdm.common import MaskSDMError, format_name_list, normalize_variable_name

BINOMIAL_PATTERN = re.compile(r"\s*[A-Z][a-z]+[ _.][a-z]")


def read_wide_presences(
    table: Table, non_species_names: Collection[str], on_message: MessageCallback
) -> tuple[NDArray[np.intp], "pd.Series[str]"]:
    """Return the row index and the species name of each presence.

    Args:
        table: The wide table.
        non_species_names: The normalised names of columns that are known not to be species.
        on_message: Receives the names of the columns that were and were not read as species.

    Raises:
        MaskSDMError: If there is no species column, a cell cannot be parsed, or the table mixes
            empty cells with explicit absences.
    """
    ignored_names = {*non_species_names, *RESERVED_COLUMNS}
    names = [name for name in table.header if normalize_variable_name(name) not in ignored_names]
    uses_binomials = sum(bool(BINOMIAL_PATTERN.match(name)) for name in names) > len(names) / 2
    rows_by_species = {}
    first_empty_cells, has_explicit_absences = None, False
    for name in names:
        column = table.require_column([normalize_variable_name(name)])
        cells = table.read_text(column)
        is_present, is_absent = parse_statuses(cells, is_abundance=True)
        is_empty = cells == ""
        is_invalid = ~(is_present | is_absent | is_empty)
        is_text = is_invalid.sum() > (1 - MIN_PARSED_FRACTION) * (~is_empty).sum()
        if is_text or not (is_absent | is_empty).any() or (uses_binomials and name.islower()):
            continue
        if is_invalid.any():
            raise table.create_cell_error(
                is_invalid, column, "a species' cell must be 0, empty or an abundance"
            )
        rows_by_species[name] = np.flatnonzero(is_present)
        has_explicit_absences |= bool(is_absent.any())
        if is_empty.any() and not is_empty.all():
            first_empty_cells = first_empty_cells or (is_empty, column)
    if first_empty_cells and has_explicit_absences:
        raise table.create_cell_error(
            *first_empty_cells,
            "the table marks its other absences explicitly. Write 0, or remove this row or column",
        )
    if not rows_by_species:
        raise MaskSDMError(
            f"{table.name} has no column called species, and no column of presences and absences "
            f"for each species. Its columns are: {format_name_list(table.header)}."
        )
    # Names that are not binomials are listed first, since they are the most likely mistakes.
    species_names = sorted(rows_by_species, key=lambda name: bool(BINOMIAL_PATTERN.match(name)))
    on_message(
        f"{table.name} has a column for each of {len(species_names):,} species: "
        f"{format_name_list(species_names, limit=40)}."
    )
    if skipped_names := [name for name in names if name not in rows_by_species]:
        on_message(
            "Columns that are not species, according to their names or cells: "
            f"{format_name_list(skipped_names, limit=40)}."
        )
    presence_counts = [len(rows) for rows in rows_by_species.values()]
    return (
        np.concatenate(list(rows_by_species.values())),
        pd.Series(list(rows_by_species), dtype=str).repeat(presence_counts),
    )

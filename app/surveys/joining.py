"""Joining the rows of an occurrence table to the rows of a plot table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from masksdm.app.inputs.tables.reader import read_table
from masksdm.app.inputs.tables.table import LATITUDE, LONGITUDE, PLOT_ID, SPECIES, Table
from masksdm.app.progress import MessageCallback
from masksdm.common import MaskSDMError, normalize_variable_name

# A column with one of these names may hold row numbers. R writes row names under an empty header.
GENERIC_ID_NAMES = "id", ""
ID_COLUMN_REMEDY = "Name the column of plot ids with --id-column, or one for each table."


def read_plot_table(path: Path, id_names: Sequence[str], column_names: Sequence[str]) -> Table:
    """Read a table with one row for each plot.

    A long table that also lists species repeats each plot. Its rows are deduplicated on the id,
    the coordinates and `column_names`.

    Args:
        path: The table file.
        id_names: The normalised names from `--id-column`, which precede the default id names.
        column_names: The normalised names of the other columns that will be read.
    """
    id_names, value_names = (*id_names, *PLOT_ID), (*LONGITUDE, *LATITUDE, *column_names)
    table = read_table(path, (*id_names, *value_names))
    if table.find_column(SPECIES) is None or (id_column := table.find_column(id_names)) is None:
        return table
    columns = {id_column}.union(*map(table.find_variable_columns, value_names))
    plots = pd.DataFrame({column: table.read_text(column) for column in columns}).drop_duplicates()
    return replace(
        table,
        rows=[table.rows[index] for index in plots.index],
        lines=[table.lines[index] for index in plots.index],
    )


def resolve_join_key(
    occurrences: Table, plots: Table, id_names: Sequence[str], on_message: MessageCallback
) -> tuple[int, "pd.Series[str]"]:
    """Return the index of the plot id column of `occurrences`, and the id of each row of `plots`.

    Args:
        occurrences: The occurrence table.
        plots: The plot table.
        id_names: The normalised names from `--id-column`, which precede the default id names.
        on_message: Receives the names of the two joined columns.

    Raises:
        MaskSDMError: If an id column is missing or ambiguous, or a plot id is empty or repeated.
    """
    shared_names = [
        name
        for name in PLOT_ID
        if None not in (plots.find_column([name]), occurrences.find_column([name]))
    ]
    default_names = PLOT_ID if shared_names in ([], ["id"]) else shared_names
    if id_names and occurrences.find_column(id_names) is None:
        plots.require_column(id_names)
    occurrence_column, plot_column = (
        _find_id_column(table, [*id_names, *default_names]) for table in (occurrences, plots)
    )
    plot_ids = plots.read_text(plot_column)
    if (is_invalid := (plot_ids == "") | plot_ids.duplicated()).any():
        raise plots.create_cell_error(
            is_invalid,
            plot_column,
            "each plot needs one row, with a unique id. If another column holds that id, pass it "
            "as --id-column; if the id spans two columns, combine them",
        )
    occurrence_key = normalize_variable_name(occurrences.header[occurrence_column])
    plot_key = normalize_variable_name(plots.header[plot_column])
    if occurrence_key in GENERIC_ID_NAMES and occurrence_key not in id_names:
        _validate_not_row_numbers(occurrences, occurrence_column, plot_ids)
    if {occurrence_key, plot_key}.intersection(GENERIC_ID_NAMES) and plot_key not in id_names:
        _validate_unambiguous_join_key(occurrences, occurrence_column, plots, plot_column)
    on_message(
        f"Plots are matched by {_describe_column(plots, plot_column)} and "
        f"{_describe_column(occurrences, occurrence_column)}."
    )
    return occurrence_column, plot_ids


def _find_id_column(table: Table, names: Sequence[str]) -> int:
    if table.find_column(names) is None and not table.header[0].strip():
        return 0  # R's row names.
    try:
        return table.require_column(names)
    except MaskSDMError as error:
        raise MaskSDMError(f"{error} {ID_COLUMN_REMEDY}") from None


def _describe_column(table: Table, column: int) -> str:
    return f"{table.header[column].strip() or 'the row names'} of {table.name}"


def _validate_not_row_numbers(occurrences: Table, column: int, plot_ids: "pd.Series[str]") -> None:
    """Reject an id column of unique integers that are likely to be row numbers.

    A long table of several species is expected to repeat plot ids. A wide table is expected to
    have no second column that matches as many plots.
    """
    ids = occurrences.read_text(column)
    if not (ids.is_unique and ids.str.isdigit().all()):
        return
    if (species_column := occurrences.find_column(SPECIES)) is not None:
        is_suspect = occurrences.read_text(species_column).nunique() > 1
    else:
        match_count = ids.isin(plot_ids).sum()
        is_suspect = any(
            cells.is_unique and not cells.equals(ids) and cells.isin(plot_ids).sum() >= match_count
            for cells in map(occurrences.read_text, range(len(occurrences.header)))
        )
    if is_suspect:
        raise MaskSDMError(
            f"{_describe_column(occurrences, column)} may hold row numbers instead of plot ids. "
            f"{ID_COLUMN_REMEDY}"
        )


def _validate_unambiguous_join_key(
    occurrences: Table, occurrence_column: int, plots: Table, plot_column: int
) -> None:
    """Reject the join if another candidate key of `plots` would match different rows."""
    ids = pd.Index(occurrences.read_text(occurrence_column))
    plot_rows = pd.Index(plots.read_text(plot_column)).get_indexer(ids)
    for column, name in enumerate(plots.header):
        if column == plot_column or not (candidate := pd.Index(plots.read_text(column))).is_unique:
            continue
        key = normalize_variable_name(name)
        shared_column = occurrences.find_column([key]) if key else None
        candidate_rows = candidate.get_indexer(
            ids if shared_column is None else pd.Index(occurrences.read_text(shared_column))
        )
        is_matched = candidate_rows >= 0
        is_plausible = shared_column is not None or is_matched.sum() >= (plot_rows >= 0).sum()
        if is_plausible and (is_matched & (candidate_rows != plot_rows)).any():
            raise MaskSDMError(
                f"{_describe_column(plots, plot_column)} and its column {name} match different "
                f"plots to the rows of {occurrences.name}. {ID_COLUMN_REMEDY}"
            )


def validate_id_spelling(
    unmatched_ids: "pd.Series[str]", plot_ids: "pd.Series[str]", occurrences: Table, plots: Table
) -> None:
    """Raise `MaskSDMError` if an unmatched id differs from a plot id only in case or number format.

    Spreadsheets convert 007 to 7. Dropping such rows would turn presences into absences.
    """

    def normalize_ids(ids: "pd.Series[str]") -> "pd.Series[str]":
        numbers = pd.to_numeric(ids, errors="coerce").astype(float)
        return ids.str.casefold().where(numbers.isna(), numbers.astype(str))

    plot_ids_by_key = dict(zip(normalize_ids(plot_ids), plot_ids, strict=True))
    for unmatched_id, key in zip(unmatched_ids, normalize_ids(unmatched_ids), strict=True):
        if key in plot_ids_by_key:
            raise MaskSDMError(
                f"{occurrences.name} has the plot '{unmatched_id}' where {plots.name} has "
                f"'{plot_ids_by_key[key]}'. Write the ids the same way in both tables."
            )

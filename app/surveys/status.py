"""Distinguishing presences from absences in an occurrence table, which may list both."""

import pandas as pd

from masksdm.app.inputs.tables.table import LATITUDE, LONGITUDE, PLOT_ID, SPECIES, Table
from masksdm.app.progress import MessageCallback
from masksdm.app.surveys.cleaning import METADATA_COLUMNS
from masksdm.common import MaskSDMError, normalize_variable_name
from masksdm.rasters.catalogue import CATALOGUE

STATUS_COLUMNS = (
    "presence",
    "present",
    "presence_absence",
    "occurrencestatus",
    "occurrence",
    "occ",
    "pa",
)
ABUNDANCE_COLUMNS = ("abundance", "count", "individualcount", "cover", "relative_cover")
# Columns with these names hold neither a status nor a species' presences.
RESERVED_COLUMNS = {*PLOT_ID, *SPECIES, *LONGITUDE, *LATITUDE, *CATALOGUE, *METADATA_COLUMNS, ""}
PRESENT_VALUES = ("true", "yes", "y", "present", "presence", "detected", "found", "x", "+")
ABSENT_VALUES = ("false", "no", "n", "absent", "absence", "undetected", ".")
# These letters mean present and absent only in a column that holds no other values.
LETTER_PAIRS = ("p", "a"), ("t", "f")
# The value of --presence-column which declares that every row is a presence.
NO_COLUMN = "none"
# A column with a smaller fraction of parseable non-empty cells does not hold presences.
MIN_PARSED_FRACTION = 0.8


def read_presence_mask(
    table: Table, column_name: str | None, ignored_columns: set[int], on_message: MessageCallback
) -> "pd.Series[bool]":
    """Return whether each row of a long table is a presence.

    Args:
        table: The occurrence table.
        column_name: The status column, `NO_COLUMN`, or None to detect the column by its name.
        ignored_columns: The indices of columns that are known not to hold a status.
        on_message: Receives the name of the column that was used.

    Raises:
        MaskSDMError: If a status cannot be parsed, or an unrecognised column appears to mark
            absences. Neither case may silently count as a presence.
    """
    # sPlotOpen lists only presences, and some of them have no cover value.
    is_splot = table.find_column(["abundance_scale"]) is not None
    if column_name is None:
        column = None if is_splot else table.find_column((*STATUS_COLUMNS, *ABUNDANCE_COLUMNS))
    else:
        key = normalize_variable_name(column_name)
        column = None if key == NO_COLUMN else table.require_column([key])
    if column is None:
        if column_name is None and not is_splot:
            _validate_no_status_column(table, ignored_columns)
        on_message(f"Every row of {table.name} counts as a presence.")
        return pd.Series(True, index=range(len(table.rows)))
    is_present, is_absent = parse_statuses(
        table.read_text(column),
        is_abundance=normalize_variable_name(table.header[column]) not in STATUS_COLUMNS,
    )
    if table.is_gbif:  # Older downloads state the status of absences only.
        is_present |= table.read_text(column) == ""
    if (is_invalid := ~(is_present | is_absent)).any():
        raise table.create_cell_error(
            is_invalid,
            column,
            "it must be 0 or absent, or else above 0 or present. If every row is a presence, add "
            f"--presence-column {NO_COLUMN}",
        )
    on_message(f"The column {table.header[column]} of {table.name} marks the presences.")
    return is_present


def parse_statuses(
    cells: "pd.Series[str]", *, is_abundance: bool
) -> tuple["pd.Series[bool]", "pd.Series[bool]"]:
    """Return the masks of the cells that mean present and of the cells that mean absent.

    A cell that cannot be parsed is in neither mask. If `is_abundance` is true, cover classes such
    as r and 2a also mean present.
    """
    distinct_cells = pd.Series(cells.unique(), dtype=str)
    text = distinct_cells.str.lower()
    numbers = pd.to_numeric(text.str.replace(",", ".").str.strip("<>% "), errors="coerce")
    is_present = text.isin(PRESENT_VALUES) | (numbers > 0)
    is_absent = text.isin(ABSENT_VALUES) | (numbers == 0) | text.str.match("not[ _]")
    for present_letter, absent_letter in LETTER_PAIRS:
        if (text == present_letter).any() and text.isin([present_letter, absent_letter, ""]).all():
            is_present, is_absent = text == present_letter, text == absent_letter
    if is_abundance:
        is_present |= ~is_absent & text.str.fullmatch(r"r|\d[a-z]")
    return cells.isin(distinct_cells[is_present]), cells.isin(distinct_cells[is_absent])


def _validate_no_status_column(table: Table, ignored_columns: set[int]) -> None:
    for column, name in enumerate(table.header):
        if column in ignored_columns or normalize_variable_name(name) in RESERVED_COLUMNS:
            continue
        cells = table.read_text(column)
        is_present, is_absent = parse_statuses(cells, is_abundance=True)
        is_parseable = (is_present | is_absent).sum() >= MIN_PARSED_FRACTION * (cells != "").sum()
        # A column of unique values may be the row numbers of a GIS, which start at 0.
        is_likely = is_absent.any() and is_present.any() and is_parseable and not cells.is_unique
        is_explicit = cells.drop_duplicates().str.lower().isin(["present", "absent"]).any()
        if is_likely or (is_explicit and not is_present.all()):
            raise MaskSDMError(
                f"The column {name} of {table.name} may mark {(~is_present).sum():,} rows as "
                f"absences. If it does, add --presence-column '{name}'. If every row is a "
                f"presence, add --presence-column {NO_COLUMN}."
            )

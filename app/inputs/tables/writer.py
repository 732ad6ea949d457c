"""Writing of CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from masksdm.app.inputs.tables.table import NUMBER_PATTERN


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    writer = csv.writer(file)
    writer.writerow(map(_escape_formula, header))
    # Most cells are scores. They start with a digit, which a string comparison detects fastest.
    writer.writerows(
        [cell if "0" <= cell < ":" else _escape_formula(cell) for cell in row] for row in rows
    )


def _escape_formula(cell: str) -> str:
    has_formula_prefix = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if has_formula_prefix and not NUMBER_PATTERN.fullmatch(cell) else cell
